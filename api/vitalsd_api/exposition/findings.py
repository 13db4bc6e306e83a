"""The open findings."""

from collections.abc import Iterable

from vitalsd.model.findings import Finding
from vitalsd_api.exposition.text import Metric

ACTIVE = Metric("vitalsd_finding_active", "gauge", "1 for each open finding.")
_LABELS = ("rule", "severity", "blame", "id", "workload", "workload_id", "rank", "device")


def render(findings: Iterable[Finding]) -> str:
    return ACTIVE.render(
        ({name: getattr(f, name) for name in _LABELS} | {"drill": "true" if f.drill else None}, 1)
        for f in findings
        if f.closed_at is None
    )
