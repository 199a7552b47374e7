import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import resize_impl as ri
from resize_impl.identification.causes import ChannelsMoved
from resize_impl.identification.wording.findings import worded
from tests.identification.by_hand import GRIDS, half_down, inverted, noise, old_axon, resized

X = noise(1, 3, 21, 17)
TWICE, SMALLER = {2: 42, 3: 34}, {2: 9, 3: 7}
BYTES = (X * 256).astype(np.uint8)
KERNELS = {"nearest": half_down, "linear": "linear", "cubic": "cubic"}


def causes(x, y, **stated):
    report = ri.explain(x, y, **stated)
    json.dumps(report.to_dict(), allow_nan=False)
    assert all(finding.verified for finding in report.findings)
    assert not report.ok
    return [finding.cause for finding in report.findings]


def stepped(scale):
    return lambda i, n, m: (i + 0.5) / scale - 0.5


@settings(max_examples=25)
@given(
    lengths=st.lists(st.tuples(st.integers(2, 24), st.integers(2, 24)), min_size=1, max_size=3),
    grid=st.sampled_from(list(GRIDS)),
    mode=st.sampled_from(list(KERNELS)),
    says_mode=st.booleans(),
)
def test_a_right_resize_is_met(lengths, grid, mode, says_mode):
    x = noise(1, 2, *(n for n, _ in lengths))
    y = resized(x, {2 + k: m for k, (_, m) in enumerate(lengths)}, grid, KERNELS[mode])
    report = ri.explain(x, y, coordinate_transformation_mode=grid, mode=mode if says_mode else None)
    assert report.ok and not report.findings
    assert np.abs(report.expected - y).max() <= 1e-4


def test_free_attributes_are_named_and_stated_ones_are_held():
    y = resized(X, SMALLER, kernel="cubic", antialias=True, a=-0.5)
    found = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 0}
    assert ri.explain(X, y).attributes == found
    assert ri.explain(X, y, mode="cubic", free=["antialias", "cubic_coeff_a"]).ok
    assert causes(X, y, mode="cubic", free=["antialias"]) == ["kernel"]
    assert causes(X, y, mode="cubic") == ["kernel", "antialias"]


def test_the_inverted_scale_is_worded_and_measured():
    report = ri.explain(X, resized(X, TWICE, inverted), coordinate_transformation_mode="pytorch_half_pixel")
    (finding,) = report.findings
    assert finding.summary == "the scale is inverted in pytorch_half_pixel: source = 2i + 0.5, should be 0.5i - 0.25"
    assert report.fit[1].coordinates[:2].tolist() == [0.5, 2.5]
    assert report.expected_coordinates[3][:2].tolist() == [-0.25, 0.25]
    assert np.allclose(report.expected, resized(X, TWICE), atol=1e-6)


@pytest.mark.parametrize("mode", KERNELS)
@pytest.mark.parametrize("shape", [(1, 2, 23), (1, 2, 13, 11), (1, 2, 7, 9, 11)])
@pytest.mark.parametrize(
    ("grid", "extra", "cause"),
    [
        (stepped(1 / 1.7), 0, "inverted-scale"),
        ("half_pixel", 0, "scale-from-sizes"),
        ("align_corners", 0, "coordinate-mode"),
        (stepped(1.7), -1, "size-rounding"),
        (stepped(1.7), 1, "size-rounding"),
    ],
)
def test_each_cause_with_each_kernel_and_rank(mode, shape, grid, extra, cause):
    x = noise(*shape)
    lengths = {axis: int(shape[axis] * 1.7) + extra for axis in range(2, len(shape))}
    y = resized(x, lengths, grid, KERNELS[mode])
    assert cause in causes(x, y, mode=mode, scales=[1, 1, *[1.7] * len(lengths)])


