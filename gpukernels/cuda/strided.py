"""Copies, scales and compares the extents of device arrays of any layout, with strided.cuh.

CuPy's own kernels flush subnormals and fault on misaligned arrays.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukernels.cuda.compiler import BLOCK_THREADS, Kernel, Step
from gpukernels.model import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array

COPY_KERNELS = {size: Kernel("strided.cuh", f"gk::copy<{size}>") for size in (1, 2, 4, 8, 16)}
SCALE_KERNELS = {
    BFLOAT16: Kernel("strided.cuh", "gk::scale<gk::BFloat16>"),
    FLOAT16: Kernel("strided.cuh", "gk::scale<gk::Half>"),
    FLOAT32: Kernel("strided.cuh", "gk::scale<float>"),
    FLOAT64: Kernel("strided.cuh", "gk::scale<double>"),
}

_MAX_AXES = 63
_WALK = np.dtype([("count", "i8"), ("rank", "i8"), ("axes", "i8", (_MAX_AXES, 3))])


class _Axis(NamedTuple):
    length: int
    from_stride: int
    to_stride: int


def copy(source: Array, target: Array) -> Step:
    """For arrays of one shape and type that are not empty and do not overlap."""
    # With an element's bytes as the fastest axis, the word that is moved can be smaller than a
    # misaligned element, or span several small ones.
    run, *axes = _merged([_Axis(source.itemsize, 1, 1), *_axes(source, target)])
    strides = [stride for axis in axes for stride in axis[1:]]
    word = math.gcd(max(COPY_KERNELS), run.length, source.data.ptr, target.data.ptr, *strides)
    if run.length > word:
        axes.insert(0, _Axis(run.length // word, word, word))
    return _launch(COPY_KERNELS[word], axes, source, target)


def scale(array: Array, factor: float) -> Step:
    """For an aligned array that is not empty."""
    axes = _merged(_axes(array, array))
    return _launch(SCALE_KERNELS[array.dtype], axes, array, np.float64(factor))


def is_aligned(array: Array) -> bool:
    strides = (axis.to_stride for axis in _axes(array, array))
    return bool(math.gcd(array.data.ptr, *strides) % array.itemsize == 0)


def may_overlap(array: Array, *others: Array) -> bool:
    """Whether the range of addresses that an array spans meets that of any other."""
    low, high = _extent(array)
    return any(low < end and start < high for start, end in map(_extent, others))


def _extent(array: Array) -> tuple[int, int]:
    start = array.data.ptr
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    reaches = [(axis.length - 1) * axis.to_stride for axis in _axes(array, array)]
    below = sum(reach for reach in reaches if reach < 0)
    return start + below, start + sum(reaches) - below + array.itemsize


def _axes(source: Array, target: Array) -> list[_Axis]:
    """Ordered so that neighbouring threads write neighbouring addresses."""
    axes = map(_Axis, source.shape, source.strides, target.strides)
    return sorted((axis for axis in axes if axis.length > 1), key=lambda axis: abs(axis.to_stride))


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """Joins each axis that continues the one before it, which saves a division per element."""
    merged = axes[:1]
    for axis in axes[1:]:
        length, from_stride, to_stride = merged[-1]
        if axis[1:] == (length * from_stride, length * to_stride):
            merged[-1] = _Axis(length * axis.length, from_stride, to_stride)
        else:
            merged.append(axis)
    return merged


def _launch(kernel: Kernel, axes: list[_Axis], *arguments: object) -> Step:
    count = math.prod(axis.length for axis in axes)
    walk = np.zeros(1, _WALK)  # CuPy passes a NumPy array of one element by value
    walk["count"], walk["rank"] = count, len(axes)
    walk["axes"][0, : len(axes)] = np.reshape(axes, (-1, 3))
    return kernel.step(-(-count // BLOCK_THREADS), *arguments, walk)
