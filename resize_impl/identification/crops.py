"""Guess the crop that was taken after a resize of an image that kept its aspect ratio."""

from typing import Any

import numpy as np

from .evidence import Evidence

Line = tuple[float, float]
Lines = dict[int, Line]
"""The slope and offset of the source coordinate, by axis."""

_POSITIONS = 48
_MOST_CENTRED = 256
_MOST_ZOOM = 2.5
_TRIALS, _KEPT, _OFFSPRING = 1500, 8, 40
_SPREADS = (0.04, 0.02, 0.01, 0.005, 0.002, 0.001)


def crop_line(n: Any, length: Any, start: Any) -> Any:
    """The line of a resize from `n` to `length`, of which the part from `start` on was kept."""
    step = n / length
    return step, (start + 0.5) * step - 0.5


class Crops:
    """A trial is a row: the zoom beyond the least that covers the output, and the crop's centre as two fractions."""

    def __init__(self, evidence: Evidence, axes: list[int]) -> None:
        self._evidence, self._axes = evidence, axes
        self._n, self._m = (np.array([array.shape[axis] for axis in axes]) for array in (evidence.x, evidence.y))
        points = np.hstack([evidence.points[:, :_POSITIONS], evidence.neighbours[:, :_POSITIONS]])
        self._points = points[:, np.isfinite(evidence.values(points))]
        self._wanted = evidence.values(self._points)

    def centred(self) -> Lines:
        """As image classifiers take it. Libraries round the longer side, and an odd margin, either way."""
        shortest = self._m[(self._m / self._n).argmax()]
        extras = np.arange(min(shortest // 3 + 2, _MOST_CENTRED))
        lengths = np.add.outer(extras, [0, -0.5 * self._n.min() / self._n.max()]).ravel() + shortest
        return self._lines(np.array([(length / shortest, c, c) for length in lengths for c in (0.499999, 0.500001)]))

    def anywhere(self) -> Lines:
        """Random trials, then ever closer ones around the best. It needs an input as smooth as a photograph."""
        rng = np.random.default_rng(0)
        zooms = _MOST_ZOOM ** rng.random((_TRIALS, 1)) ** 2
        margins = 1 - self._m / (self._n * (self._m / self._n).max() * zooms)
        trials = np.hstack([zooms, 0.5 + margins * rng.uniform(-0.5, 0.5, (_TRIALS, 2))])
        for spread in _SPREADS:
            best = self._ranked(trials)[:_KEPT]
            trials = np.vstack([best, best.repeat(_OFFSPRING, 0) + rng.normal(0, spread, (_KEPT * _OFFSPRING, 3))])
        return self._lines(trials)

    def _lines(self, trials: np.ndarray) -> Lines:
        slopes, offsets = self._sampling(self._ranked(trials)[:1])
        return {axis: (slopes[0, k].item(), offsets[0, k].item()) for k, axis in enumerate(self._axes)}

    def _sampling(self, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, m = self._n, self._m
        lengths = np.maximum(np.floor(n * (m / n).max() * trials[:, :1] + 0.5 + 1e-9), m)
        return crop_line(n, lengths, np.rint(trials[:, 1:] * lengths - m / 2).clip(0, lengths - m))

    def _ranked(self, trials: np.ndarray) -> np.ndarray:
        """By how well the nearest pixels correlate with the output."""
        slopes, offsets = self._sampling(trials)
        index = list(self._points)
        for k, axis in enumerate(self._axes):
            index[axis] = (slopes[:, k, None] * index[axis] + (offsets[:, k, None] + 0.5)).astype(np.intp)
        values = self._evidence.finite_x[tuple(index)].astype(np.float64)
        values -= values.mean(axis=1, keepdims=True)
        return trials[np.argsort(-(values @ self._wanted) / (np.linalg.norm(values, axis=1) + 1e-300), kind="stable")]
