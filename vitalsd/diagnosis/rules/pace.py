"""Rules about a job that runs, but badly. Each needs most of a window's strides to agree."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median

from vitalsd.diagnosis import blame
from vitalsd.diagnosis.blame import Cause
from vitalsd.diagnosis.scene import Key, Member, Observation, Scene, sustained
from vitalsd.diagnosis.tracking import window
from vitalsd.model.findings import Blame, Rule, Severity
from vitalsd.model.workloads import Workload

# `slowdown` waits this many windows, so that a rule which knows the reason speaks first.
_SLOWDOWN_WINDOWS = 3
_FULLY_USED = {False: 0.85, True: 0.95}  # by whether the finding is open, so that it cannot flap
_FASTER_DATA = "Add DataLoader workers, prefetch, or move the data to faster storage."


def paced(scene: Scene) -> Iterator[tuple[Workload, list[Member]]]:
    """The live workloads, with those of their ranks that have stepped for a whole window."""
    for workload in scene.workloads:
        if workload.ended_at is None and (
            found := [m for m in scene.members(workload) if m.track.recent]
        ):
            yield workload, found


def _absorbing_slowdown(observation: Observation) -> Observation:
    return replace(observation, absorbs=(Key(Rule.SLOWDOWN, observation.key.subject),))


def _forward(member: Member) -> float | None:
    seconds = [s.forward_seconds for s in member.track.recent if s.forward_seconds is not None]
    return median(seconds) if seconds else None


def _straggling(scene: Scene, workload: Workload, members: Sequence[Member]) -> Observation | None:
    forwards = [
        (seconds, member) for member in members if (seconds := _forward(member)) is not None
    ]
    if len(forwards) < 2:
        return None
    *others, (slowest, slow) = sorted(forwards, key=lambda pair: pair[0])
    usual, key = median(seconds for seconds, _ in others), Key(Rule.STRAGGLER, workload.id)
    share = scene.thresholds.straggler_share
    flags = [(s.forward_seconds or 0) - usual > share * s.step_seconds for s in slow.track.recent]
    if not sustained(flags, key in scene.open):
        return None
    lag, step = slowest - usual, slow.track.step_seconds or 0.0
    waits = median(member.track.wait_share or 0.0 for _, member in others)
    starved = ((slow.track.wait_share or 0.0) - waits) * step > lag / 2
    cause = (
        (starved and Cause(Blame.WORKLOAD, "It spends that time waiting for data.", _FASTER_DATA))
        or blame.from_slowness(scene, [slow])
        or blame.without_gpu(scene, [slow])
        or Cause(
            Blame.UNKNOWN,
            "",
            "Give that rank another GPU: if the lag stays with the rank, it is the job.",
        )
    )
    summary = (
        f"Rank {slow.rank.number} of {workload.name} reaches each backward pass {lag:.3g} s after "
        "the others, which wait for it."
    )
    evidence = {"forward_seconds": slowest, "others_forward_seconds": usual, "step_seconds": step}
    action = "Look for work that only that rank does, larger inputs, or a busy CPU core."
    return blame.observe(key, Severity.WARNING, workload, slow, cause, summary, action, evidence)


def straggler(scene: Scene) -> Iterator[Observation]:
    for workload, members in paced(scene):
        if observation := _straggling(scene, workload, members):
            yield _absorbing_slowdown(observation)


def _keeps_gpu_busy(scene: Scene, member: Member, least: float) -> bool:
    """Launches do not wait, so the host may load a batch while the GPU works on the last one."""
    tracks = filter(None, map(scene.timeline.devices.get, member.track.devices))
    start = member.track.recent[-1].start
    used = [p.utilization_ratio or 0.0 for track in tracks for p in track.points if p.time >= start]
    return bool(used) and fmean(used) >= least


def input_bound(scene: Scene) -> Iterator[Observation]:
    limit = scene.thresholds.input_share
    for workload, members in paced(scene):
        key = Key(Rule.INPUT_BOUND, workload.id)
        starved = [
            member
            for member in members
            if sustained(
                [(s.wait_share or 0) > limit for s in member.track.recent], key in scene.open
            )
            and not _keeps_gpu_busy(scene, member, _FULLY_USED[key in scene.open])
        ]
        # One starved rank among fed ones is a straggler.
        stepping = [member for member in scene.members(workload) if member.track.steps]
        if starved and 2 * len(starved) > len(stepping):
            track = starved[0].track
            share, culprit = track.wait_share or 0.0, starved[0] if len(starved) == 1 else None
            summary = f"{workload.name} spends {share:.0%} of each step waiting for data."
            evidence = {"wait_share": round(share, 3), "step_seconds": track.step_seconds or 0.0}
            cause = Cause(Blame.WORKLOAD, "")
            yield _absorbing_slowdown(
                blame.observe(
                    key, Severity.WARNING, workload, culprit, cause, summary, _FASTER_DATA, evidence
                )
            )


def slowdown(scene: Scene) -> Iterator[Observation]:
    factor = scene.thresholds.slowdown_factor
    for workload, members in paced(scene):
        key = Key(Rule.SLOWDOWN, workload.id)
        slow = max(
            members, key=lambda m: (m.track.step_seconds or 0) / (m.track.best_step_seconds or 1)
        )
        best, pace = slow.track.best_step_seconds or 0.0, slow.track.step_seconds or 0.0
        if key not in scene.open and pace <= factor * best:
            continue
        strides = window(slow.track.points, _SLOWDOWN_WINDOWS * scene.thresholds.pace_window)
        if sustained([s.step_seconds > factor * best for s in strides], key in scene.open):
            action = "Look for what changed then: input sizes, a neighbour, storage or the network."
            yield blame.observe(
                key,
                Severity.WARNING,
                workload,
                slow if len(members) == 1 else None,
                # What was wrong already at the job's best pace has not slowed it since.
                blame.from_slowness(scene, members, slow.track.best_at) or Cause(Blame.UNKNOWN, ""),
                f"{workload.name} takes {pace:.3g} s a step, against {best:.3g} s earlier.",
                action,
                {"step_seconds": pace, "earlier_step_seconds": best},
            )
