"""Findings, the node's verdict, and events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal


class Rule(StrEnum):
    WORKLOAD_STALLED = "workload_stalled"
    WORKLOAD_CRASHED = "workload_crashed"
    NON_FINITE = "non_finite"
    OUT_OF_MEMORY = "out_of_memory"
    MEMORY_GROWTH = "memory_growth"
    INPUT_BOUND = "input_bound"
    STRAGGLER = "straggler"
    SLOWDOWN = "slowdown"
    DEVICE_LOST = "device_lost"
    DEVICE_UNRESPONSIVE = "device_unresponsive"
    XID = "xid"
    ECC = "ecc"
    ROW_REMAP = "row_remap"
    RESET_REQUIRED = "reset_required"
    THROTTLED = "throttled"
    LINK_DEGRADED = "link_degraded"
    WRONG_RESULT = "wrong_result"
    DEVICE_SLOW = "device_slow"


class Severity(StrEnum):
    WARNING = "warning"  # work goes on, but worse than it should
    CRITICAL = "critical"  # work has stopped or is wrong, or will be


class Blame(StrEnum):
    DEVICE = "device"
    SYSTEM = "system"
    WORKLOAD = "workload"
    UNKNOWN = "unknown"


Evidence = Mapping[str, float | str]  # numbers are finite, and their names give the unit


@dataclass(frozen=True)
class Finding:
    id: str
    rule: Rule
    severity: Severity
    blame: Blame
    summary: str
    action: str
    opened_at: float
    evidence: Evidence = field(default_factory=dict)
    workload: str | None = None
    workload_id: str | None = None
    rank: int | None = None
    device: str | None = None
    caused_by: str | None = None  # another finding's id
    closed_at: float | None = None
    acknowledged: bool = False
    drill: bool = False


def gravity(finding: Finding) -> tuple[bool, bool, bool, float]:
    """A sort key: real before drills, critical first, causes before consequences, then oldest."""
    is_minor = finding.severity is not Severity.CRITICAL
    return finding.drill, is_minor, finding.caused_by is not None, finding.opened_at


@dataclass(frozen=True)
class Answer:
    """Is it my code or the GPU? `verdict` is a Blame, or "ok" when nothing was found."""

    verdict: Blame | Literal["ok"] = Blame.UNKNOWN
    summary: str = "Nothing has been sampled yet."


class EventKind(StrEnum):
    XID = "xid"
    START = "start"
    EXIT = "exit"
    PROBE = "probe"
    FINDING_OPENED = "finding_opened"
    FINDING_CLOSED = "finding_closed"


@dataclass(frozen=True)
class Event:
    id: str  # the same whenever the same thing is seen again
    time: float
    kind: EventKind
    summary: str
    workload: str | None = None
    workload_id: str | None = None
    device: str | None = None
    finding: str | None = None
    drill: bool = False
