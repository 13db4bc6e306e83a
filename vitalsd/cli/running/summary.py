"""What a run amounts to: a pure function of the workload and of how its command ended."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vitalsd.cli.running.job import Ending, has_crashed
from vitalsd.diagnosis import recorded
from vitalsd.diagnosis.answer import answer
from vitalsd.diagnosis.recorded import Failure
from vitalsd.instrument import names
from vitalsd.model.workloads import Rank, State, Workload
from vitalsd.node.state import NodeState
from vitalsd_api.items.findings import finding_item
from vitalsd_api.items.probes import probe_item

FORMAT_VERSION = 1
# GradScaler halves its scale at each skip. From its default of 2**16, this many leave it below 1.
LONG_RUN_OF_SKIPS = 20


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
    host: str
    verdict: str
    verdict_summary: str
    findings: tuple[dict[str, Any], ...]  # as /v1/findings gives them, closed ones too
    probes: tuple[dict[str, Any], ...]
    stacks: Mapping[int, str]


def _rank(rank: Rank) -> RankSummary:
    steps, flops = recorded.count(rank, names.STEP_COUNT), recorded.number(rank, names.STEP_FLOPS)
    timed, seconds = recorded.timer(rank, names.STEP_SECONDS) or (0.0, 0.0)
    waits, waited = recorded.timer(rank, names.DATALOADER_WAIT_SECONDS) or (0.0, 0.0)
    elapsed = recorded.number(rank, names.STEP_ELAPSED_SECONDS)
    peak_rss = recorded.gauge(rank, names.PROCESS_PEAK_RSS_BYTES)
    return RankSummary(
        rank=rank.number,
        steps=steps,
        step_seconds=seconds / timed if timed else None,
        batches=recorded.count(rank, names.DATALOADER_BATCHES),
        data_wait_share=min(waited / elapsed, 1.0) if waits and elapsed else None,
        peak_rss_bytes=None if peak_rss is None else int(peak_rss),
        peak_cuda_bytes=max(
            map(int, recorded.by_device(rank, names.CUDA_PEAK_BYTES)), default=None
        ),
        flops_per_second=flops / steps * timed / seconds if flops and steps and seconds else None,
        exception=recorded.failure(rank),
    )


def _problems(rank: Rank) -> list[str]:
    found = []
    if failure := recorded.failure(rank):
        place = f" at {failure.frames[-1]}" if failure.frames else ""
        shortage = f"out of {failure.out_of_memory} memory: " if failure.out_of_memory else ""
        found.append(f"{shortage}{failure.type}{place}: {failure.message}".removesuffix(": "))
    if count := recorded.number(rank, names.GRAD_NON_FINITE):
        found.append(f"gradients were NaN or infinite in {count:.0f} of the sampled steps")
    if (count := recorded.gauge(rank, names.GRAD_SKIPPED_IN_A_ROW) or 0) >= LONG_RUN_OF_SKIPS:
        found.append(f"GradScaler skipped the last {count:.0f} updates")
    if count := sum(recorded.by_device(rank, names.CUDA_OOM_ERRORS)):
        found.append(f"CUDA out-of-memory errors: {count:.0f}")
    if count := sum(recorded.by_device(rank, names.CUDA_ALLOC_RETRIES)):
        found.append(f"CUDA allocator retries, each of which empties its cache: {count:.0f}")
    for series, reason in rank.texts.items():
        if (series.vital, series.attr) == (names.HOOKS_OFF.vital, names.HOOKS_OFF.attr):
            found.append(
                f"the {dict(series.labels).get('hook')} hook switched itself off: {reason}"
            )
    return [f"rank {rank.number}: {problem}" for problem in found]


def summarise(
    name: str,
    workload: Workload | None,
    ending: Ending | None,
    node: NodeState,
    stacks: Mapping[int, str],
) -> Summary:
    """`workload` is None if nothing could be read, and `ending` while the command runs."""
    observed = list(filter(recorded.is_part_of_job, workload.ranks if workload else ()))
    # What has closed is still worth knowing of afterwards, if nothing else is.
    standing = [finding for finding in node.findings if finding.closed_at is None]
    verdict = answer(standing or node.findings, node.sources) if node.sources else node.answer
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
        host=socket.gethostname(),
        verdict=verdict.verdict,
        verdict_summary=verdict.summary,
        findings=tuple(finding_item(each).model_dump(mode="json") for each in node.findings),
        probes=tuple(probe_item(each).model_dump(mode="json") for each in node.probes.latest),
        stacks=stacks,
    )
