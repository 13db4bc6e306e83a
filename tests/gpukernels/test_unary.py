"""Shapes, layouts and arguments of the complex functions."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukernels as gk
from tests.gpukernels.layouts import MEMORY_BYTES, layouts, starts, thorough
from tests.gpukernels.places import broadcast
from tests.support import oracle

DTYPES = [np.float16, np.complex64, np.complex128]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=oracle.FORMATS)


def gaussian_integers(shape, dtype):
    """Squares, and their roots in the right half plane, both exact in every format."""
    rng = np.random.default_rng(0)
    roots = np.array(rng.integers(1, 30, shape) + 1j * rng.integers(-30, 30, shape))
    if dtype == np.float16:
        return [np.stack([z.real, z.imag], axis=-1).astype(dtype) for z in (roots * roots, roots)]
    return np.array(roots * roots, dtype), roots.astype(dtype)


@each_dtype
@pytest.mark.parametrize(
    "shape", [(), (0,), (3, 0, 2), (1,), (511,), (1024,), (1025,), (3, 5, 701), (1,) * 30], ids=str
)
def test_any_shape_gives_a_new_array_of_that_shape(place, dtype, shape):
    squares, roots = gaussian_integers(shape, dtype)
    z = place.put(squares)
    np.testing.assert_array_equal(place.get(gk.sqrt(z)), roots, strict=True)
    np.testing.assert_array_equal(place.get(z), squares)


@each_dtype
@pytest.mark.parametrize("function", oracle.FUNCTIONS)
def test_in_place_gives_the_same_result_and_returns_out(place, function, dtype):
    z = place.put(gaussian_integers((20_000,), dtype)[1] / 8)
    expected = place.get(getattr(gk, function)(z))
    assert getattr(gk, function)(z, out=z) is z
    np.testing.assert_array_equal(place.get(z), expected)


@thorough
@given(data=st.data())
def test_any_layouts_give_the_result_and_change_no_other_byte(place, data):
    dtype = data.draw(st.sampled_from(DTYPES))
    shape = tuple(data.draw(st.lists(st.sampled_from([1, 2, 3, 3, 5, 0]), max_size=4)))
    squares, _ = gaussian_integers(shape, dtype)
    z = data.draw(layouts(squares.shape, dtype))
    out = data.draw(layouts(squares.shape, dtype, start=data.draw(starts()), writable=True))
    if 0 not in z.strides and data.draw(st.booleans()):
        out = z
    expected = np.full(MEMORY_BYTES, 0x5A, np.uint8)
    z.of(expected)[...] = squares
    memory = place.put(expected)
    out.of(expected)[...] = gk.sqrt(z.of(expected).copy())

    fresh = gk.sqrt(place.view(memory, *z))
    gk.sqrt(place.view(memory, *z), out=place.view(memory, *out))

    np.testing.assert_array_equal(place.get(fresh), out.of(expected))
    assert np.array_equal(place.get(memory), expected)


@pytest.mark.parametrize("shift", [-1, 1])
def test_out_may_be_the_input_shifted_by_one(place, shift):
    squares, roots = gaussian_integers((30_000,), np.complex64)
    z = place.put(squares)
    out = gk.sqrt(z[1:-1], out=z[1 + shift : 29_999 + shift])
    np.testing.assert_array_equal(place.get(out), roots[1:-1])


def test_offsets_past_two_to_the_31_elements(place):
    squares, roots = gaussian_integers((2, 3), np.float16)
    stride = 4 * (2**31 + 16)
    z = place.view(place.sparse(stride + 64), 0, (2, 3, 2), np.float16, (stride, 4, 2))
    for row in range(2):
        place.write(z[row], squares[row])
    gk.sqrt(z, out=z)
    np.testing.assert_array_equal([place.get(z[0]), place.get(z[1])], roots)


def test_more_than_two_to_the_31_elements(place):
    squares, roots = gaussian_integers((3, 1), np.float16)
    shape = (3, 2**31 // 3 + 100, 2)
    out = place.view(place.huge(4 * shape[0] * shape[1]), 0, shape, np.float16)
    gk.sqrt(broadcast(place, place.put(squares), shape), out=out)
    assert (place.get(out[0, :1000]) == roots[0]).all()
    assert (place.get(out[-1, -1000:]) == roots[-1]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.bool_])
def test_a_real_array_is_a_type_error(place, dtype):
    with pytest.raises(TypeError, match=f"complex64.*not {np.dtype(dtype)}"):
        gk.asin(place.put(np.zeros((3, 2), dtype)))


@pytest.mark.parametrize("dtype", [np.clongdouble, np.dtype("c8").newbyteorder(), object])
def test_other_complex_types_are_type_errors(dtype):
    with pytest.raises(TypeError, match="takes complex64"):
        gk.asin(np.zeros(3, dtype))


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 0)], ids=str)
def test_complex32_without_a_last_axis_of_two_is_a_value_error(place, shape):
    with pytest.raises(ValueError, match="last axis of 2"):
        gk.asin(place.put(np.zeros(shape, np.float16)))


def test_out_must_have_the_type_and_shape_of_z(place):
    z = place.put(np.zeros(4, np.complex64))
    with pytest.raises(TypeError, match="out is complex128 but z is complex64"):
        gk.exp(z, out=place.put(np.zeros(4, np.complex128)))
    with pytest.raises(ValueError, match=r"out has shape \(2, 4\)"):
        gk.exp(z, out=place.put(np.zeros((2, 4), np.complex64)))


def test_special_values_raise_no_floating_point_error():
    with np.errstate(all="raise"):
        assert gk.log(np.zeros(1, np.complex64))[0] == -np.inf
        assert gk.exp(np.array([1e4], np.complex64))[0] == np.inf


def test_functions_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(gk.tanh)) is gk.tanh
