"""Operators in terms of plainer ones, where ONNX has no function body or one that overflows, cancels or needs Where."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from compare_tensors.backends.runtime import is_float
from compare_tensors.model import operators
from compare_tensors.repairing.rewrites.builder import Builder, DoesNotApply

AXIS_ALONE = 13  # the opset from which Softmax works on one axis, and not on all from that one on


def formula(b: Builder) -> str:
    write = FORMULAS.get(b.node.op_type)
    if write is None or operators.domain(b.node.proto.domain) or not is_float(b.kept.value(b.x)):
        raise DoesNotApply
    return write(b)


def _leaky(b: Builder, slope: str | float) -> str:
    return b("Sub", b("Relu", b.x), b("Mul", b("Relu", b("Neg", b.x)), slope))


def _exponential(b: Builder, alpha: float, rate: float = 1.0) -> str:
    below = b("Mul", b("Relu", b("Neg", b.x)), -rate)
    return b("Add", b("Relu", b.x), b("Mul", b("Sub", b("Exp", below), 1.0), alpha))


def _softplus(b: Builder) -> str:
    return b("Add", b("Relu", b.x), b("Log", b("Add", b("Exp", b("Neg", b("Abs", b.x))), 1.0)))


def _hard_sigmoid(b: Builder, alpha: float, beta: float) -> str:
    return b("Min", b("Relu", b("Add", b("Mul", b.x, alpha), beta)), 1.0)


def _gelu(b: Builder) -> str:
    if b.attributes["approximate"] == "tanh":
        cubic = b("Add", b.x, b("Mul", b("Mul", b("Mul", b.x, b.x), b.x), 0.044715))
        odd = b("Tanh", b("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        odd = b("Erf", b("Mul", b.x, math.sqrt(0.5)))
    half = b("Mul", b.x, 0.5)
    return b("Add", half, b("Mul", half, odd))  # not the pattern that runtimes fuse back into their own GELU


def _clip(b: Builder) -> str:
    name = b.x
    for op_type, bound in (
        ("Max", b.operand(1) or b.attributes.get("min")),
        ("Min", b.operand(2) or b.attributes.get("max")),
    ):
        name = name if bound is None else b(op_type, name, bound)
    return name


def _round(b: Builder) -> str:
    """Halves go to the even neighbour: twice the floor of half the value, plus a step at 0.5 and another at 1.5."""
    size = b("Abs", b.x)
    even = b("Mul", b("Floor", b("Mul", size, 0.5)), 2.0)
    rest = b("Sub", size, even)
    past_half, short_of_three_halves = (b("Relu", b("Sign", b("Sub", *pair))) for pair in ((rest, 0.5), (1.5, rest)))
    return b("Mul", b("Sign", b.x), b("Add", even, b("Sub", b("Add", past_half, 1.0), short_of_three_halves)))


def _fmod(b: Builder) -> str:
    size, divisor = b("Abs", b.x), b("Abs", b.operand(1))
    return b("Mul", b("Sign", b.x), b("Sub", size, b("Mul", b("Floor", b("Div", size, divisor)), divisor)))


def _from_axis(b: Builder) -> list[int]:
    return list(range(b.attributes["axis"] % len(b.shape), len(b.shape)))


def _spatial(b: Builder) -> list[int]:
    return list(range(2, len(b.shape)))


def _softmax(b: Builder) -> str:
    axes = _from_axis(b)[: 1 if b.opset >= AXIS_ALONE else None]
    shifted = b("Sub", b.x, b("ReduceMax", b.x, axes=axes))
    powers = b("Exp", shifted)
    total = b("ReduceSum", powers, axes=axes)
    return b("Div", powers, total) if b.node.op_type == "Softmax" else b("Sub", shifted, b("Log", total))


def _normalized(b: Builder, axes: Sequence[int], shaped: Callable[[str], str] = str) -> str:
    """In two passes, since the mean of the squares less the square of the mean cancels."""
    centred = b("Sub", b.x, b("ReduceMean", b.x, axes=axes))
    variance = b("ReduceMean", b("Mul", centred, centred), axes=axes)
    # The reciprocal keeps a runtime from fusing these back into the operator.
    scaled = b(
        "Mul",
        b("Mul", centred, b("Div", 1.0, b("Sqrt", b("Add", variance, b.attributes["epsilon"])))),
        shaped(b.operand(1)),
    )
    return b("Add", scaled, shaped(b.operand(2))) if b.operand(2) else scaled


def _by_channel(b: Builder, name: str) -> str:
    return b.reshaped(name, [-1, *(1 for _ in _spatial(b))])


def _batch_norm(b: Builder) -> str:
    scale, bias, mean, variance = (b.known(position) for position in range(1, 5))
    factor, shape = scale / (variance + b.attributes["epsilon"]) ** 0.5, [-1, *(1 for _ in _spatial(b))]
    return b(
        "Add",
        b("Mul", b("Sub", b.x, b.constant(mean.reshape(shape))), b.constant(factor.reshape(shape))),
        b.constant(bias.reshape(shape)),
    )


def _reduced(b: Builder, name: str) -> str:
    """Summed over the node's own axes."""
    axes = b.attributes.get("axes") or b.known(1)
    axes = range(len(b.shape)) if axes is None or not len(axes) else axes
    return b("ReduceSum", name, axes=list(map(int, axes)), keepdims=b.attributes["keepdims"])


