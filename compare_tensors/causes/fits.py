"""How two flat arrays of finite values relate: along a line, along some other curve, or not at all."""

import math
from functools import lru_cache

import numpy as np

from compare_tensors.core.grid import thinned

_WAVES = 4  # the slow cosines that a trend is made of


def dot(x: np.ndarray, y: np.ndarray) -> np.float64:
    """Not through BLAS if it is long: on a busy machine BLAS then waits far longer for its threads than this takes."""
    return x.dot(y) if x.size < 10_000 else np.einsum("i,i", x, y)


def rms(values: np.ndarray) -> np.float64:
    """Like all numbers here, numpy's: a division by it raises nothing."""
    return np.sqrt(dot(values, values) / max(1, values.size))


def centred(values: np.ndarray) -> np.ndarray:
    return values - values.sum() / max(1, values.size)


def median(values: np.ndarray) -> float:
    """The upper one, and zero if there is none."""
    return float(np.partition(values, values.size // 2)[values.size // 2]) if values.size else 0.0


def correlation(x: np.ndarray, y: np.ndarray) -> float:
    """NaN if either is constant."""
    x, y = centred(x), centred(y)
    return float(dot(x, y) / np.sqrt(dot(x, x)) / np.sqrt(dot(y, y)))


def unexplained(x: np.ndarray, y: np.ndarray) -> float:
    """The share of the variance of y that no line through x accounts for."""
    linear = correlation(x, y)
    return max(1 - linear * linear, 1e-14) if math.isfinite(linear) else 1.0


def least_squares(basis: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """The coefficients that bring `basis @ coefficients` closest to `targets`; None unless both are finite."""
    return np.linalg.lstsq(basis, targets)[0] if np.isfinite(basis).all() and np.isfinite(targets).all() else None


def scatter(x: np.ndarray, y: np.ndarray) -> float:
    """The share of the variance of y that no continuous function of x accounts for."""
    levels, first, which = np.unique(x, return_index=True, return_inverse=True)
    if levels.size < 32:
        return 1.0
    heights = y[first]
    between = heights[:-2] + (heights[2:] - heights[:-2]) * (levels[1:-1] - levels[:-2]) / (levels[2:] - levels[:-2])
    return float((np.square(y - heights[which]).mean() + np.square(heights[1:-1] - between).mean()) / y.var())


def trend(x: np.ndarray, errors: np.ndarray) -> float:
    """The RMS of the part of the errors that changes slowly with x; zero unless that is much, and no accident."""
    errors = centred(thinned(errors, 512)[np.argsort(thinned(x, 512))])
    if errors.size < 2 * _WAVES:
        return 0.0
    parts = _waves(errors.size) @ errors
    slow = float(dot(parts, parts))
    return math.sqrt(slow / errors.size) if slow > min(0.8, 0.2 + 10 / errors.size) * dot(errors, errors) else 0.0


@lru_cache(maxsize=8)
def _waves(count: int) -> np.ndarray:
    """The first rows of the orthonormal DCT, after the constant."""
    return np.cos(np.outer(np.arange(1, _WAVES + 1), np.arange(0.5, count) * np.pi / count)) * math.sqrt(2 / count)


def all_whole(values: np.ndarray) -> bool:
    return bool((np.rint(values) == values).all())
