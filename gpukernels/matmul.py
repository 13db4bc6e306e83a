"""gemm and bgemm: what they accept, whichever backend runs them."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpukernels import backends, recording
from gpukernels.model import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    Product,
    accumulator,
)

_OUTPUT_TYPES = {
    BFLOAT16: (BFLOAT16, FLOAT32),
    FLOAT16: (FLOAT16, FLOAT32),
    FLOAT32: (FLOAT32,),
    FLOAT64: (FLOAT64,),
}


def gemm(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    tf32: bool = False,
) -> Array:
    """alpha·a@b + beta·out, for an (m, k) and a (k, n) matrix of one type.

    bfloat16 and float16 are summed in float32 and rounded once, to their own type or to float32.
    float32 inputs are rounded to TF32 only if `tf32` is true. As in BLAS, beta = 0 does not read
    `out`, and alpha = 0 does not read `a` or `b`. `out` may have any strides and may overlap an
    input. Returns `out`, or a new array on the inputs' device.
    """
    return _multiply("gemm", 2, a, b, alpha, beta, out, out_dtype, tf32)


def bgemm(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    tf32: bool = False,
) -> Array:
    """`gemm` on each matrix of a (batch, m, k) and a (batch, k, n) array.

    A batch of one is broadcast against the other operand, without a copy.
    """
    return _multiply("bgemm", 3, a, b, alpha, beta, out, out_dtype, tf32)


def _multiply(
    op: str,
    ndim: int,
    a: Array,
    b: Array,
    alpha: float,
    beta: float,
    out: Array | None,
    out_dtype: DTypeLike | None,
    tf32: bool,
) -> Array:
    backend, (a, b), result = backends.choose(out, a=a, b=b)
    dtype = _result_type(op, a, b, result, out_dtype)
    shape = _result_shape(op, ndim, a, b, result)
    alpha, beta = _scalar("alpha", alpha, a.dtype), _scalar("beta", beta, a.dtype)
    if beta != 0 and out is None:
        raise ValueError(f"beta is {beta:g} but there is no out to scale; pass out, or beta=0")

    meters = recording.gemm_meters(op, a.dtype, backend)
    with backend.active():
        if result is None:
            result = out = backend.empty(shape, dtype)
        if ndim == 2:
            a, b, result = a[None], b[None], result[None]
        product = Product(a, b, result, alpha, beta, bool(tf32) and a.dtype == FLOAT32)
        backend.multiply(product, meters.timer if meters else None)
    if meters:
        meters.count(product)
    return out


def _result_type(
    op: str, a: Array, b: Array, out: Array | None, out_dtype: DTypeLike | None
) -> DType:
    if a.dtype not in _OUTPUT_TYPES or b.dtype != a.dtype:
        raise TypeError(
            f"{op} takes two arrays that are both bfloat16, float16, float32 or float64, "
            f"not {a.dtype} and {b.dtype}"
        )
    dtype: DType = a.dtype if out is None else out.dtype
    if out_dtype is not None:
        if out is not None and np.dtype(out_dtype) != dtype:
            raise TypeError(f"out is {dtype} but out_dtype is {np.dtype(out_dtype)}; drop one")
        dtype = np.dtype(out_dtype)
    if dtype not in _OUTPUT_TYPES[a.dtype]:
        allowed = " or ".join(map(str, _OUTPUT_TYPES[a.dtype]))
        raise TypeError(f"{op} of {a.dtype} gives {allowed}, not {dtype}")
    return dtype


def _result_shape(op: str, ndim: int, a: Array, b: Array, out: Array | None) -> tuple[int, ...]:
    if a.ndim != ndim or b.ndim != ndim:
        raise ValueError(f"{op} takes {ndim}-D arrays, not shapes {a.shape} and {b.shape}")
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}: the inner sizes differ")
    batches = {a.shape[:-2], b.shape[:-2]} - {(1,)}
    if len(batches) > 1:
        raise ValueError(
            f"cannot multiply shapes {a.shape} and {b.shape}: batch sizes must match, or one be 1"
        )
    shape = (*next(iter(batches), (1,)), a.shape[-2], b.shape[-1])
    if out is not None and out.shape != shape:
        raise ValueError(f"out has shape {out.shape} but the product has shape {shape}")
    return shape


def _scalar(name: str, value: Any, dtype: DType) -> float:
    """The value as the accumulator holds it, so that both backends agree on what is zero."""
    if type(value) is float and value in (0, 1):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = float(value) if value.dtype in _OUTPUT_TYPES else value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number on the host, not {type(value).__name__}")
    with np.errstate(all="ignore"):
        return float(accumulator(dtype).type(float(value)))
