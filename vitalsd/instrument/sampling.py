"""Decides when to read what no single call tells us: memory, GPUs and settings.

There is no thread to do it, so the hooks that run anyway take turns.
"""

from __future__ import annotations

import sys
from time import perf_counter

from vitalsd.instrument import cuda, gradients, names, readback, settings, stacks
from vitalsd.instrument.guard import Hook

SAMPLE_SECONDS = 0.5
LONGEST_SETTINGS_SECONDS = 300.0

_MEMORY, _CUDA, _SETTINGS = Hook("memory"), Hook("cuda"), Hook("settings")
_STATUS_FIELDS = {b"\nVmRSS:": names.PROCESS_RSS_BYTES, b"\nVmHWM:": names.PROCESS_PEAK_RSS_BYTES}


class _Schedule:
    def __init__(self) -> None:
        self.stepped = False
        self.due_at = 0.0
        self.settings_due_at = 0.0
        self.settings_seconds = 1.0


_schedule = _Schedule()


def after_fork() -> None:
    global _schedule
    _schedule = _Schedule()


def after_step(now: float) -> None:
    if not _schedule.stepped:  # by now the program has chosen its settings and its GPUs
        _schedule.stepped = True
        everything()
    when_due(now)


def everything() -> None:
    _schedule.due_at = _schedule.settings_due_at = 0.0
    when_due(perf_counter())


def when_due(now: float) -> None:
    schedule = _schedule
    if now < schedule.due_at:
        return
    schedule.due_at = now + SAMPLE_SECONDS
    _MEMORY.run(_record_process)
    stacks.HOOK.run(stacks.offer)
    torch = sys.modules.get("torch")
    if not hasattr(torch, "__version__"):
        return
    _CUDA.run(cuda.record, torch)
    gradients.HOOK.run(readback.collect)
    if now >= schedule.settings_due_at:
        schedule.settings_seconds = min(2 * schedule.settings_seconds, LONGEST_SETTINGS_SECONDS)
        schedule.settings_due_at = now + schedule.settings_seconds
        _SETTINGS.run(settings.record, torch)


def _record_process() -> None:
    in_shell = hasattr(sys, "ps1") or hasattr(sys.modules["builtins"], "__IPYTHON__")
    names.PROCESS_INTERACTIVE.gauge().set(int(in_shell or sys.flags.interactive > 0))
    with open("/proc/self/status", "rb", buffering=0) as file:
        status = file.read()
    for field, name in _STATUS_FIELDS.items():
        if kibibytes := status.partition(field)[2].split(None, 1):
            name.gauge().set(int(kibibytes[0]) << 10)
