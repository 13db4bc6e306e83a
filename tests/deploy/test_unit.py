import subprocess

from tests.deploy.files import DEPLOY
from tests.support import needs

UNIT = DEPLOY / "systemd/vitalsd.service"
SERVICE = dict(
    line.split("=", 1) for line in UNIT.read_text().splitlines() if "=" in line and line[0] != "#"
)


def analyze(*arguments):
    command = [needs.program("systemd-analyze"), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_systemd_accepts_every_line():
    done = analyze("verify", UNIT)
    assert done.returncode == 0, done.stderr
    assert UNIT.name not in done.stderr  # a misspelt key is only a warning


def test_systemd_rates_its_exposure_as_low():
    done = analyze("security", "--offline=true", "--threshold=30", UNIT)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_segment_directory_is_shared_and_outlives_the_daemon():
    assert SERVICE["RuntimeDirectory"] == "vitalsd"
    assert (SERVICE["RuntimeDirectoryMode"], SERVICE["RuntimeDirectoryPreserve"]) == ("3777", "yes")
    assert f"u {SERVICE['User']} " in (DEPLOY / "systemd/vitalsd.sysusers").read_text()


def test_no_hardening_hides_gpus_processes_or_owners():
    devices = {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock", "ProtectKernelLogs"}
    others = {"ProtectProc", "ProcSubset", "PrivatePIDs", "PrivateUsers", "DynamicUser"}
    assert not SERVICE.keys() & (devices | others | {"MemoryDenyWriteExecute"})
