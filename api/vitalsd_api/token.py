"""The token. Every POST route takes `dependencies=[NEEDS_TOKEN], responses=REFUSED`."""

import secrets
from base64 import b64decode
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from vitalsd_api.wire import Problem, TheNode

_Given = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def allows_reading(authorization: str, token: str) -> bool:
    """Basic is for reads alone: a browser would also add it to another site's POST."""
    scheme, _, given = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            given = b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() != b"bearer":
        return False
    return secrets.compare_digest(given.strip(), token.encode())


async def _check(node: TheNode, given: _Given) -> None:
    sent = given.credentials.encode("latin-1") if given else b""  # the bytes, as they came
    if not secrets.compare_digest(sent, node.token.encode()):
        node.dropped["bad_token"] += 1
        detail = "this needs the bearer token from the daemon's token file"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


NEEDS_TOKEN = Depends(_check)
REFUSED: dict[int | str, dict[str, Any]] = {401: {"model": Problem}}
