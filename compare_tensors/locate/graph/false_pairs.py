"""Pairs that a walk proved false: tensors that differ, but only because they are not the same tensor."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from compare_tensors.backends.runtime import is_float
from compare_tensors.causes.nodes.differences import Counterpart
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.model import operators
from compare_tensors.model.network import Network, Node
from compare_tensors.noise.distance import HALF_PRECISIONS, coarsest, quiet
from compare_tensors.noise.likeness import CLEARLY_NEARER, SAME_IN_FP32, pairing_limit
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import PairedTensor, Trace
from compare_tensors.replay.walk import SHAPE_REASON

WINDOW = 96  # tensors searched upstream for a difference that a later one undoes
NEARBY = 12  # tensors searched upstream for a node that the other model runs later
MOST_SUSPECTS, ALWAYS_SEARCHED = 200, 12
VANISHED = 50  # times smaller at the outputs


def find(trace: Trace) -> set[str]:
    """Tensors that differ only until a later node undoes it: a factor moved past a MatMul, or a layout."""
    suspects = [
        paired_tensor
        for paired_tensor in trace.paired_tensors.values()
        if paired_tensor.exceeds_tolerance or _is_stuck(paired_tensor)
    ]
    false = {each.name for each in trace.paired_tensors.values() if _was_taken_early(trace, each)}
    for position, paired_tensor in enumerate(suspects[:MOST_SUSPECTS]):
        is_thorough = position < ALWAYS_SEARCHED or _has_shrunk(paired_tensor)
        undone = _undone_at(trace, paired_tensor, is_thorough) or (
            {paired_tensor.name} if is_absorbed(trace, paired_tensor) else set()
        )
        false |= undone or _made_later(trace, paired_tensor)
    return (false | _without_effect(trace, suspects)) - set(trace.network.outputs) - set(trace.network.inputs)


def without_near_misses(trace: Trace, faults: list[Fault]) -> list[Fault]:
    """In half precision, a torch tensor that was paired by its values may be a near neighbour of the right one.

    So an error that pairing could have made counts only if the outputs, too, are beyond what rounding does.
    """
    if not trace.other_side.backend.is_source:
        return faults

    def is_slight(fault: Fault) -> bool:
        precision = trace.paired_tensors[fault.tensor].precision
        return precision in HALF_PRECISIONS and 0 < fault.replay.severity <= 2 * pairing_limit(precision)

    outputs = [name for name in trace.network.outputs if name in trace.paired_tensors]
    if not outputs or not any(map(is_slight, faults)) or trace.network.inputs.keys() - trace.inputs.keys():
        return faults
    precision = coarsest(each.precision for each in trace.paired_tensors.values())
    for name in outputs:
        span = trace.replayable(name, lambda _: True, precision)
        if span.before.l2 and not (is_float(span.baseline) and span.bound().admits(span.wanted)):
            return faults
    return [fault for fault in faults if not is_slight(fault)]


def _was_taken_early(trace: Trace, paired_tensor: PairedTensor) -> bool:
    """Values alone may pair a tensor with the next one, where a node does as little as adding an epsilon."""
    added, is_by_values = paired_tensor.added, trace.other_side.pairs.get(paired_tensor.name) != paired_tensor.key
    if not is_by_values or added is None or not added.ok or paired_tensor.precision != "fp32":
        return False
    return added.severity > quiet("fp32") and is_absorbed(trace, paired_tensor)


def _without_effect(trace: Trace, suspects: Sequence[PairedTensor]) -> set[str]:
    """Large differences that leave no trace in the outputs. Only in graphs of one size are they surely one tensor."""
    other_side, left = trace.other_side, 0.0
    if other_side.replayer is None:
        return set()
    for name in trace.network.outputs:
        output = trace.paired_tensors.get(name)
        if not output or not output.accumulated or output.accumulated.severity > pairing_limit(output.precision):
            return set()
        left = max(left, output.accumulated.severity)
    is_rewritten = _size(other_side.replayer.network) != _size(trace.network)
    return {
        each.name
        for each in suspects
        if (is_rewritten or each.name in other_side.guessed)
        and (not each.added or each.added.severity > VANISHED * left)
    }


def _made_later(trace: Trace, suspect: PairedTensor) -> set[str]:
    """Tensors that were paired too early: the other model runs their nodes only on its way to the suspect."""
    network, other = trace.network, trace.other_side.replayer
    if other is None or suspect.name not in network.producer:
        return set()
    counterpart = Counterpart(trace, other, suspect.name)
    extra = {node.op_type for node in counterpart.only_theirs}
    frontier = [name for name in trace.span(suspect.name)[1] if name in network.producer]
    for name in frontier:
        if network.producer[name].op_type in extra and trace.paired_tensors[name].key not in counterpart.frontier:
            return {name}  # it was paired with a sibling's equal output
    paths: deque[tuple[str, ...]] = deque((name,) for name in frontier if _transposes(counterpart.theirs))
    for _ in range(NEARBY):  # an optimiser pushes a Transpose past the nodes that ignore layout
        if paths and (node := network.producer.get((path := paths.popleft())[-1])):
            seen = trace.paired_tensors.get(path[-1])
            if seen and _transposes(trace.span(seen.name)[0]) and not _transposes(trace.their_span(seen.key)[0]):
                return set(path) & trace.paired_tensors.keys()
            if node.op_type not in operators.HEAVY:
                paths += ((*path, name) for name in network.data(node))
    return set()


def _transposes(nodes: Sequence[Node]) -> bool:
    return any(node.op_type == "Transpose" for node in nodes)


def _size(network: Network) -> int:
    return sum(node.op_type not in operators.TRANSPARENT for node in network.nodes)


def _has_shrunk(paired_tensor: PairedTensor) -> bool:
    """Whether it is much nearer to the model's own run than to the replay, as where a difference is undone."""
    added, accumulated = paired_tensor.added, paired_tensor.accumulated
    return added is None or accumulated is None or accumulated.severity < added.severity / 2


