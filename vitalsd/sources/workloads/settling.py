"""Decides which texts have stopped changing. Prometheus keeps a series for every value it sees."""

from dataclasses import dataclass, replace

from vitalsd.model.vitals import Series
from vitalsd.model.workloads import Rank

FIRST_WAIT_SECONDS = 3.0
LONGEST_WAIT_SECONDS = 900.0
FREE_CHANGES = 2


@dataclass
class _Watch:
    text: str
    since: float
    relapses: int = 0  # times that it settled and then changed after all

    def settled(self, now: float) -> bool:
        """Each relapse doubles the wait, so a slow stream soon stops settling between scrapes."""
        wait = FIRST_WAIT_SECONDS * 2.0 ** min(max(self.relapses - FREE_CHANGES, 0), 20)
        return now - self.since >= min(wait, LONGEST_WAIT_SECONDS)


class Settling:
    """For one workload."""

    def __init__(self) -> None:
        self._watches: dict[tuple[int, Series], _Watch] = {}

    def mark(self, ranks: list[Rank], now: float, ended: bool) -> tuple[Rank, ...]:
        before, self._watches = self._watches, {}
        marked = []
        for rank in ranks:
            settled = set()
            for series, text in rank.texts.items():
                watch = before.get((rank.number, series)) or _Watch(text, now)
                if watch.text != text:
                    watch = _Watch(text, now, watch.relapses + watch.settled(now))
                self._watches[rank.number, series] = watch
                if watch.settled(now) or (ended and not watch.relapses):
                    settled.add(series)
            marked.append(replace(rank, settled=frozenset(settled)) if settled else rank)
        return tuple(marked)
