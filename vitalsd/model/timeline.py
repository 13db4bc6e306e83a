"""The last 15 minutes of each rank and GPU, for the rules and the charts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vitalsd.model.vitals import Series

SPAN_SECONDS = 900.0
# So many of the newest points are all kept, and older ones about so far apart.
FINE_POINTS = 64
COARSE_SECONDS = 10.0


class RankPoint(NamedTuple):
    """A rank's running totals, at a sample that found it to have stepped."""

    time: float
    steps: float
    step_seconds: float
    forward_seconds: float | None  # None without the hooks
    wait_seconds: float | None  # None without a DataLoader
    host_bytes: float | None
    cuda_bytes: float | None


class Stride(NamedTuple):
    """The means for one step, between two points."""

    start: float
    time: float
    step_seconds: float
    forward_seconds: float | None
    wait_seconds: float | None

    @property
    def wait_share(self) -> float | None:
        return None if self.wait_seconds is None else min(self.wait_seconds / self.step_seconds, 1)


def strides(points: Sequence[RankPoint]) -> Iterator[Stride]:
    """Newest first."""
    for i in range(len(points) - 1, 0, -1):
        old, new = points[i - 1], points[i]
        steps = new.steps - old.steps
        step, forward, wait = (
            None if a is None or b is None else (b - a) / steps
            for a, b in zip(old[2:5], new[2:5], strict=True)
        )
        if step and step > 0:
            yield Stride(old.time, new.time, step, forward, wait)


@dataclass(frozen=True)
class RankTrack:
    """One lead's life so far. Times are those of the samples that saw the change."""

    lead: float | None  # when it started; a new lead starts a new track
    stepped_at: float
    progressed_at: float  # a step or a batch
    watched_from: float = 0.0
    paused_at: float | None = None  # last seen compiling, checkpointing or in a phase of its own
    first_steps: int = 0  # those of earlier leads
    steps: int = 0
    batches: int = 0
    backwards: int = 0
    phase: str = ""
    points: tuple[RankPoint, ...] = ()  # oldest first, and thinned as they age
    recent: tuple[Stride, ...] = ()  # enough to judge the pace by; empty until there are enough
    step_seconds: float | None = None  # the usual step of late
    wait_share: float | None = None
    best_step_seconds: float | None = None  # the best pace that it has held
    best_at: float = 0.0
    devices: tuple[str, ...] = ()  # the GPUs that it has been seen on
    born_nan: frozenset[Series] = frozenset()  # gauges that were never seen finite
    turned_nan: frozenset[Series] = frozenset()
    non_finite: int = 0
    non_finite_at: float | None = None
    out_of_memory: int = 0
    out_of_memory_at: float | None = None  # a caught error, once the job was under way


class DevicePoint(NamedTuple):
    time: float
    utilization_ratio: float | None
    power_watts: float | None
    temperature_celsius: float | None
    throttled: bool | None  # by heat or the hardware; a power cap is normal
    ecc_corrected_errors: int | None
    ecc_uncorrected_errors: int | None
    pcie_replays: int | None
    nvlink_errors: int | None


@dataclass(frozen=True)
class DeviceTrack:
    points: tuple[DevicePoint, ...] = ()  # oldest first, thinned, and only while it was up
    most_nvlinks: int = 0
    narrow_under_load: int = 0  # busy samples since the PCIe link was last at its best
    arrivals: Mapping[int, float] = field(default_factory=dict)  # by PID; 0 if there from the first


@dataclass(frozen=True)
class Timeline:
    ranks: Mapping[tuple[str, int], RankTrack] = field(default_factory=dict)  # by workload id, rank
    devices: Mapping[str, DeviceTrack] = field(default_factory=dict)
