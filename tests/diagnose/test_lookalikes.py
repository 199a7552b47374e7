"""For each cause, pairs that resemble it and must not be given it; and what is said instead."""

import ml_dtypes
import numpy as np
import pytest

from tests.diagnose.planted import (
    blocked,
    causes,
    diagnosed,
    framed,
    lattice,
    moved,
    noise,
    put,
    sigmoid,
    smooth,
    softmax,
    sparse,
    through,
)

rng = np.random.default_rng(1)
maps, other, logits = noise(2, 6, 20, 24), noise(2, 6, 20, 24, seed=1), noise(4, 100) * 3
image, integers = smooth(1, 3, 40, 48), rng.integers(0, 200, (40, 48))
bf16, one_hot = through(maps, ml_dtypes.bfloat16), np.eye(50, dtype="f4")
planes = np.broadcast_to(noise(1, 6, 1, 1), maps.shape)
loud = maps * np.float32([1, 1, 300, 1, 1, 1]).reshape(6, 1, 1)

LOOKALIKES = {
    "reshaped: as many other values": (maps, other.reshape(2, -1)),
    "axis-order: only the shape is transposed": (maps, other.transpose(0, 2, 3, 1)),
    "axis-order: nearly symmetric": (
        symmetric := maps[0, 0, :, :20] + maps[0, 0, :, :20].T,
        symmetric + other[0, 0, :, :20] / 50,
    ),
    "reordered: two large draws have the same quantiles": (
        u := rng.random(400_000, "f4"),
        np.sort(rng.random(u.size, "f4")),
    ),
    "reordered: another class": (one_hot[3], one_hot[46]),
    "reordered: the same counts": (bits := rng.random(300) < 0.5, rng.permutation(bits)),
    "shifted: half a pixel": (image, (image + np.roll(image, 1, 3)) / 2),
    "shifted: the next class": (one_hot[3], one_hot[4]),
    "shifted: and noisy": (maps, moved(maps, 2, 1) + other / 20),
    "packed: only the size fits": (maps, blocked(other, 4).ravel()),
    "affine: two values": (np.float32([1, 2]), np.float32([0.37, 5.1])),
    "affine: two constants": (np.ones(500, "f4"), np.full(500, 0.3, "f4")),
    "affine: a constant for each channel": (planes, np.broadcast_to(noise(1, 6, 1, 1, seed=2), maps.shape)),
    "affine: one value in each row": (one_hot * noise(50, 1), one_hot * noise(50, 1, seed=1)),
    "affine: with noise": (maps, maps * 2 + other / 4),
    "affine: times zero": (maps, maps * 0),
    "activation: other probabilities": (logits, softmax(noise(4, 100, seed=1))),
    "activation: all flat under a loose tolerance": (
        noise(4, 5000) / 9,
        softmax(noise(4, 5000, seed=1) / 9),
        {"atol": 1e-3},
    ),
    "activation: only the signs agree": (maps * 1e3 + np.sign(maps) * 99, sigmoid(np.sign(maps) * (4 + other))),
    "activation: nothing survives a ReLU": (-np.abs(maps), maps * 0),
    "activation: one outlier is lower": (
        maps,
        put(maps, np.unravel_index(maps.argmax(), maps.shape), maps.max() - 0.05),
    ),
    "activation: one-hot rows have the norm one": (one_hot * (2 + noise(50, 1) / 9), one_hot),
    "activation: noise at a bound": (
        sparse(400),
        put(sparse(400), np.flatnonzero(sparse(400) == 0)[20:300:70], -1 - noise(4) ** 2),
    ),
    "precision: many steps away": (maps, through(maps + other / 20, ml_dtypes.bfloat16)),
    "precision: noise on bf16 values": (bf16, bf16 * (1 + other * 5e-4), {"rtol": 1e-5}),
    "precision: errors of that size": (maps, maps * (1 + rng.uniform(-4e-3, 4e-3, maps.shape).astype("f4"))),
    "overflow: infinite at small values too": (maps * 3e4, put(through(maps * 3e4, "f2"), np.s_[0, 0, 0], np.inf)),
    "overflow: a NaN at the largest value": (maps * 100, np.where(maps == maps.max(), np.nan, maps * 100)),
    "quantized: of other values": (maps, lattice(other)),
    "quantized: noise on integers": (integers.astype("f4"), (integers + noise(40, 48) / 8).astype("f4")),
    "quantized: any bit is within a step": (rng.random(999, "f4"), (rng.random(999) < 0.5).astype("f4")),
    "rounding: off by one either way": (integers, integers + rng.integers(-1, 2, integers.shape)),
    "rounding: a few are lower": (integers, integers - (rng.random(integers.shape) < 0.03)),
    "rounding: a mask lost some": (bits, bits & (rng.random(300) < 0.5)),
    "wrong-dtype: other integers": (
        integers.astype("i4"),
        rng.permutation(integers.ravel()).reshape(40, 48).astype("i4").view("f4"),
    ),
    "wrong-dtype: other bytes": (maps, other.byteswap()),
    "unwritten: wrong before the zeros too": (maps, put(maps + other / 9, 1, 0)),
    "unwritten: next to nothing is right": (maps, put(maps.ravel(), np.s_[3:], 0).reshape(maps.shape)),
    "unwritten: only zeros agree": (put(maps, 0, 0), maps * 0),
    "border: one value on an edge": (maps, put(maps, (0, 1, 0, 5), 9)),
    "border: and the middle": (maps, put(framed(maps, 1, other), np.s_[0, 1, 8:11, 8:11], 9)),
    "border: nothing inside": (framed(maps * 0, 1, maps), framed(maps * 0, 1, other)),
    "slice: a blob in one channel": (maps, put(maps, np.s_[0, 1, 5:8, 5:8], other[0, 0, :3, :3])),
    "slice: the rest is empty": (put(maps * 0, np.s_[:, 2], maps[:, 2]), put(maps * 0, np.s_[:, 2], other[:, 2])),
    "slice: noise fails where values are largest": (loud, loud * (1 + other / 1000), {"atol": 0.05}),
    "resized: another picture": (image, smooth(1, 3, 20, 24, seed=3)),
    "resized: a flat one": (image * 0 + 1, np.ones((1, 3, 20, 24), "f4")),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_no_cause(name):
    reference, candidate, *options = LOOKALIKES[name]
    for pair in ((reference, candidate), (candidate, reference)):
        result = diagnosed(*pair, **(options[0] if options else {}))
        assert result.verdict == "differ"
        assert not causes(result), result.findings


def test_a_hint_says_how_much_it_explains():
    (hint,) = diagnosed(maps, maps * 2 + other / 4).findings
    assert (hint.cause, hint.verified) == ("affine", False)
    assert hint.params["scale"] == pytest.approx(2, abs=0.02)
    # The squared error was 1 + 1/16; dividing by two leaves 1/64.
    assert hint.params["explained"] == pytest.approx(1 - (1 / 64) / (1 + 1 / 16), abs=0.005)
    assert "99%" in hint.evidence or "98%" in hint.evidence


@pytest.mark.parametrize(
    ("cause", "reference", "candidate"),
    [
        ("axis-order", maps, (maps + other / 20).transpose(0, 2, 3, 1)),
        ("activation", logits, softmax(logits + noise(4, 100, seed=1) / 20)),
        ("precision", maps, through(maps + other / 20, ml_dtypes.bfloat16)),
        ("quantized", maps, lattice(maps + other / 10)),
        ("slice", maps, put(maps + other / 100, np.s_[:, 2], other[:, 2])),
        ("reordered", logits[0], rng.permutation(logits[0])),
    ],
)
def test_hints(cause, reference, candidate):
    (hint,) = diagnosed(reference, candidate).findings
    assert (hint.cause, hint.verified) == (cause, False)
    assert 0 < hint.params["explained"] <= 1


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (maps + other / 20, ["dense", "unbiased", "independent of the value"]),
        (maps + other / 20 + 0.02, ["biased (the candidate is 0.0", "higher"]),
        (maps * (1 + other / 20), ["proportional to the value"]),
        (maps + other * np.linspace(0, 0.1, 24, dtype="f4"), ["growing along axis 3"]),
        (maps + (other > 2), ["sparse"]),
        (other, ["unrelated"]),
        (np.where(other > 3, np.nan, maps), ["NaN or infinite"]),
        (maps * 0, ["nothing but 0"]),
    ],
)
def test_the_error_is_described(candidate, words):
    result = diagnosed(maps, candidate)
    assert not causes(result)
    assert all(word in result.pattern for word in words), result.pattern


def test_plain_noise_gets_no_hint_but_the_precision_that_could_leave_it():
    (hint,) = diagnosed(maps, maps + other / 20).findings
    assert (hint.cause, hint.verified, hint.params) == ("precision", False, {"format": "bf16", "drift": True})
    assert not diagnosed(maps, maps + other / 5).findings
    assert not diagnosed(maps, other).findings
