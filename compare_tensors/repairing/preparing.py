"""What must be settled before nodes of two models can stand in one graph."""

import copy
from dataclasses import replace

import onnx
from onnx import version_converter

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.core.errors import UsageError
from compare_tensors.model import operators
from compare_tensors.model.network import Network

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def with_proto(backend: OnnxBackend, proto: onnx.ModelProto) -> OnnxBackend:
    """Its external weights are still found, but it is no longer what its file holds."""
    network = backend.network
    return OnnxBackend(Network(replace(network.model, proto=proto), network.inputs), backend.runtime, backend.seed)


def with_declared_casts(backend: OnnxBackend) -> tuple[OnnxBackend, list[str]]:
    """With the names of the Cast nodes whose type was not the one declared for their output, and now is.

    onnxconverter-common 1.16 declares a model's own casts to float as float16 and leaves them as they are, so that
    nothing loads the result.
    """
    network, graph = backend.network, backend.network.model.proto.graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    casts = {node: network.attributes(node.proto)["to"] for node in network.nodes if node.op_type == "Cast"}
    wrong = {
        node.outputs[0]: node.name
        for node, to in casts.items()
        if to in FLOATS and types.get(node.outputs[0]) in FLOATS and to != types[node.outputs[0]]
    }
    if not wrong:
        return backend, []
    proto = copy.deepcopy(network.model.proto)
    for cast in (node for node in proto.graph.node if node.output and node.output[0] in wrong):
        operators.set_attribute(cast, "to", types[cast.output[0]])
    return with_proto(backend, proto), list(wrong.values())


def in_one_opset(reference: OnnxBackend, candidate: OnnxBackend) -> tuple[OnnxBackend, OnnxBackend]:
    """The candidate's if the reference's nodes mean the same in it, and otherwise the later of the two."""
    ours, theirs = (side.network.opsets.get("", 1) for side in (reference, candidate))
    if not any(_is_revised(node.op_type, ours, theirs) for node in reference.network.nodes):
        return reference, candidate
    if ours < theirs:
        return _upgraded(reference, theirs), candidate
    return reference, _upgraded(candidate, ours)


def _is_revised(op_type: str, *versions: int) -> bool:
    def since(version: int) -> int | None:
        return onnx.defs.get_schema(op_type, version).since_version if onnx.defs.has(op_type, version) else None

    return len(set(map(since, versions))) > 1


def _upgraded(backend: OnnxBackend, opset: int) -> OnnxBackend:
    try:
        return with_proto(backend, version_converter.convert_version(backend.network.model.proto, opset))
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        reason = " ".join(str(error).split())[-200:]
        raise UsageError(
            f"{backend.label}: onnx cannot convert it to the other model's opset ({reason}); export it at opset {opset}"
        ) from error
