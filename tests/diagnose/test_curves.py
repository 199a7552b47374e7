"""A wide tolerance lets a line or a familiar activation pass for some other function; that is no cause."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.diagnose.planted import by_index, causes, diagnosed, noise, sigmoid, smooth, softmax

HALVES = [np.float16, ml_dtypes.bfloat16]
CURVES = {
    "square": np.square,
    "cube": lambda x: x**3,
    "root": np.sqrt,
    "exp": np.exp,
    "log1p": np.log1p,
    "softplus": lambda x: np.logaddexp(x, 0),
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * sigmoid(1.702 * x),
    "arctan": np.arctan,
    "cosine": np.cos,
    "shares of the squares": lambda x: x * x / (x * x).sum(-1, keepdims=True),
}
DATA = {
    "a patch": smooth(8, 8) * 0.3 + 0.4,
    "planes": smooth(3, 12, 12),
    "uniform": np.random.default_rng(0).random((9, 11)),
    "nearly constant": 1.7 + noise(16, 16) / 20,
    "a ramp": np.linspace(0.5, 2, 448).reshape(7, 64) + noise(7, 64) / 100,
}


def stored(x, function, dtype):
    x = x.astype(dtype)
    return x, function(x.astype("f8")).astype(dtype)


@pytest.mark.parametrize("curve", CURVES)
def test_a_curve_is_neither_a_line_nor_an_activation(curve):
    for kind, dtype in itertools.product(DATA, [*HALVES, np.float32]):
        x, y = stored(DATA[kind], CURVES[curve], dtype)
        for result in (diagnosed(x, y), diagnosed(y, x)):
            assert not {"affine", "activation"} & set(causes(result)), (kind, dtype, result.findings)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("shape", [(4, 4), (1, 32), (5, 7), (3, 40, 40)])
def test_a_gelu_is_no_relu(dtype, shape):
    assert not causes(diagnosed(*stored(noise(*shape) * 3, CURVES["gelu"], dtype)))


def test_a_tanh_that_only_brings_an_arctangent_within_the_tolerance_is_no_cause():
    x = noise(200) * np.float32(0.3)
    assert not causes(diagnosed(x, np.arctan(x), atol=0.053))


@pytest.mark.parametrize("seed", range(8))
def test_half_a_pixel_is_no_shift(seed):
    pair = stored(smooth(3, 40, 40, seed=seed), lambda x: (x + np.roll(x, 1, -1)) / 2, np.float16)
    assert "shifted" not in causes(diagnosed(*pair)) + causes(diagnosed(*pair[::-1]))


def test_nor_is_a_blur_whose_wrong_edge_a_shift_would_cut_off():
    x = smooth(20, 20, seed=209) * np.float32(0.1)
    assert not causes(diagnosed(x, (x + np.roll(x, 1, 0)) / 2, atol=0.02))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("cause", "x", "fault"),
    [
        ("affine", DATA["a patch"], lambda x: x * 255),
        ("affine", DATA["uniform"], lambda x: x * 2 - 1),
        ("affine", noise(2, 6, 9, 9), lambda x: x * by_index(x, 1, 0.5, 2) + by_index(x, 1, -1, 1)),
        ("activation", noise(8, 8), np.tanh),
        ("activation", noise(4, 30) * 3, softmax),
    ],
)
def test_a_true_cause_is_still_verified_in_half_precision(cause, x, fault, dtype):
    assert causes(diagnosed(*stored(x, fault, dtype))) == [cause]


def test_a_line_through_a_narrow_range_is_only_a_hint():
    (hint,) = diagnosed(*stored(2 + noise(16, 16) / 50, np.square, np.float16)).findings
    assert (hint.cause, hint.verified) == ("affine", False)
    assert hint.params["scale"] == pytest.approx(4, abs=0.05)  # the slope of x * x at 2


def test_a_nearly_flat_softmax_is_proved_by_how_closely_it_agrees():
    scores = (smooth(3, 17, 10) * 0.05).astype("f4") + np.float32(0.3)
    assert causes(diagnosed(scores, softmax(scores))) == ["activation"]
