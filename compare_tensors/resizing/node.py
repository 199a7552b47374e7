"""One ONNX Resize call as a model, and its result in the real onnxruntime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from compare_tensors.backends.runtime import element_type
from compare_tensors.backends.runtimes.onnxruntime import OnnxRuntime
from resize_impl.frameworks.framework import Kwargs
from resize_impl.frameworks.onnx import LAST_OLD_OPSET

OPERANDS = {"roi": np.float32, "scales": np.float32, "sizes": np.int64}
"""The node's inputs after X, in order."""
OPSET = 19
_OPSETS_WITHOUT_OPTIONAL_INPUTS = (11, 12)


def inputs_of(x: np.ndarray, call: Kwargs) -> dict[str, np.ndarray]:
    """Every input of the node, in order. Before opset 13, roi and scales are there even when they are empty."""
    required = ("roi", "scales") if call.get("opset", OPSET) in _OPSETS_WITHOUT_OPTIONAL_INPUTS else ()
    given = [name for name in OPERANDS if name in call or name in required]
    return {"X": x} | {name: np.array(call.get(name, ()), OPERANDS[name]) for name in given}


def build_model(
    x: np.ndarray, call: Kwargs, constant: bool, output_shape: tuple[int, ...] | None = None
) -> onnx.ModelProto:
    """`call` holds the arguments of the framework `onnx`. With `constant`, X is the model's only input."""
    opset, inputs = call.get("opset", OPSET), inputs_of(x, call)
    slots = [name if name in inputs else "" for name in ("X", *(OPERANDS if opset > LAST_OLD_OPSET else ["scales"]))]
    while not slots[-1]:
        slots.pop()
    attributes = {name: value for name, value in call.items() if name not in (*OPERANDS, "opset")}
    stored = [name for name, values in inputs.items() if name != "X" and (constant or not values.size)]
    graph = helper.make_graph(
        [helper.make_node("Resize", slots, ["Y"], "resize", **attributes)],
        "resize",
        [_declared(name, values.dtype, values.shape) for name, values in inputs.items() if name not in stored],
        [_declared("Y", x.dtype, output_shape or (None,) * x.ndim)],
        [numpy_helper.from_array(inputs[name], name) for name in stored],
    )
    opsets = [helper.make_opsetid("", opset)]
    version = helper.find_min_ir_version_for(opsets)
    return helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="compare-tensors")


def run_in_onnxruntime(x: np.ndarray, call: Kwargs, provider: str | None = None) -> np.ndarray:
    """Raises RunError if onnxruntime refuses."""
    return OnnxRuntime(provider).load(build_model(x, call, constant=True))({"X": x})["Y"]


def _declared(name: str, dtype: np.dtype, shape: tuple[int | None, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)
