"""The small functions that models are made of, and the variants that ports mistake for them. numpy alone."""

import math
from collections.abc import Callable

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]

HALVES, INTERLEAVED = "halves", "interleaved"
RMS, CENTRED = "RMS", "mean-centred"
BASES = (1e2, 5e2, 1e3, 5e3, 1e4, 2e4, 5e4, 1e5, 1.5e5, 5e5, 1e6, 5e6, 1e7)  # of rotary embeddings, to start a fit from
EPSILONS = (0.0, 1e-12, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)

_erf = np.frompyfunc(math.erf, 1, 1)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS: dict[str, Function] = {
    "the exact GELU (erf)": lambda x: x / 2 * (1 + np.asarray(_erf(x / math.sqrt(2)), x.dtype)),
    "the tanh GELU": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "the quick GELU, x * sigmoid(1.702 x)": lambda x: x * _sigmoid(1.702 * x),
    "SiLU": lambda x: x * _sigmoid(x),
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU6": lambda x: np.clip(x, 0, 6),
    "a squared ReLU": lambda x: np.square(np.maximum(x, 0)),
    "a leaky ReLU of slope 0.01": lambda x: np.maximum(x, 0.01 * x),
    "a leaky ReLU of slope 0.1": lambda x: np.maximum(x, 0.1 * x),
    "a leaky ReLU of slope 0.2": lambda x: np.maximum(x, 0.2 * x),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "hard swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
}

# Over the tokens, which are the last axis but one.
POOLINGS: dict[str, Function] = {
    "the first token (CLS)": lambda x: x[..., 0, :],
    "the mean of the tokens": lambda x: x.mean(axis=-2),
    "the last token": lambda x: x[..., -1, :],
    "the maximum of the tokens": lambda x: x.max(axis=-2),
    "the sum of the tokens": lambda x: x.sum(axis=-2),
    "the mean of all tokens but the first": lambda x: x[..., 1:, :].mean(axis=-2),
}


def pools(tokens: tuple[int, ...], pooled: tuple[int, ...]) -> bool:
    if len(tokens) < 2 or tokens[-2] < 2 or pooled[-1:] != tokens[-1:]:
        return False
    return math.prod(pooled) * tokens[-2] == math.prod(tokens)


def _centred(x: np.ndarray) -> np.ndarray:
    return x - x.mean(axis=-1, keepdims=True)


def _power(x: np.ndarray) -> np.ndarray:
    return np.square(x).mean(axis=-1, keepdims=True)


# Along the last axis, before the gain. Each takes the epsilon too.
NORMS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    RMS: lambda x, epsilon: x / np.sqrt(_power(x) + epsilon),
    CENTRED: lambda x, epsilon: _centred(x) / np.sqrt(_power(_centred(x)) + epsilon),
    "mean-centred with the unbiased variance": lambda x, epsilon: (
        _centred(x) / np.sqrt(x.var(axis=-1, keepdims=True, ddof=1) + epsilon)
    ),
}


def as_pairs(x: np.ndarray, layout: str) -> np.ndarray:
    """The pairs that a rotary embedding turns, as complex numbers."""
    first, second = np.split(x, 2, axis=-1) if layout == HALVES else (x[..., 0::2], x[..., 1::2])
    return first + 1j * second


def from_pairs(pairs: np.ndarray, layout: str) -> np.ndarray:
    if layout == HALVES:
        return np.concatenate([pairs.real, pairs.imag], axis=-1)
    return np.stack([pairs.real, pairs.imag], axis=-1).reshape(*pairs.shape[:-1], -1)


def rotated(x: np.ndarray, turns: np.ndarray, layout: str) -> np.ndarray:
    return from_pairs(as_pairs(x, layout) * turns, layout)


def frequencies(base: float, pairs: int) -> np.ndarray:
    return base ** (-np.arange(pairs) / pairs)
