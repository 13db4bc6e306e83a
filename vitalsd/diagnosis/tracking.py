"""Carries the timeline from one sample to the next. Every function here is pure."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import TypeVar

from vitalsd.diagnosis import recorded
from vitalsd.instrument import names
from vitalsd.model.devices import ClockEvent, Device
from vitalsd.model.timeline import (
    COARSE_SECONDS,
    FINE_POINTS,
    SPAN_SECONDS,
    DevicePoint,
    DeviceTrack,
    RankPoint,
    RankTrack,
    Stride,
    Timeline,
    strides,
)
from vitalsd.model.vitals import Kind, Series
from vitalsd.model.workloads import Rank, Workload

Point = TypeVar("Point", RankPoint, DevicePoint)

FEWEST_STRIDES = 6
THROTTLING = {
    ClockEvent.HARDWARE_SLOWDOWN,
    ClockEvent.SOFTWARE_THERMAL,
    ClockEvent.HARDWARE_THERMAL,
    ClockEvent.POWER_BRAKE,
}
_WORKING_PHASES = ("", names.LOADING, names.FORWARD, names.BACKWARD, names.OPTIMIZER)
_BUSY_UTILIZATION = 0.5
_AWAKE_CLOCK = 0.4  # of the highest
_MAX_DEVICES = 64
_MAX_STEPS, _MAX_SECONDS = 2**53, 1e12


def _added(points: tuple[Point, ...], point: Point) -> tuple[Point, ...]:
    """Only the newest points are all kept. They hold totals, so dropping one loses no time."""
    points += (point,)
    edge = len(points) - FINE_POINTS - 1
    if edge > 0 and points[edge].time - points[edge - 1].time < COARSE_SECONDS:
        points = points[:edge] + points[edge + 1 :]
    is_old = point.time - points[0].time > SPAN_SECONDS
    return points[1:] if is_old and len(points) > 2 * FEWEST_STRIDES else points


def window(points: Sequence[RankPoint], seconds: float) -> tuple[Stride, ...]:
    """The newest strides that span so long, and enough that one slow step cannot sway them."""
    found = []
    for stride in strides(points):
        found.append(stride)
        if len(found) >= FEWEST_STRIDES and found[0].time - stride.start >= seconds:
            return tuple(found)
    return ()


def _seconds(rank: Rank, name: names.Name) -> float | None:
    """Within a range in which no ratio of two overflows, whatever a job recorded."""
    seconds = recorded.seconds(rank, name)
    return seconds and round(min(max(seconds, 0.0), _MAX_SECONDS), 12)


def _with_step(track: RankTrack, rank: Rank, now: float, pace_window: float) -> RankTrack:
    cuda = recorded.by_device(rank, names.CUDA_ALLOCATED_BYTES)
    point = RankPoint(
        time=now,
        steps=track.steps,
        step_seconds=_seconds(rank, names.STEP_SECONDS) or 0.0,
        forward_seconds=_seconds(rank, names.STEP_FORWARD_SECONDS),
        wait_seconds=_seconds(rank, names.DATALOADER_WAIT_SECONDS),
        host_bytes=recorded.gauge(rank, names.PROCESS_PRIVATE_BYTES),
        cuda_bytes=sum(cuda) if cuda else None,
    )
    points = _added(track.points, point)
    recent = window(points, pace_window)
    some = recent or tuple(strides(points))
    timed, seconds = recorded.timer(rank, names.STEP_SECONDS) or (0.0, 0.0)
    pace = median(s.step_seconds for s in some) if some else seconds / timed if timed else None
    waits = [stride.wait_share for stride in some if stride.wait_share is not None]
    is_best = recent and pace and pace < (track.best_step_seconds or math.inf)
    return replace(
        track,
        points=points,
        recent=recent,
        step_seconds=pace,
        wait_share=median(waits) if waits else None,
        best_step_seconds=pace if is_best else track.best_step_seconds,
        best_at=now if is_best else track.best_at,
    )


def _nan_gauges(rank: Rank) -> frozenset[Series]:
    nan = (series for series, value in rank.numbers.items() if value != value)
    return frozenset(s for s in nan if s.kind is Kind.GAUGE and s.vital != names.GRAD_NORM.vital)


def _rank_track(
    old: RankTrack | None, rank: Rank, before: Rank | None, gpus: set[str], now: float
) -> RankTrack:
    lead = recorded.lead(rank)
    started_at = lead.started_at if lead else None
    steps = min(max(recorded.count(rank, names.STEP_COUNT), 0), _MAX_STEPS)
    if old is None or (old.lead is not None and old.lead != started_at):
        # A restarted rank has its predecessor's totals, and must warm up again.
        first_steps = old.steps if old else 0
        old = RankTrack(
            started_at,
            now,
            now,
            watched_from=now,
            first_steps=first_steps,
            steps=first_steps,
            non_finite=old.non_finite if old else 0,
        )
    batches = recorded.count(rank, names.DATALOADER_BATCHES)
    phase = recorded.text(rank, names.STEP_PHASE)
    non_finite = recorded.count(rank, names.GRAD_NON_FINITE)
    shortages = int(sum(recorded.by_device(rank, names.CUDA_OOM_ERRORS)))
    named = recorded.text(rank, names.CUDA_DEVICES).split(",")
    nan = _nan_gauges(rank)
    born_nan = frozenset(
        s for s in nan if s in old.born_nan or not before or s not in before.numbers
    )
    stepped = steps != old.steps
    # A job that is met late may have recovered long ago from what it has counted.
    is_past = before is None and recorded.gauge(rank, names.GRAD_NORM) is not None
    return replace(
        old,
        lead=started_at,
        stepped_at=now if stepped else old.stepped_at,
        progressed_at=now if stepped or batches != old.batches else old.progressed_at,
        paused_at=old.paused_at if phase in _WORKING_PHASES else now,
        steps=steps,
        batches=batches,
        backwards=recorded.count(rank, names.STEP_BACKWARDS),
        phase=phase,
        devices=tuple(sorted({*old.devices, *gpus, *named} - {""}))[:_MAX_DEVICES],
        born_nan=born_nan,
        turned_nan=nan - born_nan,
        non_finite=non_finite,
        non_finite_at=now if non_finite > old.non_finite and not is_past else old.non_finite_at,
        out_of_memory=shortages,
        # Before that, they are how a program searches for its batch size.
        out_of_memory_at=now
        if shortages > old.out_of_memory and old.recent
        else old.out_of_memory_at,
    )


def _below(now: int | None, best: int | None) -> bool | None:
    return None if now is None or best is None else now < best


def _device_track(old: DeviceTrack, gpu: Device, now: float) -> DeviceTrack:
    if not gpu.up:
        return old
    narrow = _below(gpu.pcie_lanes, gpu.pcie_lanes_max) or _below(
        gpu.pcie_generation, gpu.pcie_generation_max
    )
    link_errors = [
        n
        for n in (gpu.nvlink_crc_errors, gpu.nvlink_replays, gpu.nvlink_recoveries)
        if n is not None
    ]
    point = DevicePoint(
        now,
        gpu.utilization_ratio,
        gpu.power_watts,
        gpu.temperature_celsius,
        None if gpu.clock_events is None else bool(gpu.clock_events & THROTTLING),
        gpu.ecc_corrected_errors,
        gpu.ecc_uncorrected_errors,
        gpu.pcie_replays,
        sum(link_errors) if link_errors else None,
    )
    # At idle clocks, when the link sleeps too, a desktop's drawing gives a high utilisation.
    dozing = (gpu.sm_clock_hertz or math.inf) < _AWAKE_CLOCK * (gpu.sm_clock_max_hertz or 0)
    busy = (gpu.utilization_ratio or 0) >= _BUSY_UTILIZATION and not dozing
    arrival = now if old.points else 0.0
    return DeviceTrack(
        points=_added(old.points, point),
        most_nvlinks=max(old.most_nvlinks, gpu.nvlinks_active or 0),
        narrow_under_load=old.narrow_under_load + busy if narrow else 0,
        arrivals={p.pid: old.arrivals.get(p.pid, arrival) for p in gpu.processes or ()},
    )


def excusing(timeline: Timeline, seconds: float) -> Timeline:
    """After we were suspended for so long, as the jobs then probably were too."""
    ranks = {
        key: replace(
            track,
            stepped_at=track.stepped_at + seconds,
            progressed_at=track.progressed_at + seconds,
        )
        for key, track in timeline.ranks.items()
    }
    return replace(timeline, ranks=ranks)


def advance(
    timeline: Timeline,
    before: Sequence[Workload],
    workloads: Sequence[Workload],
    devices: Sequence[Device],
    now: float,
    pace_window: float,
) -> Timeline:
    """`before` is the workloads of the sample that made `timeline`."""
    earlier: Mapping[tuple[str, int], Rank] = {(w.id, r.number): r for w in before for r in w.ranks}
    gpus = defaultdict(set)
    for gpu in devices:
        for process in gpu.processes or ():
            gpus[process.workload_id, process.rank].add(gpu.device)
    ranks = {}
    for workload in workloads:
        for rank in workload.ranks:
            key = (workload.id, rank.number)
            track = timeline.ranks.get(key)
            if track is None or workload.ended_at is None or workload.ended_at == now:
                # One job's absurd figures must not fail everyone's sample.
                with suppress(ArithmeticError):
                    track = _rank_track(track, rank, earlier.get(key), gpus[key], now)
                    points = track.points
                    if track.steps > (points[-1].steps if points else track.first_steps):
                        track = _with_step(track, rank, now, pace_window)
            ranks[key] = track or RankTrack(None, now, now)
    tracks = {
        gpu.device: _device_track(timeline.devices.get(gpu.device, DeviceTrack()), gpu, now)
        for gpu in devices
    }
    return Timeline(ranks, tracks)
