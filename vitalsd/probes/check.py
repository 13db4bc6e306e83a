"""A whole check with no daemon: health, then probes on every chosen device at once."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from vitalsd.model.devices import Device
from vitalsd.model.probes import CPU, Order, ProbeResult, Verdict
from vitalsd.model.sources import Sample, SourceState
from vitalsd.probes import health, targets
from vitalsd.probes.run import ProbeRun, unrun

_POLL_SECONDS = 0.02


def plan(
    survey: Sample[tuple[Device, ...]], names: Sequence[str], order: Order, exclusive_gpus: bool
) -> tuple[list[Order], list[ProbeResult]]:
    """The orders to run, like `order` but for their devices, and the results known already."""
    has_gpus, visible = survey.state is not SourceState.ABSENT, targets.visible(survey.data)
    named = {name: targets.find(name, survey.data) for name in names if name != CPU}
    gpus = list({gpu.device: gpu for gpu in named.values()}.values()) if names else visible
    orders = [replace(order, device=CPU)] if CPU in names or not has_gpus else []
    results = []
    if has_gpus and not gpus:
        why = "the node has GPUs, and none of them was checked" if names else targets.NONE_VISIBLE
        results.append(health.node_result("gpus", Verdict.INCONCLUSIVE, survey.detail or why))
    elif has_gpus and not names and (missing := targets.missing(survey.data)):
        why = f"CUDA_VISIBLE_DEVICES names {missing[0]}, which the driver does not list"
        results.append(health.node_result("gpus", Verdict.INCONCLUSIVE, why))
    for gpu in gpus:
        results.append(health.health(gpu))
        reason = targets.objection(gpu, exclusive_gpus)
        if gpu not in visible:
            reason = "CUDA_VISIBLE_DEVICES hides the GPU"
        if reason:
            results += unrun(replace(order, device=gpu.device), reason)
        else:
            orders.append(replace(order, device=gpu.device))
    return orders, results


def run_all(
    orders: Sequence[Order],
    deadline: float,
    variables: Mapping[str, str],
    watch: Callable[[ProbeRun, list[ProbeResult]], None],
) -> list[ProbeResult]:
    """The last result for each device and probe. A burn-in stops at a round that does not pass."""
    runs = [ProbeRun(order, deadline, variables) for order in orders]
    last: dict[tuple[str, str], ProbeResult] = {}
    try:
        while not all(run.done for run in runs):
            time.sleep(_POLL_SECONDS)
            for run in runs:
                results = run.poll()
                last |= {(result.device, result.probe): result for result in results}
                watch(run, results)
    finally:
        for run in runs:
            run.abandon("interrupted")
    return [last[order.device, probe] for order in orders for probe in order.probes]
