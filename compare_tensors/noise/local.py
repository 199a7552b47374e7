"""Structure that affects a part of a tensor: a slice or a value that stands out from those around it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_tensors.core.grid import by_index
from compare_tensors.noise.limits import NoiseLimits
from compare_tensors.noise.sample import PairSample
from compare_tensors.noise.slices import FEWEST_VALUES, Slices
from compare_tensors.results.noise import Form, Structure

PEAK_OVER_RMS = 6  # at most, in a slice that is filled with values; more means a few values among zeros
REPEATED = 1.02  # up to this it is one value many times, which is one draw of noise
ONLY_STORED = 0.48  # roundings of relative L2; storing a result leaves 0.42, and any arithmetic before it more
FEWEST_LIVE = 4  # values that a filled slice has near its peak
PEERS = 8  # slices of about one size, which are each other's yardstick
CHANCE_BITS = 16  # values that would all be whole by chance once in 2**16 times are ids


class SliceErrors:
    """The slices of one axis, measured by their RMS or by their peaks.

    A slice's error is expected to be that of the others or, if it is larger than they, in proportion to its size.
    A small slice that is filled with values cannot be what is left of a cancellation or a ReLU, so it is held to
    the proportion alone.
    """

    def __init__(self, slices: Slices, is_positive: bool, grain: float, zero: float, by_peak: bool) -> None:
        self.slicing, self.by_peak = slices.slicing, by_peak
        self.sizes = slices.peak if by_peak else slices.size
        errors = np.maximum((slices.worst if by_peak else slices.error) - grain, 0)
        self.real = slices.peak > zero
        self.filled = self.real & (is_positive | _is_filled(slices))
        self.typical = _median(self.sizes[self.real])
        shares = errors / self.sizes
        self.proportion = _lower_median(shares[self.real])
        self.rms_proportion = _lower_median((slices.error / slices.size)[self.real])
        among_largest = 0.0  # the peaks of a softmax err more than its floor
        if np.count_nonzero(self.real) >= 2 * PEERS:
            among_largest = _lower_median(shares[np.argpartition(slices.size, -PEERS)[-PEERS:]])
        neighbours = _lower_median(errors[(self.sizes > 0) | (errors > 0)])
        self.expected = np.maximum(neighbours, max(self.proportion, among_largest) * self.sizes)
        self.errors = np.maximum(errors - zero, 0)

    def structures(self, limits: NoiseLimits) -> Iterator[Structure]:
        """For each form, the slice that goes farthest beyond its limit."""
        if not self.real.any():
            return
        yield self._among_all(limits)
        shares = self.errors / self.sizes
        yield from self._for_its_size(shares, limits)
        if not self.by_peak and np.count_nonzero(self.real) >= FEWEST_VALUES:
            yield Structure(Form.BULK, _lower_median(shares[self.real]), self.typical, axis=self.slicing.axis)

    def _among_all(self, limits: NoiseLimits) -> Structure:
        form, roundoff = Form.VALUE if self.by_peak else Form.SLICE, limits.precision.roundoff
        scales = np.maximum(self.sizes, self.typical)
        scatters = self.expected / scales
        if self.by_peak and self.rms_proportion < ONLY_STORED * roundoff:
            scatters = np.maximum(scatters - roundoff, 0)  # one rounding has no tail
        excess = self.errors / scales / limits.allowed(form, scatters)
        at, beyond = int(excess.argmax()), np.flatnonzero(excess > 1)
        found = self._at(at, form, scales[at], scatters[at])
        if beyond.size < 2 or self.slicing.period:
            return found
        first, last = self.slicing.indices_of(int(beyond[0])), self.slicing.indices_of(int(beyond[-1]))
        return replace(found, indices=range(first.start, last.stop), slices=beyond.size)

    def _for_its_size(self, shares: np.ndarray, limits: NoiseLimits) -> Iterator[Structure]:
        form = Form.SMALL_VALUE if self.by_peak else Form.SMALL_SLICE
        suspects = np.flatnonzero(self.filled & (shares > limits.allowed(form, self.proportion) / 2))
        if suspects.size:
            scatters = np.maximum(self.proportion, self._proportions_above(suspects, shares))
            worst = int((shares[suspects] / limits.allowed(form, scatters)).argmax())
            at = int(suspects[worst])
            is_most = bool(2 * self.errors[at] > np.linalg.norm(self.errors))
            yield replace(self._at(at, form, self.sizes[at], scatters[worst]), is_most_of_error=is_most)

    def _proportions_above(self, chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Among the slices next above twice the size of each: a GELU's channels err the more, the smaller they are."""
        order = np.argsort(self.sizes)
        firsts = self.sizes[order].searchsorted(2 * self.sizes[chosen])
        peers = order[np.minimum(firsts[:, None] + np.arange(PEERS), order.size - 1)]
        return np.where(firsts + PEERS <= order.size, np.median(shares[peers], axis=1), 0)

    def _at(self, at: int, form: Form, size: float, scatter: float) -> Structure:
        amount, indices = float(self.errors[at] / size), self.slicing.indices_of(at)
        return Structure(form, amount, float(size), float(scatter), self.slicing.axis, indices)


def _is_filled(slices: Slices) -> np.ndarray:
    crest = slices.peak / slices.size
    return np.asarray((crest > REPEATED) & (crest <= np.minimum(PEAK_OVER_RMS, np.sqrt(slices.count / FEWEST_LIVE))))


def _median(values: np.ndarray) -> float:
    return float(np.partition(values, values.size // 2)[values.size // 2]) if values.size else 0.0


def _lower_median(values: np.ndarray) -> float:
    """Without the largest, which may be the fault."""
    at = (values.size - 2) // 2
    return float(np.partition(values, at)[at]) if at >= 0 else 0.0


def changed_ids(slices: Slices, sample: PairSample, epsilon: float, coarsest_epsilon: float) -> Iterator[Structure]:
    """Class or token ids beside other values may not change by one, where both types can hold them."""
    changed = (slices.worst > 0.5) & (slices.peak * coarsest_epsilon < 2)
    if changed.any() and (changed := changed & _hold_ids(slices, sample, epsilon)).any():
        at = int(changed.argmax())
        size, slicing = max(float(slices.peak[at]), 1.0), slices.slicing
        yield Structure(Form.WHOLE_NUMBERS, 1 / size, size, axis=slicing.axis, indices=slicing.indices_of(at))


def _hold_ids(slices: Slices, sample: PairSample, epsilon: float) -> np.ndarray:
    """Flags the slices whose sampled values are all whole, in a type that could have shown a fraction."""
    slicing = slices.slicing
    values = by_index(np.where(sample.usable, sample.reference.real, 0), slicing.axis)
    fraction_bits = np.where(values != 0, -np.log2(np.abs(values) * epsilon), 0).clip(0)
    which = slicing.slice_of(sample.grid[slicing.axis])
    fractions = np.bincount(which, np.count_nonzero(values % 1, axis=1), slicing.count)
    bits = np.bincount(which, fraction_bits.sum(axis=1), slicing.count)
    return np.asarray((fractions == 0) & ((bits if fractions.any() else bits.sum()) >= CHANCE_BITS))
