import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import resize_impl as ri
from tests.identification.by_hand import GRIDS, noise, old_axon, resized

BYTES = np.random.default_rng(1).integers(0, 256, (30, 41, 3), np.uint8)


def first(x, y):
    report = ri.identify(x, y)
    json.dumps(report.to_dict(), allow_nan=False)
    return report.matches[0].framework, report.matches[0].kwargs


def by_pillow(x, size, resample):
    return np.asarray(Image.fromarray(x).resize(size, resample))


def stepped(scale):
    return lambda i, n, m: (i + 0.5) / scale - 0.5


def test_the_most_familiar_call_comes_first_and_equivalents_share_its_group():
    x = noise(1, 3, 9, 11)
    report = ri.identify(x, resized(x, {2: 20, 3: 17}, "align_corners"))
    assert report.matches[0].code == (
        "torch.nn.functional.interpolate(x, size=(20, 17), mode='bilinear', align_corners=True)"
    )
    assert {"onnxruntime", "mxnet", "tvm"} <= {match.framework for match in report.matches}
    assert {match.group for match in report.matches} == {0}
    assert (report.ok, report.axes, report.layout, report.ambiguous) == (True, (2, 3), "NCHW", False)
    assert [(fit.slope, fit.offset) for fit in report.fit] == [(pytest.approx(8 / 19, 1e-5), 0), (0.625, 0)]


@pytest.mark.parametrize(
    ("shape", "lengths", "layout"),
    [
        ((23,), {0: 9}, "W"),
        ((9, 11), {0: 5, 1: 20}, "HW"),
        ((9, 11, 3), {0: 5, 1: 20}, "HWC"),
        ((3, 9, 11), {1: 5, 2: 20}, "CHW"),
        ((1, 4, 30), {2: 47}, "NCW"),
        ((2, 9, 11, 3), {1: 5, 2: 20}, "NHWC"),
        ((1, 9, 11, 3), {2: 20}, "NHWC"),
        ((1, 2, 5, 6, 7), {2: 8, 3: 4, 4: 9}, "NCDHW"),
        ((1, 5, 6, 7, 2), {1: 8, 2: 4, 3: 9}, "NDHWC"),
        ((5, 2, 3, 6), {0: 8, 3: 4}, ""),
    ],
)
def test_axes_and_layout(shape, lengths, layout):
    x = noise(*shape)
    report = ri.identify(x, resized(x, lengths))
    assert (report.ok, report.axes, report.layout) == (True, tuple(lengths), layout)


@settings(max_examples=25)
@given(
    lengths=st.lists(st.tuples(st.integers(2, 24), st.integers(2, 24)), min_size=1, max_size=3),
    grid=st.sampled_from(list(GRIDS)),
    kernel=st.sampled_from(["linear", "cubic"]),
    antialias=st.booleans(),
)
def test_every_match_replays(lengths, grid, kernel, antialias):
    x = noise(1, 2, *(n for n, _ in lengths))
    y = resized(x, {2 + k: m for k, (n, m) in enumerate(lengths) if m != n}, grid, kernel, antialias)
    matches = ri.identify(x, y).matches
    assert matches
    for match in matches:
        assert np.abs(ri.emulate(match.framework, x, **match.kwargs) - y).max() == pytest.approx(match.max_abs)
        assert match.max_abs <= 1e-4


@pytest.mark.parametrize("scale", [1.7, 1 / 3, 0.731, 37.1 / 37, 2.0189])
@pytest.mark.parametrize("kernel", ["linear", "cubic"])
def test_a_fractional_scale_is_recovered(scale, kernel):
    x = noise(1, 2, 37, 23)
    y = resized(x, {2: int(37 * scale), 3: int(23 * scale)}, stepped(scale), kernel)
    kwargs = first(x, y)[1]
    assert np.ravel(kwargs.get("scale_factor") or kwargs["scales"][2:]) == pytest.approx(scale, rel=1e-5)


def test_a_scale_on_an_axis_that_kept_its_length():
    x = noise(1, 1, 10, 13)
    y = resized(resized(x, {2: 10}, stepped(1.05)), {3: 26})
    assert first(x, y) == (
        "onnxruntime",
        {"mode": "linear", "coordinate_transformation_mode": "half_pixel", "scales": [1, 1, 1.05, 2]},
    )