def _is_stuck(paired_tensor: PairedTensor) -> bool:
    return paired_tensor.unchecked is not None and paired_tensor.unchecked.reason == SHAPE_REASON


def is_absorbed(trace: Trace, suspect: PairedTensor) -> bool:
    """Whether the other side's tensor is really the next node's output: a Relu done in place, or by a quantiser."""
    readers = trace.network.consumers[suspect.name]
    if len(readers) != 1 or suspect.added is None or suspect.name in trace.network.outputs:
        return False
    target, values = readers[0].outputs[0], suspect.values()
    after = trace.paired_tensors.get(target)
    if after is not None and not np.array_equal(after.values(), values):
        return False
    nodes, frontier = trace.span(target, suspect.name.__eq__)
    if any(name not in trace.paired_tensors and name not in trace.inputs for name in frontier):
        return False
    span = Span(trace.backend, nodes, {name: trace.given(name) for name in frontier}, target, values)
    return span.before.l2 <= min(suspect.added.severity / CLEARLY_NEARER, pairing_limit(suspect.precision))


def _undone_at(trace: Trace, suspect: PairedTensor, is_thorough: bool) -> set[str]:
    """Tensors before the suspect, if it is right when replayed past them; only the nearest unless `is_thorough`."""
    network = trace.network
    region, doubtful = _doubtful_before(trace, suspect)
    made = sorted((name for name in region if name in network.producer), key=network.producer.__getitem__)
    error = suspect.added.severity if suspect.added else np.inf
    counts = (1, 2, 4, len(doubtful)) if is_thorough else (1,)
    for count in sorted({count for count in counts if 0 < count <= len(doubtful)}):
        skipped = set(doubtful[:count])
        for name in made:
            if not skipped.isdisjoint(network.producer[name].reads):
                skipped.add(name)
        starts = trace.span(suspect.name, skipped.__contains__)[1]
        if any(name in network.inputs and name not in trace.inputs for name in starts):
            continue
        span = trace.replayable(suspect.name, skipped.__contains__)
        left = span.before.l2
        if CLEARLY_NEARER * left < min(error, 1.0) and left <= max(span.noise().l2, SAME_IN_FP32 / 2):
            return (skipped - {suspect.name}) & trace.paired_tensors.keys()
    return set()


def _doubtful_before(trace: Trace, suspect: PairedTensor) -> tuple[list[str], list[str]]:
    """The tensors upstream, nearest first, as far as pairs that are sure; and those of them that may be false."""
    network, other_side = trace.network, trace.other_side
    region, doubtful = [suspect.name], []
    for later in region:
        if len(region) >= WINDOW:
            break
        for name in network.data(network.producer[later]) if later in network.producer else ():
            if name in region or name in network.inputs:
                continue
            if (seen := trace.paired_tensors.get(name)) is not None:
                is_by_values = other_side.pairs.get(name) != seen.key
                if seen.added is None and not _is_stuck(seen):
                    continue
                if seen.exceeds_tolerance or (is_by_values and seen.added and not seen.added.identical):
                    doubtful.append(name)
                elif not other_side.has_nodes and not is_by_values:
                    continue
            region.append(name)
    return region, doubtful
