"""Pairs for the tensors after a fault. Their values pair nothing, since all that follows a fault differs."""

import math
from collections import Counter, defaultdict
from collections.abc import Container
from contextlib import suppress
from functools import partial

import numpy as np

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, is_float
from compare_tensors.core.tensor import Shape, Tensor, TensorSet
from compare_tensors.match.downstream import consequences
from compare_tensors.match.index import sketch
from compare_tensors.match.layout import channels_first, find_channels_last, is_channels_last
from compare_tensors.match.other_side import OtherSide
from compare_tensors.match.sets import in_order
from compare_tensors.model.network import Node
from compare_tensors.noise.likeness import RELATED
from compare_tensors.noise.precision import PRECISIONS
from compare_tensors.replay.trace import Trace

TIGHT_SPAN = 2  # nodes; a fault in no more than these needs no narrowing
FOLLOWED_NODES = 5
FEW_TRIALS, MANY_TRIALS = 3, 24  # tensors tried as one node's input: always, and while the budget lasts
TRIAL_BUDGET = 600
MOST_STRAYS = 200  # of one size, that are set against each of the model's

WeightMark = tuple[int, float, float]


def find(trace: Trace) -> dict[str, str]:
    """By the first method that gives any."""
    other_side = trace.other_side
    if not other_side.spare or len(trace.names) >= len(other_side.tensors):
        return {}
    taken = set(trace.names)
    for name in trace.inputs.keys() - trace.paired_tensors.keys():  # a dump may hold them under any name
        if is_float(trace.inputs[name]) and (key := _holder(other_side, trace.inputs[name], taken)):
            taken.add(key)
    may_round_more = not any(each.added and each.added.severity for each in trace.paired_tensors.values())
    if may_round_more and (found := _nearest(trace, taken, PRECISIONS["bf16"].kernel)):  # than its type shows
        return found
    methods = (_by_order, _by_weight, partial(_nearest, limit=RELATED), _last_outputs)
    for method in methods:
        if found := {name: key for name, key in method(trace, set(taken)).items() if name not in other_side.refused}:
            return found
    return {}


def _nearest(trace: Trace, taken: Container[str], limit: float) -> dict[str, str]:
    """The model's first tensor that is nearer than any other to a free one of a dump. Later ones inherit its error."""
    other_side, best = trace.other_side, dict[str, tuple[float, int, str]]()
    names = defaultdict(list)
    for name, wanted in trace.unpaired.items():
        if name not in other_side.refused and np.ptp(wanted.values):
            names[wanted.shape].append(name)
    is_renamed = not other_side.has_nodes and 2 * len(other_side.spare) > len(other_side.tensors)
    for shape in names if is_renamed else ():  # among named tensors, one without a partner is simply another
        ours = np.array([trace.unpaired[name].values for name in names[shape]])
        scales = np.array([trace.unpaired[name].scale for name in names[shape]])
        for key in [key for key in other_side.index.fitting(shape) if key not in taken][:MOST_STRAYS]:
            distances = np.abs(ours - sketch(_arranged(other_side, key, shape)).values).sum(axis=1) / scales
            name = names[shape][int(distances.argmin())]
            nearest = float(distances.min()), trace.network.producer[name].index, name
            best[key] = min(best.get(key, nearest), nearest)
    near = [(index, distance, name, key) for key, (distance, index, name) in best.items() if distance < limit]
    return dict([min(near)[2:]]) if near else {}


def _arranged(other_side: OtherSide, key: str, shape: Shape) -> Tensor:
    tensor = other_side.tensors[key]
    return (
        channels_first(tensor, shape) if is_channels_last(other_side, tensor.shape, shape) else tensor.reshaped(shape)
    )


def _by_order(trace: Trace, taken: Container[str]) -> dict[str, str]:
    """If a dump and the model have tensors of the same sizes left, the first of each is tried as a pair."""
    other_side = trace.other_side
    if not isinstance(other_side.tensors, TensorSet):
        return {}
    shapes = other_side.index.shapes
    keys = [key for key in in_order(other_side.tensors) if key in shapes and key not in taken]
    sizes = Counter(math.prod(shapes[key]) for key in keys)
    if not keys or sizes != Counter(math.prod(each.shape) for each in trace.unpaired.values()):
        return {}
    name, wanted = next(iter(trace.unpaired.items()))
    fits = keys[0] in other_side.index.fitting(wanted.shape)
    return {name: keys[0]} if fits and _is_input(trace, trace.network.consumers[name], name, keys[0]) else {}


