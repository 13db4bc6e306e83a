"""The Prometheus scrape: each module renders one part of the node's state."""

from vitalsd.node.state import NodeState
from vitalsd_api.exposition import daemon, dcgm, devices, findings, probes, vitals


def render(state: NodeState, now: float, dcgm_names: bool = False) -> bytes:
    parts = [
        daemon.render(state, now),
        devices.render(state),
        probes.render(state.probes),
        findings.render(state.findings),
        dcgm.render(state, now) if dcgm_names else "",
    ]
    return b"".join(["".join(parts).encode(), *vitals.render(state.workloads)])
