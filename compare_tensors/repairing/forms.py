"""The forms in which a lossy model holds one tensor: cast, quantised, or dequantised again."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx

from compare_tensors.backends.runtime import Value, is_float
from compare_tensors.core.dtypes import is_integral
from compare_tensors.model import operators
from compare_tensors.model.network import Network, Node

CONVERSIONS = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear")
HALVES = {"float16": "fp16", "bfloat16": "bf16"}
PRECISIONS = ("fp32", "fp16", "bf16", "int8")  # finest first; "int8" stands for any quantisation


@dataclass(frozen=True, eq=False)
class Grid:
    """The one scale and zero point of a quantised tensor."""

    names: tuple[str, ...]  # of those two weights; the second may be missing
    scale: np.ndarray
    zero: np.ndarray

    def quantized(self, values: np.ndarray) -> np.ndarray:
        limits = ml_dtypes.iinfo(self.zero.dtype)
        with np.errstate(all="ignore"):
            levels = np.rint(values.astype(np.float32) / self.scale) + int(self.zero)
            return np.asarray(np.clip(levels, limits.min, limits.max)).astype(self.zero.dtype)

    def dequantized(self, levels: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray((levels.astype(np.float32) - int(self.zero)) * self.scale)


@dataclass(frozen=True)
class Form:
    """A tensor of the candidate that stands for one of the reference."""

    tensor: str  # the reference's
    dtype: np.dtype
    grid: Grid | None = None
    was_quantized: bool = False  # by a node of its own, on the way from where it was computed


def grid_of(network: Network, node: Node) -> Grid | None:
    """That of the node's output, if the node states one."""
    if (at := operators.OUTPUT_SCALE.get(node.op_type)) is None:
        return None
    names = tuple(filter(None, node.reads[at : at + 2]))
    if not names or not all(name in network.weights for name in names):
        return None
    scale, zero = (*map(network.weight, names), np.zeros((), np.uint8))[:2]
    if scale.size != 1 or zero.size != 1 or not is_integral(zero.dtype):
        return None
    return Grid(names, scale.reshape(()), zero.reshape(()))


def is_conversion(network: Network, node: Node) -> bool:
    """Whether its output, given a float tensor in any form, is that tensor again."""
    if node.op_type not in CONVERSIONS or network.data(node) != list(node.reads[:1]):
        return False
    if node.op_type != "Cast":
        return True
    return "FLOAT" in (name := onnx.TensorProto.DataType.Name(network.attributes(node.proto)["to"])) or name == "DOUBLE"


def only_quantizer(network: Network, name: str) -> Node | None:
    """The QuantizeLinear through which all readers get this tensor. It belongs to the node that makes the tensor."""
    readers = [node for node in network.consumers[name] if node.op_type not in ("Shape", "Size")]
    is_all = all(node.op_type == "QuantizeLinear" and is_conversion(network, node) for node in readers)
    return readers[0] if readers and is_all and name not in network.outputs else None


def precision_of(value: Value) -> str:
    return HALVES.get(value.dtype.name, "fp32") if is_float(value) and value.itemsize == 2 else "fp32"


def coarsest(*precisions: str) -> str:
    return max(precisions, key=PRECISIONS.index)
