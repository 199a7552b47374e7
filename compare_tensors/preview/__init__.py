"""A pair of tensors of any size, reduced box by box to what a picture can hold. Nothing here draws."""

import math
from dataclasses import dataclass, replace

from compare_tensors.core.tensor import Pair, Shape, whole
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.preview.landmarks import Kind, Landmark
from compare_tensors.preview.layout import PlaneLayout
from compare_tensors.preview.planes import Grid, Plane, read_planes
from compare_tensors.preview.ranks import Ranker
from compare_tensors.preview.shades import ErrorScale, error_scale
from compare_tensors.preview.summary import ErrorSummary, summarise

CLOSE_UP_ROWS = 21  # and twice as many columns
LEAST_PLANE_CELLS = 16 * 16  # fewer planes are better than coarser ones than this
MOST_RANKED_AGAIN = 2**22  # values; along other axes, a larger pair gives just the plane of its first landmark


@dataclass(frozen=True)
class Limits:
    cells: int  # over all planes
    side: int  # cells along one axis of a plane
    planes: int


@dataclass(frozen=True)
class Preview:
    layout: PlaneLayout
    planes: tuple[Plane, ...]  # those of the landmarks, then the worst
    close_ups: dict[Kind, Plane]  # each value around a landmark, where no plane has them
    summary: ErrorSummary
    error_scale: ErrorScale
    ranker: Ranker

    @property
    def landmark(self) -> Landmark | None:
        """What to look at first."""
        return next(iter(self.summary.landmarks), None)

    @property
    def close_up(self) -> Plane | None:
        return self.close_ups.get(self.landmark.kind) if self.landmark else None

    def along(self, layout: PlaneLayout, limits: Limits) -> "Preview":
        """The same pair, with other axes drawn."""
        if math.prod(layout.shape) <= MOST_RANKED_AGAIN or self.landmark is None:
            return _preview(self.ranker, layout, limits)
        known = replace(self.summary, planes=(layout.number(self.landmark.index),), profile=self.summary.profile[:0])
        return _preview(self.ranker, layout, replace(limits, planes=1), known)


def preview(
    pair: Pair,
    tolerance: Tolerance,
    limits: Limits,
    worst_index: Shape | None = None,
    largest_index: Shape | None = None,
) -> Preview:
    """For two tensors of one shape, which is not empty. Of equal errors, that at `worst_index` counts as the worst."""
    return _preview(Ranker(pair, tolerance, worst_index, largest_index), PlaneLayout.of(pair.reference.shape), limits)


def _preview(ranker: Ranker, layout: PlaneLayout, limits: Limits, known: ErrorSummary | None = None) -> Preview:
    rows, columns = layout.window(whole(layout.shape))
    area = len(rows) * len(columns)
    # The first plane may take half of the cells, and the others share what it leaves.
    least = min(area, LEAST_PLANE_CELLS)
    alone = min(layout.planes, limits.planes) == 1 or limits.cells < 2 * least
    fine = Grid.over(rows, columns, limits.cells if alone else limits.cells // 2, limits.side)
    spare = limits.cells - math.prod(fine.shape)
    others = 0 if alone else min(layout.planes - 1, limits.planes - 1, spare // least)
    found = known or summarise(ranker, layout, keep=1 + others)
    planes = read_planes(ranker, layout, found.planes[:1], fine)
    if others:
        coarse = Grid.over(rows, columns, spare // others, limits.side)
        rest = {plane.number: plane for plane in read_planes(ranker, layout, found.planes[1:], coarse)}
        planes += [rest[number] for number in found.planes[1:]]
    exact = {plane.number for plane in planes if plane.grid.exact}
    side = min(CLOSE_UP_ROWS, math.isqrt(limits.cells) // 4) | 1  # odd, so that it has a middle
    close_ups = {}
    for landmark in found.landmarks:
        if (number := layout.number(landmark.index)) not in exact:
            row, column = layout.position(landmark.index)
            near = Grid(_around(row, rows, side), _around(column, columns, 2 * side - 1))
            [close_ups[landmark.kind]] = read_planes(ranker, layout, [number], near)
    return Preview(layout, tuple(planes), close_ups, found, error_scale([*planes, *close_ups.values()]), ranker)


def _around(centre: int, axis: range, length: int) -> range:
    start = max(0, min(centre - length // 2, len(axis) - length))
    return axis[start : start + length]
