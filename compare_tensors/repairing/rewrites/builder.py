"""Writing the nodes that take the place of one, in the model's own opset."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from compare_tensors.backends.runtime import Value
from compare_tensors.model.network import Node
from compare_tensors.replay.downstream import KeptRun

# The opset from which an operator takes its axes, or its pads, as an input.
AS_INPUT = {"Pad": 11, "ReduceSum": 13, "Unsqueeze": 13, "ReduceMean": 18, "ReduceMax": 18}


class DoesNotApply(Exception):
    """This node cannot be written so."""


class Builder:
    def __init__(self, kept: KeptRun, node: Node) -> None:
        self.kept, self.network, self.node = kept, kept.network, node
        self.opset, self.attributes = kept.network.opsets.get("", 1), kept.network.attributes(node.proto)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.fixed_shape: tuple[int, ...] | None = None
        self.x = self.operand(0)
        self.dtype, self.shape = kept.kinds.get(self.x, (np.dtype(np.float32), ()))

    def operand(self, position: int) -> str:
        """Empty if it is omitted."""
        return self.node.proto.input[position] if position < len(self.node.proto.input) else ""

    def known(self, position: int) -> Value:
        """An operand that only the lengths of the model's inputs can change; None if it is omitted."""
        name = self.operand(position)
        if name and name not in self.network.fixed and name not in self.network.measures:
            raise DoesNotApply
        return self.kept.value(name)

    def name(self, label: str) -> str:
        name = f"{self.node.outputs[0]}/{label}_{len(self.nodes) + len(self.weights)}"
        while name in self.network.producer or name in self.network.weights or name in self.network.inputs:
            name += "_"
        return name

    def constant(self, values: object, dtype: Any = None) -> str:
        """In the type of the node's first input, unless another is given."""
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype or self.dtype), self.name("constant")))
        return self.weights[-1].name

    def __call__(self, op_type: str, *inputs: str | float, **attributes: Any) -> str:
        """Adds a node, and gives its output. A number stands for a constant."""
        if not onnx.defs.has(op_type, self.opset):
            raise DoesNotApply
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        if op_type in AS_INPUT and self.opset >= AS_INPUT[op_type]:
            names.append(self.constant(attributes.pop("pads" if op_type == "Pad" else "axes"), np.int64))
            names += [self.constant(attributes.pop("value"))] if "value" in attributes else []
        output = self.name(op_type)
        self.nodes.append(helper.make_node(op_type, names, [output], output, **attributes))
        return output

    def reshaped(self, name: str, shape: Sequence[int]) -> str:
        return self("Reshape", name, self.constant(shape, np.int64))

    def has_lengths(self, axes: Iterable[int]) -> bool:
        """Whether the model fixes the first input's lengths on these axes."""
        declared = self.network.declared(self.x).shape
        if declared is not None and all(isinstance(declared[axis], int) for axis in axes):
            return True
        shapes = [each.shape for each in self.network.inputs.values()]
        start = 0 if 0 in axes else 1  # a free batch changes no other axis
        return all(shape is not None and all(isinstance(each, int) for each in shape[start:]) for shape in shapes)

    def pinned(self, axes: Sequence[int]) -> str:
        """The first input, for a form that holds only at its present lengths. Others then fail, and not in silence."""
        name = self.x
        if not self.has_lengths(axes):
            self.fixed_shape = self.shape
            for axis in axes:
                name = self.reshaped(name, [self.shape[each] if each == axis else 0 for each in range(len(self.shape))])
        return name

    def finish(self, *outputs: str | Sequence[str]) -> None:
        """Gives these tensors the names of the node's outputs."""
        names = [name for each in outputs for name in ([each] if isinstance(each, str) else each)]
        if len(names) != len(self.node.outputs):
            raise DoesNotApply
        made = {name for node in self.nodes for name in node.output}
        names = [name if name in made else self("Identity", name) for name in names]
        renamed = dict(zip(names, self.node.outputs, strict=True))
        for node in self.nodes:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]

    def write_into(self, model: onnx.ModelProto) -> None:
        """In the node's place. A weight that only the node read goes with it."""
        graph = model.graph
        at = next(at for at, node in enumerate(graph.node) if self.node.outputs[0] in node.output)
        del graph.node[at]
        for node in reversed(self.nodes):
            graph.node.insert(at, node)
        graph.initializer.extend(self.weights)
        model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs too
        kept = {name for node in self.nodes for name in node.input} | {
            each.name for each in (*graph.input, *graph.output)
        }
        spare = {name for name in self.node.reads if name not in kept and self.network.consumers[name] == [self.node]}
        for at in reversed([at for at, weight in enumerate(graph.initializer) if weight.name in spare]):
            del graph.initializer[at]
