"""How the registry stays correct under threads and signal handlers without a lock.

A lock would deadlock a handler that records while the code it interrupted holds it. With the GIL,
CPython 3.10 and later switch threads and run handlers only at a call or a loop's backward jump, so
a run of statements with neither is indivisible. Such runs are marked "Indivisible" here: add no
call to them, and give them only built-in numbers, whose arithmetic runs no Python code.
"""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ParamSpec, TypeVar

    P = ParamSpec("P")
    R = TypeVar("R")

_lock = _thread.RLock()


def exclusive(function: Callable[P, R]) -> Callable[P, R]:
    """Stand in for the GIL on a free-threaded build; elsewhere, change nothing."""
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        return function
    from functools import wraps

    @wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> R:
        with _lock:
            return function(*args, **kwargs)

    return locked


def after_fork() -> None:
    """The thread that held the lock does not exist in the child."""
    global _lock
    _lock = _thread.RLock()
