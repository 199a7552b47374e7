"""What two sides state differently, in spans whose values agree because the inputs do not reach the difference."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np
import onnx

from compare_tensors.backends.draws import LARGE
from compare_tensors.backends.runtime import RunError, Value, Values, is_array, is_float
from compare_tensors.causes.nodes.differences import Counterpart
from compare_tensors.causes.nodes.weights import CHUNK, FEW, weight_edit
from compare_tensors.causes.verification import WIDE
from compare_tensors.core.grid import thinned
from compare_tensors.model.network import Network, Node
from compare_tensors.noise.distance import coarsest, miss, size, stored_precision
from compare_tensors.noise.masks import HUGE
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import Trace

Weights = Mapping[str, Callable[[], np.ndarray]]
GROSS = 0.01  # relative L2, and at least
NOISE_MARGIN = 10  # times the span's noise; from there two spans do not compute the same function
PIECE = 1 << 16  # bytes
SIGN_READERS = ("Abs", "Relu", "Clip", "Sign")  # without one, integers are ids and counts, and never negative
Probe = Callable[[Network, str, np.ndarray], np.ndarray]


def other_weights(trace: Trace, name: str, counterpart: Counterpart | None, stored: Weights) -> Iterator[Edit]:
    """Weights that differ and yet leave this tensor as it is. One that changes it is made up for by another."""
    if trace.paired_tensors[name].precision == "int8":
        return
    edits = _of_model(trace, name, counterpart) if counterpart else _of_module(trace, name, stored)
    span = None
    for edit in edits:
        span = span or trace.replayable(name)
        if span.baseline is not None and span.miss(span.replay((edit,))).l2 <= max(span.before.l2, span.noise().l2):
            yield edit


def _of_model(trace: Trace, name: str, counterpart: Counterpart) -> Iterator[Edit]:
    """With other nodes around it, a weight may rightly be another; but a factor leaves a table's rows comparable."""
    unmatched = {node.op_type for node in (*counterpart.only_ours, *counterpart.only_theirs)}
    if not unmatched <= {"Mul", "Div"}:
        return
    ours, theirs = trace.backend, counterpart.other
    for node, twin in counterpart.matched:
        for position, (own, key) in enumerate(zip(node.reads, twin.reads, strict=False)):
            if (
                own in ours.network.fixed
                and key in theirs.network.fixed
                and not _is_copy(ours.network, own, theirs.network, key)
            ):
                read = partial(theirs.constant, key)
                if not unmatched:
                    yield from _differing(trace, name, node, position, read)
                elif node.op_type == "Gather" and position == 0:
                    yield from _differing(trace, name, node, 0, partial(_unscaled, read, partial(ours.constant, own)))
        if trace.paired_tensors[name].precision in WIDE and not unmatched:
            yield from counterpart.body_weight_edits(node, twin)


def _unscaled(read: Callable[[], Value], read_ours: Callable[[], Value]) -> Value:
    """Their table without the factor that was folded into it or into ours, which is what most values differ by."""
    ours, theirs = read_ours(), read()
    if not is_float(ours) or not is_float(theirs) or ours.shape[1:] != theirs.shape[1:] or ours.dtype != theirs.dtype:
        return None
    shared = min(ours.size, theirs.size)
    own, other = (thinned(side.ravel()[:shared], CHUNK).astype(np.float64) for side in (ours, theirs))
    with np.errstate(all="ignore"):
        ratios = own / other
        ratios = ratios[np.isfinite(ratios)]
        return theirs * theirs.dtype.type(np.median(ratios)) if ratios.size else None


def _of_module(trace: Trace, name: str, stored: Weights) -> Iterator[Edit]:
    """An export keeps a weight's name, unless it transposes it for a product, which reaches all of it anyway."""
    for node in trace.span(name)[0]:
        for position, own in enumerate(node.reads):
            if own in stored and own in trace.network.weights:
                yield from _differing(trace, name, node, position, stored[own])


def other_settings(trace: Trace, counterpart: Counterpart) -> list[str]:
    """The attributes, and the small or optional inputs, in which the nodes that both sides have differ."""
    ours, theirs = trace.network, counterpart.other.network
    found = [edit.change.name for edit in counterpart.attribute_edits()]
    for node, twin in counterpart.matched:
        for position, (own, key) in enumerate(zip_longest(node.reads, twin.reads, fillvalue="")):
            is_small = own in ours.weights and key in theirs.weights and math.prod(ours.weights[own].dims) <= FEW
            if bool(own) != bool(key) or (is_small and not np.array_equal(ours.weight(own), theirs.weight(key))):
                found.append(f"input {position} of {node.op_type}")
    return found


def _is_copy(network: Network, name: str, other: Network, key: str) -> bool:
    ours, theirs = network.weights.get(name), other.weights.get(key)
    if ours is None or theirs is None or (ours.data_type, ours.dims) != (theirs.data_type, theirs.dims):
        return False
    if ours.data_location == theirs.data_location == onnx.TensorProto.EXTERNAL:
        return _same_bytes(network.model.place(ours), other.model.place(theirs))
    return ours.HasField("raw_data") and ours.raw_data == theirs.raw_data


