from fractions import Fraction

import numpy as np
import pytest

import gpukernels
from benchmarks import probe_evidence
from vitalsd.probes.child.exact import FORMATS, ExactProduct, Pattern, patterns

every_format = pytest.mark.parametrize("format", FORMATS.values(), ids=list(FORMATS))


def _exact(matrix):
    return np.vectorize(Fraction, otypes=[object])(matrix.astype(np.float64))


@every_format
@pytest.mark.parametrize("terms", [1, 64, 100, 256, 1024])
def test_no_pattern_can_overflow_the_accumulator(format, terms):
    for a_bits, b_bits, _, _ in patterns(format, terms):
        assert terms * (2**a_bits - 1) * (2**b_bits - 1) < 2**format.sum_bits
        assert 1 <= min(a_bits, b_bits) <= max(a_bits, b_bits) <= format.input_bits


@every_format
def test_the_check_accepts_the_product_in_rational_arithmetic(format):
    rng = np.random.default_rng(0)
    for pattern in patterns(format, 64) + patterns(format, 1):
        product = ExactProduct(rng, format, pattern, 5, 6, 64)
        exact = _exact(product.a) @ _exact(product.b)
        out = exact.astype(format.out_dtype)
        assert (_exact(out) == exact).all()
        assert product.check(out) is None


@every_format
def test_the_patterns_set_and_clear_every_input_bit_that_counts(format):
    rng = np.random.default_rng(0)
    products = [ExactProduct(rng, format, p, 64, 64, 64) for p in patterns(format, 1)]
    for operand in "ab":
        values = np.concatenate([getattr(product, operand).ravel() for product in products])
        words, width = values.view(f"u{values.itemsize}"), 8 * values.itemsize
        toggled = int(np.bitwise_or.reduce(words) & ~np.bitwise_and.reduce(words))
        assert toggled == 2**width - 2 ** (13 if format.tf32 else 0)


@every_format
def test_every_flipped_bit_is_caught_and_located(format):
    flips, caught, by_tolerance = probe_evidence.flip_bits(format, 1e-3, 640, seed=1)
    assert caught == flips >= 640
    assert 0 < by_tolerance < flips


@every_format
def test_no_order_of_summation_raises_an_alarm(format):
    assert probe_evidence.false_alarms(format, 36, seed=1) == 0


def test_a_zero_that_turned_subnormal_is_caught_and_its_sign_is_not():
    product = ExactProduct(
        np.random.default_rng(0), FORMATS["gemm_fp64"], Pattern(1, 1, 8, False), 8, 8, 8
    )
    out = product.a @ product.b
    for zero in map(tuple, np.argwhere(out == 0)):
        out[zero] = 5e-324
        assert product.check(out).element == zero
        out[zero] = -0.0
    assert np.count_nonzero(out) < out.size
    assert product.check(out) is None


def test_fp32_that_silently_became_tf32_is_caught():
    format = FORMATS["gemm_fp32"]
    product = ExactProduct(np.random.default_rng(0), format, patterns(format, 1)[0], 8, 8, 8)
    assert product.check(gpukernels.gemm(product.a, product.b, tf32=True))
