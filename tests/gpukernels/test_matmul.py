"""gemm and bgemm. Small integers make every sum exact, so results are compared for equality."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukernels as gk
from tests.gpukernels.layouts import MEMORY_BYTES, layouts, starts, thorough
from tests.gpukernels.places import broadcast

BF16, F16, F32, F64 = map(np.dtype, (ml_dtypes.bfloat16, np.float16, np.float32, np.float64))
TYPES = [(BF16, BF16), (BF16, F32), (F16, F16), (F16, F32), (F32, F32), (F64, F64)]
each_type = pytest.mark.parametrize(("dtype", "out_dtype"), TYPES, ids=str)


def integers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)


def exact(a, b):
    return a.astype(F64) @ b.astype(F64)


def assert_equal(got, expected):
    np.testing.assert_array_equal(got.astype(F64), np.asarray(expected).astype(F64), strict=True)


@each_type
@pytest.mark.parametrize("batch", [(), (3,)], ids=["gemm", "bgemm"])
def test_sums_are_kept_in_float32_and_rounded_once(place, dtype, out_dtype, batch):
    a = abs(integers((*batch, 17, 4096), dtype))
    b = abs(integers((*batch, 4096, 9), dtype, seed=1)) / dtype.type(4)
    got = (gk.bgemm if batch else gk.gemm)(place.put(a), place.put(b), out_dtype=out_dtype)
    assert got.dtype == out_dtype
    assert_equal(place.get(got), exact(a, b).astype(out_dtype))


@each_type
def test_random_products_are_within_the_bound_of_the_accumulator(place, dtype, out_dtype):
    a, b = np.random.default_rng(0).standard_normal((2, 96, 96)).astype(dtype)
    got = place.get(gk.gemm(place.put(a), place.put(b), out_dtype=out_dtype)).astype(F64)
    summing = 96 * np.finfo(F64 if dtype == F64 else F32).eps * exact(abs(a), abs(b))
    rounding = float(ml_dtypes.finfo(out_dtype).eps) / 2 * abs(got)
    assert (abs(got - exact(a, b)) <= summing + rounding).all()


@pytest.mark.parametrize("dtype", [BF16, F16, F32, F64], ids=str)
def test_the_result_has_the_type_of_the_inputs_by_default(place, dtype):
    a = place.put(integers((2, 2), dtype))
    assert gk.gemm(a, a).dtype == dtype


def test_float64_keeps_all_its_bits_in_the_operands_and_in_alpha(place):
    a = place.put(np.array([[1 + 2**-50]]))
    assert place.get(gk.gemm(a, a, alpha=1 + 2**-49)) == 1 + 2**-48


def test_float32_is_rounded_to_tf32_only_when_asked(place):
    below, above = 1 + 2**-12, 1 + 2**-10 + 2**-12
    a = np.tile(np.array([below, -above], F32), (256, 128))
    operands = place.put(a), place.put(np.eye(256, dtype=F32))
    assert_equal(place.get(gk.gemm(*operands)), a)
    rounded = np.tile([1, -1 - 2**-10], (256, 128))
    assert_equal(place.get(gk.gemm(*operands, tf32=True)), rounded)
    assert_equal(place.get(gk.gemm(*operands[::-1], tf32=True)), rounded)
    assert_equal(place.get(gk.gemm(*operands)), a)


def test_the_cpu_rounds_to_the_nearest_tf32_and_keeps_special_values():
    nan_in_low_bits, all_ones = np.array([0x7F800001, 0xFFFFFFFF], np.uint32).view(F32)
    cases = [
        (1 + 2**-11 - 2**-23, 1),
        (1 + 2**-11, 1 + 2**-10),
        (-1 - 2**-11, -1 - 2**-10),
        (2 - 2**-23, 2),
        (np.finfo(F32).max, np.inf),
        (-np.inf, -np.inf),
        (nan_in_low_bits, np.nan),
        (all_ones, np.nan),
    ]
    a = np.array([[F32.type(value)] for value, _ in cases])
    assert_equal(gk.gemm(a, np.ones((1, 1), F32), tf32=True), [[want] for _, want in cases])


def test_tf32_leaves_other_types_alone(place):
    a = place.put(np.array([[1 + 2**-20]]))
    assert place.get(gk.gemm(a, a, tf32=True)) == (1 + 2**-20) ** 2


@each_type
def test_alpha_and_beta_follow_blas(place, dtype, out_dtype):
    a, b, c = integers((5, 70), dtype), integers((70, 3), dtype, 1), integers((5, 3), out_dtype, 2)
    out = place.put(c)
    assert gk.gemm(place.put(a), place.put(b), alpha=-1.5, beta=0.25, out=out) is out
    assert_equal(place.get(out), (-1.5 * exact(a, b) + 0.25 * c.astype(F64)).astype(out_dtype))


@each_type
@pytest.mark.parametrize(("m", "k", "n"), [(40, 8, 24), (40, 8, 1), (1, 8, 24), (4, 0, 3)])
def test_nan_in_out_does_not_leak_through_beta_zero(place, dtype, out_dtype, m, k, n):
    a, b = integers((m, k), dtype), integers((k, n), dtype)
    out = place.put(np.full((m, n), np.nan, out_dtype))
    gk.gemm(place.put(a), place.put(b), out=out)
    assert_equal(place.get(out), exact(a, b).astype(out_dtype))


@each_type
@pytest.mark.parametrize(("alpha", "k"), [(0, 4), (1, 0), (np.nan, 0)])
def test_with_nothing_to_add_out_is_only_scaled(place, dtype, out_dtype, alpha, k):
    c = np.random.default_rng(0).standard_normal((30, 20)).astype(out_dtype)
    c[0, :4] = np.nan, np.inf, ml_dtypes.finfo(out_dtype).smallest_subnormal, -0.0
    a, b = (place.put(np.full(shape, np.nan, dtype)) for shape in ((30, k), (k, 20)))
    got = place.get(gk.gemm(a, b, alpha=alpha, beta=-1.3, out=place.put(c)))
    assert_equal(got, (c.astype(F64 if dtype == F64 else F32) * -1.3).astype(out_dtype))
    assert not np.signbit(got[0, 3])


@each_type
def test_nan_and_infinity_in_an_operand_reach_their_rows_only(place, dtype, out_dtype):
    a, b = np.ones((3, 2), dtype), np.array([[0, 1], [1, 1]], dtype)
    a[:2, 0] = np.nan, np.inf
    got = place.get(gk.gemm(place.put(a), place.put(b), out_dtype=out_dtype))
    assert_equal(got, [[np.nan, np.nan], [np.nan, np.inf], [1, 2]])


@thorough
@given(data=st.data())
def test_any_shapes_and_layouts_give_the_product_and_change_no_other_byte(place, data):
    dtype, out_dtype = data.draw(st.sampled_from(TYPES))
    batch, m, k, n = (data.draw(st.sampled_from([2, 1, 3, 5, 8, 1, 2, 4, 0])) for _ in range(4))
    batches = data.draw(st.sampled_from([[()] * 2, [(batch,)] * 2, [(1,), (batch,)]]))
    a_batch, b_batch = data.draw(st.permutations(batches))
    alpha = data.draw(st.sampled_from([1, 1, -0.5, 0]))
    beta = data.draw(st.sampled_from([0, 0, 1, 2]))
    a = data.draw(layouts((*a_batch, m, k), dtype))
    b = data.draw(layouts((*b_batch, k, n), dtype, start=MEMORY_BYTES // 4))
    start = data.draw(starts())
    out = data.draw(layouts((*batches[1], m, n), out_dtype, start=start, writable=True))
    if start < MEMORY_BYTES // 4:
        beta = 0  # out's bytes are partly a's, and need not read as small integers
    expected = np.full(MEMORY_BYTES, 0xFF, np.uint8)
    for seed, layout in enumerate((out, a, b)):
        layout.of(expected)[...] = integers(layout.shape, layout.dtype, seed)
    memory = place.put(expected)
    product = alpha * exact(a.of(expected), b.of(expected))
    result = (product + (beta and beta * out.of(expected).astype(F64))).astype(out_dtype)

    multiply = gk.bgemm if a_batch else gk.gemm
    operands = place.view(memory, *a), place.view(memory, *b)
    fresh = multiply(*operands, alpha=alpha, out_dtype=out_dtype)
    multiply(*operands, alpha=alpha, beta=beta, out=place.view(memory, *out))

    after = place.get(memory)
    assert_equal(place.get(fresh), product.astype(out_dtype))
    assert_equal(out.of(after), result)
    out.of(after)[...] = out.of(expected)[...] = 0
    assert np.array_equal(after, expected)


VIEWS = {
    "transposed": lambda x: x.T[:6, :6],
    "sliced": lambda x: x[1:7, 3:9],
    "stepped": lambda x: x[::2, ::2],
    "reversed": lambda x: x[5::-1, 5::-1],
}


@pytest.mark.parametrize("position", range(3), ids=["a", "b", "out"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_transposed_and_sliced_views(place, view, position):
    whole = [integers((12, 12) if i == position else (6, 6), BF16, i) for i in range(3)]
    placed = [place.put(x) for x in whole]
    a, b, c = (view(x) if i == position else x for i, x in enumerate(whole))
    placed[position] = view(placed[position])
    out = gk.gemm(placed[0], placed[1], beta=1, out=placed[2])
    assert_equal(place.get(out), (exact(a, b) + c.astype(F64)).astype(BF16))


@pytest.mark.parametrize("shape", [(1, 4, 5), (3, 1, 5), (3, 4, 1), (1, 1, 1)], ids=str)
def test_stride_zero_on_any_axis(place, shape):
    a, b = integers(shape, F16), integers((3, 5, 2), F16, 1)
    got = gk.bgemm(broadcast(place, place.put(a), (3, 4, 5)), place.put(b))
    assert_equal(place.get(got), exact(np.broadcast_to(a, (3, 4, 5)), b))


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize("which", [0, 1], ids=["a", "b"])
def test_out_may_be_an_input(place, dtype, which):
    a, b = operands = [integers((64, 64), dtype, seed) for seed in range(2)]
    placed = [place.put(x) for x in operands]
    out = gk.gemm(*placed, beta=2, out=placed[which])
    assert_equal(place.get(out), (exact(a, b) + 2 * operands[which].astype(F64)).astype(dtype))


@pytest.mark.parametrize("batch", [65_535, 65_536, 140_000])
def test_the_last_of_very_many_batches_is_written(place, batch):
    a, b = integers((batch, 2, 3), BF16), integers((1, 3, 2), BF16, 1)
    out = place.put(np.full((batch, 2, 2), np.nan, F32))
    assert_equal(place.get(gk.bgemm(place.put(a), place.put(b), out=out)), exact(a, b))


@pytest.mark.parametrize(("batch", "m", "n"), [(1, 4200, 4100), (3, 2500, 2500), (1, 1, 2**24 + 5)])
def test_the_cpu_covers_a_result_that_is_larger_than_one_tile(batch, m, n):
    a, b = integers((batch, m, 2), BF16), integers((1, 2, n), BF16, 1)
    out = gk.bgemm(a, b, beta=1, out=np.ones((batch, m, n), F32))
    assert np.array_equal(out, a.astype(F32) @ b.astype(F32) + 1)


def test_a_result_of_more_than_two_to_the_31_elements(place):
    side = 46_400
    a, b = integers((side, 2), BF16), integers((2, side), BF16, 1)
    out = place.view(place.huge(2 * side * side), 0, (side, side), BF16)
    gk.gemm(place.put(a), place.put(b), out=out)
    for row in (0, -1):
        for columns in (slice(50), slice(-50, None)):
            assert_equal(place.get(out[row, columns]), exact(a[row], b[:, columns]))


@pytest.mark.parametrize("axis", [0, 1], ids=["batch", "row"])
def test_offsets_past_two_to_the_31_elements(place, axis):
    far = 2 * (2**31 + 64)
    strides = (far, 16, 2) if axis == 0 else (16, far, 2)
    memory = place.sparse(far + 1024)
    a, b, out = (place.view(memory, offset, (2, 2, 2), BF16, strides) for offset in (0, 256, 512))
    apart = place.view(place.sparse(far + 1024), 0, (2, 2, 2), BF16, strides)
    values = integers((2, 2, 2, 2), BF16)
    for index in np.ndindex(2, 2):
        place.write(a[index], values[0][index])
        place.write(b[index], values[1][index])
    for result in (gk.bgemm(a, b, out=out), gk.bgemm(a, b, out=apart)):
        for index in np.ndindex(2, 2):
            assert_equal(place.get(result[index]), exact(*values)[index])


def test_more_rows_than_cublas_can_count(device):
    m = 2**31 + 300
    a = device.view(device.huge(2 * m), 0, (m, 1), BF16)
    out = device.view(device.huge(2 * m), 0, (m, 1), BF16)
    ends = {0: slice(50), 1: slice(-50, None)}
    for seed, rows in ends.items():
        device.write(a[rows], integers((50, 1), BF16, seed))
    gk.gemm(a, device.put(np.full((1, 1), 3, BF16)), out=out)
    for seed, rows in ends.items():
        assert_equal(device.get(out[rows]), 3 * integers((50, 1), F64, seed))


def test_an_inner_size_that_cublas_cannot_count_is_refused(device):
    one = device.put(np.ones((1, 1), BF16))
    with pytest.raises(ValueError, match=r"inner size 2147483648.*split it"):
        gk.gemm(broadcast(device, one, (1, 2**31)), broadcast(device, one, (2**31, 1)))


@pytest.mark.parametrize(("dtype", "copies"), [(F32, 0), (BF16, 2)], ids=str)
def test_the_cpu_copies_no_transposed_view_and_widens_a_broadcast_batch_once(dtype, copies):
    a = np.broadcast_to(integers((300, 300), dtype).T, (50, 300, 300))
    out = np.empty(a.shape, F32)
    tracemalloc.start()
    try:
        gk.bgemm(a, a[:1], out=out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert round(peak / out[0].nbytes) == copies
    assert_equal(out[-1], exact(a[0], a[0]))


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (np.int32, np.int32, {}, "not int32 and int32"),
        (np.complex64, np.complex64, {}, "not complex64"),
        (BF16, F16, {}, "not bfloat16 and float16"),
        (F32, F64, {}, "not float32 and float64"),
        (BF16, BF16, {"out_dtype": F16}, "gives bfloat16 or float32, not float16"),
        (F32, F32, {"out_dtype": BF16}, "gives float32, not bfloat16"),
        (F64, F64, {"out": F32}, "gives float64, not float32"),
        (F16, F16, {"out": F32, "out_dtype": F16}, "out is float32 but out_dtype is float16"),
        (F32, F32, {"alpha": 1j}, "alpha must be a real number"),
        (F32, F32, {"beta": "0"}, "beta must be a real number"),
        (F32, F32, {"alpha": np.ones(2)}, "alpha must be a real number"),
    ],
)
def test_a_wrong_type_is_a_type_error(place, a, b, options, message):
    if "out" in options:
        options = {**options, "out": place.put(np.zeros((2, 2), options["out"]))}
    with pytest.raises(TypeError, match=message):
        gk.gemm(place.put(np.zeros((2, 2), a)), place.put(np.zeros((2, 2), b)), **options)


@pytest.mark.parametrize(
    ("multiply", "shapes", "message"),
    [
        (gk.gemm, [(3,), (3, 2)], "2-D"),
        (gk.gemm, [(), ()], "2-D"),
        (gk.gemm, [(1, 2, 2), (1, 2, 2)], "2-D"),
        (gk.bgemm, [(4, 2, 2), (2, 2)], "3-D"),
        (gk.gemm, [(2, 3), (4, 2)], "inner sizes"),
        (gk.gemm, [(2, 1), (4, 2)], "inner sizes"),
        (gk.bgemm, [(2, 3, 3), (4, 3, 3)], "batch sizes"),
        (gk.gemm, [(2, 3), (3, 4), (4, 2)], "out has shape"),
        (gk.bgemm, [(1, 2, 2), (1, 2, 2), (3, 2, 2)], "out has shape"),
    ],
)
def test_a_wrong_shape_is_a_value_error(place, multiply, shapes, message):
    a, b, *out = (place.put(np.zeros(shape, F32)) for shape in shapes)
    with pytest.raises(ValueError, match=message):
        multiply(a, b, out=out[0] if out else None)


def test_beta_without_out_is_a_value_error(place):
    a = place.put(np.zeros((2, 2), F32))
    with pytest.raises(ValueError, match="no out to scale"):
        gk.gemm(a, a, beta=1)


@pytest.mark.parametrize("alpha", [2, np.int8(2), np.float32(2), BF16.type(2), np.array(2.0)])
def test_alpha_may_be_any_real_scalar(alpha):
    assert gk.gemm(np.ones((1, 1), F32), np.ones((1, 1), F32), alpha=alpha) == 2
