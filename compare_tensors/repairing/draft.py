"""The repaired model before it has a file. Its weights stay where they are until it is written."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from compare_tensors.backends.runtime import element_type
from compare_tensors.model import operators
from compare_tensors.model.model import Model, all_graphs, stored_tensors, subgraphs
from compare_tensors.model.network import Network
from compare_tensors.repairing.mixture import Key, Plan, Side
from compare_tensors.replay.downstream import KeptRun

LARGEST_FILE = 2**31 - 2**26  # bytes of weights; protobuf stops at 2 GiB, and the nodes need room too
EXTERNAL_FROM = 1024  # bytes; runtimes want the small tensors that hold shapes in the model itself
ALIGNMENT = 4096  # bytes, so that a runtime can map each weight


@dataclass(frozen=True)
class Draft:
    proto: onnx.ModelProto
    base: Model  # what it is a change of
    lenders: Mapping[str, Model]  # for each weight that comes from another model

    def whole(self) -> onnx.ModelProto:
        """With every weight in it."""
        model = copy.deepcopy(self.proto)
        for tensor, owner in self._weights(model):
            _load(tensor, owner)
        return model

    def detached(self) -> "Draft":
        """No longer in need of the files that it was made from, unless it is too large for that."""
        return replace(self, proto=self.whole()) if self._bytes() < LARGEST_FILE else self

    def write(self, path: Path) -> list[Path]:
        """The files made, with the model last. Weights go beside it if they are many, or if the base's were."""
        if self._bytes() < LARGEST_FILE and not data_files(self.base):
            path.write_bytes(self.whole().SerializeToString())
            return [path]
        model, data = copy.deepcopy(self.proto), data_path(path)
        with data.open("wb") as file:
            for tensor, owner in self._weights(model):
                if _size(tensor, owner) < EXTERNAL_FROM or tensor.data_type == onnx.TensorProto.STRING:
                    _load(tensor, owner)
                    continue
                content, offset = _content(tensor, owner), file.seek(-file.tell() % ALIGNMENT, 1)
                file.write(content)
                tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in {"location": data.name, "offset": offset, "length": len(content)}.items():
                    tensor.external_data.add(key=key, value=str(value))
        path.write_bytes(model.SerializeToString())
        return [data, path]

    def _bytes(self) -> int:
        return sum(_size(tensor, owner) for tensor, owner in self._weights(self.proto))

    def _weights(self, model: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, Model]]:
        return ((tensor, self.lenders.get(tensor.name, self.base)) for tensor in stored_tensors(model.graph))


def complete_ends(graph: onnx.GraphProto, kept: KeptRun) -> None:
    """Runtimes do without a name for the graph and a rank for each input and output, but onnx's checker does not."""
    graph.name = graph.name or "repaired"
    for value in (*graph.input, *graph.output):
        if value.name in kept.kinds and not value.type.tensor_type.HasField("shape"):
            dtype, shape = kept.kinds[value.name]
            value.type.CopyFrom(helper.make_tensor_type_proto(element_type(dtype), [None] * len(shape)))


def data_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def data_files(model: Model) -> set[Path]:
    """Those that hold its weights, besides its own."""
    external = (each for each in stored_tensors(model.proto.graph) if each.data_location == onnx.TensorProto.EXTERNAL)
    return {model.place(tensor)[0] for tensor in external} - {model.path}


def _size(tensor: onnx.TensorProto, owner: Model) -> int:
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return tensor.ByteSize()
    return owner.place(tensor)[2] or owner.values(tensor).nbytes


def _content(tensor: onnx.TensorProto, owner: Model) -> bytes:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        path, offset, length = owner.place(tensor)
        if length:
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
    return numpy_helper.from_array(owner.values(tensor)).raw_data


