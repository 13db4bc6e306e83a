"""The sampling loop, and the wiring of every source into it."""

import threading
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from vitalsd.model.sources import Source, SourceState
from vitalsd.node import places
from vitalsd.node.settings import Settings
from vitalsd.node.state import NodeState
from vitalsd.node.watched import Watched
from vitalsd.registry import layout
from vitalsd.sources.workloads import WorkloadSource

T = TypeVar("T")

_STOP_SECONDS = 5.0
_STALLED_SECONDS = 10.0


class Node:
    """Samples in a thread of its own from `with` on. `state` is always whole and safe to read."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.state = NodeState()
        self._lock = places.lock_state_dir(settings.state_dir)
        self._stop = threading.Event()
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

    def _watch(self, name: str, source: Source[T], nothing: T) -> Watched[T]:
        self._sources.append(watched := Watched(name, source, nothing))
        return watched

    def _sample(self, now: float) -> NodeState:
        return NodeState(
            sampled_at=now,
            workloads=self._workloads.sample(now),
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
                took = time.monotonic() - started
                # However slow a sample is, HTTP gets at least half of the time.
                self._stop.wait(max(self.settings.interval - took, took))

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
        self._thread.join(_STOP_SECONDS)
        self._lock.close()
