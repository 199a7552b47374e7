"""Faults of preprocessing, each through a complication; and what must not be taken for one."""

import numpy as np
import pytest
from PIL import Image

import compare_tensors as ct
from tests.diagnose.planted import MEAN, STD, blocked, causes, diagnosed, fixed, noise, put, smooth

PHOTO = (smooth(3, 60, 80) * 200 + 25 + noise(3, 60, 80) * 5).clip(0, 255).astype("u1").transpose(1, 2, 0)
MAPS = noise(1, 10, 14, 14)


def shrunk(image, width, height):
    return np.asarray(Image.fromarray(image).resize((width, height), Image.BILINEAR))


def normalised(image):
    return np.ascontiguousarray((image.transpose(2, 0, 1) / np.float32(255) - MEAN) / STD)[None]


def flat_put(values, where, value):
    return put(values.ravel(), where, value).reshape(values.shape)


def a_level_off(image):
    return (image + np.random.default_rng(0).integers(-1, 2, image.shape)).clip(0, 255).astype("u1")


FAULTS = {
    "BGR": (lambda image: image[..., ::-1], {"reordered"}),
    "a quarter turn": (np.rot90, {"axis-order", "reordered"}),
    "a crop": (lambda image: image[20:52, 9:41], {"shifted"}),
    "the shorter side": (lambda image: shrunk(image, 61, 46)[3:43, 10:50], {"resized", "shifted"}),
}
COMPLICATIONS = {
    "both normalised": (lambda image: (normalised(PHOTO), normalised(image)), set()),
    "a model's input": (lambda image: (PHOTO, normalised(image)), {"axis-order", "affine"}),
    "a level": (lambda image: (PHOTO, a_level_off(image)), {"rounding"}),
    "zeros": (lambda image: (normalised(PHOTO), flat_put(normalised(image), np.s_[-700:], 0)), {"unwritten"}),
    "NaN": (lambda image: (normalised(PHOTO), flat_put(normalised(image), [5, 1500], np.nan)), {"stray"}),
    "strays": (lambda image: (normalised(PHOTO), flat_put(normalised(image), [5, 1500], 50)), {"stray"}),
}


def test_a_mirrored_crop():
    candidate = normalised(PHOTO[20:52, 9:41][:, ::-1])
    assert set(causes(diagnosed(PHOTO, candidate))) == {"axis-order", "reordered", "shifted", "affine"}


