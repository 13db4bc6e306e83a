"""Letting go of the GPUs, and taking them back."""

import time
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from vitalsd.node.pause import MAX_PAUSE_SECONDS
from vitalsd_api.token import NEEDS_TOKEN, REFUSED
from vitalsd_api.wire import Problem, TheNode, moment

router = APIRouter(dependencies=[NEEDS_TOKEN], responses=REFUSED | {409: {"model": Problem}})


class PauseItem(BaseModel):
    paused: bool
    until: datetime | None = Field(description="When the pause expires by itself.")


@router.post("/v1/pause")
def pause(
    node: TheNode, seconds: Annotated[float | None, Query(gt=0, le=MAX_PAUSE_SECONDS)] = None
) -> PauseItem:
    """Answers once NVML is released and no probe runs. `seconds` defaults to `pause_for`."""
    until = time.time() + (seconds or node.settings.pause_for)
    try:
        node.pause.begin(until)
    except OSError as error:
        raise HTTPException(409, f"not paused, since the pause cannot be saved: {error}") from None
    if problem := node.wait_for_release():
        raise HTTPException(409, f"paused, but {problem}")
    return PauseItem(paused=True, until=moment(until))


@router.post("/v1/resume")
def resume(node: TheNode) -> PauseItem:
    try:
        node.pause.end()
    except OSError as error:
        raise HTTPException(409, f"still paused: {error}") from None
    node.refresh()
    return PauseItem(paused=False, until=None)