def _load(tensor: onnx.TensorProto, owner: Model) -> None:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        tensor.raw_data = _content(tensor, owner)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def of_plan(plan: Plan, networks: tuple[Network, Network]) -> Draft:
    """It has the candidate's inputs, outputs and metadata, and its names where both models want one."""
    reference, candidate = networks
    source = candidate.model.proto
    model = _without_nodes(source)
    graph, names, lenders = model.graph, _names(plan, candidate), {}
    defaults = [Key(Side.CANDIDATE, name) for name in sorted(candidate.overridable)]
    for key in dict.fromkeys([*(key for step in plan.steps for key in step.reads), *plan.outputs.values(), *defaults]):
        if key.side is not Side.BRIDGE and key.name in (network := networks[key.side]).weights:
            name = names.setdefault(key, key.name)
            if key.name in network.constant_nodes:
                constant = helper.make_node("Constant", [], [name], network.constant_nodes[key.name])
                graph.node.append(constant)
                weight = graph.node[-1].attribute.add(name="value", type=onnx.AttributeProto.TENSOR).t
            else:
                weight = graph.initializer.add()
            weight.CopyFrom(network.weights[key.name])
            weight.name, lenders[name] = name, network.model
    for step in plan.steps:
        node = graph.node.add()
        node.CopyFrom(step.proto)
        _rename(node, {name: names[key] for name, key in zip(step.names, step.reads, strict=True) if name})
        made = iter(step.outputs)
        node.output[:] = [name and names[next(made)] for name in node.output]
        if step.side is Side.REFERENCE:
            _load_attributes(node, reference.model)
    graph.node.extend(
        helper.make_node("Identity", [names[key]], [name]) for name, key in plan.outputs.items() if names[key] != name
    )
    _name_nodes_apart(graph)
    kept = {name for key, name in names.items() if key == (Side.CANDIDATE, name)}
    graph.input.extend(value for value in source.graph.input if value.name in kept)
    graph.value_info.extend(value for value in source.graph.value_info if value.name in kept - {*candidate.outputs})
    _import_operators(model, reference.model.proto)
    return Draft(model, candidate.model, lenders)


def _without_nodes(source: onnx.ModelProto) -> onnx.ModelProto:
    """Copied field by field, since the graph may hold gigabytes."""
    model = onnx.ModelProto(**{field.name: value for field, value in source.ListFields() if field.name != "graph"})
    rebuilt = ("node", "initializer", "sparse_initializer", "input", "value_info")
    rest = {field.name: value for field, value in source.graph.ListFields() if field.name not in rebuilt}
    model.graph.CopyFrom(onnx.GraphProto(**rest))
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs too
    return model


def _names(plan: Plan, candidate: Network) -> dict[Key, str]:
    names = {Key(Side.CANDIDATE, name): name for name in (*candidate.inputs, *candidate.overridable)}
    for name, key in plan.outputs.items():
        names.setdefault(key, name)
    taken = {*names.values(), *plan.outputs}
    keys = {key: None for step in plan.steps for key in (*step.reads, *step.outputs) if key.name and key not in names}
    for key in sorted(keys, key=lambda key: key.side is not Side.CANDIDATE):
        names[key] = unused_name(key.name, taken)
    return names


def unused_name(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _rename(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    """What it reads, also from within its bodies."""
    node.input[:] = [names.get(name, name) for name in node.input]
    for graph in (graph for body in subgraphs(node) for graph in all_graphs(body)):
        for inner in graph.node:
            inner.input[:] = [names.get(name, name) for name in inner.input]
        for value in graph.output:
            value.name = names.get(value.name, value.name)


def _load_attributes(node: onnx.NodeProto, owner: Model) -> None:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.TENSOR:
            _load(attribute.t, owner)
    for tensor in (tensor for body in subgraphs(node) for tensor in stored_tensors(body)):
        _load(tensor, owner)


def _name_nodes_apart(graph: onnx.GraphProto) -> None:
    taken: set[str] = set()
    for node in graph.node:
        if node.name:
            node.name = unused_name(node.name, taken)


def _import_operators(model: onnx.ModelProto, reference: onnx.ModelProto) -> None:
    domains = {operators.domain(opset.domain) for opset in model.opset_import}
    used = {node.domain for graph in all_graphs(model.graph) for node in graph.node}
    model.opset_import.extend(each for each in reference.opset_import if each.domain in used - domains - {"ai.onnx"})
    known = {(function.domain, function.name) for function in model.functions}
    model.functions.extend(
        each for each in reference.functions if each.domain in used and (each.domain, each.name) not in known
    )
