"""What a run amounts to: a pure function of the workload and of how its command ended."""

from dataclasses import dataclass
from math import isfinite

from vitalsd.cli.running.job import Ending
from vitalsd.cli.running.watching import has_crashed
from vitalsd.instrument import names
from vitalsd.instrument.names import Name
from vitalsd.model.workloads import Rank, State, Workload

FORMAT_VERSION = 1
# GradScaler halves its scale at each skip. From its default of 2**16, this many leave it below 1.
LONG_RUN_OF_SKIPS = 20


@dataclass(frozen=True)
class Failure:
    type: str
    message: str
    frames: tuple[str, ...]
    out_of_memory: str | None


@dataclass(frozen=True)
class RankSummary:
    """None stands for what was not observed."""

    rank: int
    steps: int
    step_seconds: float | None
    batches: int
    data_wait_share: float | None
    peak_rss_bytes: int | None
    peak_cuda_bytes: int | None
    flops_per_second: float | None
    exception: Failure | None


@dataclass(frozen=True)
class Summary:
    """The figures at the top are the largest of any rank's, except FLOP/s, which add up."""

    version: int
    workload: str
    workload_id: str | None
    state: State
    exit_status: int | None
    signal: str | None
    requested: bool
    seconds: float | None
    steps: int
    step_seconds: float | None
    data_wait_share: float | None
    peak_rss_bytes: int | None
    peak_cuda_bytes: int | None
    flops_per_second: float | None
    problems: tuple[str, ...]
    ranks: tuple[RankSummary, ...]


def _numbers(rank: Rank, name: Name) -> list[float]:
    found = (v for s, v in rank.numbers.items() if (s.vital, s.attr) == (name.vital, name.attr))
    return [value for value in found if isinstance(value, float) and isfinite(value)]


def _total(rank: Rank, name: Name) -> float:
    return sum(_numbers(rank, name))


def _count_and_sum(rank: Rank, name: Name) -> tuple[float, float]:
    for series, value in rank.numbers.items():
        if (series.vital, series.attr) == (name.vital, name.attr) and isinstance(value, tuple):
            return sum(value[:-1]), value[-1]
    return 0.0, 0.0


def _texts(rank: Rank, name: Name) -> dict[str, str]:
    """By the values of their labels."""
    found = (item for item in rank.texts.items() if item[0][:2] == (name.vital, name.attr))
    return {",".join(value for _, value in series.labels): text for series, text in found}


def _failure(rank: Rank) -> Failure | None:
    """Text outlives the process that wrote it, so it counts only while the lead is that one."""
    crashed = any(process.lead and process.state is State.CRASHED for process in rank.processes)
    parts = names.EXIT_EXCEPTION, names.EXIT_MESSAGE, names.EXIT_FRAMES, names.EXIT_OUT_OF_MEMORY
    kind, message, frames, shortage = (_texts(rank, name).get("", "") for name in parts)
    if not (crashed and kind):
        return None
    return Failure(kind, message, tuple(frames.splitlines()), shortage or None)


def _peak(rank: Rank, name: Name) -> int | None:
    return max(map(int, _numbers(rank, name)), default=None)


def _rank(rank: Rank) -> RankSummary:
    steps, flops = _total(rank, names.STEP_COUNT), _total(rank, names.STEP_FLOPS)
    timed, seconds = _count_and_sum(rank, names.STEP_SECONDS)
    waits, waited = _count_and_sum(rank, names.DATALOADER_WAIT_SECONDS)
    elapsed = _total(rank, names.STEP_ELAPSED_SECONDS)
    return RankSummary(
        rank=rank.number,
        steps=int(steps),
        step_seconds=seconds / timed if timed else None,
        batches=int(_total(rank, names.DATALOADER_BATCHES)),
        data_wait_share=min(waited / elapsed, 1.0) if waits and elapsed else None,
        peak_rss_bytes=_peak(rank, names.PROCESS_PEAK_RSS_BYTES),
        peak_cuda_bytes=_peak(rank, names.CUDA_PEAK_BYTES),
        flops_per_second=flops / steps * timed / seconds if flops and steps and seconds else None,
        exception=_failure(rank),
    )


def _problems(rank: Rank) -> list[str]:
    found = []
    if failure := _failure(rank):
        place = f" at {failure.frames[-1]}" if failure.frames else ""
        shortage = f"out of {failure.out_of_memory} memory: " if failure.out_of_memory else ""
        found.append(f"{shortage}{failure.type}{place}: {failure.message}".removesuffix(": "))
    if count := _total(rank, names.GRAD_NON_FINITE):
        found.append(f"gradients were NaN or infinite in {count:.0f} of the sampled steps")
    if (count := _total(rank, names.GRAD_SKIPPED_IN_A_ROW)) >= LONG_RUN_OF_SKIPS:
        found.append(f"GradScaler skipped the last {count:.0f} updates")
    if count := _total(rank, names.CUDA_OOM_ERRORS):
        found.append(f"CUDA out-of-memory errors: {count:.0f}")
    if count := _total(rank, names.CUDA_ALLOC_RETRIES):
        found.append(f"CUDA allocator retries, each of which empties its cache: {count:.0f}")
    for hook, reason in _texts(rank, names.HOOKS_OFF).items():
        found.append(f"the {hook} hook switched itself off: {reason}")
    return [f"rank {rank.number}: {problem}" for problem in found]


def _is_part_of_job(rank: Rank) -> bool:
    """`vitalsd run` and launchers record under a rank that may be on another node."""
    return any(process.lead for process in rank.processes) or bool(_total(rank, names.STEP_COUNT))


def summarise(name: str, workload: Workload | None, ending: Ending | None) -> Summary:
    """`workload` is None if nothing could be read, and `ending` while the command runs."""
    observed = [rank for rank in (workload.ranks if workload else ()) if _is_part_of_job(rank)]
    ranks = tuple(map(_rank, observed))
    state = workload.state if workload else State.RUNNING
    if ending:
        state = State.CRASHED if has_crashed(workload, ending) else State.FINISHED
    rates = [rank.flops_per_second for rank in ranks if rank.flops_per_second]
    return Summary(
        version=FORMAT_VERSION,
        workload=name,
        workload_id=workload.id if workload else None,
        state=state,
        exit_status=ending.status if ending else None,
        signal=ending.signal if ending else None,
        requested=bool(ending and ending.requested),
        seconds=ending.seconds if ending else None,
        steps=max((rank.steps for rank in ranks), default=0),
        step_seconds=max(filter(None, (r.step_seconds for r in ranks)), default=None),
        data_wait_share=max(filter(None, (r.data_wait_share for r in ranks)), default=None),
        peak_rss_bytes=max(filter(None, (r.peak_rss_bytes for r in ranks)), default=None),
        peak_cuda_bytes=max(filter(None, (r.peak_cuda_bytes for r in ranks)), default=None),
        flops_per_second=sum(rates) if rates else None,
        problems=tuple(problem for rank in observed for problem in _problems(rank)),
        ranks=ranks,
    )
