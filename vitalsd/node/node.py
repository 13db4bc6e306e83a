"""The sampling loop, and the wiring of every source into it."""

import threading
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from vitalsd.model.sources import Source, SourceState
from vitalsd.node import places
from vitalsd.node.pause import Pause
from vitalsd.node.settings import Settings
from vitalsd.node.state import NodeState
from vitalsd.node.watched import Watched
from vitalsd.registry import layout
from vitalsd.sources.nvml.readings import joined
from vitalsd.sources.nvml.source import NvmlSource
from vitalsd.sources.workloads import WorkloadSource
from vitalsd.sources.xids.kernel_log import KernelLogSource
from vitalsd.sources.xids.ledger import XidLedger

T = TypeVar("T")

_STOP_SECONDS = 5.0
_STALLED_SECONDS = 10.0
_RELEASE_SECONDS = 10.0
_STARTING_INTERVAL = 0.1


class Node:
    """Samples in a thread of its own from `with` on. `state` is always whole and safe to read."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.state = NodeState()
        self._lock = places.lock_state_dir(settings.state_dir)
        self.token = places.kept_secret(settings.token_path)
        self.pause = Pause(settings.state_dir / "pause")
        self._stop = threading.Event()
        self._wake = threading.Event()
        self._sampled = threading.Condition()
        self._thread = threading.Thread(target=self._loop, name="sampling", daemon=True)
        self._dropped = Counter(dict.fromkeys(layout.DROPS, 0))
        self._sources: list[Watched[Any]] = []

        own_run = places.kept_secret(settings.state_dir / "own-run")
        workloads = WorkloadSource(
            places.segment_directories(settings),
            self._dropped,
            settings.retain,
            settings.state_dir / "totals",
            own_run,
        )
        self._workloads = self._watch("workloads", workloads, ())
        self._nvml = NvmlSource(self._dropped, settings.interval, settings.state_dir / "gpus.json")
        self._devices = self._watch("nvml", self._nvml, ())
        kernel_log = KernelLogSource(settings.kernel_log, self._dropped)
        self._kernel_log = self._watch("kernel_log", kernel_log, ())
        self._xids = XidLedger(self._dropped, settings.interval)

    def _watch(self, name: str, source: Source[T], nothing: T) -> Watched[T]:
        self._sources.append(watched := Watched(name, source, nothing))
        return watched

    def _sample(self, now: float) -> NodeState:
        paused_until = self.pause.until(now)
        # Whatever opens a GPU is stopped here for a pause, and is among `gpu_holders` until gone.
        self._nvml.paused = paused_until is not None
        workloads = self._workloads.sample(now)
        devices = joined(self._devices.sample(now), workloads)
        self._xids.update([*self._kernel_log.sample(now), *self._nvml.take_xids()], devices)
        return NodeState(
            sampled_at=now,
            workloads=workloads,
            devices=devices,
            xids=self._xids.events,
            xid_totals=self._xids.totals,
            paused_until=paused_until,
            gpu_holders=tuple(self._nvml.holders),
            sources=tuple(watched.status for watched in self._sources),
            dropped=dict(self._dropped),
        )

    def _loop(self) -> None:
        """Children die with the thread that started them, so this one starts and ends them all."""
        with ExitStack() as stack:
            for watched in self._sources:
                stack.callback(watched.source.close)
            while not self._stop.is_set():
                started = time.monotonic()
                self.state = self._sample(time.time())
                with self._sampled:
                    self._sampled.notify_all()
                took, interval = time.monotonic() - started, self.settings.interval
                if any(source.state is SourceState.STARTING for source in self.state.sources):
                    interval = min(interval, _STARTING_INTERVAL)
                # However slow a sample is, HTTP gets at least half of the time.
                if self._wake.wait(max(interval - took, took)):
                    self._wake.clear()

    def refresh(self) -> None:
        """Sample now, and wait until `state` shows what was changed before this call."""
        asked_at = time.time()
        with self._sampled:
            self._wake.set()
            self._sampled.wait_for(lambda: (self.state.sampled_at or 0) >= asked_at, _STOP_SECONDS)

    def wait_for_release(self) -> str | None:
        """After a pause has begun: what still holds a GPU when the wait is over, if anything."""
        deadline = time.monotonic() + _RELEASE_SECONDS
        self.refresh()
        while holders := self.state.gpu_holders:
            if time.monotonic() > deadline:
                pids = ", ".join(map(str, holders))
                return f"our process {pids} is stuck in the driver; a reset may need a reboot"
            time.sleep(_STARTING_INTERVAL)
            self.refresh()
        return None

    def not_ready(self, now: float) -> str | None:
        """Why `state` cannot be relied on, if it cannot."""
        state = self.state
        if state.sampled_at is None:
            return "the first sample has not been taken"
        if now - state.sampled_at > _STALLED_SECONDS + 2 * self.settings.interval:
            return f"the last sample is {now - state.sampled_at:.0f} s old"
        waiting = [source.name for source in state.sources if source.state is SourceState.STARTING]
        return f"waiting for {', '.join(waiting)}" if waiting else None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._wake.set()
        self._thread.join(_STOP_SECONDS)
        self._lock.close()
