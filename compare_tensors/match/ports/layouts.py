"""The ways in which another side may store the same values: axes in another order, heads split, projections fused."""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from compare_tensors.core.grid import choose_grid, thinned
from compare_tensors.core.tensor import Shape

SAMPLED = 64  # values
MOST_AXES = 5  # that are permuted, not counting those of length one
ROWS_COMPARED = 32
LEAST_ROWS = 4  # with fewer, columns resemble each other by chance, and only a run of them counts
MOST_COLUMN_PAIRS = 2**25


class Layout(NamedTuple):
    """How to bring the other side's values into our order."""

    shape: Shape = (-1,)
    axes: Shape = (0,)
    columns: np.ndarray | None = None

    def apply(self, theirs: np.ndarray, shape: Shape) -> np.ndarray:
        if self.columns is not None:
            return theirs.reshape(-1, theirs.shape[-1])[:, self.columns].reshape(shape)
        return theirs.reshape(self.shape).transpose(self.axes).reshape(shape)


def sampled(size: int) -> np.ndarray:
    """Flat positions."""
    return choose_grid((size,), size=SAMPLED)[0]


@lru_cache(maxsize=1024)
def layouts(ours: Shape, theirs: Shape) -> tuple[list[Layout], np.ndarray]:
    """Each layout, the plain one first, and a row for each: where in our tensor their sampled values then lie."""
    places = sampled(math.prod(theirs))
    found = {places.tobytes(): (Layout(), places)}
    for shape, is_ours in ((_squeezed(ours), True), (_squeezed(theirs), False)):
        for axes in itertools.permutations(range(len(shape))) if 1 < len(shape) <= MOST_AXES else ():
            stored = tuple(shape[axes.index(axis)] for axis in range(len(shape))) if is_ours else shape
            index = np.unravel_index(places, stored)
            moved = np.ravel_multi_index([index[axis] for axis in axes], [stored[axis] for axis in axes])
            found.setdefault(moved.tobytes(), (Layout(stored, axes), moved))
    return [layout for layout, _ in found.values()], np.array([moved for _, moved in found.values()])


def fits(layout: Layout, ours: Shape, theirs: Shape) -> bool:
    """Whether the two shapes alone suggest it."""
    turned = tuple(layout.shape[axis] for axis in layout.axes)
    return layout == Layout() or (layout.shape == _squeezed(theirs) and turned == _squeezed(ours))


def holds_columns(ours: Shape, theirs: Shape) -> bool:
    if not (ours and theirs and ours[-1] <= theirs[-1] and ours[-1] * theirs[-1] <= MOST_COLUMN_PAIRS):
        return False
    return math.prod(ours[:-1]) == math.prod(theirs[:-1])


def columns(ours: np.ndarray, theirs: np.ndarray) -> Layout | None:
    """The nearest of their columns to each of ours, if no two are the same. Fused heads may be in any order."""
    a, b = (thinned(each.reshape(-1, each.shape[-1]), ROWS_COMPARED).astype(np.float64) for each in (ours, theirs))
    if len(a) < LEAST_ROWS:
        runs = np.lib.stride_tricks.sliding_window_view(b[0], a.shape[1])[:, :SAMPLED]
        start = np.abs(runs - a[0, :SAMPLED]).sum(axis=1).argmin()
        return Layout(columns=np.arange(start, start + a.shape[1]))
    half_norms = np.square(b).sum(axis=0) / 2
    nearest = np.concatenate(
        [(part @ b - half_norms).argmax(axis=1) for part in np.array_split(a.T, a.shape[1] // 256 + 1)]
    )
    return Layout(columns=nearest) if len(set(nearest.tolist())) == len(nearest) else None


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)
