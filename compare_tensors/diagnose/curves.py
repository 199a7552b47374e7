"""Telling a line or an activation from some other gentle curve, which a wide tolerance would let pass for it."""

import math
from typing import Literal

import numpy as np

from compare_tensors.diagnose.constants import familiar_normalisation
from compare_tensors.diagnose.fits import all_whole, centred, median, rms, trend
from compare_tensors.diagnose.grid import thinned
from compare_tensors.diagnose.lines import Line, weights
from compare_tensors.diagnose.sample import Sample


def straightness(sample: Sample, line: Line) -> Literal["straight", "curved", "unknown"]:
    x, noise = sample.flat(sample.reference), math.sqrt(line.residual / line.spread)
    deviations = _from_group_means(sample, line)
    # A power of the values bends away from a line by a good part of this.
    width = min(1.0, rms(deviations) / rms(x))
    if noise < 5e-4 * width or _is_familiar(line):
        return "straight"
    weight = weights(x, sample.typical)
    errors = weight * sample.flat(sample.candidate - line.scale * sample.reference - line.offset)
    if slow := trend(deviations, errors):
        rounding = sample.grain("candidate") + median(np.abs(line.scale).ravel()) * sample.grain("reference")
        if slow > 0.2 * rms(weight * rounding):
            return "curved"
    if line.varies:
        if line.changed.mean() > 0.5 and _one_curve_fits(sample, line, weight, errors):
            return "curved" if line.scale.size > 4 else "unknown"
        narrow = rms(deviations) < 0.25 * rms(centred(x))
    else:
        narrow = width < 0.4 and not all_whole(x)
    # Over a narrow range, every smooth function is a line, to within the noise.
    return "unknown" if narrow and noise > (0.01 * width if line.form == "both" else 0.15) else "straight"


def _from_group_means(sample: Sample, line: Line) -> np.ndarray:
    others = tuple(axis for axis in range(len(sample.shape)) if axis not in line.varies)
    x = np.where(sample.usable, sample.reference, 0)
    return sample.flat(x - x.sum(others, keepdims=True) / sample.usable.sum(others, keepdims=True))


def _is_familiar(line: Line) -> bool:
    return line.scale.size == 3 and familiar_normalisation(line.scale.ravel(), line.offset.ravel()) is not None


def _one_curve_fits(sample: Sample, line: Line, weight: np.ndarray, errors: np.ndarray) -> bool:
    """Groups that each cover a short stretch of a curve have a line each, but one polynomial does as well."""
    x, y, weight, errors = (thinned(values, 256) for values in (*sample.sides(), weight, errors))
    degree = min(7, line.parameters - 1, x.size // 8)
    basis = np.vander((x - x.min()) / np.ptp(x) - 0.5, degree + 1) * weight[:, None]
    if not np.isfinite(basis).all():
        return False
    return rms(y * weight - basis @ np.linalg.lstsq(basis, y * weight)[0]) < 2 * rms(errors)


def leaves_a_curve(sample: Sample) -> bool:
    """The error is a function of the value, and more than a coarse approximation of the same function leaves."""
    if sample.excess < 0.02 or sample.squared_error < 1e-6 * sample.typical**2 * sample.error.size:
        return False
    x = sample.flat(sample.reference)
    weight = weights(x, sample.typical)
    slow = trend(x, weight * sample.flat(sample.error))
    return slow > 0 and slow > 0.25 * rms(weight * (sample.grain("candidate") + sample.grain("reference")))