@pytest.mark.parametrize(
    ("y", "stated", "expected"),
    [
        (X.repeat(2, 2).repeat(2, 3), {"mode": "linear"}, ["kernel"]),
        (resized(X, TWICE, kernel="cubic", a=-0.5), {"mode": "cubic"}, ["kernel"]),
        (resized(X, SMALLER, antialias=True), {"mode": "linear"}, ["antialias"]),
        (resized(X, SMALLER), {"mode": "linear", "antialias": 1}, ["antialias"]),
        (resized(X, SMALLER, kernel=np.ceil), {"mode": "nearest"}, ["nearest-rule"]),
        (resized(X, {2: 1, 3: 1}), {"coordinate_transformation_mode": "pytorch_half_pixel"}, ["coordinate-mode"]),
        (resized(X, SMALLER, old_axon), {"mode": "linear"}, ["coordinate-mode"]),
        (resized(X, TWICE, "asymmetric", "cubic"), {"mode": "linear"}, ["coordinate-mode", "kernel"]),
        (resized(X, {2: 10, 3: 8}, stepped(0.5)), {"mode": "linear"}, ["scale-from-sizes"]),
        (resized(X, {2: 34, 3: 42}), {"mode": "linear", "sizes": [1, 3, 42, 34]}, ["wrong-layout"]),
        (resized(X, {1: 6, 2: 42}), {"scales": [1, 1, 2, 2]}, ["wrong-layout"]),
        (resized(X, {1: 5, 2: 41}, stepped(2)), {"scales": [1, 1, 2, 2]}, ["wrong-layout", "size-rounding"]),
        (resized(X, TWICE).transpose(0, 2, 3, 1), {"scales": [1, 1, 2, 2]}, ["wrong-layout"]),
        (resized(X.reshape(1, 21, 17, 3), {1: 42, 2: 34}).reshape(1, 3, 42, 34), {}, ["wrong-layout"]),
        (resized(X, {2: 10, 3: 8}, stepped(0.5)), {"scales": [1, 1, 2, 2]}, ["inverted-scale"]),
        (resized(X, TWICE), {"mode": "linear", "opset": 10}, ["coordinate-mode"]),
        (noise(1, 3, 42, 34, seed=1), {"mode": "linear"}, []),
        (resized(X, TWICE) * 1.01, {"mode": "linear"}, []),
    ],
)
def test_causes(y, stated, expected):
    assert causes(X, y, **stated) == expected


def test_a_length_one_short_with_its_step_from_the_sizes():
    x = noise(1, 1, 10, 10)
    found = causes(x, resized(x, {2: 28, 3: 28}), scales=[1, 1, 2.9, 2.9])
    assert found == ["size-rounding", "scale-from-sizes"]


@pytest.mark.parametrize("lengths", [{2: 12, 3: 10, 4: 6}, {2: 8, 3: 12, 4: 10}])
def test_scales_or_sizes_for_channels_last_applied_to_channels_first(lengths):
    x = noise(1, 4, 6, 5, 3)
    assert causes(x, resized(x, lengths), scales=[1, 2, 2, 2, 1]) == ["wrong-layout"]


@pytest.mark.parametrize(("m", "runtime", "other"), [(6, "onnx", "onnxruntime"), (7, "onnxruntime", "onnx")])
def test_a_length_that_depends_on_float_rounding(m, runtime, other):
    x = noise(10)
    y = resized(x, {0: m}, stepped(0.7))
    report = ri.explain(x, y, scales=[0.7])
    assert report.ok and "depends on float rounding" in report.notes[-1]
    assert ri.explain(x, y, scales=[0.7], runtime=runtime).ok
    assert causes(x, y, scales=[0.7], runtime=other) == ["size-rounding"]


