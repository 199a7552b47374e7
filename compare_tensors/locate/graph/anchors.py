"""Finding the way back after a fault. Values pair nothing there, since all that follows a fault differs."""

import math
from collections import defaultdict, deque
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from compare_tensors.backends.ort.executor import Executor, Values, is_float
from compare_tensors.backends.ort.runtime import RunError
from compare_tensors.match.twins import twin_reach
from compare_tensors.model.network import Node
from compare_tensors.replay.trace import Trace

TIGHT_SPAN = 2  # nodes
PROBE_DEPTH = 5  # nodes run after an anchor
PROBES, MOST_PROBES = 3, 24  # tensors tried for an anchor's input: always, and while the budget lasts
PROBE_BUDGET = 600


def anchors(trace: Trace) -> dict[str, str]:
    """Pairs inside long or unchecked spans. A node's input is the tensor that, run through it, gives another's twin."""
    evidence, network = trace.evidence, trace.network
    if not evidence.spare or len(trace.names) >= len(evidence.tensors):
        return {}
    lost = {node for node in network.nodes if node not in trace.covered}
    for sighting in (each for each in trace.sightings.values() if each.is_gross):
        nodes = [node for node in trace.span(sighting.name)[0] if not network.is_fixed(node)]
        lost.update(nodes if len(nodes) > TIGHT_SPAN else ())
    found: dict[str, str] = {}
    taken, budget = set(trace.names), PROBE_BUDGET
    by_weight = _inputs_by_weight(evidence.executor) if lost and evidence.executor is not None else {}
    for node in sorted(lost):
        data = network.data(node)
        if len(data) != 1 or data[0] not in trace.unpaired or data[0] in found:
            continue
        if (mark := _weight_mark(trace.executor, node)) is None:
            continue
        size = math.prod(trace.unpaired[data[0]][0])
        marked = [key for key in by_weight.get(mark, ())[:PROBES] if key in evidence.twins.shapes]
        likely = islice(_likely_keys(trace, data[0], taken), MOST_PROBES if budget > 0 else PROBES * (not by_weight))
        for key in chain((key for key in marked if evidence.tensors[key].size == size), likely):
            budget -= key not in marked
            if _leads_to_twin(trace, node, key):
                found[data[0]] = key
                taken.add(key)
                break
    return found or _last_outputs(trace)


def _weight_mark(executor: Executor, node: Node) -> tuple | None:
    """What survives a transposition or float16 of a weight that only this node has.

    Without such a weight, any tensor of the right size would lead to a twin.
    """
    network = executor.network
    for name in node.reads:
        if name in network.fixed and len(network.consumers[name]) == 1:
            with suppress(RunError), np.errstate(all="ignore"):
                weight = executor.constant(name)
                if is_float(weight) and weight.size > 1 and (low := weight.min()) < (high := weight.max()):
                    return weight.size, float(np.float16(low)), float(np.float16(high))
    return None


def _inputs_by_weight(executor: Executor) -> dict[tuple, list[str]]:
    inputs: dict[tuple, list[str]] = defaultdict(list)
    for node in executor.network.nodes:
        if len(data := executor.network.data(node)) == 1 and (mark := _weight_mark(executor, node)):
            inputs[mark] += data
    return inputs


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


def _likely_keys(trace: Trace, name: str, taken: Container[str]) -> Iterator[str]:
    twins = trace.evidence.twins
    shape, sample = trace.unpaired[name]
    nearest = twins.nearest(math.prod(shape), sample, taken)
    in_order = [key for key in twins.by_size.get(math.prod(shape), ()) if key not in taken]
    yield from (dict.fromkeys((*nearest[:PROBES], *in_order[:PROBES], *nearest[PROBES:], *in_order)))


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
