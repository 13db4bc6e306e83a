"""Vitals: named groups of attributes."""

from __future__ import annotations

import sys

from vitalsd.registry import cells, lines, names
from vitalsd.registry.attributes import Attribute, Counter, Gauge, Histogram, Text, Timer, remember
from vitalsd.registry.gate import lines_wanted, vitals_enabled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import TypeVar

    A = TypeVar("A", bound=Attribute)

DEFAULT_BUCKETS = tuple(10.0**exponent for exponent in range(-3, 10))
TIMER_BUCKETS = (
    1e-5, 1e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
    1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0,
)  # fmt: skip


class Vital:
    """A named group of attributes. Get one from `vitalsd.vital`.

    Each method returns the attribute of that name, made on first use. A bad name, or one that
    already has another kind or other buckets, is a ValueError whatever the gate.
    """

    __slots__ = ("_attributes", "_name", "_prints")

    def __init__(self, name: str, prints: bool = True) -> None:
        names.check_vital(name)
        self._name, self._prints = name, prints
        self._attributes: dict[str, Attribute] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _named, (self._name, self._prints)

    def attr(self, name: str) -> Text:
        return self._attribute(Text, name)

    def counter(self, name: str) -> Counter:
        return self._attribute(Counter, name)

    def gauge(self, name: str) -> Gauge:
        return self._attribute(Gauge, name)

    def histogram(self, name: str, buckets: Iterable[float] | None = None) -> Histogram:
        return self._attribute(Histogram, name, buckets, DEFAULT_BUCKETS)

    def timer(self, name: str, buckets: Iterable[float] | None = None) -> Timer:
        return self._attribute(Timer, name, buckets, TIMER_BUCKETS)

    def _attribute(
        self,
        kind: type[A],
        name: str,
        buckets: Iterable[float] | None = None,
        default_buckets: tuple[float, ...] = (),
    ) -> A:
        bounds = None if buckets is None else names.checked_buckets(buckets)
        found = self._attributes.get(name) if isinstance(name, str) else None
        if found is None:
            names.check_attribute(name)
            first = default_buckets if bounds is None else bounds
            made: Attribute = kind((self._name, self._prints), name, first, {})
            found = remember(self._attributes, name, made)
        if type(found) is not kind:
            raise ValueError(f"{self._name}.{name} is a {found._kind}, not a {kind._kind}")
        if bounds is not None and bounds != found._buckets:
            raise ValueError(f"{self._name}.{name} has the buckets {found._buckets}, not {bounds}")
        return found

    def close(self) -> None:
        """Print the vital's lines and empty it. The daemon keeps showing what it held."""
        close_and_print(self._prints, self._name)

    def __enter__(self) -> Vital:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_vitals: dict[tuple[str, bool], Vital] = {}


def _named(name: str, prints: bool) -> Vital:
    found = _vitals.get((name, prints)) if isinstance(name, str) else None
    return found or remember(_vitals, (name, prints), Vital(name, prints))


def vital(name: str) -> Vital:
    """The process-wide vital of that name, made on first use."""
    return _named(name, prints=True)


def quiet_vital(name: str) -> Vital:
    """A vital that vitalsd records by itself: it never prints, and no name of a user's clashes."""
    return _named(name, prints=False)


def close_and_print(prints: bool, name: str | None = None) -> None:
    closed = cells.close(prints, name)
    if closed and prints and lines_wanted():
        lines.write(sys.stdout, "".join(cell.line() for cell in closed))


def set_vital(vital_name: str, attr_name: str, value: object) -> bool:
    """Overwrite a text attribute, and say whether that was recorded. It never raises."""
    if not vitals_enabled():
        return False
    try:
        attribute = vital(vital_name).attr(attr_name)
    except ValueError:
        return False
    return attribute._write(value, append=False)


def read_vitals() -> str:
    """The lines of every open vital; empty while the gate is off."""
    return cells.read() if vitals_enabled() else ""
