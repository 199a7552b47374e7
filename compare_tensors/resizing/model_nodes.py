"""A model's Resize and Upsample nodes as calls, with what the model alone says of their shapes and operands."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from compare_tensors.core.tensor import Shape
from compare_tensors.model.model import Model, all_graphs, inlined, load_model, subgraphs
from compare_tensors.model.operators import attributes, domain, named, short_float
from compare_tensors.resizing.model_shapes import pin_inputs
from resize_impl.frameworks.framework import Kwargs
from resize_impl.frameworks.onnx import GRID, LAST_OLD_OPSET

Lengths = tuple[int | None, ...]
SMALL = 64  # values; a larger tensor is no shape
DEEPEST = 200  # nodes between a constant and the operand that is computed from it
_RESIZES = ("Resize", "Upsample")
_INFERENCE_ERRORS = onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError
_SHAPE_ARITHMETIC = named(
    "Abs Add Cast CastLike Ceil Clip Concat Constant Div Equal Flatten Floor Gather Identity Max Min Mod Mul Neg Pow "
    "Reciprocal ReduceProd Reshape Round Slice Split Sqrt Squeeze Sub Transpose Unsqueeze Where"
)


@dataclass(frozen=True)
class ResizeNode:
    name: str
    op_type: str
    within: str  # the nodes whose bodies hold it; empty in the main graph
    shape: Lengths | None  # of its input; None where even the rank is unknown
    dtype: np.dtype
    call: Kwargs  # the arguments of the framework `onnx`, less those in `variable`
    variable: tuple[str, ...]  # the operands that are known only at run time
    opset: int
    invalid: str  # what onnx's checker says against it


def resize_nodes(path: str, dims: Mapping[str, int], shapes: Mapping[str, Shape]) -> tuple[list[ResizeNode], list[str]]:
    """The nodes, and the assumptions made. `dims` and `shapes` pin the model's inputs; the name "" is the only one."""
    model = inlined(load_model(path))
    proto = _skeleton(model)
    notes = pin_inputs(proto.graph, dims, shapes, model.label)
    while True:  # a second round carries shapes out of subgraphs, which `_Scope.follow` does not
        proto = _inferred(proto)
        found = list(_walk(proto.graph, None, "", proto))
        if not sum(_fold(graph, node, scope) for graph, node, scope, _ in reversed(found)):
            return [_read(node, scope, within) for _, node, scope, within in found], notes


class _Scope:
    """One graph's names, and through `outer` those of the graphs around it."""

    def __init__(self, graph: onnx.GraphProto, outer: "_Scope | None", model: onnx.ModelProto) -> None:
        self.outer, self.opsets = outer, {domain(opset.domain): opset.version for opset in model.opset_import}
        self.types = {value.name: value.type.tensor_type for value in (*graph.output, *graph.value_info, *graph.input)}
        self.stored = {tensor.name: tensor for tensor in graph.initializer}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.known: dict[str, np.ndarray | None] = {}
        self.followed: set[str] = set()  # the values whose shapes `follow` has added to

    def _home(self, name: str) -> "_Scope":
        is_own = name in self.types or name in self.stored or name in self.producers
        return self if is_own or self.outer is None else self.outer._home(name)

    def declared(self, name: str) -> tuple[Lengths | None, int]:
        """A value's lengths and element type, as far as they are known."""
        home = self._home(name)
        if name in home.stored:
            return tuple(home.stored[name].dims), home.stored[name].data_type
        kind = home.types.get(name, onnx.TypeProto.Tensor())
        lengths = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in kind.shape.dim)
        return lengths if kind.HasField("shape") else None, kind.elem_type

    def constant(self, name: str, depth: int = 0) -> np.ndarray | None:
        """A small value that follows from the model alone."""
        home = self._home(name)
        if name not in home.known:
            home.known[name] = None  # which also ends a cycle
            value = home._computed(name, depth) if depth < DEEPEST else None
            home.known[name] = value if value is not None and value.size <= SMALL else None
        return home.known[name]

    def follow(self, node: onnx.NodeProto) -> None:
        """Infer past a resize whose sizes are computed, and onwards. onnx's own pass stops at each such node."""
        inputs = [name for name in node.input if name]
        lengths = self.declared(node.output[0])[0] if node.output else ()
        is_reached = node.op_type in _RESIZES or not self.followed.isdisjoint(inputs)
        if not is_reached or domain(node.domain) or (lengths is not None and None not in lengths):
            return
        values = {name: value for name in inputs if (value := self.constant(name)) is not None}
        types = {name: helper.make_tensor_type_proto(*self.declared(name)[::-1]) for name in inputs}
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opsets.get("", 1))
            data = {name: numpy_helper.from_array(value) for name, value in values.items()}
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        except (*_INFERENCE_ERRORS, onnx.defs.SchemaError):
            return
        for name, kind in inferred.items():
            if kind.tensor_type.HasField("shape") and all(dim.dim_value > 0 for dim in kind.tensor_type.shape.dim):
                self.types[name] = kind.tensor_type
                self.followed.add(name)

    def _computed(self, name: str, depth: int) -> np.ndarray | None:
        if name in self.stored:
            return numpy_helper.to_array(self.stored[name])
        node = self.producers.get(name)
        if node is None or domain(node.domain):
            return None
        if node.op_type == "Shape" and node.input:
            lengths, settings = self.declared(node.input[0])[0], attributes(node, self.opsets)
            part = None if lengths is None else lengths[settings.get("start") : settings.get("end")]
            return None if part is None or None in part else np.array(part, np.int64)
        if node.op_type not in _SHAPE_ARITHMETIC:
            return None
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            return numpy_helper.to_array(node.attribute[0].t)
        feeds = {source: self.constant(source, depth + 1) for source in node.input if source}
        return None if any(value is None for value in feeds.values()) else self._evaluated(node, name, feeds)

    def _evaluated(self, node: onnx.NodeProto, name: str, feeds: Mapping[str, np.ndarray | None]) -> np.ndarray | None:
        from onnx.reference import ReferenceEvaluator

        inputs, outputs = ([helper.make_empty_tensor_value_info(n) for n in names] for names in (feeds, [name]))
        try:
            with warnings.catch_warnings(action="ignore"):
                evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", inputs, outputs), self.opsets)
                return np.asarray(next(iter(evaluator.run(None, dict(feeds)))))
        except Exception:  # its errors share no base class; the operand then counts as variable
            return None


