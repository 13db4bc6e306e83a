"""Writes and reads the history database, keeps it within bounds, and survives its failures."""

import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from vitalsd.diagnosis.casebook import MAX_CLOSED, Case
from vitalsd.model.findings import Event, Finding
from vitalsd.model.probes import ProbeResult
from vitalsd.model.sources import SourceState, SourceStatus
from vitalsd.model.workloads import Workload
from vitalsd.node.history import schema

log = logging.getLogger(__name__)

T = TypeVar("T")

_LOADED_ROWS = 5000
_MAX_UNSAVED = 10_000
_PRUNE_SECONDS = 600.0
_RETRY_SECONDS = 5.0
_BAD_ROW = (ValueError, KeyError, TypeError)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_AGEING = ("workloads", "probes", "events", "findings")


@dataclass(frozen=True)
class Past:
    """What a daemon starts from. Each is oldest first."""

    cases: Sequence[Case] = ()
    closed: Sequence[Finding] = ()
    events: Sequence[Event] = ()
    results: Sequence[ProbeResult] = ()


def _essence(case: Case) -> object:
    """A case's figures change at every sample, and are not worth a write."""
    f = case.finding
    return (
        f.id,
        f.closed_at,
        f.severity,
        f.blame,
        f.caused_by,
        f.rank,
        f.evidence.keys(),
        case.lasts_until is None,
    )


class History:
    def __init__(self, path: Path, max_age: float, max_bytes: int, dropped: Counter[str]) -> None:
        self.status = SourceStatus("history", SourceState.UP, "", None)
        self._path, self._max_age, self._max_bytes, self._dropped = (
            path,
            max_age,
            max_bytes,
            dropped,
        )
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._unsaved: list[schema.Kept] = []
        self._saved_cases: list[object] | None = None
        self._saved_findings: set[str] = set()
        self._pruned_at = self._retry_at = 0.0
        self._note = ""

    def _connection(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = sqlite3.connect(self._path, timeout=0.2, check_same_thread=False)
            (verdict,) = self._database.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                damage = sqlite3.DatabaseError(verdict)
                damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
                raise damage
            schema.migrate(self._database)
            # A commit then survives our own death, and never waits for the disk.
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256;"
                "PRAGMA journal_size_limit = 4194304"
            )
        return self._database

    def _fail(self, error: Exception) -> None:
        self._disconnect()
        self._dropped["history_error"] += 1
        problem = f"{self._path} is not being written: {error}"
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
            aside = f"{self._path}.damaged-{time.time_ns() // 1_000_000}"
            for suffix in ("", "-wal", "-shm"):
                with suppress(OSError):
                    Path(f"{self._path}{suffix}").rename(aside + suffix)
            problem = self._note = f"the damaged database ({error}) was set aside as {aside}"
        else:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        if problem != self.status.detail:
            log.warning("history: %s", problem)
        self.status = SourceStatus("history", SourceState.DOWN, problem, self.status.answered_at)

    def _read(self, kind: type[T], clause: str, *values: object) -> list[T]:
        found = []
        with self._lock:
            try:
                query = f"SELECT body FROM {schema.TABLES[kind]} {clause}"
                rows = self._connection().execute(query, values).fetchall()
            except (sqlite3.Error, schema.LaterVersion) as error:
                self._fail(error)
                return []
        for (body,) in reversed(rows):
            try:
                found.append(schema.parse(kind, body))
            except _BAD_ROW:
                self._dropped["history_error"] += 1
        return found

    def load(self) -> Past:
        newest = "ORDER BY time DESC LIMIT ?"
        closed = self._read(Finding, newest, MAX_CLOSED)
        self._saved_findings = {finding.id for finding in closed}
        events, results = (
            self._read(Event, newest, _LOADED_ROWS),
            self._read(ProbeResult, newest, _LOADED_ROWS),
        )
        return Past(self._read(Case, ""), closed, events, results)

    def workload(self, id: str) -> Workload | None:
        """An ended workload, with its last vitals. From any thread."""
        return next(iter(self._read(Workload, "WHERE id = ?", id)), None)

    def save(
        self,
        now: float,
        news: Iterable[schema.Kept],
        cases: Sequence[Case],
        findings: Iterable[Finding],
    ) -> None:
        """What cannot be written now waits for the next call, up to a limit."""
        closed = {finding.id: finding for finding in findings if finding.closed_at is not None}
        self._unsaved += [*news, *(f for id, f in closed.items() if id not in self._saved_findings)]
        self._saved_findings = set(closed)
        if (excess := len(self._unsaved) - _MAX_UNSAVED) > 0:
            self._dropped["history_backlog_limit"] += excess
            del self._unsaved[:excess]
        if time.monotonic() < self._retry_at:
            return
        with self._lock:
            try:
                self._write(now, cases)
                self.status = SourceStatus("history", SourceState.UP, self._note, now)
            except (sqlite3.Error, schema.LaterVersion) as error:
                self._fail(error)

    def _write(self, now: float, cases: Sequence[Case]) -> None:
        essence, is_due = list(map(_essence, cases)), now - self._pruned_at >= _PRUNE_SECONDS
        if not (self._unsaved or is_due or essence != self._saved_cases or self._database is None):
            return
        with self._connection() as database:
            things = self._unsaved
            if is_due or essence != self._saved_cases:
                database.execute("DELETE FROM cases")
                things = [*things, *cases]
            for thing in things:
                insert = f"INSERT OR REPLACE INTO {schema.TABLES[type(thing)]} VALUES (?, ?, ?)"
                database.execute(insert, schema.row(thing))
            if is_due:
                for table in _AGEING:
                    database.execute(f"DELETE FROM {table} WHERE time < ?", [now - self._max_age])
                self._pruned_at = now
            self._shrink(database)
        self._unsaved, self._saved_cases = [], essence

    def _shrink(self, database: sqlite3.Connection) -> None:
        """Takes the oldest tenth of the largest table, until the pages in use fit."""

        def one(query: str) -> int:
            return int(database.execute(query).fetchone()[0] or 0)

        while (one("PRAGMA page_count") - one("PRAGMA freelist_count")) * one(
            "PRAGMA page_size"
        ) > self._max_bytes:
            size, table = max((one(f"SELECT sum(length(body)) FROM {t}"), t) for t in _AGEING)
            if not size:
                return
            tenth = 1 + one(f"SELECT count(*) FROM {table}") // 10
            oldest = f"SELECT id FROM {table} ORDER BY time LIMIT {tenth}"
            removed = database.execute(f"DELETE FROM {table} WHERE id IN ({oldest})").rowcount
            self._dropped["history_size_limit"] += removed

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database, self._saved_cases = None, None

    def close(self) -> None:
        with self._lock:
            self._disconnect()
