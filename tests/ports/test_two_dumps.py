"""The first bad tensor of two dumps, as a known function of the last good ones. The functions are written out here."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compare_tensors as ct

X = np.random.default_rng(0).standard_normal((2, 12, 64)) * np.linspace(0.05, 0.5, 12)[:, None]
UP, GAIN = np.random.default_rng(1).standard_normal(X.shape), np.linspace(0.5, 1.5, 64)


def slips(reference, candidate, inputs=None, dtype="f4"):
    inputs = {name: each.astype(dtype) for name, each in (inputs or {"x": X}).items()}
    sides = ({**inputs, "y": y.astype(dtype) if y.dtype.kind == "f" else y} for y in (reference, candidate))
    report = ct.compare(*sides)
    assert report.verdict == "differ"
    found = [each["params"] for each in report.to_dict()["tensors"][-1]["findings"] if each["verified"]]
    return {each["slip"]: (each.get("reference"), each.get("candidate")) for each in found if "slip" in each}


def silu(x):
    return x / (1 + np.exp(-x))


def norm(epsilon=1e-5, gain=GAIN, centred=False):
    x = X - X.mean(-1, keepdims=True) * centred
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gain


def rotary(base=1e4, start=0, interleaved=False):
    """Four heads of 16, not split."""
    heads, turned = X.reshape(2, 12, 4, 16), np.empty((2, 12, 4, 16))
    for position in range(12):
        for pair in range(8):
            a, b = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + 8)
            angle = (start + position) / base ** (pair / 8)
            first, second = heads[:, position, :, a], heads[:, position, :, b]
            turned[:, position, :, a] = first * math.cos(angle) - second * math.sin(angle)
            turned[:, position, :, b] = first * math.sin(angle) + second * math.cos(angle)
    return turned.reshape(X.shape)


def test_tanh_gelu():
    x = 4 * X
    exact = x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2
    approximate = x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) / 2
    assert slips(exact, approximate, {"x": x}) == {"activation": ("the exact GELU (erf)", "the tanh GELU")}


def test_swapped_gate():
    assert slips(silu(X) * UP, silu(UP) * X, {"gate": X, "up": UP}).keys() == {"swap"}


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"epsilon": 1e-6}, {"epsilon": (1e-5, 1e-6)}),
        ({"epsilon": 3e-4}, {"epsilon": (1e-5, 3e-4)}),
        ({"gain": 1 + GAIN}, {"norm-gain": ("w", "1 + w")}),
        ({"centred": True}, {"norm": ("RMS", "mean-centred")}),
    ],
)
def test_norms(changed, expected):
    assert slips(norm(), norm(**changed)) == expected


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_rotary_layout(dtype):
    assert slips(rotary(), rotary(interleaved=True), dtype=dtype) == {"rotary-layout": ("halves", "interleaved")}


@settings(max_examples=8)
@given(st.sampled_from([500.0, 1e5, 1e6]), st.integers(1, 40))
def test_rotary_base_and_offset(base, start):
    assert slips(rotary(), rotary(base, start)) == {"rotary-base": (1e4, base), "rotary-offset": (0, start)}


def test_pooling():
    assert slips(X[:, 0], X.mean(1)) == {"pooling": ("the first token (CLS)", "the mean of the tokens")}


@pytest.mark.parametrize("right", [silu(X), norm(), rotary(), X[:, 0]], ids=["activation", "norm", "rotary", "pooling"])
def test_a_lookalike_gets_no_slip(right):
    assert slips(right, right + 0.01 * UP.ravel()[: right.size].reshape(right.shape)) == {}


def test_a_tie_is_not_a_wrong_index():
    scores = {"scores": np.array([[0.5, 2.5, 2.5, 1.5, 0.25], [3.5, 1.5, 1.5, 0.75, 0.5]])}
    top = np.array([[1, 2], [0, 1]])
    assert slips(top, np.array([[2, 1], [0, 2]]), scores).keys() == {"tie"}
    assert slips(top, np.array([[1, 3], [0, 1]]), scores) == {}
    assert slips(top, np.array([[1, 1], [0, 1]]), scores) == {}
