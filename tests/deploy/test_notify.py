import os
import socket
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.fake_nvml import Driver
from tests.support.waiting import wait_for
from vitalsd_api.systemd import notifying


class Systemd:
    """The receiving end of NOTIFY_SOCKET."""

    def __init__(self, address):
        self.address = address
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(address.replace("@", "\0"))

    def hear(self, seconds=30):
        self.socket.settimeout(seconds)
        try:
            return self.socket.recv(100).decode()
        except TimeoutError:
            return None


class StillNode:
    """A node whose loop turns only when the test says so."""

    def __init__(self, interval, reason=None):
        self.settings, self.reason = SimpleNamespace(interval=interval), reason
        self.turn()

    def turn(self):
        self.state = SimpleNamespace(sampled_at=time.time())

    def not_ready(self, now):
        return self.reason


@pytest.fixture
def systemd(monkeypatch):
    listener = Systemd(f"@vitalsd-test-{uuid.uuid4()}")
    monkeypatch.setenv("NOTIFY_SOCKET", listener.address)
    monkeypatch.setenv("WATCHDOG_USEC", "100000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    with listener.socket:
        yield listener


def test_the_daemon_reports_its_life_and_its_children_cannot(start_daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path is limited to 108 bytes
    systemd, driver = Systemd("notify"), Driver(tmp_path, gpus=1)
    address = f"/proc/{os.getpid()}/cwd/notify"
    with systemd.socket:
        daemon = start_daemon(NOTIFY_SOCKET=address, WATCHDOG_USEC=2_000_000, **driver.environment)
        assert [systemd.hear() for _ in range(3)] == ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]
        children = psutil.Process(daemon.process.pid).children()
        assert children
        for child in children:
            variables = Path(f"/proc/{child.pid}/environ").read_bytes()
            assert b"NOTIFY_SOCKET=" not in variables
            assert b"WATCHDOG_USEC=" not in variables
        assert daemon.stop() == 0
        wait_for(lambda: systemd.hear(1) == "STOPPING=1")


def test_ready_waits_for_the_node(systemd):
    node = StillNode(interval=1, reason="waiting for nvml")
    with notifying(node):
        assert systemd.hear(0.3) is None
        node.reason = None
        assert systemd.hear() == "READY=1"


def test_the_watchdog_is_fed_only_while_the_loop_turns(systemd):
    node = StillNode(interval=0.01)
    with notifying(node):
        assert [systemd.hear(), systemd.hear()] == ["READY=1", "WATCHDOG=1"]
        assert systemd.hear(0.4) is None
        node.turn()
        assert systemd.hear() == "WATCHDOG=1"


def test_an_interval_longer_than_the_timeout_is_no_stall(systemd):
    with notifying(StillNode(interval=3600)):
        assert [systemd.hear() for _ in range(7)] == ["READY=1"] + ["WATCHDOG=1"] * 6


def test_another_process_s_watchdog_is_left_alone(systemd, monkeypatch):
    monkeypatch.setenv("WATCHDOG_PID", str(os.getppid()))
    with notifying(StillNode(interval=3600)):
        assert [systemd.hear(), systemd.hear(0.3)] == ["READY=1", None]


def test_a_socket_that_is_gone_is_only_logged(systemd, caplog):
    systemd.socket.close()
    with notifying(StillNode(interval=1)):
        wait_for(lambda: "cannot tell systemd READY=1" in caplog.text)
