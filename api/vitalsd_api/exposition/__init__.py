"""The Prometheus scrape: each module renders one part of the node's state."""

from vitalsd.node.state import NodeState
from vitalsd_api.exposition import daemon, vitals


def render(state: NodeState, now: float) -> str:
    return "".join((daemon.render(state, now), vitals.render(state.workloads)))
