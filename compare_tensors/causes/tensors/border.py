"""The cause `border`: wrong only at the spatial edges."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from compare_tensors.causes.fits import dot
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.faulty import Counts, fills, is_no_accident, spatial_axes, stands_out
from compare_tensors.causes.tensors.sample import FEW, ROLES
from compare_tensors.causes.tensors.views import both, replaced, window
from compare_tensors.core.stats import passes
from compare_tensors.core.tensor import Box, Shape, extent
from compare_tensors.results.tensor_findings import Margins, WrongBorder

_WIDEST = 0.8  # of the values, which a border may hold
_BITS_PER_AXIS = 4  # what choosing its widths could buy by chance
_MOSTLY, _EXACTLY = 0.3, 1e-4  # of the squared error at the edge, which a ratio leaves
_RAISED = 1.3  # times the most mismatches of any index in the middle
_FAINTEST = 0.25  # of the way from the middle's count to the highest, from where an index belongs to the edge


def border(case: Case, counts: Counts) -> WrongBorder | None:
    shape = case.shape
    for spanned, widths in _frames(shape, counts):
        margins = tuple(widths.get(axis, (0, 0)) for axis in range(len(shape)))
        core = tuple(slice(first, n - last) for (first, last), n in zip(margins, shape, strict=True))
        region = 1 - math.prod(max(0, n) for n in extent(core)) / math.prod(shape)
        if region > _WIDEST or not is_no_accident(counts, region, _BITS_PER_AXIS * len(widths)):
            continue
        if fills(counts, tuple(widths), region, spanned) and _passes_clearly(case, core):
            return WrongBorder(margins, region, *_ratio(case, margins, core))
    return None


def _ratio(case: Case, margins: Margins, core: Box) -> tuple[float | None, bool]:
    """Of the candidate to the reference along the outermost edges, corners aside; and whether it holds exactly."""
    boxes = [
        replaced(core, axis, slice(at, at + 1))
        for axis, ends in enumerate(margins)
        for at, width in zip((0, case.shape[axis] - 1), ends, strict=True)
        if width
    ]
    samples = [case.with_pair(both(case.pair, partial(window, box=box))).draw(()) for box in boxes]
    # The fault may lie in some channels only.
    x, y = (np.concatenate([each.of(role)[each.usable & each.failing] for each in samples]) for role in ROLES[::-1])
    if np.count_nonzero(x) < FEW / 2:
        return None, False
    ratio = float(dot(x, y) / dot(x, x))
    left = np.square(ratio * x - y).sum() / np.square(x - y).sum()
    return (ratio if left < _MOSTLY else None), bool(left < _EXACTLY)


def _frames(shape: Shape, counts: Counts) -> Iterator[tuple[Shape, dict[int, tuple[int, int]]]]:
    """Axes that may be the spatial ones, with the width at each end of those that have an edge."""
    rank, likeliest, edges = len(shape), spatial_axes(shape), [_edges(count) for count in counts]
    others = (tuple(range(first, first + n)) for n in (2, 3) for first in (rank - n, rank - n - 1) if first >= 0)
    for axes in dict.fromkeys([likeliest, *others]):
        widths = {axis: edges[axis] for axis in axes if any(edges[axis])}
        if not widths or (axes != likeliest and 0 in widths and rank > 3):
            continue
        if len(widths) > 1:  # each axis's edges raise the other's middle, which may hide a faint inner row
            for extra in (0, 1, 3):
                yield axes, {axis: (a and a + extra, b and b + extra) for axis, (a, b) in widths.items()}
        elif axes == likeliest or (all(*widths.values()) and shape[min(widths)] >= FEW):
            yield axes, widths


def _passes_clearly(case: Case, core: Box) -> bool:
    sample = case.sample
    if sample.shape != case.shape:
        sample = case.draw(((0,) * len(core), tuple(n - 1 for n in case.shape), *case.mismatches))
    inside = np.zeros(sample.shape, bool)
    for kept, span in zip(np.ix_(*sample.grid), core, strict=True):
        inside |= (kept < span.start) | (kept >= span.stop)
    if (sample.failing & ~inside).any() or not stands_out(sample, inside):
        return False
    return passes(both(case.pair, partial(window, box=core)), case.tolerance)


def _edges(count: np.ndarray) -> tuple[int, int]:
    """How far from each end an axis has clearly more mismatches than in its middle."""
    reach = len(count) // 3
    if len(count) < 4:
        return 0, 0
    middle = count[reach : len(count) - reach]
    raised = count > middle.max() + _FAINTEST * (count.max() - middle.max())
    if count.max() < _RAISED * middle.max():
        return 0, 0
    raised = count > 0 if not middle.any() else raised
    ends = (raised[:reach], raised[::-1][:reach])
    before, after = (int(np.flatnonzero(end).max(initial=-1)) + 1 if end[0] else 0 for end in ends)
    return before, after