def test_ties_are_the_only_cause_given_for_ties():
    x = noise(1, 1, 224)
    y = x[..., np.arange(256) * 7 // 8]
    stated = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert ri.explain(x, y, **stated).ok
    assert causes(x, y, runtime="onnxruntime", **stated) == ["nearest-rule"]


def test_an_axis_that_is_copied_despite_its_scale():
    x = noise(1, 2, 10, 13)
    assert causes(x, resized(x, {3: 26}), mode="linear", scales=[1, 1, 1.05, 2]) == ["scale-from-sizes"]
    y = resized(x, {2: 10, 3: 13}, stepped(1.05), "cubic")
    assert causes(x, y, mode="cubic", scales=[1, 1, 1.05, 1.05], runtime="onnxruntime") == ["scale-from-sizes"]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_rounding_of_bytes(dtype):
    x, sums = BYTES.astype(dtype), resized(BYTES, TWICE)
    assert ri.explain(x, np.rint(sums).astype(dtype), mode="linear").ok
    for y, rule in ((np.floor(sums), "truncate"), (np.floor(sums + 0.5), "half_up")):
        (finding,) = ri.explain(x, y.astype(dtype), mode="linear").findings
        assert (finding.cause, finding.params["actual"]) == ("rounding", rule)
    y = np.floor(resized(BYTES, TWICE, "asymmetric")).astype(dtype)
    assert causes(x, y, mode="linear") == ["coordinate-mode", "rounding"]


def test_wider_integers_dumped_as_floats():
    x = np.floor(X * 1000)
    assert causes(x, np.floor(resized(x, TWICE)), mode="linear") == ["rounding"]


def test_a_crop_with_a_fill_value():
    x = noise(11)
    stated = {"coordinate_transformation_mode": "tf_crop_and_resize", "roi": [0.25, 1.25], "extrapolation_value": 7}
    source = 2.5 + np.arange(9) * 1.25
    y = np.where(source > 10, 7, np.interp(source, np.arange(11), x)).astype(np.float32)
    assert ri.explain(x, y, mode="linear", **stated).ok
    assert causes(x, y, mode="cubic", **stated) == ["kernel"]


def test_a_shape_that_no_cause_gives_is_noted_and_named():
    report = ri.explain(X, resized(X, {2: 63, 3: 51}), scales=[1, 1, 2, 2])
    assert not report.ok and not report.findings and report.matches
    assert report.notes[0] == "The stated resize gives [1, 3, 42, 34], but the output is [1, 3, 63, 51]."


@pytest.mark.parametrize(
    "stated", [{"mode": "lineer"}, {"scales": [2, 2]}, {"free": ["roi"]}, {"runtime": "torch"}, {"axes": [7]}]
)
def test_a_bad_statement_is_refused(stated):
    with pytest.raises(ri.ResizeError):
        ri.explain(X, resized(X, TWICE), **stated)


def test_a_free_kernel_is_not_blamed_for_a_stated_parameter():
    (finding,) = ri.explain(X, resized(X, TWICE, kernel="cubic"), cubic_coeff_a=-0.5).findings
    assert finding.summary == "the kernel is cubic (a = -0.75), should be cubic (a = -0.5)"


def test_one_short_of_the_written_scale_is_listed_when_the_step_is_wrong_too():
    x = noise(1, 2, 10, 10)
    assert causes(x, resized(x, {2: 22, 3: 22}), scales=[1, 1, 2.3, 2.3]) == ["size-rounding", "scale-from-sizes"]


@pytest.mark.parametrize("stated", [{}, {"mode": "linear"}])
def test_a_mask_that_nothing_explains(stated):
    report = ri.explain(noise(1, 1, 12, 12) > 0.5, noise(1, 1, 9, 9, seed=1) > 0.5, **stated)
    assert not report.ok and not report.findings and report.expected.dtype == bool


def test_a_finding_holds_its_departure_as_data_that_can_be_worded_again():
    x = noise(1, 3, 5, 7)
    y = resized(x, {2: 10, 3: 14}).transpose(0, 2, 3, 1)
    (finding,) = ri.explain(x, y, mode="linear", scales=[1, 1, 2, 2]).findings
    assert finding.departure == ChannelsMoved("last", actual=(1, 10, 14, 3), expected=(1, 3, 10, 14))
    assert type(finding.cause) is str and finding.cause == "wrong-layout"
    summary, _ = worded(finding.departure, "; by the model, it should")
    assert summary.endswith("last, [1, 10, 14, 3]; by the model, it should have them first, [1, 3, 10, 14]")


def test_a_report_on_a_measured_grid_can_be_sent_to_another_process():
    report = ri.explain(X, resized(X, {2: 10, 3: 8}, old_axon), mode="linear")
    assert [finding.cause for finding in report.findings] == ["coordinate-mode"]
    assert pickle.loads(pickle.dumps(report)) == report
