"""Formulas as ONNX nodes, so that what a replay has proved is the very thing that can be written into a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Value
from compare_tensors.model.model import captured
from compare_tensors.results.changes import Steps

# The opset from which each takes as an input what was an attribute before.
AXES_AS_INPUT = {"ReduceSum": 13, "Unsqueeze": 13, "ReduceMean": 18, "ReduceMax": 18}
PADS_AS_INPUT = 11


def _binary(op_type: str, is_reflected: bool = False) -> Callable[["Term", "Operand"], "Term"]:
    def method(self: "Term", other: "Operand") -> "Term":
        return self.writer.op(op_type, *((other, self) if is_reflected else (self, other)))

    return method


@dataclass(frozen=True)
class Term:
    """A tensor of a formula. Arithmetic on it adds nodes."""

    writer: "Writer"
    name: str

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __lt__, __gt__ = _binary("Less"), _binary("Greater")

    def op(self, op_type: str, *others: "Operand | None", **attributes: object) -> "Term":
        return self.writer.op(op_type, self, *others, **attributes)

    def cast(self, dtype: object) -> "Term":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))  # type: ignore[call-overload]

    def where(self, chosen: "Operand", otherwise: "Operand") -> "Term":
        return self.op("Where", chosen, otherwise)

    def take(self, indices: np.ndarray, axis: int) -> "Term":
        return self.op("Gather", indices.astype(np.int64), axis=axis)

    def along(self, op_type: str, axes: Sequence[int]) -> "Term":
        """A reduction, which keeps its axes, or an Unsqueeze."""
        if self.writer.opset < AXES_AS_INPUT[op_type]:
            return self.op(op_type, axes=list(axes))
        return self.op(op_type, np.array(axes, np.int64))

    def padded(self, pads: Sequence[int]) -> "Term":
        """With zeros; a negative width crops."""
        if self.writer.opset < PADS_AS_INPUT:
            return self.op("Pad", pads=list(pads))
        return self.op("Pad", np.array(pads, np.int64))


Operand = Term | np.ndarray | float


class Writer:
    """Collects one formula's nodes. A plain number becomes a constant of `dtype`."""

    def __init__(self, opset: int, dtype: np.dtype) -> None:
        self.opset, self.dtype = opset, dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def op(self, op_type: str, *inputs: Operand | None, **attributes: object) -> Term:
        stated = {name: value for name, value in attributes.items() if value is not None}
        made = f"step{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, list(map(self._name, inputs)), [made], **stated))  # type: ignore[arg-type]
        return Term(self, made)

    def like(self, proto: onnx.NodeProto, *inputs: Operand | None) -> Term:
        """A node with that one's operator and attributes."""
        term = self.op(proto.op_type, *inputs)
        self.nodes[-1].domain = proto.domain
        self.nodes[-1].attribute.extend(proto.attribute)
        return term

    def steps(self, reads: Sequence[str] = ()) -> Steps:
        return Steps(tuple(node.SerializeToString() for node in self.nodes), self.constants, tuple(reads))

    def _name(self, operand: Operand | None) -> str:
        if operand is None or isinstance(operand, Term):
            return "" if operand is None else operand.name
        name = f"constant{len(self.constants)}"
        self.constants[name] = operand if isinstance(operand, np.ndarray) else np.array(operand, self.dtype)
        return name


def run_steps(backend: OnnxBackend, steps: Steps, arguments: list[Value]) -> np.ndarray:
    """Raises RunError."""
    values = {str(position): value for position, value in enumerate(arguments)} | dict(steps.constants)
    for proto in map(onnx.NodeProto.FromString, steps.nodes):
        values[proto.output[0]] = backend.run(proto, [values.get(name) for name in proto.input])[0]
    return values[proto.output[0]]


def write_steps(graph: onnx.GraphProto, tensor: str, steps: Steps) -> None:
    """Puts them in the place of the node that makes `tensor`. The last takes that node's name."""
    at, old = next((at, node) for at, node in enumerate(graph.node) if tensor in node.output)
    if len(list(filter(None, old.output))) > 1:
        raise ValueError(f"a formula cannot be written into the node that makes {tensor}, which has other outputs")
    names = {str(position): name for position, name in enumerate((*old.input, *steps.reads))} | {"": ""}
    protos = list(map(onnx.NodeProto.FromString, steps.nodes))
    names |= {name: f"{tensor}.{name}" for name in (*steps.constants, *(proto.output[0] for proto in protos))}
    names[protos[-1].output[0]] = tensor
    for proto in protos:
        proto.input[:], proto.output[:] = [names[name] for name in proto.input], [names[proto.output[0]]]
        proto.name = proto.output[0]
    protos[-1].name, inputs = old.name, set(old.input)
    graph.initializer.extend(numpy_helper.from_array(values, names[name]) for name, values in steps.constants.items())
    del graph.node[at]
    for proto in reversed(protos):
        graph.node.insert(at, proto)
    _drop_unread(graph, inputs)


def _drop_unread(graph: onnx.GraphProto, doubtful: set[str]) -> None:
    """The nodes that were there only to make these tensors."""
    read = {value.name for value in graph.output}
    for at in reversed(range(len(graph.node))):
        node = graph.node[at]
        if read.isdisjoint(node.output) and not doubtful.isdisjoint(node.output):
            doubtful.update(node.input)
            del graph.node[at]
        else:
            read.update(node.input, captured(node))
