"""Formulas that runtimes use in an operator's place, and that no attribute of that operator selects."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from onnx import TensorProto, helper

from compare_tensors.backends.runtime import Value
from compare_tensors.model.network import Node
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.span import Span
from compare_tensors.results.changes import Formula, Plain, RoundInCast, Setting, UseFormula

INTEGER_TYPES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64)
GELU_SCALE, GELU_CUBIC, QUICK_GELU = math.sqrt(2 / math.pi), 0.044715, 1.702


def alternatives(span: Span, node: Node) -> Iterator[Edit]:
    def operator(name: Formula, formula: Callable[..., np.ndarray]) -> Edit:
        return Edit(node, UseFormula(node.op_type, name), function=partial(_applied, formula))

    def setting(name: str, ours: Plain, theirs: Plain, formula: Callable[..., np.ndarray]) -> Edit:
        return Edit(node, Setting(name, ours, theirs), function=partial(_applied, formula))

    attributes = partial(span.network.attributes, node.proto)
    match node.op_type:
        case "Erf":  # in a GELU, which gives it x / sqrt(2)
            yield setting("approximate", "none", "tanh", lambda u: np.tanh(_gelu_cubic(u * math.sqrt(2))))
            yield operator(Formula.QUICK_GELU, lambda u: 2 * _sigmoid(QUICK_GELU * math.sqrt(2) * u) - 1)
        case "Tanh":
            yield setting("approximate", "tanh", "none", partial(_exact_for_tanh, span))
        case "Gelu":
            yield operator(Formula.QUICK_GELU, lambda x: x * _sigmoid(QUICK_GELU * x))
            yield operator(Formula.SILU, lambda x: x * _sigmoid(x))
        case "Relu":
            yield operator(Formula.RELU6, lambda x: np.clip(x, 0, 6))
        case "Round":
            yield operator(Formula.HALVES_AWAY_FROM_ZERO, lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x))
            yield operator(Formula.HALVES_UP, lambda x: np.floor(x + 0.5))
        case "Softmax":
            yield operator(Formula.FLAT_SOFTMAX, partial(_flat_softmax, attributes()["axis"]))
        case "Cast" if attributes()["to"] in INTEGER_TYPES:
            dtype = helper.tensor_dtype_to_np_dtype(attributes()["to"])
            yield Edit(node, RoundInCast("to", is_down=False), function=partial(_cast, np.rint, dtype))
            yield Edit(node, RoundInCast("to", is_down=True), function=partial(_cast, np.floor, dtype))
        case "Div":
            yield operator(Formula.FLOOR_DIVISION, lambda a, b: np.floor(a / b))
        case "BatchNormalization":
            yield setting("training_mode", 0, 1, partial(_batch_statistics, attributes()["epsilon"]))
        case "LayerNormalization":
            normalize = partial(_layer_norm, attributes()["axis"], attributes()["epsilon"])
            yield operator(Formula.UNCENTRED, partial(normalize, centred=False))
            yield operator(Formula.UNBIASED_VARIANCE, partial(normalize, lost=1))
            yield operator(Formula.EPSILON_OUTSIDE, partial(normalize, outside=True))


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
    return span.backend.run(helper.make_node("Erf", ["x"], ["y"]), [np.asarray(x / math.sqrt(2), np.float32)])[0]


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
