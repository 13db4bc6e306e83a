"""Liveness and readiness. Both run on the event loop, so busy worker threads cannot delay them."""

import time
from typing import Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from vitalsd_api.wire import Problem, TheNode

router = APIRouter()


class Health(BaseModel):
    status: Literal["ok"]


@router.get("/healthz")
async def healthz() -> Health:
    """The daemon runs. This says nothing about the GPUs."""
    return Health(status="ok")


@router.get("/readyz", responses={503: {"model": Problem}})
async def readyz(node: TheNode) -> Health:
    """Every source has answered, and the sampling loop is turning."""
    if reason := node.not_ready(time.time()):
        raise HTTPException(503, reason)
    return Health(status="ok")
