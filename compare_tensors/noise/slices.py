"""The size of the values and of the error in every slice of a pair, gathered during the one pass."""

import math
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.dtypes import wide
from compare_tensors.core.gather import read_flat
from compare_tensors.core.stats.arithmetic import fold_rows
from compare_tensors.core.stats.block import Errors
from compare_tensors.core.tensor import Box, Shape, Tensor
from compare_tensors.noise.sample import PairSample

MOST_SLICES = 1 << 16  # on one axis; beyond that, neighbours share one, so that memory stays flat
FEWEST_VALUES = 8  # in a slice, for its size to mean something; neighbours share one until it has as many
LONGEST_RECORD = 512
RECORDS_SEEN = 8  # of the longest, in looking for their length
RECORD_CORRELATION = 0.2  # of the values' magnitudes, one record apart; chance gives about 1 / sqrt(values)
SAFE_SIZES = 1e-6, 1e6  # with a typical value in here, the squares that matter fit float32


@dataclass(frozen=True)
class Slicing:
    """A way to cut a tensor along one axis: into runs of `width` indices, or by the index modulo `period`."""

    axis: int
    length: int
    width: int = 1
    period: int | None = None

    @property
    def count(self) -> int:
        return self.period or math.ceil(self.length / self.width)

    def slice_of(self, indices: np.ndarray) -> np.ndarray:
        return indices % self.period if self.period else indices // self.width

    def indices_of(self, at: int) -> range:
        if self.period:
            return range(at, self.length, self.period)
        return range(at * self.width, min((at + 1) * self.width, self.length))

    def indices_each(self) -> np.ndarray:
        slices = np.arange(self.count)
        if self.period:
            return (self.length - slices + self.period - 1) // self.period
        return np.minimum(self.width, self.length - slices * self.width)


def slicings_of(reference: Tensor) -> list[Slicing]:
    """Along each axis, and by place in the record where a flat tensor holds records, such as detections."""
    slicings = []
    for axis, length in enumerate(reference.shape):
        values_each = reference.size // length
        shared = math.ceil(FEWEST_VALUES / values_each) if length >= FEWEST_VALUES**2 else 1
        if length > 1:
            slicings.append(Slicing(axis, length, width=max(shared, math.ceil(length / MOST_SLICES))))
        is_flat = values_each < FEWEST_VALUES and axis == _last_axis(reference.shape)
        if is_flat and (period := _record_length(reference, length)):
            slicings.append(Slicing(axis, length, period=period))
    return slicings


def _last_axis(shape: Shape) -> int:
    return max((axis for axis, length in enumerate(shape) if length > 1), default=0)


