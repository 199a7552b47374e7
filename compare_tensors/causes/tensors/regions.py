"""The mismatches fill a region, and a real rest passes: the cause `slice`, unless it is `unwritten` or `border`."""

import math
from collections.abc import Iterator

import numpy as np

from compare_tensors.causes.fits import dot, unexplained
from compare_tensors.causes.tensors.border import border
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Chain
from compare_tensors.causes.tensors.faulty import (
    Counts,
    at_indices,
    fills,
    holds,
    is_no_accident,
    is_plainly_an_image,
    mismatches_by_index,
    spatial_axes,
    stands_out,
)
from compare_tensors.causes.tensors.sample import COLOURS, FEW, ROLES, Sample
from compare_tensors.causes.tensors.unwritten import unwritten_along, unwritten_tail
from compare_tensors.core.grid import by_index
from compare_tensors.core.tensor import Shape
from compare_tensors.results.findings import Cause
from compare_tensors.results.tensor_findings import Affine, SliceContent, TensorFinding, WrongBorder, WrongSlice

_MUCH_LESS = 0.1
_NO_REST = 0.995  # of the values: where more fail, what passes is chance
_THIN = 2  # values; a constant edge that is wider may be a loop that ended early
_MOST_LEFT, _LEAST_FAILED = 0.6, 0.2  # of the failing values after a step, and of all values before it
_FAR_OFF = 0.1  # of a value
_FEW_INDICES, _FEW_SHARE = 16, 0.25  # of an axis; more are a slice only if they are evenly spaced
_FEWEST_IN_AN_INDEX, _EMPTIEST = 4, 0.02  # mismatches, and their share of those in the fullest index
_EXACT = 1e-5  # of the squared error, which a true scale or offset leaves


def regions(chain: Chain) -> Iterator[TensorFinding]:
    case, sample = chain.case, chain.case.sample
    if chain.steps and not _mostly_mended(chain):
        return
    if np.count_nonzero(sample.failing) > _NO_REST * np.count_nonzero(sample.counted):
        return
    yield from unwritten_tail(case)
    if _scattered(sample):
        return
    counts = mismatches_by_index(case)
    if counts is None:
        return
    edges = border(case, counts)
    tail = None if edges and max(map(max, edges.widths)) <= _THIN else unwritten_along(case, counts)
    # One outlier spoils the fit of its whole channel, which then looks like a wrong slice.
    fits_channels = any(isinstance(step.finding, Affine) and step.finding.axes for step in chain.steps)
    is_sure = edges is not None and not _may_be_channels(case.shape, edges)
    if finding := tail or (None if is_sure or fits_channels else _slice(case, counts)) or edges:
        yield finding


def _may_be_channels(shape: Shape, edges: WrongBorder) -> bool:
    """One end of one axis is as much a slice, and is an edge only if the shape says that the axis is spatial."""
    return sum(width > 0 for ends in edges.widths for width in ends) == 1 and not is_plainly_an_image(shape)


def _mostly_mended(chain: Chain) -> bool:
    """Before a region, the steps must have mended values outside it that nothing else would have."""
    sample, before = chain.case.sample, chain.before(-1)
    if Cause.SHIFTED in chain.causes or chain.drops_data:
        return False
    if before.aligned:
        failed = before.sample.failing_share
        if failed <= _LEAST_FAILED or sample.failing_share > _MOST_LEFT * failed:
            return False
    is_curve = Cause.ACTIVATION in chain.causes and sample.is_curve
    return not is_curve and sample.is_telling(chain.bits, ~sample.failing)


