"""The other ways in which a runtime may have run a node: other attribute values, sibling operators, other weights."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx

from compare_tensors.backends.runtime import is_float
from compare_tensors.causes.nodes import formulas, weights
from compare_tensors.model import operators
from compare_tensors.model.model import inner_nodes
from compare_tensors.model.network import Node
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.span import Span
from compare_tensors.results import changes
from compare_tensors.results.changes import Change, Plain, SetAttribute
from compare_tensors.results.node_findings import InnerNode

SWITCHES = operators.named(
    "ceil_mode count_include_pad antialias exclude_outside align_corners transA transB keepdims exclusive reverse "
    "largest fmod upper allowzero linear_before_reset input_forget is_causal unidirectional interleaved saturate "
    "noop_with_empty_axes storage_order select_last_index"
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
WHOLE_POWERS = (2.0, 3.0, 4.0)  # which no fit reaches, since those between are NaN for a negative base
UNFITTED = ("momentum", "seed", "ratio")
MOST_TRIPS = 33  # of a Loop, up to which every count is tried
NO_LIMIT = 2**31  # a trip count from which it stands for none
# The positions of the inputs that a runtime can ignore and still run.
OPTIONAL_INPUTS = {
    **dict.fromkeys(("LSTM", "GRU"), (4, 5, 6, 7)),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "Pad"), (2,)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (2, 3)),
    "RNN": (4, 5),
    "Clip": (1, 2),
    "Attention": (3,),
    "Trilu": (1,),
}
NEUTRAL = {"pads": 0, "output_padding": 0, "strides": 1, "dilations": 1}  # of each entry, if the attribute is left out
ESSENTIAL = operators.named("kernel_shape group to hidden_size blocksize stash_type")
MOST_VARIANTS = 128  # of one attribute


@dataclass(frozen=True)
class Dial:
    """A number in a node, which may have had any other value."""

    value: float
    edit: Callable[[float], Edit]


def bodies(node: Node) -> Iterator[tuple[InnerNode, onnx.NodeProto]]:
    for position, proto in enumerate(inner_nodes(node.proto)):
        yield InnerNode(position, proto.name or proto.op_type), proto


def choices(span: Span, node: Node, subtle: bool) -> Iterator[Edit]:
    """With `subtle`, only what can change the output by less than the tolerance."""
    edit = partial(Edit, node)
    yield from map(edit, _attribute_choices(span, node.proto, subtle))
    yield from map(edit, () if subtle else _operand_choices(span, node))
    for dial in dials(span, node) if node.op_type == "Pow" and not subtle else ():
        yield from (dial.edit(power) for power in WHOLE_POWERS if power != dial.value)
    yield from formulas.alternatives(span, node)
    for inner, proto in bodies(node):
        slips = itertools.chain(_attribute_choices(span, proto, subtle), () if subtle else _siblings(span, proto))
        yield from (edit(change, inner=inner) for change in slips)
    if not subtle:
        yield from map(edit, weights.choices(span, node))
        if span.shape(node.outputs[0]) == span.shape(node.reads[0] if node.reads else ""):
            yield skipped(node)
        yield from map(edit, itertools.chain(_siblings(span, node.proto), _input_choices(span, node)))


def dials(span: Span, node: Node) -> Iterator[Dial]:
    for inner, proto in ((None, node.proto), *bodies(node)):
        for name, value in span.network.attributes(proto).items():
            if isinstance(value, float) and name not in UNFITTED and math.isfinite(value):
                yield Dial(value, partial(_turned_attribute, node, inner, name, value))
    if node.op_type == "Attention" and (scale := _default_scale(span, node)):
        yield Dial(scale, partial(_turned_attribute, node, None, "scale", scale))
    for position, name in enumerate(node.reads if node.op_type in SCALAR_READERS else ()):
        if name in span.network.fixed and math.prod(span.shape(name) or ()) == 1:
            weight = span.operand(node, position)
            if is_float(weight) and np.isfinite(weight).all():
                yield Dial(operators.short_float(weight.item()), partial(_turned_weight, node, position, weight))


def _default_scale(span: Span, node: Node) -> float | None:
    """Of an Attention that states none."""
    attributes, queries = span.network.attributes(node.proto), span.shape(node.reads[0])
    if node.proto.domain or attributes.get("scale") is not None or not queries or not queries[-1]:
        return None
    heads = attributes.get("q_num_heads") if len(queries) == 3 else 1
    return operators.short_float(math.sqrt((heads or 1) / queries[-1]))


def sibling_dials(span: Span, node: Node) -> Iterator[tuple[Edit, Dial]]:
    """Sibling operators that have a number of their own, such as LeakyRelu for Relu."""
    for sibling in _siblings(span, node.proto):
        for name, value in span.network.attributes(onnx.NodeProto(op_type=sibling.theirs)).items():
            if isinstance(value, float):
                yield Edit(node, sibling), Dial(value, partial(_turned_attribute, node, None, name, None))


def skipped(node: Node) -> Edit:
    return Edit(node, changes.SkipNode(node.op_type), function=lambda arguments: arguments[0])


def _turned_attribute(node: Node, inner: InnerNode | None, name: str, ours: float | None, theirs: float) -> Edit:
    return Edit(node, SetAttribute(name, ours, float(theirs)), inner=inner)


def _turned_weight(node: Node, position: int, weight: np.ndarray, theirs: float) -> Edit:
    with np.errstate(over="ignore"):
        turned = np.full_like(weight, theirs)
    ours = operators.short_float(weight.item())
    return Edit(node, changes.SetConstant(node.reads[position], ours, float(theirs), position, turned))


def _rank(span: Span, proto: onnx.NodeProto) -> int:
    shape = span.shape(proto.input[0]) if proto.input else None
    return 4 if shape is None else len(shape)


def _attribute_choices(span: Span, proto: onnx.NodeProto, subtle: bool) -> Iterator[Change]:
    attributes = span.network.attributes(proto)
    omissions = {change.name: change for change in ignored(span, proto)}
    yield from (change for change in omissions.values() if not subtle or isinstance(change.ours, float))
    for name, ours in sorted(attributes.items()):
        if subtle and name != "approximate" and proto.op_type not in operators.SAMPLERS:
            continue
        if name == "antialias" and not _may_shrink(span, proto):  # onnxruntime would then only take another path
            continue
        also: dict[str, Plain] = {}
        if name == "pads" and proto.op_type != "Pad":
            kernel = attributes.get("kernel_shape") or (span.shape(proto.input[1]) or ())[2:]
            ours, also = ours or [0] * 2 * len(kernel), {"auto_pad": None}
            others: Iterable[Plain] = _other_pads(ours, kernel, attributes.get("dilations"))
        else:
            ours, others = _other_values(proto.op_type, name, ours, _rank(span, proto))
        for theirs in itertools.islice(others, MOST_VARIANTS):
            if name in omissions and theirs == omissions[name].theirs:
                yield from (omissions[name],) if subtle else ()
            elif theirs != ours:
                yield SetAttribute(name, ours, theirs, also)
    yield from () if subtle else _undilated(attributes.get("dilations") or [], attributes.get("pads") or [])


def _may_shrink(span: Span, proto: onnx.NodeProto) -> bool:
    source, result = span.shape(proto.input[0]), span.shape(proto.output[0])
    return source is None or result is None or any(new < old for new, old in zip(result, source, strict=False))


def ignored(span: Span, proto: onnx.NodeProto) -> Iterator[changes.IgnoreAttribute]:
    stated = span.network.attributes(proto)
    defaults = span.network.attributes(onnx.NodeProto(op_type=proto.op_type, domain=proto.domain))
    for name in (attribute.name for attribute in proto.attribute if attribute.name not in ESSENTIAL):
        ours, default = stated[name], defaults.get(name)
        if name in NEUTRAL and isinstance(ours, list):
            default = [NEUTRAL[name]] * len(ours)
        if isinstance(ours, int | float | str | list) and ours != default and name not in UNFITTED:
            yield changes.IgnoreAttribute(name, ours, default)


def _other_values(op_type: str, name: str, ours: Plain, rank: int) -> tuple[Plain, Iterable[Plain]]:
    """Ours with its default spelled out, and what else it may have been."""
    match name, ours:
        case "axis", int(axis) if rank:
            return axis, [other for other in (-1, *reversed(range(rank - 1))) if (other - axis) % rank]
        case "axes", list(axes) if axes and op_type != "Slice":
            return axes, _other_axes(axes, rank)
        case "perm", _:
            return ours, map(list, itertools.permutations(range(rank)))
        case "auto_pad", _ if ours != "NOTSET":
            return ours, ("SAME_UPPER", "SAME_LOWER", "VALID")
        case (("strides" | "dilations" | "kernel_shape"), _) if name != "kernel_shape" or "Pool" in op_type:
            steps = ours if isinstance(ours, list) and ours else [1] * (rank - 2)
            return steps, [steps[::-1], *([step] * len(steps) for step in (1, 2, 3, 4, 5))]
        case "output_padding", _:
            return ours or [0] * (rank - 2), [[0] * (rank - 2), [1] * (rank - 2)]
    return ours, CHOICES.get(f"{op_type}.{name}") or CHOICES.get(name, ())


def _undilated(dilations: list[int], pads: list[int]) -> Iterator[Change]:
    """With the padding that keeps the output's size."""
    if len(pads) == 2 * len(dilations) and max(dilations, default=1) > 1:
        plain = [pad // step for pad, step in zip(pads, dilations * 2, strict=True)]
        yield SetAttribute("dilations", dilations, [1] * len(dilations), {"pads": plain})


def _operand_choices(span: Span, node: Node) -> Iterator[Change]:
    """Attributes that later opsets turned into inputs."""
    operand = span.operand(node, 1)
    if not isinstance(operand, np.ndarray) or operand.dtype.kind != "i" or not operand.size:
        return
    ours = operand.ravel().tolist()
    if node.op_type.startswith("Reduce") or node.op_type == "CumSum":
        name, others = "axes" if operand.ndim else "axis", _other_axes(ours, _rank(span, node.proto))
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
            yield changes.SetOperand(name, operand.tolist(), values.tolist(), 1, values)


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


def _siblings(span: Span, proto: onnx.NodeProto) -> Iterator[changes.ReplaceOperator]:
    for sibling in dict.fromkeys(each for family in FAMILIES if proto.op_type in family for each in family):
        if sibling not in (proto.op_type, "Clip"):
            known = frozenset(span.network.attributes(onnx.NodeProto(op_type=sibling)))
            yield changes.ReplaceOperator(proto.op_type, sibling, known - {"alpha"})  # which means another thing


def _input_choices(span: Span, node: Node) -> Iterator[Change]:
    for at in (at for at in OPTIONAL_INPUTS.get(node.op_type, ()) if any(node.reads[at : at + 1])):
        yield changes.IgnoreInput(node.reads[at], at, node.op_type)
    first = 1 if node.op_type == "Where" else 0
    if node.op_type in ("Sub", "Div", "Pow", "MatMul", "Concat", "Where") and len(node.reads) > first + 1:
        yield changes.ReverseInputs("order", first)
    elif node.op_type == "If":
        yield changes.SwapBranches("condition")
    elif node.op_type == "Loop" and (count := span.operand(node, 0)) is not None and count.size == 1:
        trips, stacked = count.item(), span.wanted.shape[:1]  # a scan output has a row for each trip
        for theirs in dict.fromkeys((trips - 1, trips + 1, *stacked, *range(min(trips + 3, MOST_TRIPS)), 2 * trips)):
            if 0 <= theirs != trips < NO_LIMIT:
                yield changes.SetOperand("trip count", trips, theirs, 0, np.full_like(count, theirs))
