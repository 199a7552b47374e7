"""The mismatches fill a region, and a real rest passes: the cause `slice`, unless it is `unwritten` or `border`."""

import math
from collections.abc import Iterator

import numpy as np

from compare_tensors.causes.fits import dot
from compare_tensors.causes.tensors.border import border
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.faulty import (
    Counts,
    at_indices,
    filler,
    fills,
    holds,
    is_no_accident,
    mismatches_by_index,
    rest_passes,
    spatial_axes,
    stands_out,
)
from compare_tensors.causes.tensors.sample import ROLES, Sample
from compare_tensors.causes.tensors.unwritten import unwritten_along, unwritten_tail
from compare_tensors.core.grid import by_index
from compare_tensors.core.wording import listed, number
from compare_tensors.results.findings import Worded


def regions(case: Case) -> Iterator[Worded]:
    sample = case.sample
    if np.count_nonzero(sample.failing) > 0.995 * np.count_nonzero(sample.counted):
        return
    yield from unwritten_tail(case)
    if _scattered(sample):
        return
    counts = mismatches_by_index(case)
    if counts is None:
        return
    edges = border(case, counts)
    tail = None if edges and edges.params["width"] <= 2 else unwritten_along(case, counts)
    if finding := tail or edges or _slice(case, counts):
        yield finding


def _scattered(sample: Sample) -> bool:
    """Mismatches in the core of the sample, at every index: no region has that form, so no pass is needed."""
    failing = sample.failing
    core = tuple(slice(n // 3, n - n // 3) if n > 3 else slice(None) for n in failing.shape)
    return bool(failing[core].any()) and all(by_index(failing, axis).any(1).all() for axis in range(failing.ndim))


def _slice(case: Case, counts: Counts) -> Worded | None:
    shape, sample = case.shape, case.sample
    wrong = {
        axis: found
        for axis, count in enumerate(counts)
        if 2 * len(found := np.flatnonzero(count)) <= len(count) + 1 and len(found) < len(count)
    }
    long = tuple(axis for axis, length in enumerate(shape) if length > 1)
    if len(wrong) > 1 and len(shape) > 3:
        wrong = {axis: found for axis, found in wrong.items() if axis not in spatial_axes(shape)}
    # A tolerance that suits the largest values of a slice may pass most of them, however wrong they are.
    far_off = np.abs(sample.error) > 0.1 * np.abs(sample.reference)
    thorough = [axis for axis in wrong if far_off[_inside(sample, counts, [axis])].mean() > 0.5]
    if thorough and len(wrong) > 1 and not fills(counts, (thorough[0],), 0.0, long):
        wrong = {thorough[0]: wrong[thorough[0]]}
    if not wrong or len(wrong) > 2 or len(wrong) == len(long):
        return None
    region = math.prod(len(found) / shape[axis] for axis, found in wrong.items())
    bits = sum(len(found) * math.log2(shape[axis]) for axis, found in wrong.items())
    if not is_no_accident(counts, region, bits) or not (thorough or fills(counts, tuple(wrong), region, long)):
        return None
    inside = _inside(sample, counts, list(wrong))
    seen = sum(np.count_nonzero(counts[axis][sample.grid[axis]]) * math.log2(shape[axis]) for axis in wrong)
    if not (all(_few_and_full(counts[axis], wrong[axis]) for axis in wrong) and stands_out(sample, inside, seen)):
        return None
    params, *more = ({"axis": axis, "indices": found[:4096].tolist()} for axis, found in wrong.items())
    places = (
        f"{'index' if len(found) == 1 else 'indices'} {listed(list(map(str, found[:4096].tolist())), 8)} of axis {axis}"
        for axis, found in wrong.items()
    )
    summary = f"The values are wrong only at {' and '.join(places)}{_what_is_there(sample, inside)}."
    return Worded("slice", summary, params | ({"within": more[0]} if more else {}), rest_passes(region))


def _inside(sample: Sample, counts: Counts, axes: list[int]) -> np.ndarray:
    inside = np.ones(sample.shape, bool)
    for axis in axes:
        inside &= at_indices(sample, axis, counts[axis] > 0)
    return inside


def _few_and_full(count: np.ndarray, found: np.ndarray) -> bool:
    """Scattered errors also leave most indices untouched, but they do not fill those that they touch."""
    few = len(found) <= max(16, len(count) // 4) or len(np.unique(np.diff(found))) == 1
    return few and bool(count[found].min() >= max(4, 0.02 * count.max()))


def _what_is_there(sample: Sample, inside: np.ndarray) -> str:
    for role in ROLES:
        values = sample.of(role)[inside & sample.counted]
        if holds(values, float(values[0])).all():
            return f", where the {role} holds {filler(float(values[0]))}"
    x, y = sample.reference[inside & sample.usable], sample.candidate[inside & sample.usable]
    if np.count_nonzero(x) >= 8:
        scale, offset = float(dot(x, y) / dot(x, x)), float((y - x).mean())
        for fitted, words in ((scale * x, f"times {number(scale, 4)}"), (x + offset, f"offset by {number(offset, 4)}")):
            if np.square(fitted - y).sum() < 1e-5 * np.square(x - y).sum():
                return f", where the candidate is the reference {words}"
    return ""
