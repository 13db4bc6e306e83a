"""The [TORCH_VITAL] line, and writing to a program's streams without ever failing it."""

from __future__ import annotations

import os
import sys

from vitalsd.registry.atomic import from_signal_handler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import TextIO


def printable(text: str) -> str:
    """The text with line ends and control codes escaped, so that it stays one line of text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _count(number: float) -> str:
    """A whole count prints in full, as an integer type would."""
    return f"{number:.0f}" if number.is_integer() and number < 2**63 else f"{number:g}"


def line(
    vital: str,
    attr: str,
    kind: str,
    labels: Sequence[tuple[str, str]],
    value: str | float | Sequence[float],
) -> str:
    """One series. A histogram's value is its buckets' counts followed by the sum."""
    if isinstance(value, str):
        shown = "\t".join(map(printable, value.split("\t")))
    elif isinstance(value, (int, float)):
        shown = _count(float(value)) if kind == "counter" else f"{value:g}"
    else:
        shown = f"count={_count(sum(value[:-1], 0.0))} sum={value[-1]:g}"
    braces = "{" + ",".join(f"{k}={printable(v)}" for k, v in labels) + "}" if labels else ""
    return f"[TORCH_VITAL] {vital}.{attr}{braces}\t\t {shown}\n"


def write(stream: TextIO, text: str) -> None:
    """Write to a stream that may be closed, broken, ASCII-only or in use by interrupted code."""
    try:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        data = text.encode(encoding, "backslashreplace")
        if stream not in (sys.__stdout__, sys.__stderr__):
            stream.write(data.decode(encoding))
            return
        try:  # noqa: SIM105 - contextlib is slow to import
            stream.flush()
        except RuntimeError:  # we are in a signal handler that interrupted a print
            pass
        # Bytes left in the buffer of a broken pipe would turn the exit status into 120.
        while data:
            data = data[os.write(stream.fileno(), data) :]
    except Exception as error:  # there is nowhere left to report it
        if from_signal_handler(error):
            raise