def _skeleton(model: Model) -> onnx.ModelProto:
    """Strip it, so that inference can take it whatever its size: large weights keep only their shape."""
    proto = model.proto
    for graph in all_graphs(proto.graph):
        stored = {tensor.name for tensor in graph.initializer}
        if graph is proto.graph:  # old models list their weights as inputs
            fed = [value for value in graph.input if value.name not in stored]
            graph.ClearField("input")
            graph.input.extend(fed)
        for at, tensor in reversed(list(enumerate(graph.initializer))):
            if math.prod(tensor.dims) > SMALL:
                graph.value_info.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
                del graph.initializer[at]
            else:
                tensor.CopyFrom(numpy_helper.from_array(model.values(tensor), tensor.name))
        for node in graph.node:
            for tensor in (a.t for a in node.attribute if a.t.data_location == onnx.TensorProto.EXTERNAL):
                tensor.CopyFrom(numpy_helper.from_array(model.values(tensor)))
    proto.ir_version = max(proto.ir_version, 4)
    return proto


def _inferred(proto: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(proto, data_prop=True)
    except _INFERENCE_ERRORS:
        return proto


def _walk(
    graph: onnx.GraphProto, outer: _Scope | None, within: str, model: onnx.ModelProto
) -> Iterator[tuple[onnx.GraphProto, onnx.NodeProto, _Scope, str]]:
    scope = _Scope(graph, outer, model)
    for node in graph.node:
        scope.follow(node)
        if node.op_type in _RESIZES and not domain(node.domain) and node.input:
            yield graph, node, scope, within
        for body in subgraphs(node):
            yield from _walk(body, scope, " > ".join(filter(None, (within, _name(node)))), model)


def _name(node: onnx.NodeProto) -> str:
    return node.name or f"{node.op_type}({', '.join(node.output[:1])})"


def _fold(graph: onnx.GraphProto, node: onnx.NodeProto, scope: _Scope) -> bool:
    """Make each operand that can be worked out an initializer of the node's own graph. Says whether any was."""
    folded = False
    for slot, name in enumerate(node.input):
        if slot and name and name not in scope.stored and (value := scope.constant(name)) is not None:
            node.input[slot] = f"{name} (folded for {node.output[:1]}, {slot})"
            graph.initializer.append(numpy_helper.from_array(value, node.input[slot]))
            folded = True
    return folded


def _stated_attributes(node: onnx.NodeProto, opsets: dict[str, int], is_old: bool) -> Kwargs:
    stated = {attribute.name for attribute in node.attribute}
    if is_old:
        stated &= {"mode", "scales", "height_scale", "width_scale"}
    call = {name: value for name, value in attributes(node, opsets).items() if name in stated}
    if "height_scale" in call:  # the very first Upsample
        call["scales"] = [1, 1, call.pop("height_scale"), call.pop("width_scale", 1)]
    if is_old:  # which specifies no cubic, so that is put in later words, as onnxruntime runs it
        call |= {GRID: "asymmetric"} if call.get("mode") == "cubic" else {"opset": LAST_OLD_OPSET}
    return call


def _read(node: onnx.NodeProto, scope: _Scope, within: str) -> ResizeNode:
    opset = scope.opsets.get("", 1)
    is_old = opset <= LAST_OLD_OPSET or node.op_type == "Upsample"
    call = _stated_attributes(node, scope.opsets, is_old)
    variable = []
    for operand, name in zip(("scales",) if is_old else ("roi", "scales", "sizes"), node.input[1:], strict=False):
        if not name or (operand == "roi" and call.get(GRID) != "tf_crop_and_resize"):
            continue
        if (value := scope.constant(name)) is None:
            variable.append(operand)
        elif value.size:
            call[operand] = [short_float(item) if isinstance(item, float) else item for item in value.ravel().tolist()]
    if "sizes" in call and "scales" in variable:
        variable.remove("scales")  # it must be empty
    shape, element = scope.declared(node.input[0])
    dtype = helper.tensor_dtype_to_np_dtype(element) if element in helper.get_all_tensor_dtypes() else np.float32
    facts = shape, np.dtype(dtype), call, tuple(variable), opset, _objection(node, opset)
    return ResizeNode(_name(node), node.op_type, within, *facts)


def _objection(node: onnx.NodeProto, opset: int) -> str:
    """Such as an attribute from a later opset, or an empty name for an input that this one requires."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    plain = helper.make_node(node.op_type, node.input, node.output)
    plain.attribute.extend(node.attribute)
    try:
        onnx.checker.check_node(plain, context)
    except onnx.checker.ValidationError as error:
        return str(error).partition("\n")[0].replace("Node ()'s", "Its").removesuffix(".")
    return ""
