"""Find roughly where each output samples the input, knowing nothing of the convention. `fit` refines the answer."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..convention import Convention
from .crops import Crops, Line, Lines, crop_line
from .evidence import Evidence
from .layouts import changed_axes
from .sampling import Window, resample, window_at

_LONGEST_SEARCHED = 2**15
_LINES = 48
_KEPT = 12
_MOST_AVERAGED = 2**20
_CONCLUSIVE = 0.9
"""The correlation from which a grid is surely close."""
_MOVES = np.array([(end - start, start) for start in (-0.4, 0, 0.4) for end in np.linspace(-1.5, 1.5, 9)])
"""Small changes to a line, in pixels: across its whole run, and at its start."""
_WIDENED = Convention(antialias=True)


_GUESSES: tuple[Callable[[int, int], Line], ...] = (
    lambda n, m: crop_line(n, m, 0),
    lambda n, m: (n / m, 0.0),
    lambda n, m: ((n - 1) / max(m - 1, 1), 0.0),
    lambda n, m: (n / m, n / m / 2),
    lambda n, m: crop_line(m, n, 0),
    lambda n, m: (m / n, 0.0),
    lambda n, m: (n / m - 0.5, (n / m - 0.5) / 2),  # Axon 0.5.0 to 0.6.0.
    lambda n, m: (1.0, 0.0),
    lambda n, m: (1.0, (n - m) // 2),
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


def _windows(evidence: Evidence, lines: Lines, points: np.ndarray, kernel: Convention) -> dict[int, Window]:
    """A wild trial line is given no wider a kernel than a likely one."""
    windows = {}
    for axis, (slope, offset) in lines.items():
        n, m = evidence.x.shape[axis], evidence.y.shape[axis]
        windows[axis] = window_at(kernel, n, min(abs(slope), 1.5 * n / m), slope * points[axis] + offset)
    return windows


def _scored(evidence: Evidence, guesses: list[Lines], *, widened: bool = True) -> RoughGrid:
    """The best of them, under any likely kernel. The widened one is slow, and left out if another is conclusive."""
    points = np.hstack([evidence.points[:, :256], evidence.neighbours[:, :256]])
    with np.errstate(invalid="ignore"):
        detail = np.subtract(*np.split(evidence.values(points), 2))

    def score(lines: Lines, kernel: Convention) -> RoughGrid:
        values = resample(evidence.finite_x, points, _windows(evidence, lines, points, kernel))
        return RoughGrid(lines, correlation(values[: len(detail)] - values[len(detail) :], detail))

    kernels = [Convention(), *[Convention("nearest")] * evidence.copies_values]
    grids = [score(lines, kernel) for lines in guesses for kernel in kernels]
    if widened and max(grid.correlation for grid in grids) < _CONCLUSIVE:
        grids += [score(lines, _WIDENED) for lines in guesses if any(slope > 1.2 for slope, _ in lines.values())]
    return max(grids, key=lambda grid: grid.correlation)


def _best_line(sources: np.ndarray, outputs: np.ndarray, current: Line) -> Line:
    """The line along which `outputs` correlates best with `sources`. Each holds one line of data a row.

    Trial lines grow from the first outputs, where a wrong slope matters least. Others join the best matches of
    two outputs, which finds a crop.
    """
    n, m = sources.shape[1], outputs.shape[1]
    sources = sources - sources.mean(axis=1, keepdims=True)
    outputs = np.nan_to_num(outputs, posinf=0, neginf=0)
    outputs = outputs - outputs.mean(axis=1, keepdims=True)
    halves = np.repeat(sources, 2, axis=1)[:, :-1]
    halves[:, 1::2] = (sources[:, :-1] + sources[:, 1:]) / 2
    step, stride = n / m, max(m // (2 * n), 1)
    spread = np.concatenate([np.geomspace(min(24 * stride, m), m, 48) - 1, np.linspace(0, m - 1, 48)])
    rows = np.unique(np.concatenate([np.arange(m)[: 24 * stride : stride], spread.astype(int)]))
    products, energies = outputs[:, rows].T @ halves, (halves**2).sum(axis=0) + 1e-300
    doubled = np.column_stack([2.0 * rows, np.full(len(rows), 2.0)])  # Takes a line to its places in `halves`.
    row_starts = np.arange(len(rows))[:, None] * halves.shape[1]

    def best(trials: np.ndarray, count: int) -> np.ndarray:
        at = (doubled[:count] @ trials.T + 0.5).astype(np.intp).clip(0, 2 * n - 2)
        scores = products.take(at + row_starts[:count]).sum(axis=0) / np.sqrt(energies.take(at).sum(axis=0))
        kept = np.flatnonzero(scores >= np.partition(scores, -min(_KEPT, len(scores)))[-min(_KEPT, len(scores))])
        return trials[kept[np.argsort(-scores[kept], kind="stable")[:_KEPT]]]

    def around(trials: np.ndarray, count: int) -> np.ndarray:
        moves = _MOVES / (max(rows[count - 1], 1), 1)
        return np.vstack([trials, (trials[:, None] + moves).reshape(-1, 2)])

    count = min(24 if len(sources) < 8 else 12, len(rows))
    steepest = max(2 * step, 1.5)
    slopes = np.linspace(0, steepest, min(int(3 * steepest * rows[count - 1]) + 8, 400))[1:]
    trials = np.stack(np.meshgrid(slopes, np.linspace(-1.5, step + 1, min(int(3 * step) + 8, 24))), -1).reshape(-1, 2)
    while count < len(rows):
        trials = best(trials, count)
        count = max(count + 1, int(np.searchsorted(rows, 1.8 * rows[count - 1])))
        trials = around(trials, count)
    matched = (products / np.sqrt(energies)).argmax(axis=1) / 2
    first, second = np.random.default_rng(0).integers(len(rows), size=(2, 600))
    slopes = (matched[second] - matched[first]) / np.where(first == second, np.inf, rows[second] - rows[first])
    joined = np.column_stack([slopes, matched[first] - slopes * rows[first]])[slopes != 0]
    trials = best(np.vstack([[current], trials, joined]), len(rows))
    slope, offset = best(around(trials, len(rows)), len(rows))[0]
    return float(slope), float(offset)


def _swept(evidence: Evidence, lines: Lines, points: np.ndarray) -> Lines:
    """Each axis's best line in turn, on the data through `points` as the other axes' lines resample it."""
    lines, count = dict(lines), _LINES if evidence.footprint < 64 else _LINES // 3
    for axis in sorted(lines, key=lambda axis: -evidence.y.shape[axis]):
        through = np.unique(np.where(np.arange(len(points))[:, None] == axis, 0, points[:, :count]), axis=1)
        others = _windows(evidence, {a: line for a, line in lines.items() if a != axis}, through, _WIDENED)
        sources = resample(evidence.finite_x, through, others, keep=axis)
        lines[axis] = _best_line(sources, resample(evidence.y, through, {}, keep=axis), lines[axis])
    return lines


def _from_means(evidence: Evidence, lines: Lines) -> Lines:
    """Averaging the other axes away needs no knowledge of them."""
    x, y = evidence.finite_x, evidence.y
    others = [1 if axis in lines else n for axis, n in enumerate(x.shape)]
    count = min(max(_MOST_AVERAGED * math.prod(others) // max(x.size, y.size), 1), _LINES)
    firsts = islice(np.ndindex(*others), count)
    planes = [tuple(slice(None) if axis in lines else i for axis, i in enumerate(first)) for first in firsts]

    def means(array: np.ndarray, kept: int) -> np.ndarray:
        averaged = tuple(k for k, axis in enumerate(sorted(lines)) if axis != kept)
        with np.errstate(invalid="ignore"):
            return np.stack([array[plane].mean(axis=averaged, dtype=np.float64) for plane in planes])

    return {axis: _best_line(means(x, axis), means(y, axis), line) for axis, line in lines.items()}


def _searches(evidence: Evidence, guess: Lines, usual: Lines) -> Iterator[Lines]:
    yield _swept(evidence, _swept(evidence, guess, evidence.points), evidence.points)
    if len(guess) > 1:
        corner = evidence.points.copy()
        corner[list(guess)] %= np.minimum(2, [evidence.y.shape[axis] for axis in guess])[:, None]
        for start in (_swept(evidence, usual, corner), _from_means(evidence, usual)):
            yield _swept(evidence, _swept(evidence, start, evidence.points), evidence.points)


def rough_grids(evidence: Evidence) -> Iterator[RoughGrid]:
    """The best of the common guesses, then what ever wider searches find."""
    shape, output_shape = evidence.x.shape, evidence.y.shape
    axes = [
        a for a in changed_axes(shape, output_shape) or evidence.layout.spatial if (shape[a], output_shape[a]) != (1, 1)
    ]
    if not axes:
        return
    guesses = [{axis: guess(shape[axis], output_shape[axis]) for axis in axes} for guess in _GUESSES]
    best = _scored(evidence, guesses, widened=False)
    for search in (Crops.centred, Crops.anywhere, None) if len(axes) == 2 else (None,):
        if best.correlation < _CONCLUSIVE:
            more = [search(Crops(evidence, axes))] if search else guesses
            best = max(best, _scored(evidence, more), key=lambda grid: grid.correlation)
    yield best
    if max(shape[axis] for axis in axes) <= _LONGEST_SEARCHED:
        yield from (_scored(evidence, [lines]) for lines in _searches(evidence, best.lines, guesses[0]))
