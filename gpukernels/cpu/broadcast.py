"""Keeps work on a broadcast array in proportion to the memory behind it."""

from typing import Any

from numpy.typing import NDArray


def distinct(array: NDArray[Any]) -> NDArray[Any]:
    """A view in which every axis of stride 0 is cut to length 1. It broadcasts back to `array`."""
    return array[(*(slice(1 if stride == 0 else None) for stride in array.strides), ...)]
