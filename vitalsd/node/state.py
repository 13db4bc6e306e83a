"""Everything that the node knew at one moment. Readers take it whole and never wait."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vitalsd.model.devices import Device
from vitalsd.model.findings import Answer, Event, Finding, Rule
from vitalsd.model.probes import Probes
from vitalsd.model.sources import SourceStatus
from vitalsd.model.timeline import Timeline
from vitalsd.model.workloads import State, Workload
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
    probes: Probes = field(default_factory=Probes)
    timeline: Timeline = field(default_factory=Timeline)
    findings: tuple[Finding, ...] = ()  # the open ones, gravest first, then the lately closed
    answer: Answer = field(default_factory=Answer)
    events: tuple[Event, ...] = ()  # oldest first

    def devices_of(self, workload: Workload) -> list[str]:
        tracks = (self.timeline.ranks[workload.id, rank.number] for rank in workload.ranks)
        return sorted({device for track in tracks for device in track.devices})

    def aftermath(self) -> set[tuple[str, str]]:
        """The GPUs that a probe could clear or convict, each with its job's id.

        They are those of a job that crashed or went NaN, once its ranks have gone.
        """
        rules = (Rule.WORKLOAD_CRASHED, Rule.NON_FINITE)
        stricken = {f.workload_id for f in self.findings if f.closed_at is None and f.rule in rules}
        return {
            (workload.id, device)
            for workload in self.workloads
            if workload.id in stricken
            and not any(
                p.lead and p.state is State.RUNNING for r in workload.ranks for p in r.processes
            )
            for device in self.devices_of(workload)
        }
