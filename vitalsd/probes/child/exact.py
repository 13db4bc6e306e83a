"""Matrix products with one right answer, and a check of it that costs O(n²).

A = R·A₀·S and B = S⁻¹·B₀·Q, where A₀ and B₀ hold integers and R, S and Q are diagonal matrices of
random signed powers of two. Every partial sum of C[i, j] is then an integer times R[i]·Q[j]. While
those integers fit the accumulator, no order of summation and no truncation loses a bit.

To check C, undo the scaling and compare weighted row sums with A₀·(B₀·w), modulo 2⁶⁴. The weights
are odd, so an error in a single element of a row can never cancel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from vitalsd.model.probes import Mismatch
from vitalsd.probes.child.hardware import Host
from vitalsd.probes.child.trial import bits

_CHECKED_AT_ONCE = 1 << 17  # elements, to stay in the cache


@dataclass(frozen=True)
class Format:
    dtype: DTypeLike
    out_dtype: type[np.floating]
    input_bits: int  # significant bits that the multiplier keeps
    outer_exponents: tuple[int, int]  # of R and Q; chosen so that nothing overflows or is subnormal
    inner_exponent: int  # of S, either way
    tf32: bool = False

    @property
    def sum_bits(self) -> int:
        return int(np.finfo(self.out_dtype).nmant) + 1


FORMATS = {
    "gemm_bf16": Format(ml_dtypes.bfloat16, np.float32, 8, (-50, 50), 60),
    "gemm_fp16": Format(np.float16, np.float32, 11, (-9, 0), 5),
    "gemm_tf32": Format(np.float32, np.float32, 11, (-50, 50), 60, tf32=True),
    "gemm_fp32": Format(np.float32, np.float32, 24, (-50, 50), 50),
    "gemm_fp64": Format(np.float64, np.float64, 53, (-480, 480), 480),
}


class Pattern(NamedTuple):
    a_bits: int
    b_bits: int
    terms: int  # non-zeros in each column of B₀
    positive: bool  # large and of one sign, which drives the sums' top bits


def patterns(format: Format, terms: int) -> list[Pattern]:
    """Ways to share out the accumulator's bits. No single one exercises every bit."""
    room = format.sum_bits - (terms - 1).bit_length()
    wide = min(format.input_bits, room - 1 if terms > 1 else room)
    narrow = min(format.input_bits, max(room - wide, 1))  # one bit is a factor of 1, and is free
    even = min(format.input_bits, room // 2)
    shares = dict.fromkeys([(wide, narrow), (narrow, wide), (even, even)])
    return [Pattern(a, b, terms, positive) for a, b in shares for positive in (False, True)]


def _integers(rng: np.random.Generator, shape: tuple[int, int], width: int, positive: bool) -> Host:
    return rng.integers(2 ** (width - 1) if positive else 1 - 2**width, 2**width, shape)


class ExactProduct:
    def __init__(
        self, rng: np.random.Generator, format: Format, pattern: Pattern, m: int, n: int, k: int
    ) -> None:
        def scales(shape: tuple[int, int], low: int, high: int) -> Host:
            powers = np.ldexp(rng.choice([-1.0, 1.0], shape), rng.integers(low, high + 1, shape))
            return np.asarray(powers, format.out_dtype)

        self._limit = 2.0**format.sum_bits
        self._a = _integers(rng, (m, k), pattern.a_bits, pattern.positive)
        self._b = _integers(rng, (k, n), pattern.b_bits, pattern.positive)
        if pattern.terms < k:
            self._b *= (np.arange(k)[:, None] + rng.integers(k, size=n)) % k < pattern.terms
        self._rows = scales((m, 1), *format.outer_exponents)
        self._columns = scales((1, n), *format.outer_exponents)
        inner = scales((1, k), -format.inner_exponent, format.inner_exponent)
        self.a = (self._a.astype(format.out_dtype) * self._rows * inner).astype(format.dtype)
        self.b = (self._b.astype(format.out_dtype) * self._columns / inner.T).astype(format.dtype)
        self._weights = rng.integers(-(2**63), 2**63, n) | 1
        self._sums = self._a @ (self._b @ self._weights)  # int64 wraps around

    def check(self, out: Host) -> Mismatch | None:
        """The first wrong element, if any. The sign of a zero is not judged."""
        step = max(_CHECKED_AT_ONCE // out.shape[1], 1)
        with np.errstate(all="ignore"):
            for start in range(0, len(out), step):
                rows = slice(start, start + step)
                scales = self._rows[rows] * self._columns
                integers = np.rint(out[rows] / scales)
                on_grid = (integers * scales == out[rows]) & (abs(integers) < self._limit)
                sums = integers.astype(np.int64) @ self._weights
                wrong = np.flatnonzero(~on_grid.all(axis=1) | (sums != self._sums[rows]))
                if wrong.size:
                    return self._locate(out, start + int(wrong[0]))
        return None

    def _locate(self, out: Host, row: int) -> Mismatch:
        expected = (self._a[row] @ self._b).astype(out.dtype) * self._rows[row] * self._columns[0]
        column = int(np.flatnonzero(out[row] != expected)[0])
        return Mismatch((row, column), bits(expected[column]), bits(out[row, column]))
