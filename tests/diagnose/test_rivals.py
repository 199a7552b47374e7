"""Pairs that a wrong cause, or a chain of them, would also fit."""

import ml_dtypes
import numpy as np
import pytest

from tests.diagnose.planted import blocked, causes, diagnosed, framed, noise, put, sigmoid, smooth, through

image, maps, small = smooth(1, 3, 40, 48), noise(2, 6, 20, 24), noise(1, 4, 6, 6)
pixels = (image * 255).round() / np.float32(255)
flat = np.random.default_rng(0).integers(140, 150, (3, 30, 30)).astype("f4") / 255
half = image.astype(ml_dtypes.bfloat16)

RIVALS = {
    "nearest is no padding": (small, small.repeat(2, 2).repeat(2, 3), "resized"),
    "nor along one axis": (image, image.repeat(2, 3), "resized"),
    "more channels are no resize": (maps, np.concatenate([maps, noise(*maps.shape, seed=1)], 1), "packed"),
    "nor is a repeated batch": (maps, np.concatenate([maps, maps]), "packed"),
    "one block, by its shape": (small, blocked(small, 4), "packed"),
    "a wide border is no scale for each row": (small, framed(small, 1, small * 0.6), "border"),
    "a smooth bf16 image, transposed": (half, half.transpose(0, 2, 3, 1), "axis-order"),
    "a smooth bf16 image, read as fp16": (half, half.view("f2"), "wrong-dtype"),
}


@pytest.mark.parametrize("name", RIVALS)
def test_the_true_cause_wins(name):
    x, y, cause = RIVALS[name]
    assert causes(diagnosed(x, np.ascontiguousarray(y))) == causes(diagnosed(np.ascontiguousarray(y), x)) == [cause]


@pytest.mark.parametrize(("darkest", "levels"), [(5, 4), (9, 7), (17, 10)])
def test_the_rounding_of_a_dark_patch_is_no_line(darkest, levels):
    dark = np.random.default_rng(0).integers(darkest, darkest + levels, (3, 30, 30)).astype("f4") / 255
    rounded = through(dark, ml_dtypes.bfloat16)
    assert set(causes(diagnosed(dark, rounded)) + causes(diagnosed(rounded, dark))) <= {"precision"}


def test_the_rounding_of_a_flat_patch_is_no_line():
    rounded = through(flat, ml_dtypes.bfloat16)
    assert causes(diagnosed(flat, rounded)) == ["precision"]
    assert "affine" not in causes(diagnosed(rounded, flat))


@pytest.mark.parametrize(
    ("x", "y"), [(pixels, pixels**1.1), (maps, maps / (1 + np.exp(-maps))), (image, np.exp(image))]
)
def test_another_function_is_described_and_not_hinted(x, y):
    for result in (diagnosed(x, y), diagnosed(y, x)):
        assert not result.findings
        assert "a function of the value" in result.pattern


@pytest.mark.parametrize(
    ("x", "y"), [(maps, put(maps, np.s_[0, 1, 2, 3:20:4], 30)), (pixels, pixels + noise(*image.shape) / 300)]
)
def test_outliers_and_noise_on_pixels_get_no_hint_but_a_precision(x, y):
    for result in (diagnosed(x, y), diagnosed(y, x)):
        assert all(each.cause == "precision" and not each.verified for each in result.findings)


def detections():
    """Four rows of pixel coordinates, and one of scores."""
    boxes = np.random.default_rng(1).uniform(5, 640, (1, 4, 8400))
    return np.concatenate([boxes, sigmoid(noise(1, 1, 8400) * 3 - 8)], 1).astype("f4")


@pytest.mark.parametrize(("fault", "dtype"), [(np.log, "f4"), (lambda scores: scores / 2, "f2")])
def test_a_wrong_row_of_scores_is_a_slice(fault, dtype):
    reference = detections()
    (finding,) = diagnosed(reference, put(reference, np.s_[:, 4], fault(reference[:, 4])).astype(dtype)).findings
    assert (finding.cause, finding.verified, finding.params) == ("slice", True, {"axis": 1, "indices": [4]})


def test_bf16_within_one_binade_is_not_called_quantized():
    x = 0.8 + noise(2, 33, 8, 8) / 30
    assert causes(diagnosed(x, through(x * 3, ml_dtypes.bfloat16))) == ["affine", "precision"]
