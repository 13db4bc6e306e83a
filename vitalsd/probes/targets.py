"""Which GPUs may be probed: those that are ours to use, and that nobody else is using."""

import os
from collections.abc import Sequence

from vitalsd.model.devices import ComputeMode, Device

_IDLE_UTILIZATION = 0.2  # a desktop uses a little
NONE_VISIBLE = (
    "CUDA_VISIBLE_DEVICES names none of this node's GPUs; among different models, name them by "
    "UUID or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
)


class NoSuchDevice(Exception):
    pass


def find(name: str, devices: Sequence[Device]) -> Device:
    """By UUID or by NVML's index."""
    for device in devices:
        if name in (device.device, str(device.index)):
            return device
    known = ", ".join([*(str(device.index) for device in devices), "cpu"])
    raise NoSuchDevice(f"there is no device {name!r}; give a GPU's UUID, or one of {known}")


def _listed() -> list[str] | None:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if listed is None else [entry.strip() for entry in listed.split(",")]


def missing(devices: Sequence[Device]) -> list[str]:
    """The UUIDs in CUDA_VISIBLE_DEVICES that no GPU answers to, as a lost one does not."""
    uuids = (entry for entry in _listed() or () if entry.startswith(("GPU-", "MIG-")))
    return [uuid for uuid in uuids if not any(_has_uuid(device, uuid) for device in devices)]


def visible(devices: Sequence[Device]) -> list[Device]:
    """Those in CUDA_VISIBLE_DEVICES. As in CUDA, the list ends at an entry that names none.

    CUDA numbers the fastest GPUs first and NVML goes by bus, so among different models a number
    says too little: then none is taken, as it might be another job's.
    """
    if (entries := _listed()) is None:
        return list(devices)
    numbered_alike = (
        os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        or len({device.name for device in devices} - {None}) <= 1
        or set(entries) >= set(map(str, range(len(devices))))
    )
    chosen: list[Device] = []
    for entry in entries:
        if entry.isdecimal():
            named = list(devices[int(entry) :][:1]) if numbered_alike else []
        else:
            named = [device for device in devices if entry and _has_uuid(device, entry)]
        if len(named) != 1:
            break
        chosen += [device for device in named if device not in chosen]
    return chosen


def _has_uuid(device: Device, prefix: str) -> bool:
    slices = [each.device for each in device.mig_slices or () if each.device]
    return any(uuid.startswith(prefix) for uuid in (device.device, *slices))


def compute_processes(device: Device) -> int:
    return sum(process.compute for process in device.processes or ())


def in_use(device: Device) -> str | None:
    # The server alone is no user, but a fault of ours would reach its clients.
    if compute_processes(device) > bool(device.mps_active):
        return "the GPU is busy: a process is using it"
    if (device.utilization_ratio or 0) > _IDLE_UTILIZATION:
        return f"the GPU is busy: it is {device.utilization_ratio:.0%} utilised"
    return None


def objection(device: Device, special_modes: bool) -> str | None:
    """Why the GPU must be left alone now, if it must."""
    if not device.up:
        return f"the GPU is {device.condition}: {device.detail}"
    if device.mig_enabled:
        return "the GPU is in MIG mode, and probes cover whole GPUs only"
    if device.processes is None and device.utilization_ratio is None:
        return "the driver does not say whether the GPU is in use"
    if busy := in_use(device):
        return busy
    if device.compute_mode is ComputeMode.PROHIBITED:
        return "the GPU's compute mode prohibits all work"
    exclusive = device.compute_mode not in (None, ComputeMode.DEFAULT)
    if (exclusive or device.mps_active) and not special_modes:
        mode = "runs MPS" if device.mps_active else "is in exclusive mode"
        return f"the GPU {mode}, where a probe could harm a job; --probe-exclusive-gpus allows it"
    return None
