"""`memory_growth`: a rise that goes on step after step, unlike a warm-up's or a checkpoint's."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from vitalsd.diagnosis import blame
from vitalsd.diagnosis.blame import Cause
from vitalsd.diagnosis.rules.pace import paced
from vitalsd.diagnosis.scene import Key, Member, Observation, Scene
from vitalsd.model.findings import Blame, Rule, Severity
from vitalsd.model.timeline import RankPoint
from vitalsd.model.workloads import Workload

_GROWTH_WINDOWS = (1, 2, 6, 20, 80)  # a slow leak shows only over a long time
_GROWTH_PARTS = 5


def _steady_growth(
    points: Sequence[RankPoint], memory: str, seconds: float, least: float
) -> tuple[float, float] | None:
    """Bytes and seconds, if it grew by `least` over so long, and by a fair share in every part."""
    known = [(p.time, getattr(p, memory)) for p in points if getattr(p, memory) is not None]
    older = [i for i, (time, _) in enumerate(known) if time <= known[-1][0] - seconds]
    span = known[older[-1] :] if older else []
    if len(span) <= _GROWTH_PARTS or (growth := span[-1][1] - span[0][1]) < least:
        return None
    marks = [span[i * (len(span) - 1) // _GROWTH_PARTS] for i in range(_GROWTH_PARTS + 1)]
    took = span[-1][0] - span[0][0]
    steady = all(b - a >= growth * (t - s) / took / 3 for (s, a), (t, b) in pairwise(marks))
    return (growth, took) if steady else None


def _leak(scene: Scene, key: Key, workload: Workload, member: Member) -> Observation | None:
    least = scene.thresholds.growth_bytes / (2 if key in scene.open else 1)
    points = member.track.points
    for memory, kind in (("cuda_bytes", "GPU"), ("host_bytes", "host")):
        sizes = [size for point in points if (size := getattr(point, memory)) is not None]
        for windows in _GROWTH_WINDOWS if sizes and sizes[-1] - min(sizes) >= least else ():
            if found := _steady_growth(
                points, memory, windows * scene.thresholds.pace_window, least
            ):
                growth, took = found
                summary = (
                    f"The {kind} memory of rank {member.rank.number} of {workload.name} has grown "
                    f"steadily, by {growth / 2**20:.0f} MiB in {took:.0f} s."
                )
                action = "Look for tensors that each step keeps, such as a loss without .item()."
                evidence = {memory: sizes[-1], "growth_bytes": growth, "seconds": round(took)}
                cause = Cause(Blame.WORKLOAD, "")
                return blame.observe(
                    key, Severity.WARNING, workload, member, cause, summary, action, evidence
                )
    return None


def memory_growth(scene: Scene) -> Iterator[Observation]:
    for workload, members in paced(scene):
        key = Key(Rule.MEMORY_GROWTH, workload.id)
        if leak := next(filter(None, (_leak(scene, key, workload, m) for m in members)), None):
            yield leak
