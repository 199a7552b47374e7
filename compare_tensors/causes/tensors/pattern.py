"""What the error looks like, for when no cause is verified."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_tensors.causes.fits import centred, correlation, rms
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.sample import FEW, ROLES, Sample
from compare_tensors.core.grid import thinned
from compare_tensors.results.tensor_findings import ConstantSide, ErrorPattern, ErrorTraits, OnlyNonFinite

_DENSE = 0.25  # of the values
# The error's size at some indices of an axis, over its size at others:
_MARKED = 2.5
_FLAT = 1.7  # what chance gives where each index has 32 values
_STEADY = 0.9  # a rank correlation


def describe(case: Case) -> ErrorPattern | None:
    stats, sample = case.stats, case.sample
    if stats.mismatched == stats.mismatched_nonfinite:
        return OnlyNonFinite()
    for role in ROLES:
        values = sample.flat(sample.of(role))
        size = stats.candidate_rms if role == "candidate" else stats.reference_rms
        if values.size > 4 and (values == values[0]).all() and math.isclose(size or 0, abs(values[0]), rel_tol=1e-5):
            return ConstantSide(role, float(values[0]) + 0.0)
    if stats.count < FEW:
        return None
    traits = ErrorTraits(stats.mismatched, stats.count, is_dense=stats.mismatched > _DENSE * stats.count)
    # The harmless drift of the values that pass would drown a few mismatches.
    told = sample.usable if traits.is_dense else sample.usable & sample.failing
    error, reference = sample.error[told], sample.reference[told]
    if np.count_nonzero(sample.failing) < FEW or not error.any():
        return traits
    mean = float(error.mean())
    is_biased = abs(mean) > rms(centred(error)) * max(0.1, 4 / math.sqrt(error.size))
    traits = replace(traits, bias=mean if is_biased else 0.0, trends=tuple(_trends(sample)), follows=_followed(sample))
    if traits.is_dense and error.size >= 2 * FEW and 0.99 < sample.bend < 1:
        return replace(traits, relation="unrelated")
    if traits.is_dense and sample.is_curve:
        return replace(traits, relation="function")
    return _with_proportion(traits, reference, error)


def _with_proportion(traits: ErrorTraits, reference: np.ndarray, error: np.ndarray) -> ErrorTraits:
    reference, error = (thinned(values, 2048) for values in (reference, error))
    order = np.argsort(np.abs(reference))
    third = len(order) // 3
    if third < FEW:
        return traits
    sizes, errors = (
        [np.abs(values[part]).mean() for part in (order[:third], order[-third:])] for values in (reference, error)
    )
    if sizes[1] < 2 * sizes[0]:
        return traits
    if errors[1] < 0.5 * sizes[1] and errors[1] / errors[0] > min(4, 0.6 * sizes[1] / sizes[0]) > 1.5:
        return replace(traits, relation="proportional", ratio=float(errors[1] / sizes[1]))
    return replace(traits, relation="independent") if 0.7 < errors[1] / errors[0] < 1.4 else traits


def _trends(sample: Sample) -> Iterator[tuple[int, bool]]:
    for axis, length in enumerate(sample.shape):
        if length >= 4 and sample.error.size >= 128:
            starts = np.arange(min(length, 8) + 1) * length // min(length, 8)
            levels = np.sqrt(np.add.reduceat(sample.energy(axis), starts[:-1]) / (starts[1:] - starts[:-1]))
            if levels.max() > _MARKED * levels.min():
                trend = correlation(np.arange(len(levels), dtype=float), levels.argsort().argsort().astype(float))
                if abs(trend) > _STEADY:
                    yield axis, trend > 0


def _followed(sample: Sample) -> int | None:
    """The one axis whose index says how large the error is."""
    contrasts = {}
    for axis, length in enumerate(sample.shape):
        if length > 1 and sample.error.size >= 2 * FEW * length:
            low, high = np.sqrt(np.quantile(sample.energy(axis), (0.1, 0.9)))
            contrasts[axis] = high / low if low else math.inf if high else 1.0
    marked = [axis for axis, contrast in contrasts.items() if contrast > _MARKED]
    is_only = len(marked) == 1 and all(contrasts[axis] < _FLAT for axis in contrasts if axis not in marked)
    return marked[0] if is_only else None
