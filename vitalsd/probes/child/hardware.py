"""What a probe needs from a device besides the engine's kernels."""

import time
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Host: TypeAlias = NDArray[Any]
Array: TypeAlias = Any  # NumPy's or CuPy's, and always contiguous


class Hardware(Protocol):
    is_gpu: bool
    default_size: int

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def upload(self, host: Host) -> Array: ...

    def download(self, array: Array) -> Host: ...

    def copy(self, source: Array, target: Array) -> None: ...

    def poison(self, array: Array) -> None:
        """Set every bit, which is a NaN in every format, so that what stays unwritten shows."""

    def same_bits(self, one: Array, other: Array) -> bool:
        """Compared where they lie."""

    def seconds(self, work: Callable[[], object]) -> float:
        """By the device's own clock."""

    def finish(self) -> None:
        """Wait for all work, raise any fault that it left, and give unused memory back."""


class Cpu:
    is_gpu = False
    default_size = 384

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def upload(self, host: Host) -> Array:
        return host.copy()

    def download(self, array: Array) -> Host:
        return np.array(array)

    def copy(self, source: Array, target: Array) -> None:
        np.copyto(target, source)

    def poison(self, array: Array) -> None:
        array.view(np.uint8).fill(0xFF)

    def same_bits(self, one: Array, other: Array) -> bool:
        return np.array_equal(one.view(np.uint8), other.view(np.uint8))

    def seconds(self, work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def finish(self) -> None:
        """All work was done when its call returned."""
