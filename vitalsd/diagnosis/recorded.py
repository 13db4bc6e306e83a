"""Looks up what the hooks recorded for a rank. None or empty means that it was not observed."""

from dataclasses import dataclass
from math import isfinite

from vitalsd.instrument import names
from vitalsd.instrument.names import Name
from vitalsd.model.vitals import Kind, Series
from vitalsd.model.workloads import Process, Rank, State
from vitalsd.registry.vitals import TIMER_BUCKETS


def number(rank: Rank, name: Name, kind: Kind = Kind.COUNTER) -> float | None:
    value = rank.numbers.get(Series(name.vital, name.attr, kind))
    return value if isinstance(value, float) and isfinite(value) else None


def gauge(rank: Rank, name: Name) -> float | None:
    return number(rank, name, Kind.GAUGE)


def count(rank: Rank, name: Name) -> int:
    return int(number(rank, name) or 0)


def by_device(rank: Rank, name: Name) -> list[float]:
    if text(rank, names.CUDA_USED) != "true":  # which spares most ranks the search
        return []
    found = (v for s, v in rank.numbers.items() if s.attr == name.attr and s.vital == name.vital)
    return [value for value in found if isinstance(value, float) and isfinite(value)]


def timer(rank: Rank, name: Name) -> tuple[float, float] | None:
    """The count and the seconds."""
    value = rank.numbers.get(Series(name.vital, name.attr, Kind.TIMER, (), TIMER_BUCKETS))
    if isinstance(value, tuple) and isfinite(sum(value)):
        return sum(value[:-1]), value[-1]
    return None


def seconds(rank: Rank, name: Name) -> float | None:
    found = timer(rank, name)
    return found[1] if found else None


def text(rank: Rank, name: Name) -> str:
    return rank.texts.get(Series(name.vital, name.attr, Kind.TEXT), "")


def lead(rank: Rank) -> Process | None:
    return next((process for process in rank.processes if process.lead), None)


def is_part_of_job(rank: Rank) -> bool:
    """`vitalsd run` and launchers record under a rank that may be on another node."""
    return bool(lead(rank) or count(rank, names.STEP_COUNT))


@dataclass(frozen=True)
class Failure:
    type: str
    message: str
    frames: tuple[str, ...]
    out_of_memory: str | None

    def __str__(self) -> str:
        return f"{self.type}: {self.message}".removesuffix(": ")


def failure(rank: Rank) -> Failure | None:
    """Text outlives the process that wrote it, so it counts only while the lead is that one."""
    process, kind = lead(rank), text(rank, names.EXIT_EXCEPTION)
    if not (process and process.state is State.CRASHED and kind):
        return None
    frames = tuple(text(rank, names.EXIT_FRAMES).splitlines())
    shortage = text(rank, names.EXIT_OUT_OF_MEMORY) or None
    return Failure(kind, text(rank, names.EXIT_MESSAGE), frames, shortage)