def _record_length(tensor: Tensor, length: int) -> int | None:
    """The shortest distance at which the magnitudes of the first values repeat."""
    sizes = np.abs(wide(read_flat(tensor, 0, min(length, LONGEST_RECORD * RECORDS_SEEN))))
    usable = np.isfinite(sizes) & (sizes > 0)
    longest = min(LONGEST_RECORD, sizes.size // 3)
    if sizes.size < 2 * FEWEST_VALUES or not usable.any():
        return None
    levels = np.log(np.where(usable, sizes, sizes[usable].min()))
    spectrum = np.abs(np.fft.rfft(levels - levels.mean(), 2 * sizes.size)) ** 2
    likeness = np.fft.irfft(spectrum)[: longest + 1]
    period = 2 + int(likeness[2:].argmax())
    return period if likeness[period] > max(RECORD_CORRELATION * likeness[0], likeness[1]) else None


@dataclass(frozen=True)
class Slices:
    """One entry for each slice. The sizes are the reference's."""

    slicing: Slicing
    count: np.ndarray
    size: np.ndarray  # RMS
    error: np.ndarray
    peak: np.ndarray  # the largest size
    worst: np.ndarray  # the largest error


Partial = list[tuple[slice, np.ndarray]]  # for each slicing: the slices that a box meets, and their four figures
_REDUCTIONS = np.add, np.add, np.maximum, np.maximum  # of the squared sizes, squared errors, sizes and errors


class SliceTotals:
    """`of_box` may run on any thread. `add` takes the boxes in order, so the sums do not depend on the threads."""

    def __init__(self, reference: Tensor, sample: PairSample, mask_rtol: float) -> None:
        self._size = reference.size
        self._slicings = slicings_of(reference)
        self._totals = [np.zeros((len(_REDUCTIONS), slicing.count)) for slicing in self._slicings]
        self._mask_level, self._mask_rtol = sample.mask_level, mask_rtol
        typical = sample.size_at(0.5) or 1.0
        self._scale = 1.0 if SAFE_SIZES[0] < typical < SAFE_SIZES[1] else typical

    def of_box(self, errors: Errors) -> Partial:
        found = self._reduced(errors, errors.error.dtype if self._scale == 1 else np.dtype(np.float64))
        overflowed = any(figures[:2].max() == np.inf for _, figures in found)
        return self._reduced(errors, np.dtype(np.float64)) if overflowed else found

    def add(self, partial: Partial) -> None:
        for totals, (met, figures) in zip(self._totals, partial, strict=True):
            totals[:2, met] += figures[:2]
            np.maximum(totals[2:, met], figures[2:], out=totals[2:, met])

    def slices(self) -> list[Slices]:
        found = []
        for slicing, totals in zip(self._slicings, self._totals, strict=True):
            count = slicing.indices_each() * (self._size // slicing.length)
            size, error = np.sqrt(totals[:2] / count) * self._scale
            peak, worst = totals[2:] * self._scale
            found.append(Slices(slicing, count, size, error, peak, worst))
        return found

    def _magnitudes(self, errors: Errors, dtype: np.dtype) -> list[np.ndarray]:
        """The sizes and the errors. Masks that agree count as zeros."""
        reference, error = errors.reference, errors.error
        sizes = np.abs(reference, out=errors.scratch.get("sizes", error.size, error.dtype))
        if self._mask_level > -math.inf:
            kept = (reference.real > self._mask_level) | (error > self._mask_rtol * sizes)
            sizes *= kept
            error = np.multiply(error, kept, out=errors.scratch.get("unmasked", error.size, error.dtype))
        if dtype == error.dtype and self._scale == 1:
            return [sizes, error]
        return [np.divide(values, self._scale, dtype=dtype) for values in (sizes, error)]

    def _reduced(self, errors: Errors, dtype: np.dtype) -> Partial:
        """The box as a matrix, if its shape makes one: its rows serve the slow axes, and its columns the fast ones."""
        magnitudes = self._magnitudes(errors, dtype)
        box, order = errors.box, errors.order
        lengths = [box[axis].stop - box[axis].start for axis in order]
        splits = (at for at in range(1, len(order)) if _is_matrix(math.prod(lengths[:at]), math.prod(lengths[at:])))
        if (split := next(splits, None)) is None:
            squares = [
                np.square(values, out=errors.scratch.get(f"squares {at}", values.size, dtype))
                for at, values in enumerate(magnitudes)
            ]
            found = self._by_axis([*squares, *magnitudes], box, order)
        else:
            matrices = [values.reshape(math.prod(lengths[:split]), -1) for values in magnitudes]
            rows = [np.vecdot(each, each) for each in matrices] + [each.max(axis=1) for each in matrices]
            columns = [np.einsum("ij,ij->j", each, each) for each in matrices] + [each.max(axis=0) for each in matrices]
            found = self._by_axis(rows, box, order[:split]) | self._by_axis(columns, box, order[split:])
        return [found[slicing] for slicing in self._slicings]

    def _by_axis(self, figures: list[np.ndarray], box: Box, axes: Shape) -> dict[Slicing, tuple[slice, np.ndarray]]:
        """Axis by axis from the slowest: each is reduced to its slices, and then folded away for the next."""
        found = {}
        for axis in axes:
            start, stop = box[axis].start, box[axis].stop
            rows = [values.reshape(stop - start, -1) for values in figures]
            for slicing in (each for each in self._slicings if each.axis == axis):
                reduced = np.array([_by_slice(*each, slicing, start) for each in zip(_REDUCTIONS, rows, strict=True)])
                first = 0 if slicing.period else start // slicing.width
                found[slicing] = slice(first, first + reduced.shape[1]), reduced
            if axis != axes[-1]:
                figures = [fold_rows(*each) for each in zip(_REDUCTIONS, rows, strict=True)]
        return found


def _is_matrix(rows: int, columns: int) -> bool:
    """Large enough both ways that numpy reduces it quickly, and leaves little."""
    return rows >= 4 and columns >= 32


def _by_slice(reduction: np.ufunc, rows: np.ndarray, slicing: Slicing, start: int) -> np.ndarray:
    """`rows` holds the values at each index from `start` on. They are not negative, so zeros can pad them."""
    if slicing.period:
        before = start % slicing.period
        padded = np.pad(
            rows[:, 0] if rows.shape[1] == 1 else reduction.reduce(rows, axis=1),
            (before, -(before + len(rows)) % slicing.period),
        )
        return fold_rows(reduction, padded.reshape(-1, slicing.period))
    if rows.shape[1] == slicing.width == 1:
        return rows[:, 0]
    firsts = np.arange(-(start % slicing.width), len(rows), slicing.width).clip(0)
    return reduction.reduceat(rows.ravel(), firsts * rows.shape[1])
