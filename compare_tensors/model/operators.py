"""What we know about ONNX operators: their kinds, and their attributes with the defaults filled in."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper


def named(text: str) -> frozenset[str]:
    return frozenset(text.split())


RANDOM = named("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli")
HEAVY = named(
    "Conv ConvTranspose FusedConv MatMul FusedMatMul Gemm FusedGemm Einsum Attention MultiHeadAttention "
    "GroupQueryAttention MatMulInteger MatMulNBits ConvInteger QLinearConv QLinearMatMul LSTM GRU"
)
CONTROL_FLOW = named("If Loop Scan")
SOFTMAXES = named("Softmax LogSoftmax BiasSoftmax")
ATTENTIONS = named("Attention MultiHeadAttention")
MOVERS = named("Cast CastLike Identity Reshape Unsqueeze Squeeze Flatten Expand Slice Transpose Tile Concat")
MASK_CARRIERS = MOVERS | named("Add Sub Mul Div Where Max Min Clip Trilu ConstantOfShape Pad Neg")
# The last output of these is a decision.
DECIDERS = named(
    "Floor Ceil Round Sign Greater GreaterOrEqual Less LessOrEqual Equal ArgMax ArgMin TopK Hardmax "
    "NonZero NonMaxSuppression"
)
# One rounding error in the input of these can move the output by a whole step.
STEPPED = DECIDERS | named("Cast CastLike Mod QuantizeLinear DynamicQuantizeLinear ThresholdedRelu Shrink")
# Runtimes compute these to within a rounding error of one, however small the result.
SATURATING = named(
    "Sigmoid Tanh Erf Gelu FastGelu BiasGelu QuickGelu Elu Selu Celu Softplus Mish HardSigmoid HardSwish Sin Cos "
    "LogSoftmax SoftmaxCrossEntropyLoss"
)
SAMPLERS = named("Resize Upsample GridSample RoiAlign")
# Outputs that hold the input's values again, at most in another precision.
TRANSPARENT = named("Identity Cast Dropout QuantizeLinear DequantizeLinear")
QUANTIZED = named(
    "QuantizeLinear DequantizeLinear DynamicQuantizeLinear MatMulInteger ConvInteger MatMulNBits MatMulBnb4 QGemm "
    "DynamicQuantizeMatMul MatMulIntegerToFloat DynamicQuantizeLSTM QAttention GatherBlockQuantized"
)
# For operators with integer outputs: the position of the output's scale, which its zero point follows.
OUTPUT_SCALE = {
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    "QGemm": 7,
    **dict.fromkeys(named("QLinearConv QLinearMatMul QLinearAdd QLinearMul"), 6),
    **dict.fromkeys(
        named("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearAveragePool QLinearGlobalAveragePool"), 3
    ),
}


def is_quantized(op_type: str) -> bool:
    return op_type in QUANTIZED or op_type in OUTPUT_SCALE


def factors(op_type: str) -> int:
    """How many of a heavy operator's first inputs are multiplied together."""
    return 3 if "Attention" in op_type or op_type in ("LSTM", "GRU") else 2


def domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def attributes(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> dict[str, Any]:
    home = domain(proto.domain)
    stated = {attribute.name: _plain(attribute) for attribute in proto.attribute}
    return {**_defaults(proto.op_type, home, opsets.get(home, 1)), **stated}


def is_composed(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    """Whether ONNX defines it by other operators, which onnxruntime runs where it has no kernel of its own."""
    home = domain(proto.domain)
    schema = _schema(proto.op_type, home, opsets.get(home, 1))
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def set_attribute(proto: onnx.NodeProto, name: str, value: object) -> None:
    """None takes the attribute away."""
    for position in reversed(range(len(proto.attribute))):
        if proto.attribute[position].name == name:
            del proto.attribute[position]
    if value is not None and value != []:
        proto.attribute.append(helper.make_attribute(name, value))


def short_float(value: float) -> float:
    """The float32 value with its shortest digits: 1e-05 rather than 9.99999974e-06."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))


def _schema(op_type: str, home: str, version: int) -> Any:
    return onnx.defs.get_schema(op_type, version, home) if onnx.defs.has(op_type, version, home) else None


@cache
def _defaults(op_type: str, home: str, version: int) -> dict[str, Any]:
    schema = _schema(op_type, home, version)
    return {name: _plain(attribute.default_value) for name, attribute in schema.attributes.items()} if schema else {}


def _plain(attribute: onnx.AttributeProto) -> Any:
    if attribute.type == onnx.AttributeProto.UNDEFINED:
        return None
    value = helper.get_attribute_value(attribute)
    return [_plain_item(item) for item in value] if isinstance(value, list) else _plain_item(value)


def _plain_item(item: object) -> Any:
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    return short_float(item) if isinstance(item, float) else item