@pytest.mark.parametrize("width", [2, 4])
def test_a_blurred_ramp_was_not_moved(width):
    ramp = np.add.outer(np.arange(40), np.arange(50)).astype("f4")
    padded = np.pad(ramp, (width // 2, width // 2 - 1), "edge")
    blurred = np.lib.stride_tricks.sliding_window_view(padded, (width, width)).mean((2, 3))
    for candidate in (blurred, blurred[2:-1, 2:-1]):
        found = set(causes(diagnosed(ramp, candidate)))
        assert not found & {"shifted", "packed", "resized"} or (len(found) == 1 and candidate.shape != ramp.shape)


def test_errors_beside_a_nan_are_said_to_be_of_the_rest():
    wrong = MAPS + noise(*MAPS.shape, seed=1)
    assert "over finite values" not in str(ct.compare(MAPS, wrong))
    assert "over finite values, largest" in str(ct.compare(MAPS, flat_put(wrong, 5, np.nan)))


@pytest.mark.parametrize("complication", COMPLICATIONS)
@pytest.mark.parametrize("fault", FAULTS)
def test_proved_through(fault, complication):
    (change, named), (sides, also) = FAULTS[fault], COMPLICATIONS[complication]
    reference, candidate = sides(np.ascontiguousarray(change(PHOTO)))
    result = diagnosed(reference, candidate)
    assert named | also <= set(causes(result)) <= named | also | {"affine", "quantized", "rounding"}
    if complication == "a model's input":
        assert diagnosed(*fixed(reference, candidate, result.findings), atol=1e-4).ok


def test_a_turn_is_named_with_its_direction():
    for turns, word in ((1, "turn anticlockwise"), (-1, "turn clockwise")):
        assert word in diagnosed(PHOTO, np.rot90(PHOTO, turns).copy()).findings[1].summary


def test_a_packed_buffer_that_was_read_only_as_far_as_the_tensor_goes():
    candidate = blocked(MAPS, 4).ravel()[: MAPS.size].reshape(MAPS.shape)
    result = diagnosed(MAPS, candidate)
    assert causes(result) == ["packed", "unwritten"]
    reference, unpacked = fixed(MAPS, candidate, result.findings)
    assert np.array_equal(unpacked[:, :8], reference[:, :8])


def test_a_buffer_that_is_only_short():
    assert causes(diagnosed(MAPS, MAPS.ravel()[:1500])) == ["unwritten"]
    assert not causes(diagnosed(MAPS, noise(1500)))


def test_strays_are_listed_and_are_no_cause_alone():
    column = put(put(MAPS, np.s_[..., -1], 0), (0, 3, 5, 6), np.nan)
    *_, strays = findings = diagnosed(MAPS, column).findings
    assert [each.cause for each in findings] == ["border", "stray"] and strays.params["indices"] == [[0, 3, 5, 6]]
    assert not causes(diagnosed(MAPS, put(MAPS, (0, 3, 5, 6), np.nan)))
    assert not causes(diagnosed(MAPS, flat_put(MAPS * 2, np.s_[::19], 50)))


def test_a_border_gives_its_ratio():
    edge = np.r_[2 / 3, np.ones(12), 2 / 3].astype("f4")
    (finding,) = diagnosed(MAPS, MAPS * np.outer(edge, edge)).findings
    assert finding.params["ratio"] == pytest.approx(2 / 3) and "(2/3)" in finding.summary
    (finding,) = diagnosed(MAPS, put(MAPS, np.s_[..., -1], noise(1, 10, 14) * 9)).findings
    assert "ratio" not in finding.params


@pytest.mark.parametrize("shape", [(1, 16, 16, 16), (1, 20, 24, 21), (2, 20, 64), (8, 100)])
def test_a_wrong_last_channel_is_no_border(shape):
    assert causes(diagnosed(noise(*shape), put(noise(*shape), np.s_[..., -1], 1))) == ["slice"]


def test_an_error_that_follows_one_axis():
    x, size = noise(8, 40, 30), np.sin(np.arange(40) / 3)[:, None] ** 4
    assert "follows axis 1" in diagnosed(x, x + (noise(8, 40, 30, seed=1) * size).astype("f4")).pattern
    assert "follows" not in diagnosed(x, x + noise(8, 40, 30, seed=1)).pattern


def test_a_crop_of_channels_is_no_resize():
    for pair in ((np.dstack([PHOTO, PHOTO[..., :1]]), PHOTO), (MAPS[:, :4], MAPS[:, 1:3])):
        assert causes(diagnosed(*pair)) in (["packed"], ["shifted"])


@pytest.mark.parametrize(("curve", "named"), [(np.sin, []), (np.arctan, []), (np.tanh, ["activation"])])
def test_only_tanh_is_tanh(curve, named):
    for size, atol in ((0.1, 1e-3), (0.05, 1e-5)):
        assert causes(diagnosed(MAPS * size, curve(MAPS * size), atol=atol)) == named


def test_a_blur_of_even_width_is_no_shift():
    x = normalised(PHOTO)
    blurred = (x + np.pad(x, [(0, 0)] * 3 + [(1, 0)])[..., :-1]) / 2
    assert "shifted" not in [finding.cause for finding in diagnosed(x, blurred).findings]


def test_an_infinity_that_was_clamped_to_float32_is_no_fp16_overflow():
    clamped = put(MAPS, np.s_[..., 3], np.finfo("f4").min)
    assert "overflow" not in causes(diagnosed(put(MAPS, np.s_[..., 3], -np.inf), clamped))
    with np.errstate(over="ignore"):
        assert "overflow" in causes(diagnosed(clamped, clamped.astype("f2")))


def test_a_border_in_one_channel_is_not_said_to_be_zero_in_all():
    maps = noise(1, 4, 24, 24)
    assert "the wrong values there are zeros" in str(ct.compare(maps, put(maps, np.s_[0, 1, :, -1], 0)))
