"""Everything that the node knew at one moment. Readers take it whole and never wait."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vitalsd.model.sources import SourceStatus
from vitalsd.model.workloads import Workload


@dataclass(frozen=True)
class NodeState:
    sampled_at: float | None = None
    sources: tuple[SourceStatus, ...] = ()
    dropped: Mapping[str, int] = field(default_factory=dict)
    workloads: tuple[Workload, ...] = ()
