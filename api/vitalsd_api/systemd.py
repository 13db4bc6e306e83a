"""Tells systemd that the node is ready, and that its sampling loop still turns."""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from vitalsd.node.node import Node

log = logging.getLogger(__name__)

_STARTING_SECONDS = 0.1
_BEATS_PER_TIMEOUT = 4


def _send(address: str, message: str) -> bool:
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(1)
            sender.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)
    except OSError as error:
        log.warning("cannot tell systemd %s at %s: %s", message, address, error)
        return False
    return True


def _report(node: Node, address: str, timeout: float, stop: threading.Event) -> None:
    while node.not_ready(time.time()):
        if stop.wait(_STARTING_SECONDS):
            return
    if not _send(address, "READY=1") or not timeout:
        return
    # Not `not_ready`: a source that starts again, or a step of the wall clock, is no stuck loop.
    sampled_at, due = None, 0.0
    while not stop.wait(timeout / _BEATS_PER_TIMEOUT):
        now = time.monotonic()
        if node.state.sampled_at != sampled_at:
            sampled_at, due = node.state.sampled_at, now + node.settings.interval
        if now <= due:  # the interval may be longer than the watchdog's timeout
            _send(address, "WATCHDOG=1")


@contextmanager
def notifying(node: Node) -> Iterator[None]:
    """Enter it before the node starts, so that no child inherits systemd's variables."""
    address = os.environ.pop("NOTIFY_SOCKET", "")
    microseconds = os.environ.pop("WATCHDOG_USEC", "")
    is_ours = os.environ.pop("WATCHDOG_PID", None) in (None, str(os.getpid()))
    if not address:
        yield
        return
    timeout = int(microseconds) / 1e6 if is_ours and microseconds.isdecimal() else 0.0
    stop = threading.Event()
    arguments = node, address, timeout, stop
    threading.Thread(target=_report, args=arguments, name="systemd", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
        _send(address, "STOPPING=1")
