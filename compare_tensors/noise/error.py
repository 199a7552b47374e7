"""The error of a pair, measured once, and what a precision's rounding leaves unexplained of it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.core.dtypes import float_limits, is_integral
from compare_tensors.core.stats import Stats
from compare_tensors.core.tensor import Pair, Tensor
from compare_tensors.noise.limits import NoiseLimits
from compare_tensors.noise.local import SliceErrors, changed_ids
from compare_tensors.noise.masks import is_sentinel
from compare_tensors.noise.precision import FP32, Precision, grain
from compare_tensors.noise.sample import PairSample
from compare_tensors.noise.slices import Slices
from compare_tensors.noise.widespread import SampledError
from compare_tensors.results.noise import Form, Structure

CLEAR = 3  # times its scatter, for a structure to describe most of an error


@dataclass(frozen=True)
class Excess:
    structure: Structure
    times: float  # its limit
    least: float  # its limit, were there no other error


class MeasuredError:
    def __init__(
        self, pair: Pair, precision: Precision, sample: PairSample, stats: Stats, slices: list[Slices]
    ) -> None:
        self.pair, self.precision, self.sample, self.slices = pair, precision, sample, slices
        self.rms, error = _totals(stats, slices)
        largest = _largest(slices) if slices else max(self.rms, sample.size_at(1))
        self.grain = grain(pair, largest) + precision.lattice * largest
        self.zero = sample.true_zero(precision, largest)
        error = max(error - self.grain, 0.0)
        self.level = error / self.rms if self.rms else math.inf if error else 0.0
        sampled = SampledError(sample, self.grain, self.zero)
        self._fixed = [Structure(Form.SIZE, self.level, self.rms), *sampled.structures(self.rms)]
        epsilons = _epsilon(pair.reference), max(_epsilon(pair.candidate), precision.epsilon)
        self._fixed += [found for each in slices for found in changed_ids(each, sample, *epsilons)]
        self._local = [
            SliceErrors(each, sample.is_positive, self.grain, self.zero, by_peak)
            for each in slices
            for by_peak in (False, True)
        ]

    def structures(self, limits: NoiseLimits) -> Iterator[Structure]:
        yield from self._fixed
        for errors in self._local:
            yield from errors.structures(limits)

    def beyond(self, limits: NoiseLimits) -> list[Excess]:
        """What the limits do not allow, the best description first."""
        found = [
            Excess(each, times, limits.of(replace(each, scatter=0.0)))
            for each in self.structures(limits)
            if (times := limits.excess(each)) > 1
        ]
        return sorted(found, key=_naming_order)

    def beyond_kernel(self) -> list[Excess]:
        if self.precision.kernel == self.precision.network:
            return []
        return self.beyond(NoiseLimits.of_kernel(self.precision))

    def beyond_network(self) -> list[Excess]:
        return self.beyond(NoiseLimits.of_network(self.precision))


def _naming_order(excess: Excess) -> tuple[bool, int, float]:
    structure = excess.structure
    is_faint = structure.form is not Form.SPREAD and abs(structure.amount) < CLEAR * structure.scatter
    is_vague = is_faint or not structure.is_most_of_error
    return is_vague, list(Form).index(structure.form), -excess.times


def _totals(stats: Stats, slices: list[Slices]) -> tuple[float, float]:
    """The RMS of the reference and of the error, without masks."""
    if not slices:
        return stats.reference_rms or 0.0, stats.rmse or 0.0
    weights = np.sqrt(slices[0].count / max(stats.finite, 1))
    return _norm(slices[0].size * weights), _norm(slices[0].error * weights)


def _norm(values: np.ndarray) -> float:
    top = float(values.max())
    return top * float(np.linalg.norm(values / top)) if 0 < top < math.inf else top


def _largest(slices: list[Slices]) -> float:
    """A stand-in for infinity is not the scale of the data. A computed value of that size would have jitter."""
    peaks = np.concatenate([each.peak for each in slices])
    largest = float(peaks.max())
    near = peaks > 0.999 * largest
    worst = np.concatenate([each.worst for each in slices])[near].max(initial=0)
    if is_sentinel(largest) and worst < FP32.roundoff * largest:
        return float(peaks[~near].max(initial=0))
    return largest


def _epsilon(tensor: Tensor) -> float:
    return FP32.epsilon if is_integral(tensor.dtype) else float_limits(tensor.dtype).epsilon
