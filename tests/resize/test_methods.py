"""Each method of going across, forced wherever it offers itself, against dense matrices in NumPy."""

import ctypes
import mmap
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import resize_impl as ri
from resize_impl import engine
from resize_impl.loops import across
from resize_impl.taps import plan_taps

PAGES = 256


@contextmanager
def forced(name):
    def chosen(task, rows):
        offers = across._offers(task)
        return next((offer for offer in offers[::-1] if offer.method.name == name), offers[0])

    with patch.object(across, "chosen", chosen), patch.object(engine, "_programs", {}):
        yield


@pytest.fixture(scope="module")
def fenced():
    """Copies an array to the start or the end of memory that has unreadable pages on both sides."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (PAGES + 2) * page), np.uint8)
    for fence in (0, (PAGES + 1) * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0

    def place(x, at_end):
        start = (PAGES + 1) * page - x.nbytes if at_end else page
        copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
        copy[:] = x
        return copy

    return place


def by_matrices(x, axes, rounded=lambda sums: sums):
    for along in axes:
        x = rounded(np.moveaxis(np.tensordot(plan_taps(along).matrix(), x, (1, along.axis)), 0, along.axis))
    return x


heights = st.sampled_from([1, 3, 4, 9, 17, 37])
widths = st.sampled_from([1, 2, 5, 6, 15, 16, 17, 33, 64, 101, 350, 700])
sizes = st.tuples(heights, widths)


@pytest.mark.parametrize(("method", "channels"), [("blocks", 3), ("wide", 3), ("pixels", 3), ("gathers", 1)])
@settings(max_examples=80)
@given(sizes, sizes, st.sampled_from(["linear", "cubic"]), st.booleans(), st.booleans())
def test_floats(fenced, method, channels, before, after, mode, antialias, at_end):
    x = np.random.default_rng(0).random((*before, channels), np.float32)
    plan = ri.plan_call("onnx", x.shape, sizes=after, axes=[0, 1], mode=mode, antialias=antialias)
    with forced(method):
        np.testing.assert_allclose(ri.apply(plan, fenced(x, at_end)), by_matrices(x, plan.axes), atol=1e-5)


@pytest.mark.parametrize(("method", "channels"), [("blocks", 3), ("pixels", 3), ("gathers", 1)])
def test_a_zero_weight_does_not_spread_an_infinity(method, channels):
    x = np.ones((6, 6, channels), np.float32)
    x[2, 3] = np.inf
    expected = np.ones((11, 11, channels), np.float32)
    expected[3:6, 5:8] = np.inf
    with forced(method):
        y = ri.resize(x, sizes=[11, 11, channels], mode="linear", coordinate_transformation_mode="align_corners")
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("channels", [1, 3])
@settings(max_examples=80)
@given(sizes, sizes, st.sampled_from(["BILINEAR", "LANCZOS", "BOX"]), st.booleans())
def test_turned_bytes_are_exact(fenced, channels, before, after, resample, at_end):
    x = np.random.default_rng(1).choice(np.array([0, 1, 77, 254, 255], np.uint8), (*before, channels))
    plan = ri.plan_call("pillow", x.shape, x.dtype, size=after[::-1], resample=resample)
    expected = by_matrices(x, plan.axes, lambda sums: np.floor(sums + 0.5).clip(0, 255))
    with forced("columns"):
        np.testing.assert_array_equal(ri.apply(plan, fenced(x, at_end)), expected)


@settings(max_examples=120)
@given(sizes, sizes, st.sampled_from([1, 3, 4]), st.sampled_from(["LINEAR", "CUBIC"]), st.booleans())
def test_short_sums_of_bytes_are_within_a_fifth_of_a_level(fenced, before, after, channels, kernel, at_end):
    x = np.random.default_rng(2).choice(np.array([0, 1, 77, 254, 255], np.uint8), (*before, channels))
    plan = ri.plan_call("opencv", x.shape, x.dtype, dsize=after[::-1], interpolation=kernel)
    with forced("blocks"):
        y = ri.apply(plan, fenced(x, at_end))
        np.testing.assert_allclose(y, by_matrices(x, plan.axes).clip(0, 255), atol=0.7)
        assert (ri.apply(plan, np.full_like(x, 255)) == 255).all()


def test_a_weight_above_one_is_not_clipped():
    # Past the edge, a cubic's taps fold into one of 1.11.
    y = ri.emulate("opencv", np.array([[200, 0]] * 9, np.uint8), dsize=(5, 3), interpolation="INTER_CUBIC")
    assert y[:, 0].tolist() == [222] * 3  # OpenCV 5.1.0


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_halved_bytes_are_the_mean_rounded_half_up(channels):
    x = np.random.default_rng(3).integers(0, 256, (26, 154, channels), np.uint8)
    expected = (x.reshape(13, 2, 77, 2, channels).sum(axis=(1, 3)) + 2) // 4
    np.testing.assert_array_equal(ri.emulate("opencv", x, fx=0.5, fy=0.5), expected)
