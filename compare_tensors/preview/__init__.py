"""A pair of tensors of any size, reduced box by box to what a picture can hold. Nothing here draws."""

import math
from dataclasses import dataclass

from compare_tensors.core.tensor import Pair, Shape, whole
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.preview.layout import PlaneLayout
from compare_tensors.preview.planes import Grid, Plane, read_planes
from compare_tensors.preview.ranks import Ranker
from compare_tensors.preview.shades import ErrorScale, error_scale
from compare_tensors.preview.summary import ErrorSummary, summarise

CLOSE_UP_ROWS = 21  # and twice as many columns
LEAST_PLANE_CELLS = 24 * 24  # fewer planes are better than coarser ones than this


@dataclass(frozen=True)
class Limits:
    cells: int  # over all planes
    side: int  # cells along one axis of a plane
    planes: int


@dataclass(frozen=True)
class Preview:
    layout: PlaneLayout
    planes: tuple[Plane, ...]  # the worst first
    close_up: Plane | None  # each value around the worst, where its plane had to be downsampled
    summary: ErrorSummary
    error_scale: ErrorScale


def preview(pair: Pair, tolerance: Tolerance, limits: Limits, worst_index: Shape | None = None) -> Preview:
    """For two tensors of one shape, which is not empty. Of equal errors, that at `worst_index` counts as the worst."""
    ranker = Ranker(pair, tolerance, worst_index)
    layout = PlaneLayout.of(pair.reference.shape)
    rows, columns = layout.window(whole(layout.shape))
    area = len(rows) * len(columns)
    # The worst plane may take half of the cells, and the others share what it leaves.
    least = min(area, LEAST_PLANE_CELLS)
    alone = min(layout.planes, limits.planes) == 1 or limits.cells < 2 * least
    fine = Grid.over(rows, columns, limits.cells if alone else limits.cells // 2, limits.side)
    spare = limits.cells - math.prod(fine.shape)
    others = 0 if alone else min(layout.planes - 1, limits.planes - 1, spare // least)
    found = summarise(ranker, layout, keep=1 + others)
    planes = read_planes(ranker, layout, found.planes[:1], fine)
    if others:
        coarse = Grid.over(rows, columns, spare // others, limits.side)
        rest = {plane.number: plane for plane in read_planes(ranker, layout, found.planes[1:], coarse)}
        planes += [rest[number] for number in found.planes[1:]]
    close_up, worst = None, planes[0]
    if not fine.exact and worst.errors[worst.worst] != 0:
        side = min(CLOSE_UP_ROWS, math.isqrt(limits.cells) // 4) | 1  # odd, so that it has a middle
        row, column = int(worst.row[worst.worst]), int(worst.column[worst.worst])
        near = _around(row, rows, side), _around(column, columns, 2 * side - 1)
        [close_up] = read_planes(ranker, layout, [worst.number], Grid(*near))
    return Preview(layout, tuple(planes), close_up, found, error_scale(planes))


def _around(centre: int, axis: range, length: int) -> range:
    start = max(0, min(centre - length // 2, len(axis) - length))
    return axis[start : start + length]
