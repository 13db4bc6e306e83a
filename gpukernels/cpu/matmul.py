"""Matrix products through NumPy's BLAS, with the types and rounding that cuBLAS uses."""

from collections.abc import Iterator
from itertools import product as combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukernels.cpu.broadcast import distinct
from gpukernels.model import BFLOAT16, Product, accumulator

# Tiles bound the sums that wait to be scaled and rounded. Ones this large cost BLAS little speed.
_TILE_SIDE = 4096


def multiply(product: Product) -> None:
    out, alpha, beta = product.out, product.alpha, product.beta
    wide = accumulator(out.dtype)
    if out.size == 0:
        return
    if product.only_scales:
        for tile in _tiles(out.shape):
            out[tile] = out[tile].astype(wide) * beta if beta != 0 else 0
        return

    sums_in_out = out.dtype == wide and beta == 0
    a, b, scratch = _prepare(product, spare=0 if sums_in_out else min(out.size, _TILE_SIDE**2))
    for batch, rows, columns in _tiles(out.shape):
        target = out[batch, rows, columns]
        sums = target if sums_in_out else _shaped_like(target, scratch)
        np.matmul(a[batch, rows], b[batch, :, columns], out=sums)
        if alpha != 1:
            sums *= alpha
        if beta != 0:
            sums += target.astype(wide, copy=False) * beta
        if not sums_in_out:
            target[...] = sums


def _prepare(product: Product, spare: int) -> list[NDArray[Any]]:
    """a and b in the accumulator's type, with out's batch size and none of out's memory, and then
    room for `spare` sums.

    All of it is one allocation, which gets huge pages. Three would add 5% to a 2048³ product.
    """
    wide = accumulator(product.a.dtype)
    operands = [(array, distinct(array)) for array in (product.a, product.b)]
    copies = [
        values.size if values.dtype != wide or np.may_share_memory(values, product.out) else 0
        for _, values in operands
    ]
    scratch = np.empty(sum(copies) + spare, wide)
    prepared = []
    for (array, values), size in zip(operands, copies, strict=True):
        if size:
            values, scratch = _widened(values, _shaped_like(values, scratch)), scratch[size:]
        if product.tf32:
            values = _rounded_to_tf32(values)
        prepared.append(np.broadcast_to(values, (len(product.out), *array.shape[1:])))
    return [*prepared, scratch]


def _shaped_like(array: NDArray[Any], scratch: NDArray[Any]) -> NDArray[Any]:
    """The start of `scratch`, transposed if `array` is, so that copying runs along memory."""
    batches, rows, columns = array.shape
    if abs(array.strides[1]) < abs(array.strides[2]):
        return scratch[: array.size].reshape(batches, columns, rows).mT
    return scratch[: array.size].reshape(array.shape)


def _widened(values: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
    if values.dtype == BFLOAT16:
        # A bfloat16 is the top half of a float32, and NumPy shifts faster than ml_dtypes converts.
        np.left_shift(values.view(np.uint16), 16, out=target.view(np.uint32), dtype=np.uint32)
    else:
        target[...] = values
    return target


def _rounded_to_tf32(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Keeps 10 fraction bits, with ties away from zero like the GPU's cvt.rna.tf32.f32."""
    bits = (values.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)
    return np.where(np.isnan(values), values, bits.view(np.float32))


def _tiles(shape: tuple[int, int, int]) -> Iterator[tuple[slice, ...]]:
    """Indices that cover a (batch, m, n) array in pieces of at most _TILE_SIDE² elements."""
    _, m, n = shape
    area = _TILE_SIDE**2
    columns = min(n, max(_TILE_SIDE, area // m))
    rows = min(m, area // columns)
    steps = (area // (rows * columns), rows, columns)
    return combinations(
        *(
            [slice(start, start + step) for start in range(0, length, step)]
            for length, step in zip(shape, steps, strict=True)
        )
    )
