"""Segments made byte by byte, for tests that need thousands of them, or several users'.

As root, a file really is its user's. Otherwise its owner is pretended where the reader asks.
"""

import fcntl
import os
import struct
import time
from itertools import count

from vitalsd.registry import layout

ADA, BOB = 61001, 61002


def counter(attr, value=1.0):
    return ["counter", "T", attr, ""], struct.pack("d", value)


class Segments:
    def __init__(self, folder, monkeypatch):
        self._folder, self._numbers = folder, count()
        self._locks, self._owners = {}, {}
        if os.geteuid() != 0:
            for name in ("stat", "lstat", "fstat"):
                monkeypatch.setattr(os, name, self._pretending(getattr(os, name)))

    def _pretending(self, stat):
        def pretended(*arguments, **options):
            found = stat(*arguments, **options)
            uid = self._owners.get((found.st_dev, found.st_ino))
            return found if uid is None else os.stat_result((*found[:4], uid, *found[5:]))

        return pretended

    def give(self, path, uid):
        if os.geteuid() == 0:
            os.chown(path, uid, -1)
        found = path.stat()
        self._owners[found.st_dev, found.st_ino] = uid

    def make(self, uid, workload="w", series=None, rank=0, lead=True, alive=True, ending=0):
        """`series` are pairs of a descriptor's fields and a payload."""
        path = self._folder / f"vitals-{next(self._numbers):06}.seg"
        said = {"file": path.name, "workload": workload, "run": "r", "pid": "1"}
        identity = [field for pair in said.items() for field in pair]
        identity += ["started_ns", str(time.time_ns())]
        header = [0] * 16
        header[layout.VERSION], header[layout.ENDING] = layout.FORMAT_VERSION, ending
        header[layout.RANK], header[layout.LEAD] = rank, lead
        header[layout.ENDED_NS] = time.time_ns() if ending else 0
        path.write_bytes(layout.MAGIC + layout.HEADER.pack(*header)[8:])
        self.append(path, [(identity, b""), *([counter("c")] if series is None else series)])
        self.give(path, uid)
        if alive:
            self._locks[path] = os.open(path, os.O_RDONLY)
            fcntl.flock(self._locks[path], fcntl.LOCK_EX)
        return path

    def append(self, path, series):
        data = bytearray(path.read_bytes())
        data += b"".join(layout.record(layout.descriptor(f), payload) for f, payload in series)
        memoryview(data).cast("q")[layout.END] = len(data)
        path.write_bytes(data)

    def kill(self, *paths):
        for path in paths or list(self._locks):
            os.close(self._locks.pop(path))

    def close(self):
        self.kill()
