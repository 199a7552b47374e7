"""Formulas that runtimes use in an operator's place, and that no attribute of that operator selects."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from onnx import TensorProto, helper

from compare_tensors.backends.ort.runtime import Value
from compare_tensors.model.network import Node
from compare_tensors.replay.span import Edit, Span

INTEGER_TYPES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64)
GELU_SCALE, GELU_CUBIC, QUICK_GELU = math.sqrt(2 / math.pi), 0.044715, 1.702


def alternatives(span: Span, node: Node) -> Iterator[Edit]:
    def operator(name: str, phrase: str, formula: Callable[..., np.ndarray]) -> Edit:
        return Edit(node, "operator", node.op_type, node.op_type, name, phrase, function=partial(_applied, formula))

    def gelu(ours: str, theirs: str, formula: Callable[..., np.ndarray]) -> Edit:
        return Edit(node, "attribute", "approximate", ours, theirs, function=partial(_applied, formula))

    quick = "uses x * sigmoid(1.702 x) for GELU"
    if node.op_type == "Erf":  # in a GELU, which gives it x / sqrt(2)
        yield gelu("none", "tanh", lambda u: np.tanh(_gelu_cubic(u * math.sqrt(2))))
        yield operator("QuickGelu", quick, lambda u: 2 * _sigmoid(QUICK_GELU * math.sqrt(2) * u) - 1)
    elif node.op_type == "Tanh":
        yield gelu("tanh", "none", partial(_exact_for_tanh, span))
    elif node.op_type == "Gelu":
        yield operator("QuickGelu", quick, lambda x: x * _sigmoid(QUICK_GELU * x))
        yield operator("Swish", "uses SiLU for GELU", lambda x: x * _sigmoid(x))
    elif node.op_type == "Relu":
        yield operator("Relu6", "clips at 6", lambda x: np.clip(x, 0, 6))
    elif node.op_type == "Round":
        yield operator("Round", "rounds halves away from zero", lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x))
        yield operator("Round", "rounds halves up", lambda x: np.floor(x + 0.5))
    elif node.op_type == "Softmax":
        flattened = partial(_flat_softmax, span.network.attributes(node.proto)["axis"])
        yield operator("Softmax of opset 11", "takes it over all axes from this one on, as before opset 13", flattened)
    elif node.op_type == "Cast" and (to := span.network.attributes(node.proto)["to"]) in INTEGER_TYPES:
        dtype = helper.tensor_dtype_to_np_dtype(to)
        for how, rule in (("to the nearest", np.rint), ("down", np.floor)):
            phrase, function = f"rounds {how} where Cast truncates", partial(_cast, rule, dtype)
            yield Edit(node, "rounding", "to", "toward zero", how, phrase, function=function)
    elif node.op_type == "Div":
        yield operator("FloorDiv", "rounds the quotient down", lambda a, b: np.floor(a / b))
    elif node.op_type == "BatchNormalization":
        normalize = partial(_batch_statistics, span.network.attributes(node.proto)["epsilon"])
        yield Edit(node, "attribute", "training_mode", 0, 1, function=partial(_applied, normalize))
    elif node.op_type == "LayerNormalization":
        attributes = span.network.attributes(node.proto)
        normalize = partial(_layer_norm, attributes["axis"], attributes["epsilon"])
        yield operator("RMSNormalization", "does not subtract the mean", partial(normalize, centred=False))
        yield operator(node.op_type, "divides the variance by n - 1", partial(normalize, lost=1))
        yield operator(node.op_type, "adds epsilon after the square root", partial(normalize, outside=True))


def _applied(formula: Callable[..., np.ndarray], arguments: list[Value]) -> np.ndarray:
    wide = [value if value is None else value.astype(np.float64) for value in arguments]
    return np.asarray(formula(*wide)).astype(arguments[0].dtype)


def _cast(rule: Callable[[np.ndarray], np.ndarray], dtype: np.dtype, arguments: list[Value]) -> np.ndarray:
    return rule(arguments[0].astype(np.float64)).astype(dtype)


def _flat_softmax(axis: int, x: np.ndarray) -> np.ndarray:
    axes = tuple(range(axis % x.ndim, x.ndim))
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _gelu_cubic(x: np.ndarray) -> np.ndarray:
    return GELU_SCALE * (x + GELU_CUBIC * x * x * x)


def _exact_for_tanh(span: Span, cubic: np.ndarray) -> np.ndarray:
    """erf(x / sqrt(2)), with x recovered from the cubic by its one real root."""
    reach = 2 / math.sqrt(3 * GELU_CUBIC)
    x = reach * np.sinh(np.arcsinh(3 * cubic / (GELU_SCALE * reach)) / 3)
    return span.executor.run(helper.make_node("Erf", ["x"], ["y"]), [np.asarray(x / math.sqrt(2), np.float32)])[0]


def _layer_norm(
    axis: int,
    epsilon: float,
    x: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray | None = None,
    centred: bool = True,
    lost: int = 0,
    outside: bool = False,
) -> np.ndarray:
    axes = tuple(range(axis % x.ndim, x.ndim))
    x = x - x.mean(axes, keepdims=True) if centred else x
    variance = (x * x).sum(axes, keepdims=True) / (math.prod(x.shape[axis:]) - lost)
    spread = np.sqrt(variance) + epsilon if outside else np.sqrt(variance + epsilon)
    return x / spread * scale + (0 if bias is None else bias)


def _batch_statistics(epsilon: float, x: np.ndarray, scale: np.ndarray, bias: np.ndarray, *_: np.ndarray) -> np.ndarray:
    axes, along = (0, *range(2, x.ndim)), (-1,) + (1,) * (x.ndim - 2)
    x = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return x * scale.reshape(along) + bias.reshape(along)
