"""BGR together with another order of axes, on images whose channels are only loosely alike."""

import ml_dtypes
import numpy as np
import pytest

from tests.diagnose.planted import MEAN, STD, causes, diagnosed, fixed, noise, smooth, through

SCALINGS = {"normalised": lambda x: (x / 255 - MEAN) / STD, "unit": lambda x: x / 255, "bytes": lambda x: x}
STORAGES = {"own shape": lambda x, _: x, "raw": np.reshape, "flat": lambda x, _: x.ravel()}


def photograph(seed):
    """Warm colours: red is above blue nearly everywhere, so BGR turns most steps between channels round."""
    planes = np.stack([smooth(64, 64, seed=seed + 10 * channel) for channel in range(3)])
    levels = np.float32([140, 80, 20]).reshape(3, 1, 1)
    return (levels + 90 * planes + 3 * noise(3, 64, 64, seed=seed)).round()[None]


def nhwc(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("bgr", [True, False])
def test_nhwc_is_found_and_bgr_only_where_it_is(bgr, scaling, storage, seed):
    x, y = SCALINGS["normalised"](photograph(seed)), SCALINGS[scaling](photograph(seed))
    y = STORAGES[storage](nhwc(y[:, ::-1] if bgr else y), x.shape)
    result = diagnosed(x, y)
    assert causes(result) == ["axis-order"] + ["reordered"] * bgr + ["affine"] * (scaling != "normalised")
    np.testing.assert_allclose(*fixed(x, y, result.findings), atol=1e-2)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("scale", [1, 255])
def test_the_reference_may_be_the_bgr_nhwc_side(storage, scale):
    y = photograph(0) / 255
    x = STORAGES[storage](nhwc(y[:, ::-1] * scale), y.shape)
    result = diagnosed(x, y)
    assert sorted(causes(result)) == ["affine"] * (scale != 1) + ["axis-order", "reordered"]
    np.testing.assert_allclose(*fixed(x, y, result.findings), rtol=1e-4)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("bgr", [True, False])
def test_a_normalisation_is_found_where_the_reference_hides_its_channels(storage, bgr):
    unit, y = photograph(0) / 255, SCALINGS["normalised"](photograph(0))
    x = STORAGES[storage](nhwc(unit[:, ::-1] if bgr else unit), y.shape)
    result = diagnosed(x, y)
    assert causes(result) == ["axis-order"] + ["reordered"] * bgr + ["affine"]
    assert "ImageNet" in result.findings[-1].summary
    if storage != "own shape":  # there the candidate is flipped, and its statistics with it
        assert "reverse" not in result.findings[-1].summary
    np.testing.assert_allclose(*fixed(x, y, result.findings), atol=1e-4)


@pytest.mark.parametrize("storage", STORAGES)
def test_another_photograph_has_no_cause(storage):
    x = photograph(0)
    assert not causes(diagnosed(x, STORAGES[storage](nhwc(photograph(3)[:, ::-1]), x.shape)))


def test_grey_is_not_called_bgr():
    grey = photograph(0)[:, :1].repeat(3, 1)
    assert causes(diagnosed(SCALINGS["normalised"](grey), nhwc(grey).reshape(grey.shape))) == ["axis-order", "affine"]


def test_bgr_of_a_symmetric_image_needs_no_transpose():
    x = photograph(0) + photograph(0).swapaxes(2, 3)
    assert causes(diagnosed(x, x[:, ::-1].copy())) == ["reordered"]


pixels = np.rint(smooth(1, 3, 60, 70) * 255) / np.float32(255)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("normalised", [pixels * 2 - 1, (pixels - MEAN) / STD])
def test_preprocessing_that_was_then_rounded(normalised, dtype):
    result = diagnosed(pixels, through(normalised, dtype))
    assert causes(result) == ["affine", "precision"]
    assert np.allclose(fixed(pixels, normalised, result.findings[:1])[0], normalised, atol=1e-4)


def test_colours_that_are_lines_of_each_other_are_not_shifted():
    sky = smooth(1, 1, 10, 5) * 0.1 + np.float32([0.2, 0.35, 0.64]).reshape(3, 1, 1)
    cut = np.where(np.arange(150).reshape(sky.shape) < 106, sky / 255, 0)
    assert "shifted" not in causes(diagnosed(sky.astype("f8"), cut))
