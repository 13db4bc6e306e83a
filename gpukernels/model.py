"""What the public functions hand to a backend, once the arguments have been checked."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

import ml_dtypes
import numpy as np

# NumPy's and CuPy's arrays have no common type, and CuPy may not be installed.
Array: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]

# Takes the seconds that a call ran for. A GPU backend calls it later, once the work has finished.
Timer: TypeAlias = Callable[[float], object]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX32 = FLOAT16  # with a last axis of 2
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)


def accumulator(dtype: DType) -> DType:
    """The type in which a product of `dtype` matrices is summed and scaled."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


class Product(NamedTuple):
    """out = alpha·a@b + beta·out on 3-D arrays, where a or b may be a batch of one.

    alpha and beta are exact in the accumulator's type, and `tf32` is only set for float32.
    """

    a: Array
    b: Array
    out: Array
    alpha: float
    beta: float
    tf32: bool

    @property
    def only_scales(self) -> bool:
        """Whether a and b are left unread, as BLAS has it, so that their NaNs do not count."""
        return self.alpha == 0 or bool(self.a.shape[2] == 0)


class Backend(Protocol):
    """One device. `out` has the right shape and type, and may have any layout or overlap."""

    name: str  # cpu or cuda
    device: str  # cpu, or the GPU's UUID

    def active(self) -> AbstractContextManager[None]:
        """Surrounds the calls below. It selects the device and explains its failures."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array: ...

    def multiply(self, product: Product, timer: Timer | None) -> None: ...

    def apply(self, function: str, z: Array, out: Array, timer: Timer | None) -> None: ...
