"""The verdicts that need no probe: what NVML says of a GPU, and how many GPUs there are."""

import time

from vitalsd.model.devices import Condition, Device
from vitalsd.model.probes import ProbeResult, Verdict
from vitalsd.model.sources import Sample, SourceState

NODE = "node"


def _faults(gpu: Device) -> list[str]:
    checks = {
        gpu.detail: gpu.condition is Condition.LOST,
        f"the driver asks for this recovery: {gpu.recovery_action}": gpu.needs_recovery,
        "it is out of spare memory rows; have it diagnosed": gpu.is_out_of_spares,
        "a bad memory row awaits a reset": gpu.row_remap_pending,
        "a bad memory page awaits a reset": gpu.retired_pages_pending,
    }
    return [fault for fault, found in checks.items() if found]


def health(gpu: Device) -> ProbeResult:
    faults = _faults(gpu)
    verdict = Verdict.FAIL if faults else Verdict.PASS if gpu.up else Verdict.INCONCLUSIVE
    return ProbeResult(gpu.device, "health", verdict, time.time(), "; ".join(faults) or gpu.detail)


def node_result(probe: str, verdict: Verdict, reason: str) -> ProbeResult:
    return ProbeResult(NODE, probe, verdict, time.time(), reason)


def gpu_count(survey: Sample[tuple[Device, ...]], expected: int) -> ProbeResult:
    if survey.state is SourceState.DOWN and not survey.data:
        return node_result("gpu_count", Verdict.INCONCLUSIVE, survey.detail)
    found = sum(gpu.condition is not Condition.LOST for gpu in survey.data)
    verdict = Verdict.PASS if found >= expected else Verdict.FAIL
    return node_result("gpu_count", verdict, f"the node has {found} GPUs; {expected} are expected")
