"""Every rule, and running them all."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from vitalsd.diagnosis.rules import (
    crashes,
    growth,
    health,
    numerics,
    pace,
    results,
    speed,
    stalls,
    xids,
)
from vitalsd.diagnosis.scene import Observation, Scene
from vitalsd.model.workloads import State

log = logging.getLogger(__name__)

Check = Callable[[Scene], Iterable[Observation]]

_JUDGED_SECONDS = 10.0

DEVICE_RULES: tuple[Check, ...] = (
    health.device_lost,
    health.device_unresponsive,
    xids.xid,
    health.ecc,
    health.row_remap,
    health.reset_required,
    speed.throttled,
    speed.link_degraded,
    results.wrong_result,
    speed.device_slow,
)
WORKLOAD_RULES: tuple[Check, ...] = (
    stalls.workload_stalled,
    crashes.workload_crashed,
    numerics.non_finite,
    crashes.out_of_memory,
    growth.memory_growth,
    pace.input_bound,
    pace.straggler,
    pace.slowdown,
)


def _apply(rule: Check, scene: Scene, dropped: Counter[str]) -> list[Observation]:
    try:
        return list(rule(scene))
    except Exception:  # whatever a job recorded, the other rules and jobs are still judged
        dropped["rule_error"] += 1
        if dropped["rule_error"] == 1:
            log.exception("the rule %s failed", rule.__name__)
        return []


def observe(scene: Scene, dropped: Counter[str]) -> list[Observation]:
    """The devices go first, so that a job's blame can rest on what this very sample shows."""
    found = [each for rule in DEVICE_RULES for each in _apply(rule, scene, dropped)]
    observed = {each.key: scene.now for each in found} | dict(scene.open)
    troubled = {key.subject for key in observed}
    for workload in scene.workloads:
        # What has ended records nothing more, so one that was found sound will stay so.
        is_old = workload.ended_at is not None and scene.now - workload.ended_at > _JUDGED_SECONDS
        if is_old and workload.id not in troubled and workload.state is not State.CRASHED:
            continue
        alone = replace(scene, workloads=(workload,), open=observed)
        found += [each for rule in WORKLOAD_RULES for each in _apply(rule, alone, dropped)]
    return found
