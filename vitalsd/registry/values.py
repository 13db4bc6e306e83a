"""Turns whatever a program hands us into text or a number."""

from __future__ import annotations

from vitalsd.registry.atomic import from_signal_handler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SHOWN_ELEMENTS = 6


def as_number(value: Any) -> float | None:
    """The value as a float, or None if it is no real number."""
    try:
        # float() warns about a tensor that requires grad, and drops NumPy's imaginary parts.
        return float(value.item() if hasattr(value, "item") else value)
    except Exception as error:  # the caller counts it
        if from_signal_handler(error):  # likely here, where a CUDA tensor waits for its device
            raise
        return None


def as_text(value: object) -> str | None:
    """The value as a C++ stream prints it, or None if its own code refuses to."""
    for convert in (_streamed, str):
        try:
            return convert(value)
        except Exception as error:  # the caller counts it
            if from_signal_handler(error):
                raise
    return None


def _streamed(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "1" if value else "0"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, complex):
        return f"({value.real:g},{value.imag:g})"
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return _array(value) if hasattr(value, "__len__") else _element(value)
    return str(value)


def _element(value: Any) -> str:
    item = value.item()
    return f"{float(item):g}" if type(item) is type(value) else _streamed(item)  # long double


def _array(array: Any) -> str:
    """Indexes a few elements, so that a huge or strided array is never copied."""
    shape = tuple(array.shape)
    indices: list[tuple[int, ...]] = [()]
    for length in shape:
        steps = range(min(length, SHOWN_ELEMENTS + 1))
        indices = [(*index, i) for index in indices for i in steps][: SHOWN_ELEMENTS + 1]
    words = [_element(array[index]) for index in indices[:SHOWN_ELEMENTS]]
    if len(indices) > SHOWN_ELEMENTS:
        words.append("...")
    return " ".join([*words, f"[{array.dtype}, shape {shape}]"])
