"""Watches the job through its segments, and records how it ended."""

import math
import time
from collections import Counter
from functools import cached_property
from pathlib import Path

from vitalsd.cli.running.job import Ending
from vitalsd.cli.runs import Run
from vitalsd.instrument import names
from vitalsd.model.workloads import State, Workload
from vitalsd.registry import directory, layout, segment
from vitalsd.sources.workloads import WorkloadSource


class Watch:
    """One run. `stacks` is the folder to give `collect_stacks`."""

    def __init__(self, run: Run, stacks: Path | None) -> None:
        self.stacks = stacks
        self.workload: Workload | None = None
        self._run = run

    @cached_property
    def _source(self) -> WorkloadSource:
        """Made at the first sample, so that a failure to make it is a failure to sample."""
        folders = [Path(directory.for_writing())]
        return WorkloadSource(folders, Counter(), retain=math.inf, only_run=self._run.token)

    def sample(self) -> None:
        workloads = self._source.sample(time.time()).data
        self.workload = next((w for w in workloads if w.id == self._run.workload_id), None)

    def conclude(self, ending: Ending) -> None:
        """Record the ending, for the daemon and for a last sample of our own."""
        self.sample()
        if ending.status is not None:
            names.EXIT_STATUS.gauge().set(ending.status)
        else:
            names.EXIT_SIGNAL.text().set(ending.signal)
        names.EXIT_REQUESTED.gauge().set(int(ending.requested))
        crashed = has_crashed(self.workload, ending)
        segment.current().conclude(layout.CRASHED if crashed else layout.FINISHED)
        self.sample()


def has_crashed(workload: Workload | None, ending: Ending) -> bool:
    """Ranks often fail as their peers obey a request to stop. Only an earlier crash counts then."""
    if ending.returncode == 0:
        return False
    if ending.requested_at is None:
        return True
    ranks = workload.ranks if workload else ()
    crashes = (p for rank in ranks for p in rank.processes if p.lead and p.state is State.CRASHED)
    return any(p.ended_at is not None and p.ended_at < ending.requested_at for p in crashes)
