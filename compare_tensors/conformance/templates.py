"""A node of each operator, with odd lengths. Operators on tensors of one shape need no row: their schema says all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

IMAGE = (1, 5, 7, 19)  # no vector's width divides these
TOKENS = (1, 7, 19)
STEPS, FEATURES, HIDDEN = 5, 7, 3


@dataclass(frozen=True)
class Drawn:
    """Uniform values. A bare shape stands for normal ones."""

    shape: tuple[int, ...]
    low: float
    high: float
    dtype: str = "float32"


@dataclass(frozen=True)
class Template:
    inputs: tuple[Any, ...]  # each a shape, a Drawn, an array, or None if it is omitted
    attributes: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""  # needed where an operator has several
    outputs: int = 1
    opset: int | None = None  # the newest, if none
    varies: bool = True  # each attribute is tried away from its default


def node(*inputs: Any, label: str = "", outputs: int = 1, opset: int | None = None, **attributes: Any) -> Template:
    return Template(inputs, attributes, label, outputs, opset)


def fixed(label: str, *inputs: Any, outputs: int = 1, opset: int | None = None, **attributes: Any) -> Template:
    return Template(inputs, attributes, label, outputs, opset, varies=False)


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def scalar(value: float, dtype: str = "float32") -> np.ndarray:
    return np.array(value, dtype)


def positive(*shape: int) -> Drawn:
    return Drawn(shape, 0.25, 4)


def indices(length: int, *shape: int) -> Drawn:
    return Drawn(shape, -length, length, "int64")


def _recurrent(gates: int, activations: list[str]) -> list[Template]:
    def inputs(directions: int = 1, batch: int = 1) -> tuple[Any, ...]:
        rows = directions, gates * HIDDEN
        return (STEPS, batch, FEATURES), (*rows, FEATURES), (*rows, HIDDEN), (directions, 2 * gates * HIDDEN)

    size: dict[str, Any] = {"hidden_size": HIDDEN}
    return [
        node(*inputs(), **size),
        fixed("bidirectional", *inputs(2), direction="bidirectional", **size),
        fixed("activations", *inputs(), activations=activations, **size),
        fixed("sequence_lens", *inputs(batch=3), np.array([5, 2, 4], np.int32), **size),
    ]


def _pools(**more: Any) -> list[Template]:
    window: dict[str, Any] = {"kernel_shape": [3, 2], "strides": [2, 3], **more}
    return [
        node(IMAGE, **window),
        node(IMAGE, label="padded", pads=[1, 1, 1, 1], kernel_shape=[3, 3], strides=[2, 2]),
        fixed("last_window_overhangs", (1, 5, 8, 20), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        fixed("1d", TOKENS, kernel_shape=[4], strides=[3], pads=[1, 2]),
    ]


def _reductions(x: Any) -> list[Template]:
    return [
        node(x, opset=11, axes=[2]),
        fixed("two_axes", x, opset=11, axes=[1, -1]),
        fixed("all_axes", x, opset=11),
        fixed("axes_input", x, ints(-2), opset=18),
        fixed("noop_with_empty_axes", x, opset=18, noop_with_empty_axes=1),
    ]


_GRID = Drawn((1, 3, 5, 2), -1.4, 1.4)
_ROIS = np.array([[0.6, 0.3, 11.2, 4.9], [3.3, 1.2, 17.1, 5.7]], np.float32)
_PADS = ints(0, 0, 2, 1, 0, 0, 1, 3)
_HEADS = (1, 4, 5, 6), (1, 2, 7, 6), (1, 2, 7, 6)
_SCATTERED = (3, 5), np.array([[4, 0], [-2, 1], [2, 3]]), (3, 2)
_BYTES = Drawn(IMAGE, 0, 256, "uint8")
_FAMILIES: dict[str, list[Template]] = {
    "Log Sqrt Reciprocal": [node(positive(*IMAGE))],
    "Acos Asin Atanh Tan": [node(Drawn(IMAGE, -0.95, 0.95))],
    "Acosh": [node(Drawn(IMAGE, 1.1, 9))],
    "Log1p": [node(Drawn(IMAGE, -0.9, 9))],
    "Pow": [
        node(positive(*IMAGE), (19,)),
        fixed("negative_base", IMAGE, scalar(3)),
        fixed("integer_exponent", IMAGE, scalar(2, "int64")),
    ],
    "Mod": [
        fixed("fmod_1", Drawn(IMAGE, -9, 9), np.array([2.5, -1.75], np.float32).repeat([10, 9]), fmod=1, opset=13),
        node(Drawn(IMAGE, -99, 99, "int64"), ints(7, -5).repeat([10, 9]), label="int64", opset=13),
    ],
    "PRelu": [node(IMAGE, (5, 1, 1)), fixed("last_axis", TOKENS, (19,))],
    "Clip": [
        node(IMAGE, scalar(-0.5), scalar(1.25)),
        fixed("max_only", IMAGE, None, scalar(0.5)),
        fixed("min_only", IMAGE, scalar(0.5)),
    ],
    "Cast": [fixed(name, Drawn(IMAGE, -9, 9), to=to) for name, to in (("int32", 6), ("int64", 7), ("bool", 9))],
    "Where": [node(Drawn((7, 1), 0, 2, "bool"), IMAGE, (19,))],
    "Softmax LogSoftmax Hardmax": [node(IMAGE), node(IMAGE, label="opset11", opset=11)],
    "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare": (
        _reductions(IMAGE)
    ),
    "ReduceLogSum": _reductions(positive(*IMAGE)),
    "CumSum CumProd": [node(IMAGE, scalar(2, "int64"))],
    "TopK": [node(IMAGE, ints(3), outputs=2)],
    "Conv": [
        node(IMAGE, (3, 5, 3, 2), (3,), kernel_shape=[3, 2]),
        node(IMAGE, (3, 5, 2, 4), label="strided", kernel_shape=[2, 4], strides=[2, 2]),
        fixed("depthwise", IMAGE, (5, 1, 3, 3), (5,), kernel_shape=[3, 3], group=5, pads=[1] * 4),
        fixed("groups", (1, 6, 7, 19), (9, 2, 3, 3), (9,), kernel_shape=[3, 3], group=3),
        fixed("wide", (1, 33, 13, 19), (35, 33, 3, 3), (35,), kernel_shape=[3, 3], pads=[1] * 4),
        fixed("1d", TOKENS, (3, 7, 4), (3,), kernel_shape=[4], dilations=[2], pads=[6, 0]),
        fixed("3d", (1, 3, 5, 7, 9), (2, 3, 2, 3, 3), kernel_shape=[2, 3, 3], strides=[1, 2, 2]),
    ],
    "ConvTranspose": [
        node((1, 3, 5, 7), (3, 2, 3, 4), (2,), kernel_shape=[3, 4], strides=[2, 3]),
        fixed("depthwise", (1, 3, 5, 7), (3, 1, 4, 4), kernel_shape=[4, 4], strides=[2, 2], group=3, pads=[1] * 4),
    ],
    "AveragePool MaxPool LpPool": _pools(),
    "Gemm": [node((7, 7), (7, 7), (7,)), fixed("column_bias", (5, 19), (19, 3), (5, 1))],
    "MatMul": [
        node(TOKENS, (19, 5)),
        fixed("broadcast", (3, 1, 5, 19), (2, 19, 7)),
        fixed("vector_first", (19,), (3, 19, 5)),
        fixed("vector_last", (3, 5, 19), (19,)),
    ],
    "Einsum": [
        fixed("heads", (1, 5, 3, 7), (1, 9, 3, 7), equation="bqhd,bkhd->bhqk"),
        fixed("implicit", (5, 7), (7, 3), equation="kj,ji"),
    ],
    "BatchNormalization": [node(IMAGE, (5,), (5,), (5,), positive(5))],
    "InstanceNormalization": [node(IMAGE, (5,), (5,))],
    "LayerNormalization": [
        node((1, 7, 67), (67,), (67,)),
        fixed("two_axes", TOKENS, (7, 19), (7, 19), axis=1),
        fixed("no_bias", TOKENS, (19,)),
    ],
    "RMSNormalization": [node(TOKENS, (19,))],
    "GroupNormalization": [node((1, 6, 7, 19), (6,), (6,), num_groups=3)],
    "LRN": [node(Drawn(IMAGE, -30, 30), size=3)],
    "RNN": _recurrent(1, ["Relu"]),
    "GRU": _recurrent(3, ["HardSigmoid", "Relu"]),
    "LSTM": _recurrent(4, ["HardSigmoid", "Relu", "Softsign"]),
    "Attention": [node(*_HEADS, opset=23), fixed("mask", *_HEADS, (5, 7), opset=23)],
    "GridSample": [node(IMAGE, _GRID, label=mode, mode=mode, opset=20) for mode in ("linear", "nearest", "cubic")]
    + [node(IMAGE, _GRID, label=mode, mode=mode, opset=16) for mode in ("bilinear", "bicubic")],
    "RoiAlign": [node(IMAGE, _ROIS, ints(0, 0), output_height=2, output_width=3)],
    "DepthToSpace": [node((1, 18, 3, 5), blocksize=3)],
    "SpaceToDepth": [node((1, 2, 9, 15), blocksize=3, opset=13)],
    "Pad": [
        node(IMAGE, _PADS),
        fixed("value", IMAGE, _PADS, scalar(1.5)),
        fixed("negative", IMAGE, ints(0, 0, -2, 1, 0, 0, 1, -3)),
        fixed("channels", IMAGE, ints(0, 2, 0, 0, 0, 1, 0, 0)),
    ],
    "Slice": [
        fixed("steps", IMAGE, ints(1, -17), ints(2**63 - 1, -1), ints(2, 3), ints(2, 5)),
        fixed("backwards", IMAGE, ints(-1), ints(-(2**63)), ints(3), ints(-2)),
    ],
    "Split": [
        fixed("uneven", IMAGE, outputs=3, axis=-1, num_outputs=3),
        fixed("sizes", IMAGE, ints(2, 3), outputs=2, axis=1),
    ],
    "Concat": [fixed("channels", IMAGE, (1, 3, 7, 19), axis=1), fixed("last_axis", IMAGE, (1, 5, 7, 2), axis=-1)],
    "Det": [node((2, 5, 5))],
    "DFT": [node((1, 19, 2), opset=20)],
    "EyeLike": [node((5, 7))],
    "Transpose": [fixed("reversed", IMAGE), fixed("channels_last", IMAGE, perm=[0, 2, 3, 1])],
    "Reshape": [fixed("zero_and_minus_one", IMAGE, ints(0, -1, 0))],
    "Expand": [fixed("both_ways", (5, 1, 19), ints(2, 1, 7, 1))],
    "Tile": [node(IMAGE, ints(1, 2, 1, 3))],
    "Trilu": [node(IMAGE, scalar(-2, "int64"))],
    "Gather": [node((5, 7, 19), indices(5, 2, 3))],
    "GatherElements": [node((5, 7, 19), indices(5, 5, 7, 19))],
    "GatherND": [node((5, 7, 19), indices(5, 5, 3, 2))],
    "ScatterElements": [node(*_SCATTERED, axis=1)],
    "ScatterND": [node((5, 7), np.array([[3], [-1], [0]]), (3, 7))],
    "OneHot": [node(indices(7, 3, 5), scalar(7, "int64"), np.array([-1, 2], np.float32))],
    "QuantizeLinear": [
        node(IMAGE, scalar(1), scalar(3, "int8"), opset=13),
        fixed("saturating", IMAGE, scalar(2**-7), scalar(128, "uint8"), opset=13),
    ],
    "DequantizeLinear": [fixed("per_channel", _BYTES, positive(5), Drawn((5,), 0, 256, "uint8"), opset=13)],
    "MatMulInteger": [fixed("full_range", _BYTES, Drawn((19, 5), -128, 128, "int8"))],
}
TEMPLATES = {op_type: templates for names, templates in _FAMILIES.items() for op_type in names.split()}

# Values for the attributes whose type does not suggest any. Those that an operator does not admit are passed over.
CHOICES: dict[str, list[Any]] = {
    "approximate": ["tanh"],
    "auto_pad": ["SAME_UPPER", "SAME_LOWER", "VALID"],
    "axis": [1, 2, -1, -2],
    "clip": [0.5],
    "coordinate_transformation_mode": ["output_half_pixel"],
    "dilations": [[2, 3]],
    "direction": ["reverse"],
    "output_padding": [[1, 2]],
    "p": [1],
    "padding_mode": ["border", "reflection"],
    "pads": [[1, 0, 0, 1]],
    "reduction": ["add", "mul", "max", "min"],
    "sampling_ratio": [2],
    "scale": [0.75],
    "softcap": [1.5],
    "spatial_scale": [0.5],
    "strides": [[2, 3]],
    "axes": [[1, 3]],
    "start": [1],
    "end": [-1],
}
MODES = {"DepthToSpace": ["CRD"], "Pad": ["reflect", "edge", "wrap"]}
# They change which inputs and outputs there are, or only the arithmetic.
NOT_VARIED = frozenset(
    {
        "group",
        "layout",
        "momentum",
        "onesided",
        "stash_type",
        "training_mode",
        "sorted",
        "storage_order",
        "qk_matmul_output_mode",
    }
)
