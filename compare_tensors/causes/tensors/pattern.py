"""What the error looks like, for when no cause is verified."""

import math

import numpy as np

from compare_tensors.causes.fits import centred, correlation, rms
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.sample import ROLES, Sample
from compare_tensors.core.grid import thinned
from compare_tensors.core.wording import number, share


def describe(case: Case) -> str:
    stats, sample = case.stats, case.sample
    if stats.mismatched == stats.mismatched_nonfinite:
        return "The only mismatches are NaN or infinite values; the finite ones pass."
    for role in ROLES:
        values = sample.flat(sample.of(role))
        size = stats.candidate_rms if role == "candidate" else stats.reference_rms
        if values.size > 4 and (values == values[0]).all() and math.isclose(size or 0, abs(values[0]), rel_tol=1e-5):
            return f"The {role} seems to hold nothing but {number(float(values[0]) + 0.0, 6)}: was it ever written?"
    if stats.count < 16:  # too few to have a pattern
        return ""
    density = stats.mismatched / stats.count
    traits = [f"{'dense' if density > 0.25 else 'sparse'} ({share(stats.mismatched, stats.count)} of the values)"]
    # The harmless drift of the values that pass would drown a few mismatches.
    told = sample.usable if density > 0.25 else sample.usable & sample.failing
    error, reference = sample.error[told], sample.reference[told]
    if np.count_nonzero(sample.failing) >= 16 and error.any():
        traits.append(_bias(error))
        if density > 0.25 and error.size >= 32 and 0.99 < sample.bend < 1:
            traits.append("as large as between unrelated tensors")
        elif density > 0.25 and sample.is_curve:
            traits.append("a function of the value alone, as from another activation or a gamma curve")
        else:
            traits += _proportion(reference, error)
        traits += _growth(sample)
    return f"The error is {', '.join(traits)}."


def _bias(error: np.ndarray) -> str:
    mean, deviation = float(error.mean()), rms(centred(error))
    if abs(mean) <= deviation * max(0.1, 4 / math.sqrt(error.size)):
        return "unbiased"
    return f"biased (the candidate is {number(abs(mean), 2)} {'higher' if mean > 0 else 'lower'} on average)"


def _proportion(reference: np.ndarray, error: np.ndarray) -> list[str]:
    reference, error = (thinned(values, 2048) for values in (reference, error))
    order = np.argsort(np.abs(reference))
    third = len(order) // 3
    if third < 16:
        return []
    sizes, errors = (
        [np.abs(values[part]).mean() for part in (order[:third], order[-third:])] for values in (reference, error)
    )
    if sizes[1] < 2 * sizes[0]:
        return []
    if errors[1] < 0.5 * sizes[1] and errors[1] / errors[0] > min(4, 0.6 * sizes[1] / sizes[0]) > 1.5:
        return [f"proportional to the value (about {share(float(errors[1] / sizes[1]), 1)} of it)"]
    return ["independent of the value"] if 0.7 < errors[1] / errors[0] < 1.4 else []


def _growth(sample: Sample) -> list[str]:
    trends = []
    for axis, length in enumerate(sample.shape):
        if length >= 4 and sample.error.size >= 128:
            starts = np.arange(min(length, 8) + 1) * length // min(length, 8)
            levels = np.sqrt(np.add.reduceat(sample.energy(axis), starts[:-1]) / (starts[1:] - starts[:-1]))
            if levels.max() > 2.5 * levels.min():
                trend = correlation(np.arange(len(levels), dtype=float), levels.argsort().argsort().astype(float))
                trends += [f"{'growing' if trend > 0 else 'shrinking'} along axis {axis}"] * (abs(trend) > 0.9)
    return trends
