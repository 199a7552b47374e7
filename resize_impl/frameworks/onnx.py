"""ONNX Resize and Upsample: the specification in float64, and onnxruntime's float32 rendering of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..convention import Convention
from ..coordinates import COORDINATE_MODES
from ..errors import ResizeError
from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan, Shape
from .arguments import Argument, any_number, counted, exactly_one, flag, integer, length, number, scale, several
from .framework import (
    IMAGE_RANK,
    SIGNAL_RANK,
    VOLUME_RANK,
    Call,
    Framework,
    Kwargs,
    is_integer,
    keywords,
    require_lengths,
)

RUNTIME_TYPES = ("float32", "float16", "int32", "uint8", "int8")
"""The types that onnxruntime has a resize for on CPU."""
GRID = "coordinate_transformation_mode"
LAST_OLD_OPSET = 10
"""Up to here, Resize and Upsample have only a mode and scales."""

_ARGUMENTS = (
    Argument(
        "mode", "the kernel", default="nearest", choices=("nearest", "linear", "cubic"), aliases={"bilinear": "linear"}
    ),
    Argument("scales", "a scale for each axis", several(scale)),
    Argument("sizes", "an output length for each axis", several(length)),
    Argument("axes", "the axes that scales, sizes and roi refer to; all by default", several(integer)),
    Argument(
        GRID,
        "where outputs sample the input",
        default="half_pixel",
        choices=tuple(COORDINATE_MODES),
    ),
    Argument(
        "nearest_mode",
        "how nearest rounds a coordinate",
        default="round_prefer_floor",
        choices=("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    ),
    Argument("antialias", "widen the kernel when shrinking", flag, False),
    Argument("cubic_coeff_a", "the cubic kernel's parameter", number, -0.75),
    Argument("exclude_outside", "drop taps outside the input and rescale the rest", flag, False),
    Argument(
        "keep_aspect_ratio_policy",
        "how sizes are met",
        default="stretch",
        choices=("stretch", "not_larger", "not_smaller"),
    ),
    Argument("roi", "all starts, then all ends, for tf_crop_and_resize", several(number)),
    Argument("extrapolation_value", "the value outside the input, for tf_crop_and_resize", any_number, 0.0),
    Argument("opset", "10 or less for the first Resize and for Upsample, which are always asymmetric", integer, 19),
)


def _axes(shape: Shape, call: Call) -> list[int]:
    rank = len(shape)
    if call.axes is None:
        return list(range(rank))
    if not all(-rank <= axis < rank for axis in call.axes):
        raise ResizeError(f"axes {list(call.axes)} do not fit an input of rank {rank}; use {-rank} to {rank - 1}.")
    axes = [axis % rank for axis in call.axes]
    if len(set(axes)) < len(axes):
        raise ResizeError(f"axes {list(call.axes)} name an axis twice.")
    return axes


def _geometries(shape: Shape, call: Call, rounded: Callable[[float], float]) -> dict[int, Geometry]:
    """The geometry of each axis that the call names. `rounded` is applied after every operation."""
    exactly_one(scales=call.scales, sizes=call.sizes)
    axes = _axes(shape, call)
    meaning = f"one for each axis of {list(shape)}" if call.axes is None else f"one for each of axes {list(call.axes)}"
    lengths = [shape[axis] for axis in axes]
    if call.sizes is None:
        scales = [f32(value) for value in counted("scales", call.scales, len(axes), meaning)]
        sizes = [int(rounded(value * n)) for value, n in zip(scales, lengths, strict=True)]
    else:
        sizes = list(counted("sizes", call.sizes, len(axes), meaning))
        require_lengths(shape, {axis: m for axis, m in zip(axes, sizes, strict=True) if m != shape[axis]})
        scales = [rounded(m / n) if n else 1.0 for m, n in zip(sizes, lengths, strict=True)]
        if call.keep_aspect_ratio_policy != "stretch":
            common = min(scales) if call.keep_aspect_ratio_policy == "not_larger" else max(scales)
            scales, sizes = [common] * len(axes), [int(rounded(common * n) + 0.5) for n in lengths]
    require_lengths(shape, {axis: m for axis, m in zip(axes, sizes, strict=True) if m != shape[axis]})
    roi = (0.0,) * len(axes) + (1.0,) * len(axes)
    if call.coordinate_transformation_mode == "tf_crop_and_resize":
        roi = tuple(map(f32, counted("roi", call.roi, 2 * len(axes), "all starts, then all ends")))
    return {
        axis: Geometry.from_scale(shape[axis], sizes[k], scales[k], (roi[k], roi[len(axes) + k]))
        for k, axis in enumerate(axes)
        if shape[axis]
    }


def _convention(call: Call, geometry: Geometry) -> Convention:
    convention = Convention(
        call.mode,
        call.coordinate_transformation_mode,
        border="renormalise" if call.exclude_outside else "clamp",
        antialias=call.antialias,
        cubic_a=f32(call.cubic_coeff_a),
        nearest=call.nearest_mode,
    )
    if call.opset > LAST_OLD_OPSET:
        return convention
    return replace(convention, coordinates="asymmetric", nearest="ceil" if geometry.step > 1 else "floor")


def _check(call: Call) -> None:
    if call.antialias and call.mode == "nearest":
        raise ResizeError("antialias needs mode 'linear' or 'cubic', not 'nearest'.")
    has_other_grid = call.coordinate_transformation_mode not in ("half_pixel", "asymmetric")
    if call.opset <= LAST_OLD_OPSET and (call.antialias or has_other_grid):
        raise ResizeError(f"Opset {call.opset} has no antialias, and only asymmetric coordinates; use a later one.")


def _plan_reference(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    _check(call)
    if call.opset <= LAST_OLD_OPSET and call.mode == "cubic":
        raise ResizeError(f"Opset {call.opset} has only nearest and linear; use a later one.")
    axes = tuple(
        AxisPlan(axis, _convention(call, geometry), geometry)
        for axis, geometry in _geometries(shape, call, float).items()
        if geometry.scale != 1 or geometry.roi != (0, 1)
    )
    return Plan(shape, axes, summation="in_order" if is_integer(dtype) else "any_order", fill=call.extrapolation_value)


def _runtime_is_channels_last(rank: int, scaled: set[int], call: Call) -> bool:
    """Refuse what onnxruntime has no loop for, and say whether it takes the input as NHWC."""
    if call.mode == "nearest":
        return False
    channels_last = rank == IMAGE_RANK and 1 in scaled and scaled <= {1, 2}
    keeps_batch_and_channels = scaled.isdisjoint({0, 1})
    planar = rank == 2 or (rank == IMAGE_RANK and keeps_batch_and_channels)
    volume = rank == SIGNAL_RANK or (rank == VOLUME_RANK and keeps_batch_and_channels)
    if not (planar or channels_last or (volume and call.mode == "linear")):
        layouts = "HW, NCHW or NHWC" if call.mode == "cubic" else "HW, DHW, NCHW, NHWC or NCDHW"
        raise ResizeError(
            f"onnxruntime's {call.mode} mode takes {layouts}, not axes {sorted(scaled)} of rank {rank}",
            "the framework 'onnx' takes any",
        )
    if call.mode == "linear" and call.exclude_outside and not call.antialias:
        raise ResizeError("onnxruntime refuses exclude_outside in linear mode without antialias.")
    return channels_last


def runtime_tie_margin(nearest_mode: str) -> float:
    """onnxruntime takes a coordinate this close to a half for the half."""
    return 1e-6 if nearest_mode in ("round_prefer_floor", "round_prefer_ceil") else 0.0


def _runtime_axes(call: Call, geometries: dict[int, Geometry], **details: Any) -> tuple[AxisPlan, ...]:
    tie_margin = runtime_tie_margin(call.nearest_mode) if call.opset > LAST_OLD_OPSET else 0.0
    details |= {"arithmetic": "float32", "tie_margin": tie_margin}
    axes = []
    for axis, geometry in geometries.items():
        convention = replace(_convention(call, geometry), **details)
        if geometry.scale == 1:  # Such an axis stays in place under every coordinate mode.
            convention = replace(convention, coordinates="asymmetric")
        axes.append(AxisPlan(axis, convention, geometry))
    return tuple(axes)


def _plan_runtime(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    _check(call)
    geometries = {axis: g for axis, g in sorted(_geometries(shape, call, f32).items(), reverse=True) if g.scale != 1}
    channels_last = _runtime_is_channels_last(len(shape), set(geometries), call)
    filters = call.antialias or (channels_last and call.mode == "cubic")
    if filters and not call.antialias and any(geometry.step > 1 for geometry in geometries.values()):
        raise ResizeError("onnxruntime shrinks NHWC in cubic mode only with antialias.")
    resized = {axis: g for axis, g in geometries.items() if not g.keeps_length}
    if filters or not resized:
        geometries = resized
    if not is_integer(dtype) or call.mode == "nearest":
        return Plan(shape, _runtime_axes(call, geometries), fill=call.extrapolation_value)
    if filters:
        axes = _runtime_axes(call, geometries, fixed_point="22_bits_of_float32" if dtype.itemsize == 1 else None)
        return Plan(shape, axes, rounding="half_up", summation="rounded_passes", fill=call.extrapolation_value)
    return _plan_runtime_truncating(shape, dtype, call, geometries, channels_last)


def _plan_runtime_truncating(
    shape: Shape, dtype: np.dtype, call: Call, geometries: dict[int, Geometry], channels_last: bool
) -> Plan:
    """Integers, outside the loops that antialias."""
    if call.mode == "cubic" and geometries:
        raise ResizeError(f"onnxruntime has no cubic mode for {dtype} without antialias.")
    if channels_last and dtype.itemsize == 1:
        axes = _runtime_axes(call, geometries, fraction_steps=1024, truncates_fraction=True)
        return Plan(shape, axes, rounding="truncate", summation="in_order", fill=call.extrapolation_value)
    if not geometries:
        return Plan(shape, (), fill=call.extrapolation_value)
    first_spatial = 2 if len(shape) >= IMAGE_RANK else 0
    spatial = (1, 2) if channels_last else range(first_spatial, len(shape))
    geometries = {axis: geometries.get(axis) or Geometry.from_scale(shape[axis], shape[axis], 1.0) for axis in spatial}
    axes = _runtime_axes(call, geometries)
    return Plan(shape, axes, rounding="truncate", summation="joint", fill=call.extrapolation_value)


def as_attributes(values: Kwargs) -> Kwargs:
    """Checked arguments in the types that ONNX gives them: lists, and integers for flags."""
    lists = {name: list(value) for name, value in values.items() if isinstance(value, tuple)}
    flags = {name: int(value) for name, value in values.items() if isinstance(value, bool)}
    return values | lists | flags


def _spell(x: str, stated: Kwargs) -> str:
    return f"Resize({x}, {keywords(as_attributes(stated))})"


_LAYOUT = "any rank; scales or sizes name every axis, or those in axes"
ONNX = Framework("onnx", "ONNX Resize (the specification)", "1.24.0", _LAYOUT, _ARGUMENTS, _plan_reference, _spell)
ONNXRUNTIME = Framework(
    "onnxruntime", "onnxruntime's Resize on CPU", "1.32.0", _LAYOUT, _ARGUMENTS, _plan_runtime, _spell
)
