"""Planes of a pair on a grid of cells. A cell that covers several values holds the worst, so none can hide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.blocks import map_boxes
from compare_tensors.core.tensor import Box
from compare_tensors.preview import ranks
from compare_tensors.preview.layout import PlaneLayout

STRIP_ASPECT = 3  # a plane more elongated than this keeps detail on its short axis, and any other has square cells


@dataclass(frozen=True)
class Grid:
    """The first row and column of each cell; `stop` is where the last one ends."""

    rows: range
    columns: range

    @classmethod
    def over(cls, rows: range, columns: range, cells: int, side: int) -> "Grid":
        """The finest with at most `cells` cells, and at most `side` along either axis."""
        short, long = sorted((len(rows), len(columns)))
        in_proportion = math.isqrt(cells * short // long)
        cells_short = min(short, side, max(in_proportion, math.isqrt(cells) // STRIP_ASPECT, 1))
        step_short = math.ceil(short / cells_short)
        cells_long = min(side, cells // math.ceil(short / step_short))
        step_long = math.ceil(long / cells_long)
        if long <= STRIP_ASPECT * short:
            step_short = step_long = max(step_short, step_long)
        down, across = (step_short, step_long) if len(rows) <= len(columns) else (step_long, step_short)
        return cls(range(rows.start, rows.stop, down), range(columns.start, columns.stop, across))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def cell(self, row: int, column: int) -> tuple[int, int]:
        return (row - self.rows.start) // self.rows.step, (column - self.columns.start) // self.columns.step

    @property
    def exact(self) -> bool:
        """Whether each value has its own cell."""
        return self.rows.step == self.columns.step == 1


@dataclass(frozen=True)
class Plane:
    """Arrays with one element a cell: the value that the cell holds, as stored, and where it lies."""

    number: int
    grid: Grid
    reference: np.ndarray
    candidate: np.ndarray
    ranks: np.ndarray
    row: np.ndarray
    column: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return ranks.error(self.ranks)

    @property
    def failing(self) -> np.ndarray:
        return ranks.status(self.ranks) == ranks.FAILING

    @property
    def masked(self) -> np.ndarray:
        return ranks.status(self.ranks) == ranks.MASKED

    @property
    def worst(self) -> tuple[int, int]:
        """The cell that holds the worst value."""
        return divmod(int(self.ranks.argmax()), len(self.grid.columns))


def read_planes(ranker: ranks.Ranker, layout: PlaneLayout, numbers: Sequence[int], grid: Grid) -> list[Plane]:
    wanted = np.sort(numbers)
    kinds = (ranker.pair.reference.dtype, ranker.pair.candidate.dtype, np.uint64, np.int64, np.int64)
    fields = reference, candidate, best, row, column = [np.zeros((len(wanted), *grid.shape), kind) for kind in kinds]
    row[...], column[...] = np.array(grid.rows)[:, None], grid.columns

    def pool(box: Box) -> tuple[np.ndarray, slice, slice, list[np.ndarray]]:
        touched = layout.numbers(box)
        here = np.flatnonzero(wanted.take(wanted.searchsorted(touched), mode="clip") == touched)
        ranked = ranker.rank(box)
        left, right, found = (layout.stacked(part)[here] for part in (ranked.reference, ranked.candidate, ranked.ranks))
        rows, columns = layout.window(box)
        (down, row_starts), (across, column_starts) = _cells(rows, grid.rows), _cells(columns, grid.columns)
        # With its position in the low bits, the maximum says where it was. Ties go to the first.
        found |= ranks.POSITION - np.arange(found.size, dtype=np.uint64).reshape(found.shape)
        for axis, starts in ((2, column_starts), (1, row_starts)):
            found = found if len(starts) == found.shape[axis] else np.maximum.reduceat(found, starts, axis)
        at = np.unravel_index((~found & ranks.POSITION).view(np.int64), left.shape)
        pooled = [left[at], right[at], found & ~ranks.POSITION, at[1] + rows.start, at[2] + columns.start]
        return np.searchsorted(wanted, touched[here]), down, across, pooled

    for slots, down, across, pooled in map_boxes(pool, _cut_down(ranker.boxes(), layout, wanted, grid)):
        worse = pooled[2] > best[slots, down, across]
        for field, values in zip(fields, pooled, strict=True):
            field[slots, down, across] = np.where(worse, values, field[slots, down, across])
    return [
        Plane(number, grid, reference[slot], candidate[slot], best[slot], row[slot], column[slot])
        for slot, number in enumerate(wanted.tolist())
    ]


def _cut_down(boxes: list[Box], layout: PlaneLayout, wanted: np.ndarray, grid: Grid) -> list[Box]:
    """The part of each box that holds wanted values, if any does."""
    indices = np.array([layout.index(number) for number in wanted.tolist()], np.int64)
    limits = {layout.down: grid.rows, layout.across: grid.columns}
    stack = list(layout.stack)
    found = []
    for box in boxes:
        starts, stops = np.array([[part.start for part in box], [part.stop for part in box]], np.int64)
        inside = indices[((indices >= starts) & (indices < stops))[:, stack].all(axis=1)]
        if not len(inside):
            continue
        cut = tuple(
            slice(max(part.start, limits[axis].start), min(part.stop, limits[axis].stop))
            if axis in limits
            else slice(int(inside[:, axis].min()), int(inside[:, axis].max()) + 1)
            for axis, part in enumerate(box)
        )
        if all(part.start < part.stop for part in cut):
            found.append(cut)
    return found


def _cells(part: range, cells: range) -> tuple[slice, np.ndarray]:
    """The cells that a part of an axis touches, and where each begins within that part."""
    first, last = ((position - cells.start) // cells.step for position in (part[0], part[-1]))
    starts = cells.start + cells.step * np.arange(first, last + 1) - part.start
    return slice(first, last + 1), np.maximum(starts, 0)
