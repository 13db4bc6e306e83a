"""One pass from every source to the findings. The daemon and `vitalsd run` both take it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from vitalsd.diagnosis import catalogue, tracking
from vitalsd.diagnosis.answer import answer
from vitalsd.diagnosis.casebook import Casebook
from vitalsd.diagnosis.scene import Observation, Scene
from vitalsd.model.devices import Device
from vitalsd.model.probes import Probes
from vitalsd.model.sources import Sample, Source, SourceState
from vitalsd.model.workloads import Workload
from vitalsd.node.chronicle import Chronicle
from vitalsd.node.history.store import Past
from vitalsd.node.settings import Settings
from vitalsd.node.state import NodeState
from vitalsd.node.watched import Watched
from vitalsd.probes.schedule import Policy, ProbeSource
from vitalsd.sources.nvml.readings import joined
from vitalsd.sources.nvml.source import NvmlSource
from vitalsd.sources.xids.kernel_log import KernelLogSource
from vitalsd.sources.xids.ledger import XidLedger

T = TypeVar("T")

_SUSPENDED_SECONDS = 30.0  # a sample that is this late was not merely slow


class Sampler:
    """Use it from one lasting thread: children die with the thread that started them."""

    def __init__(
        self,
        settings: Settings,
        workloads: Source[tuple[Workload, ...]],
        dropped: Counter[str],
        probe_variables: Mapping[str, str],
        past: Past,
        inventory: Path | None = None,
        concerns_us: Callable[[Observation, NodeState], bool] = lambda observation, state: True,
    ) -> None:
        self.state = NodeState()
        self._settings, self._dropped, self._concerns_us = settings, dropped, concerns_us
        self._sources: list[Watched[Any]] = []
        self._workloads = self._watch("workloads", workloads, ())
        self._nvml = NvmlSource(dropped, settings.interval, inventory)
        self._devices = self._watch("nvml", self._nvml, ())
        self._kernel_log = self._watch(
            "kernel_log", KernelLogSource(settings.kernel_log, dropped), ()
        )
        self._xids = XidLedger(dropped, settings.interval)
        policy = Policy(
            settings.probe_interval,
            settings.probe_idle_gpus,
            settings.probe_exclusive_gpus,
            settings.probe_deadline,
            settings.probe_size,
        )
        self._survey: Sample[tuple[Device, ...]] = Sample((), SourceState.STARTING)
        self.probes = ProbeSource(policy, probe_variables, lambda: self._survey, past.results)
        self._probes = self._watch("probes", self.probes, Probes())
        self.casebook = Casebook(settings, past.cases, past.closed)
        self.chronicle = Chronicle(past.events, past.results)

    def _watch(self, name: str, source: Source[T], nothing: T) -> Watched[T]:
        self._sources.append(watched := Watched(name, source, nothing))
        return watched

    def sample(self, now: float, paused_until: float | None = None) -> NodeState:
        before, timeline = self.state, self.state.timeline
        late = now - (before.sampled_at or now) - self._settings.interval
        if late > _SUSPENDED_SECONDS:
            timeline = tracking.excusing(timeline, late)
        self._nvml.paused = paused_until is not None
        workloads = self._workloads.sample(now)
        devices = joined(self._devices.sample(now), workloads)
        self._survey = Sample(devices, self._devices.status.state, self._devices.status.detail)
        self._xids.update([*self._kernel_log.sample(now), *self._nvml.take_xids()], devices)
        state = NodeState(
            sampled_at=now,
            workloads=workloads,
            devices=devices,
            xids=self._xids.events,
            xid_totals=self._xids.totals,
            probes=self._probes.sample(now),
            timeline=tracking.advance(
                timeline,
                before.workloads,
                workloads,
                devices,
                now,
                self._settings.pace_window,
            ),
            paused_until=paused_until,
            gpu_holders=(*self._nvml.holders, *self.probes.holders),
            sources=tuple(watched.status for watched in self._sources),
        )
        self.chronicle.note_probes(self.probes.take_finished())
        self._diagnose(state, now)
        findings = self.casebook.findings
        state = replace(state, findings=findings)
        self.chronicle.note_changes(before, state)
        self.state = replace(
            state,
            answer=answer((f for f in findings if f.closed_at is None), state.sources),
            events=self.chronicle.events,
            dropped=dict(self._dropped),
        )
        if self._settings.probe_idle_gpus:
            self.probes.follow_up(self.state.aftermath())
        return self.state

    def _diagnose(self, state: NodeState, now: float) -> None:
        is_surveyed = self._survey.state is not SourceState.STARTING
        scene = Scene(
            now,
            self._settings,
            state.workloads,
            state.devices,
            state.timeline,
            state.xids if is_surveyed else (),  # until then an Xid has no GPU
            state.probes.latest,
            self.chronicle.throughput,
            self.casebook.observed,
            has_gpus=self._survey.state is not SourceState.ABSENT,
        )
        seen = [o for o in catalogue.observe(scene, self._dropped) if self._concerns_us(o, state)]
        self.casebook.update(seen, now, self._unseen(state.devices))

    def _unseen(self, devices: Sequence[Device]) -> set[str]:
        unseen = {gpu.device for gpu in devices if not gpu.up}
        if self._workloads.status.state is SourceState.DOWN:
            unseen |= {case.finding.workload_id or "" for case in self.casebook.cases.values()}
        return unseen

    def close(self) -> None:
        for watched in self._sources:
            watched.source.close()
