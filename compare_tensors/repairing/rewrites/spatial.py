"""Windows, resizes and paddings, with what runtimes disagree on worked out beforehand."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from compare_tensors.backends.runtime import is_float
from compare_tensors.causes.nodes.resizes import resize_keywords
from compare_tensors.repairing.rewrites.builder import Builder, DoesNotApply

if TYPE_CHECKING:
    from resize_impl.taps import Taps

RESIZES = ("Resize", "Upsample")
REARRANGING = ("DepthToSpace", "SpaceToDepth", "Slice", "Tile", "Transpose")  # each output is one of the inputs
MOST_TAPS = 4  # that are gathered one by one; wider kernels are a product
MOST_OFFSETS = 256  # in a window that is written as slices
SLICE_STEPS = 10  # the opset from which Slice has them
TO_THE_END = np.iinfo(np.int32).max
WINDOWED = ("MaxPool", "AveragePool", "LpPool", "Conv")
MOST_INDICES = 1 << 24  # of a rearrangement


def explicit_padding(b: Builder) -> str:
    """A Pad, then the operator with no padding, `auto_pad` or `ceil_mode` of its own."""
    pads = b.attributes.get("pads") or ()
    if b.node.op_type not in WINDOWED or not (any(pads) or b.attributes.get("ceil_mode") or _is_same(b)):
        raise DoesNotApply
    return _padded(b, lambda name: b(b.node.op_type, name, *b.node.proto.input[1:], **_unpadded(b)))


def sliced(b: Builder) -> str:
    """A Pad, then one Slice for each place in the window. A Conv takes each with a kernel of size one."""
    if b.node.op_type not in WINDOWED or b.opset < SLICE_STEPS or math.prod(_window(b)[0]) > MOST_OFFSETS:
        raise DoesNotApply
    return _padded(b, partial(_from_slices, b))


def _from_slices(b: Builder, name: str) -> str:
    op_type, (kernel, strides, dilations) = b.node.op_type, _window(b)
    power = b.attributes.get("p", 1)
    terms: list[str] = []
    for place in np.ndindex(*kernel):
        stops = [-after or TO_THE_END for after in (kernel - 1 - place) * dilations]
        bounds = (place * dilations, stops, range(2, len(b.shape)), strides)
        term = b("Slice", name, *(b.constant(each, np.int64) for each in bounds))
        if op_type == "Conv":
            weight = b.constant(b.known(1)[(..., *(slice(at, at + 1) for at in place))])
            bias = [b.operand(2)] if b.operand(2) and not terms else []
            term = b("Conv", term, weight, *bias, group=b.attributes["group"], kernel_shape=[1] * len(kernel))
        terms.append(b("Pow", b("Abs", term), power) if op_type == "LpPool" else term)
    total = reduce(partial(b, "Max" if op_type == "MaxPool" else "Add"), terms)
    if op_type == "LpPool":
        return b("Pow", total, 1 / power)
    return b("Div", total, len(terms)) if op_type == "AveragePool" else total


def _unpadded(b: Builder) -> dict[str, Any]:
    names = ("kernel_shape", "strides", "dilations", "group", "p")
    return {name: b.attributes[name] for name in names if b.attributes.get(name)}


def _padded(b: Builder, over_windows: Callable[[str], str]) -> str:
    """`over_windows` writes the operator without any padding."""
    op_type = b.node.op_type
    if not is_float(b.kept.value(b.x)):
        raise DoesNotApply
    source, begin, end = _padding(b)

    def windowed(name: str, begin: np.ndarray, end: np.ndarray, fill: float = 0.0) -> str:
        pads = [0, 0, *map(int, begin), 0, 0, *map(int, end)]
        return over_windows(b("Pad", name, pads=pads, value=fill) if any(pads) else name)

    result = windowed(source, begin, end, float(ml_dtypes.finfo(b.dtype).min) if op_type == "MaxPool" else 0.0)
    stated = np.array(b.attributes.get("pads") or [0] * 2 * len(end))[len(end) :]
    overhang = end - stated if b.attributes.get("ceil_mode") and not _is_same(b) else 0 * end
    counts_padding = b.attributes.get("count_include_pad")
    if op_type != "AveragePool" or not (overhang if counts_padding else begin + end).any():
        return result
    # Each mean is divided by the share of its window that the operator counts.
    margins = np.stack([begin, end - overhang], 1) if counts_padding else np.zeros((len(end), 2), int)
    rest = begin - margins[:, 0], end - margins[:, 1]
    if b.fixed_shape or b.has_lengths(range(2, len(b.shape))):
        ones = np.pad(np.ones(np.add(b.shape[2:], margins.sum(1)), b.dtype), np.stack(rest, 1))
        pool = helper.make_node(op_type, ["ones"], ["shares"], **_unpadded(b))
        return b("Mul", result, b.constant(1 / b.kept.backend.run(pool, [ones[None, None]])[0]))
    lengths = b(
        "Add",
        b("Mul", b("Shape", b.x), b.constant([0, 0, *(1 for _ in end)], np.int64)),
        b.constant([1, 1, *margins.sum(1)], np.int64),
    )
    return b(
        "Div",
        result,
        windowed(b("ConstantOfShape", lengths, value=numpy_helper.from_array(np.ones(1, b.dtype))), *rest),
    )


def _is_same(b: Builder) -> bool:
    return b.attributes["auto_pad"].startswith("SAME")


def _window(b: Builder) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The kernel's shape, the strides and the dilations."""
    kernel = np.array(b.attributes.get("kernel_shape") or b.kept.value(b.operand(1)).shape[2:])
    strides, dilations = (np.array(b.attributes.get(name) or [1] * len(kernel)) for name in ("strides", "dilations"))
    return kernel, strides, dilations


