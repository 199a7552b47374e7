"""Budgets, for people who accept a lossy model: they decide in place of the default verdict."""

import math
from dataclasses import replace

from compare_tensors.core.tensor import Pair
from compare_tensors.options import Options
from compare_tensors.results import TensorResult
from compare_tensors.results.noise import Budget, Measure


def within_budgets(result: TensorResult, pair: Pair, options: Options) -> TensorResult:
    """Another shape, a stray NaN or a stated tolerance still fails it."""
    stats = result.stats
    if stats is None or not options.has_budget:
        return result
    budgets = []
    if (limit := options.min_cosine) is not None:
        cosine = stats.cosine if stats.cosine is not None else 0.0 if stats.max_abs else 1.0
        budgets.append(Budget(Measure.COSINE, limit, cosine, cosine >= limit))
    if (limit := options.max_relative_l2) is not None:
        relative = stats.relative_l2 or 0.0
        budgets.append(Budget(Measure.RELATIVE_L2, limit, relative, relative <= limit))
    if (limit := options.max_kl) is not None:
        divergence = mean_divergence(pair, options.class_axis) if stats.max_abs else 0.0
        budgets.append(Budget(Measure.KL, limit, divergence, divergence <= limit))
    is_broken = stats.mismatched_nonfinite or (options.tolerance_stated and stats.mismatched)
    if is_broken or not all(budget.holds for budget in budgets):
        return replace(
            result,
            verdict="differ",
            budgets=tuple(budgets),
            findings=tuple(each for each in result.findings if each.verified),
        )
    return replace(result.passed(), budgets=tuple(budgets), noise=None)


def mean_divergence(pair: Pair, class_axis: int | None) -> float:
    """The mean over rows. With fewer than two classes every softmax is the same, so nothing would be measured."""
    from compare_tensors.causes.tensors.prediction import predict

    shape, axis = pair.reference.shape, -1 if class_axis is None else class_axis
    is_complex = "c" in (pair.reference.dtype.kind, pair.candidate.dtype.kind)
    if is_complex or not -len(shape) <= axis < len(shape) or shape[axis] < 2:
        return math.nan
    return predict(pair, axis).kl_mean
