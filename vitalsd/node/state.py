"""Everything that the node knew at one moment. Readers take it whole and never wait."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vitalsd.model.devices import Device
from vitalsd.model.sources import SourceStatus
from vitalsd.model.workloads import Workload
from vitalsd.model.xids import XidEvent, XidTotal


@dataclass(frozen=True)
class NodeState:
    sampled_at: float | None = None
    sources: tuple[SourceStatus, ...] = ()
    dropped: Mapping[str, int] = field(default_factory=dict)
    workloads: tuple[Workload, ...] = ()
    devices: tuple[Device, ...] = ()
    xids: tuple[XidEvent, ...] = ()  # the latest, oldest first
    xid_totals: tuple[XidTotal, ...] = ()
    paused_until: float | None = None
    gpu_holders: tuple[int, ...] = ()  # the PIDs of our children that may have a GPU open
