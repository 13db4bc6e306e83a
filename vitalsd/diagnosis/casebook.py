"""Turns each sample's observations into findings that open once, and close once."""

import secrets
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from vitalsd.diagnosis.scene import Key, Observation
from vitalsd.diagnosis.thresholds import Thresholds
from vitalsd.model.findings import Finding, Rule, Severity, gravity

MAX_CLOSED = 1000
MAX_OPEN_FOR_WORKLOADS = 2000
_NEEDING_TIME = (
    Rule.INPUT_BOUND,
    Rule.STRAGGLER,
    Rule.SLOWDOWN,
    Rule.MEMORY_GROWTH,
    Rule.THROTTLED,
    Rule.LINK_DEGRADED,
)


@dataclass(frozen=True)
class Case:
    """A case that is closed is kept while its condition lasts, so that it does not open again."""

    key: Key
    finding: Finding
    seen_at: float
    lasts_until: float | None


def _finding(seen: Observation, id: str, opened_at: float) -> Finding:
    name, workload_id = (seen.workload.name, seen.workload.id) if seen.workload else (None, None)
    return Finding(
        id, seen.key.rule, seen.severity, seen.blame, seen.summary, seen.action, opened_at,
        seen.evidence, name, workload_id, seen.rank, seen.device, drill=seen.drill,
    )  # fmt: skip


class Casebook:
    def __init__(
        self, thresholds: Thresholds, cases: Iterable[Case] = (), closed: Iterable[Finding] = ()
    ) -> None:
        """`cases` and `closed` are from before a restart."""
        self._thresholds = thresholds
        self.cases = {case.key: case for case in cases}
        self._is_restored = bool(self.cases)
        self._closed = deque(closed, MAX_CLOSED)

    def _relearning(self, key: Key) -> float:
        """How long a rule needs, with its timeline lost, to see again what it saw before."""
        window = 6 * self._thresholds.pace_window if key.rule in _NEEDING_TIME else 0.0
        return 30.0 + (
            self._thresholds.stall_after if key.rule is Rule.WORKLOAD_STALLED else window
        )

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The open ones, gravest first; then the closed ones, newest first."""
        still_open = (
            case.finding for case in self.cases.values() if case.finding.closed_at is None
        )
        return (*sorted(still_open, key=gravity), *reversed(self._closed))

    @property
    def observed(self) -> dict[Key, float]:
        return {key: case.finding.opened_at for key, case in self.cases.items()}

    def update(
        self, observations: Sequence[Observation], now: float, unseen: Collection[str] = ()
    ) -> None:
        """`unseen` are the subjects that could not be looked at: their findings stand."""
        if self._is_restored:
            self._is_restored = False
            for key, case in self.cases.items():
                self.cases[key] = replace(case, seen_at=now + self._relearning(key))
        absorbed = {key for seen in observations for key in seen.absorbs}
        for seen in observations:
            self._note(seen, now, seen.key in absorbed)
        causes = {seen.key: seen.causes for seen in observations}
        for key, case in list(self.cases.items()):
            if key.subject in unseen and key not in causes:
                self.cases[key] = case = replace(case, seen_at=max(case.seen_at, now))
            is_gone = key not in causes and now - case.seen_at >= self._thresholds.clear_after
            expired = is_gone if case.lasts_until is None else now >= case.lasts_until
            if key in absorbed or expired:
                self._close(key, now)
            if is_gone and self.cases[key].finding.closed_at is not None:
                del self.cases[key]
        for key, candidates in causes.items():
            self._link(key, candidates)

    def _note(self, seen: Observation, now: float, absorbed: bool) -> None:
        case = self.cases.get(seen.key)
        if case and case.finding.closed_at is None:
            finding = _finding(seen, case.finding.id, case.finding.opened_at)
            finding = replace(finding, caused_by=case.finding.caused_by)
        elif case and (absorbed or not _is_news(seen, case)):
            finding = case.finding
        elif (seen.lasts_until or now) < now or self._is_full(seen):
            return
        else:
            finding = _finding(seen, secrets.token_hex(4), now)
            if absorbed:  # it never opens, not even when what absorbed it has cleared
                finding = replace(finding, closed_at=now)
        self.cases[seen.key] = Case(seen.key, finding, now, seen.lasts_until)

    def _is_full(self, seen: Observation) -> bool:
        return seen.workload is not None and len(self.cases) >= MAX_OPEN_FOR_WORKLOADS

    def _link(self, key: Key, candidates: Iterable[Key]) -> None:
        case = self.cases.get(key)
        causes = (self.cases[each].finding for each in candidates if each in self.cases)
        cause = next((finding for finding in causes if finding.closed_at is None), None)
        if case and cause and case.finding.closed_at is None:
            self.cases[key] = replace(case, finding=replace(case.finding, caused_by=cause.id))

    def _close(self, key: Key, now: float, acknowledged: bool = False) -> None:
        case = self.cases[key]
        if case.finding.closed_at is None:
            finding = replace(case.finding, closed_at=now, acknowledged=acknowledged)
            self.cases[key] = replace(case, finding=finding)
            self._closed.append(finding)

    def acknowledge(self, id: str, now: float) -> None:
        for key, case in list(self.cases.items()):
            if case.finding.id == id:
                self._close(key, now, acknowledged=True)


def _is_news(seen: Observation, closed: Case) -> bool:
    """Whether a closed case's condition has come anew, or got worse."""
    finding = closed.finding
    is_graver = seen.severity is Severity.CRITICAL and finding.severity is not Severity.CRITICAL
    return is_graver or (seen.since or 0.0) > (finding.closed_at or 0.0)
