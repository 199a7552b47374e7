"""Telling a line or an activation from some other gentle curve, which a wide tolerance would let pass for it."""

import math
from typing import Literal

import numpy as np

from compare_tensors.causes.fits import all_whole, dot, least_squares, median, rms, trend
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Chain, Proposal
from compare_tensors.causes.tensors.constants import familiar_normalisation, is_range_of_pixels
from compare_tensors.causes.tensors.lines import Line, weights
from compare_tensors.causes.tensors.sample import Sample
from compare_tensors.core.grid import thinned
from compare_tensors.results.findings import Cause
from compare_tensors.results.tensor_findings import Activated, Clipped

_WIDE = 0.4  # deviation over RMS, beyond which any curve shows
_LEFT_BY_ACTIVATION = 0.1  # of the error, at most: any function that bends the same way removes some
_CLOSER_THAN_A_LINE = 0.002  # the share of a line's misfit that an activation with a scale may leave


def straightness(sample: Sample, line: Line) -> Literal["straight", "curved", "unknown"]:
    """What the data says of a fitted line. Only a straight one is a cause, and a curved one is not even a hint."""
    (x, y), deviations = sample.sides(), _from_group_means(sample, line)
    slope = median(np.abs(line.scale).ravel())
    # A power of either side's values bends away from a line by a good part of this.
    width = rms(deviations) * (1 / rms(x) if line.varies else min(1 / rms(x), slope / rms(y)))
    noise = math.sqrt(line.residual / line.spread)
    is_exact = noise < 5e-4 * width
    weight = weights(x, sample.typical)
    grains = weight * (sample.grain("candidate") + slope * sample.grain("reference"))
    rounding = rms(grains)
    errors = weight * sample.flat(sample.candidate - line.scale * sample.reference - line.offset)
    rising = weight * deviations
    bent = errors - rising * dot(rising, errors) / dot(rising, rising)  # drift may tilt a line that has one parameter
    is_familiar = _is_familiar(line)
    # Rounding is a function of the value too, which shows where there are few different values.
    is_rounded = is_familiar and (np.abs(errors) <= 0.501 * grains).all()
    if not (is_exact or is_rounded) and trend(deviations, bent) > rounding / 5:
        return "curved"
    if is_familiar:
        return "straight"
    if line.varies and not is_exact and line.changed.mean() > 0.5 and _one_curve_fits(sample, line, weight, errors):
        return "curved" if line.scale.size > 4 else "unknown"
    is_wide = rms(deviations) > 0.25 * sample.deviation if line.varies else width > _WIDE
    if is_wide or all_whole(x) or all_whole(y):  # whole numbers are codes, whose zero point is often far from zero
        return "straight"
    noise = max(noise, rounding / 7 / (slope * rms(rising)))
    return "straight" if noise < _hiding_noise(line, slope, width) else "unknown"


def _hiding_noise(line: Line, slope: float, width: float) -> float:
    """Over a narrow range, every smooth function is a line, to within this much noise or rounding."""
    if line.form == "both":
        return max(0.01, 0.4 * width) * width
    is_round = not line.varies and any(float(f"{factor:.1g}") == factor for factor in (slope, 1 / np.float64(slope)))
    return 0.15 if is_round and line.form == "scale" else max(0.03, width)


def _from_group_means(sample: Sample, line: Line) -> np.ndarray:
    others = tuple(axis for axis in range(len(sample.shape)) if axis not in line.varies)
    x = np.where(sample.usable, sample.reference, 0)
    return sample.flat(x - x.sum(others, keepdims=True) / sample.usable.sum(others, keepdims=True))


def _is_familiar(line: Line) -> bool:
    if not line.varies:
        return is_range_of_pixels(line.scale.item(), line.offset.item())
    return familiar_normalisation(line.scale.ravel(), line.offset.ravel()) is not None


def _one_curve_fits(sample: Sample, line: Line, weight: np.ndarray, errors: np.ndarray) -> bool:
    """Groups that each cover a short stretch of a curve have a line each, but one polynomial does as well."""
    x, y, weight, errors = (thinned(values, 256) for values in (*sample.sides(), weight, errors))
    degree = min(7, line.parameters - 1, x.size // 8)
    basis = np.vander((x - x.min()) / np.ptp(x) - 0.5, degree + 1) * weight[:, None]
    coefficients = least_squares(basis, y * weight)
    return coefficients is not None and bool(rms(y * weight - basis @ coefficients) < 2 * rms(errors))


def mimics_a_curve(chain: Chain) -> bool:
    """An activation and a line together come close to any gentle curve, so they must do far better than close."""
    if [step.finding.cause for step in chain.steps[-2:]] != [Cause.ACTIVATION, Cause.AFFINE]:
        return False
    return not chain.case.sample.misfit < _CLOSER_THAN_A_LINE * chain.before(-2).sample.bend


def activation_step(case: Case, finding: Activated | Clipped, result: Case, bits: float, repairs: int) -> Proposal:
    is_relu = finding.function == "relu" if isinstance(finding, Activated) else (finding.low, finding.high) == (0, None)

    def is_lookalike(chain: Chain) -> bool:
        after = chain.case.sample
        dips = is_relu and (after.sides(finding.side)[0] < -after.typical / 100).any()  # as a GELU or a SiLU does
        return bool(dips) or not chain.improves(_LEFT_BY_ACTIVATION) or _leaves_a_curve(after)

    # One that changes little may be flattening noise on values that have been through it already.
    changes_little = case.sample.failing_share < 0.5 or case.sample.misfit < 1
    return Proposal(finding, result, bits, repairs, erases_noise=changes_little, is_lookalike=is_lookalike)


def _leaves_a_curve(sample: Sample) -> bool:
    """The error is a function of the value, and more than a coarse approximation of the same function leaves."""
    x, error, least = sample.flat(sample.reference), sample.flat(sample.error), 4e-3 * sample.typical
    if sample.excess < 0.02 or rms(error) < least:
        return False
    weight = weights(x, sample.typical)
    rounding = rms(weight * (sample.grain("candidate") + sample.grain("reference")))
    return bool(trend(x, weight * error) > max(least, rounding / 4))
