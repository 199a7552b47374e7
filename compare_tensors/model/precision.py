"""The precision in which a model or a dump was computed."""

from collections.abc import Iterable

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.gather import sampled
from compare_tensors.core.tensor import Origin, Tensor
from compare_tensors.model import operators
from compare_tensors.model.network import Network, Node
from compare_tensors.noise.distance import coarsest, epsilon, rounding, stored_precision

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


def is_double(network: Network) -> bool:
    """Whether float64 is the only float type that its inputs, weights and casts name."""
    dtypes = [value.dtype for value in network.inputs.values() if value.dtype is not None]
    if any(dtype == np.float32 for dtype in dtypes):
        return False
    types = {weight.data_type for weight in network.weights.values()}
    types |= {network.attributes(node.proto)["to"] for node in network.nodes if node.op_type == "Cast"}
    dtypes += [helper.tensor_dtype_to_np_dtype(kind) for kind in types & set(helper.get_all_tensor_dtypes())]
    return {dtype.itemsize for dtype in dtypes if kind_of(dtype) == "f"} == {8}


def dump_precision(tensors: Iterable[Tensor]) -> str:
    """fp16 or bf16 if every fraction in these tensors fits that type, however it is stored; otherwise fp32."""
    fits, witnesses = {"bf16": ml_dtypes.bfloat16, "fp16": np.float16}, 0
    for tensor in tensors:
        if tensor.origin.raw or kind_of(tensor.dtype) != "f":
            continue
        with np.errstate(all="ignore"):
            values = sampled(tensor).astype(np.float32)
            # Eighths and the like fit any type, and so prove nothing. Nor does text with few digits.
            has_digits = rounding(values, tensor.origin) <= np.abs(values) * epsilon("fp16") / 16
            values = values[np.isfinite(values) & (values * 16 % 1 != 0) & has_digits]
            if len(set(values.tolist())) >= 8:
                fits = {name: kind for name, kind in fits.items() if _fit(values, kind, tensor.origin)}
                witnesses += 1
        if not fits or witnesses == LATTICE_WITNESSES:
            break
    return next(iter(fits)) if fits and witnesses else "fp32"


def _fit(values: np.ndarray, kind: type, origin: Origin) -> bool:
    """Rounded text is off by half of its last digit, and by the float32 that it was read into."""
    slack = rounding(values, origin)
    slack = slack + np.any(slack) * np.spacing(np.abs(values))
    return bool((np.abs(values.astype(kind).astype(np.float32) - values) <= slack).all())
