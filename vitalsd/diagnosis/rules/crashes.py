"""`workload_crashed` and `out_of_memory`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vitalsd.diagnosis import blame, recorded
from vitalsd.diagnosis.blame import Cause
from vitalsd.diagnosis.rules.stalls import laggards
from vitalsd.diagnosis.scene import Key, Member, Observation, Scene
from vitalsd.instrument import names
from vitalsd.model.findings import Blame, Rule, Severity
from vitalsd.model.workloads import State, Workload

_COLLECTIVE = re.compile(r"nccl|gloo|collective|\bDist(Backend|Network|Store)Error", re.I)
_WAITED = re.compile(r"time[d ]*out|by peer|remote process|aborted|connection (closed|reset)", re.I)
_FROM_CUDA = re.compile(r"cuda|cublas|cudnn|nccl|nvidia|\becc\b|AcceleratorError", re.I)
_NON_FINITE = re.compile(r"\bnan\b|finite", re.I)
# Messages that leave no doubt. The first that matches decides.
_TELLING = {
    re.compile(r"uncorrectable (ECC|NVLink) error"): Cause(
        Blame.DEVICE, "", "Stop the GPU's jobs, reset it, and run `vitalsd check`."
    ),
    re.compile(r"No space left on device|Disk quota exceeded|Stale file handle"): Cause(
        Blame.SYSTEM, "", "Make room on that file system, or have it repaired."
    ),
    re.compile(r"on the same device|can't convert cuda|should be the same|device-side assert"): (
        Cause(Blame.WORKLOAD, "")
    ),
}
_EARLIER_TROUBLES = (Rule.NON_FINITE, Rule.WORKLOAD_STALLED)
_CAUGHT_SECONDS = 60.0
_NEIGHBOUR_SHARE = 0.2
_NVML_LAG_SECONDS = 2.0
_LESS_MEMORY = "Lower the batch size, or use activation checkpointing or sharding."


def _crashed_at(member: Member) -> float | None:
    lead = recorded.lead(member.rank)
    return lead.ended_at if lead and lead.state is State.CRASHED else None


def _is_victim(member: Member) -> bool:
    said = str(recorded.failure(member.rank) or "")
    return bool(_COLLECTIVE.search(said) and _WAITED.search(said))


def crash_time(scene: Scene, workload: Workload) -> float:
    times = filter(None, map(_crashed_at, scene.members(workload)))
    seen_at = scene.open.get(Key(Rule.WORKLOAD_CRASHED, workload.id), scene.now)
    return min(times, default=workload.ended_at or seen_at)


def _culprit(members: Sequence[Member]) -> Member | None:
    """The first to fail by itself; else the one that the victims were waiting for."""
    others = [member for member in members if not _is_victim(member)]
    if crashed := [member for member in others if _crashed_at(member)]:
        return min(crashed, key=lambda member: _crashed_at(member) or 0.0)
    if len(members) == 1 or not others:
        return others[0] if others else None
    behind = laggards(members)
    suspects = [member for member in behind if member in others]
    if len(others) == 1 and not blame.has_remote_ranks(members):
        return others[0]
    return suspects[0] if len(suspects) == len(behind) < len(members) else None


def _ending(workload: Workload) -> str:
    """What `vitalsd run` saw."""
    for rank in workload.ranks:
        if signal := recorded.text(rank, names.EXIT_SIGNAL):
            return signal
        if status := recorded.gauge(rank, names.EXIT_STATUS):
            return f"exit status {status:.0f}"
    return ""


def _cause(
    scene: Scene, workload: Workload, culprit: Member | None, members: Sequence[Member]
) -> Cause:
    """For a crash on which the GPUs' faults have nothing to say."""
    failure = recorded.failure(culprit.rank) if culprit else None
    if any(map(_is_victim, members)) and not failure:
        if culprit:
            why = "The other ranks died waiting for it in a collective."
            return Cause(Blame.UNKNOWN, why, f"Read that rank's own output. {blame.CHECK}")
        if blame.has_remote_ranks(members):
            why = "The ranks here died waiting in a collective, so the cause is on another node."
            return Cause(Blame.UNKNOWN, why, blame.OTHER_NODES)
        action = "Check that every rank makes the same collective calls, and the network."
        return Cause(Blame.UNKNOWN, "Its ranks died waiting for each other.", action)
    if _ending(workload) in ("SIGKILL", "exit status 137"):
        action = "Look in `dmesg` for the out-of-memory killer, and in the scheduler's log."
        return Cause(Blame.UNKNOWN, "Something outside killed it.", action)
    said = str(failure or "")
    if told := next((cause for words, cause in _TELLING.items() if words.search(said)), None):
        return told
    if failure and not (_FROM_CUDA.search(said) or _NON_FINITE.search(said)):
        return Cause(Blame.WORKLOAD, "")
    # A job that could not start CUDA was never seen on a GPU, and may well be the GPU's victim.
    wanted_gpu = scene.has_gpus and _FROM_CUDA.search(said)
    # NCCL's watchdog aborts a rank with no exception, and a NaN travels with the gradients.
    may_be_remote = blame.has_remote_ranks(members) and not _FROM_CUDA.search(said)
    verdict = blame.probe_verdict(scene, members, crash_time(scene, workload))
    return (
        (not wanted_gpu and blame.without_gpu(scene, members))
        or blame.from_probes(verdict, may_be_remote)
        or Cause(Blame.UNKNOWN, "", blame.CHECK)
    )


