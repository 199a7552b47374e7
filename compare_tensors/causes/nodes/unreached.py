"""What two sides state differently, in spans whose values agree because the inputs do not reach the difference."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from compare_tensors.backends.runtime import RunError, Value, is_array, is_float
from compare_tensors.causes.nodes.differences import Counterpart
from compare_tensors.causes.nodes.weights import FEW, weight_edit
from compare_tensors.model.network import Network, Node
from compare_tensors.noise.distance import coarsest, miss, size, stored_precision
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import Trace

Weights = Mapping[str, Callable[[], np.ndarray]]
GROSS = 0.01  # relative L2, and at least
NOISE_MARGIN = 10  # times the span's noise; from there two spans do not compute the same function
PROBES: Mapping[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "negative values": lambda values, scale: -np.abs(values) - scale,
    "large values": lambda values, scale: values * (30 * max(1, 1 / scale)),
}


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
    """With other nodes around it, a weight may rightly be another."""
    if counterpart.only_ours or counterpart.only_theirs:
        return
    ours, theirs = trace.backend, counterpart.other
    for node, twin in counterpart.matched:
        for position, (own, key) in enumerate(zip(node.reads, twin.reads, strict=False)):
            if (
                own in ours.network.fixed
                and key in theirs.network.fixed
                and not _is_copy(ours.network, own, theirs.network, key)
            ):
                yield from _differing(trace, name, node, position, partial(theirs.constant, key))
        if trace.paired_tensors[name].precision == "fp32":
            yield from counterpart.body_weight_edits(node, twin)


def _of_module(trace: Trace, name: str, stored: Weights) -> Iterator[Edit]:
    """An export keeps a weight's name, unless it transposes it for a product, which reaches all of it anyway."""
    for node in trace.span(name)[0]:
        for position, own in enumerate(node.reads):
            if own in stored and own in trace.network.weights:
                yield from _differing(trace, name, node, position, stored[own])


def _is_copy(network: Network, name: str, other: Network, key: str) -> bool:
    ours, theirs = network.weights.get(name), other.weights.get(key)
    if ours is None or theirs is None or not ours.HasField("raw_data"):
        return False
    return ours.data_type == theirs.data_type and ours.raw_data == theirs.raw_data


def _differing(trace: Trace, name: str, node: Node, position: int, read: Callable[[], Value]) -> Iterator[Edit]:
    with suppress(RunError):
        ours, theirs = trace.backend.constant(node.reads[position]), read()
        if not is_array(ours) or not is_array(theirs) or ours.shape != theirs.shape:
            return
        precision = coarsest((trace.paired_tensors[name].precision, stored_precision(theirs.dtype)))
        # Shapes and bounds of slices have many spellings, and a converter to half precision clamps constants.
        may_be_respelled = ours.size <= FEW and (not is_float(ours) or precision != "fp32")
        if not may_be_respelled and node.reads[position] not in trace.network.masks:
            yield from filter(None, [weight_edit(node, position, ours, theirs, precision, by_element=True)])


def parting_probe(trace: Trace, name: str, counterpart: Counterpart) -> str | None:
    """The kind of values on which the two sides' nodes part, if they are fed those directly."""
    span, paired = trace.replayable(name), trace.paired_tensors
    keys = {key: trace.names.get(key) for key in counterpart.frontier}
    if span.baseline is None or not all(own in span.given for own in keys.values()):
        return None
    seen = {key: trace.other_side.tensors[key].array() for key in keys}
    if any(seen[key].shape != span.given[own or ""].shape for key, own in keys.items()):
        return None
    allowed = max(GROSS, NOISE_MARGIN * span.noise().l2)
    for kind, probe in PROBES.items() if span.precision == "fp32" else ():
        fed = {own: _probed(trace, own, values, probe) for own, values in span.given.items()}
        given = {key: fed[own or ""].astype(seen[key].dtype) for key, own in keys.items()}
        ours = Span(trace.backend, span.nodes, fed, name, span.wanted).baseline
        theirs = Span(counterpart.other, counterpart.all_nodes, given, paired[name].key, span.wanted).baseline
        if ours is None or theirs is None or theirs.shape != ours.shape or not np.isfinite(ours).all():
            continue
        if miss(theirs, ours, name in trace.network.masks).l2 > allowed:
            return kind
    return None


def _probed(trace: Trace, name: str, values: Value, probe: Callable[[np.ndarray, float], np.ndarray]) -> Value:
    if not is_float(values) or values.size <= FEW or name in trace.network.masks | trace.network.measures:
        return values
    return probe(values, size(values, False) or 1.0).astype(values.dtype)
