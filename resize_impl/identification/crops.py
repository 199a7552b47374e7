"""Guess the crop that was taken after a resize of an image that kept its aspect ratio."""

from typing import TypeVar

import numpy as np

from ..plan import Line
from .pair import ResizePair
from .sampling import pick
from .tolerances import FLOAT64_SLACK, TINY

Lines = dict[int, Line]
"""By axis."""
_Lengths = TypeVar("_Lengths", float, np.ndarray)

_POSITIONS = 48
_MOST_CENTRED = 256
_MOST_ZOOM = 2.5
_CENTRES = (0.499999, 0.500001)
"""Libraries round an odd margin either way."""
_TRIALS, _KEPT, _TRIALS_AROUND_EACH = 1500, 8, 40
_SPREADS = (0.04, 0.02, 0.01, 0.005, 0.002, 0.001)


def crop_line(n: _Lengths, length: _Lengths, start: _Lengths) -> tuple[_Lengths, _Lengths]:
    """The line of a resize from `n` to `length`, of which the part from `start` on was kept."""
    step = n / length
    return step, (start + 0.5) * step - 0.5


class CropSearch:
    """A trial is a row: the zoom beyond the least that covers the output, and the crop's centre as two fractions."""

    def __init__(self, pair: ResizePair, axes: list[int]) -> None:
        self._pair, self._axes = pair, axes
        self._n, self._m = (np.array([array.shape[axis] for axis in axes]) for array in (pair.x, pair.y))
        points = np.hstack([pair.points[:, :_POSITIONS], pair.neighbours[:, :_POSITIONS]])
        self._points = pair.where_finite(points)
        self._wanted = pair.values(self._points)

    def centred(self) -> Lines:
        """As image classifiers take it. Libraries round the longer side either way."""
        shortest = self._m[(self._m / self._n).argmax()]
        extras = np.arange(min(shortest // 3 + 2, _MOST_CENTRED))
        lengths = np.add.outer(extras, [0, -0.5 * self._n.min() / self._n.max()]).ravel() + shortest
        return self._lines(np.array([(length / shortest, c, c) for length in lengths for c in _CENTRES]))

    def anywhere(self) -> Lines:
        """Random trials, then ever closer ones around the best. It needs an input as smooth as a photograph."""
        rng = np.random.default_rng(0)
        zooms = _MOST_ZOOM ** rng.random((_TRIALS, 1)) ** 2
        margins = 1 - self._m / (self._n * (self._m / self._n).max() * zooms)
        trials = np.hstack([zooms, 0.5 + margins * rng.uniform(-0.5, 0.5, (_TRIALS, 2))])
        for spread in _SPREADS:
            best = self._ranked(trials)[:_KEPT]
            around = best.repeat(_TRIALS_AROUND_EACH, 0)
            trials = np.vstack([best, around + rng.normal(0, spread, around.shape)])
        return self._lines(trials)

    def _lines(self, trials: np.ndarray) -> Lines:
        slopes, offsets = self._sampling(self._ranked(trials)[:1])
        return {axis: (slopes[0, k].item(), offsets[0, k].item()) for k, axis in enumerate(self._axes)}

    def _sampling(self, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, m = self._n, self._m
        lengths = np.maximum(np.floor(n * (m / n).max() * trials[:, :1] + 0.5 + FLOAT64_SLACK), m)
        return crop_line(n, lengths, np.rint(trials[:, 1:] * lengths - m / 2).clip(0, lengths - m))

    def _ranked(self, trials: np.ndarray) -> np.ndarray:
        """By how well the nearest pixels correlate with the output."""
        slopes, offsets = self._sampling(trials)
        pixels = {
            axis: (slopes[:, k, None] * self._points[axis] + (offsets[:, k, None] + 0.5)).astype(np.intp)
            for k, axis in enumerate(self._axes)
        }
        values = pick(self._pair.finite_x, self._points, pixels).astype(np.float64)
        values -= values.mean(axis=1, keepdims=True)
        correlations = (values @ self._wanted) / (np.linalg.norm(values, axis=1) + TINY)
        return trials[np.argsort(-correlations, kind="stable")]
