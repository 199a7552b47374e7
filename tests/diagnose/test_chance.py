"""Unrelated and merely noisy pairs have no verified cause."""

import ml_dtypes
import numpy as np
import pytest

from tests.diagnose.planted import causes, diagnosed, softmax

SHAPES = [
    (), (1,), (2,), (3,), (4,), (5,), (8,), (17,), (64,), (300,), (1, 2), (2, 2), (2, 3), (1, 10), (4, 4), (3, 7),
    (16, 3), (8, 8), (2, 100), (40, 4), (2, 2, 2), (3, 4, 5), (1, 3, 4, 4), (2, 3, 8, 8), (1, 16, 2, 2), (2,) * 6,
]  # fmt: skip
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "wide": lambda rng, shape: np.exp(4 * rng.standard_normal(shape)),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "tiny": lambda rng, shape: rng.standard_normal(shape) * 1e-6,
    "far from zero": lambda rng, shape: rng.uniform(1, 1000) + rng.standard_normal(shape),
    "relu": lambda rng, shape: np.maximum(rng.standard_normal(shape), 0),
    "sparse": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.05),
    "constant": lambda rng, shape: np.full(shape, rng.standard_normal()),
    "constant rows": lambda rng, shape: np.broadcast_to(rng.standard_normal((*shape[:-1], 1)[: len(shape)]), shape),
    "zeros": lambda rng, shape: np.zeros(shape),
    "saturated": lambda rng, shape: np.tanh(20 * rng.standard_normal(shape)),
    "clipped": lambda rng, shape: np.clip(8 * rng.standard_normal(shape), 0, 6),
    "probabilities": lambda rng, shape: softmax(3 * rng.standard_normal(shape), -1 if shape else None),
    "one-hot": lambda rng, shape: softmax(200 * rng.standard_normal(shape), -1 if shape else None),
    "binary": lambda rng, shape: 1.0 * (rng.random(shape) < 0.5),
    "few integers": lambda rng, shape: 1.0 * rng.integers(0, 5, shape),
    "bytes": lambda rng, shape: 1.0 * rng.integers(0, 256, shape),
    "sorted": lambda rng, shape: np.sort(rng.random(shape), -1) if shape else rng.random(shape),
    "masked": lambda rng, shape: np.where(rng.random(shape) < 0.4, -np.inf, rng.standard_normal(shape)),
}
DTYPES = [np.float32] * 5 + [np.float64, np.float16, ml_dtypes.bfloat16, np.int32, np.uint8, bool]
OPTIONS = [{}] * 4 + [
    {"exact": True},
    {"atol": 1e-5},
    {"atol": 1e-2},
    {"atol": 0.3},
    {"rtol": 0.05},
    {"precision": "bf16"},
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def stored(values, dtype):
    with np.errstate(all="ignore"):
        return np.array(values, np.float64).astype(dtype)


def unrelated(rng, shapes=SHAPES):
    shape, kinds, dtype = pick(rng, shapes), list(DISTRIBUTIONS.values()), pick(rng, DTYPES)
    first = pick(rng, kinds)
    second = first if rng.random() < 0.6 else pick(rng, kinds)
    other = shape if rng.random() < 0.8 else pick(rng, [shape[::-1], (int(np.prod(shape)),), pick(rng, shapes)])
    return stored(first(rng, shape), dtype), stored(
        second(rng, other), dtype if rng.random() < 0.8 else pick(rng, DTYPES)
    )


def noisy(rng, shapes=SHAPES):
    shape, dtype = pick(rng, shapes), pick(rng, DTYPES[:-1])
    x = stored(pick(rng, list(DISTRIBUTIONS.values()))(rng, shape), dtype)
    values = x.astype(np.float64)
    error = pick(rng, [rng.standard_normal(shape), rng.laplace(size=shape), rng.standard_t(2, shape)])
    error = error * 10 ** rng.uniform(-4, 0) * (rng.random(shape) < pick(rng, [1, 1, 1, 0.2, 0.02]))
    with np.errstate(all="ignore"):
        y = values * (1 + error) if rng.random() < 0.4 else values + error
        y = stored(np.rint(y), np.int64) if x.dtype.kind in "iu" else stored(y, pick(rng, [dtype, np.float32]))
    return (x, y) if rng.random() < 0.7 else (y, x)


def invented(draw, seeds, shapes=SHAPES):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        reference, candidate = draw(rng, shapes)
        result = diagnosed(reference, candidate, **pick(rng, OPTIONS))
        # Constants of another shape do hold the same values in the same order.
        if causes(result) not in ([], ["reshaped"]):
            yield seed, [finding.summary for finding in result.findings]


@pytest.mark.parametrize("draw", [unrelated, noisy])
def test_thousands_of_small_pairs(draw):
    assert not list(invented(draw, range(1500)))


@pytest.mark.parametrize("draw", [unrelated, noisy])
def test_pairs_larger_than_the_sample(draw):
    assert not list(invented(draw, range(60), [(20000,), (2, 8, 40, 40), (600, 32), (3, 9000)]))
