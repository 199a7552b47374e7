"""The only package that knows what rounding can do. `judge` gives the verdict on one pair."""

from dataclasses import replace

import numpy as np

from compare_tensors.core import blocks
from compare_tensors.core.dtypes import is_integral
from compare_tensors.core.stats import Stats, measure, passes
from compare_tensors.core.tensor import ArrayTensor, Pair, Tensor
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise import copies
from compare_tensors.noise.default import DefaultRule, Judgement
from compare_tensors.noise.negligible import MOST_AT_ONCE, is_negligible
from compare_tensors.noise.quantized import judge_quantized
from compare_tensors.options import Options
from compare_tensors.results import TensorResult

NOISE_SIZED = 1e-5
UNRELATED = 0.3  # relative L2
EXACT_INTEGERS = Tolerance(0.0, 0.0, "integers are exact")
EXACT_IDS = Tolerance(0.0, 0.0, "whole numbers are exact")


def judge(
    pair: Pair,
    options: Options,
    name: str = "",
    baseline: Pair | None = None,
    copied: bool = False,
    brief: bool = False,
) -> TensorResult:
    """`baseline` pairs the same reference with a trusted run. `copied` values are weights.

    A `brief` result is for a tensor inside a model, whose verdict counts but whose structure nobody reads.
    """
    reference, candidate = pair.reference, pair.candidate
    notes = tuple(dict.fromkeys(reference.origin.notes + candidate.origin.notes))
    result = TensorResult(
        name=name,
        verdict="differ",
        shape_reference=reference.shape,
        shape_candidate=candidate.shape,
        dtype_reference=reference.dtype.type.__name__,
        dtype_candidate=candidate.dtype.type.__name__,
        tolerance=EXACT_INTEGERS,
        stats=None,
        notes=notes,
        reopen=lambda: pair,
    )
    if reference.shape != candidate.shape:
        return replace(result, tolerance=choose_tolerance(pair, options))
    with np.errstate(all="ignore"):
        found = _judgement(
            Pair(_loaded_if_small(reference), _loaded_if_small(candidate), pair.mask), options, baseline, copied, brief
        )
    if found.verdict == "differ":
        notes += _advice(pair, found.stats, options)
    return replace(result, notes=notes, **vars(found))


def _judgement(pair: Pair, options: Options, baseline: Pair | None, copied: bool, brief: bool) -> Judgement:
    tolerance = _fixed_tolerance(pair, options)
    if tolerance is None:
        if copied and (pair.reference.origin.quantization or pair.candidate.origin.quantization):
            return judge_quantized(pair)
        if copied and options.precision not in ("int8", "fp8"):
            return copies.judge_copy(pair, options.precision)
        rule = DefaultRule(pair, options.precision)
        if not copies.holds_ids(rule):
            if baseline is not None:
                return rule.judge_against(baseline)
            return rule.judge_briefly() if brief else rule.judge(options.drift)
        tolerance = _for_ids(pair, options)
    stats = measure(pair, tolerance)
    return Judgement("differ" if stats.mismatched else "match", tolerance, stats)


def plainly_matches(pair: Pair, options: Options) -> bool:
    """True only where `judge` says match. It takes no statistics, and may say False of a match that needs them."""
    if pair.reference.shape != pair.candidate.shape:
        return False
    if _settled_at_once(pair, options):
        return True
    if (tolerance := _fixed_tolerance(pair, options)) is not None:
        return passes(pair, tolerance)
    with np.errstate(all="ignore"):
        rule = DefaultRule(pair, options.precision)
        return passes(pair, _for_ids(pair, options)) if copies.holds_ids(rule) else rule.plainly_matches()


def _settled_at_once(pair: Pair, options: Options) -> bool:
    reference, candidate = pair.reference, pair.candidate
    if not (type(reference) is type(candidate) is ArrayTensor and reference.values.size <= MOST_AT_ONCE):
        return False
    r, c = reference.values, candidate.values
    if r.dtype == c.dtype and r.tobytes() == c.tobytes():
        return True
    return not options.tolerance_stated and is_negligible(r, c, options.precision)


def choose_tolerance(pair: Pair, options: Options) -> Tolerance:
    """The one that marks wrong values. Under the default rule, being within it is not yet a match."""
    if pair.reference.shape != pair.candidate.shape:
        pair = Pair(pair.reference, pair.reference)
    if (tolerance := _fixed_tolerance(pair, options)) is not None:
        return tolerance
    with np.errstate(all="ignore"):
        rule = DefaultRule(pair, options.precision)
        return _for_ids(pair, options) if copies.holds_ids(rule) else rule.marking()


def _fixed_tolerance(pair: Pair, options: Options) -> Tolerance | None:
    if options.tolerance_stated:
        return Tolerance(options.atol or 0.0, options.rtol or 0.0)
    if any(is_integral(side.dtype) and side.origin.typed for side in (pair.reference, pair.candidate)):
        return EXACT_INTEGERS
    return None


def _for_ids(pair: Pair, options: Options) -> Tolerance:
    """Runtimes dump token ids as floats. A stated precision allows for a cast to a type that cannot hold them all."""
    return copies.one_rounding(pair, options.precision)[0] if options.precision else EXACT_IDS


def _loaded_if_small(tensor: Tensor) -> Tensor:
    """One read then serves both the sample and the statistics."""
    small = tensor.size <= blocks.BUDGET and not isinstance(tensor, ArrayTensor)
    return ArrayTensor(tensor.array(), tensor.origin) if small else tensor


def _advice(pair: Pair, stats: Stats, options: Options) -> tuple[str, ...]:
    if stats.mismatched_nonfinite:
        return ()
    if options.tolerance_stated:
        rounded = any(side.origin.decimals or side.origin.significant for side in (pair.reference, pair.candidate))
        return ("One side is rounded text, which only the default verdict allows for.",) if rounded else ()
    if max(stats.reference_rms or 0, stats.candidate_rms or 0) < NOISE_SIZED and (stats.relative_l2 or 0) > UNRELATED:
        return ("Both sides are near zero. If they are only rounding noise, they cannot be judged alone: give --atol.",)
    return ()
