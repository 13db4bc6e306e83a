"""Applies the daemon's sources and rules to one job, and records how it ended."""

import math
import time
from collections import Counter
from functools import cached_property
from pathlib import Path

from vitalsd.cli.running.job import REQUEST_SECONDS, Ending, Job, has_crashed
from vitalsd.cli.running.stacks import collect_stacks
from vitalsd.cli.runs import Run
from vitalsd.diagnosis.scene import Observation
from vitalsd.instrument import names
from vitalsd.model.findings import Finding, Rule
from vitalsd.model.sources import SourceState
from vitalsd.model.workloads import State, Workload
from vitalsd.node.history.store import Past
from vitalsd.node.sampler import Sampler
from vitalsd.node.settings import Settings
from vitalsd.node.state import NodeState
from vitalsd.probes.run import recording_as
from vitalsd.registry import directory, layout, segment
from vitalsd.sources.workloads import WorkloadSource

SAMPLE_SECONDS = 0.5
_BRIEF_SECONDS = 0.05
_FREEING_SECONDS = 10.0  # for the driver to show a dead job's GPUs as idle
_MAX_STACKS = 16


class Watch:
    def __init__(self, run: Run, job: Job, settings: Settings, stacks_folder: Path | None) -> None:
        self.state = NodeState()
        self.stacks: dict[int, str] = {}  # by rank, from the latest stall
        self._run, self._stacks_folder, self._started_at = run, stacks_folder, time.time()
        self._job = job
        only_asked = {"probe_interval": 0.0, "probe_idle_gpus": False, "interval": 1.0}
        self._settings = settings.model_copy(update=only_asked)

    @cached_property
    def _sampler(self) -> Sampler:
        """Made at the first sample, so that a failure to make it is a failure to sample."""
        dropped, folders = Counter[str](), [Path(directory.for_writing())]
        workloads = WorkloadSource(folders, dropped, retain=math.inf, only_run=self._run.token)
        variables = recording_as("vitalsd-check", self._run.token[::-1], None)
        return Sampler(self._settings, workloads, dropped, variables, Past(), None, self._is_ours)

    def _own(self, state: NodeState) -> Workload | None:
        return next((w for w in state.workloads if w.id == self._run.workload_id), None)

    @property
    def workload(self) -> Workload | None:
        return self._own(self.state)

    def _follows_request(self, seen: Observation) -> bool:
        """Ranks and loaders often fail as their peers obey Ctrl-C or SIGTERM."""
        asked_at = self._job.requested_at
        if seen.key.rule is not Rule.WORKLOAD_CRASHED or asked_at is None or seen.since is None:
            return False
        return 0 <= seen.since - asked_at <= REQUEST_SECONDS

    def _is_ours(self, seen: Observation, state: NodeState) -> bool:
        """Other jobs' GPUs, and what happened before this job, are not its concern."""
        if seen.workload:
            return seen.workload.id == self._run.workload_id and not self._follows_request(seen)
        own = self._own(state)
        is_old = seen.since is not None and seen.since < self._started_at
        return own is not None and seen.device in state.devices_of(own) and not is_old

    def sample(self) -> list[Finding]:
        """The findings that have just opened."""
        known = {finding.id for finding in self.state.findings}
        self.state = self._sampler.sample(time.time())
        self._sampler.chronicle.take_news()
        return [finding for finding in self.state.findings if finding.id not in known]

    def collect_stacks(self, stall: Finding) -> None:
        """The suspect's first, in case there are too many ranks to ask."""
        ranks = self.workload.ranks if self.workload else ()
        leads = [p for rank in ranks for p in rank.processes if p.lead and p.state is State.RUNNING]
        self.stacks = {}
        for lead in sorted(leads, key=lambda lead: lead.rank != stall.rank)[:_MAX_STACKS]:
            if self._stacks_folder and (text := collect_stacks(self._stacks_folder, lead.pid)):
                self.stacks[lead.rank] = text

    def conclude(self, ending: Ending) -> list[Finding]:
        """Record the ending, for the daemon and for a last sample of our own."""
        opened = self.sample()
        if ending.status is not None:
            names.EXIT_STATUS.gauge().set(ending.status)
        else:
            names.EXIT_SIGNAL.text().set(ending.signal)
        names.EXIT_REQUESTED.gauge().set(int(ending.requested))
        crashed = has_crashed(self.workload, ending)
        segment.current().conclude(layout.CRASHED if crashed else layout.FINISHED)
        return opened + self.sample()

    def await_gpus(self, patient: bool) -> list[Finding]:
        """A short job may end before NVML has answered. Only a failure is worth much waiting."""
        patience = time.monotonic() + (_FREEING_SECONDS if patient else SAMPLE_SECONDS)
        known = {finding.id for finding in self.state.findings}
        self.sample()
        while (
            self._job.requested_at is None
            and time.monotonic() < patience
            and any(s.state is SourceState.STARTING for s in self.state.sources)
        ):
            time.sleep(_BRIEF_SECONDS)
            self.sample()
        return [finding for finding in self.state.findings if finding.id not in known]

    def probe(self) -> list[Finding]:
        """Probe the GPUs of a job that crashed or went NaN, until somebody asks us to stop."""
        opened, patience = [], time.monotonic() + _FREEING_SECONDS
        while self._job.requested_at is None:
            awaited = self._sampler.probes.follow_up(self.state.aftermath())
            opened += self.sample()
            if not self.state.probes.running and (not awaited or time.monotonic() > patience):
                break
            time.sleep(_BRIEF_SECONDS)
        return opened

    def close(self) -> None:
        if "_sampler" in vars(self):
            self._sampler.close()
