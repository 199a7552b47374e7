"""Calls recorded from the real frameworks, whose versions stand in recordings/*.json, and values worked by hand."""

import json
from pathlib import Path

import numpy as np
import pytest

import resize_impl as ri

RECORDINGS = Path(__file__).with_name("recordings")
TOLERANCES = {"opencv": 1e-4, "tensorflow": 5e-5, "onnx": 2e-5}


@pytest.mark.parametrize("framework", ri.FRAMEWORKS)
def test_recorded_calls(framework):
    arrays = np.load(RECORDINGS / f"{framework}.npz")
    for case in json.loads((RECORDINGS / f"{framework}.json").read_text())["cases"]:
        x, y, gy, gx = (arrays.get(f"{case['id']}.{part}") for part in ("x", "y", "gy", "gx"))
        got = ri.emulate(framework, x, **case["kwargs"])
        tolerance = int(framework == "opencv") if y.dtype == np.uint8 else TOLERANCES.get(framework, 1e-5)
        assert (got.dtype, ri.output_shape(framework, x.shape, **case["kwargs"])) == (y.dtype, y.shape), case
        np.testing.assert_allclose(got.astype("f8"), y, atol=tolerance, rtol=0, err_msg=str(case))
        if gy is not None:
            np.testing.assert_allclose(ri.emulate_grad(framework, gy, x.shape, **case["kwargs"]), gx, atol=1e-4)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("floor", "00001111"),
        ("round_prefer_floor", "00011111"),
        ("round_prefer_ceil", "00111111"),
        ("ceil", "01111111"),
    ],
)
def test_two_samples_enlarged_fourfold_separate_the_roundings(rule, expected):
    y = ri.resize([0, 1], scales=[4], coordinate_transformation_mode="asymmetric", nearest_mode=rule)
    assert "".join(map(str, y)) == expected


def test_a_scale_that_keeps_the_length_is_resampled_by_onnx_and_copied_by_onnxruntime():
    x, call = np.array([[0, 6, 12, 18]], np.float32), {"scales": [1, 1.2], "mode": "linear"}
    np.testing.assert_allclose(ri.emulate("onnx", x, **call), [[0, 4.5, 9.5, 14.5]], atol=1e-5)
    np.testing.assert_array_equal(ri.emulate("onnxruntime", x, **call), x)


def test_onnxruntime_leaves_an_axis_of_integers_in_place_where_its_scale_is_one():
    x = np.array([[0, 10], [100, 110]], np.int32)
    call = {"scales": [1, 2], "mode": "linear", "coordinate_transformation_mode": "tf_half_pixel_for_nn", "opset": 11}
    assert ri.emulate("onnxruntime", x, **call).tolist() == [[2, 7, 10, 10], [102, 107, 110, 110]]  # As 1.32.0 gives.


def test_axon_samples_centres_where_onnx_rounds_down():
    x = np.arange(1, 9, dtype=np.float32).reshape(1, 2, 4, 1)
    assert ri.emulate("axon", x, size=(1, 2)).ravel().tolist() == [6, 8]
    assert ri.resize(x, scales=[1, 0.6, 0.6, 1]).ravel().tolist() == [1, 3]


@pytest.mark.parametrize(
    ("framework", "shape", "call", "expected"),
    [
        ("mxnet", (1, 1, 65, 33), {"mode": "odd_scale", "scale_height": 0.5, "scale_width": 0.5}, (1, 1, 33, 17)),
        ("mxnet", (1, 1, 33, 17), {"mode": "odd_scale", "scale_height": 2, "scale_width": 2}, (1, 1, 65, 33)),
        ("mxnet", (1, 1, 3, 3), {"mode": "like", "like": np.zeros((1, 1, 4, 5))}, (1, 1, 4, 5)),
        ("oneflow", (1, 1, 49), {"size": 2}, (1, 1, 2)),
        ("tvm", (1, 2, 3, 4, 5), {"layout": "NDHWC", "scale_d": 2, "scale_h": 2, "scale_w": 3}, (1, 4, 6, 12, 5)),
        ("tensorflow", (10, 20, 3), {"size": (8, 8), "preserve_aspect_ratio": True}, (4, 8, 3)),
        ("torch", (0, 3, 4, 4), {"size": 8}, (0, 3, 8, 8)),
    ],
)
def test_size_rules(framework, shape, call, expected):
    assert ri.emulate(framework, np.zeros(shape, np.float32), **call).shape == expected


def test_a_call_is_spelled_in_its_framework():
    spelled = ri.FRAMEWORKS["opencv"].spell({"dsize": [8, 6], "interpolation": 3})
    assert spelled == "cv2.resize(x, (8, 6), interpolation=cv2.INTER_AREA)"
    spelled = ri.FRAMEWORKS["axon"].spell({"size": [1, 2], "method": "bilinear", "antialias": False})
    assert spelled == "Axon.Layers.resize(x, size: {1, 2}, method: :bilinear, antialias: false)"
