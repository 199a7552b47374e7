"""The compiled loops against dense matrices in NumPy, for each order of work, type and layout."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import resize_impl as ri
from resize_impl.loops import alpha
from resize_impl.taps import plan_taps


def dense(plan, x, transposed=False):
    y = x.astype(np.float64)
    for along in plan.axes:
        matrix = plan_taps(along).matrix()
        y = np.moveaxis(np.tensordot(matrix.T if transposed else matrix, y, (1, along.axis)), 0, along.axis)
    return y


@st.composite
def plans(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 9, 16, 17, 40, 70, 150]), min_size=1, max_size=5))
    while np.prod(shape) > 100_000:
        shape.remove(max(shape))
    convention = ri.Convention(
        draw(st.sampled_from(["nearest", "linear", "cubic", "lanczos3", "area", "adaptive"])),
        border=draw(st.sampled_from(["clamp", "renormalise"])),
        antialias=draw(st.booleans()),
    )
    axes = []
    for axis in draw(st.sets(st.integers(0, len(shape) - 1), min_size=1, max_size=4)):
        n = shape[axis]
        m = max(1, round(n * draw(st.sampled_from([0.02, 0.15, 1 / 3, 0.5, 0.8, 1.3, 2, 2.6]))))
        backwards = convention.kernel in ("nearest", "linear") and draw(st.integers(0, 5)) == 0
        geometry = ri.Geometry(n, m, -n / m, origin=n) if backwards else ri.Geometry.from_sizes(n, m)
        axes.append(ri.AxisPlan(axis, convention, geometry))
    return ri.Plan(tuple(shape), tuple(axes))


@settings(max_examples=250)
@given(plans(), st.randoms(use_true_random=False))
def test_any_plan_in_any_memory_order_equals_its_matrices(plan, random):
    rng = np.random.default_rng(0)
    order = random.sample(range(len(plan.input_shape)), len(plan.input_shape))
    x = rng.random([plan.input_shape[axis] for axis in order], np.float32).transpose(np.argsort(order))
    np.testing.assert_allclose(ri.apply(plan, x), dense(plan, x), atol=1e-5)


@settings(max_examples=150)
@given(plans(), st.data())
def test_any_part_of_a_larger_array_equals_its_matrices(plan, data):
    cuts = [data.draw(st.sampled_from([(0, 1), (0, 1), (0, 1), (1, 1), (0, 2), (0, -1)])) for _ in plan.input_shape]
    whole = np.full(
        [(n + margin) * abs(step) for n, (margin, step) in zip(plan.input_shape, cuts, strict=True)], np.nan, "f4"
    )
    x = whole[tuple(slice(margin or None, None, step) for margin, step in cuts)]
    x[:] = np.random.default_rng(0).random(x.shape)
    np.testing.assert_allclose(ri.apply(plan, x), dense(plan, x), atol=1e-5)


@settings(max_examples=150)
@given(plans())
def test_the_gradient_is_the_transpose(plan):
    gradient = np.random.default_rng(0).random(plan.output_shape, np.float32)
    expected = dense(plan, gradient, transposed=True)
    np.testing.assert_allclose(ri.apply_transposed(plan, gradient), expected, atol=2e-5 * max(expected.max(), 1))


@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16, np.uint8, np.int16, np.int64])
def test_each_type_is_the_float64_result_rounded_once(dtype):
    # Doubling has weights in sixteenths, so every sum is exact and only the last rounding shows.
    x = np.random.default_rng(1).integers(0 if dtype == np.uint8 else -120, 120, (3, 9, 45)).astype(dtype)
    call = {"scales": [1, 2, 2], "mode": "linear"}
    exact = dense(ri.plan_call("onnx", x.shape, **call), x)
    y = ri.resize(x, **call)
    assert y.dtype == dtype
    np.testing.assert_array_equal(y, (np.rint(exact) if np.dtype(dtype).kind in "iu" else exact).astype(dtype))


def test_overshoot_saturates():
    x = np.array([[0, 0, 255, 255]] * 2, np.uint8)
    row = ri.emulate("pillow", x, size=(8, 2), resample="BICUBIC")[0]
    assert row.tolist() == [0, 0, 0, 52, 203, 255, 255, 255]  # Pillow 13.0.0


@pytest.mark.parametrize("dtype", [bool, np.int64])
def test_nearest_copies_bits(dtype):
    x = np.random.default_rng(2).integers(-(2**63), 2**63, (5, 77))
    x = x > 0 if dtype is bool else x
    np.testing.assert_array_equal(ri.resize(x, scales=[2, 3]), x.repeat(2, 0).repeat(3, 1), strict=True)


@pytest.mark.parametrize("channels", [1, 3, 40])
@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_a_zero_weight_does_not_spread_what_is_beside_it(special, channels):
    x = np.ones((6, 6, channels), np.float32)
    x[2, 3] = special
    y = ri.resize(x, sizes=[11, 11, channels], mode="linear", coordinate_transformation_mode="align_corners")
    expected = np.ones((11, 11, channels), np.float32)
    expected[3:6, 5:8] = special
    np.testing.assert_array_equal(y, expected)


def test_strided_read_only_and_byte_swapped_inputs_are_read_as_their_values():
    x = np.random.default_rng(3).random((12, 40), np.float32)
    x.flags.writeable = False
    for view in (x, x[::2, ::-3], x.astype(">f4"), np.broadcast_to(x[0], (4, 40))):
        plan = ri.plan_call("onnx", view.shape, sizes=[7, 50], mode="cubic")
        np.testing.assert_allclose(ri.apply(plan, view), dense(plan, view), atol=1e-5)


@pytest.mark.parametrize("channels", [1, 3, 5, 40])
@pytest.mark.parametrize("size", [(700, 31), (45, 50), (7, 9), (400, 23)])
def test_bytes_are_summed_exactly_for_pillow_and_closely_for_opencv(size, channels):
    x = np.random.default_rng(4).integers(0, 256, (23, 300, channels), np.uint8)
    plan = ri.plan_call("pillow", x.shape, x.dtype, size=size, resample="LANCZOS")
    expected = x
    for along in plan.axes:
        expected = np.floor(dense(ri.Plan(expected.shape, (along,)), expected) + 0.5).clip(0, 255)
    np.testing.assert_array_equal(ri.apply(plan, x), expected)
    plan = ri.plan_call("opencv", x.shape, x.dtype, dsize=size, interpolation="INTER_CUBIC")
    np.testing.assert_allclose(ri.apply(plan, x), dense(plan, x).clip(0, 255), atol=0.7)


@pytest.mark.parametrize("length", [9001, 70001, 300001])
def test_a_long_signal_equals_numpy_interp(length):
    x = np.random.default_rng(5).random(30000)
    expected = np.interp((np.arange(length) + 0.5) * len(x) / length - 0.5, np.arange(len(x)), x)
    np.testing.assert_allclose(ri.resize(x, sizes=[length], mode="linear"), expected, atol=1e-10)


def test_long_signals_side_by_side_are_filled_outside_their_crop():
    x, length = np.random.default_rng(7).random((2, 5000, 3)), 200_001
    call = {"sizes": [length], "axes": [1], "roi": [-0.5, 1.5], "extrapolation_value": 7}
    y = ri.resize(x, mode="linear", coordinate_transformation_mode="tf_crop_and_resize", **call)
    at = np.arange(length) * 2 * 4999 / (length - 1) - 0.5 * 4999
    expected = np.apply_along_axis(lambda signal: np.interp(at, np.arange(5000), signal, left=7, right=7), 1, x)
    np.testing.assert_allclose(y, expected, atol=1e-9)


@pytest.mark.parametrize("kernel", ["nearest", "cubic", "area", "adaptive", "box"])
@pytest.mark.parametrize("arithmetic", ["float32", "running_sum"])
def test_the_taps_of_some_outputs_are_those_rows_of_the_whole_table(kernel, arithmetic):
    along = ri.AxisPlan(0, ri.Convention(kernel, arithmetic=arithmetic), ri.Geometry.from_sizes(100, 37))
    outputs = np.array([0, 5, 6, 30, 36])
    np.testing.assert_array_equal(plan_taps(along, outputs).matrix(), plan_taps(along).matrix()[outputs])


@pytest.mark.parametrize("channels", [2, 4])
def test_every_colour_is_multiplied_and_divided_by_every_alpha(channels):
    colour, opacity = np.mgrid[:256, :256]

    def image(colours):
        return np.stack([colours] * (channels - 1) + [opacity], axis=2).astype(np.uint8)

    np.testing.assert_array_equal(alpha.premultiplied(image(colour)), image(np.rint(colour * opacity / 255)))
    quotient = np.where(opacity, np.minimum(colour * 255 // opacity.clip(1), 255), colour)
    np.testing.assert_array_equal(alpha.divided(image(colour)), image(quotient))


@pytest.mark.parametrize("dtype", [np.float64, np.int64, bool])
def test_any_type_can_become_float32(dtype):
    x = np.random.default_rng(6).integers(0, 3, (9, 11, 2)).astype(dtype)
    plan = ri.plan_call("tensorflow", x.shape, dtype, size=(17, 20))
    np.testing.assert_allclose(ri.apply(plan, x), dense(plan, x).astype(np.float32), atol=1e-6, strict=True)
