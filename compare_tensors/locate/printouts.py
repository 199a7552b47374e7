"""What is special about the verdict on printed numbers: a sum may condemn them, and too few digits decide nothing."""

import math
from dataclasses import replace

import numpy as np

from compare_tensors.core.dtypes import float_limits, is_integral
from compare_tensors.core.tensor import Pair, Tensor
from compare_tensors.noise.precision import FP32, PRECISIONS
from compare_tensors.options import Options
from compare_tensors.readers.source import Cutout
from compare_tensors.results import TensorResult

COARSEST = 0.5  # the last decimal's place, over the RMS of the values; beyond it a gain of a quarter would pass


def as_printed(result: TensorResult, pair: Pair, options: Options) -> TensorResult:
    if options.has_budget:
        return result
    if not result.ok:
        return result if options.tolerance_stated else _unless_rounded(result, pair)
    if isinstance(pair.reference, Cutout) and isinstance(pair.candidate, Cutout):
        result = _with_sums(result, (pair.reference.whole, pair.candidate.whole), options)
    return _with_digits(result, pair) if result.ok and not options.tolerance_stated else result


def _unless_rounded(result: TensorResult, pair: Pair) -> TensorResult:
    """A short printout may be exact or rounded. If rounding would give just these numbers, they decide nothing."""
    sides = pair.reference, pair.candidate
    decimals = min(filter(None, (side.origin.possible_decimals for side in sides)), default=None)
    stats = result.stats
    if decimals is None or stats is None or stats.mismatched_nonfinite or not stats.max_abs:
        return result
    size = max(stats.reference_rms or 0.0, stats.candidate_rms or 0.0)
    stored = max(float_limits(side.dtype).epsilon for side in sides if not is_integral(side.dtype)) * size
    if stats.max_abs > 0.5 * 10.0**-decimals + stored:
        return result
    from compare_tensors.results.tensor_findings import TooFewDigits

    doubt = TooFewDigits(decimals=decimals, size=size, may_be_exact=True, verified=False)
    return replace(result, verdict="incomplete", findings=(doubt,))


def _with_digits(result: TensorResult, pair: Pair) -> TensorResult:
    decimals = min(
        (side.origin.decimals for side in (pair.reference, pair.candidate) if side.origin.decimals), default=None
    )
    if decimals is None or result.stats is None or result.identical:
        return result
    size = max(result.stats.reference_rms or 0.0, result.stats.candidate_rms or 0.0)
    if not size or 10.0**-decimals <= COARSEST * size:
        return result
    from compare_tensors.results.tensor_findings import TooFewDigits

    return replace(result, verdict="incomplete", findings=(TooFewDigits(decimals=decimals, size=size, verified=False),))


def _with_sums(result: TensorResult, wholes: tuple[Tensor, Tensor], options: Options) -> TensorResult:
    from compare_tensors.noise import sums
    from compare_tensors.readers.excerpt import Excerpt
    from compare_tensors.results.tensor_findings import OtherSum

    if any(isinstance(whole, Excerpt) and whole.total is None for whole in wholes):
        return result
    with np.errstate(all="ignore"):
        ours, theirs = (
            sums.estimated_sum(whole.total or 0.0, whole.values, whole.size)
            if isinstance(whole, Excerpt)
            else sums.sum_of(whole)
            for whole in wholes
        )
    known = theirs if isinstance(wholes[0], Excerpt) else ours
    if options.tolerance_stated:
        allowed = sums.allowed_by(known, result.tolerance)
    else:
        allowed = sums.allowed_by_default(known, PRECISIONS[result.noise.precision] if result.noise else FP32)
    if math.isfinite(ours.value) and math.isfinite(theirs.value):
        agrees = not abs(ours.value - theirs.value) > allowed
    else:
        agrees = str(ours.value) == str(theirs.value)
    if agrees:
        return result
    other = OtherSum(reference=ours.value, candidate=theirs.value, allowed=allowed, verified=False)
    return replace(result, verdict="differ", noise=None, findings=(other,))
