"""Arguments: the seconds between samples, and nvmlInit's flags. Messages:

{"error": NVML's code, "text": ...}               the driver is unusable, and this process ends
{"count": N}                                      once
{"index": I, "hidden": true}                      a GPU that is not given to us
{"index": I, "identity": {...}}                   before that GPU's first values
{"index": I, "values": {...}, "unavailable": {...}} or {"index": I, "lost": why}    each sample
{"index": I, "xid": code, "repeats": N, "time": T}
"""

import os
import sys
import threading
import time
import traceback
from typing import Any, NoReturn

import pynvml as nvml

from vitalsd.children.channel import Channel
from vitalsd.sources.nvml.child.errors import DRIVER_GONE
from vitalsd.sources.nvml.child.events import Events
from vitalsd.sources.nvml.child.gpu import Gpu, identify

# Threads that read at once hand the GIL back and forth at every call, which costs far more.
_STAGGER_SECONDS = 0.005


def _give_up(channel: Channel, error: Any) -> NoReturn:
    channel.send({"error": error.value, "text": str(error)})
    os._exit(0)  # an orderly exit would wait for the threads that are stuck


def _crash(arguments: threading.ExceptHookArgs) -> None:
    """A thread that died quietly would make its GPU look blocked."""
    traceback.print_exception(arguments.exc_value)
    os._exit(1)


def _watch(channel: Channel, index: int, interval: float, events: Events) -> None:
    gpu = None
    while True:
        try:
            if gpu is None:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                channel.send({"index": index, "identity": identify(handle)})
                gpu = Gpu(handle, events.register(index, handle))
            channel.send({"index": index, **gpu.read()})
        except nvml.NVMLError as error:
            if error.value in DRIVER_GONE:
                _give_up(channel, error)
            if gpu is None and error.value == nvml.NVML_ERROR_NO_PERMISSION:
                channel.send({"index": index, "hidden": True})
                return
            channel.send({"index": index, "lost": str(error)})
        time.sleep(interval - (time.monotonic() - index * _STAGGER_SECONDS) % interval)


def main(interval: float, flags: int) -> None:
    channel = Channel()
    threading.excepthook = _crash
    try:
        nvml.nvmlInitWithFlags(flags)
        count = nvml.nvmlDeviceGetCount()
    except nvml.NVMLError as error:
        _give_up(channel, error)
    channel.send({"count": count})
    events = Events(channel)
    for index in range(count):
        threading.Thread(target=_watch, args=(channel, index, interval, events)).start()
    events.forward()


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
