"""Workloads and their ranks, those that most need a look first."""

from typing import NamedTuple

from vitalsd.model.findings import Finding
from vitalsd.model.timeline import RankTrack
from vitalsd.model.workloads import OWN_WORKLOAD, State, Workload
from vitalsd.node.state import NodeState


class RankRow(NamedTuple):
    workload: Workload
    number: int
    track: RankTrack | None
    finding: Finding | None  # the gravest open one that names this rank


class Job(NamedTuple):
    workload: Workload
    ranks: list[RankRow]
    finding: Finding | None


def _by_rank(row: RankRow) -> tuple[bool, float]:
    slowness = row.track.step_seconds if row.track else None
    # To two digits, or synchronous ranks would change places at every refresh.
    return row.finding is None, -float(f"{slowness or 0:.1e}")


def _by_job(job: Job) -> tuple[bool, bool, float]:
    return job.finding is None, job.workload.state is not State.RUNNING, -job.workload.started_at


def jobs(state: NodeState) -> list[Job]:
    """All but the daemon's own. Ranks that a finding names come first, then the slowest."""
    opened = [finding for finding in reversed(state.findings) if finding.closed_at is None]
    of_workload = {finding.workload_id: finding for finding in opened}
    of_rank = {(finding.workload_id, finding.rank): finding for finding in opened}
    found = []
    for workload in state.workloads:
        if workload.name != OWN_WORKLOAD:
            keys = [(workload.id, rank.number) for rank in workload.ranks]
            rows = [
                RankRow(workload, k[1], state.timeline.ranks.get(k), of_rank.get(k)) for k in keys
            ]
            found.append(Job(workload, sorted(rows, key=_by_rank), of_workload.get(workload.id)))
    return sorted(found, key=_by_job)
