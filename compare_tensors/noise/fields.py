"""Slices that hold another kind of number than the rest: scores or class ids beside pixel coordinates.

The whole tensor's tolerance would excuse any error in them, so each is also held to a tolerance of its own.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from compare_tensors.core.blocks import boxes, map_boxes, sampled_places
from compare_tensors.core.dtypes import wide
from compare_tensors.core.tensor import Box, Pair, Shape, row_major_strides
from compare_tensors.core.tolerance import Precision, Tolerance, under_a_half
from compare_tensors.noise.survey import Survey

LONGEST_AXIS = 128  # the sample would miss most slices of a longer one
FEW = 4  # a slice of fewer values may be small or whole by chance, and has to look like scores or ids
LEAST_SCORE = 0.01
SMALL = 1 / 4  # of the typical size


class Field(NamedTuple):
    """Over the places that are finite on both sides, and zero if there are none."""

    positive: float  # the reference's largest value
    negative: float  # minus its smallest
    error: float
    excess: float  # the largest error that rtol leaves
    fraction: float  # the farthest that either side is from a whole number


def fitted_to_fields(tolerance: Tolerance, pair: Pair, r: Survey, precision: Precision, lost: float) -> Tolerance:
    """The tolerance of the first field that breaks its own; otherwise `tolerance`, which suits the other values.

    `lost` is how far storing the two sides may have moved a small value.
    """
    atol, rtol, basis = tolerance.atol, tolerance.rtol, tolerance.basis
    for axis, indices in _suspects(tolerance, r, precision):
        for index, field in zip(indices, _measured(pair, axis, indices, rtol), strict=True):
            top, where = max(field.positive, field.negative), f"at index {index} of axis {axis}"
            if field.error and not field.fraction and 0 < top * precision.epsilon < 1 and atol + rtol * top > 0.5:
                return Tolerance(*under_a_half(atol, rtol, top), f"{basis}, for the whole numbers {where}")
            own = precision.atol * top + lost
            if own < min(field.excess, atol) and _noise(field, r, precision) < top < SMALL * r.typical:
                return Tolerance(own, rtol, f"{basis}, for the small values {where}")
    return tolerance


def _noise(field: Field, r: Survey, precision: Precision) -> float:
    """Up to this size, a field may be what rounding left of a true zero. That is seldom all of one sign."""
    if field.positive and field.negative:
        return precision.noise * r.ordinary_large
    return precision.fine_noise * r.typical


def _suspects(tolerance: Tolerance, r: Survey, precision: Precision) -> Iterator[tuple[int, list[int]]]:
    """For each axis, the slices whose sampled values are all small or all whole, and are not mostly zeros."""
    if not r.typical or r.values.dtype.kind == "c":
        return
    sizes, usable = r.sampled_sizes
    for axis, length, index in _short_axes(r.tensor.shape):
        index = index if r.counted is None else index[r.counted]
        few = r.tensor.size < FEW * length
        enough = max(1 if few else FEW, r.sizes.size / length / 2)  # a channel that ReLU all but silenced is no field
        kinds = []
        if not few:
            kinds.append(sizes < SMALL * r.typical)
        elif SMALL * r.typical > 1 and r.sizes.size > 0.75 * sizes.size and not (r.values < 0).any():
            kinds.append((sizes > LEAST_SCORE) & (sizes <= 1))  # with signs or a ReLU, it could be small by chance
        if tolerance.atol + tolerance.rtol * float(r.sizes[-1]) > 0.5:
            kinds.append((sizes == np.rint(sizes)) & (sizes * precision.epsilon < (1 / 8 if few else 1)))
        counts = [np.bincount(index[kind & usable], minlength=length) for kind in kinds]
        if any(count[count.argmax()] >= enough for count in counts):
            present = np.bincount(index[usable], minlength=length)
            if indices := np.flatnonzero((present >= enough) & (present == np.max(counts, axis=0))).tolist():
                yield axis, indices


@lru_cache(64)
def _short_axes(shape: Shape) -> list[tuple[int, int, np.ndarray]]:
    """Each axis that may hold fields, its length, and where on it each sampled value lies."""
    return [
        (axis, length, sampled_places(shape) // stride % length)
        for axis, (length, stride) in enumerate(zip(shape, row_major_strides(shape), strict=True))
        if 1 < length <= LONGEST_AXIS
    ]


def _measured(pair: Pair, axis: int, indices: list[int], rtol: float) -> list[Field]:
    wanted = np.array(indices)

    def of(box: Box) -> np.ndarray:
        found = np.zeros((wanted.size, len(Field._fields)))
        inside = (wanted >= box[axis].start) & (wanted < box[axis].stop)
        if not inside.any():
            return found
        chosen = wanted[inside]
        box = (*box[:axis], slice(int(chosen[0]), int(chosen[-1]) + 1), *box[axis + 1 :])
        r, c, *mask = (
            np.moveaxis(side.read(box), axis, 0)[chosen - chosen[0]].reshape(chosen.size, -1)
            for side in (pair.reference, pair.candidate, pair.mask)
            if side is not None
        )
        with np.errstate(all="ignore"):
            r, c = wide(r), wide(c).real
            error = np.abs(c - r)
            counted = np.isfinite(error) & (mask[0] if mask else True)
            fraction = np.maximum(np.abs(r - np.rint(r)), np.abs(c - np.rint(c)))
            for at, values in enumerate((r, -r, error, error - rtol * np.abs(r), fraction)):
                found[inside, at] = (values if counted.all() else np.where(counted, values, 0)).max(axis=1, initial=0)
        return found

    parts = boxes(pair.reference.shape, pair.reference.order, pair.candidate.order)
    return [Field(*row) for row in np.max(list(map_boxes(of, parts)), axis=0).tolist()]
