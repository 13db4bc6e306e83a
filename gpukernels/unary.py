"""The complex functions: what they accept, whichever backend runs them."""

from typing import Protocol

from gpukernels import backends, recording
from gpukernels.model import COMPLEX32, COMPLEX64, COMPLEX128, Array

_TYPE_NAMES = {COMPLEX32: "complex32", COMPLEX64: "complex64", COMPLEX128: "complex128"}

_CONTRACT = """

`z` is complex64, complex128, or complex32 written as float16 with a last axis of 2. Special values
follow C17 Annex G, and on a cut the sign of a zero picks the side. `out` has the type and shape of
`z`, may have any strides, and may overlap `z`. Returns `out`, or a new array on the device of `z`.
"""


class ComplexFunction(Protocol):
    def __call__(self, z: Array, *, out: Array | None = None) -> Array: ...


def _apply(op: str, z: Array, out: Array | None) -> Array:
    backend, (z,), result = backends.choose(out, z=z)
    _check(op, z, result)
    meters = recording.unary_meters(op, _TYPE_NAMES[z.dtype], backend)
    with backend.active():
        if result is None:
            result = out = backend.empty(z.shape, z.dtype)
        backend.apply(op, z, result, meters.timer if meters else None)
    if meters:
        meters.count(z.size // 2 if z.dtype == COMPLEX32 else z.size)
    return out


def _check(op: str, z: Array, out: Array | None) -> None:
    if z.dtype not in _TYPE_NAMES:
        raise TypeError(
            f"{op} takes complex64, complex128, or float16 with a last axis of 2 for complex32, "
            f"not {z.dtype}"
        )
    if z.dtype == COMPLEX32 and z.shape[-1:] != (2,):
        raise ValueError(f"complex32 is float16 with a last axis of 2, but the shape is {z.shape}")
    if out is not None and out.dtype != z.dtype:
        raise TypeError(f"out is {out.dtype} but z is {z.dtype}; they must match")
    if out is not None and out.shape != z.shape:
        raise ValueError(f"out has shape {out.shape} but z has shape {z.shape}; they must match")


def _define(op: str, summary: str) -> ComplexFunction:
    def function(z: Array, *, out: Array | None = None) -> Array:
        return _apply(op, z, out)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = summary + _CONTRACT
    return function


acos = _define("acos", "The inverse cosine, cut along the real axis outside [-1, 1].")
acosh = _define("acosh", "The inverse hyperbolic cosine, cut along the real axis below 1.")
asin = _define("asin", "The inverse sine, cut along the real axis outside [-1, 1].")
asinh = _define("asinh", "The inverse hyperbolic sine, cut along the imaginary axis past ±i.")
atan = _define("atan", "The inverse tangent, cut along the imaginary axis past ±i.")
atanh = _define("atanh", "The inverse hyperbolic tangent, cut along the real axis past ±1.")
cos = _define("cos", "The cosine.")
cosh = _define("cosh", "The hyperbolic cosine.")
exp = _define("exp", "The exponential.")
log = _define("log", "The natural logarithm, cut along the negative real axis.")
sin = _define("sin", "The sine.")
sinh = _define("sinh", "The hyperbolic sine.")
sqrt = _define("sqrt", "The square root, cut along the negative real axis.")
tan = _define("tan", "The tangent.")
tanh = _define("tanh", "The hyperbolic tangent.")
tanhshrink = _define("tanhshrink", "z - tanh z, accurate near 0, where the subtraction is not.")
