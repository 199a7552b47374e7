"""The line of source coordinates along which one axis's outputs correlate best with its inputs."""

import numpy as np

from ..plan import Line
from .tolerances import TINY

_FIRST_OUTPUTS, _SPREAD_OUTPUTS = 24, 48
"""The outputs that are looked at: the first ones, and so many spread evenly and again geometrically."""
_AMPLE_ROWS = 8
"""With this many rows of data, half of the first outputs are enough to start from."""
_TRIALS_A_PIXEL, _FEWEST_TRIALS, _MOST_SLOPES, _MOST_OFFSETS = 3, 8, 400, 24
_REACH = 1.5
"""In pixels: how far off a trial may be at its last output."""
_MOVES = np.array([(end - start, start) for start in (-0.4, 0, 0.4) for end in np.linspace(-_REACH, _REACH, 9)])
"""Small changes to a line, in pixels: across its whole run, and at its start."""
_KEPT = 12
_GROWTH = 1.8
_JOINED = 600


def best_line(sources: np.ndarray, outputs: np.ndarray, current: Line) -> Line:
    """Each array holds one line of data a row."""
    search = _LineSearch(sources, outputs)
    count = len(search.indices)
    trials = search.best(np.vstack([[current], search.grown(), search.joined()]), count)
    slope, offset = search.best(search.around(trials, count), count)[0]
    return float(slope), float(offset)


class _LineSearch:
    """Trials are rows of a slope and an offset. They are scored on the first `count` of the output `indices`."""

    def __init__(self, sources: np.ndarray, outputs: np.ndarray) -> None:
        (self._row_count, self._n), self._m = sources.shape, outputs.shape[1]
        sources = sources - sources.mean(axis=1, keepdims=True)
        outputs = np.nan_to_num(outputs, posinf=0, neginf=0)
        outputs = outputs - outputs.mean(axis=1, keepdims=True)
        at_halves = np.repeat(sources, 2, axis=1)[:, :-1]
        at_halves[:, 1::2] = (sources[:, :-1] + sources[:, 1:]) / 2
        self.indices = _indices(self._n, self._m)
        self._products = outputs[:, self.indices].T @ at_halves
        self._energies = (at_halves**2).sum(axis=0) + TINY
        self._to_halves = np.column_stack([2.0 * self.indices, np.full(len(self.indices), 2.0)])
        self._row_starts = np.arange(len(self.indices))[:, None] * at_halves.shape[1]

    def best(self, trials: np.ndarray, count: int) -> np.ndarray:
        at = (self._to_halves[:count] @ trials.T + 0.5).astype(np.intp).clip(0, 2 * self._n - 2)
        products = self._products.take(at + self._row_starts[:count]).sum(axis=0)
        scores = products / np.sqrt(self._energies.take(at).sum(axis=0))
        kept = min(_KEPT, len(scores))
        leading = np.flatnonzero(scores >= np.partition(scores, -kept)[-kept])
        return trials[leading[np.argsort(-scores[leading], kind="stable")[:kept]]]

    def around(self, trials: np.ndarray, count: int) -> np.ndarray:
        moves = _MOVES / (max(self.indices[count - 1], 1), 1)
        return np.vstack([trials, (trials[:, None] + moves).reshape(-1, 2)])

    def grown(self) -> np.ndarray:
        """Lines that grow from the first outputs, where a wrong slope matters least."""
        step = self._n / self._m
        count = min(_FIRST_OUTPUTS if self._row_count < _AMPLE_ROWS else _FIRST_OUTPUTS // 2, len(self.indices))
        steepest = max(2 * step, _REACH)
        slope_count = min(int(_TRIALS_A_PIXEL * steepest * self.indices[count - 1]) + _FEWEST_TRIALS, _MOST_SLOPES)
        offset_count = min(int(_TRIALS_A_PIXEL * step) + _FEWEST_TRIALS, _MOST_OFFSETS)
        slopes, offsets = np.linspace(0, steepest, slope_count)[1:], np.linspace(-_REACH, step + 1, offset_count)
        trials = np.stack(np.meshgrid(slopes, offsets), -1).reshape(-1, 2)
        while count < len(self.indices):
            trials = self.best(trials, count)
            count = max(count + 1, int(np.searchsorted(self.indices, _GROWTH * self.indices[count - 1])))
            trials = self.around(trials, count)
        return trials

    def joined(self) -> np.ndarray:
        """Lines through the best matches of two outputs, which finds a crop."""
        matched = (self._products / np.sqrt(self._energies)).argmax(axis=1) / 2
        first, second = np.random.default_rng(0).integers(len(self.indices), size=(2, _JOINED))
        runs = np.where(first == second, np.inf, self.indices[second] - self.indices[first])
        slopes = (matched[second] - matched[first]) / runs
        return np.column_stack([slopes, matched[first] - slopes * self.indices[first]])[slopes != 0]


def _indices(n: int, m: int) -> np.ndarray:
    stride = max(m // (2 * n), 1)
    start = min(_FIRST_OUTPUTS * stride, m)
    spread = np.concatenate([np.geomspace(start, m, _SPREAD_OUTPUTS) - 1, np.linspace(0, m - 1, _SPREAD_OUTPUTS)])
    return np.unique(np.concatenate([np.arange(0, start, stride), spread.astype(int)]))