def test_one_scale_is_preferred_where_a_short_axis_leaves_it_open():
    x = noise(1, 1, 2, 454)
    y = resized(x, {2: 2, 3: 590}, lambda i, n, m: i * 10 / 13 + 1e-9, np.floor)
    assert first(x, y)[1]["scale_factor"] == 1.3


def test_an_unusual_cubic_parameter_is_recovered():
    x = noise(1, 1, 12, 12)
    assert first(x, resized(x, {2: 20, 3: 20}, kernel="cubic", a=-0.35))[1]["cubic_coeff_a"] == -0.35


def test_one_scale_kept_for_the_aspect_ratio():
    x = noise(10, 13)
    assert first(x, resized(x, {0: 15, 1: 20}, stepped(1.5), "cubic", a=-0.5))[1] == {
        "mode": "cubic",
        "coordinate_transformation_mode": "half_pixel",
        "cubic_coeff_a": -0.5,
        "sizes": [15, 20],
        "axes": [0, 1],
        "keep_aspect_ratio_policy": "not_larger",
    }


@pytest.mark.parametrize("resample", ["NEAREST", "BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS"])
def test_pillows_bytes(resample):
    y = by_pillow(BYTES, (17, 13), Image.Resampling[resample])
    assert first(BYTES, y) == ("pillow", {"resample": resample, "size": [17, 13]})


def test_pillows_transparency():
    x = np.dstack([BYTES, BYTES[::-1, :, 0]])
    assert first(x, by_pillow(x, (17, 13), Image.Resampling.BICUBIC))[0] == "pillow"


def test_bytes_dumped_as_floats_with_the_channels_first():
    x, y = (a.transpose(2, 0, 1)[None].astype("f4") for a in (BYTES, by_pillow(BYTES, (17, 13), 1)))
    report = ri.identify(x, y)
    assert report.ok and "read as uint8" in report.notes[0]
    pasted = eval(report.rearranged[0].code, {"x": x, "Image": Image})
    assert np.array_equal(np.asarray(pasted), y[0].transpose(1, 2, 0))


def test_one_level_is_allowed_for_opencv_alone_and_is_stated():
    y = np.rint(resized(BYTES, {0: 47, 1: 50})).astype(np.uint8)
    y[::3, ::2] -= y[::3, ::2] > 0
    y = np.maximum(y, np.floor(resized(BYTES, {0: 47, 1: 50}) + 0.7).clip(1) - 1).astype(np.uint8)
    (match,) = ri.identify(BYTES, y).matches
    assert (match.framework, match.max_abs) == ("opencv", 1) and "one level" in match.note


def test_two_unrelated_masks_are_not_within_one_level():
    assert not ri.identify(BYTES % 2, BYTES[:20, :20] // 128).ok


def test_an_input_that_cannot_tell_is_given_a_probe_that_can():
    x = np.zeros((1, 1, 16, 16), np.float32)
    x[0, 0, 8, 8] = 1
    report = ri.identify(x, resized(x, {2: 27, 3: 27}, kernel="cubic", a=-0.5))
    assert report.ambiguous and len({match.group for match in report.matches}) > 1
    assert (report.probe.shape, report.probe.dtype) == (x.shape, x.dtype)
    assert not ri.identify(report.probe, resized(report.probe, {2: 27, 3: 27}, kernel="cubic", a=-0.5)).ambiguous


def test_one_wrong_value_in_a_large_output_is_no_match():
    x = noise(1, 4, 40, 40)
    y = resized(x, {2: 160, 3: 160})
    y[0, 2, 77, 91] += 0.01
    report = ri.identify(x, y)
    assert not report.ok and not report.matches and not any(fit.exact for fit in report.fit)
    assert report.fit[0].slope == pytest.approx(0.25, abs=1e-4)
    assert "all but 1 of 102,400 values; the first of those is at [0, 2, 77, 91]" in report.notes[0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, ">f4"])
def test_other_floats(dtype):
    x = noise(1, 2, 9, 11).astype(dtype)
    assert first(x, resized(x, {2: 20, 3: 17}).astype(dtype))[1]["mode"] == "bilinear"


@pytest.mark.parametrize("dtype", [bool, np.int64])
def test_masks_and_labels(dtype):
    x = (noise(1, 1, 9, 11) * 2).astype(int).astype(dtype)
    assert first(x, x.repeat(3, 2).repeat(3, 3)) == ("torch", {"mode": "nearest", "size": [27, 33]})


