"""The other ways in which a runtime may have run a node: other attribute values, sibling operators, other weights."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from compare_tensors.backends.ort.executor import is_float
from compare_tensors.causes.nodes import formulas, weights
from compare_tensors.core.wording import printable
from compare_tensors.model import operators
from compare_tensors.model.model import inner_nodes
from compare_tensors.model.network import Node
from compare_tensors.replay.span import Edit, Span

SWITCHES = operators.named(
    "ceil_mode count_include_pad antialias exclude_outside align_corners transA transB keepdims exclusive reverse "
    "largest fmod upper allowzero linear_before_reset input_forget is_causal unidirectional interleaved saturate "
    "noop_with_empty_axes storage_order"
)
GRIDS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
CHOICES: Mapping[str, tuple] = {
    **dict.fromkeys(SWITCHES, (0, 1)),
    "approximate": ("none", "tanh"),
    "Resize.coordinate_transformation_mode": GRIDS,
    "Resize.mode": ("nearest", "linear", "cubic"),
    "nearest_mode": ("floor", "round_prefer_floor", "round_prefer_ceil", "ceil"),
    "cubic_coeff_a": (-0.75, -0.5),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "Upsample.mode": ("nearest", "linear"),
    "DepthToSpace.mode": ("DCR", "CRD"),
    "Pad.mode": ("constant", "reflect", "edge", "wrap"),
    "GridSample.mode": ("linear", "nearest", "cubic", "bilinear", "bicubic"),
    "padding_mode": ("zeros", "border", "reflection"),
    "RoiAlign.mode": ("avg", "max"),
    "RoiAlign.coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
    "sampling_ratio": (0, 1, 2, 4),
    "reduction": ("none", "add", "mul", "max", "min"),
    "direction": ("forward", "reverse", "LEFT", "RIGHT"),
    "p": (1, 2),
    "LRN.size": (1, 3, 5, 7, 9),
    "num_groups": (1, 2, 4, 8, 16, 32),
}
FAMILIES = [
    family.split()
    for family in (
        "Relu LeakyRelu Gelu Elu Selu Softplus HardSwish Mish Sigmoid HardSigmoid Tanh Softsign Erf Abs Clip",
        "Softmax LogSoftmax Hardmax Sigmoid",
        "MaxPool AveragePool LpPool",
        "GlobalAveragePool GlobalMaxPool",
        "Add Sub Mul Div Max Min Pow Mod",
        "ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceProd ReduceLogSumExp",
        "Floor Ceil Round",
        "ArgMax ArgMin",
        "Sin Cos",
        "Exp Log Sqrt Reciprocal Neg Abs",
        "Greater GreaterOrEqual Less LessOrEqual Equal",
        "And Or Xor",
    )
]
SCALAR_READERS = ("Add", "Sub", "Mul", "Div", "Pow", "Clip", "Max", "Min", "Pad", "Where", "PRelu", "DequantizeLinear")
UNFITTED = ("momentum", "seed", "ratio")
MOST_TRIPS = 33  # of a Loop, up to which every count is tried
MOST_VARIANTS = 128  # of one attribute


@dataclass(frozen=True)
class Dial:
    """A number in a node, which may have had any other value."""

    value: float
    edit: Callable[[float], Edit]


def attribute_edit(node: Node, name: str, ours: Any, theirs: Any, **also: Any) -> Edit:
    def rewrite(proto: onnx.NodeProto) -> None:
        for key, value in {name: theirs, **also}.items():
            operators.set_attribute(proto, key, value)

    return Edit(node, "attribute", name, ours, theirs, rewrite=rewrite)


def within(edit: Edit, position: int) -> Edit:
    """The edit applied to one of the nodes in this node's bodies."""
    inner, rewrite = inner_nodes(edit.node.proto)[position], edit.rewrite
    assert rewrite is not None
    return replace(edit, rewrite=lambda proto: rewrite(inner_nodes(proto)[position]), inner=inner.name or inner.op_type)


def choices(span: Span, node: Node, subtle: bool) -> Iterator[Edit]:
    """With `subtle`, only what can change the output by less than the tolerance."""
    yield from _attribute_choices(span, node, node.proto, subtle)
    yield from formulas.alternatives(span, node)
    for position, inner in enumerate(inner_nodes(node.proto)):
        edits = _attribute_choices(span, node, inner, subtle)
        for edit in itertools.chain(edits, () if subtle else _siblings(span, node, inner)):
            if edit.rewrite is not None:
                yield within(edit, position)
    if not subtle:
        yield from weights.choices(span, node)
        yield from _siblings(span, node, node.proto)
        yield from _wirings(span, node)
        yield from _control_choices(span, node)


