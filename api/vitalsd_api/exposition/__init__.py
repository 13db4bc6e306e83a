"""The Prometheus scrape: each module renders one part of the node's state."""

from vitalsd.node.state import NodeState
from vitalsd_api.exposition import daemon, dcgm, devices, findings, probes, vitals


def render(state: NodeState, now: float, dcgm_names: bool = False) -> str:
    parts = [
        daemon.render(state, now),
        devices.render(state),
        probes.render(state.probes),
        findings.render(state.findings),
        vitals.render(state.workloads),
    ]
    return "".join([*parts, dcgm.render(state, now)] if dcgm_names else parts)
