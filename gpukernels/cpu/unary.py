"""Complex functions from NumPy, evaluated in a wider format and rounded once.

NumPy's are the C library's, which are within a few ULP everywhere. At least 11 extra bits make
that a few thousandths of a ULP of the result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukernels.cpu.broadcast import distinct
from gpukernels.model import COMPLEX32, COMPLEX128

# Elements widened at a time: few enough to stay in cache, whatever the size of the array.
_CHUNK = 8192


def _tanhshrink(z: NDArray[Any]) -> NDArray[Any]:
    result: NDArray[Any] = z - np.tanh(z)
    # Inside the unit circle that cancels, and Lambert's continued fraction does not:
    # z - tanh z = z³ / (z² + 3 + z² / (5 + z² / (7 + ...))). Stopping at 23 leaves 2^-76.
    near = np.abs(z) < 1
    square = z[near] * z[near]
    fraction = np.full_like(square, 23)
    for term in range(21, 1, -2):
        fraction = term + square / fraction
    result[near] = z[near] * (square / (square + fraction))
    # On an axis the exact zero is +0, as it is when z - tanh z is a subtraction.
    result.real[z.real == 0] = 0
    result.imag[z.imag == 0] = 0
    return result


FUNCTIONS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "cos": np.cos,
    "cosh": np.cosh,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
    "tanhshrink": _tanhshrink,
}


def apply(function: str, z: NDArray[Any], out: NDArray[Any]) -> None:
    wide = np.clongdouble if z.dtype == COMPLEX128 else np.complex128
    in_place = z.ctypes.data == out.ctypes.data and z.strides == out.strides
    sources, targets = [distinct(part) for part in _parts(z)], _parts(out)
    if not in_place and np.may_share_memory(z, out):
        sources = [part.copy() for part in sources]
    if sources[0].shape == targets[0].shape:
        _evaluate(function, wide, sources, targets)
    else:
        results = [np.empty_like(part) for part in sources]
        _evaluate(function, wide, sources, results)
        for target, result in zip(targets, results, strict=True):
            target[...] = result


def _parts(z: NDArray[Any]) -> list[NDArray[Any]]:
    return [z[..., 0], z[..., 1]] if z.dtype == COMPLEX32 else [z.real, z.imag]


def _evaluate(
    function: str, wide: type, sources: list[NDArray[Any]], targets: list[NDArray[Any]]
) -> None:
    buffer: NDArray[Any] = np.empty(min(_CHUNK, sources[0].size), wide)
    with np.nditer(
        [*sources, *targets],
        flags=["buffered", "external_loop", "zerosize_ok"],
        op_flags=[["readonly"], ["readonly"], ["writeonly"], ["writeonly"]],
        buffersize=_CHUNK,
    ) as chunks:
        for x, y, real, imag in chunks:
            z = buffer[: len(x)]
            z.real, z.imag = x, y
            result = FUNCTIONS[function](z)
            real[...], imag[...] = result.real, result.imag
