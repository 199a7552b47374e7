"""The differences that the other side states, in its model or its dumped weights, as edits to be put to the test."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from compare_tensors import readers
from compare_tensors.backends.ort.executor import Executor, is_float
from compare_tensors.backends.ort.runtime import RunError, Value
from compare_tensors.causes.nodes import variants
from compare_tensors.causes.nodes.weights import weight_edit
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.core.wording import printable
from compare_tensors.model import operators
from compare_tensors.model.model import all_graphs, inner_nodes, subgraphs
from compare_tensors.model.network import Network, Node
from compare_tensors.replay.span import Edit, Hypothesis, Span
from compare_tensors.replay.trace import Trace

PLAIN = (int, float, str, type(None))


class Counterpart:
    """The other model's nodes between the same two sets of tensors, lined up with a span's."""

    def __init__(self, trace: Trace, other: Executor, name: str) -> None:
        self.trace, self.other = trace, other
        self.all_nodes, self.frontier = trace.their_span(trace.sightings[name].key)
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
            edits += self._attribute_edits(node, node.proto, twin.proto)
            inner = inner_nodes(node.proto), inner_nodes(twin.proto)
            if len(inner[0]) == len(inner[1]):
                for position, (ours, theirs) in enumerate(zip(*inner, strict=True)):
                    edits += (variants.within(edit, position) for edit in self._inner_edits(node, ours, theirs))
        return tuple(replace(edit, stated=True) for edit in edits)

    def hypotheses(self, span: Span) -> Iterator[Hypothesis]:
        attributes = self.attribute_edits()
        operands = tuple(edit for node, twin in self.matched for edit in self._operand_edits(span, node, twin))
        yield attributes + operands
        if attributes and operands:
            yield attributes
        if self.moved:
            moved = (edit for node, twin in self.moved for edit in self._operand_edits(span, node, twin))
            yield (*attributes, *operands, *self.attribute_edits(self.moved), *moved)
        if self.is_swap and self.only_ours[0].op_type != self.only_theirs[0].op_type:
            yield (*attributes, *operands, self._operator_edit(self.only_ours[0], self.only_theirs[0]))
        elif self.only_ours and not self.only_theirs:
            yield attributes + operands + tuple(map(variants.skipped, self.only_ours))
        elif self.only_ours and sorted(n.op_type for n in self.ours) == sorted(n.op_type for n in self.theirs):
            places = zip(self.ours, self.theirs, strict=True)  # the same operators in another order
            yield tuple(self._operator_edit(node, twin) for node, twin in places if node.op_type != twin.op_type)
        for node, twin in self.matched[:8]:  # an operator whose meaning changed with the opset
            versions = self.trace.network.opsets.get(""), self.other.network.opsets.get("")
            if versions[0] != versions[1] and not node.proto.domain:
                ours, theirs = (f"{node.op_type} of opset {version}" for version in versions)
                yield (replace(self._operator_edit(node, twin), ours=ours, theirs=theirs),)
        for node in self.only_ours:  # the same weight under another operator: MatMul and Add as a Gemm
            for position, name in enumerate(node.reads):
                if name in span.network.fixed and is_float(weight := span.operand(node, position)):
                    for other in self._weights_like(weight):
                        if edit := weight_edit(node, position, weight, other, span.precision):
                            yield (edit,)

    def extra_nodes(self, span: Span) -> Span | None:
        """The other side's nodes, to be replayed against our result, if it only has more of them."""
        if not self.only_theirs or self.only_ours or span.baseline is None:
            return None
        tensors, key = self.trace.evidence.tensors, self.trace.sightings[span.target].key
        given = {name: tensors[name].array() for name in self.frontier if name in tensors}
        return Span(self.other, self.all_nodes, given, key, span.baseline, span.precision)

    def attribute_called(self, value: float) -> str | None:
        """The name of a fused node's attribute that holds what is a constant in our nodes."""
        for node in self.only_theirs:
            for name, stated in self.other.network.attributes(node.proto).items():
                if isinstance(stated, float) and np.isclose(stated, value, 0.05, 0):
                    return name
        return None

    def _attribute_edits(self, node: Node, ours: onnx.NodeProto, theirs: onnx.NodeProto) -> Iterator[Edit]:
        known, stated = self.trace.network.attributes(ours), self.other.network.attributes(theirs)
        for name in dict.fromkeys((*known, *stated)):
            values = known.get(name), stated.get(name)
            applies = name in stated and name in known if ours.domain in ("", "ai.onnx") else name in stated
            if applies and all(map(_is_plain, values)) and values[0] != values[1] and name not in ("to", "stash_type"):
                yield variants.attribute_edit(node, name, *values)
            elif applies and all(isinstance(value, onnx.TensorProto) for value in values):
                arrays = self.trace.network.model.values(known[name]), self.other.network.model.values(stated[name])
                if not np.array_equal(*arrays):
                    edit = variants.attribute_edit(node, name, *values)
                    yield replace(edit, ours=arrays[0].ravel()[:8].tolist(), theirs=arrays[1].ravel()[:8].tolist())

    def _inner_edits(self, node: Node, ours: onnx.NodeProto, theirs: onnx.NodeProto) -> Iterator[Edit]:
        def rewrite(proto: onnx.NodeProto) -> None:
            proto.op_type = theirs.op_type
            del proto.attribute[:]
            proto.attribute.extend(theirs.attribute)

        if ours.op_type == theirs.op_type:
            yield from self._attribute_edits(node, ours, theirs)
        else:
            yield Edit(node, "operator", ours.op_type, ours.op_type, theirs.op_type, rewrite=rewrite)

    def _operand_edits(self, span: Span, node: Node, twin: Node) -> Iterator[Edit]:
        network, other = self.trace.network, self.other.network
        rewired: dict[int, Value] = {}
        for position, name in enumerate(node.reads):
            key = twin.reads[position] if position < len(twin.reads) else ""
            ours = span.operand(node, position) if name in network.fixed else None
            if key in other.fixed and (ours is not None or not name):
                with suppress(RunError):
                    if edit := weight_edit(node, position, ours, self.other.constant(key), span.precision):
                        yield edit
            elif not key and ours is not None:
                phrase = f"leaves out {printable(name)}"
                yield Edit(node, "weights", name, phrase=phrase, operands={position: None}, stated=True)
            elif name in span.given and self.trace.names.get(key, name) != name:
                rewired[position] = self.trace.names[key]
        if len(twin.proto.input) == len(node.proto.input) + 1 and twin.reads[-1] in other.fixed:
            extra = self.other.constant(twin.reads[-1])
            yield Edit(
                node,
                "weights",
                twin.reads[-1],
                phrase=f"has one more weight here, {printable(twin.reads[-1])}",
                rewrite=lambda proto: proto.input.append("extra"),
                operands={len(node.reads): extra},
                stated=True,
            )
        if rewired:
            ours, theirs = [node.reads[position] for position in rewired], list(rewired.values())
            phrase = f"feeds it {printable(', '.join(theirs))} in place of {printable(', '.join(ours))}"
            operands = {position: self.trace.given(name) for position, name in rewired.items()}
            yield Edit(node, "inputs", "inputs", ours, theirs, phrase, operands=operands, stated=True)
        if edit := self._body_weights_edit(node, twin):
            yield edit

    def _body_weights_edit(self, node: Node, twin: Node) -> Edit | None:
        def weights(proto: onnx.NodeProto) -> list[onnx.TensorProto]:
            return [weight for body in subgraphs(proto) for graph in all_graphs(body) for weight in graph.initializer]

        ours, theirs = weights(node.proto), [self.other.network.model.values(each) for each in weights(twin.proto)]
        read = self.trace.network.model.values
        changed = [at for at, weight in enumerate(ours[: len(theirs)]) if not np.array_equal(read(weight), theirs[at])]
        if len(ours) != len(theirs) or not changed:
            return None

        def rewrite(proto: onnx.NodeProto) -> None:
            for at in changed:
                weights(proto)[at].CopyFrom(onnx.numpy_helper.from_array(theirs[at], ours[at].name))

        phrase = f"has other values in {printable(ours[changed[0]].name)}, a weight of its body"
        return Edit(node, "weights", ours[changed[0]].name, phrase=phrase, rewrite=rewrite, stated=True)

    def _operator_edit(self, node: Node, twin: Node) -> Edit:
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

        return Edit(node, "operator", node.op_type, node.op_type, twin.op_type, function=run, stated=True)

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
            if name in span.network.weights and name in trace.evidence.pairs:
                ours = span.network.weight(name)
                with suppress(UsageError):
                    theirs = readers.reconcile(ArrayTensor(ours), trace.evidence.tensors[trace.evidence.pairs[name]])[1]
                    edits.append(weight_edit(node, position, ours, theirs.array(), span.precision))
    return tuple(filter(None, edits))


def _core(network: Network, nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if not network.is_fixed(node)]


def _is_plain(value: Any) -> bool:
    return isinstance(value, PLAIN) or (isinstance(value, list) and all(isinstance(item, PLAIN) for item in value))
