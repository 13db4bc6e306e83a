"""How far a rank has come, and what it is doing."""

from __future__ import annotations

from time import perf_counter

from vitalsd.registry import segment
from vitalsd.registry.gate import KEY, OFF, lookup
from vitalsd.registry.vitals import quiet_vital

_count = quiet_vital("Step").counter("count")
_seconds = quiet_vital("Step").timer("seconds")
_phase = quiet_vital("Step").attr("phase")
_last_step: float | None = None
_entered: list[Phase] = []


def step() -> None:
    """Mark one unit of progress: counts `Step.count`, and times `Step.seconds` since the last."""
    global _last_step
    if lookup(KEY) in OFF:
        _last_step = None
        return
    now = perf_counter()
    last, _last_step = _last_step, now
    _count.inc()
    if last is not None:
        _seconds.observe(now - last)
    segment.current().update_standing()


class Phase:
    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        if lookup(KEY) not in OFF:
            _entered.append(self)
            _show_newest()

    def __exit__(self, *exception: object) -> None:
        try:
            _entered.remove(self)
        except ValueError:  # entered with the gate off, or before a fork
            return
        _show_newest()


def _show_newest() -> None:
    shown = None
    while shown != (newest := _entered[-1:]):  # another thread may enter or leave meanwhile
        _phase.set(newest[0]._name if newest else "")
        shown = newest


def phase(name: str) -> Phase:
    """Within `with`, `Step.phase` says what the rank is doing. Phases nest."""
    return Phase(name)


def after_fork() -> None:
    global _last_step
    _last_step = None
    _entered.clear()
