"""The daemon's directories: made, checked and locked before anything else starts."""

import fcntl
import os
import secrets
from pathlib import Path
from typing import BinaryIO

from vitalsd.node.settings import Settings, StartError
from vitalsd.registry import directory


def segment_directories(settings: Settings) -> list[Path]:
    """The directories to read. The daemon's own engine writes to the first that it may."""
    try:
        if settings.dir is None:
            return [Path(directory.SHARED), Path(directory.make_private())]
        settings.dir.mkdir(parents=True, exist_ok=True)
        os.listdir(settings.dir)
    except OSError as error:
        raise StartError(
            f"cannot use the segment directory: {error}; choose one with --dir"
        ) from None
    return [settings.dir]


def lock_state_dir(state_dir: Path) -> BinaryIO:
    """Held until the file is closed. Two daemons would each count half of the dead segments."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state_dir / "lock").open("wb")
    except OSError as error:
        raise StartError(
            f"cannot write to {state_dir}: {error.strerror}; choose another with --state-dir"
        ) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise StartError(
            f"another daemon uses {state_dir}; stop it, or choose another with --state-dir"
        ) from None
    return lock


def kept_secret(path: Path) -> str:
    """A random word, made on first use in a file that only its owner can read."""
    try:
        if not path.exists() or not path.stat().st_size:
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(32) + "\n")
        secret = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError) as error:
        raise StartError(f"cannot use {path}: {error}") from None
    if not secret:
        raise StartError(f"{path} holds only white space; remove it, and a new one is made")
    return secret
