"""Turns each sample's observations into findings that open once, and close once."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from vitalsd.diagnosis.scene import Key, Observation
from vitalsd.diagnosis.thresholds import Thresholds
from vitalsd.model.findings import Blame, Finding, Rule, Severity, gravity

MAX_CLOSED = 1000
MAX_OPEN_FOR_WORKLOADS = 2000  # one user may have half of what the others leave
_NEEDING_TIME = (
    Rule.INPUT_BOUND,
    Rule.STRAGGLER,
    Rule.SLOWDOWN,
    Rule.MEMORY_GROWTH,
    Rule.THROTTLED,
    Rule.LINK_DEGRADED,
)
# Their cause lies at one moment, and the evidence of it fades: a GPU is reset, a neighbour leaves.
_OF_ONE_MOMENT = (Rule.WORKLOAD_STALLED, Rule.WORKLOAD_CRASHED, Rule.NON_FINITE, Rule.OUT_OF_MEMORY)
_Held = Counter[int | None]  # how many cases each user has


@dataclass(frozen=True)
class Case:
    """A case that is closed is kept while its condition lasts, so that it does not open again."""

    key: Key
    finding: Finding
    seen_at: float
    lasts_until: float | None
    uid: int | None = None  # its workload's owner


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
        self._closed: list[tuple[int | None, Finding]] = [(None, each) for each in closed]
        self._refused: set[Key] = set()
        self.dropped: Counter[str] = Counter()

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
        return (*sorted(still_open, key=gravity), *(each for _, each in reversed(self._closed)))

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
        held = Counter(case.uid for case in self.cases.values() if case.finding.workload_id)
        for seen in observations:
            self._note(seen, now, seen.key in absorbed, held)
        causes = {seen.key: seen.causes for seen in observations}
        self._refused.intersection_update(causes)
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

    def _note(self, seen: Observation, now: float, absorbed: bool, held: _Held) -> None:
        case, uid = self.cases.get(seen.key), seen.workload.uid if seen.workload else None
        if case and case.finding.closed_at is None:
            finding = _finding(seen, case.finding.id, case.finding.opened_at)
            finding = replace(finding, caused_by=case.finding.caused_by)
            if _has_faded(seen, case.finding):
                evidence = {**case.finding.evidence, **seen.evidence}
                finding = replace(case.finding, evidence=evidence)
        elif case and (absorbed or not _is_news(seen, case)):
            finding = case.finding
        elif (seen.lasts_until or now) < now or not (case or self._admits(seen.key, uid, held)):
            return
        else:
            finding = _finding(seen, secrets.token_hex(4), now)
            if absorbed:  # it never opens, not even when what absorbed it has cleared
                finding = replace(finding, closed_at=now)
        self.cases[seen.key] = Case(seen.key, finding, now, seen.lasts_until, uid)

    def _admits(self, key: Key, uid: int | None, held: _Held) -> bool:
        """A GPU's finding always opens."""
        if uid is None:
            return True
        if held[uid] + held.total() < MAX_OPEN_FOR_WORKLOADS:
            held[uid] += 1
            return True
        if key not in self._refused:
            self._refused.add(key)
            self.dropped["open_finding_limit"] += 1
        return False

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
            self._closed.append((case.uid, finding))
            if len(self._closed) > MAX_CLOSED:  # the oldest of whoever has the most
                owners = [uid for uid, _ in self._closed]
                del self._closed[owners.index(Counter(owners).most_common(1)[0][0])]
                self.dropped["closed_finding_limit"] += 1

    def acknowledge(self, id: str, now: float) -> None:
        for key, case in list(self.cases.items()):
            if case.finding.id == id:
                self._close(key, now, acknowledged=True)


def _has_faded(seen: Observation, standing: Finding) -> bool:
    """Whether the same trouble has merely lost the evidence that cleared the job."""
    return (
        standing.rule in _OF_ONE_MOMENT
        and standing.blame in (Blame.DEVICE, Blame.SYSTEM)
        and seen.blame in (Blame.WORKLOAD, Blame.UNKNOWN)
        and seen.severity is standing.severity
        and (seen.since or 0.0) <= standing.opened_at
    )


def _is_news(seen: Observation, closed: Case) -> bool:
    """Whether a closed case's condition has come anew, or got worse."""
    finding = closed.finding
    is_graver = seen.severity is Severity.CRITICAL and finding.severity is not Severity.CRITICAL
    return is_graver or (seen.since or 0.0) > (finding.closed_at or 0.0)