def _scattered(sample: Sample) -> bool:
    """Mismatches in the core of the sample, at every index: no region has that form, so no pass is needed."""
    failing = sample.failing
    core = tuple(slice(n // 3, n - n // 3) if n > 3 else slice(None) for n in failing.shape)
    return bool(failing[core].any()) and all(by_index(failing, axis).any(1).all() for axis in range(failing.ndim))


def _narrow_axes(shape: Shape, counts: Counts) -> dict[int, np.ndarray]:
    """The axes on which at most half of the indices are wrong, with those. Height and width yield to others."""
    wrong = {
        axis: found
        for axis, count in enumerate(counts)
        if 2 * len(found := np.flatnonzero(count)) <= len(count) + 1 and len(found) < len(count)
    }
    if len(wrong) > 1 and len(shape) > 3:
        return {axis: found for axis, found in wrong.items() if axis not in spatial_axes(shape)}
    return wrong


def _slice(case: Case, counts: Counts) -> WrongSlice | None:
    shape, sample, wrong = case.shape, case.sample, _narrow_axes(case.shape, counts)
    long = tuple(axis for axis, length in enumerate(shape) if length > 1)
    # A tolerance that suits the largest values of a slice may pass most of them, however wrong they are.
    far_off = np.abs(sample.error) > _FAR_OFF * np.abs(sample.reference)
    thorough = [axis for axis in wrong if far_off[_inside(sample, counts, [axis])].mean() > 0.5]
    if thorough and len(wrong) > 1 and not fills(counts, (thorough[0],), 0.0, long):
        wrong = {thorough[0]: wrong[thorough[0]]}
    if not 0 < len(wrong) <= min(2, len(long) - 1):
        return None
    region = math.prod(len(found) / shape[axis] for axis, found in wrong.items())
    bits = sum(len(found) * math.log2(shape[axis]) for axis, found in wrong.items())
    if not is_no_accident(counts, region, bits) or not (thorough or fills(counts, tuple(wrong), region, long)):
        return None
    if any(_colours_are_swapped(sample, axis, found) for axis, found in wrong.items() if shape[axis] == COLOURS):
        return None
    inside = _inside(sample, counts, list(wrong))
    seen = sum(np.count_nonzero(counts[axis][sample.grid[axis]]) * math.log2(shape[axis]) for axis in wrong)
    if not (all(_few_and_full(counts[axis], wrong[axis]) for axis in wrong) and stands_out(sample, inside, seen)):
        return None
    return WrongSlice(tuple((axis, tuple(wrong[axis].tolist())) for axis in wrong), region, _content(sample, inside))


def _colours_are_swapped(sample: Sample, axis: int, wrong: np.ndarray) -> bool:
    """Green is right under BGR even through a normalisation. Each of the others is then a line of its opposite."""
    if len(wrong) != 2 or sample.shape[axis] != COLOURS:
        return False
    usable = by_index(sample.usable, axis).all(0)
    sides = (by_index(values, axis)[wrong][:, usable] for values in (sample.reference, sample.candidate))
    ours, theirs = (side.argsort(stable=True).argsort().astype(float) for side in sides)  # ranks, which strays spare
    return all(unexplained(ours[i], theirs[1 - i]) < _MUCH_LESS * unexplained(ours[i], theirs[i]) for i in (0, 1))


def _inside(sample: Sample, counts: Counts, axes: list[int]) -> np.ndarray:
    inside = np.ones(sample.shape, bool)
    for axis in axes:
        inside &= at_indices(sample, axis, counts[axis] > 0)
    return inside


def _few_and_full(count: np.ndarray, found: np.ndarray) -> bool:
    """Scattered errors also leave most indices untouched, but they do not fill those that they touch."""
    few = len(found) <= max(_FEW_INDICES, _FEW_SHARE * len(count)) or len(np.unique(np.diff(found))) == 1
    return few and bool(count[found].min() >= max(_FEWEST_IN_AN_INDEX, _EMPTIEST * count.max()))


def _content(sample: Sample, inside: np.ndarray) -> SliceContent | None:
    for role in ROLES:
        values = sample.of(role)[inside & sample.counted]
        if holds(values, float(values[0])).all():
            return SliceContent(role, 0, float(values[0]))
    x, y = sample.reference[inside & sample.usable], sample.candidate[inside & sample.usable]
    if np.count_nonzero(x) >= FEW / 2:
        for scale, offset in ((float(dot(x, y) / dot(x, x)), 0.0), (1.0, float((y - x).mean()))):
            if np.square(scale * x + offset - y).sum() < _EXACT * np.square(x - y).sum():
                return SliceContent("candidate", scale, offset)
    return None