def _by_weight(trace: Trace, taken: set[str]) -> dict[str, str]:
    """Tries each free tensor as the input of a node that has its own weight.

    A node without one could be any of its kind, so the wrong input would reproduce a tensor too.
    """
    other_side, lost = trace.other_side, _lost_nodes(trace)
    found: dict[str, str] = {}
    budget = TRIAL_BUDGET
    by_weight = _inputs_by_weight(other_side.replayer) if lost and other_side.replayer else {}
    for node in lost:
        name, *others = trace.network.data(node)
        if others or name not in trace.unpaired or name in found or not (mark := _weight_mark(trace.backend, node)):
            continue
        fitting = other_side.index.fitting(trace.unpaired[name].shape)
        marked = [key for key in by_weight.get(mark, ())[:FEW_TRIALS] if key in fitting]
        most = MANY_TRIALS if budget > 0 else 0 if by_weight else FEW_TRIALS
        for key in marked + _likely_keys(trace, name, taken)[:most]:
            budget -= key not in marked
            trial = node.name, key, other_side.precision
            if trial not in other_side.failed and _is_input(trace, [node], name, key):
                found[name] = key
                taken.add(key)
                break
            other_side.failed.add(trial)
    return found


def _lost_nodes(trace: Trace) -> list[Node]:
    network = trace.network
    lost = {node for node in network.nodes if node not in trace.covered}
    for paired_tensor in trace.paired_tensors.values():
        if paired_tensor.exceeds_tolerance:
            nodes = [node for node in trace.span(paired_tensor.name)[0] if not network.is_fixed(node)]
            lost.update(nodes if len(nodes) > TIGHT_SPAN else ())
    return sorted(filter(network.data, lost))


def _weight_mark(backend: OnnxBackend, node: Node) -> WeightMark | None:
    """What survives a transposition or float16 of a weight that only this node has."""
    network = backend.network
    for name in node.reads:
        if name in network.fixed and len(network.consumers[name]) == 1:
            with suppress(RunError), np.errstate(all="ignore"):
                weight = backend.constant(name)
                if is_float(weight) and weight.size > 1 and (low := weight.min()) < (high := weight.max()):
                    return weight.size, float(np.float16(low)), float(np.float16(high))
    return None


def _inputs_by_weight(backend: OnnxBackend) -> dict[WeightMark, list[str]]:
    inputs = defaultdict(list)
    for node in backend.network.nodes:
        if len(data := backend.network.data(node)) == 1 and (mark := _weight_mark(backend, node)):
            inputs[mark].append(data[0])
    return inputs


def _last_outputs(trace: Trace, taken: Container[str]) -> dict[str, str]:
    """In a dump that pairs by values, a faulty output is the one tensor of its shape that is left."""
    other_side, found = trace.other_side, {}
    if trace.names.keys().isdisjoint(other_side.spare):
        return {}
    for name in trace.network.outputs:
        if name in trace.unpaired and name not in other_side.pairs:
            shape = trace.unpaired[name].shape
            free = [key for key in other_side.index.fitting(shape) if key not in taken]
            stored = other_side.index.shapes[free[0]] if len(free) == 1 else None
            if stored is not None and (stored == shape or is_channels_last(other_side, stored, shape)):
                found[name] = free[0]
    return found


def _likely_keys(trace: Trace, name: str, taken: Container[str]) -> list[str]:
    """The nearest and the earliest of the free tensors, then the rest. Of copies, only the first counts as near."""
    index, wanted = trace.other_side.index, trace.unpaired[name]
    free = [key for key in index.fitting(wanted.shape) if key not in taken]
    first_at = {distance: key for key, distance in reversed(index.distances(wanted, free).items())}
    nearest = [first_at[distance] for distance in sorted(first_at)]
    return list(dict.fromkeys(nearest[:FEW_TRIALS] + free[:FEW_TRIALS] + nearest + free))


def _is_input(trace: Trace, readers: list[Node], name: str, key: str) -> bool:
    network, other_side, shape = trace.network, trace.other_side, trace.unpaired[name].shape
    tensor = _arranged(other_side, key, shape)
    trial = {name: np.asarray(tensor.array(), network.declared(name).dtype or np.float32, order="C")}
    others = {read for node in readers for read in network.data(node)}
    known = {read: trace.given(read) for read in others if read in trace.paired_tensors or read in trace.inputs}
    made = consequences(trace.backend, readers, known, trial, FOLLOWED_NODES)
    return any(is_float(array) and array.size > 1 and _holder(other_side, array, {key}) for array in made)


def _holder(other_side: OtherSide, values: np.ndarray, taken: Container[str]) -> str | None:
    return other_side.find(values, taken) or find_channels_last(other_side, values, taken)
