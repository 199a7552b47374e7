"""A model as a flat, sorted graph: which node makes and which nodes read each tensor."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import onnx
from onnx import helper

from compare_tensors.core.errors import ReadError
from compare_tensors.core.wording import printable
from compare_tensors.model import operators
from compare_tensors.model.model import Model, captured, inlined, inner_nodes

SMALL_WEIGHT = 4096  # values; these are kept once read


@dataclass(frozen=True, eq=False)
class Node:
    index: int
    name: str  # its first output, if the model gave it no name
    op_type: str
    proto: onnx.NodeProto
    reads: tuple[str, ...]  # its inputs, "" where one is omitted, then what its bodies capture
    outputs: tuple[str, ...]
    caller: str = ""  # the node that called the function in whose body it stands

    def __lt__(self, other: "Node") -> bool:
        return self.index < other.index

    def __repr__(self) -> str:
        return f"{self.op_type} {self.name}"


@dataclass(frozen=True)
class Declared:
    """What the model says of a tensor. A dimension is a length, a name, or None."""

    dtype: np.dtype | None = None
    shape: tuple[int | str | None, ...] | None = None

    @property
    def lengths(self) -> tuple[int, ...] | None:
        """The shape, if all of it is known."""
        known = tuple(length for length in self.shape or () if isinstance(length, int))
        return known if self.shape is not None and len(known) == len(self.shape) else None

    def admits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(not isinstance(want, int) or want == got for want, got in pairs)


class Network:
    """Constant nodes count as weights, and local functions are inlined."""

    def __init__(self, model: Model, overridden: Container[str] = ()) -> None:
        """`overridden` names weights that are only the defaults of inputs, and that the user gives values for."""
        self.original, self.model, self.label = model, inlined(model), model.label
        graph = self.model.proto.graph
        self.opsets = {operators.domain(opset.domain): opset.version for opset in self.model.proto.opset_import}
        self.weights: dict[str, onnx.TensorProto] = {
            weight.name: weight for weight in graph.initializer if weight.name not in overridden
        }
        self.weights |= {sparse.values.name: _dense(sparse, self.model) for sparse in graph.sparse_initializer}
        self.constant_nodes: dict[str, str] = {}  # weight -> the name of the Constant node that holds it
        self._small: dict[str, np.ndarray] = {}
        protos = []
        for proto in graph.node:
            if proto.op_type == "Constant" and proto.attribute and proto.output and proto.attribute[0].name == "value":
                self.weights[proto.output[0]] = proto.attribute[0].t
                self.constant_nodes[proto.output[0]] = proto.name
            elif any(proto.output):
                protos.append(proto)
        self.inputs = {value.name: declared(value) for value in graph.input if value.name not in self.weights}
        self.outputs = list(dict.fromkeys(value.name for value in graph.output))
        self.fixed = set(self.weights)  # tensors that no input affects
        self.nodes = self._sorted(protos)
        self.producer = {name: node for node in self.nodes for name in node.outputs}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                self.consumers[name].append(node)

    @property
    def overridable(self) -> set[str]:
        """Weights that are listed as inputs too. Before IR version 4 all had to be, and it meant nothing."""
        proto = self.model.proto
        return {value.name for value in proto.graph.input} & self.weights.keys() if proto.ir_version >= 4 else set()

    def weight(self, name: str) -> np.ndarray:
        if (values := self._small.get(name)) is None:
            values = self.model.values(self.weights[name])
            if values.size <= SMALL_WEIGHT:
                self._small[name] = values
        return values

    def data(self, node: Node) -> list[str]:
        """What the node reads that is not a weight or made of weights."""
        return [name for name in node.reads if name and name not in self.fixed]

    def is_fixed(self, node: Node) -> bool:
        return node.outputs[0] in self.fixed

    def upstream(self, names: Iterable[str], stop: Callable[[str], bool]) -> tuple[list[Node], list[str]]:
        """The nodes that make `names`, in order, back to the inputs and the tensors at which to `stop`; and those."""
        nodes = {self.producer[name] for name in names if name in self.producer}
        frontier: dict[str, None] = {}
        pending = list(nodes)
        while pending:
            for name in pending.pop().reads:
                if name in self.inputs or (name in self.producer and stop(name)):
                    frontier[name] = None
                elif (maker := self.producer.get(name)) is not None and maker not in nodes:
                    nodes.add(maker)
                    pending.append(maker)
        return sorted(nodes), list(frontier)

    @cached_property
    def measures(self) -> set[str]:
        """Tensors made of shapes and weights alone."""
        found: set[str] = set()
        for node in self.nodes:
            data = self.data(node)
            if data and (node.op_type in ("Shape", "Size") or all(name in found for name in data)):
                found.update(node.outputs)
        return found

    @cached_property
    def masks(self) -> set[str]:
        """Tensors on their way into a softmax, where any very negative number means the same."""
        found: set[str] = set()
        for node in reversed(self.nodes):
            if node.op_type in operators.SOFTMAXES:
                found.update(node.reads[:1])
            elif node.op_type in operators.ATTENTIONS:
                found.update(node.reads[3:], node.proto.output[3:])
            elif node.op_type in operators.MASK_CARRIERS and not found.isdisjoint(node.outputs):
                found.update(node.reads)
        return found

    def declared(self, name: str) -> Declared:
        return self.inputs.get(name) or self._inferred.get(name) or Declared()

    @cached_property
    def _inferred(self) -> dict[str, Declared]:
        proto = self.model.proto
        light = self.model.empty_copy("light")
        graph = light.graph
        graph.node.extend(node.proto for node in self.nodes)
        graph.input.extend(value for value in proto.graph.input if value.name in self.inputs)
        graph.output.extend(proto.graph.output)
        graph.value_info.extend(proto.graph.value_info)
        for name, weight in self.weights.items():
            if np.prod(weight.dims) <= SMALL_WEIGHT:
                graph.initializer.append(onnx.numpy_helper.from_array(self.weight(name), name))
            else:
                graph.input.append(helper.make_tensor_value_info(name, weight.data_type, weight.dims))
        try:
            graph = onnx.shape_inference.infer_shapes(light).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = proto.graph
        return {value.name: declared(value) for value in (*graph.value_info, *graph.output)}

    def attributes(self, proto: onnx.NodeProto) -> dict[str, Any]:
        """Every attribute that the operator has, with defaults filled in; None where there is no default."""
        return operators.attributes(proto, self.opsets)

    def _sorted(self, protos: Sequence[onnx.NodeProto]) -> list[Node]:
        """The model's own order where it is valid; what is made of weights comes just before its first use."""
        reads = [(*proto.input, *captured(proto)) for proto in protos]
        maker = {name: at for at, proto in enumerate(protos) for name in proto.output if name}
        known = {"", *maker, *self.weights, *self.inputs}
        for name in chain(*reads, self.outputs):
            if name not in known:
                raise ReadError(f"{self.label}: no node makes the tensor {printable(name)}; export the model again")
        needs = [[maker[name] for name in names if name in maker] for names in reads]
        order = self._depth_first(range(len(protos)), needs)
        for at in order:
            if self.fixed.issuperset(filter(None, reads[at])) and not may_be_random(protos[at]):
                self.fixed.update(filter(None, protos[at].output))
        order.sort(key=lambda at: not self.fixed.isdisjoint(protos[at].output))
        order = self._depth_first(order, needs)
        callers = self._callers(maker, reads)
        nodes = []
        for index, at in enumerate(order):
            proto, caller = protos[at], callers.get(at, "")
            outputs = tuple(filter(None, proto.output))
            name = re.sub(r"__\d+$", "", proto.name) if caller else proto.name
            nodes.append(Node(index, name or outputs[0], proto.op_type, proto, reads[at], outputs, caller))
        return nodes

    def _depth_first(self, starts: Iterable[int], needs: Sequence[Sequence[int]]) -> list[int]:
        done: dict[int, None] = {}
        for start in starts:
            path, open_nodes = [(start, iter(needs[start]))], {start}
            while path:
                at, rest = path[-1]
                following = next((other for other in rest if other not in done), None)
                if following is None:
                    done[at] = None
                    open_nodes.discard(at)
                    path.pop()
                elif following in open_nodes:
                    raise ReadError(f"{self.label}: its nodes form a cycle; export the model again")
                else:
                    open_nodes.add(following)
                    path.append((following, iter(needs[following])))
        return list(done)

    def _callers(self, maker: Mapping[str, int], reads: Sequence[Sequence[str]]) -> dict[int, str]:
        original = self.original.proto
        functions = {(function.domain, function.name) for function in original.functions}
        callers: dict[int, str] = {}
        for call in original.graph.node if functions else ():
            pending = list(call.output) if (call.domain, call.op_type) in functions else []
            while pending:
                name = pending.pop()
                if name in maker and name not in call.input and maker[name] not in callers:
                    callers[maker[name]] = call.name or call.output[0]
                    pending += reads[maker[name]]
        return callers


def declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    known = tensor.elem_type in helper.get_all_tensor_dtypes()
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return Declared(
        helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else None,
        shape if tensor.HasField("shape") else None,
    )


def may_be_random(proto: onnx.NodeProto) -> bool:
    return any(node.op_type in operators.RANDOM for node in (proto, *inner_nodes(proto)))


def _dense(sparse: onnx.SparseTensorProto, model: Model) -> onnx.TensorProto:
    values, indices = model.values(sparse.values), model.values(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    try:
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    except (IndexError, ValueError) as error:
        raise ReadError(f"{model.label}: the weight {printable(sparse.values.name)} is damaged ({error})") from error
    return onnx.numpy_helper.from_array(dense, sparse.values.name)
