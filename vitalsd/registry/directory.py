"""Where segments live, how to tell a live one from a dead one, and keeping the dead few."""

import os
import stat
import sys
import time

from vitalsd.registry.layout import SUFFIX, UNFINISHED_SUFFIX

if sys.platform == "linux":
    import fcntl

SHARED = "/run/vitalsd"
MAX_DEAD_SEGMENTS = 100
LEASE_SECONDS = 60


def private() -> str:
    return f"/dev/shm/vitalsd-{os.geteuid()}"


def make_private() -> str:
    """Anyone may create names in /dev/shm, so one that is already there must prove to be ours."""
    path = private()
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        found = os.lstat(path)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
            raise PermissionError(f"{path} is not a directory of this user's") from None
    return path


def for_writing() -> str:
    return os.environ.get("VITALSD_DIR") or (SHARED if os.path.isdir(SHARED) else make_private())


def open_untrusted(path: str) -> int:
    """Open without following a link or waiting on a FIFO."""
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)


def is_held(descriptor: int, probe: int) -> bool:
    """Whether another's flock conflicts with the `probe` kind. Locks die with their process."""
    try:
        fcntl.flock(descriptor, probe | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def has_writer(descriptor: int) -> bool:
    return is_held(descriptor, fcntl.LOCK_SH)


def _has_daemon(directory: str) -> bool:
    """A daemon holds a shared lock on each directory that it reads."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return is_held(descriptor, fcntl.LOCK_EX)
    finally:
        os.close(descriptor)


def lease(path: str) -> None:
    """Keep a segment from being pruned for a while, by dating it in the future."""
    until = time.time() + LEASE_SECONDS
    os.utime(path, (until, until), follow_symlinks=False)


def _dead_since(path: str) -> float | None:
    """When this user's dead segment was written; None for a leased one, or anything else."""
    try:
        descriptor = open_untrusted(path)
    except OSError:
        return None
    try:
        found = os.fstat(descriptor)
        ours = stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid()
        leased = 0 < found.st_mtime - time.time() <= LEASE_SECONDS
        return found.st_mtime if ours and not leased and not has_writer(descriptor) else None
    finally:
        os.close(descriptor)


def prune(directory: str) -> None:
    """Remove this user's oldest dead segments, unless a daemon is there to count them first."""
    try:
        if _has_daemon(directory):
            return
        paths = [
            os.path.join(directory, name)
            for name in os.listdir(directory)
            if name.startswith("vitals-") and name.endswith((SUFFIX, UNFINISHED_SUFFIX))
        ]
        if len(paths) <= MAX_DEAD_SEGMENTS:
            return
        dead = sorted((since, path) for path in paths if (since := _dead_since(path)) is not None)
        for _, path in dead[:-MAX_DEAD_SEGMENTS]:
            os.unlink(path)
    except OSError:  # another writer is pruning too, or creating our file will fail and say why
        return
