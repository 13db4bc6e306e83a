"""One call of cuBLAS on row-major arrays, and which layouts it can take as they are.

cupy.matmul will not do: it refuses batched BF16, and rounds to BF16 even for a float32 `out`.
"""

import ctypes
import threading
from functools import cache, lru_cache
from typing import NamedTuple

import cupy

from gpukernels.cuda import failures, loading
from gpukernels.cuda.compiler import Step
from gpukernels.model import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, Product

MAX_SIZE = 2**31 - 1  # sizes and leading dimensions are 32-bit
MAX_BATCH = 65_535  # a grid's third axis ends here, and some versions drop the batches beyond it

_DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_32F_PEDANTIC, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 69, 70, 77
# Pedantic mode prescribes FP32 throughout, whatever the environment asks cuBLAS to emulate.
_COMPUTE_TYPES = {
    BFLOAT16: _COMPUTE_32F,
    FLOAT16: _COMPUTE_32F,
    FLOAT32: _COMPUTE_32F_PEDANTIC,
    FLOAT64: _COMPUTE_64F,
}
_DEFAULT_ALGORITHM = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_NOT_INITIALIZED, _ALLOC_FAILED = 1, 3

# CuPy rebinds a handle to the caller's stream at each call, so threads must take turns.
_lock = threading.RLock()


class Layout(NamedTuple):
    """Distances are in elements."""

    transposed: bool  # columns are contiguous, not rows
    leading: int
    batch_stride: int


def layout(array: Array) -> Layout | None:
    """How cuBLAS can address a 3-D array, or None if it cannot."""
    size = array.itemsize
    return None if array.data.ptr % size else _layout(array.shape, array.strides, size)


@lru_cache(maxsize=1024)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> Layout | None:
    (batches, rows, columns), (_, down, across) = shape, strides
    # The stride of an axis of length 1 is arbitrary, so it never counts.
    batch_stride = strides[0] if batches > 1 else 0
    if batch_stride % size or batch_stride < 0:
        return None
    for transposed, lines, between, length, along in (
        (False, rows, down, columns, across),
        (True, columns, across, rows, down),
    ):
        leading, misaligned = divmod(between, size) if lines > 1 else (length, 0)
        if (length == 1 or along == size) and length <= leading <= MAX_SIZE and not misaligned:
            return Layout(transposed, leading, batch_stride // size)
    return None


def step(product: Product, a: Layout, b: Layout, out: Layout) -> Step:
    """For a product that is within the limits above, and whose `out` overlaps no input."""
    cublas = loading.cublas()
    with _lock:
        handle = _handle(cupy.cuda.runtime.getDevice())
    batches, m, n = product.out.shape
    # cuBLAS is column-major, so it sees a row-major array transposed: outᵀ = bᵀ·aᵀ.
    operands = [(product.a, a), (product.b, b)]
    if not out.transposed:
        operands.reverse()
        m, n = n, m
    transposes = [int(its.transposed != out.transposed) for _, its in operands]
    first, second, result = [
        (array.data.ptr, _DATA_TYPES[array.dtype], its.leading, its.batch_stride)
        for array, its in (*operands, (product.out, out))
    ]
    scalar = ctypes.c_double if product.a.dtype == FLOAT64 else ctypes.c_float
    scalars = scalar(product.alpha), scalar(product.beta)
    compute = _COMPUTE_32F_FAST_TF32 if product.tf32 else _COMPUTE_TYPES[product.a.dtype]

    def call() -> None:
        # Naming `scalars` and `product` here keeps alive the memory behind the raw pointers.
        alpha, beta = map(ctypes.addressof, scalars)
        head = (handle, *transposes, m, n, product.a.shape[2], alpha)
        tail = (compute, _DEFAULT_ALGORITHM)
        try:
            with _lock:
                if batches == 1:
                    cublas.gemmEx(*head, *first[:3], *second[:3], beta, *result[:3], *tail)
                else:
                    cublas.gemmStridedBatchedEx(
                        *head, *first, *second, beta, *result, batches, *tail
                    )
        except cublas.CUBLASError as error:
            if error.status == _ALLOC_FAILED:
                raise failures.out_of_memory(error) from error
            raise

    return call


@cache
def _handle(ordinal: int) -> int:
    """A handle of our own for the current device, so that its math mode is nobody else's."""
    cublas = loading.cublas()
    try:
        handle: int = cublas.create()
    except cublas.CUBLASError as error:
        # The context already exists, so what cuBLAS could not initialise is its workspace.
        if error.status in (_NOT_INITIALIZED, _ALLOC_FAILED):
            raise failures.out_of_memory(error) from error
        raise
    # Otherwise split-K partial sums may be rounded to the output's type.
    cublas.setMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
    return handle
