"""Lists the segment directories, says whose each segment is, and clears away what is left over."""

import fcntl
import logging
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vitalsd.registry import directory, layout

log = logging.getLogger(__name__)

CLAIM_PREFIX = ".daemon-"
UNFINISHED_SECONDS = 30.0  # a writer needs a millisecond to finish one
_WRITERS_PREFIX = "vitals-"


def is_writers(path: str) -> bool:
    """Whether it is named as a writer names its files. Nothing else is ever removed unread."""
    return os.path.basename(path).startswith(_WRITERS_PREFIX)


class Directories:
    def __init__(self, kept: Sequence[Path], visited: Sequence[Path], dropped: Counter[str]):
        """In those `kept`, dead segments are ours to remove, and writers are told to leave them."""
        self._kept, self._visited, self._dropped = set(map(str, kept)), visited, dropped
        self._paths = [*kept, *visited]
        self._held: dict[Path, int] = {}
        self._owners: dict[str, int | None] = {}  # None for one that is not for us to read
        self._foreign = 0
        self._tidied_at = 0.0

    def segments(self) -> dict[str, int]:
        """Each one's owner, by path."""
        owners, unfinished, foreign = {}, [], 0
        for folder in self._paths:
            prefix, is_visited = f"{folder}/", folder in self._visited
            for name in self._list(folder):
                if name.endswith(layout.SUFFIX):
                    path = prefix + name
                    is_known = path in self._owners
                    owners[path] = self._owners[path] if is_known else _owner(path, is_visited)
                elif name.endswith(layout.UNFINISHED_SUFFIX) and name.startswith(_WRITERS_PREFIX):
                    unfinished.append(prefix + name)
                elif not name.startswith(CLAIM_PREFIX):
                    foreign += 1
        self._owners = owners
        self._count_foreign(foreign)
        self._tidy(unfinished)
        return {path: uid for path, uid in owners.items() if uid is not None}

    def _list(self, folder: Path) -> list[str]:
        try:
            found = os.listdir(folder)
            if str(folder) in self._kept:
                self._hold(folder)
        except FileNotFoundError:
            return []
        except PermissionError:
            if folder is self._paths[0]:
                raise
            return []
        return found

    def _hold(self, folder: Path) -> None:
        """Locks anew each time, as the directory may have been removed and made again."""
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        with suppress(BlockingIOError):  # a writer is looking for us this very moment
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if folder in self._held:
            os.close(self._held[folder])
        self._held[folder] = descriptor

    def _count_foreign(self, foreign: int) -> None:
        """They are neither opened nor remembered, so any number of them costs only the listing."""
        if foreign > self._foreign:
            if not self._dropped["foreign_file"]:
                log.warning("skipping %d files that are not segments", foreign)
            self._dropped["foreign_file"] += foreign - self._foreign
        self._foreign = foreign

    def _tidy(self, unfinished: Sequence[str]) -> None:
        """Removes those of writers that were killed as they began."""
        if time.monotonic() - self._tidied_at >= UNFINISHED_SECONDS:
            self._tidied_at = time.monotonic()
            for path in unfinished:
                with suppress(OSError):
                    if time.time() - os.lstat(path).st_ctime >= UNFINISHED_SECONDS:
                        self.remove_if_dead(path)

    def remove_if_dead(self, path: str) -> bool:
        with suppress(OSError):
            descriptor = directory.open_untrusted(path)
            try:
                if directory.has_writer(descriptor):
                    return False
            finally:
                os.close(descriptor)
        return self.remove(path)

    def remove(self, path: str) -> bool:
        """Whether it is gone. Where it is not ours to remove, it stays."""
        if os.path.dirname(path) in self._kept:
            with suppress(OSError):
                os.unlink(path)
        return not os.path.lexists(path)

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])


def _owner(path: str, is_visited: bool) -> int | None:
    """A visitor is not meant to be able to read everyone's."""
    try:
        uid = os.lstat(path).st_uid
    except FileNotFoundError:
        return None
    is_private = is_visited and uid != os.geteuid() and not os.access(path, os.R_OK)
    return None if is_private else uid