def _same_bytes(ours: tuple[Path, int, int | None], theirs: tuple[Path, int, int | None]) -> bool:
    """Of two places in files. Reading a piece at a time is several times faster than loading both weights."""
    left = ours[2]
    if left is None or left != theirs[2]:
        return False
    with open(ours[0], "rb", 0) as first, open(theirs[0], "rb", 0) as second:
        first.seek(ours[1])
        second.seek(theirs[1])
        return all(
            first.read(size) == second.read(size) for size in (min(PIECE, left - at) for at in range(0, left, PIECE))
        )


def _differing(trace: Trace, name: str, node: Node, position: int, read: Callable[[], Value]) -> Iterator[Edit]:
    with suppress(RunError):
        ours, theirs = trace.backend.constant(node.reads[position]), read()
        if not is_array(ours) or not is_array(theirs):
            return
        is_table = node.op_type == "Gather" and position == 0 and ours.shape[1:] == theirs.shape[1:] != ()
        if (ours.shape != theirs.shape and not is_table) or _are_unbounded(ours, theirs):
            return
        precision = coarsest((trace.paired_tensors[name].precision, stored_precision(theirs.dtype)))
        # Shapes and bounds of slices have many spellings, and a converter to half precision clamps constants.
        may_be_respelled = ours.size <= FEW and (not is_float(ours) or precision not in WIDE)
        if not may_be_respelled and node.reads[position] not in trace.network.masks:
            yield from filter(None, [weight_edit(node, position, ours, theirs, precision, by_element=True)])


def _are_unbounded(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Infinity and the largest float both stand for no bound."""
    return ours.size == theirs.size == 1 and any(sign * ours.item() > HUGE < sign * theirs.item() for sign in (1, -1))


def parting_probe(trace: Trace, name: str, counterpart: Counterpart) -> str | None:
    """The kind of values on which the two sides' nodes part, if they are fed those directly."""
    span, network = trace.replayable(name), trace.network
    keys = {key: trace.names.get(key, "") for key in counterpart.frontier}
    if span.baseline is None or span.precision not in WIDE or not all(own in span.given for own in keys.values()):
        return None
    seen = {key: trace.other_side.tensors[key] for key in keys}
    if any(seen[key].shape != np.shape(span.given[own]) for key, own in keys.items()):
        return None
    probes: dict[str, Probe] = {"negative values": _negative, "large values": _large}
    if any(node.op_type in SIGN_READERS for node in (*counterpart.only_ours, *counterpart.only_theirs)):
        probes["negative integers"] = _negative_integers
    if network.measures.isdisjoint(span.given):  # which would have to change with the lengths
        probes["another length of a free axis"] = _longer

    def parts(fed: Values) -> bool:
        ours = Span(trace.backend, span.nodes, fed, name, span.wanted).baseline
        if ours is None or not is_array(ours) or not np.isfinite(ours).all():
            return False
        given = {key: fed[own].astype(seen[key].dtype) for key, own in keys.items()}
        theirs = Span(counterpart.other, counterpart.all_nodes, given, trace.paired_tensors[name].key, ours).baseline
        return miss(theirs, ours, name in network.masks).l2 > max(GROSS, NOISE_MARGIN * span.noise().l2)

    for kind, probe in probes.items():
        fed = {own: probe(network, own, each) if is_array(each) else each for own, each in span.given.items()}
        if any(fed[own] is not each for own, each in span.given.items()) and parts(fed):
            return None if parts(span.given) else kind  # as they do if the two hold the result in other layouts
    return None


def _is_signal(network: Network, name: str, values: np.ndarray) -> bool:
    return is_float(values) and values.size > FEW and name not in network.masks and name not in network.measures


def _negative(network: Network, name: str, values: np.ndarray) -> np.ndarray:
    return -np.abs(values) - values.dtype.type(size(values, False)) if _is_signal(network, name, values) else values


def _negative_integers(network: Network, name: str, values: np.ndarray) -> np.ndarray:
    return -np.abs(values) - 1 if values.dtype.kind == "i" and name not in network.measures else values


def _large(network: Network, name: str, values: np.ndarray) -> np.ndarray:
    if not _is_signal(network, name, values):
        return values
    return values * values.dtype.type(LARGE / min(size(values, False) or 1, 1))


def _longer(network: Network, name: str, values: np.ndarray) -> np.ndarray:
    """One longer on each axis that is known to be one of the inputs' free axes."""
    free = {length for each in network.inputs.values() for length in each.shape or () if isinstance(length, str)}
    for axis, length in enumerate(network.declared(name).shape or () if free else ()):
        if length in free and values.shape[axis]:
            last = np.flip(values.take([-1], axis))  # other values, so that a mix across the axis shows
            values = np.concatenate([values, last], axis)
    return values
