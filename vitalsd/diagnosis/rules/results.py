"""`wrong_result`: a probe failed. A later pass does not clear it, as such faults come and go."""

import math
from collections.abc import Iterator

from vitalsd.diagnosis.rules.health import known
from vitalsd.diagnosis.scene import Key, Observation, Scene
from vitalsd.model.findings import Blame, Rule, Severity
from vitalsd.model.probes import CPU, Verdict

DRILL_SECONDS = 300.0  # long enough for an alert to fire and be routed


def wrong_result(scene: Scene) -> Iterator[Observation]:
    failures = [result for result in scene.probes if result.verdict is Verdict.FAIL]
    for device, drill in dict.fromkeys((result.device, result.drill) for result in failures):
        failed = [result for result in failures if (result.device, result.drill) == (device, drill)]
        first, at = failed[0], max(result.finished_at for result in failed)
        summary = f"{scene.name(device)} failed the probe {first.probe}: {first.reason}."
        action = (
            f"Take it out of service. `vitalsd check --device {device} --seed {first.seed}` "
            "replays the run; distrust what it has computed of late."
        )
        yield Observation(
            Key(Rule.WRONG_RESULT, device, "drill" if drill else ""),
            Severity.CRITICAL,
            Blame.SYSTEM if device == CPU else Blame.DEVICE,
            f"Drill: {summary}" if drill else summary,
            "Nothing: the fault was injected on request." if drill else action,
            known(probes=", ".join(result.probe for result in failed), seed=first.seed),
            device=device,
            causes=() if drill else (Key(Rule.DEVICE_LOST, device), Key(Rule.ECC, device)),
            lasts_until=at + DRILL_SECONDS if drill else math.inf,
            since=at,
            drill=drill,
        )
