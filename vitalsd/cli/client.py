"""How commands talk to a daemon."""

from collections.abc import Iterator, Mapping
from typing import Any

from vitalsd.cli.options import fail
from vitalsd.node.settings import Settings

_TIMEOUT_SECONDS = 30.0


class DaemonError(Exception):
    """What went wrong and what to do, in one line."""


def request(
    settings: Settings, method: str, path: str, query: Mapping[str, object] = {}, **options: Any
) -> Any:
    """The JSON at `path`, or DaemonError. The options are httpx's."""
    import httpx

    url = settings.daemon_url
    given = {name: str(value) for name, value in query.items() if value is not None}
    options.setdefault("timeout", _TIMEOUT_SECONDS)
    try:
        # Clusters set HTTP_PROXY everywhere, and a proxy cannot reach this node's loopback.
        response = httpx.request(method, url + path, params=given, trust_env=False, **options)
    except (httpx.TransportError, httpx.InvalidURL) as error:
        raise DaemonError(
            f"no daemon answers at {url} ({error}); start one with `vitalsd serve`, or use --url"
        ) from None
    if response.status_code == httpx.codes.UNAUTHORIZED:
        raise DaemonError(f"{url} refused the token; name the daemon's own with --token-file")
    if response.is_error:
        raise DaemonError(f"{url} answered {response.status_code}: {response.text[:300]}")
    try:
        return response.json()
    except ValueError:
        raise DaemonError(
            f"what answers at {url} is not vitalsd; give the daemon's address with --url"
        ) from None


def get(settings: Settings, path: str, query: Mapping[str, object] = {}) -> Any:
    """The JSON at `path`. Whatever goes wrong ends the command with one line."""
    try:
        return request(settings, "GET", path, query)
    except DaemonError as error:
        fail(str(error))


def post(
    settings: Settings, path: str, query: Mapping[str, object] = {}, body: object = None
) -> Any:
    """Like `get`, with the token from the daemon's file."""
    try:
        token = settings.token_path.read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError) as error:
        get(settings, "/healthz")  # that no daemon runs is the likelier cause
        fail(f"cannot read the token: {error}; run as the daemon's user, or use --token-file")
    if not token or not token.isprintable():  # httpx would quote it in its own complaint
        fail(f"{settings.token_path} must hold a token, on one line")
    try:
        headers = {"Authorization": f"Bearer {token}".encode()}
        return request(settings, "POST", path, query, headers=headers, json=body)
    except DaemonError as error:
        fail(str(error))


def items(settings: Settings, path: str, query: Mapping[str, str | None] = {}) -> Iterator[Any]:
    """A list's items, from every page."""
    cursor = None
    while True:
        page = get(settings, path, {**query, "cursor": cursor})
        yield from page["items"]
        if (cursor := page["next"]) is None:
            return
