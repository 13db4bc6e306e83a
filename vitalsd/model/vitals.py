"""Series and their values."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    TEXT = "text"
    COUNTER = "counter"
    GAUGE = "gauge"
    HISTOGRAM = "histogram"
    TIMER = "timer"


class Series(NamedTuple):
    """A tuple and not a dataclass: every sample hashes each of them."""

    vital: str
    attr: str
    kind: Kind
    labels: tuple[tuple[str, str], ...] = ()
    buckets: tuple[float, ...] = ()


# A histogram's or timer's is each bucket's own count, the last up to infinity, and then the sum.
Numeric = float | tuple[float, ...]
