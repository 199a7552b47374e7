"""Which side is wrong at a fault: each is set against the specification, in exact arithmetic."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from compare_tensors.backends.runtime import Value, is_array, is_float
from compare_tensors.causes.verification import LEAST_GAIN
from compare_tensors.locate.graph.disputes import is_open
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import miss
from compare_tensors.noise.likeness import SAME_IN_ANY_PRECISION
from compare_tensors.noise.precision import FP32
from compare_tensors.replay.exact import exactly
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import Trace
from compare_tensors.results.graph import WrongSide
from compare_tensors.results.run_findings import ReplayIsWrong

WORK = 200_000_000  # values computed for all of a run's faults; later ones are left undecided


def decided(faults: Sequence[Fault]) -> list[Fault]:
    work, found = 0, []
    for fault in faults:
        if fault.trace is not None and fault.nodes and work < WORK:
            span = fault.trace.replayable(fault.tensor)
            fault = _decided(fault, fault.trace, span)
            work += span.work
        found.append(fault)
    return found


def _decided(fault: Fault, trace: Trace, span: Span) -> Fault:
    other_side = trace.other_side
    ours, theirs = other_side.roles(WrongSide.REFERENCE, WrongSide.CANDIDATE)
    # A torch module or a second model says itself what is meant, so the candidate is what departs from it.
    departing = WrongSide.CANDIDATE if other_side.backend.is_source else theirs
    if (
        len(fault.nodes) == 1
        and not other_side.has_nodes
        and is_open(span, fault.nodes[0], other_side.backend.is_source)
    ):
        return replace(fault, wrong_side=WrongSide.DISPUTED)
    exact = exactly(span)
    if not is_array(exact):
        return replace(fault, wrong_side=departing) if other_side.has_nodes or departing is not theirs else fault
    assert exact is not None
    masks = span.target in span.network.masks
    skip = _agreeing(span, exact)
    our_error, their_error = (_error(side, exact, masks, skip) for side in (span.baseline, span.wanted))
    if _is_clearly_nearer(our_error, their_error):
        is_dump = not other_side.has_nodes and not other_side.backend.is_source
        return replace(fault, wrong_side=departing, is_replay_right=is_dump)
    if not _is_clearly_nearer(their_error, our_error):
        return fault
    if _ignores_an_attribute(span, fault.nodes, exact):
        return replace(fault, wrong_side=departing)
    if span.centre is not span.baseline and miss(span.centre, exact, masks).l2 < our_error / LEAST_GAIN:
        return replace(fault, wrong_side=ours)  # the model's own half precision is to blame, and not its runtime
    finding = ReplayIsWrong(trace.backend.runtime.name, other_side.role, our_error, their_error)
    # The other causes say how to make the other side as wrong, unless it is the model that is to be mended.
    others = fault.findings if other_side.is_reference else ()
    ranked = sorted((*others, finding), key=lambda each: not each.verified)
    return replace(fault, wrong_side=ours, findings=tuple(ranked))


def _agreeing(span: Span, exact: np.ndarray) -> np.ndarray | None:
    """Where the fault is among small values, the rounding of the large ones would drown it."""
    if not is_float(exact) or span.baseline is None or not exact.shape == span.baseline.shape == span.wanted.shape:
        return None
    if span.before.l2 > FP32.network or span.precision != "fp32":
        return None
    agreeing = np.asarray(np.isclose(span.baseline, span.wanted, rtol=FP32.rtol, atol=0))
    return None if agreeing.all() else agreeing


def _error(values: np.ndarray | None, exact: np.ndarray, masks: bool, skip: np.ndarray | None) -> float:
    """In relative L2. Large integers that float64 cannot tell apart are still not equal."""
    error = miss(values, exact, masks, skip).l2
    return error or (2.0**-64 if exact.dtype.kind in "iu" and not np.array_equal(np.asarray(values), exact) else 0.0)


def _ignores_an_attribute(span: Span, nodes: Sequence[Node], exact: np.ndarray) -> bool:
    """Whether the evaluator agrees with the other side only because it, too, does without an attribute."""
    for node, attribute in [(each, stated) for each in nodes for stated in each.proto.attribute]:
        bare = onnx.NodeProto()
        bare.CopyFrom(node.proto)
        operators.set_attribute(bare, attribute.name, None)

        def run(each: Node, proto: onnx.NodeProto, *rest: Any, node: Node = node, bare: Any = bare) -> list[Value]:
            return span.backend.run(bare if each is node else proto, *rest)

        if _is_clearly_nearer(miss(span.replay(run=run), exact).l2, span.before.l2):
            return True
    return False


def _is_clearly_nearer(error: float, rival: float) -> bool:
    return error <= SAME_IN_ANY_PRECISION and LEAST_GAIN * error < rival