def dials(span: Span, node: Node) -> Iterator[Dial]:
    for position, proto in enumerate((node.proto, *inner_nodes(node.proto)), start=-1):
        for name, value in span.network.attributes(proto).items():
            if isinstance(value, float) and name not in UNFITTED and math.isfinite(value):
                yield Dial(value, partial(_turned_attribute, node, position, name, value))
    for position, name in enumerate(node.reads if node.op_type in SCALAR_READERS else ()):
        if name in span.network.fixed and math.prod(span.shape(name) or ()) == 1:
            weight = span.operand(node, position)
            if is_float(weight) and np.isfinite(weight).all():
                yield Dial(operators.short_float(weight.item()), partial(_turned_weight, node, position, weight))


def sibling_dials(span: Span, node: Node) -> Iterator[tuple[Edit, Dial]]:
    """Sibling operators that have a number of their own, such as LeakyRelu for Relu."""
    for edit in _siblings(span, node, node.proto):
        for name, value in span.network.attributes(onnx.NodeProto(op_type=edit.theirs)).items():
            if isinstance(value, float) and edit.rewrite is not None:
                yield edit, Dial(value, partial(attribute_edit, node, name, None))


def equivalents(span: Span, edit: Edit) -> Iterator[Edit]:
    """What computes the very same, so that values cannot tell the two apart."""
    node = edit.node
    if edit.name == "transB" and not edit.stated and not edit.inner and node.reads[1] in span.network.fixed:
        phrase = f"may instead have {printable(node.reads[1])} transposed, which comes to the same"
        yield Edit(node, "weights", node.reads[1], theirs="transposed", phrase=phrase)


def skipped(node: Node) -> Edit:
    return Edit(node, "operator", node.op_type, node.op_type, "Identity", f"skips this {node.op_type}", function=_first)


def _first(arguments: list[Any]) -> np.ndarray:
    return arguments[0]


def _turned_attribute(node: Node, position: int, name: str, ours: float, theirs: float) -> Edit:
    edit = attribute_edit(node, name, ours, float(theirs))
    return edit if position < 0 else within(edit, position)


def _turned_weight(node: Node, position: int, weight: np.ndarray, theirs: float) -> Edit:
    with np.errstate(over="ignore"):
        turned = np.full_like(weight, theirs)
    ours = operators.short_float(weight.item())
    return Edit(node, "weights", node.reads[position], ours, float(theirs), operands={position: turned})


