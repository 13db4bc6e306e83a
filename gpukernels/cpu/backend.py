"""The CPU as a `Backend`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gpukernels.cpu import matmul, unary
from gpukernels.errors import OutOfMemoryError
from gpukernels.model import Array, DType, Product, Timer


@contextmanager
def _timed(timer: Timer | None) -> Iterator[None]:
    started = time.perf_counter()
    yield
    if timer:
        timer(time.perf_counter() - started)


class CpuBackend:
    name = "cpu"
    device = "cpu"

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            # Infinities and NaN are results here, as they are on a GPU, not warnings.
            with np.errstate(all="ignore"):
                yield
        except MemoryError as error:
            raise OutOfMemoryError(
                f"the CPU backend is out of memory ({error}); free some, or work on smaller arrays"
            ) from error

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return np.empty(shape, dtype)

    def multiply(self, product: Product, timer: Timer | None) -> None:
        with _timed(timer):
            matmul.multiply(product)

    def apply(self, function: str, z: Array, out: Array, timer: Timer | None) -> None:
        with _timed(timer):
            unary.apply(function, z, out)


CPU = CpuBackend()