def test_a_few_values_that_are_not_finite():
    x = noise(1, 1, 9, 11)
    x[0, 0, 4, 4], x[0, 0, 0, 0] = np.nan, np.inf
    y = x.repeat(2, 2).repeat(2, 3)
    assert first(x, y)[1]["mode"] == "nearest"
    y[0, 0, 17, 17] = np.nan
    assert not ri.identify(x, y).ok


@pytest.mark.parametrize("magnitude", [1e-30, 1e30])
def test_the_tolerance_follows_the_input(magnitude):
    x = noise(1, 1, 9, 11) * np.float32(magnitude)
    report = ri.identify(x, resized(x, {2: 20, 3: 17}, "asymmetric"))
    assert report.convention == "linear, asymmetric coordinates" and not report.ambiguous


@pytest.mark.parametrize(
    ("shape", "lengths"),
    [((1, 3, 21, 17), {2: 10, 3: 8}), ((200,), {0: 70}), ((1, 12, 14, 16, 2), {1: 6, 2: 7, 3: 9})],
)
def test_old_axons_grid_is_measured(shape, lengths):
    x = noise(*shape)
    report = ri.identify(x, resized(x, lengths, old_axon))
    assert not report.ok and not report.matches
    for fit, (axis, m) in zip(report.fit, lengths.items(), strict=True):
        slope = shape[axis] / m - 0.5
        assert (fit.axis, fit.kernel, fit.width, fit.exact) == (axis, "linear", 2, True)
        assert fit.coordinates == pytest.approx(slope * (np.arange(m) + 0.5), abs=1e-3)


@pytest.mark.parametrize(
    ("pad", "border"), [("edge", "clamp"), ("constant", "zeros"), ("reflect", "reflect"), ("wrap", "wrap")]
)
def test_kernel_and_border_are_measured(pad, border):
    x = noise(1, 3, 20, 20)
    fit = ri.identify(x, resized(x, {2: 33, 3: 33}, lambda i, n, m: 0.61 * i - 0.7, "cubic", pad=pad)).fit[0]
    assert (fit.kernel, fit.width, fit.border, fit.exact) == ("cubic", 4, border, True)
    assert (fit.slope, fit.offset) == pytest.approx((0.61, -0.7), abs=1e-4)


def test_a_changed_range_is_measured_and_is_no_match():
    x = noise(1, 3, 20, 20)
    report = ri.identify(x, resized(x, {2: 33, 3: 33}) * 2 - 1)
    assert not report.ok and report.fit[0].slope == pytest.approx(20 / 33, abs=1e-4)
    assert "2 * resized -1" in report.notes[-1]


@pytest.mark.parametrize("seed", range(3))
def test_no_gain_is_invented_for_an_output_in_another_layout_and_range(seed):
    photo = by_pillow(np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8), (90, 60), 3)
    report = ri.identify(photo, by_pillow(photo, (44, 44), 2).transpose(2, 0, 1) / np.float32(255))
    assert not report.ok and not report.fit and "layout or scaling" in report.notes[-1]


def test_swapped_colours_are_named_and_are_no_match():
    report = ri.identify(BYTES, by_pillow(BYTES, (17, 13), 2)[..., ::-1].transpose(2, 0, 1))
    assert not report.ok and "BILINEAR" in report.notes[0] and "reversed" in report.notes[0]


@settings(max_examples=12)
@given(lengths=st.lists(st.tuples(st.integers(3, 30), st.integers(4, 30)), min_size=1, max_size=2))
def test_unrelated_data_gets_no_match_and_no_fit(lengths):
    report = ri.identify(noise(1, 2, *(n for n, _ in lengths)), noise(1, 2, *(m for _, m in lengths), seed=1))
    assert (report.ok, report.matches, report.rearranged, report.fit) == (False, (), (), ())


def test_an_unwritten_output_gets_no_fit():
    report = ri.identify(noise(1, 2, 9, 9), np.zeros((1, 2, 18, 18), np.float32))
    assert not report.fit and "0 everywhere" in report.notes[0]


@pytest.mark.parametrize("function", [ri.identify, ri.explain])
@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        (noise(3, 4), noise(1, 6, 8), "keeps the rank"),
        (noise(0, 4), noise(0, 8), "input is empty"),
        (noise(3, 4), np.full((6, 8), np.nan), "output holds nothing but NaN"),
        (np.ones((3, 4)), np.ones((6, 8)), "input is 1 everywhere"),
        (np.float32(1), np.float32(2), "single value"),
        (noise(3) * 1j, noise(6) * 1j, "complex64"),
    ],
)
def test_bad_input_gets_a_sentence(function, x, y, words):
    with pytest.raises(ri.ResizeError, match=words):
        function(x, y)


