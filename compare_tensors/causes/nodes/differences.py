"""The differences that the other side states, in its model or its dumped weights, as edits to be put to the test."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property

import numpy as np
import onnx

from compare_tensors import readers
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Value, is_float
from compare_tensors.causes.nodes import variants
from compare_tensors.causes.nodes.weights import rescaled, weight_edit
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.model import operators
from compare_tensors.model.model import inner_nodes
from compare_tensors.model.network import Network, Node
from compare_tensors.model.precision import model_precision
from compare_tensors.replay.edits import Edit, Hypothesis, body_weights
from compare_tensors.replay.span import Span
from compare_tensors.replay.steps import Term, Writer
from compare_tensors.replay.trace import Trace
from compare_tensors.results import changes

PLAIN = (int, float, str, type(None))
MOST_REVERSIONED = 8  # nodes that are tried in the other model's opset
SAME_NUMBER = 0.05  # relative; how near a fitted constant must be to a stated attribute


class Counterpart:
    """The other model's nodes between the same two sets of tensors, lined up with a span's."""

    def __init__(self, trace: Trace, other: OnnxBackend, name: str) -> None:
        self.trace, self.other = trace, other
        self.all_nodes, self.frontier = trace.their_span(trace.paired_tensors[name].key)
        sides = _core(trace.network, trace.span(name)[0]), _core(other.network, self.all_nodes)
        kinds = [{node.op_type for node in side} for side in sides]
        # A cast or a quantiser on one side alone is precision, not structure.
        casts = (kinds[0] ^ kinds[1]) & operators.TRANSPARENT
        self.ours, self.theirs = ([node for node in side if node.op_type not in casts] for side in sides)
        matcher = SequenceMatcher(None, [n.op_type for n in self.ours], [n.op_type for n in self.theirs], False)
        self.matched = [
            (self.ours[block.a + step], self.theirs[block.b + step])
            for block in matcher.get_matching_blocks()
            for step in range(block.size)
        ]
        taken = {node for pair in self.matched for node in pair}
        self.only_ours = [node for node in self.ours if node not in taken]
        self.only_theirs = [node for node in self.theirs if node not in taken]

    @cached_property
    def moved(self) -> list[tuple[Node, Node]]:
        """Nodes that both sides have, but in another place, as when an optimiser pushes a Transpose along."""
        left = {node.op_type: node for node in self.only_theirs}
        return [(node, left.pop(node.op_type)) for node in self.only_ours if node.op_type in left]

    @property
    def is_swap(self) -> bool:
        """Whether one operator stands for another. Its own quantised form is precision, not another operator."""
        nodes = *self.only_ours, *self.only_theirs
        is_single = len(self.only_ours) == len(self.only_theirs) == 1
        return is_single and not any(operators.is_quantized(node.op_type) for node in nodes)

    def attribute_edits(self, pairs: Sequence[tuple[Node, Node]] = ()) -> Hypothesis:
        edits: list[Edit] = []
        for node, twin in pairs or self.matched:
            edits += (Edit(node, change, True) for change in self._attribute_changes(node.proto, twin.proto))
            if len(inner_nodes(node.proto)) == len(body := inner_nodes(twin.proto)):
                for (inner, ours), theirs in zip(variants.bodies(node), body, strict=True):
                    edits += (Edit(node, change, True, inner) for change in self._inner_changes(ours, theirs))
        return tuple(edits)

    def hypotheses(self, span: Span) -> Iterator[Hypothesis]:
        attributes = self.attribute_edits()
        operands = tuple(edit for node, twin in self.matched for edit in self._operand_edits(span, node, twin))
        yield attributes + operands
        if attributes and operands:
            yield attributes
        if self.moved:
            moved = (edit for node, twin in self.moved for edit in self._operand_edits(span, node, twin))
            yield (*attributes, *operands, *self.attribute_edits(self.moved), *moved)
        yield from self._other_operators(attributes + operands)
        for node in self.only_ours:  # the same weight under another operator: MatMul and Add as a Gemm
            for position, name in enumerate(node.reads):
                if name in span.network.fixed and is_float(weight := span.operand(node, position)):
                    for other in self._weights_like(weight):
                        if edit := weight_edit(node, position, weight, other, span.precision):
                            yield (edit,)

    def _other_operators(self, rest: Hypothesis) -> Iterator[Hypothesis]:
        if self.is_swap and self.only_ours[0].op_type != self.only_theirs[0].op_type:
            yield (*rest, self._operator_edit(self.only_ours[0], self.only_theirs[0]))
        elif self.only_ours and not self.only_theirs:
            yield (*rest, *map(variants.skipped, self.only_ours))
        elif self.only_ours and sorted(n.op_type for n in self.ours) == sorted(n.op_type for n in self.theirs):
            places = zip(self.ours, self.theirs, strict=True)  # the same operators in another order
            yield tuple(self._operator_edit(node, twin) for node, twin in places if node.op_type != twin.op_type)
        opsets = self.trace.network.opsets.get(""), self.other.network.opsets.get("")
        for node, twin in self.matched[:MOST_REVERSIONED]:  # an operator whose meaning changed with the opset
            is_alike = node.op_type not in operators.HEAVY and all(edit.node is not node for edit in rest)
            if opsets[0] != opsets[1] and not node.proto.domain and is_alike:  # or it would bring other weights along
                yield (self._operator_edit(node, twin, opsets),)

    def extra_nodes(self, span: Span) -> Span | None:
        """The other side's nodes, to be replayed against our result, if it only has more of them."""
        if not self.only_theirs or self.only_ours or span.baseline is None:
            return None
        tensors, key = self.trace.other_side.tensors, self.trace.paired_tensors[span.target].key
        given = {name: tensors[name].array() for name in self.frontier if name in tensors}
        return Span(self.other, self.all_nodes, given, key, span.baseline, span.precision)

    def attribute_called(self, value: float) -> str | None:
        """The name of a fused node's attribute that holds what is a constant in our nodes."""
        for node in self.only_theirs:
            for name, stated in self.other.network.attributes(node.proto).items():
                if isinstance(stated, float) and np.isclose(stated, value, SAME_NUMBER, 0):
                    return name
        return None

    def _attribute_changes(self, ours: onnx.NodeProto, theirs: onnx.NodeProto) -> Iterator[changes.Change]:
        known, stated = self.trace.network.attributes(ours), self.other.network.attributes(theirs)
        for name in dict.fromkeys((*known, *stated)):
            values = known.get(name), stated.get(name)
            applies = name in stated and name in known if ours.domain in ("", "ai.onnx") else name in stated
            if applies and all(map(_is_plain, values)) and values[0] != values[1] and name not in ("to", "stash_type"):
                yield changes.SetAttribute(name, *values)
            elif applies and all(isinstance(value, onnx.TensorProto) for value in values):
                arrays = self.trace.network.model.values(known[name]), self.other.network.model.values(stated[name])
                if not np.array_equal(*arrays):
                    yield changes.SetAttribute(name, *arrays)

    def _inner_changes(self, ours: onnx.NodeProto, theirs: onnx.NodeProto) -> Iterator[changes.Change]:
        if ours.op_type == theirs.op_type:
            yield from self._attribute_changes(ours, theirs)
        else:
            added = tuple(attribute.SerializeToString() for attribute in theirs.attribute)
            yield changes.ReplaceOperator(ours.op_type, theirs.op_type, added=added)

    def _operand_edits(self, span: Span, node: Node, twin: Node) -> Iterator[Edit]:
        network, other = self.trace.network, self.other.network
        rewired: dict[int, str] = {}
        for position, name in enumerate(node.reads):
            key = twin.reads[position] if position < len(twin.reads) else ""
            ours = span.operand(node, position) if name in network.fixed else None
            if key in other.fixed and (ours is not None or not name):
                with suppress(RunError):
                    theirs, maker = self.other.constant(key), other.producer.get(key)
                    is_quantized = maker is not None and maker.op_type == "DequantizeLinear"
                    edit = rescaled(node, position, ours, theirs, maker.reads[1]) if maker and is_quantized else None
                    if edit := edit or weight_edit(node, position, ours, theirs, span.precision):
                        yield edit
            elif not key and ours is not None:
                yield Edit(node, changes.DropWeight(name, position), True)
            elif name in span.given and self.trace.names.get(key, name) != name:
                rewired[position] = self.trace.names[key]
        if len(twin.proto.input) == len(node.proto.input) + 1 and twin.reads[-1] in other.fixed:
            extra = self.other.constant(twin.reads[-1])
            yield Edit(node, changes.AddWeight(twin.reads[-1], len(node.reads), extra, is_appended=True), True)
        if rewired:
            values = {position: self.trace.given(name) for position, name in rewired.items()}
            yield Edit(node, changes.Rewire("inputs", {at: node.reads[at] for at in rewired}, rewired, values), True)
        yield from self.body_weight_edits(node, twin)

    def body_weight_edits(self, node: Node, twin: Node) -> Iterator[Edit]:
        ours, theirs = body_weights(node.proto), list(map(self.other.network.model.values, body_weights(twin.proto)))
        read = self.trace.network.model.values
        pairs = enumerate(zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ())
        if changed := {at: values for at, (weight, values) in pairs if not np.array_equal(read(weight), values)}:
            yield Edit(node, changes.ReplaceBodyWeights(ours[min(changed)].name, changed), True)

    def _operator_edit(self, node: Node, twin: Node, opsets: tuple[int | None, int | None] | None = None) -> Edit:
        fixed = self.other.network.fixed

        def run(arguments: list[Value]) -> np.ndarray:
            fixed_here = self.trace.network.fixed
            data = [value for name, value in zip(node.reads, arguments, strict=True) if name and name not in fixed_here]
            if len(data) < len(self.other.network.data(twin)):
                raise RunError("it has more inputs")
            theirs: list[Value] = [
                None if not key else self.other.constant(key) if key in fixed else data.pop(0) for key in twin.reads
            ]
            like = arguments[0].dtype if is_float(arguments[0]) else None
            return self.other.run(
                twin.proto, [each.astype(like) if like and is_float(each) else each for each in theirs]
            )[0]

        change = changes.RunOtherNode(node.op_type, twin.op_type, twin.name, opsets, steps=self._as_steps(node, twin))
        return Edit(node, change, True, function=run)

    def _as_steps(self, node: Node, twin: Node) -> changes.Steps | None:
        """The other model's node on our node's inputs; None if it would mean something else in our model."""
        network, other = self.trace.network, self.other.network
        home = operators.domain(twin.proto.domain)
        data = [str(position) for position, name in enumerate(node.reads) if name and name not in network.fixed]
        is_alike = network.opsets.get(home) == other.opsets.get(home) and not inner_nodes(twin.proto)
        if not is_alike or len(data) < len(other.data(twin)) or self.trace.network_precision != model_precision(other):
            return None
        writer = Writer(network.opsets.get("", 1), np.dtype(np.float32))
        with suppress(RunError):
            inputs = [
                None if not key else self.other.constant(key) if key in other.fixed else Term(writer, data.pop(0))
                for key in twin.reads
            ]
            writer.like(twin.proto, *inputs)
        return writer.steps() if writer.nodes else None

    def _weights_like(self, ours: np.ndarray) -> Iterator[np.ndarray]:
        fixed = self.other.network.fixed
        for key in dict.fromkeys(key for node in self.only_theirs for key in node.reads if key in fixed):
            with suppress(RunError):
                if is_float(theirs := self.other.constant(key)) and theirs.size == ours.size > 1:
                    yield from (each for each in (theirs, theirs.T) if each.shape == ours.shape)


def dumped_weights(trace: Trace, span: Span) -> Hypothesis:
    edits = []
    for node in span.nodes:
        for position, name in enumerate(node.reads):
            if name in span.network.weights and name in trace.other_side.pairs:
                ours = span.network.weight(name)
                with suppress(UsageError):
                    theirs = readers.reconcile(
                        ArrayTensor(ours), trace.other_side.tensors[trace.other_side.pairs[name]]
                    )[1]
                    edits.append(weight_edit(node, position, ours, theirs.array(), span.precision))
    return tuple(filter(None, edits))


def _core(network: Network, nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if not network.is_fixed(node)]


def _is_plain(value: object) -> bool:
    return isinstance(value, PLAIN) or (isinstance(value, list) and all(isinstance(item, PLAIN) for item in value))
