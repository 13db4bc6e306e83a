"""Plans a matrix product: cuBLAS where it can be trusted, and our own kernels around it."""

from collections.abc import Iterator

import cupy

from gpukernels.cuda import cublas, strided
from gpukernels.cuda.compiler import Step
from gpukernels.model import Array, Product


def plan(product: Product) -> list[Step]:
    out = product.out
    if out.size == 0:
        return []
    if product.only_scales:
        # cuBLAS versions disagree on whether they touch `out` at all in this case.
        if strided.is_aligned(out):
            return [strided.scale(out, product.beta)]
    elif not strided.may_overlap(out, product.a, product.b):
        return _plan_separate(product)
    return _plan_through_temporary(product)


def _plan_through_temporary(product: Product) -> list[Step]:
    out = product.out
    temporary = cupy.empty(out.shape, out.dtype)
    before = [strided.copy(out, temporary)] if product.beta != 0 else []
    return [*before, *plan(product._replace(out=temporary)), strided.copy(temporary, out)]


def _plan_separate(product: Product) -> list[Step]:
    """For a product whose `out` overlaps no input."""
    batches, m, n = product.out.shape
    k = product.a.shape[2]
    if k > cublas.MAX_SIZE:
        raise ValueError(
            f"the inner size {k} is more than cuBLAS can sum ({cublas.MAX_SIZE}); "
            "split it, and add the parts up with beta=1"
        )
    if batches > cublas.MAX_BATCH or max(m, n) > cublas.MAX_SIZE:
        return [step for piece in _pieces(product) for step in _plan_separate(piece)]

    out_layout = cublas.layout(product.out)
    if out_layout is None:
        return _plan_through_temporary(product)
    steps: list[Step] = []
    (a, a_layout), (b, b_layout) = _addressable(product.a, steps), _addressable(product.b, steps)
    return [*steps, cublas.step(product._replace(a=a, b=b), a_layout, b_layout, out_layout)]


def _addressable(operand: Array, steps: list[Step]) -> tuple[Array, cublas.Layout]:
    """The operand, or a copy that a step added to `steps` fills."""
    while (layout := cublas.layout(operand)) is None:
        source = operand[:1] if operand.strides[0] == 0 else operand
        operand = cupy.empty(source.shape, source.dtype)
        steps.append(strided.copy(source, operand))
    return operand, layout


def _pieces(product: Product) -> Iterator[Product]:
    batches, m, n = product.out.shape
    for batch in _slices(batches, cublas.MAX_BATCH):
        a, b = (x[batch] if len(x) > 1 else x for x in (product.a, product.b))
        for rows in _slices(m, cublas.MAX_SIZE):
            for columns in _slices(n, cublas.MAX_SIZE):
                out = product.out[batch, rows, columns]
                yield product._replace(a=a[:, rows], b=b[:, :, columns], out=out)


def _slices(length: int, limit: int) -> list[slice]:
    # A multiple of 256 keeps each piece as aligned as the first, which tensor cores need.
    step = length if length <= limit else limit // 256 * 256
    return [slice(start, start + step) for start in range(0, length, step)]
