"""A probe's result."""

from datetime import datetime

from pydantic import BaseModel, Field

from vitalsd.model.probes import Mismatch, ProbeResult, Verdict


class ProbeItem(BaseModel):
    device: str
    probe: str
    verdict: Verdict
    drill: bool
    reason: str = Field(description="Why it failed or was inconclusive.")
    finished_at: datetime
    seconds: float | None
    seed: int | None = Field(description="`vitalsd check --seed` replays it.")
    mismatch: Mismatch | None = Field(description="The first wrong element.")
    flops_per_second: float | None
    bytes_per_second: float | None = Field(description="Of a copy, read plus written.")


def probe_item(result: ProbeResult) -> ProbeItem:
    return ProbeItem.model_validate(vars(result))
