"""Turns the child's messages into the model, and joins GPU processes to workloads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from vitalsd.model.devices import ClockEvent, ComputeMode, Device, GpuProcess, MigSlice, Recovery
from vitalsd.model.workloads import State, Workload
from vitalsd.sources.workloads.source import user_name

MAX_PROCESSES = 256

_FLAGS = [each.name for each in fields(Device) if each.type == bool | None]
_CLOCK_EVENTS, _MODES, _RECOVERIES = list(ClockEvent), list(ComputeMode), list(Recovery)


def _process(uid: int | None = None, **rest: Any) -> GpuProcess:
    return GpuProcess(user=None if uid is None else user_name(uid), **rest)


def with_readings(
    identity: Device, message: Mapping[str, Any], now: float, dropped: Counter[str]
) -> Device:
    values, unavailable = dict(message["values"]), dict(message["unavailable"])
    values.update({name: bool(values[name]) for name in _FLAGS if name in values})
    if (mode := values.pop("compute_mode", None)) is not None:
        if mode < len(_MODES):
            values["compute_mode"] = _MODES[mode]
        else:
            unavailable["compute_mode"] = "invalid value"
    if (action := values.get("recovery_action")) is not None:
        values["recovery_action"] = _RECOVERIES[min(int(action), len(_RECOVERIES) - 1)]
    if (bits := values.get("clock_events")) is not None:
        values["clock_events"] = frozenset(e for i, e in enumerate(_CLOCK_EVENTS) if bits >> i & 1)
    if (slices := values.get("mig_slices")) is not None:
        values["mig_slices"] = tuple(MigSlice(**each) for each in slices)
    if (processes := values.get("processes")) is not None:
        processes = sorted(processes, key=lambda each: -(each["memory_used_bytes"] or 0))
        values["processes"] = tuple(_process(**each) for each in processes[:MAX_PROCESSES])
        if len(processes) > MAX_PROCESSES:
            dropped["gpu_process_limit"] += len(processes) - MAX_PROCESSES
    return replace(identity, sampled_at=now, unavailable=unavailable, **values)


def joined(devices: Sequence[Device], workloads: Sequence[Workload]) -> tuple[Device, ...]:
    """The devices, with each process that records vitals marked with its workload and rank."""
    if not any(device.processes for device in devices):
        return tuple(devices)
    recording = {
        process.pid: (workload, rank.number)
        for workload in workloads
        for rank in workload.ranks
        for process in rank.processes
        if process.state is State.RUNNING
    }

    def mark(process: GpuProcess) -> GpuProcess:
        workload, rank = recording.get(process.pid, (None, None))
        if workload is None or workload.user != process.user:
            return process
        job = process.slurm_job or workload.slurm_job
        return replace(
            process, workload=workload.name, workload_id=workload.id, rank=rank, slurm_job=job
        )

    return tuple(
        replace(device, processes=tuple(map(mark, device.processes or ())))
        if any(process.pid in recording for process in device.processes or ())
        else device
        for device in devices
    )
