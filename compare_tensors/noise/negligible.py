"""Errors so small that no structure of theirs could count. Such a pair matches, and needs no statistics."""

import math

import numpy as np

from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.stats.arithmetic import Scratch, widened, working_dtype
from compare_tensors.core.stats.block import SURELY_LESS
from compare_tensors.noise.limits import LEAST_BIAS, least_spread
from compare_tensors.noise.masks import SHALLOWEST_MASK, mask_level
from compare_tensors.noise.precision import FP32, PRECISIONS, Precision, precision_of_dtype

NOISE_TAIL = 8  # times the upper quartile of the errors, which normal noise never reaches
MOST_AT_ONCE = 1 << 15  # values; sorting more takes longer than sampling them
UNDERFLOWED = 1e-20  # the tolerance of smaller values could round up among float32's subnormals
NO_SIZES = np.empty(0)


def negligible_terms(precision: Precision, sizes: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """atol and rtol, from the absolute errors and the reference's magnitudes in order, without zeros.

    With no magnitudes, they are the least that any would give.
    """
    last = sizes.size - 1
    low, middle, high = [sizes.item(quarter * last // 4) for quarter in (1, 2, 3)] if sizes.size else (0.0, 0.0, 0.0)
    tenth_of_spread = 0.1 * (high - low) / middle if middle else 0.0
    rtol = min(LEAST_BIAS * precision.unit, max(least_spread(precision) / 2, tenth_of_spread, precision.roundoff))
    atol = min(rtol, LEAST_BIAS * FP32.unit) * low
    # Where most are equal, the rest may have been rounded the other way.
    one_step = precision.epsilon * (1 + precision.epsilon)
    if rtol < one_step and 2 * np.count_nonzero(errors != 0) < errors.size:
        rtol = one_step
    if atol:
        quartile, ranked = 3 * (errors.size - 1) // 4, errors.flatten()
        ranked.partition(quartile)
        atol = min(atol, NOISE_TAIL * ranked.item(quartile))
    return atol, rtol


@np.errstate(all="ignore")
def is_negligible(reference: np.ndarray, candidate: np.ndarray, stated_precision: str | None) -> bool:
    """For the small arrays that test suites compare by the thousand, which need no sample. False says nothing."""
    coarser, finer = sorted((reference.dtype, candidate.dtype), key=lambda dtype: dtype.itemsize)
    if not (reference.size and kind_of(coarser) == kind_of(finer) == "f" and finer.itemsize <= 8):
        return False
    precision = PRECISIONS[stated_precision] if stated_precision else precision_of_dtype(coarser)
    dtype = working_dtype(coarser, finer)
    with Scratch.borrowed() as scratch:
        r = widened(reference.ravel(), dtype, scratch, "wide r")
        errors = np.abs(widened(candidate.ravel(), dtype, scratch, "wide c") - r)
        magnitudes = np.abs(r)
        largest = magnitudes.item(magnitudes.argmax())
        # Leave to the whole rule what is not finite, what may be ids, and what has underflowed.
        if not (largest < math.inf and (largest % 1 or r.item(r.size // 2) % 1) and largest > UNDERFLOWED):
            return False
        is_masked = largest >= SHALLOWEST_MASK and mask_level(r, True) > -math.inf

    def holds(sizes: np.ndarray) -> bool:
        atol, rtol = negligible_terms(precision, sizes, errors)
        beyond = errors - magnitudes * (rtol * SURELY_LESS)
        return rtol * largest < 0.5 and beyond.item(beyond.argmax()) <= atol * SURELY_LESS

    # float32's noise mostly needs the term that the magnitudes give, and that of other types needs no sorting.
    if (is_masked or precision is not FP32) and holds(NO_SIZES):
        return True
    return not is_masked and holds(_in_order(magnitudes))


def _in_order(magnitudes: np.ndarray) -> np.ndarray:
    sizes = magnitudes.copy()
    sizes.sort()
    return sizes if sizes.item(0) else sizes[sizes.searchsorted(0, "right") :]
