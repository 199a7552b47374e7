"""Opening an ONNX model, with its external weights left on disk, and walking its nested graphs."""

import copy
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from compare_tensors.core.errors import ReadError
from compare_tensors.core.files import PathLike
from compare_tensors.core.wording import printable
from compare_tensors.model import model_file

PACKED = re.compile(r"int[24]$|float[46]_")  # types of less than a byte


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto  # never changed
    label: str  # what to call it in a message
    path: Path | None = None

    def empty_copy(self, name: str) -> onnx.ModelProto:
        """For a part of the graph. onnx's default opset and IR version are newer than onnxruntime's."""
        source = self.proto
        version = max(source.ir_version, 4)  # from which weights need not be inputs too
        graph = onnx.GraphProto(name=name)
        return onnx.ModelProto(
            ir_version=version, opset_import=source.opset_import, functions=source.functions, graph=graph
        )

    @property
    def folder(self) -> Path | None:
        """Where its external data lies."""
        return None if self.path is None else self.path.parent

    def values(self, tensor: onnx.TensorProto) -> np.ndarray:
        """One of its stored tensors, read now and not kept."""
        try:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor)
            file, offset, length = self.place(tensor)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            size = math.prod(tensor.dims) * dtype.itemsize
            data = np.fromfile(file, np.uint8, min(size, length or file.stat().st_size), offset=offset)
            if data.size == size and not PACKED.search(dtype.name):
                return data.view(dtype).reshape(tuple(tensor.dims))
            packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
            return numpy_helper.to_array(packed)
        except (OSError, ValueError, TypeError, KeyError) as error:
            name = printable(tensor.name)
            raise ReadError(f"{self.label}: the weight {name} is damaged ({error}); export it again") from error

    def place(self, tensor: onnx.TensorProto) -> tuple[Path, int, int | None]:
        """The file, offset and length of an external tensor."""
        facts = {entry.key: entry.value for entry in tensor.external_data}
        location, offset, length = facts.get("location", ""), facts.get("offset", "0"), facts.get("length")
        if self.folder is None:
            raise ReadError(f"{self.label}: its weights are in {printable(location)}; pass the model's path instead")
        if os.path.isabs(location) or ".." in Path(location).parts:
            raise ReadError(f"{self.label}: its external data {printable(location)} lies outside the model's folder")
        if not offset.isdecimal() or not (length or "0").isdecimal():
            raise ReadError(f"{self.label}: the place of the weight {printable(tensor.name)} is damaged")
        return self.folder / location, int(offset), int(length) if length else None


def load_model(source: PathLike | onnx.ModelProto | Model, label: str = "the model") -> Model:
    """Raises ReadError for a corrupt model or missing external data. `label` names a model that has no path."""
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        model = Model(source, label)
    else:
        label = os.fspath(source)
        try:
            model = Model(model_file.parsed(Path(label)), label, Path(label).absolute())
        except OSError as error:
            raise ReadError(f"{label}: {error.strerror or error}") from error
        except DecodeError as error:
            raise ReadError(f"{label}: not an ONNX model, or one that is cut short; copy or export it again") from error
    if not model.proto.graph.output or not model.proto.opset_import:
        raise ReadError(f"{model.label}: not a whole ONNX model (no outputs or no opset); copy or export it again")
    _check_external_data(model)
    return model


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """The bodies of an If, Loop or Scan; not those nested in them."""
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g
        elif attribute.type == onnx.AttributeProto.GRAPHS:
            yield from attribute.graphs


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and every graph nested in it, outermost first."""
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from all_graphs(body)


def inner_nodes(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The nodes in a node's bodies, at any depth."""
    return [inner for body in subgraphs(node) for graph in all_graphs(body) for inner in graph.node]


def captured(node: onnx.NodeProto) -> list[str]:
    """The outer values that a node's bodies read, which `node.input` does not list."""
    names: dict[str, None] = {}
    for body in subgraphs(node):
        own = {value.name for value in body.input} | {weight.name for weight in body.initializer}
        own |= {sparse.values.name for sparse in body.sparse_initializer}
        own |= {name for inner in body.node for name in inner.output}
        read = [name for inner in body.node for name in (*inner.input, *captured(inner))]
        names |= {name: None for name in (*read, *(value.name for value in body.output)) if name and name not in own}
    return list(names)


def inlined(model: Model) -> Model:
    """With each call of a local function replaced by its body, unless that has another opset. Values are renamed."""
    if not model.proto.functions:
        return model
    from onnx import inliner

    try:
        proto = inliner.inline_local_functions(_with_stated_defaults(model.proto))
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ReadError(f"{model.label}: its functions are damaged ({error}); export it again") from error
    imported = {opset.domain for opset in proto.opset_import}
    needed = {opset.domain: opset for function in model.proto.functions for opset in function.opset_import}
    proto.opset_import.extend(opset for domain, opset in needed.items() if domain not in imported)
    return Model(proto, model.label, model.path)


def _with_stated_defaults(proto: onnx.ModelProto) -> onnx.ModelProto:
    """onnx's inliner ignores the default of a function's attribute (seen in 1.24), so each call is made to state it."""
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in proto.functions}
    if not any(defaults.values()):
        return proto
    stated = copy.deepcopy(proto)
    outer = [*stated.graph.node, *(node for function in stated.functions for node in function.node)]
    for node in (*outer, *(inner for each in outer for inner in inner_nodes(each))):
        given = {attribute.name for attribute in node.attribute}
        known = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(attribute for attribute in known if attribute.name not in given)
    return stated


def stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Initializers and tensor attributes, at any depth."""
    for nested in all_graphs(graph):
        yield from nested.initializer
        for node in nested.node:
            yield from (attribute.t for attribute in node.attribute if attribute.type == onnx.AttributeProto.TENSOR)


def _check_external_data(model: Model) -> None:
    for tensor in stored_tensors(model.proto.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            file, offset, length = model.place(tensor)
            name = printable(file.name)
            if not file.is_file():
                raise ReadError(f"{model.label}: its external data {name} is missing; put that file beside the model")
            if file.stat().st_size < offset + (length or 0):
                raise ReadError(f"{model.label}: its external data {name} is cut short; copy that file again")
