"""Rules about a GPU that works, but more slowly than it should."""

from collections.abc import Iterator
from statistics import median

from vitalsd.diagnosis.rules import xids
from vitalsd.diagnosis.rules.health import about, known, per_minute
from vitalsd.diagnosis.scene import Key, Observation, Scene, sustained
from vitalsd.diagnosis.tracking import THROTTLING
from vitalsd.model.devices import Device
from vitalsd.model.findings import Rule, Severity

_BUSY_SAMPLES = 3  # a link takes a moment to wake when the load begins
_OWN_RESULTS = 3
_SIBLINGS = 2


def throttled(scene: Scene) -> Iterator[Observation]:
    start = scene.now - scene.thresholds.pace_window
    for gpu in scene.gpus_up():
        points = scene.timeline.devices[gpu.device].points
        flags = [bool(point.throttled) for point in points if point.time >= start]
        is_open = Key(Rule.THROTTLED, gpu.device) in scene.open
        if (is_open or points[0].time <= start) and sustained(flags, is_open):
            evidence = known(
                throttled_share=round(sum(flags) / len(flags), 2),
                reasons=", ".join(sorted(THROTTLING.intersection(gpu.clock_events or ()))) or None,
                temperature_celsius=gpu.temperature_celsius,
                power_watts=gpu.power_watts,
                sm_clock_hertz=gpu.sm_clock_hertz,
                sm_clock_max_hertz=gpu.sm_clock_max_hertz,
            )
            summary = "is being slowed by heat or by its power supply."
            action = "Check its fans, airflow and power cables, and the inlet temperature."
            yield about(gpu, Rule.THROTTLED, Severity.WARNING, summary, action, evidence)


def _siblings(scene: Scene, gpu: Device) -> list[Device]:
    return [other for other in scene.devices if other is not gpu and other.name == gpu.name]


def link_degraded(scene: Scene) -> Iterator[Observation]:
    limit = scene.thresholds.link_errors_per_minute
    for gpu in scene.gpus_up():
        track, active = scene.timeline.devices[gpu.device], gpu.nvlinks_active
        # A card with no link up may simply have no bridge, whatever its siblings have.
        peers = [other.nvlinks_active or 0 for other in _siblings(scene, gpu) if active]
        usual = max([track.most_nvlinks, *peers])
        replays, errors = (
            per_minute(scene, gpu, name) for name in ("pcie_replays", "nvlink_errors")
        )
        pcie = f"Gen{gpu.pcie_generation} x{gpu.pcie_lanes}"
        best = f"Gen{gpu.pcie_generation_max} x{gpu.pcie_lanes_max}"
        faults = {
            f"PCIe ran below its {best} under load": track.narrow_under_load >= _BUSY_SAMPLES,
            f"only {active} of {usual} NVLinks are up": active is not None and active < usual,
            f"PCIe replayed {replays:.0f} packets in a minute": replays > limit,
            f"NVLink had {errors:.0f} errors in a minute": errors > limit,
        }
        if found := [fault for fault, holds in faults.items() if holds]:
            yield about(
                gpu,
                Rule.LINK_DEGRADED,
                Severity.WARNING,
                f"has a degraded link: {'; '.join(found)}.",
                "Reset the GPU when it is free. If that does not help, reseat it or its riser.",
                known(
                    pcie=pcie if gpu.pcie_lanes else None,
                    nvlinks_active=active,
                    pcie_replays_per_minute=replays or None,
                    nvlink_errors_per_minute=errors or None,
                ),
                causes=xids.keys_on(scene, gpu.device, (74, 136, *range(144, 151), 155)),
            )


def device_slow(scene: Scene) -> Iterator[Observation]:
    past: dict[str, list[float]] = {}
    for result in scene.record:
        past.setdefault(result.device, []).append(result.flops_per_second or 0.0)
    for gpu in scene.gpus_up():
        if gpu.device not in past:
            continue
        *own, latest = past[gpu.device]
        peers = [past[other.device][-1] for other in _siblings(scene, gpu) if other.device in past]
        usual = {
            "own_usual": median(own) if len(own) >= _OWN_RESULTS else 0.0,
            "siblings": median(peers) if len(peers) >= _SIBLINGS else 0.0,
        }
        if latest < scene.thresholds.slow_device_ratio * max(usual.values()):
            whose = "its own usual" if usual["own_usual"] >= usual["siblings"] else "its siblings'"
            yield about(
                gpu,
                Rule.DEVICE_SLOW,
                Severity.WARNING,
                f"reached {latest / max(usual.values()):.0%} of {whose} throughput in its probe.",
                "Check its clocks, power limit and cooling, then probe it again.",
                {"flops_per_second": latest}
                | {f"{k}_flops_per_second": v for k, v in usual.items() if v},
                causes=(Key(Rule.THROTTLED, gpu.device),),
            )
