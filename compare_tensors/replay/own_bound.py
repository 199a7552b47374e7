"""The default rule allows for a whole network's drift. A few nodes get only what their own rounding does."""

from dataclasses import replace

import numpy as np

from compare_tensors.backends.runtime import is_float
from compare_tensors.core.grid import thinned
from compare_tensors.model import operators
from compare_tensors.noise.bound import Bound
from compare_tensors.noise.distance import HALF_PRECISIONS, epsilon, size
from compare_tensors.noise.masks import MASKED
from compare_tensors.replay import quantized
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import PairedTensor, Trace
from compare_tensors.results.run_findings import Scope

TWO_ROUNDINGS = 0.75  # epsilons; any node may add as much
NOISE_PEAK = 4  # times the RMS that rounding is allowed, which no single value of it reaches
WRONG = 0.01  # of a value's own size
FEWEST_WRONG = 4  # values
LONGEST_ACTIVATION = 4  # nodes after its curve
SAMPLED = 4099  # values
# Every runtime gives each result of these to within its own rounding, or that of the terms of its sum.
ACCURATE = operators.MOVERS | operators.named(
    "Abs Add Conv ConvTranspose Div Einsum Exp Gemm LeakyRelu MatMul Mul Neg Reciprocal ReduceMean ReduceSum Relu "
    "Sqrt Sub"
)


def held(trace: Trace, paired_tensor: PairedTensor, ours: np.ndarray, theirs: np.ndarray) -> PairedTensor:
    """With a tolerance of its own, if it has more error than its bound."""
    added, precision = paired_tensor.added, paired_tensor.precision
    if trace.options.tolerance_stated or added is None or added.stats is None or added.identical:
        return paired_tensor
    if precision == "int8":
        allowed = quantized.allowed_error(trace, paired_tensor)
    elif precision in HALF_PRECISIONS:
        allowed = _in_half(trace, paired_tensor) if added.severity > TWO_ROUNDINGS * epsilon(precision) else None
    else:
        allowed = _among_small_values(trace, paired_tensor, ours, theirs) if added.ok else None
    if allowed is None:  # where the run did not round, a cause can be proved that is far slighter than its rounding
        is_wide = added.ok and not rounds_in(trace, paired_tensor.name)
        return replace(paired_tensor, precision="fp32") if is_wide else paired_tensor
    tightened = replace(paired_tensor, allowed=min(NOISE_PEAK * allowed, (added.stats.max_abs or 0) / 2))
    result = trace.judge_replay(ours, tightened)
    return paired_tensor if result.ok else replace(tightened, added=replace(result, reopen=None))


def rounds_in(trace: Trace, name: str, scope: Scope | None = None) -> bool:
    """Whether a run that is narrow only for its products or its weights rounds anything in this span."""
    narrow = trace.other_side.narrow
    if (scope := scope or (narrow.scope if narrow else Scope.ALL)) is Scope.ALL:
        return True
    nodes = trace.span(name)[0]
    has_weights = scope is Scope.WEIGHTS and any(not trace.network.fixed.isdisjoint(node.reads) for node in nodes)
    return has_weights or any(node.op_type in operators.HEAVY for node in nodes)


def _in_half(trace: Trace, paired_tensor: PairedTensor) -> float | None:
    """The RMS error that rounding explains, if the span has more; else None."""
    span = trace.replayable(paired_tensor.name)
    if not is_float(span.baseline) or _admits(span.bound(draws=1), span):
        return None
    if _admits(bound := span.bound(is_lenient=True), span):
        return None
    return min(bound.limit.l2, span.before.l2) * size(span.wanted, paired_tensor.name in trace.network.masks)


def _admits(bound: Bound, span: Span) -> bool:
    """A decision that rounding tips moves single values by any amount."""
    may_jump = any(node.op_type in operators.STEPPED and node.op_type != "Cast" for node in span.core)
    return bound.admits(span.wanted) and (may_jump or span.before.peak <= bound.limit.peak)


def _among_small_values(
    trace: Trace, paired_tensor: PairedTensor, ours: np.ndarray, theirs: np.ndarray
) -> float | None:
    """Beside large values, small ones look like zeros to the default rule, but not to their own bound."""
    if trace.network.producer[paired_tensor.name].op_type not in ACCURATE or ours.dtype.kind != "f":
        return None
    if paired_tensor.name in trace.network.masks and (ours <= MASKED).any():
        return None
    if _wrong(thinned(ours.ravel(), SAMPLED), thinned(theirs.ravel(), SAMPLED)).sum() < FEWEST_WRONG:
        return None
    span = trace.replayable(paired_tensor.name)
    if span.baseline is None or any(node.op_type not in ACCURATE for node in span.core) or _follows_a_curve(span):
        return None
    wrong = span.bound().outside(theirs) & _wrong(ours, theirs)
    return float(np.median(np.abs(theirs - ours)[wrong])) / NOISE_PEAK**2 if wrong.sum() >= FEWEST_WRONG else None


def _follows_a_curve(span: Span) -> bool:
    """A runtime may fuse these nodes with an erf or a sigmoid before them, whose tail it then approximates anew."""
    network, names = span.network, set(span.given)
    for _ in range(LONGEST_ACTIVATION):
        makers = [network.producer[name] for name in names if name in network.producer]
        if any(node.op_type in operators.SATURATING | operators.SOFTMAXES for node in makers):
            return True
        names = {name for node in makers if node.op_type not in operators.HEAVY for name in network.data(node)}
    return False


def _wrong(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray((np.abs(theirs - ours) > WRONG * np.abs(ours)) & (np.abs(ours) > np.finfo(np.float32).tiny))
