"""Times GPU calls with pairs of events that are read later, so that no caller ever waits.

Events are raw handles: a CuPy Event would call into CUDA when a forked child dropped it.
"""

import atexit
import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import cupy

from gpukernels import recording
from gpukernels.cuda import driver
from gpukernels.model import Timer

# Calls whose time is still unread. A stream's launch queue fills long before this.
MAX_PENDING = 4096

_NOT_READY = 600
_runtime = cupy.cuda.runtime


class _Timing(NamedTuple):
    start: int
    end: int
    timer: Timer


_lock = threading.RLock()
_pending: dict[tuple[int, int], deque[_Timing]] = {}  # by device and stream, oldest first
_spare_events: defaultdict[int, list[int]] = defaultdict(list)  # by device


@contextmanager
def timed(ordinal: int, timer: Timer) -> Iterator[None]:
    """Times what the body queues on the current stream of the current device, `ordinal`."""
    stream = cupy.cuda.get_current_stream().ptr
    events = _start(ordinal, stream)
    if events is None:
        recording.count_untimed()
        yield
        return
    start, end = events
    try:
        yield
    except BaseException:
        _spare_events[ordinal] += events
        raise
    # A failure here belongs to the device, and the caller's next CUDA call will report it.
    with suppress(_runtime.CUDARuntimeError), _lock:
        _runtime.eventRecord(end, stream)
        _pending.setdefault((ordinal, stream), deque()).append(_Timing(start, end, timer))


def _start(ordinal: int, stream: int) -> list[int] | None:
    """Two events, the first of them recorded, or None if this call cannot be timed."""
    with suppress(_runtime.CUDARuntimeError), _lock:
        # An event that a graph has captured holds no time.
        if _runtime.streamIsCapturing(stream):
            return None
        collect()
        if sum(map(len, _pending.values())) >= MAX_PENDING:
            return None
        spare = _spare_events[ordinal]
        events = [spare.pop() if spare else _runtime.eventCreateWithFlags(0) for _ in range(2)]
        _runtime.eventRecord(events[0], stream)
        return events
    return None


def collect() -> None:
    """Records the time of every call that has finished."""
    if not _pending:
        return
    with _lock, driver.relaxed_capture():
        for (ordinal, stream), queue in list(_pending.items()):
            while queue and _runtime.eventQuery(queue[0].end) != _NOT_READY:
                start, end, timer = queue.popleft()
                try:
                    timer(_runtime.eventElapsedTime(start, end) / 1000)
                except _runtime.CUDARuntimeError:
                    recording.count_untimed()
                _spare_events[ordinal] += (start, end)
            if not queue:
                _pending.pop((ordinal, stream), None)


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _pending.clear()
    _spare_events.clear()


atexit.register(collect)
os.register_at_fork(after_in_child=_forget_parent)
