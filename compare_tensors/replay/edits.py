"""Carrying a change out: on one node and its operands for a replay, or on a whole model for good."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import numpy_helper

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Value
from compare_tensors.model import operators
from compare_tensors.model.model import all_graphs, inner_nodes, subgraphs
from compare_tensors.model.network import Node
from compare_tensors.replay.steps import write_steps
from compare_tensors.results import changes
from compare_tensors.results.changes import BiasSlip, Change, WeightLayout
from compare_tensors.results.findings import Cause
from compare_tensors.results.node_findings import Edited, InnerNode

REWRITING = changes.SetAttribute | changes.ReplaceOperator | changes.ReplaceBodyWeights | changes.SwapBranches
_OTHER_BRANCH = {"then_branch": "else_branch", "else_branch": "then_branch"}


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to one node, while it is being tried."""

    node: Node
    change: Change
    stated: bool = False  # read from the other side, and not inferred
    inner: InnerNode | None = None  # the node that is meant, if it is in this one's body
    function: Callable[[list[Value]], np.ndarray] | None = None  # computes a change that no node of the model can
    pattern: tuple[Node, ...] = ()  # the nodes that it changes as a whole, if more than its own
    equals: tuple["Edit", ...] = ()  # others that give the same values, and are as likely
    rivals: tuple["Edit", ...] = ()  # others that give the same values, but are less likely
    is_fused: bool = False  # its effect shows only at the end of `pattern`

    @property
    def reads(self) -> tuple[str, ...]:
        """The tensors that its function takes after the node's own inputs."""
        return () if self.change.steps is None else self.change.steps.reads

    @property
    def cause(self) -> Cause:
        return self.change.cause

    @property
    def is_fitted(self) -> bool:
        return self.change.number is not None and not self.stated


Hypothesis = tuple[Edit, ...]


def reading(node: Node, edits: Sequence[Edit]) -> Node:
    """The node, as a reader of all that it needs once it is edited."""
    more = next((edit.reads for edit in reversed(edits) if edit.function), ())
    return replace(node, reads=node.reads + more) if more else node


def edited(proto: onnx.NodeProto, arguments: list[Value], edits: Sequence[Edit]) -> tuple[onnx.NodeProto, list[Value]]:
    """What to run in the node's place. `proto` itself stays as it is."""
    if any(isinstance(edit.change, REWRITING | changes.AddWeight) for edit in edits):
        proto = copy.deepcopy(proto)
    for edit in edits:
        _rewrite(proto, edit.change, edit.inner)
        for position, value in operands(edit.change, arguments.__getitem__).items():
            arguments += [None] * (position + 1 - len(arguments))
            arguments[position] = value
        match edit.change:
            case changes.Rewire(values=values):
                arguments = [values.get(position, value) for position, value in enumerate(arguments)]
            case changes.ReverseInputs(_, first):
                arguments[first:] = arguments[first:][::-1]
    return proto, arguments


def applied(backend: OnnxBackend, findings: Iterable[Edited]) -> onnx.ModelProto:
    """A copy of the model that computes what the other side does. Raises ValueError for a change that no node makes.

    A changed weight is added under a new name, since other nodes may read the old one.
    """
    model = copy.deepcopy(backend.network.model.proto)
    nodes = {name: node for node in model.graph.node for name in node.output}
    formulas: dict[str, changes.Steps] = {}
    for finding in findings:
        proto, change = nodes[finding.tensor], finding.change
        reads = backend.network.producer[finding.tensor].reads
        _rewrite(proto, change, finding.inner)
        new = operands(change, lambda position: backend.constant(reads[position]))  # noqa: B023
        for position, value in new.items():
            proto.input[position] = "" if value is None else f"{finding.tensor}.input{position}"
            if value is not None:
                model.graph.initializer.append(numpy_helper.from_array(value, proto.input[position]))
        match change:
            case changes.Rewire(theirs=theirs):
                proto.input[:] = [theirs.get(position, name) for position, name in enumerate(proto.input)]
            case changes.ReverseInputs(_, first):
                proto.input[first:] = proto.input[first:][::-1]
            case Change(steps=changes.Steps() as steps):
                formulas[finding.tensor] = steps
            case changes.SkipNode() if len(proto.output) == 1:
                proto.CopyFrom(onnx.helper.make_node("Identity", proto.input[:1], proto.output, proto.name))
            case _ if not new and not isinstance(change, REWRITING):
                raise ValueError(f"{change} cannot be written into the node that makes {finding.tensor}")
    for tensor, steps in formulas.items():
        write_steps(model.graph, tensor, steps)
    return model


