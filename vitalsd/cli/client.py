"""How commands talk to a daemon."""

from collections.abc import Iterator, Mapping
from typing import Any

from vitalsd.cli.options import fail
from vitalsd.node.settings import Settings

_TIMEOUT_SECONDS = 30.0


def get(settings: Settings, path: str, query: Mapping[str, str | None] = {}) -> Any:
    """The JSON at `path`. Whatever goes wrong ends the command with one line."""
    import httpx

    url = settings.daemon_url
    given = {name: value for name, value in query.items() if value is not None}
    try:
        # Clusters set HTTP_PROXY everywhere, and a proxy cannot reach this node's loopback.
        response = httpx.get(url + path, params=given, timeout=_TIMEOUT_SECONDS, trust_env=False)
    except (httpx.TransportError, httpx.InvalidURL) as error:
        fail(f"no daemon answers at {url} ({error}); start one with `vitalsd serve`, or use --url")
    if response.is_error:
        fail(f"{url} answered {response.status_code}: {response.text[:300]}")
    try:
        return response.json()
    except ValueError:
        fail(f"what answers at {url} is not vitalsd; give the daemon's address with --url")


def items(settings: Settings, path: str, query: Mapping[str, str | None] = {}) -> Iterator[Any]:
    """A list's items, from every page."""
    cursor = None
    while True:
        page = get(settings, path, {**query, "cursor": cursor})
        yield from page["items"]
        if (cursor := page["next"]) is None:
            return
