"""The precision in which a model or a dump was computed."""

from collections.abc import Iterable

import ml_dtypes
import numpy as np
from onnx import TensorProto

from compare_tensors.blocks import sample
from compare_tensors.graph.running import operators
from compare_tensors.graph.running.network import Network, Node
from compare_tensors.graph.running.noise import coarsest, stored_precision
from compare_tensors.tensor import Tensor

HALF_TYPES: dict[int, str] = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}
LATTICE_WITNESSES = 8  # tensors


def precision_of(network: Network, nodes: Iterable[Node]) -> str:
    """The coarsest float type that these nodes' weights and casts name."""
    types = set()
    for node in nodes:
        types |= {network.weights[name].data_type for name in node.reads if name in network.weights}
        if node.op_type == "Cast":
            types |= {attribute.i for attribute in node.proto.attribute if attribute.name == "to"}
    return coarsest(HALF_TYPES[kind] for kind in types if kind in HALF_TYPES)


def model_precision(network: Network) -> str:
    if any(operators.is_quantized(node.op_type) for node in network.nodes):
        return "int8"
    inputs = [stored_precision(value.dtype) for value in network.inputs.values() if value.dtype is not None]
    return coarsest((precision_of(network, network.nodes), *inputs))


def dump_precision(tensors: Iterable[Tensor]) -> str:
    """fp16 or bf16 if every fraction in these tensors fits that type, however it is stored; otherwise fp32."""
    fits, witnesses = {"bf16": ml_dtypes.bfloat16, "fp16": np.float16}, 0
    for tensor in tensors:
        if tensor.origin.raw or tensor.dtype.kind != "f":
            continue
        with np.errstate(all="ignore"):
            values = sample(tensor)[0].astype(np.float32)
            # Eighths and the like fit any type, and so prove nothing.
            values = values[np.isfinite(values) & (values * 16 % 1 != 0)]
            if len(set(values.tolist())) >= 8:
                fits = {name: kind for name, kind in fits.items() if np.array_equal(values.astype(kind), values)}
                witnesses += 1
        if not fits or witnesses == LATTICE_WITNESSES:
            break
    return next(iter(fits)) if fits and witnesses else "fp32"
