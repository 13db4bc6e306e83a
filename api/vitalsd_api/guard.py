"""Refuses a request before any route sees it: by its size, its Host or its want of the token."""

import asyncio
import ipaddress
from collections.abc import Collection
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vitalsd.node.node import Node
from vitalsd_api import token
from vitalsd_api.wire import Problem

MAX_TARGET_BYTES = 16 << 10
MAX_BODY_BYTES = 16 << 10
BODY_SECONDS = 10.0
OPEN_PATHS = ("/healthz", "/readyz")

_MEANINGS = {
    401: "The token is missing or wrong. Reads need it only under `token_for_reads`.",
    403: "The daemon listens on loopback, and the Host is not in `allowed_hosts`.",
    408: "The body did not arrive in time.",
    413: "The body is too large.",
    414: "The path and query are too long.",
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": meaning} for status, meaning in _MEANINGS.items()
}


class _Refusal(Exception):
    def __init__(self, status: int, reason: str, detail: str) -> None:
        self.reason = reason
        # Basic makes a browser ask for the password. The connection stays open: closing it on a
        # client that is still sending would lose this answer.
        headers = {"WWW-Authenticate": 'Basic realm="vitalsd"'} if status == 401 else {}
        self.response = JSONResponse({"detail": detail}, status, headers)


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def _host_name(header: str) -> str:
    name = header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
    return name.lower().removesuffix(".")


def _check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise _Refusal(413, "http_size_limit", f"a body may have at most {MAX_BODY_BYTES} bytes")


async def _whole_body(receive: Receive) -> Message:
    """A chunked body declares no length, so it is measured as it comes."""
    body = b""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                _check_body_size(len(body))
                if not message.get("more_body"):
                    return {**message, "body": body}
    except TimeoutError:
        detail = f"a body must arrive within {BODY_SECONDS:.0f} s"
        raise _Refusal(408, "http_time_limit", detail) from None
    return message


class Guard:
    def __init__(self, app: ASGIApp, node: Node, hosts: Collection[str] | None) -> None:
        """`hosts` are the names that it answers to, besides loopback addresses; None is any."""
        self._app, self._node, self._hosts = app, node, hosts

    def _check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if len(scope["raw_path"]) + len(scope["query_string"]) > MAX_TARGET_BYTES:
            detail = f"a path and query may have at most {MAX_TARGET_BYTES} bytes"
            raise _Refusal(414, "http_size_limit", detail)
        _check_body_size(int(headers.get("content-length", 0)))
        name = _host_name(headers.get("host", "localhost"))  # a browser always sends one
        if self._hosts is not None and name not in self._hosts and not is_loopback(name):
            detail = "the daemon does not answer to this Host; add it to allowed_hosts"
            raise _Refusal(403, "foreign_host", detail)
        # A POST is left to its route, which takes the bearer token alone.
        is_private = scope["method"] != "POST" and scope["path"] not in OPEN_PATHS
        if (
            is_private
            and self._node.settings.token_for_reads
            and not token.allows_reading(headers.get("authorization", ""), self._node.token)
        ):
            detail = "this needs the daemon's token, as a bearer token or as the password"
            raise _Refusal(401, "bad_token", detail)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(scope)
            unread = [await _whole_body(receive)]
        except _Refusal as refusal:
            self._node.dropped[refusal.reason] += 1
            await refusal.response(scope, receive, send)
            return

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)
