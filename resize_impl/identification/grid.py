"""Find roughly where each output samples the input, knowing nothing of the convention. `fit` refines the answer."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..convention import Convention
from ..plan import Line
from .crops import CropSearch, Lines, crop_line
from .layouts import changed_axes
from .line_search import best_line
from .pair import ResizePair
from .sampling import Window, resample, window_at, with_index

_LONGEST_SEARCHED = 2**15
_LINES = 48
_WIDE_FOOTPRINT = 64
_POINTS = 256
_MOST_AVERAGED = 2**20
_CONCLUSIVE = 0.9
"""The correlation from which a grid is surely close."""
_WORTH_WIDENING = 1.2
"""The slope from which antialiasing changes much."""
_STEEPEST_WIDENED = 1.5
"""In steps of the sizes: a wild trial line is given no wider a kernel than a likely one."""
_WIDENED = Convention(antialias=True)


_GUESSES: tuple[Callable[[int, int], Line], ...] = (
    lambda n, m: crop_line(n, m, 0),  # half_pixel
    lambda n, m: (n / m, 0.0),  # asymmetric
    lambda n, m: ((n - 1) / max(m - 1, 1), 0.0),  # align_corners
    lambda n, m: (n / m, n / m / 2),  # tf_half_pixel_for_nn
    lambda n, m: crop_line(m, n, 0),  # half_pixel, with the scale inverted
    lambda n, m: (m / n, 0.0),  # asymmetric, likewise
    lambda n, m: (n / m - 0.5, (n / m - 0.5) / 2),  # Axon 0.5.0 to 0.6.0
    lambda n, m: (1.0, 0.0),  # a crop from the start
    lambda n, m: (1.0, (n - m) // 2),  # a crop from the middle
)


@dataclass(frozen=True)
class RoughGrid:
    lines: Lines
    correlation: float
    """Of the differences between neighbouring outputs, so that two smooth but unrelated tensors score low."""


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    known = np.isfinite(a) & np.isfinite(b)
    a, b = a[known], b[known]
    size = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / size) if size else 0.0


def _windows(pair: ResizePair, lines: Lines, points: np.ndarray, kernel: Convention) -> dict[int, Window]:
    windows = {}
    for axis, (slope, offset) in lines.items():
        n, m = pair.x.shape[axis], pair.y.shape[axis]
        windows[axis] = window_at(kernel, n, min(abs(slope), _STEEPEST_WIDENED * n / m), slope * points[axis] + offset)
    return windows


def _scored(pair: ResizePair, guesses: list[Lines], *, widened: bool = True) -> RoughGrid:
    """The best of them, under any likely kernel. The widened one is slow, and left out if another is conclusive."""
    points = np.hstack([pair.points[:, :_POINTS], pair.neighbours[:, :_POINTS]])
    with np.errstate(invalid="ignore"):
        detail = np.subtract(*np.split(pair.values(points), 2))

    def score(lines: Lines, kernel: Convention) -> RoughGrid:
        values = resample(pair.finite_x, points, _windows(pair, lines, points, kernel))
        return RoughGrid(lines, correlation(values[: len(detail)] - values[len(detail) :], detail))

    kernels = [Convention(), Convention("nearest")] if pair.copies_values else [Convention()]
    grids = [score(lines, kernel) for lines in guesses for kernel in kernels]
    if widened and max(grid.correlation for grid in grids) < _CONCLUSIVE:
        shrinking = [lines for lines in guesses if any(slope > _WORTH_WIDENING for slope, _ in lines.values())]
        grids += [score(lines, _WIDENED) for lines in shrinking]
    return max(grids, key=lambda grid: grid.correlation)


def _swept(pair: ResizePair, lines: Lines, points: np.ndarray) -> Lines:
    """Each axis's best line in turn, on the data through `points` as the other axes' lines resample it."""
    lines = dict(lines)
    count = _LINES if pair.footprint < _WIDE_FOOTPRINT else _LINES // 3
    for axis in sorted(lines, key=lambda axis: -pair.y.shape[axis]):
        through = np.unique(with_index(points[:, :count], axis, 0), axis=1)
        others = _windows(pair, {a: line for a, line in lines.items() if a != axis}, through, _WIDENED)
        sources = resample(pair.finite_x, through, others, keep=axis)
        lines[axis] = best_line(sources, resample(pair.y, through, {}, keep=axis), lines[axis])
    return lines


def _from_means(pair: ResizePair, lines: Lines) -> Lines:
    """Averaging the other axes away needs no knowledge of them."""
    x, y = pair.finite_x, pair.y
    others = [1 if axis in lines else n for axis, n in enumerate(x.shape)]
    count = min(max(_MOST_AVERAGED * math.prod(others) // max(x.size, y.size), 1), _LINES)
    firsts = islice(np.ndindex(*others), count)
    planes = [tuple(slice(None) if axis in lines else i for axis, i in enumerate(first)) for first in firsts]

    def means(array: np.ndarray, kept: int) -> np.ndarray:
        averaged = tuple(k for k, axis in enumerate(sorted(lines)) if axis != kept)
        with np.errstate(invalid="ignore"):
            return np.stack([array[plane].mean(axis=averaged, dtype=np.float64) for plane in planes])

    return {axis: best_line(means(x, axis), means(y, axis), line) for axis, line in lines.items()}


def _searches(pair: ResizePair, guess: Lines, usual: Lines) -> Iterator[Lines]:
    yield _swept(pair, _swept(pair, guess, pair.points), pair.points)
    if len(guess) > 1:
        corner = pair.points.copy()
        corner[list(guess)] %= np.minimum(2, [pair.y.shape[axis] for axis in guess])[:, None]
        for start in (_swept(pair, usual, corner), _from_means(pair, usual)):
            yield _swept(pair, _swept(pair, start, pair.points), pair.points)


def rough_grids(pair: ResizePair) -> Iterator[RoughGrid]:
    """The best of the common guesses, then what ever wider searches find."""
    shape, output_shape = pair.x.shape, pair.y.shape
    resized = changed_axes(shape, output_shape) or pair.layout.spatial
    axes = [axis for axis in resized if pair.lengths[axis] != (1, 1)]
    if not axes:
        return
    guesses = [{axis: guess(shape[axis], output_shape[axis]) for axis in axes} for guess in _GUESSES]
    best = _scored(pair, guesses, widened=False)
    more: list[Callable[[], list[Lines]]] = []
    if len(axes) == 2:
        more = [lambda: [CropSearch(pair, axes).centred()], lambda: [CropSearch(pair, axes).anywhere()]]
    for propose in (*more, lambda: guesses):  # The last is the first again, with the widened kernel too.
        if best.correlation < _CONCLUSIVE:
            best = max(best, _scored(pair, propose()), key=lambda grid: grid.correlation)
    yield best
    if max(shape[axis] for axis in axes) <= _LONGEST_SEARCHED:
        yield from (_scored(pair, [lines]) for lines in _searches(pair, best.lines, guesses[0]))
