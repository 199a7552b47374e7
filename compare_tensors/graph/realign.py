"""Mending the pairs after a walk: dropping those that proved false, and finding the way back after a fault."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from compare_tensors.graph.adoption import twin_reach
from compare_tensors.graph.blame import is_gross
from compare_tensors.graph.executor import Values, is_float
from compare_tensors.graph.network import Node
from compare_tensors.graph.runtime import RunError
from compare_tensors.graph.walk import Sighting, Trace

WINDOW = 96  # tensors searched upstream for a difference that a later one undoes
MOST_SUSPECTS = 200
TIGHT_SPAN = 2  # nodes
PROBE_DEPTH = 5  # nodes run after an anchor
PROBES = 3  # tensors tried for an anchor's input


def false_pairs(trace: Trace) -> set[str]:
    """Tensors that differ only until a later node undoes it: a factor moved past a MatMul, or a layout."""
    suspects = [sighting for sighting in trace.sightings.values() if is_gross(sighting) or _is_stuck(sighting)]
    false: set[str] = set()
    for sighting in suspects[:MOST_SUSPECTS]:
        false |= _undone_at(trace, sighting)
    outputs = [trace.sightings.get(name) for name in trace.network.outputs]
    if all(each and each.accumulated and each.accumulated.ok and _is_noise(each) for each in outputs):
        false |= {sighting.name for sighting in suspects if sighting.name in trace.evidence.guessed}
    return false - set(trace.network.outputs) - set(trace.network.inputs)


def _is_stuck(sighting: Sighting) -> bool:
    return sighting.unchecked is not None and "shape" in sighting.unchecked.reason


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
    for node in sorted(lost, key=lambda node: node.index):
        data = network.data(node)
        if len(data) == 1 and data[0] in trace.unpaired and data[0] not in found and _has_own_weights(trace, node):
            taken = trace.names.keys() | found.values()
            for key in _likely_keys(trace, data[0], taken):
                if _leads_to_twin(trace, node, key):
                    found[data[0]] = key
                    break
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
    nearest = twins.nearest(shape, sample, taken)
    last = max((position for position, key in enumerate(twins.by_shape.get(shape, ())) if key in taken), default=-1)
    following = twins.by_shape.get(shape, [])[last + 1 :]
    return iter(dict.fromkeys((*nearest[:PROBES], *following[: 2 * PROBES], *nearest[PROBES : 2 * PROBES])))


def _leads_to_twin(trace: Trace, start: Node, key: str) -> bool:
    network, evidence, executor = trace.network, trace.evidence, trace.executor
    name = network.data(start)[0]
    dtype = network.declared(name).dtype or np.dtype(np.float32)
    values: Values = {name: evidence.tensors[key].array().astype(dtype)}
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