def _attribute_choices(span: Span, node: Node, proto: onnx.NodeProto, subtle: bool) -> Iterator[Edit]:
    attributes = span.network.attributes(proto)
    shape = span.shape(proto.input[0]) if proto.input else None
    rank = 4 if shape is None else len(shape)
    for name, ours in sorted(attributes.items()):
        if subtle and name != "approximate" and proto.op_type not in operators.SAMPLERS:
            continue
        others: Iterable[Any] = CHOICES.get(f"{proto.op_type}.{name}") or CHOICES.get(name, ())
        also = {}
        if name == "axis" and rank and ours is not None:
            others = [axis for axis in (-1, *reversed(range(rank - 1))) if (axis - ours) % rank]
        elif name == "axes" and ours and proto.op_type != "Slice":
            others = _other_axes(ours, rank)
        elif name == "perm":
            others = map(list, itertools.permutations(range(rank)))
        elif name == "auto_pad" and ours != "NOTSET":
            others = ("SAME_UPPER", "SAME_LOWER", "VALID")
        elif name == "pads" and proto.op_type != "Pad":
            kernel = attributes.get("kernel_shape") or (span.shape(proto.input[1]) or ())[2:]
            ours = ours or [0] * 2 * len(kernel)
            others, also = _other_pads(ours, kernel, attributes.get("dilations")), {"auto_pad": None}
        elif name in ("strides", "dilations") or (name == "kernel_shape" and "Pool" in proto.op_type):
            ours = ours or [1] * (rank - 2)
            others = [ours[::-1], *([step] * len(ours) for step in (1, 2, 3, 4, 5))]
        elif name == "output_padding":
            ours = ours or [0] * (rank - 2)
            others = [[extra] * len(ours) for extra in (0, 1)]
        for theirs in itertools.islice(others, MOST_VARIANTS):
            if theirs != ours:
                yield attribute_edit(node, name, ours, theirs, **also)
    dilations, pads = attributes.get("dilations") or [], attributes.get("pads") or []
    if not subtle and len(pads) == 2 * len(dilations) and max(dilations, default=1) > 1:  # padded to the same size
        plain = [pad // step for pad, step in zip(pads, dilations * 2, strict=True)]
        edit = attribute_edit(node, "dilations", dilations, [1] * len(dilations), pads=plain)
        yield replace(edit, phrase=f"ignores the dilations {dilations}, and pads by {plain}")
    if proto is node.proto and not subtle:
        yield from _operand_choices(span, node, rank)


def _operand_choices(span: Span, node: Node, rank: int) -> Iterator[Edit]:
    """Attributes that later opsets turned into inputs."""
    operand = span.operand(node, 1)
    if not isinstance(operand, np.ndarray) or operand.dtype.kind != "i" or not operand.size:
        return
    ours = operand.ravel().tolist()
    if node.op_type.startswith("Reduce") or node.op_type == "CumSum":
        name, others = "axes" if operand.ndim else "axis", _other_axes(ours, rank)
    elif node.op_type == "Pad":
        half = len(ours) // 2
        woven = [pad for pair in zip(ours[:half], ours[half:], strict=False) for pad in pair]
        name, others = "pads", [ours[half:] + ours[:half], woven, ours[::2] + ours[1::2], *_splits(ours)]
    elif node.op_type == "Trilu":
        name, others = "k", [[ours[0] - 1], [ours[0] + 1]]
    else:
        return
    for theirs in others[:MOST_VARIANTS]:
        if theirs != ours and (operand.ndim or len(theirs) == 1):
            values = np.array(theirs if operand.ndim else theirs[0], operand.dtype)
            yield Edit(node, "attribute", name, operand.tolist(), values.tolist(), operands={1: values})


def _other_axes(axes: list[int], rank: int) -> list[list[int]]:
    same = {axis % max(rank, 1) for axis in axes}
    groups = (group for count in range(1, min(rank, 5) + 1) for group in itertools.combinations(range(rank), count))
    return sorted((list(group) for group in groups if set(group) != same), key=lambda group: len(group) != len(axes))


def _other_pads(pads: list[int], kernel: Iterable[int], dilations: list[int] | None) -> list[list[int]]:
    count = len(pads) // 2
    reach = [(length - 1) * step for length, step in zip(kernel, dilations or itertools.repeat(1), strict=False)]
    if len(reach) != count or not count:
        return []
    widths = range(min(max(reach), 6) + 1)
    others = [pads[count:] + pads[:count], pads[::2] + pads[1::2], *_splits(pads)]
    others += [[before] * count + [after] * count for before in widths for after in widths]
    others += [list(each) for each in itertools.islice(itertools.product((0, 1, 2), repeat=2 * count), 81)]
    return sorted(map(list, dict.fromkeys(map(tuple, others[:MOST_VARIANTS]))), key=sum)  # unused padding ties


def _splits(pads: list[int]) -> list[list[int]]:
    """The same padding in all, shared otherwise between each axis's two ends."""
    totals = [before + after for before, after in zip(pads, pads[len(pads) // 2 :], strict=False)]
    befores = itertools.islice(itertools.product(*(range(total + 1) for total in totals)), 64)
    return [[*before, *(total - part for total, part in zip(totals, before, strict=True))] for before in befores]


def _siblings(span: Span, node: Node, proto: onnx.NodeProto) -> Iterator[Edit]:
    def rewrite(sibling: str, edited: onnx.NodeProto) -> None:
        edited.op_type = sibling
        known = span.network.attributes(onnx.NodeProto(op_type=sibling))
        for name in [each.name for each in edited.attribute if each.name not in known or each.name == "alpha"]:
            operators.set_attribute(edited, name, None)

    op_type = proto.op_type
    if proto is node.proto and span.shape(node.outputs[0]) == span.shape(node.reads[0] if node.reads else ""):
        yield skipped(node)
    for sibling in dict.fromkeys(each for family in FAMILIES if op_type in family for each in family):
        if sibling not in (op_type, "Clip"):
            yield Edit(node, "operator", op_type, op_type, sibling, rewrite=partial(rewrite, sibling))


def _control_choices(span: Span, node: Node) -> Iterator[Edit]:
    first = span.operand(node, 0) if node.op_type in ("If", "Loop") else None
    if first is not None and node.op_type == "If":
        yield Edit(node, "inputs", "condition", phrase="takes the other branch", operands={0: np.array(~first)})
    elif first is not None and first.size == 1 and (trips := first.item()) < 2**31:  # more stands for no limit
        stacked = span.wanted.shape[:1]  # a scan output has a row for each trip
        for theirs in dict.fromkeys((trips - 1, trips + 1, *stacked, *range(min(trips + 3, MOST_TRIPS)), 2 * trips)):
            if 0 <= theirs != trips:
                yield Edit(node, "attribute", "trip count", trips, theirs, operands={0: np.full_like(first, theirs)})
    elif node.op_type in weights.GATES:
        for position, what in ((4, "sequence lengths"), (5, "initial hidden state"), (6, "initial cell state")):
            if any(node.reads[position : position + 1]):
                yield Edit(
                    node, "inputs", node.reads[position], phrase=f"ignores the {what}", operands={position: None}
                )


def _wirings(span: Span, node: Node) -> Iterator[Edit]:
    first = 1 if node.op_type == "Where" else 0
    if node.op_type in ("Sub", "Div", "Pow", "MatMul", "Concat", "Where") and len(node.reads) > first + 1:
        values = [span.operand(node, position) for position in range(first, len(node.reads))]
        if all(value is not None for value in values):
            phrase = "takes the inputs in the opposite order"
            yield Edit(node, "inputs", "order", phrase=phrase, operands=dict(enumerate(values[::-1], first)))