def test_bytes_in_and_floats_out_replay_as_given_or_show_the_cast():
    x = BYTES[None]
    y = resized(x, {1: 47, 2: 50})
    report = ri.identify(x, y)
    assert report.matches[0].framework == "tensorflow"
    assert all(np.allclose(ri.emulate(m.framework, x, **m.kwargs), y, atol=0.01) for m in report.matches)
    assert "x.astype('float32')" in report.rearranged[0].code


def test_a_very_coarse_output_is_named_by_its_size_or_said_to_be_too_coarse():
    x = noise(1, 2, 200, 200)
    assert first(x, x.reshape(1, 2, 2, 100, 2, 100).mean(axis=(3, 5)))[1]["mode"] == "area"
    assert "too coarse" in ri.identify(x, noise(1, 2, 2, 2, seed=1)).notes[0]


@pytest.mark.parametrize("resample", ["BOX", "BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize("size", [(17, 13), (50, 47)])
def test_four_bands_that_pillow_did_not_take_for_alpha(resample, size):
    x = np.dstack([BYTES, BYTES[::-1, :, 0]])
    y = np.asarray(Image.frombytes("CMYK", (41, 30), x.tobytes()).resize(size, Image.Resampling[resample]))
    report = ri.identify(x, y)
    (match,) = (match for match in report.rearranged if match.framework == "pillow")
    assert np.array_equal(eval(match.code, {"x": x, "Image": Image, "np": np}), y)
    assert "pillow" not in [match.framework for match in report.matches]


@pytest.mark.parametrize(("order", "words"), [([2, 1, 0, 3], "RGBA and BGRA"), ([3, 2, 1, 0], "RGBA and ABGR")])
@pytest.mark.parametrize("moved", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_four_swapped_colours_in_either_layout(order, words, moved):
    x = noise(1, 20, 23, 4)
    report = ri.identify(x, resized(x, {1: 31, 2: 12})[..., order].transpose(moved))
    assert not report.ok and not report.matches and words in report.reordered.order
    assert report.reordered.resize.convention == "linear, half_pixel coordinates"
    assert ("moved" in report.reordered.order) == (moved[1] == 3)


@pytest.mark.parametrize(("top", "left"), [(4, 21), (0, 35), (7, 3)])
def test_a_crop_after_the_resize_is_measured_and_is_no_match(top, left):
    x = by_pillow(BYTES, (330, 200), 3)
    report = ri.identify(x, by_pillow(x, (106, 72), 2)[top : top + 64, left : left + 64])
    assert not report.ok and not report.matches
    assert f"[{top}:{top + 64}, {left}:{left + 64}, :] of a resize to [72, 106, 3]" in report.notes[-1]


def test_a_grid_that_is_no_whole_crop_is_not_called_one():
    x = noise(1, 2, 60, 60)
    report = ri.identify(x, resized(x, {2: 24, 3: 24}, lambda i, n, m: 2 * i + 6.9))
    assert report.fit[0].offset == pytest.approx(6.9, abs=1e-3) and "crop" not in " ".join(report.notes)


def test_a_scale_on_a_large_ramp_is_not_taken_for_a_crop():
    x = np.arange(150 * 130, dtype="f4").reshape(1, 1, 150, 130)
    assert ri.identify(x, resized(x, {2: 205, 3: 178}, stepped(1.37))).ok


def test_a_long_signal_resized_by_size_is_given_no_scale():
    x = noise(1, 1, 100_000)
    y = ri.emulate("torch", x, size=217_703, mode="linear")
    assert ri.identify(x, y).convention == "linear, half_pixel coordinates"


def test_an_output_that_varies_by_less_than_the_tolerance_gets_no_fit():
    x = 200 * noise(3, 2, 150)
    assert not any(ri.identify(x, noise(5, 2, 4, seed=seed) / 100).fit for seed in range(2))


@pytest.mark.parametrize("seed", range(4))
def test_a_gain_alone_is_given_no_offset(seed):
    x = noise(1, 3, 21, 17, seed=seed)
    (*_, note) = ri.identify(x, 2 * resized(x, {2: 7, 3: 6}, kernel=np.floor)).notes
    assert "about 2 * resized +0." in note
