"""Runs a node with HTTP in front, until SIGTERM or Ctrl-C."""

import errno
import logging
import signal
import socket

import uvicorn

from vitalsd import __version__
from vitalsd.node.node import Node
from vitalsd.node.settings import Settings, StartError
from vitalsd_api import systemd
from vitalsd_api.app import create_app

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 2


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartError(f"port {port} is in use; choose another with --port") from None
        raise StartError(f"cannot listen on {host}:{port}: {error}; check --host") from None
    # Connections inherit it. Without it, each answer on a kept-alive one waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(settings: Settings) -> None:
    with _listen(settings.host, settings.port) as listener:
        node = Node(settings)
        config = uvicorn.Config(
            create_app(node),
            log_config=None,
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again when it has stopped; that must not cut our own stop short.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, server.handle_exit)
        host, port = listener.getsockname()[:2]
        host = f"[{host}]" if ":" in host else host
        log.info("vitalsd %s is listening on http://%s:%d", __version__, host, port)
        with systemd.notifying(node), node:
            server.run([listener])
    log.info("vitalsd has stopped")
