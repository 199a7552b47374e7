"""What the regions share: where the mismatches lie, and whether a region stands out from the rest."""

import math

import numpy as np

from compare_tensors.causes.fits import rms
from compare_tensors.causes.proof import LEAST_BITS
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.sample import Sample
from compare_tensors.causes.tensors.views import BUDGET, replaced
from compare_tensors.core.blocks import boxes, map_boxes
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.core.tensor import Box, Shape, extent

Counts = list[np.ndarray]  # for each axis, the mismatches at each index

_LONGEST = 1 << 22  # axis along which mismatches are counted
# The longer side of an image over the shorter:
_ABOUT_SQUARE = 2
_LONGEST_IMAGE = 8  # beyond this it is a sequence
_CLEARLY = 1.3  # by which one choice of axes must be squarer than another
_STANDS_OUT = 5  # times the error of the rest
_SPARSE = 0.02  # of a region's values


def mismatches_by_index(case: Case) -> list[np.ndarray] | None:
    pair, tolerance, bounds = case.pair, case.tolerance, case.stats.bounds
    if bounds is None or case.stats.mismatched < 4 or max(case.shape) > _LONGEST:
        return None
    dtype = working_dtype(pair.reference.dtype, pair.candidate.dtype)

    def counts_in(box: Box) -> list[np.ndarray]:
        reference, candidate = pair.reference.read(box), pair.candidate.read(box)
        with np.errstate(all="ignore"):
            if tolerance.atol or tolerance.rtol:
                r, c = reference.astype(dtype, copy=False), candidate.astype(dtype, copy=False)
                error = np.abs(c - r)
                wrong = error > tolerance.atol + tolerance.rtol * np.abs(r)
            if not (tolerance.atol or tolerance.rtol) or not np.isfinite(error.max()):
                wrong = ~tolerance.allows(reference, candidate)
        left = (wrong if pair.mask is None else wrong & pair.mask.read(box)).view(np.uint8)
        counts = []
        for length in extent(box):
            left = left.reshape(length, -1)
            counts.append(left.sum(1, np.int32))
            left = left.sum(0, np.int32) if length > 1 else left[0]
        return counts

    totals = [np.zeros(length, np.int64) for length in case.shape]
    lengths = [last - first + 1 for first, last in bounds]
    parts = [
        tuple(slice(part.start + first, part.stop + first) for part, (first, _) in zip(box, bounds, strict=True))
        for box in boxes(lengths, pair.reference.order, pair.candidate.order, budget=BUDGET)
    ]
    for box, counts in zip(parts, map_boxes(counts_in, parts), strict=True):
        for total, part, count in zip(totals, box, counts, strict=True):
            total[part] += count
    return totals


def stands_out(sample: Sample, inside: np.ndarray, bits: float = 0.0) -> bool:
    """The rest must hold real data, and be right by a margin: noise also fails first where the values are largest."""
    if not sample.is_telling(bits, ~inside) or (sample.novel & ~inside).sum() < 4:
        return False
    if (sample.failing & inside & ~sample.usable).any():
        return True
    rounding = (sample.grain("reference") + sample.grain("candidate")) / 2
    errors, sizes = (np.abs(sample.flat(sample.error)) - rounding).clip(0), np.abs(sample.flat(sample.reference))
    there = sample.flat(np.broadcast_to(inside, sample.shape))
    if there.all() or not there.any():
        return False
    inner, outer = rms(errors[there]), rms(errors[~there])
    return bool(
        inner > _STANDS_OUT * outer and inner * sizes[~there].mean() >= _STANDS_OUT * outer * sizes[there].mean()
    )


def at_indices(sample: Sample, axis: int, flags: np.ndarray) -> np.ndarray:
    return flags[sample.grid[axis]].reshape(replaced((1,) * len(sample.grid), axis, -1))


def holds(values: np.ndarray, value: float) -> np.ndarray:
    return np.isnan(values) if math.isnan(value) else values == value


def spatial_axes(shape: Shape) -> Shape:
    """The axes that look like height and width, whether the channels come first or last."""
    rank = len(shape)
    if rank <= 2:
        return tuple(range(rank)) if max(shape) <= _ABOUT_SQUARE * min(shape) and min(shape) >= 12 else (rank - 1,)
    count = 3 if rank == 5 else 2
    first, last = tuple(range(rank - count, rank)), tuple(range(rank - count - 1, rank - 1))

    if_first, if_last = _unevenness(shape, first), _unevenness(shape, last)
    is_image = min(shape[axis] for axis in last) >= (8 if rank == 3 else 2)
    if is_image and if_last * (_CLEARLY if if_last > 1 else 1) < if_first:
        return last
    return first if if_first <= _LONGEST_IMAGE else (max(first, key=shape.__getitem__),)


def is_plainly_an_image(shape: Shape) -> bool:
    """Its spatial axes are about square, and no other choice of them is."""
    axes = spatial_axes(shape)
    if len(axes) < 2 or _unevenness(shape, axes) > _ABOUT_SQUARE:
        return False
    rival = tuple(axis + (-1 if axes[-1] == len(shape) - 1 else 1) for axis in axes)
    ours = _unevenness(shape, axes)
    return min(rival) < 0 or _unevenness(shape, rival) > ours * (_CLEARLY if ours > 1 else 1)


def _unevenness(shape: Shape, axes: Shape) -> float:
    lengths = [shape[axis] for axis in axes]
    return max(lengths) / min(lengths)


def is_no_accident(counts: Counts, region: float, bits: float) -> bool:
    """Too many mismatches to lie in that share of the tensor by chance."""
    return int(counts[0].sum()) * math.log2(1 / region) >= LEAST_BITS + bits


def fills(counts: Counts, axes: Shape, region: float, spanned: Shape) -> bool:
    """The mismatches are not sparse in a region that `axes` bound, and are spread over the others that it spans."""
    if counts[0].sum() < _SPARSE * region * math.prod(map(len, counts)):
        return False
    return all(np.count_nonzero(counts[axis]) >= len(counts[axis]) / 2 for axis in spanned if axis not in axes)