def _local_response(b: Builder) -> str:
    """The sum over neighbouring channels is a product with a band matrix."""
    size, channels = b.attributes["size"], b.shape[1]
    band = np.tri(channels, k=size // 2) - np.tri(channels, k=-((size + 1) // 2))
    squares = b.reshaped(b("Mul", b.x, b.x), [0, 0, -1])
    sums = b("Reshape", b("MatMul", b.constant(band), squares), b("Shape", b.x))
    base = b("Add", b("Mul", sums, b.attributes["alpha"] / size), b.attributes["bias"])
    return b("Div", b.x, b("Pow", base, b.attributes["beta"]))


def _gemm(b: Builder) -> str:
    def times(name: str, factor: float) -> str:
        return name if factor == 1 else b("Mul", name, factor)

    sides = [
        b("Transpose", b.operand(at), perm=[1, 0]) if b.attributes[f"trans{letter}"] else b.operand(at)
        for at, letter in enumerate("AB")
    ]
    product = times(b("MatMul", *sides), b.attributes["alpha"])
    return b("Add", product, times(b.operand(2), b.attributes["beta"])) if b.operand(2) else product


FORMULAS: dict[str, Callable[[Builder], str]] = {
    "Relu": lambda b: b("Max", b.x, 0.0),
    "LeakyRelu": lambda b: _leaky(b, b.attributes["alpha"]),
    "PRelu": lambda b: _leaky(b, b.operand(1)),
    "Elu": lambda b: _exponential(b, b.attributes["alpha"]),
    "Celu": lambda b: _exponential(b, b.attributes["alpha"], 1 / b.attributes["alpha"]),
    "Selu": lambda b: b("Mul", _exponential(b, b.attributes["alpha"]), b.attributes["gamma"]),
    "Sigmoid": lambda b: b("Add", b("Mul", b("Tanh", b("Mul", b.x, 0.5)), 0.5), 0.5),
    "Tanh": lambda b: b("Sub", b("Mul", b("Sigmoid", b("Mul", b.x, 2.0)), 2.0), 1.0),
    "Softplus": _softplus,
    "Mish": lambda b: b("Mul", b.x, b("Tanh", _softplus(b))),
    "HardSigmoid": lambda b: _hard_sigmoid(b, b.attributes["alpha"], b.attributes["beta"]),
    "HardSwish": lambda b: b("Mul", b.x, _hard_sigmoid(b, 1 / 6, 0.5)),
    "Gelu": _gelu,
    "Clip": _clip,
    "Round": _round,
    "Mod": _fmod,
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "GlobalAveragePool": lambda b: b("ReduceMean", b.x, axes=_spatial(b)),
    "GlobalMaxPool": lambda b: b("ReduceMax", b.x, axes=_spatial(b)),
    "LayerNormalization": lambda b: _normalized(b, _from_axis(b)),
    "InstanceNormalization": lambda b: _normalized(b, _spatial(b), lambda name: _by_channel(b, name)),
    "BatchNormalization": _batch_norm,
    "LRN": _local_response,
    "ReduceL1": lambda b: _reduced(b, b("Abs", b.x)),
    "ReduceL2": lambda b: b("Sqrt", _reduced(b, b("Mul", b.x, b.x))),
    "ReduceSumSquare": lambda b: _reduced(b, b("Mul", b.x, b.x)),
    "ReduceLogSum": lambda b: b("Log", _reduced(b, b.x)),
    "Gemm": _gemm,
}
