"""Xids as NVML reports them: a GPU and a code, and only those that come while we listen."""

import ctypes
import threading
import time
from collections import Counter
from typing import Any

import pynvml as nvml

from vitalsd.children.channel import Channel
from vitalsd.sources.nvml.child.errors import reason

_WAIT_MILLISECONDS = 1000
_GATHER_SECONDS = 0.25


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class Events:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._indices: dict[int | None, int] = {}
        self._listening = threading.Event()
        self._refusal = None
        try:
            self._set = nvml.nvmlEventSetCreate()
        except nvml.NVMLError as error:
            self._refusal = reason(error.value)

    def register(self, index: int, handle: Any) -> str | None:
        """Why this GPU's Xids will not be reported, if they will not."""
        if self._refusal:
            return self._refusal
        self._indices[_address(handle)] = index
        try:
            nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, self._set)
        except nvml.NVMLError as error:
            return reason(error.value)
        self._listening.set()
        return None

    def _gather(self) -> Counter[tuple[int, int]]:
        found: Counter[tuple[int, int]] = Counter()
        until = float("inf")
        while time.monotonic() < until:
            try:
                event = nvml.nvmlEventSetWait_v2(self._set, 1 if found else _WAIT_MILLISECONDS)
            except nvml.NVMLError:  # a timeout, or a lost GPU, which its own thread reports
                break
            until = min(until, time.monotonic() + _GATHER_SECONDS)
            index = self._indices.get(_address(event.device))
            if index is not None and event.eventType == nvml.nvmlEventTypeXidCriticalError:
                found[index, event.eventData] += 1
        return found

    def forward(self) -> None:
        """For ever. A flood leaves as a few messages a second, each with its count."""
        self._listening.wait()
        while True:
            started = time.monotonic()
            for (index, code), repeats in self._gather().items():
                message = {"index": index, "xid": code, "repeats": repeats, "time": time.time()}
                self._channel.send(message)
            # Once a GPU is lost, the wait may fail at once every time.
            time.sleep(max(started + _GATHER_SECONDS - time.monotonic(), 0))