def _rewrite(proto: onnx.NodeProto, change: Change, inner: InnerNode | None) -> None:
    proto = proto if inner is None else inner_nodes(proto)[inner.position]
    match change:
        case changes.SetAttribute(name, _, theirs, also):
            for key, value in {name: theirs, **also}.items():
                is_tensor = isinstance(value, np.ndarray)
                operators.set_attribute(proto, key, numpy_helper.from_array(np.asarray(value)) if is_tensor else value)
        case changes.ReplaceOperator(_, theirs, kept, added):
            proto.op_type = theirs
            for name in {each.name for each in proto.attribute} - kept:
                operators.set_attribute(proto, name, None)
            proto.attribute.extend(map(onnx.AttributeProto.FromString, added))
        case changes.ReplaceBodyWeights(_, values):
            weights = body_weights(proto)
            for position, array in values.items():
                weights[position].CopyFrom(numpy_helper.from_array(array, weights[position].name))
        case changes.SwapBranches():
            for attribute in proto.attribute:
                attribute.name = _OTHER_BRANCH[attribute.name]
        case changes.AddWeight(is_appended=True):
            proto.input.append("extra")


def body_weights(proto: onnx.NodeProto) -> list[onnx.TensorProto]:
    return [weight for body in subgraphs(proto) for graph in all_graphs(body) for weight in graph.initializer]


def operands(change: Change, old: Callable[[int], np.ndarray]) -> Mapping[int, np.ndarray | None]:
    """The constants that it gives the node, by position. None omits one."""
    match change:
        case changes.SetOperand() | changes.ReplaceWeight() | changes.AddWeight():
            return {change.position: change.values}
        case changes.DropWeight() | changes.IgnoreInput():
            return {change.position: None}
        case changes.RearrangeWeight():
            return {change.position: np.ascontiguousarray(_rearranged(old(change.position), change))}
        case changes.ReorderGates():
            return {position: _regated(old(position), change) for position in change.weights}
        case changes.OffsetWeight():
            return {change.position: (gain := old(change.position)) + gain.dtype.type(change.offset)}
        case changes.SiblingWeights():
            return change.values
        case changes.ChangeBias():
            return {change.position: _changed_bias(old(change.position), change)}
    return {}


def axis_order(layout: WeightLayout, rank: int) -> tuple[int, ...]:
    spatial = tuple(range(2, rank))
    return {
        WeightLayout.LAST_AXES_SWAPPED: (*range(rank - 2), rank - 1, rank - 2),
        WeightLayout.CHANNELS_LAST: (0, *spatial, 1),
        WeightLayout.KERNEL_FIRST: (*spatial, 1, 0),
    }.get(layout, (1, 0, *spatial))


def _rearranged(weight: np.ndarray, change: changes.RearrangeWeight) -> np.ndarray:
    if change.layout is WeightLayout.KERNEL_FLIPPED:
        return np.flip(weight, tuple(range(2, weight.ndim)))
    if change.layout is WeightLayout.CHANNELS_REVERSED:
        return np.flip(weight, 1)
    order = axis_order(change.layout, weight.ndim)
    if change.is_inverse:
        stored = weight.reshape([weight.shape[axis] for axis in order])
        return stored.transpose(np.argsort(order)).reshape(weight.shape)
    return weight.transpose(order).reshape(weight.shape)


def _regated(weight: np.ndarray, change: changes.ReorderGates) -> np.ndarray:
    order = [change.ours.index(gate) for gate in change.theirs]
    stacks = len(weight) * (2 if weight.ndim == 2 else 1)  # for each direction; a bias has two
    return weight.reshape(stacks, len(order), -1)[:, order].reshape(weight.shape)


def _changed_bias(bias: np.ndarray, change: changes.ChangeBias) -> np.ndarray:
    if change.slip is BiasSlip.LEFT_OUT:
        return np.zeros_like(bias)
    gates, length = change.gates, bias.shape[-1]
    gate = np.arange(length) * 2 * len(gates) // length  # of each entry: first the input's gates, then the state's
    if change.slip is BiasSlip.RECURRENT_HALF_LEFT_OUT:
        return bias * (gate < len(gates))
    return bias + (gate == gates.index("f"))
