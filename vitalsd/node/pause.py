"""A pause: for a stated time, across restarts, nothing of ours may hold a GPU."""

from contextlib import suppress
from pathlib import Path

MAX_PAUSE_SECONDS = 7 * 86400.0


class Pause:
    """Any thread may use it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._until = 0.0
        with suppress(FileNotFoundError, ValueError):
            self._until = float(path.read_text())

    def until(self, now: float) -> float | None:
        """When it expires, or None if the node is not paused."""
        until = self._until
        return until if now < until <= now + 2 * MAX_PAUSE_SECONDS else None

    def begin(self, until: float) -> None:
        """Raises OSError, and changes nothing, if a restart would not know of it."""
        self._path.write_text(repr(until))
        self._until = until

    def end(self) -> None:
        self._path.unlink(missing_ok=True)
        self._until = 0.0
