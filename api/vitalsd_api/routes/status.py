"""The daemon's account of itself."""

import os
import time
from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from vitalsd import __version__
from vitalsd.model.sources import SourceState
from vitalsd.sources.workloads.source import user_name
from vitalsd_api.wire import TheNode, moment_if

router = APIRouter()


class SourceItem(BaseModel):
    name: str
    state: SourceState
    detail: str = Field(description="Why it is not up, and the remedy.")
    age_seconds: float | None = Field(description="Since it was last up; null if it never was.")


class Status(BaseModel):
    version: str
    owner: str = Field(description="The user that the daemon runs as.")
    paused_until: datetime | None = Field(description="Null unless the node is paused.")
    sources: list[SourceItem]
    dropped: dict[str, int] = Field(description="As `vitalsd_dropped_total`, by reason.")


@router.get("/v1/status")
def status(node: TheNode) -> Status:
    state, now = node.state, time.time()
    return Status(
        version=__version__,
        owner=user_name(os.geteuid()),
        paused_until=moment_if(state.paused_until),
        sources=[
            SourceItem(name=s.name, state=s.state, detail=s.detail, age_seconds=s.age_seconds(now))
            for s in state.sources
        ],
        dropped=dict(state.dropped),
    )
