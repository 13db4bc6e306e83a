"""Hypothesis strategies for the ways in which an array can lie in memory."""

from typing import NamedTuple

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

MEMORY_BYTES = 1 << 19

# `place` holds no state that one example could leave for the next.
thorough = settings(
    max_examples=400,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


class Layout(NamedTuple):
    """The arguments of `place.view` after the memory."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...]

    def of(self, memory):
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


@st.composite
def layouts(draw, shape, dtype, *, start=0, writable=False):
    """Permuted, padded, stepped, reversed, broadcast or misaligned, at or soon after `start`."""
    size = np.dtype(dtype).itemsize
    strides = [0] * len(shape)
    offset = start + draw(st.sampled_from([0, 0, 0, size, 3 * size, size // 2, 1]))
    pitch = size
    for axis in draw(st.permutations(range(len(shape))))[::-1]:
        step = draw(st.sampled_from([1] * 8 + [2, -1, -2] + ([] if writable else [0])))
        strides[axis] = step * pitch
        reach = max(shape[axis] - 1, 0) * abs(strides[axis])
        offset += reach if step < 0 else 0
        pitch += reach + draw(st.sampled_from([0] * 6 + [size, 3 * size, 1]))
    return Layout(offset, shape, np.dtype(dtype), tuple(strides))


def starts():
    """Where an output begins: on top of the inputs, partly over them, or well clear of them."""
    return st.sampled_from([0, 16, MEMORY_BYTES // 2, MEMORY_BYTES // 2])
