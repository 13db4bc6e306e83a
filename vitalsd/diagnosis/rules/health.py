"""Rules about what NVML says of a GPU's presence and memory."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import attrgetter

from vitalsd.diagnosis.rules import xids
from vitalsd.diagnosis.scene import Key, Observation, Scene
from vitalsd.model.devices import Condition, Device, Recovery
from vitalsd.model.findings import Blame, Evidence, Rule, Severity
from vitalsd.model.timeline import DevicePoint
from vitalsd.model.xids import OFF_THE_BUS, RECOVERY_CHANGED

RESET = "Stop the GPU's jobs, run `vitalsd pause`, reset it with `nvidia-smi -r`, and resume."
_REBOOT = "Drain the node and reboot it."
_ECC_XIDS = (48, 94, 95, 140, 171, 172)
_REMAP_FAILED = 64


def about(
    gpu: Device,
    rule: Rule,
    severity: Severity,
    summary: str,
    action: str,
    evidence: Evidence,
    causes: tuple[Key, ...] = (),
    absorbs: tuple[Key, ...] = (),
    since: float | None = None,
) -> Observation:
    """A fault of the GPU's own. `summary` follows its name."""
    key, summary = Key(rule, gpu.device), f"GPU {gpu.index} {summary}"
    return Observation(
        key,
        severity,
        Blame.DEVICE,
        summary,
        action,
        evidence,
        device=gpu.device,
        causes=causes,
        absorbs=absorbs,
        since=since,
    )


def per_minute(scene: Scene, gpu: Device, counter: str) -> float:
    """A counter's rise over the last minute."""
    points: Sequence[DevicePoint] = scene.timeline.devices[gpu.device].points
    minute = points[bisect_left(points, scene.now - 60, key=attrgetter("time")) :]
    first, last = (
        next((value for point in order if (value := getattr(point, counter)) is not None), 0)
        for order in (minute, reversed(minute))
    )
    return float(max(last - first, 0))


def known(**values: float | str | None) -> Evidence:
    return {name: value for name, value in values.items() if value is not None}


def device_lost(scene: Scene) -> Iterator[Observation]:
    for gpu in scene.devices:
        if gpu.condition is Condition.LOST:
            codes = sorted({burst.cause.code for burst in xids.bursts(scene, gpu.device)})
            yield about(
                gpu,
                Rule.DEVICE_LOST,
                Severity.CRITICAL,
                "is lost: the driver can no longer reach it.",
                f"{_REBOOT} If it happens again, check its power, cooling and seating.",
                known(driver=gpu.detail, pci=gpu.pci, xids=", ".join(map(str, codes)) or None),
                absorbs=(
                    xids.key(gpu.device, OFF_THE_BUS),
                    Key(Rule.DEVICE_UNRESPONSIVE, gpu.device),
                ),
                causes=xids.keys_on(scene, gpu.device),
            )


def device_unresponsive(scene: Scene) -> Iterator[Observation]:
    for gpu in scene.devices:
        if gpu.condition is Condition.UNRESPONSIVE:
            points = scene.timeline.devices[gpu.device].points
            yield about(
                gpu,
                Rule.DEVICE_UNRESPONSIVE,
                Severity.CRITICAL,
                "does not answer the driver's calls.",
                f"{RESET} If the reset hangs too, reboot the node.",
                known(
                    driver=gpu.detail,
                    down_seconds=round(scene.now - points[-1].time) if points else None,
                ),
                causes=xids.keys_on(scene, gpu.device),
            )


def ecc(scene: Scene) -> Iterator[Observation]:
    for gpu in scene.gpus_up():
        rate = per_minute(scene, gpu, "ecc_corrected_errors")
        evidence = known(
            uncorrected_errors=gpu.ecc_uncorrected_errors,
            corrected_errors=gpu.ecc_corrected_errors,
            corrected_per_minute=rate,
        )
        if count := gpu.ecc_uncorrected_errors:
            points = scene.timeline.devices[gpu.device].points
            fewer = [
                point.time for point in points if point.ecc_uncorrected_errors not in (count, None)
            ]
            yield about(
                gpu,
                Rule.ECC,
                Severity.CRITICAL,
                f"has had uncorrected memory errors: {count} since the driver was loaded.",
                f"{RESET} Distrust what it computed around that time.",
                evidence,
                absorbs=tuple(xids.key(gpu.device, code) for code in _ECC_XIDS),
                since=max(fewer, default=None),
            )
        elif rate > scene.thresholds.corrected_errors_per_minute:
            summary = f"corrected {rate:.0f} memory errors in the last minute."
            action = "Results are still right. Reset it when it is free; if it goes on, replace it."
            yield about(gpu, Rule.ECC, Severity.WARNING, summary, action, evidence)


def row_remap(scene: Scene) -> Iterator[Observation]:
    for gpu in scene.gpus_up():
        if gpu.is_out_of_spares:
            severity, summary = Severity.CRITICAL, "has run out of spare memory."
            action = "Drain it, and have it diagnosed for replacement."
        elif gpu.row_remap_pending or gpu.retired_pages_pending:
            severity, summary = Severity.WARNING, "has bad memory that only a reset will replace."
            action = RESET
        else:
            continue
        evidence = known(
            remapped_uncorrectable_rows=gpu.remapped_uncorrectable_rows,
            remapped_correctable_rows=gpu.remapped_correctable_rows,
            retired_pages=gpu.retired_pages or None,
        )
        causes = (Key(Rule.ECC, gpu.device), *xids.keys_on(scene, gpu.device, _ECC_XIDS))
        absorbs = (xids.key(gpu.device, _REMAP_FAILED),) if gpu.row_remap_failure else ()
        yield about(gpu, Rule.ROW_REMAP, severity, summary, action, evidence, causes, absorbs)


def reset_required(scene: Scene) -> Iterator[Observation]:
    for gpu in scene.gpus_up():
        if gpu.needs_recovery:
            reboot = gpu.recovery_action in (Recovery.REBOOT, Recovery.SYSTEM_REBOOT)
            memory = Key(Rule.ECC, gpu.device), Key(Rule.ROW_REMAP, gpu.device)
            yield about(
                gpu,
                Rule.RESET_REQUIRED,
                Severity.CRITICAL,
                f"needs {'a reboot' if reboot else 'a reset'}, says the driver.",
                _REBOOT if reboot else RESET,
                known(recovery_action=gpu.recovery_action),
                causes=(*xids.keys_on(scene, gpu.device), *memory),
                absorbs=(xids.key(gpu.device, RECOVERY_CHANGED),),
            )
