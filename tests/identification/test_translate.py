import json

import numpy as np
import pytest
from PIL import Image

import resize_impl as ri
from tests.identification.by_hand import noise, resized

SHAPE = (1, 3, 21, 17)


@pytest.mark.parametrize("to", ri.FRAMEWORKS)
def test_plain_enlarging_exists_everywhere(to):
    translation = ri.translate("torch", SHAPE, to, mode="bilinear", size=[40, 30])
    json.dumps(translation.to_dict(), allow_nan=False)
    assert translation.exact and not translation.reason
    x = noise(*translation.input_shape)
    lengths = {translation.input_shape.index(21): 40, translation.input_shape.index(17): 30}
    assert np.allclose(ri.emulate(to, x, **translation.kwargs), resized(x, lengths), atol=1e-5)


def test_torchs_nearest_is_asymmetric_and_floor():
    assert ri.translate("torch", SHAPE, "onnx", mode="nearest", size=[31, 25]).kwargs == {
        "mode": "nearest",
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
        "sizes": [1, 3, 31, 25],
    }


def test_the_code_moves_axes_and_runs():
    x = noise(1, 1, 21, 17)
    translation = ri.translate("onnx", x.shape, "pillow", mode="linear", sizes=[1, 1, 40, 30])
    pasted = np.asarray(eval(translation.code, {"x": x, "Image": Image}))
    assert np.allclose(pasted, resized(x, {2: 40, 3: 30})[0, 0], atol=1e-5)


def test_a_scale_is_nudged_to_keep_the_length():
    translation = ri.translate("torch", (1, 1, 90, 90), "onnxruntime", mode="bilinear", scale_factor=0.7)
    assert translation.exact
    assert ri.output_shape("onnxruntime", (1, 1, 90, 90), **translation.kwargs) == (1, 1, 62, 62)


def test_a_crop_carries_over_within_onnx():
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "roi": [0.2, 0.1, 0.9, 0.7]}
    assert ri.translate("onnx", (21, 17), "onnxruntime", mode="linear", sizes=[8, 8], **crop).exact


@pytest.mark.parametrize(
    ("shape", "to", "call", "words"),
    [
        ((1, 1, 224, 224), "onnxruntime", {"mode": "nearest", "size": 256}, "ties in nearest"),
        (SHAPE, "tvm", {"mode": "bilinear", "size": 6, "antialias": True}, "torch antialiases"),
        (SHAPE, "jax", {"mode": "bicubic", "size": 40}, "a = -0.75"),
        (SHAPE, "jax", {"mode": "bilinear", "size": 40, "align_corners": True}, "samples at"),
    ],
)
def test_the_closest_comes_with_its_error_and_reason(shape, to, call, words):
    translation = ri.translate("torch", shape, to, **call)
    assert not translation.exact and translation.max_abs > 0.01 and words in translation.reason


def test_bytes_that_are_rounded_differently_are_not_exact():
    translation = ri.translate("pillow", (21, 17, 3), "onnx", dtype="uint8", size=[30, 40], resample="BILINEAR")
    assert (translation.exact, translation.max_abs) == (False, 1) and "round" in translation.reason


@pytest.mark.parametrize(
    ("shape", "to", "words"),
    [
        ((1, 2, 4, 4, 4), "opencv", "no call"),
        ((1, 2, 4), "opncv", "Did you mean"),
        ((1, 1, 9999, 9999), "jax", "probes"),
    ],
)
def test_refusals(shape, to, words):
    with pytest.raises(ri.ResizeError, match=words):
        ri.translate("torch", shape, to, scale_factor=2)


def test_a_plain_call_is_preferred_to_a_quirk_that_equals_it():
    plain = {"mode": "bilinear", "align_corners": False, "scale_factor": 1.5}
    x = noise(1, 1, 37, 37)
    assert ri.translate("onnx", x.shape, "torch", mode="linear", scales=[1, 1, 1.5, 1.5]).kwargs == plain
    y = resized(x, {2: 55, 3: 55}, lambda i, n, m: (i + 0.5) / 1.5 - 0.5)
    assert ri.identify(x, y).matches[0].kwargs == plain


def test_pillow_is_given_float_channels_one_at_a_time():
    x = noise(21, 17, 3)
    code = ri.translate("opencv", x.shape, "pillow", dsize=[30, 40]).code
    assert np.allclose(eval(code, {"x": x, "np": np, "Image": Image}), resized(x, {0: 40, 1: 30}), atol=1e-5)


def test_channels_that_neither_side_resamples_are_not_the_reason():
    translation = ri.translate("pillow", (480, 640, 3), "torch", dtype="uint8", size=[224, 224], resample="BILINEAR")
    assert (translation.exact, translation.max_abs) == (False, 1) and "round the sums" in translation.reason


def test_a_large_batch_needs_no_large_probe():
    found = ri.translate("torch", (4096, 512, 64, 64), "onnxruntime", mode="bilinear", size=(100, 90))
    assert found.exact and found.kwargs["sizes"] == [4096, 512, 100, 90]
