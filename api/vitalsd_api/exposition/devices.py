"""The `vitalsd_gpu_*` series."""

from collections import Counter
from collections.abc import Iterator

from vitalsd.model.devices import FIELDS, ClockEvent, Device
from vitalsd.node.state import NodeState
from vitalsd_api.exposition.text import Labels, Metric, label_list

READINGS = {
    name: Metric(f"vitalsd_gpu_{name}{'_total' if type == 'counter' else ''}", type, help)
    for name, type, help in FIELDS
}
UP = Metric("vitalsd_gpu_up", "gauge", "Whether the GPU answers. Absent during a pause.")
CONDITION = Metric("vitalsd_gpu_condition", "gauge", "1 for the condition that the GPU is in.")
INFO = Metric("vitalsd_gpu_info", "gauge", "The GPU's name, address, driver and compute mode.")
CLOCK_EVENT = Metric("vitalsd_gpu_clock_event", "gauge", "Whether this holds the clocks down.")
RECOVERY = Metric("vitalsd_gpu_recovery_needed", "gauge", "Whether the driver asks for an action.")
PROCESSES = Metric("vitalsd_gpu_processes", "gauge", "Processes on the GPU.")
PROCESS_MEMORY = Metric(
    "vitalsd_gpu_process_memory_used_bytes", "gauge", "Memory of processes, added up by owner."
)
SLICE_USED = Metric("vitalsd_gpu_mig_memory_used_bytes", "gauge", "Memory in use in a MIG slice.")
SLICE_TOTAL = Metric("vitalsd_gpu_mig_memory_total_bytes", "gauge", "Memory of a MIG slice.")
XIDS = Metric("vitalsd_gpu_xid_total", "counter", "Xids, by code.")
LAST_XID = Metric("vitalsd_gpu_xid_last_timestamp_seconds", "gauge", "When this code last came.")
PAUSED = Metric("vitalsd_paused", "gauge", "Whether the daemon has let go of the GPUs.")

_INFO_LABELS = ("name", "pci", "driver_version", "compute_capability", "compute_mode")
_OWNER_LABELS = ("name", "user", "slurm_job", "container", "workload", "workload_id", "rank")


def _which(device: Device, **more: object) -> Labels:
    return {"gpu": device.index, "device": device.device, **more}


def _process_memory(device: Device) -> Iterator[tuple[Labels, float]]:
    """Not by PID, which would make a new series for every process."""
    used: Counter[tuple[object, ...]] = Counter()
    for process in device.processes or ():
        if process.memory_used_bytes is not None:
            used[tuple(getattr(process, n) for n in _OWNER_LABELS)] += process.memory_used_bytes
    for owner, total in used.items():
        yield _which(device, **dict(zip(_OWNER_LABELS, owner, strict=True))), total


def _xids(state: NodeState) -> str:
    indices: dict[str | None, int] = {device.device: device.index for device in state.devices}
    totals = [
        ({"gpu": indices.get(t.device), "device": t.device, "pci": t.pci, "code": t.code}, t)
        for t in state.xid_totals
    ]
    counts = XIDS.render((labels, total.count) for labels, total in totals)
    return counts + LAST_XID.render((labels, total.last_time) for labels, total in totals)


def render(state: NodeState) -> str:
    devices = state.devices
    listed = [(label_list(_which(device)), device) for device in devices]
    # The compute instances of one GPU instance share its memory.
    slices = {
        (d.device, part): (_which(d, gpu_instance=part), s)
        for d in devices
        for s in d.mig_slices or ()
        if (part := s.gpu_instance) is not None
    }.values()
    return "".join(
        (
            PAUSED.render([({}, state.paused_until is not None)]),
            UP.render_listed((labels, d.up) for labels, d in listed),
            CONDITION.render((_which(d, condition=d.condition), 1) for d in devices),
            INFO.render(
                (_which(d, **{n: getattr(d, n) for n in _INFO_LABELS}), 1) for d in devices
            ),
            *(
                metric.render_listed([(labels, getattr(d, name)) for labels, d in listed])
                for name, metric in READINGS.items()
            ),
            CLOCK_EVENT.render_listed(
                (f'{labels},reason="{event}"', event in d.clock_events)
                for labels, d in listed
                if d.clock_events is not None
                for event in ClockEvent
            ),
            RECOVERY.render(
                (_which(d, action=d.recovery_action), d.needs_recovery)
                for d in devices
                if d.recovery_action
            ),
            PROCESSES.render_listed(
                (labels, len(d.processes)) for labels, d in listed if d.processes is not None
            ),
            PROCESS_MEMORY.render(row for d in devices for row in _process_memory(d)),
            SLICE_USED.render((labels, s.memory_used_bytes) for labels, s in slices),
            SLICE_TOTAL.render((labels, s.memory_total_bytes) for labels, s in slices),
            _xids(state),
        )
    )
