"""The Prometheus scrape: each module renders one part of the node's state."""

from vitalsd.node.state import NodeState
from vitalsd_api.exposition import daemon, dcgm, devices, vitals


def render(state: NodeState, now: float, dcgm_names: bool = False) -> str:
    parts = [daemon.render(state, now), devices.render(state), vitals.render(state.workloads)]
    return "".join([*parts, dcgm.render(state, now)] if dcgm_names else parts)
