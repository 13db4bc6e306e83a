"""The Prometheus scrape."""

import threading
import time

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from vitalsd_api import exposition
from vitalsd_api.wire import TheNode

router = APIRouter()

# Several at once would end no sooner, under the GIL, and each would take memory and delay /healthz.
_rendering = threading.Lock()


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(node: TheNode) -> PlainTextResponse:
    """Prometheus's text format."""
    with _rendering:
        body = exposition.render(node.state, time.time(), node.settings.dcgm_names)
    return PlainTextResponse(body, media_type="text/plain; version=0.0.4; charset=utf-8")
