"""Finds the segments in the segment directories and keeps a reader on each."""

import fcntl
import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vitalsd.model.workloads import State
from vitalsd.registry import layout
from vitalsd.sources.workloads.segment import Reading, SegmentReader

log = logging.getLogger(__name__)

MAX_PROCESSES = 4096
MAX_LIVE_SERIES = 1_000_000
_MAX_LOGGED_SKIPS = 100


def _as_dead(reading: Reading) -> Reading:
    if not reading.alive:
        return reading
    return replace(reading, process=replace(reading.process, state=State.VANISHED))


class Directories:
    def __init__(self, paths: Sequence[Path], dropped: Counter[str], claim: bool) -> None:
        """With `claim`, writers are told that dead segments will be counted, and leave them."""
        self._paths, self._dropped, self._claim = paths, dropped, claim
        self._held: dict[Path, int] = {}
        self._readers: dict[str, SegmentReader] = {}
        self._skipped: set[str] = set()
        self._logged = 0

    def read(self, ignore: set[str]) -> dict[str, Reading]:
        """Every segment's reading by path, but for those to `ignore`."""
        present = [path for folder in self._paths for path in self._list(folder)]
        self._skipped.intersection_update(present)
        readings: dict[str, Reading] = {}
        series = 0
        # Known segments go first, so that a flood of new ones cannot displace them.
        for path in dict.fromkeys([*self._readers, *present]):
            if path in ignore:
                self._readers.pop(path, None)
            elif not path.endswith(layout.SUFFIX):
                self._skip(path, "foreign_file", "it is not a segment")
            elif path not in self._readers and (
                len(readings) >= MAX_PROCESSES or series >= MAX_LIVE_SERIES
            ):
                self._skip(path, "process_limit", "the daemon is at its limit")
            elif reading := self._read(path):
                readings[path] = reading
                series += len(reading.numbers) + len(reading.texts)
        return readings

    def _list(self, folder: Path) -> list[str]:
        try:
            found = os.listdir(folder)
        except FileNotFoundError:
            return []
        if self._claim:
            self._hold(folder)
        return [f"{folder}/{name}" for name in found if not name.endswith(layout.UNFINISHED_SUFFIX)]

    def _hold(self, folder: Path) -> None:
        """Locks anew each time, as the directory may have been removed and made again."""
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        with suppress(BlockingIOError):  # a writer is looking for us this very moment
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if folder in self._held:
            os.close(self._held[folder])
        self._held[folder] = descriptor

    def _read(self, path: str) -> Reading | None:
        """A segment that was sound and no longer is keeps its last values: totals never fall."""
        reader = self._readers.get(path) or SegmentReader(path)
        try:
            reading = reader.read()
        except FileNotFoundError:
            return reader.last and _as_dead(reader.last)
        except OSError as error:
            self._skip(path, "unreadable_segment", str(error.strerror))
        except ValueError as error:
            self._skip(path, "corrupt_segment", str(error))
        else:
            self._readers[path] = reader
            return reading
        return reader.last and (reader.last if reader.has_writer() else _as_dead(reader.last))

    def _skip(self, path: str, reason: str, why: str) -> None:
        if path not in self._skipped:
            self._skipped.add(path)
            self._dropped[reason] += 1
            self._logged += 1
            if self._logged <= _MAX_LOGGED_SKIPS:
                log.warning("skipping %r: %.200s", path, why)

    def forget(self, path: str) -> None:
        self._readers.pop(path, None)

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])
