"""SIGKILL at random moments, for ranks, their helpers, the daemon's children and the daemon.

Each writer keeps a tally of its own in shared memory, of the updates that it began and of those
that returned. The daemon's count must lie between the two. The GPU is the tests' stand-in.
"""

import mmap
import random
import shutil
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import psutil

import vitalsd
from benchmarks.endurance.rig import Figure, Rig, eventually, samples
from tests.support.fake_nvml import Driver

KILLS = 200
RANKS = 4
VICTIMS = ("rank", "helper", "daemon's child", "daemon")


class Writers:
    def __init__(self, rig: Rig, most: int) -> None:
        self._rig, self.count = rig, 0
        self.begun, self.done = (memoryview(mmap.mmap(-1, 8 * most)).cast("q") for _ in range(2))

    def start(self, rank: int | None) -> int:
        number, self.count = self.count, self.count + 1

        def write() -> None:
            work = vitalsd.vital("Work")
            own, shared = work.counter("own").labels(writer=number), work.histogram("all", (1,))
            while self._rig.goes_on():
                self.begun[number] += 1
                own.inc()
                shared.observe(1)
                self.done[number] += 1
                if self.done[number] % 100 == 0:
                    time.sleep(0.005)

        return self._rig.fork(write, "killed", rank)

    def miscounted(self, scrape: str) -> int:
        """How many writers' counts are out of bounds, the histogram of them all being one more."""
        own = samples(scrape, "torch_vital_work_own_total").items()
        seen = {int(series.split('writer="')[1].split('"')[0]): value for series, value in own}
        wrong = sum(not self.done[n] <= seen.get(n, 0) <= self.begun[n] for n in range(self.count))
        in_all = sum(samples(scrape, "torch_vital_work_all_count").values())
        return wrong + (not sum(self.done) <= in_all <= sum(self.begun))


def _is_whole(rig: Rig) -> bool:
    """On a copy, so that the next daemon meets the files just as the kill left them."""
    with tempfile.TemporaryDirectory() as folder:
        for file in rig.state_dir.glob("history.db*"):
            shutil.copy(file, folder)
        with closing(sqlite3.connect(Path(folder, "history.db"))) as database:
            return database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def _kill_a_child(rig: Rig) -> bool:
    """NVML's or a probe's."""
    rig.daemon.post("/v1/probes", json={"device": "cpu"})
    time.sleep(random.uniform(0, 0.6))
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(rig.daemon.process.pid).children()
        if alive := [child for child in children if child.status() != psutil.STATUS_ZOMBIE]:
            random.choice(alive).kill()
            return True
    return False


def _events(rig: Rig) -> set[str]:
    return {event["id"] for event in rig.daemon.items("/v1/events")}


def run(rig: Rig, scale: float) -> Iterator[Figure]:
    victims = [VICTIMS[number % len(VICTIMS)] for number in range(round(KILLS * scale))]
    random.shuffle(victims)
    flags, variables = ("--interval", 0.1, "--probe-size", 64), Driver(rig.scratch, 1).environment
    rig.start_daemon(*flags, **variables)
    writers = Writers(rig, len(victims) + 2 * RANKS)
    pids = {(kind, n): writers.start(n if kind == "rank" else None)
            for kind in VICTIMS[:2] for n in range(RANKS)}  # fmt: skip
    killed, shown, damaged = Counter[str](), set[str](), 0
    for number, victim in enumerate(victims):
        rig.run_briefly(vitalsd.step, f"brief-{number}", crashes=True)  # for history to write
        time.sleep(random.uniform(0, 0.3))
        if victim == "daemon":
            shown |= _events(rig)
            rig.note_troubles()
            rig.daemon.close()
            damaged += not _is_whole(rig)
            rig.start_daemon(*flags, **variables)
        elif victim == "daemon's child":
            killed[victim] -= not eventually(lambda: _kill_a_child(rig))
        else:
            n = random.randrange(RANKS)
            rig.kill(pids[victim, n])
            pids[victim, n] = writers.start(n if victim == "rank" else None)
        killed[victim] += 1

    each = ", ".join(f"{victim} {killed[victim]}" for victim in VICTIMS)
    yield Figure("kills", f"{killed.total()}: {each}", killed.total() == len(victims))
    yield rig.cleared()
    scrape = rig.daemon.scrape()
    counted = sum(samples(scrape, "torch_vital_work_own_total").values())
    tallies = f"{sum(writers.done)}; {counted:.0f}; {sum(writers.begun)}"
    yield Figure("updates completed; counted; begun", tallies, sum(writers.done) > 0)
    wrong = writers.miscounted(scrape)
    yield Figure(
        "writers with an update lost or repeated", f"{wrong} of {writers.count}", not wrong
    )
    damaged += len(list(rig.state_dir.rglob("*.damaged*")))
    yield Figure("damaged histories or totals", damaged, not damaged)
    lost = len(shown - _events(rig))
    yield Figure("events shown before a kill, and lost", f"{lost} of {len(shown)}", not lost)
    yield rig.note_troubles()
