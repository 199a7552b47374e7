"""ONNX Resize and Upsample: the specification in float64, and onnxruntime's float32 rendering of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..convention import Convention
from ..coordinates import COORDINATE_MODES
from ..errors import ResizeError
from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan
from .arguments import Argument, any_number, counted, exactly_one, flag, integer, length, number, scale, several
from .framework import Call, Framework, Shape, is_integer, keywords, require_lengths

RUNTIME_TYPES = ("float32", "float16", "int32", "uint8", "int8")
"""The types that onnxruntime has a resize for on CPU."""

_ARGUMENTS = (
    Argument(
        "mode", "the kernel", default="nearest", choices=("nearest", "linear", "cubic"), aliases={"bilinear": "linear"}
    ),
    Argument("scales", "a scale for each axis", several(scale)),
    Argument("sizes", "an output length for each axis", several(length)),
    Argument("axes", "the axes that scales, sizes and roi refer to; all by default", several(integer)),
    Argument(
        "coordinate_transformation_mode",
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
    if call.opset > 10:
        return convention
    return replace(convention, coordinates="asymmetric", nearest="ceil" if geometry.step > 1 else "floor")


def _check(call: Call) -> None:
    if call.antialias and call.mode == "nearest":
        raise ResizeError("antialias needs mode 'linear' or 'cubic', not 'nearest'.")
    if call.opset <= 10 and (call.antialias or call.coordinate_transformation_mode not in ("half_pixel", "asymmetric")):
        raise ResizeError(f"Opset {call.opset} has no antialias, and only asymmetric coordinates; use a later one.")


def _plan_reference(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    _check(call)
    if call.opset <= 10 and call.mode == "cubic":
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
    channels_last = rank == 4 and 1 in scaled and scaled <= {1, 2}
    planar = rank == 2 or (rank == 4 and scaled <= {2, 3})
    volume = rank == 3 or (rank == 5 and scaled <= {2, 3, 4})
    if not (planar or channels_last or (volume and call.mode == "linear")):
        layouts = "HW, NCHW or NHWC" if call.mode == "cubic" else "HW, DHW, NCHW, NHWC or NCDHW"
        raise ResizeError(
            f"onnxruntime's {call.mode} mode takes {layouts}, not axes {sorted(scaled)} of rank {rank};"
            " the framework 'onnx' takes any."
        )
    if call.mode == "linear" and call.exclude_outside and not call.antialias:
        raise ResizeError("onnxruntime refuses exclude_outside in linear mode without antialias.")
    return channels_last


def _plan_runtime(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    _check(call)
    geometries = {axis: g for axis, g in sorted(_geometries(shape, call, f32).items(), reverse=True) if g.scale != 1}
    channels_last = _runtime_is_channels_last(len(shape), set(geometries), call)
    filters = call.antialias or (channels_last and call.mode == "cubic")
    if filters and not call.antialias and any(geometry.step > 1 for geometry in geometries.values()):
        raise ResizeError("onnxruntime shrinks NHWC in cubic mode only with antialias.")
    resized = {axis: g for axis, g in geometries.items() if g.in_length != g.out_length}
    if filters or not resized:
        geometries = resized
    details: dict[str, Any] = {"arithmetic": "float32", "tie_margin": 1e-6 * call.nearest_mode.startswith("round")}
    sums: dict[str, Any] = {}
    if call.opset <= 10:
        details["tie_margin"] = 0.0
    if is_integer(dtype) and call.mode != "nearest":
        if call.mode == "cubic" and resized and not filters:
            raise ResizeError(f"onnxruntime has no cubic mode for {dtype} without antialias.")
        if filters:
            details["fixed_point"] = "22_bits_of_float32" if dtype.itemsize == 1 else None
            sums = {"rounding": "half_up", "summation": "rounded_passes"}
        elif channels_last and dtype.itemsize == 1:
            details |= {"fraction_steps": 1024, "truncates_fraction": True}
            sums = {"rounding": "truncate", "summation": "in_order"}
        elif geometries:
            sums = {"rounding": "truncate", "summation": "joint"}
            spatial = (1, 2) if channels_last else range(2 * (len(shape) > 3), len(shape))
            geometries = {
                axis: geometries.get(axis) or Geometry.from_scale(shape[axis], shape[axis], 1.0) for axis in spatial
            }

    def convention(geometry: Geometry) -> Convention:
        """An axis whose scale is 1 stays in place under every coordinate mode."""
        stated = replace(_convention(call, geometry), **details)
        return replace(stated, coordinates="asymmetric") if geometry.scale == 1 else stated

    axes = tuple(AxisPlan(axis, convention(g), g) for axis, g in geometries.items())
    return Plan(shape, axes, fill=call.extrapolation_value, **sums)


def _spell(stated: dict[str, Any]) -> str:
    values = {
        name: list(value) if isinstance(value, tuple) else int(value) if isinstance(value, bool) else value
        for name, value in stated.items()
    }
    return f"Resize(x, {keywords(values)})"


_LAYOUT = "any rank; scales or sizes name every axis, or those in axes"
ONNX = Framework("onnx", "ONNX Resize (the specification)", "1.24.0", _LAYOUT, _ARGUMENTS, _plan_reference, _spell)
ONNXRUNTIME = Framework(
    "onnxruntime", "onnxruntime's Resize on CPU", "1.32.0", _LAYOUT, _ARGUMENTS, _plan_runtime, _spell
)
