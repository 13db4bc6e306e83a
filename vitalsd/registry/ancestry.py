"""The processes above this one, as /proc shows them."""

import os
import sys

from vitalsd.registry.ranks import LAUNCHER_VARIABLES


def _read(path: str) -> str:
    """Empty if the process has gone or is another user's."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _parent_and_start(pid: int) -> tuple[int, str]:
    after_name = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return (int(after_name[1]), after_name[19]) if after_name else (0, "")


def first_environment(pid: int) -> dict[str, str]:
    """The environment that a process was started with."""
    return dict(entry.partition("=")[::2] for entry in _read(f"/proc/{pid}/environ").split("\0"))


def token(pid: int) -> str:
    """Tells a process from every other, on any machine, whatever PIDs are reused."""
    boot = _read("/proc/sys/kernel/random/boot_id").strip()
    return f"{boot}/{os.uname().nodename}/{pid}/{_parent_and_start(pid)[1]}"


def launcher_of(pid: int) -> int:
    """The nearest of this process and its ancestors that was not itself started with a rank."""
    while first_environment(pid).keys() & LAUNCHER_VARIABLES:
        parent, _ = _parent_and_start(pid)
        if not parent:
            break
        pid = parent
    return pid


def multiprocessing_parent() -> int | None:
    find = getattr(sys.modules.get("multiprocessing.process"), "parent_process", None)
    parent = find() if find else None
    return parent.pid if parent else None
