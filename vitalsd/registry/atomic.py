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


def from_signal_handler(error: Exception) -> bool:
    """A program's handler runs wherever the signal finds it, and its exception is the program's."""
    signal = __import__("_signal")  # `signal` imports enum
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    handlers = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]
    handlers += [type(handler).__call__ for handler in handlers]
    codes = [getattr(handler, "__code__", None) for handler in handlers]
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code not in codes:
        traceback = traceback.tb_next
    return traceback is not None


def after_fork() -> None:
    """The thread that held the lock does not exist in the child."""
    global _lock
    _lock = _thread.RLock()
