"""Scratch directories, a daemon on loopback, and forked writers that end with the run."""

import os
import re
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.daemon import Daemon
from vitalsd.registry import layout, segment

_TROUBLES = re.compile("error|corrupt|unreadable|unsaved")
_SETTLING_SECONDS = 60


class Figure(NamedTuple):
    name: str
    measured: object
    holds: bool | None = None  # None for one that is only reported


def samples(scrape: str, name: str) -> dict[str, float]:
    """The values whose line starts with `name`, by their name and labels."""
    lines = (line.rpartition(" ") for line in scrape.splitlines() if line.startswith(name))
    return {series: float(value) for series, _, value in lines}


def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + _SETTLING_SECONDS
    while not (holds := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.2)
    return holds


class Rig:
    daemon: Daemon

    def __init__(self, scratch: Path, segments: Path) -> None:
        self.scratch, self.segments = scratch, segments
        self.state_dir = scratch / "vitalsd" / "node"
        self.writers: set[int] = set()
        self.troubles: set[str] = set()
        self._pid = os.getpid()

    def start_daemon(self, *flags: object, **variables: object) -> None:
        self.daemon = Daemon("--interval", 1, "--state-dir", self.state_dir, *flags, **variables)

    def dropped(self) -> dict[str, int]:
        return self.daemon.get("/v1/status")["dropped"]

    def note_troubles(self) -> Figure:
        """Call it before each daemon ends."""
        self.troubles.update(r for r, n in self.dropped().items() if n and _TROUBLES.search(r))
        self.troubles.update(["a traceback"] if "Traceback" in self.daemon.log else [])
        found = ", ".join(sorted(self.troubles))
        return Figure("errors that the daemon counted or logged", found or "none", not found)

    def goes_on(self) -> bool:
        """For a writer: whether the run that forked it is still there."""
        return os.getppid() == self._pid

    def fork(self, work: Callable[[], object], workload: str, rank: int | None = None) -> int:
        """With no rank, it is a helper of rank 0."""
        if pid := os.fork():
            self.writers.add(pid)
            return pid
        try:
            os.environ["VITALSD_WORKLOAD"] = workload
            os.environ.update({} if rank is None else {"RANK": str(rank)})
            work()
        except BaseException:  # noqa: BLE001 - it must never return into the parent's code
            traceback.print_exc()
        os._exit(0)

    def run_briefly(self, work: Callable[[], object], workload: str, crashes: bool) -> None:
        """A workload of one process, which records its ending as the interpreter's exit would."""

        def whole_life() -> None:
            work()
            segment.current().end(layout.CRASHED if crashes else layout.FINISHED)

        self.wait(self.fork(whole_life, workload, rank=0))

    def wait(self, pid: int) -> None:
        os.waitpid(pid, 0)
        self.writers.remove(pid)

    def kill(self, *pids: int) -> None:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            self.wait(pid)

    def cleared(self) -> Figure:
        """Kills the writers, whose files must then go."""
        self.kill(*self.writers)
        is_clear = eventually(lambda: not any(self.segments.glob("vitals-*")))
        left = len(list(self.segments.glob("vitals-*")))
        return Figure("segments left after the last writer has gone", left, is_clear)


@contextmanager
def rigged() -> Iterator[Rig]:
    for name in list(os.environ):
        if name.startswith(("VITALSD_", "SLURM_")) or name.endswith("RANK"):
            del os.environ[name]
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryDirectory(dir="/dev/shm") as segments,
    ):
        os.environ.update(TORCH_VITAL="1", VITALSD_DIR=segments, XDG_STATE_HOME=scratch)
        os.environ["VITALSD_KERNEL_LOG"] = os.devnull
        rig = Rig(Path(scratch), Path(segments))
        try:
            yield rig
        finally:
            rig.kill(*rig.writers)
            if hasattr(rig, "daemon"):
                rig.daemon.close()
