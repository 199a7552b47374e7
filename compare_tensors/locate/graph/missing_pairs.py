"""Pairs for the tensors after a fault. Their values pair nothing, since all that follows a fault differs."""

from collections import defaultdict
from collections.abc import Container
from contextlib import suppress

import numpy as np

from compare_tensors.backends.ort.executor import Executor, is_float
from compare_tensors.backends.ort.runtime import RunError
from compare_tensors.match.downstream import consequences
from compare_tensors.model.network import Node
from compare_tensors.noise.likeness import pairing_limit
from compare_tensors.replay.trace import Trace

TIGHT_SPAN = 2  # nodes; a fault in no more than these needs no narrowing
FOLLOWED_NODES = 5
FEW_TRIALS, MANY_TRIALS = 3, 24  # tensors tried as one node's input: always, and while the budget lasts
TRIAL_BUDGET = 600

WeightMark = tuple[int, float, float]


def find(trace: Trace) -> dict[str, str]:
    """Pairs inside long or unchecked spans. Each free tensor is tried as the input of a node that has its own weight.

    A node without one could be any of its kind, so the wrong input would reproduce a tensor too.
    """
    evidence = trace.evidence
    if not evidence.spare or len(trace.names) >= len(evidence.tensors) or not (lost := _lost_nodes(trace)):
        return {}
    found: dict[str, str] = {}
    taken, budget = set(trace.names), TRIAL_BUDGET
    by_weight = _inputs_by_weight(evidence.executor) if evidence.executor else {}
    for node in lost:
        name, *others = trace.network.data(node)
        if others or name not in trace.unpaired or name in found or not (mark := _weight_mark(trace.executor, node)):
            continue
        fitting = evidence.index.fitting(trace.unpaired[name].shape)
        marked = [key for key in by_weight.get(mark, ())[:FEW_TRIALS] if key in fitting]
        most = MANY_TRIALS if budget > 0 else 0 if by_weight else FEW_TRIALS
        for key in marked + _likely_keys(trace, name, taken)[:most]:
            budget -= key not in marked
            if _is_input(trace, node, name, key):
                found[name] = key
                taken.add(key)
                break
    return found or _last_outputs(trace)


def _lost_nodes(trace: Trace) -> list[Node]:
    network = trace.network
    lost = {node for node in network.nodes if node not in trace.covered}
    for sighting in trace.sightings.values():
        if sighting.is_gross:
            nodes = [node for node in trace.span(sighting.name)[0] if not network.is_fixed(node)]
            lost.update(nodes if len(nodes) > TIGHT_SPAN else ())
    return sorted(filter(network.data, lost))


def _weight_mark(executor: Executor, node: Node) -> WeightMark | None:
    """What survives a transposition or float16 of a weight that only this node has."""
    network = executor.network
    for name in node.reads:
        if name in network.fixed and len(network.consumers[name]) == 1:
            with suppress(RunError), np.errstate(all="ignore"):
                weight = executor.constant(name)
                if is_float(weight) and weight.size > 1 and (low := weight.min()) < (high := weight.max()):
                    return weight.size, float(np.float16(low)), float(np.float16(high))
    return None


def _inputs_by_weight(executor: Executor) -> dict[WeightMark, list[str]]:
    inputs = defaultdict(list)
    for node in executor.network.nodes:
        if len(data := executor.network.data(node)) == 1 and (mark := _weight_mark(executor, node)):
            inputs[mark].append(data[0])
    return inputs


def _last_outputs(trace: Trace) -> dict[str, str]:
    """In a dump that pairs by values, a faulty output is the one tensor of its shape that is left."""
    evidence, found = trace.evidence, {}
    if trace.names.keys().isdisjoint(evidence.spare):
        return {}
    for name in trace.network.outputs:
        if name in trace.unpaired and name not in evidence.pairs:
            shape = trace.unpaired[name].shape
            free = [key for key in evidence.index.fitting(shape) if key not in trace.names]
            if len(free) == 1 and evidence.index.shapes[free[0]] == shape:
                found[name] = free[0]
    return found


def _likely_keys(trace: Trace, name: str, taken: Container[str]) -> list[str]:
    """The nearest and the earliest of the free tensors, then the rest. Of copies, only the first counts as near."""
    index, wanted = trace.evidence.index, trace.unpaired[name]
    in_order = [key for key in index.fitting(wanted.shape) if key not in taken]
    first_at = {distance: key for key, distance in reversed(index.distances(wanted, in_order).items())}
    nearest = [first_at[distance] for distance in sorted(first_at)]
    return list(dict.fromkeys(nearest[:FEW_TRIALS] + in_order[:FEW_TRIALS] + nearest + in_order))


def _is_input(trace: Trace, node: Node, name: str, key: str) -> bool:
    evidence, dtype = trace.evidence, trace.network.declared(name).dtype or np.dtype(np.float32)
    trial = {name: evidence.tensors[key].array().astype(dtype).reshape(trace.unpaired[name].shape)}
    limit = pairing_limit(evidence.precision)
    made = consequences(trace.executor, [node], {}, trial, FOLLOWED_NODES)
    return any(is_float(array) and array.size > 1 and evidence.index.find(array, limit, {key}) for array in made)
