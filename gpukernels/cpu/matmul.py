"""Matrix products through NumPy's BLAS, with the types and rounding that cuBLAS uses."""

from collections.abc import Iterator
from itertools import product as combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukernels.cpu.broadcast import distinct
from gpukernels.model import Product, accumulator

# The most sums that wait to be scaled and rounded at once. Tiles this large cost BLAS no speed.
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

    a, b = _operand(product.a, product), _operand(product.b, product)
    if out.dtype == wide and beta == 0:
        np.matmul(a, b, out=out)
        if alpha != 1:
            out *= alpha
        return
    for batch, rows, columns in _tiles(out.shape):
        sums = a[batch, rows] @ b[batch, :, columns]
        if alpha != 1:
            sums *= alpha
        if beta != 0:
            sums += out[batch, rows, columns].astype(wide, copy=False) * beta
        out[batch, rows, columns] = sums


def _operand(array: NDArray[Any], product: Product) -> NDArray[Any]:
    """The operand in the accumulator's type, with out's batch size and none of out's memory."""
    overlaps = np.may_share_memory(array, product.out)
    values = distinct(array).astype(accumulator(array.dtype), copy=overlaps)
    if product.tf32:
        values = _rounded_to_tf32(values)
    return np.broadcast_to(values, (len(product.out), *array.shape[1:]))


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