def _padding(b: Builder) -> tuple[str, np.ndarray, np.ndarray]:
    """The input, and the padding before and after it that gives the node's windows."""
    attributes, axes = b.attributes, range(2, len(b.shape))
    kernel, strides, dilations = _window(b)
    reach = (kernel - 1) * dilations + 1
    begin, end = np.array(attributes.get("pads") or [0] * 2 * len(axes)).reshape(2, -1)
    needed = (np.array(b.kept.kinds[b.node.outputs[0]][1][2:]) - 1) * strides + reach - b.shape[2:]
    if _is_same(b):
        total = np.maximum(needed, 0)
        begin = total // 2 if attributes["auto_pad"] == "SAME_UPPER" else total - total // 2
        return b.x if (strides == 1).all() else b.pinned(axes), begin, total - begin
    if not attributes.get("ceil_mode"):
        return b.x, begin, end
    if (end + strides <= reach).all() and not b.has_lengths(axes):  # no window can start in the padding, at any length
        return b.x, begin, end + strides - 1
    return b.pinned(axes), begin, np.maximum(needed - begin, end)


def gathered(b: Builder) -> str:
    if b.node.op_type == "Pad":
        return _gathered_padding(b)
    if b.node.op_type in REARRANGING:
        return _gathered_elements(b)
    name, axes = _resized_axes(b)
    for axis, taps in axes:
        if taps.width > MOST_TAPS:
            raise DoesNotApply
        shape, total = (-1, *(1 for _ in b.shape[axis + 1 :])), ""
        for indices, weights in zip(taps.indices.T, taps.weights.T, strict=True):
            term = b("Gather", name, b.constant(indices, np.int64), axis=axis)
            term = term if taps.selects else b("Mul", term, b.constant(weights.reshape(shape)))
            total = b("Add", total, term) if total else term
        name = total
    return name


def multiplied(b: Builder) -> str:
    name, axes = _resized_axes(b)
    last = len(b.shape) - 1
    for axis, taps in axes:
        order = [last if each == axis else axis if each == last else each for each in range(last + 1)]
        name = name if axis == last else b("Transpose", name, perm=order)
        name = b("MatMul", name, b.constant(taps.matrix().T))
        name = name if axis == last else b("Transpose", name, perm=order)
    return name


def _resized_axes(b: Builder) -> tuple[str, Iterator[tuple[int, "Taps"]]]:
    from resize_impl import ResizeError, plan_call
    from resize_impl.taps import plan_taps

    if b.node.op_type not in RESIZES:
        raise DoesNotApply
    arguments = [None, *map(b.known, range(1, len(b.node.proto.input)))]
    try:
        plan = plan_call("onnxruntime", b.shape, b.dtype, **resize_keywords(b.network, b.node, arguments))
    except ResizeError as error:
        raise DoesNotApply from error
    tables = {along.axis: taps for along in plan.axes if not (taps := plan_taps(along)).is_identity}
    is_blended = any(not taps.selects for taps in tables.values())
    if any(taps.outside is not None for taps in tables.values()) or (is_blended and not is_float(b.kept.value(b.x))):
        raise DoesNotApply
    # An axis that keeps its length now may not keep another.
    return b.pinned(sorted({*tables, *range(2, len(b.shape))})), iter(tables.items())


def _gathered_padding(b: Builder) -> str:
    if b.attributes["mode"] == "constant":
        raise DoesNotApply
    pads = np.reshape(b.attributes.get("pads") or b.known(1), (2, -1))
    axes = range(len(b.shape)) if b.known(3) is None else b.known(3) % len(b.shape)
    padded = {int(axis): margins for axis, margins in zip(axes, pads.T, strict=True) if margins.any()}
    if (pads < 0).any():
        raise DoesNotApply
    name = b.pinned(list(padded))
    for axis, margins in padded.items():
        indices = np.pad(np.arange(b.shape[axis]), margins, b.attributes["mode"])
        name = b("Gather", name, b.constant(indices, np.int64), axis=axis)
    return name


def _gathered_elements(b: Builder) -> str:
    """The node itself, run on the positions of its input, says where each output comes from."""
    size = int(np.prod(b.shape))
    if not 0 < size <= MOST_INDICES:
        raise DoesNotApply
    positions = np.arange(size, dtype=np.float32).reshape(b.shape)
    indices = b.kept.backend.run(b.node.proto, [positions, *map(b.known, range(1, len(b.node.proto.input)))])[0]
    flat = b.reshaped(b.pinned(range(len(b.shape))), [-1])
    return b.reshaped(b("Gather", flat, b.constant(indices.ravel(), np.int64), axis=0), indices.shape)
