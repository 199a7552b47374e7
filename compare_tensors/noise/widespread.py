"""Structure that affects a whole tensor, measured on a sample: a gain, an offset, a curve, a lost spread."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from compare_tensors.core.grid import by_index
from compare_tensors.noise.sample import PairSample
from compare_tensors.results.noise import Form, Structure

FEWEST = 8  # different values, to say anything of their distribution
SURE = 64  # different values; the median of fewer may pass its own scatter by chance
SAME_SIGN = 0.9  # the share of values that keep their sign under a gain; independent noise keeps half
SAME_SLOPE = 0.2  # a true gain scales the differences between values too, to within this share of itself
LEFT_OVER = 0.5  # of the error's RMS, at most, once a structure that describes it is taken away
WIDE_RANGE = 30  # times under the typical size
FLUSHED = -0.9  # a gain that leaves zeros
CLEAR_OF_NOISE = 8  # times the grain or a true zero, for a value's relative error to mean something
LEAST_LEFT = 1e-4  # of a fit's squares; repeats of one row fit perfectly, and must still have a scatter to widen
CURVE_POINTS = 32


class SampledError:
    """The sample as real numbers of ordinary size, with zeros where a value does not count.

    Errors count as far as they exceed `grain`. Values up to `zero` may be what rounding left of a true zero.
    """

    def __init__(self, sample: PairSample, grain: float, zero: float) -> None:
        reference, error, usable = sample.reference, sample.error, sample.usable
        usable = usable & ((np.abs(reference) > zero) | (reference == 0))
        if error.dtype.kind == "c":
            reference, error = (np.stack([values.real, values.imag], -1) for values in (reference, error))
            usable = np.stack([usable, usable], -1)
        self.least = CLEAR_OF_NOISE * (grain + zero)
        self.rank = sample.reference.ndim
        self.scale = float(np.abs(reference[usable]).max(initial=0))
        self.usable = usable
        self.reference = np.where(usable, reference, 0) / self.scale
        self.error = np.where(usable, error - error.clip(-grain, grain), 0) / self.scale
        self.r, self.e = self.reference[usable], self.error[usable]
        self.typical = float(_median(np.abs(self.r[self.r != 0]))) if self.scale else 0.0

    def structures(self, rms: float) -> Iterator[Structure]:
        """`rms` is that of the whole reference."""
        if not self.scale or max(_distinct(self.r), _distinct(self.r + self.e)) < FEWEST:
            return
        yield from self._gain()
        yield self._offset()
        yield from self._curve()
        yield from self._small_gain()
        yield self._spread(rms / self.scale)
        for axis in range(self.rank):
            length = self.reference.shape[axis]
            if length > 1 and self.reference.size >= FEWEST * length:
                yield from self._by_slice(axis)

    @cached_property
    def _huddling(self) -> float:
        middle = _median(self.r)
        return math.hypot(1, middle / np.abs(self.r - middle).mean())

    def _gain(self) -> Iterator[Structure]:
        larger = np.abs(self.r) >= self.typical
        ratios = self.e[larger] / self.r[larger]
        if np.mean(ratios >= -1) < SAME_SIGN:
            return
        gain, scatter = map(float, _bias(ratios, _distinct(self.r[larger])))
        centred = self.r - self.r.mean()
        slope = np.vdot(centred, self.e) / np.vdot(centred, centred)
        stretches_spread = self.r.size >= SURE and abs(slope - gain) < SAME_SLOPE * abs(gain)
        huddling = 1.0 if stretches_spread else self._huddling
        is_most = self._is_most(gain * self.r)
        yield Structure(
            Form.GAIN, gain, self.typical * self.scale, scatter, is_most_of_error=is_most, huddling=huddling
        )

    def _offset(self) -> Structure:
        offset, scatter = map(float, _bias(self.e / self.typical, _distinct(self.r)))
        size, is_most = self.typical * self.scale, self._is_most(offset * self.typical)
        return Structure(Form.OFFSET, offset, size, scatter, is_most_of_error=is_most, huddling=self._huddling)

    def _is_most(self, part: np.ndarray | float) -> bool:
        return _rms(self.e - part) < LEFT_OVER * _rms(self.e)

    def _curve(self) -> Iterator[Structure]:
        """The error's bias among values of about the same size. Ranking by one side alone would bias it."""
        points = min(CURVE_POINTS, self.r.size // CURVE_POINTS)
        if points < 2:
            return
        middle = self.r + self.e / 2
        order = np.argsort(middle)[: middle.size // points * points].reshape(points, -1)
        bias, scatter = _bias(self.e[order], order.shape[1])
        sizes = np.maximum(np.abs(middle[order]).mean(axis=1), self.typical)
        varied = np.count_nonzero(np.diff(middle[order]), axis=1) >= FEWEST
        biased = np.flatnonzero(varied & (np.abs(bias) > scatter))
        is_most = bool(biased.size) and self._follows_value(points)
        for at in biased:
            amount, around, size = float(abs(bias[at])), float(scatter[at]), float(sizes[at])
            found = Structure(Form.CURVE, amount / size, size * self.scale, around / size, huddling=self._huddling)
            yield replace(found, is_most_of_error=is_most)

    def _follows_value(self, points: int) -> bool:
        """Whether the reference's value predicts the candidate's, and not only an error that is its opposite."""
        errors = self.e[np.argsort(self.r)[: self.r.size // points * points].reshape(points, -1)]
        left = _rms(errors - _median(errors)[:, None])
        return bool(left < LEFT_OVER * min(_rms(self.e), (self.r + self.e).std()))

    def _small_gain(self) -> Iterator[Structure]:
        """In a tensor of many magnitudes, the small ones are too slight for any other measure."""
        sizes = np.abs(self.r)
        small = (sizes > 0) & (sizes < self.typical / WIDE_RANGE) & (sizes * self.scale > self.least)
        if (draws := _distinct(self.r[small])) >= SURE:
            gain, scatter = map(float, _bias(self.e[small] / self.r[small], draws))
            if gain < FLUSHED:  # a correct GELU does that where it takes 1 + erf in half precision
                scatter = max(scatter, 1 / 3)
            yield Structure(Form.SMALL_GAIN, gain, float(_median(sizes[small])) * self.scale, scatter)

    def _spread(self, rms: float) -> Structure:
        """How the error and the values each vary along a row."""
        reference, error, usable = self.reference.squeeze(), self.error.squeeze(), self.usable.squeeze()
        axis = -1 if reference.shape[-1] >= FEWEST else None
        counts = np.maximum(usable.sum(axis, keepdims=True), 1)
        spread, scatter = (
            _rms((values - values.sum(axis, keepdims=True) / counts)[usable]) for values in (reference, error)
        )
        size = max(_rms(self.r), rms)
        return Structure(Form.SPREAD, scatter / size, size * self.scale, spread / size)

    def _by_slice(self, axis: int) -> Iterator[Structure]:
        """Fits each slice with its own gain, its own offset, or its own multiple of one pattern."""
        r, e, ones = (by_index(values, axis) for values in (self.reference, self.error, self.usable))
        live = np.count_nonzero(r, axis=1) >= FEWEST  # fewer values fit any gain
        if np.count_nonzero(live) < 2:
            return
        r, e, ones = r[live], e[live], ones[live]
        across = _evening(r, 0)
        within = _evening(r / across, 1)
        r, e, ones = r / across / within, e / across / within, ones / across
        total, size = float(np.vdot(r, r)), _rms(self.r) * self.scale
        bases = {Form.GAINS: r, Form.OFFSETS: ones}
        if min(e.shape) >= 2 * FEWEST:
            bases[Form.PRODUCT] = _strongest_pattern(e)
        # Slices that hold nearly the same values have nearly the same error, with no fault.
        huddled = _dominance(r, ones)  # slices that hold the same values have the same error, with no fault
        for form, basis in bases.items():
            parts = _explained(e, basis)
            explained = float(parts.sum())
            scatter = math.sqrt(max(float(np.vdot(e, e)) - explained, LEAST_LEFT * explained) / total)
            scatter *= _dominance(r, _strongest_pattern(r)) if form is Form.PRODUCT else huddled
            is_shared = bool(2 * parts.max() < explained < LEFT_OVER**2 * total)  # not one wrong slice, nor all lost
            yield Structure(form, math.sqrt(explained / total), size, scatter, axis, is_most_of_error=is_shared)


def _median(values: np.ndarray) -> np.ndarray:
    """Of each row. numpy's own takes ten times as long on few values."""
    ordered, count = np.sort(values), values.shape[-1]
    return np.asarray((ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2)


def _distinct(values: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(values)))) if values.size else 0


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.vdot(values, values) / values.size)


def _bias(errors: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """The median of each row, and the scatter around it."""
    median = _median(errors)
    scatter = _median(np.abs(errors - median[..., None]))
    if draws < FEWEST / 2:
        return median, np.abs(median)
    return median, scatter * max(1, math.sqrt(SURE / draws))


def _evening(values: np.ndarray, axis: int) -> np.ndarray:
    """Divisors that keep a few large slices from deciding a fit, without blowing up the small ones."""
    power = np.square(values).mean(axis, keepdims=True)
    return np.sqrt(power + _median(power[power > 0]))


def _explained(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """For each row, the sum of squares that a multiple of the basis accounts for."""
    parts = np.vecdot(rows, basis) ** 2 / np.vecdot(basis, basis)
    return np.where(parts > 0, parts, 0)


def _dominance(rows: np.ndarray, basis: np.ndarray) -> float:
    """The rows' size over what multiples of the basis leave of them."""
    total = float(np.vdot(rows, rows))
    return math.sqrt(total / max(total - _explained(rows, basis).sum(), 1e-9 * total))


def _strongest_pattern(rows: np.ndarray) -> np.ndarray:
    """The first singular vector, by power iteration. Two rounds do where one pattern dominates."""
    pattern = rows[np.vecdot(rows, rows).argmax()]
    for _ in range(2):
        pattern = rows @ pattern @ rows
        pattern = pattern / np.abs(pattern).max()
    return pattern
