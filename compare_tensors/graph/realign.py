"""Mending the pairs after a walk: dropping those that proved false, and finding the way back after a fault."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from compare_tensors.graph import operators
from compare_tensors.graph.adoption import twin_reach
from compare_tensors.graph.blame import is_gross
from compare_tensors.graph.executor import Values, is_float
from compare_tensors.graph.network import Network, Node
from compare_tensors.graph.runtime import RunError
from compare_tensors.graph.walk import SHAPE_REASON, Sighting, Trace

WINDOW = 96  # tensors searched upstream for a difference that a later one undoes
MOST_SUSPECTS = 200
TIGHT_SPAN = 2  # nodes
PROBE_DEPTH = 5  # nodes run after an anchor
PROBES, MOST_PROBES = 3, 24  # tensors tried for an anchor's input: always, and while the budget lasts
PROBE_BUDGET = 600


def false_pairs(trace: Trace) -> set[str]:
    """Tensors that differ only until a later node undoes it: a factor moved past a MatMul, or a layout."""
    suspects = [sighting for sighting in trace.sightings.values() if is_gross(sighting) or _is_stuck(sighting)]
    false: set[str] = set()
    for sighting in suspects[:MOST_SUSPECTS]:
        false |= _undone_at(trace, sighting)
    other, outputs = trace.evidence.executor, [trace.sightings.get(name) for name in trace.network.outputs]
    if all(each and each.accumulated and each.accumulated.ok and _is_noise(each) for each in outputs):
        # Whatever differs along the way has no effect. Only in a graph of the same nodes is it surely the same tensor.
        is_rewritten = other is not None and _census(other.network) != _census(trace.network)
        false |= {each.name for each in suspects if is_rewritten or each.name in trace.evidence.guessed}
    return false - set(trace.network.outputs) - set(trace.network.inputs)


def _census(network: Network) -> Counter[str]:
    return Counter(node.op_type for node in network.nodes if node.op_type not in operators.TRANSPARENT)


def _is_stuck(sighting: Sighting) -> bool:
    return sighting.unchecked is not None and sighting.unchecked.reason == SHAPE_REASON


def _is_noise(sighting: Sighting) -> bool:
    result = sighting.accumulated
    return result is not None and result.severity <= twin_reach(sighting.precision)


def _undone_at(trace: Trace, suspect: Sighting) -> set[str]:
    network, sightings = trace.network, trace.sightings
    is_model = trace.evidence.executor is not None
    region, pending, doubtful = {suspect.name: None}, deque([suspect.name]), []
    while pending and len(region) < WINDOW:
        node = network.producer.get(pending.popleft())
        for name in network.data(node) if node else ():
            seen = sightings.get(name)
            if name in region or name in network.inputs or (seen and seen.added is None and not _is_stuck(seen)):
                continue
            is_twin = seen is not None and trace.evidence.pairs.get(name) != seen.key
            if seen is not None and (is_gross(seen) or (is_twin and seen.added and not seen.added.identical)):
                doubtful.append(name)
            elif seen is not None and not is_model and not is_twin:
                continue
            region[name] = None
            pending.append(name)
    for count in sorted({min(count, len(doubtful)) for count in (1, 2, 4, len(doubtful))} - {0}):
        between = set(doubtful[:count])
        for name in sorted(region, key=lambda name: network.producer[name].index if name in network.producer else -1):
            if name in network.producer and not between.isdisjoint(network.producer[name].reads):
                between.add(name)
        if any(
            read in network.inputs and read not in trace.inputs
            for read in trace.span(suspect.name, between.__contains__)[1]
        ):
            continue
        span = trace.replayable(suspect.name, between.__contains__)
        error = suspect.added.severity if suspect.added else np.inf
        if span.before.l2 < min(error / 10, 0.1) and span.before.l2 <= max(span.noise().l2, 1e-5):
            return (between - {suspect.name}) & sightings.keys()
    return set()


def anchors(trace: Trace) -> dict[str, str]:
    """Pairs inside long or unchecked spans. A node's input is the tensor that, run through it, gives another's twin."""
    evidence, network = trace.evidence, trace.network
    if not evidence.spare or len(trace.names) >= len(evidence.tensors):
        return {}
    lost = {node for node in network.nodes if node not in trace.covered}
    for sighting in [sighting for sighting in trace.sightings.values() if is_gross(sighting)][:MOST_SUSPECTS]:
        nodes = [node for node in trace.span(sighting.name)[0] if not network.is_fixed(node)]
        lost.update(nodes if len(nodes) > TIGHT_SPAN else ())
    found: dict[str, str] = {}
    budget = PROBE_BUDGET
    for node in sorted(lost, key=lambda node: node.index):
        data = network.data(node)
        if len(data) == 1 and data[0] in trace.unpaired and data[0] not in found and _has_own_weights(trace, node):
            taken = trace.names.keys() | found.values()
            for key in islice(_likely_keys(trace, data[0], taken), MOST_PROBES if budget > 0 else PROBES):
                budget -= 1
                if _leads_to_twin(trace, node, key):
                    found[data[0]] = key
                    break
    return found or _last_outputs(trace)


def _last_outputs(trace: Trace) -> dict[str, str]:
    """In a dump that pairs by values, a faulty output has no twin. It is the one tensor of its shape that is left."""
    twins, found = trace.evidence.twins, {}
    is_by_values = any(key in trace.names for key in trace.evidence.spare)
    for name in (name for name in trace.network.outputs if name in trace.unpaired and is_by_values):
        shape = trace.unpaired[name][0]
        free = [key for key in twins.by_size.get(math.prod(shape), ()) if key not in trace.names]
        if len(free) == 1 and twins.shapes[free[0]] == shape and name not in trace.evidence.pairs:
            found[name] = free[0]
    return found


def _has_own_weights(trace: Trace, node: Node) -> bool:
    """Without them, any tensor of the right shape would lead to a twin."""
    network = trace.network
    for name in node.reads:
        if name in network.fixed and len(network.consumers[name]) == 1:
            with suppress(RunError):
                weight = trace.executor.constant(name)
                if is_float(weight) and weight.size > 1 and np.ptp(weight.flat[:256].astype(np.float32)) > 0:
                    return True
    return False


def _likely_keys(trace: Trace, name: str, taken: set[str]) -> Iterator[str]:
    twins = trace.evidence.twins
    shape, sample = trace.unpaired[name]
    nearest = twins.nearest(math.prod(shape), sample, taken)
    in_order = [key for key in twins.by_size.get(math.prod(shape), ()) if key not in taken]
    return iter(dict.fromkeys((*nearest[:PROBES], *in_order[:PROBES], *nearest[PROBES:], *in_order)))


def _leads_to_twin(trace: Trace, start: Node, key: str) -> bool:
    network, evidence, executor = trace.network, trace.evidence, trace.executor
    name = network.data(start)[0]
    dtype = network.declared(name).dtype or np.dtype(np.float32)
    values: Values = {name: evidence.tensors[key].array().astype(dtype).reshape(trace.unpaired[name][0])}
    pending = deque([start])
    for _ in range(PROBE_DEPTH):
        if not pending:
            break
        node = pending.popleft()
        try:
            values |= {read: executor.constant(read) for read in node.reads if read in network.fixed}
            output = executor.run(node.proto, executor.arguments(node, values) or [])[0]
        except RunError:
            return False
        if not is_float(output):
            return False
        if evidence.twins.find(output, twin_reach(evidence.precision), {key}):
            return True
        values[node.outputs[0]] = output
        pending += (each for each in network.consumers[node.outputs[0]] if set(network.data(each)) <= values.keys())
    return False
