"""Differences beyond the tolerance that are still no fault of the node."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from compare_tensors.backends.non_finite import is_tainted
from compare_tensors.backends.runtime import is_array, is_float
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import HALF_PRECISIONS, epsilon
from compare_tensors.noise.precision import PRECISIONS
from compare_tensors.noise.propagation import WINOGRAD, is_whole
from compare_tensors.replay import ties
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import PairedTensor, Trace

NEAR_A_STEP = 8  # rounding errors
LENIENCE = 30  # times the noise; beyond that and a half precision's error, no lenient bound needs making
SHAKES = 12  # tries at tipping a decision
SMOOTH_TYPES = (TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


@dataclass(frozen=True)
class Excuse:
    holds: bool  # for the whole difference
    ignored: np.ndarray | None = None  # positions that a tie, or NaN or infinity in the span's inputs, reach
    ties: tuple[Node, ...] = ()  # at which the other side chose another of equals


def excuse(trace: Trace, paired_tensor: PairedTensor, span: Span) -> Excuse:
    calm, wanted, is_default = span.baseline, span.wanted, not trace.options.tolerance_stated
    if calm is None:
        return Excuse(False)
    if calm.shape != wanted.shape:  # one detection more or fewer
        return Excuse(is_default and any(other.shape == wanted.shape for other in _tipped(span)))

    def passes(skip: np.ndarray) -> bool:
        with np.errstate(all="ignore"):
            rest = np.where(skip, wanted.astype(np.float64), calm.astype(np.float64))
        return trace.judge_replay(rest, paired_tensor).ok

    if (ignored := _reach_of_non_finite(span, calm)) is not None and passes(ignored):
        return Excuse(True, ignored)
    span = span.ignoring(ignored)
    if tie := _tie(span, calm, passes, trace.other_side.backend.is_source):
        return tie
    return Excuse(is_default and paired_tensor.precision != "int8" and _is_rounding(span, calm, passes), ignored)


def _is_rounding(span: Span, calm: np.ndarray, passes: Callable[[np.ndarray], bool]) -> bool:
    is_small = span.before.l2 <= WINOGRAD.l2 and span.before.peak <= WINOGRAD.peak
    if is_small and span.precision != "fp64" and any(_may_be_winograd(span, node) for node in span.core):
        return True
    stepped = any(_is_stepped(span, node) for node in span.core)
    is_near = span.before.l2 <= max(LENIENCE * span.noise().l2, PRECISIONS["fp16"].kernel)
    if is_near and is_float(calm) and not (stepped and is_whole(calm)):
        bound = span.bound(is_lenient=True)
        if bound.admits(span.wanted) and passes(~bound.outside(span.wanted)):
            return True
    if not stepped:
        return False
    reached = _on_a_step(span, calm)
    for other in _tipped(span) if span.target not in span.decisions else ():
        reached = reached | (other.shape == calm.shape and other != calm)  # an id picked so may be any other
    return passes(reached)


def _may_be_winograd(span: Span, node: Node) -> bool:
    if node.op_type != "Conv":
        return False
    attributes, (_, depth, *kernel) = span.network.attributes(node.proto), span.shape(node.reads[1]) or (1, 1)
    steps = (*(attributes["strides"] or ()), *(attributes["dilations"] or ()))
    return depth > 1 and max(kernel, default=1) > 1 and all(step == 1 for step in steps)


def _tie(span: Span, calm: np.ndarray, passes: Callable[[np.ndarray], bool], is_torch: bool) -> Excuse | None:
    """If it differs only where a choice among equals, which the other side does not show, decides the value."""
    reached = np.zeros(calm.shape, bool) if span.skip is None else span.skip
    tied, is_met = [], False
    for node in span.core:
        if node.op_type not in ties.RANKERS or (name := node.outputs[-1]) == span.target:
            continue
        is_exact = node.reads[0] in span.given and span.precision == "fp32"
        if is_exact and ties.is_specified(node, span.network.attributes(node.proto), is_torch):
            continue
        source, chosen = span.value(node.reads[0]), span.value(name)
        if source is None or chosen is None or not chosen.size:
            continue
        for choice in ties.other_choices(node, span.network.attributes(node.proto), source, chosen):
            other = span.replay(watch={name: choice}.get)
            if other is not None and other.shape == calm.shape and (moved := other != calm).any():
                reached, is_met = reached | moved, is_met or span.miss(other).l2 <= span.noise().l2
                tied.append(node)
    # If every value may move, only a choice that gives the other side's values proves anything.
    if not tied or not (is_met or (not reached.all() and passes(reached))):
        return None
    return Excuse(True, reached, tuple(tied))


def _is_stepped(span: Span, node: Node) -> bool:
    operands = [span.value(name) for name in node.reads if name] if node.op_type in operators.STEPPED else []
    if operands and all(is_array(each) and not is_float(each) for each in operands):  # no rounding reaches it
        return False
    if node.op_type == "Cast" and span.precision != "fp32":
        return span.network.attributes(node.proto)["to"] not in SMOOTH_TYPES
    return node.op_type in operators.STEPPED or operators.is_quantized(node.op_type)


def _reach_of_non_finite(span: Span, calm: np.ndarray) -> np.ndarray | None:
    """Runtimes differ in what Relu, Max or a pool makes of NaN. Whichever made the NaN is named instead."""
    tainted = {name for name, value in span.given.items() if is_tainted(value, name in span.network.masks)}
    if not tainted:
        return None
    reached = ~np.isfinite(calm) if is_float(calm) else np.zeros(calm.shape, bool)
    for stand_in in (-1e4, 0.0, 1e4):

        def mended(name: str, values: np.ndarray, stand_in: float = stand_in) -> np.ndarray:
            return np.where(np.isfinite(values), values, values.dtype.type(stand_in)) if name in tainted else values

        other = span.replay(watch=mended)
        reached = reached | (True if other is None or other.shape != calm.shape else other != calm)
    if is_float(calm) and not any(np.isnan(span.given[name]).any() for name in tainted):
        # NaN made of an infinity that has an answer is a fault.
        reached = reached & ~(np.isfinite(calm) & np.isnan(span.wanted))
    return np.asarray(reached)


def _tipped(span: Span) -> Iterator[np.ndarray]:
    """The target, after decisions that half-precision rounding may have tipped."""
    for salt in range(SHAKES if span.precision in HALF_PRECISIONS and span.decisions and len(span.core) > 1 else 0):
        _, decisions = span.decided((), span.arithmetic.shaking((-1) ** salt * epsilon(span.precision), salt))
        if (other := span.replay(watch=decisions.get)) is not None:
            yield other


def _on_a_step(span: Span, calm: np.ndarray) -> np.ndarray:
    """Where a rounding error can tip a comparison, a floor or a quantiser to what the other side has."""
    step = NEAR_A_STEP * epsilon(span.precision)
    low, high = calm, calm
    for amount in (step, -step, 2 * step, -2 * step):
        other = span.replay(watch=span.arithmetic.shaking(amount, salt=int(abs(amount) > step)))
        if other is not None and other.shape == calm.shape:
            low, high = np.minimum(low, other), np.maximum(high, other)
    if is_float(calm):
        margin = (high - low) / 2
        low, high = low - margin, high + margin
    return np.asarray((low <= span.wanted) & (span.wanted <= high))
