"""Matrix products and complex functions that are right everywhere, on a CPU or a CUDA GPU.

The argument picks the backend: NumPy arrays run on the CPU, and CuPy arrays and other CUDA arrays
(DLPack) on their GPU. Nothing moves between the two unasked. CuPy is imported on first use.
"""

from gpukernels.backends import synchronize
from gpukernels.errors import (
    EngineError,
    MissingDriverError,
    MissingLibraryError,
    OutOfMemoryError,
)
from gpukernels.matmul import bgemm, gemm
from gpukernels.unary import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    cos,
    cosh,
    exp,
    log,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    tanhshrink,
)

__all__ = [
    "EngineError",
    "MissingDriverError",
    "MissingLibraryError",
    "OutOfMemoryError",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "bgemm",
    "cos",
    "cosh",
    "exp",
    "gemm",
    "log",
    "sin",
    "sinh",
    "sqrt",
    "synchronize",
    "tan",
    "tanh",
    "tanhshrink",
]
