"""Plans a complex function: one launch of unary.cuh, between copies if the layout needs them."""

from functools import cache

import cupy
import numpy as np

from gpukernels.cuda import strided
from gpukernels.cuda.compiler import BLOCK_THREADS, Kernel, Step
from gpukernels.model import COMPLEX32, COMPLEX64, COMPLEX128, Array, DType

_PART_TYPES = {COMPLEX32: "gk::Half", COMPLEX64: "float", COMPLEX128: "double"}
_ELEMENT_BYTES = {COMPLEX32: 4, COMPLEX64: 8, COMPLEX128: 16}
_PER_THREAD = {COMPLEX32: 4, COMPLEX64: 4, COMPLEX128: 2}


@cache
def kernel(function: str, dtype: DType) -> Kernel:
    types = f"gk::{function.capitalize()}, {_PART_TYPES[dtype]}"
    return Kernel("unary.cuh", f"gk::unary<{types}, {BLOCK_THREADS}, {_PER_THREAD[dtype]}>")


def plan(function: str, z: Array, out: Array) -> list[Step]:
    if z.size == 0:
        return []
    in_place = z.data.ptr == out.data.ptr and _is_packed(z)
    direct = _is_packed(out) and (in_place or not strided.may_overlap(z, out))
    target = out if direct else cupy.empty(z.shape, z.dtype)
    source = z if _is_packed(z) else target

    count = z.nbytes // _ELEMENT_BYTES[z.dtype]
    blocks = -(-count // (BLOCK_THREADS * _PER_THREAD[z.dtype]))
    steps = [kernel(function, z.dtype).step(blocks, source, target, np.int64(count))]
    if source is not z:
        steps.insert(0, strided.copy(z, source))
    if target is not out:
        steps.append(strided.copy(target, out))
    return steps


def _is_packed(array: Array) -> bool:
    return bool(array.flags.c_contiguous and array.data.ptr % _ELEMENT_BYTES[array.dtype] == 0)
