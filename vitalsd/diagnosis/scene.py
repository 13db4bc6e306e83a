"""What a rule looks at, and what it gives back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vitalsd.diagnosis import recorded
from vitalsd.diagnosis.thresholds import Thresholds
from vitalsd.model.devices import Device
from vitalsd.model.findings import Blame, Evidence, Rule, Severity
from vitalsd.model.probes import ProbeResult
from vitalsd.model.timeline import RankTrack, Timeline
from vitalsd.model.workloads import Rank, Workload
from vitalsd.model.xids import XidEvent


class Key(NamedTuple):
    """One fault: while a rule gives the same key, it is the same finding."""

    rule: Rule
    subject: str  # a workload's id or a device
    variant: str = ""


@dataclass(frozen=True)
class Observation:
    key: Key
    severity: Severity
    blame: Blame
    summary: str
    action: str
    evidence: Evidence
    workload: Workload | None = None
    rank: int | None = None
    device: str | None = None
    causes: tuple[Key, ...] = ()  # the first of these that is open is its cause
    absorbs: tuple[Key, ...] = ()  # these are the same fault, less exactly named
    lasts_until: float | None = None  # for what cannot clear; else it closes when it is gone
    since: float | None = None  # evidence that is newer than an ack opens it again
    drill: bool = False


class Member(NamedTuple):
    rank: Rank
    track: RankTrack


@dataclass(frozen=True)
class Scene:
    now: float
    thresholds: Thresholds
    workloads: Sequence[Workload] = ()
    devices: Sequence[Device] = ()
    timeline: Timeline = field(default_factory=Timeline)
    xids: Sequence[XidEvent] = ()
    probes: Sequence[ProbeResult] = ()  # the latest of each
    record: Sequence[ProbeResult] = ()  # real throughput results, oldest first
    open: Mapping[Key, float] = field(default_factory=dict)  # what is observed, and since when
    has_gpus: bool = False  # also if we cannot tell

    def members(self, workload: Workload) -> list[Member]:
        ranks = filter(recorded.is_part_of_job, workload.ranks)
        return [Member(rank, self.timeline.ranks[workload.id, rank.number]) for rank in ranks]

    def gpus_up(self) -> Iterator[Device]:
        return (gpu for gpu in self.devices if gpu.up)

    def gpu(self, device: str | None) -> Device | None:
        return next((gpu for gpu in self.devices if gpu.device == device), None)

    def name(self, device: str) -> str:
        gpu = self.gpu(device)
        return f"GPU {gpu.index}" if gpu else device


def sustained(flags: Sequence[bool], already_open: bool) -> bool:
    """True of three quarters to open, and of a quarter to stay open, so that it cannot flap."""
    return bool(flags) and sum(flags) >= len(flags) * (0.25 if already_open else 0.75)
