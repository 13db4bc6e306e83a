"""The bearer token. Every POST route takes `dependencies=[NEEDS_TOKEN], responses=REFUSED`."""

import secrets
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from vitalsd_api.wire import Problem, TheNode

_Given = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _check(node: TheNode, given: _Given) -> None:
    if not given or not secrets.compare_digest(given.credentials.encode(), node.token.encode()):
        detail = "this needs the bearer token from the daemon's token file"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


NEEDS_TOKEN = Depends(_check)
REFUSED: dict[int | str, dict[str, Any]] = {401: {"model": Problem}}
