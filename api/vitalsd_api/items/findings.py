"""A finding."""

from datetime import datetime

from pydantic import BaseModel, Field

from vitalsd.model.findings import Blame, Finding, Rule, Severity


class FindingItem(BaseModel):
    id: str
    rule: Rule
    severity: Severity
    blame: Blame
    workload: str | None
    workload_id: str | None
    rank: int | None
    device: str | None
    caused_by: str | None = Field(description="The id of the finding that this one follows from.")
    summary: str
    evidence: dict[str, int | float | str]
    action: str
    opened_at: datetime
    closed_at: datetime | None
    acknowledged: bool
    drill: bool


def finding_item(finding: Finding) -> FindingItem:
    return FindingItem.model_validate(vars(finding))