def _crash(scene: Scene, workload: Workload) -> Observation:
    members = scene.members(workload)
    culprit, at = _culprit(members), crash_time(scene, workload)
    failure = recorded.failure(culprit.rank) if culprit else None
    suspects = [culprit, *members] if culprit else members
    cause = blame.from_faults(scene, suspects, at) or _cause(scene, workload, culprit, members)
    how = str(failure or "") or _ending(workload) or "an uncaught exception"
    who = f"Rank {culprit.rank.number} of {workload.name}" if culprit else workload.name
    details = {
        "steps": (culprit or members[0]).track.steps if members else None,
        "exception": str(failure or ""),
        "frames": "\n".join(failure.frames) if failure else "",
        "ending": _ending(workload),
        "victims": ", ".join(str(m.rank.number) for m in members if _is_victim(m)),
        "probe_verdict": blame.probe_verdict(scene, members, at),
    }
    place = f" at {failure.frames[-1]}" if failure and failure.frames else ""
    observation = blame.observe(
        Key(Rule.WORKLOAD_CRASHED, workload.id),
        Severity.CRITICAL,
        workload,
        culprit,
        cause,
        f"{who} crashed with {how.rstrip('.')}.",
        f"Read the program's traceback and last output, and mend the error{place}.",
        {name: value for name, value in details.items() if value},
    )
    return replace(
        observation,
        causes=(*cause.keys, *(Key(rule, workload.id) for rule in _EARLIER_TROUBLES)),
        lasts_until=at + scene.thresholds.keep_findings,
        since=min(filter(None, map(_crashed_at, members)), default=None),
    )


def _failed_on_request(workload: Workload) -> bool:
    """Ranks fail as their peers obey. A daemon learns of the request only when `run` has ended."""
    return any(map(recorded.failure, workload.ranks)) and any(
        recorded.gauge(rank, names.EXIT_REQUESTED) for rank in workload.ranks
    )


def workload_crashed(scene: Scene) -> Iterator[Observation]:
    for workload in scene.workloads:
        if workload.state is State.CRASHED:
            yield _crash(scene, workload)
        elif Key(Rule.WORKLOAD_CRASHED, workload.id) in scene.open and _failed_on_request(workload):
            yield replace(_crash(scene, workload), lasts_until=scene.now, since=None)


def _crowding(scene: Scene, workload: Workload, member: Member, at: float) -> Cause | None:
    """Only by processes that are known not to be the job's, and that were there `at` that time."""
    ours = {process.pid for rank in workload.ranks for process in rank.processes}
    for gpu in filter(None, map(scene.gpu, member.track.devices)):
        arrivals = scene.timeline.devices[gpu.device].arrivals
        for process in gpu.processes or ():
            if arrivals[process.pid] > at + _NVML_LAG_SECONDS:
                continue
            foreign = (
                process.resolved and process.workload_id != workload.id and process.pid not in ours
            )
            held, total = process.memory_used_bytes or 0, gpu.memory_total_bytes or 0
            if foreign and total and held > _NEIGHBOUR_SHARE * total:
                why = f"Another process, {process.pid}, holds {held / total:.0%} of its GPU."
                action = "Stop that process, or run the job on a free GPU."
                return Cause(Blame.SYSTEM, why, action, gpu.device, evidence={"other_bytes": held})
    return None


def _shortage(scene: Scene, workload: Workload, member: Member) -> Observation | None:
    failure, caught_at = recorded.failure(member.rank), member.track.out_of_memory_at
    fatal = failure.out_of_memory if failure and workload.state is State.CRASHED else None
    if not fatal and (caught_at is None or scene.now - caught_at > _CAUGHT_SECONDS):
        return None
    on_host, at = fatal == "host", (_crashed_at(member) if fatal else caught_at) or scene.now
    peaks = recorded.by_device(member.rank, names.CUDA_PEAK_BYTES)
    details: dict[str, float | str | None] = {
        "exception": str(failure or ""),
        "errors": member.track.out_of_memory,
        "peak_cuda_bytes": max(peaks, default=None),
        "peak_rss_bytes": recorded.gauge(member.rank, names.PROCESS_PEAK_RSS_BYTES),
    }
    memory = "host" if on_host else "GPU"
    outcome = "and crashed" if fatal else "and carried on"
    observation = blame.observe(
        Key(Rule.OUT_OF_MEMORY, workload.id),
        Severity.CRITICAL if fatal else Severity.WARNING,
        workload,
        member,
        (not on_host and _crowding(scene, workload, member, at)) or Cause(Blame.WORKLOAD, ""),
        f"Rank {member.rank.number} of {workload.name} ran out of {memory} memory {outcome}.",
        "Ask for more memory, or hold less data at once." if on_host else _LESS_MEMORY,
        {name: value for name, value in details.items() if value},
    )
    if not fatal:
        return observation
    return replace(
        observation,
        causes=(Key(Rule.MEMORY_GROWTH, workload.id),),
        absorbs=(Key(Rule.WORKLOAD_CRASHED, workload.id),),
        lasts_until=crash_time(scene, workload) + scene.thresholds.keep_findings,
        since=_crashed_at(member),
    )


def out_of_memory(scene: Scene) -> Iterator[Observation]:
    for workload in scene.workloads:
        found = filter(None, (_shortage(scene, workload, m) for m in scene.members(workload)))
        if gravest := min(found, key=lambda each: each.lasts_until is None, default=None):
            yield gravest
