"""Choosing the default tolerance from the values. docs/tolerances.md gives the reason for each step."""

import math

import numpy as np

from compare_tensors.core.dtypes import float_limits, is_integral, wide
from compare_tensors.core.tensor import Pair
from compare_tensors.core.tolerance import PRECISIONS, Precision, Tolerance, under_a_half
from compare_tensors.noise.fields import fitted_to_fields
from compare_tensors.noise.survey import Survey


def default_tolerance(pair: Pair, stated_precision: str | None) -> Tolerance:
    sides = pair.reference, pair.candidate
    if any(is_integral(side.dtype) and side.origin.typed for side in sides):
        return Tolerance(0.0, 0.0, "integers are exact")
    with np.errstate(all="ignore"):
        r, c = (Survey(side, pair.mask) for side in sides)
        if r.whole and c.whole and (r.counts_things or c.counts_things):
            return Tolerance(0.0, 0.0, "whole numbers are exact")
        name = stated_precision or max(r.precision, c.precision, key=lambda name: PRECISIONS[name].epsilon)
        precision = PRECISIONS[name]
        atol, rtol, basis = precision.atol * r.typical, precision.rtol, f"{name} default"
        if r.whole and 0 < r.widest * precision.epsilon < 1 / 8:
            atol, rtol = under_a_half(atol, rtol, r.widest)
        elif r.typical and (floor := _noise_floor(r, c, precision, atol)) > atol:
            atol, basis = floor, f"{basis}, above the noise near zero"
        lost = 0.0  # in storing a value near zero
        for side in sides:
            step = 0 if is_integral(side.dtype) else float_limits(side.dtype).smallest
            if atol < step < rtol * r.largest:  # subnormals have fewer digits
                atol = step
            origin = side.origin
            rounding = 0 if origin.decimals is None else 0.5 * 10.0**-origin.decimals
            if rounding > 0.05 * atol:
                atol, basis = atol + rounding, f"{basis}, at {origin.decimals} decimals"
            if origin.significant is not None and 10.0 ** (1 - origin.significant) > 0.1 * rtol:
                rtol, basis = rtol + 5 * 10.0**-origin.significant, f"{basis}, at {origin.significant} digits"
            lost += step + rounding
        return fitted_to_fields(Tolerance(atol, rtol, basis), pair, r, precision, lost)


def _noise_floor(r: Survey, c: Survey, precision: Precision, atol: float) -> float:
    """What rounding of the large values may leave where the true value is near zero."""
    noise = precision.fine_noise
    # A saturating activation leaves a quarter of its values tiny, but no more exact around zero for that.
    floor = noise * r.ordinary_large if noise * float(r.sizes[-1]) > atol else 0.0
    # The largest value may be an outlier, and must not excuse the rest. It counts only if the quartile is noise:
    # a few of its ULPs at most, among values on which the two runs disagree outright.
    sizes, _ = r.sampled_sizes
    disputed = (np.abs(c.values - r.values) > 0.25 * sizes) & (sizes > 0)
    if np.count_nonzero(disputed) <= 0.1 * np.count_nonzero(sizes) or r.typical > noise * r.largest / 8:
        return floor
    level = noise * r.largest
    small = (sizes > 0) & (sizes <= level)
    if np.count_nonzero(disputed & small) <= 0.1 * np.count_nonzero(small) or _is_sentinel(r.largest, r, c):
        return floor
    if precision.noise > noise:  # coarser arithmetic leaves more, but never enough to lose a real value
        level = max(level, min(precision.noise * r.largest, r.smallest_above(level) / 8))
    return max(floor, level)


def _is_sentinel(largest: float, *sides: Survey) -> bool:
    """A stand-in for infinity: huge or round, and without the jitter of a computed value."""
    if not (largest >= 1e30 or (largest >= 1e4 and math.log10(largest) % 1 == 0)):
        return False
    gaps = np.abs(np.abs(np.concatenate([wide(side.values) for side in sides])) / largest - 1)
    return not ((gaps > 0) & (gaps < 1e-5)).any()
