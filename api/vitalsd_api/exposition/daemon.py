"""Series about the daemon itself and the workloads that it knows."""

from vitalsd import __version__
from vitalsd.model.sources import SourceState
from vitalsd.model.workloads import Workload
from vitalsd.node.state import NodeState
from vitalsd_api.exposition.text import Labels, Metric

BUILD = Metric("vitalsd_build_info", "gauge", "The daemon's version.")
SOURCE_UP = Metric("vitalsd_source_up", "gauge", "Whether the source gave data when last sampled.")
SOURCE_STATE = Metric("vitalsd_source_state", "gauge", "1 for the state that a source is in.")
SOURCE_AGE = Metric("vitalsd_source_age_seconds", "gauge", "Time since the source last gave data.")
DROPPED = Metric("vitalsd_dropped_total", "counter", "Things refused, cut or skipped, by reason.")
WORKLOAD = Metric("vitalsd_workload_info", "gauge", "A workload's user, Slurm job and pod.")
STATE = Metric("vitalsd_workload_state", "gauge", "1 for the state that a workload is in.")


def _who(workload: Workload, **more: str | None) -> Labels:
    return {"workload": workload.name, "workload_id": workload.id, **more}


def render(state: NodeState, now: float) -> str:
    sources, workloads = state.sources, state.workloads
    return (
        BUILD.render([({"version": __version__}, 1)])
        + SOURCE_UP.render(({"source": s.name}, s.state is SourceState.UP) for s in sources)
        + SOURCE_STATE.render(({"source": s.name, "state": s.state}, 1) for s in sources)
        + SOURCE_AGE.render(({"source": s.name}, s.age_seconds(now)) for s in sources)
        + DROPPED.render(({"reason": reason}, n) for reason, n in sorted(state.dropped.items()))
        + WORKLOAD.render(
            (_who(w, user=w.user, slurm_job=w.slurm_job, pod=w.pod), 1) for w in workloads
        )
        + STATE.render((_who(w, state=w.state), 1) for w in workloads)
    )
