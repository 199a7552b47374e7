"""`interpolate` in PyTorch, and in OneFlow, which follows it with shortcuts of its own."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..convention import Convention
from ..errors import ResizeError
from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan, Shape
from .arguments import Argument, counted, exactly_one, flag, length, one_or_several, scale
from .framework import (
    IMAGE_RANK,
    VOLUME_RANK,
    Call,
    Framework,
    Kwargs,
    is_integer,
    keywords,
    require_lengths,
    require_rank,
)

_LAYOUT = "N, C and one to three spatial axes"
_RANKS = {"linear": 3, "bilinear": 4, "bicubic": 4, "lanczos": 4, "trilinear": 5}
_KERNELS = {"bicubic": "cubic", "lanczos": "lanczos3"}
_ADAPTIVE = Convention("adaptive", border="renormalise")
_SMALL_IMAGE = 128
"""Up to this output height plus width, torch runs its channels-last loop whatever the memory format."""


def _arguments(*modes: str) -> tuple[Argument, ...]:
    return (
        Argument("size", "the output length, or one for each spatial axis", one_or_several(length)),
        Argument("scale_factor", "the scale, or one for each spatial axis", one_or_several(scale)),
        Argument("mode", "the kernel", default="nearest", choices=modes),
        Argument("align_corners", "put the centres of the corner pixels on each other", flag),
        Argument("recompute_scale_factor", "take the step from the sizes, not from scale_factor", flag),
    )


def _geometries(framework: str, shape: Shape, call: Call) -> dict[int, Geometry]:
    """Each spatial axis with its step in float64."""
    require_rank(framework, shape, (3, 4, 5), _LAYOUT)
    if call.mode in _RANKS:
        require_rank(f"{framework}'s mode {call.mode!r}", shape, [_RANKS[call.mode]], f"rank {_RANKS[call.mode]}")
    elif call.align_corners is not None:
        raise ResizeError(f"align_corners cannot be set with mode {call.mode!r}; leave it out.")
    exactly_one(size=call.size, scale_factor=call.scale_factor)
    if call.size is not None and call.recompute_scale_factor:
        raise ResizeError("recompute_scale_factor has no meaning with size; leave it out.")
    name, given = ("size", call.size) if call.scale_factor is None else ("scale_factor", call.scale_factor)
    axes = range(2, len(shape))
    values = given if isinstance(given, tuple) else (given,) * len(axes)
    by_axis = dict(zip(axes, counted(name, values, len(axes), f"one for each of {list(shape[2:])}"), strict=True))
    sizes = by_axis if name == "size" else {axis: math.floor(shape[axis] * value) for axis, value in by_axis.items()}
    require_lengths(shape, sizes)
    if name == "size" or call.recompute_scale_factor:
        return {axis: Geometry.from_sizes(shape[axis], sizes[axis]) for axis in axes}
    return {axis: Geometry(shape[axis], sizes[axis], 1 / by_axis[axis]) for axis in axes}


def _corner_step(geometry: Geometry) -> Geometry:
    n, m = geometry.in_length, geometry.out_length
    return replace(geometry, step=(n - 1) / (m - 1) if m > 1 else 0.0)


def _in_float32(geometry: Geometry) -> Geometry:
    return replace(geometry, step=f32(geometry.step))


def _interpolating(call: Call, double: bool) -> Convention:
    kernel = _KERNELS.get(call.mode, "linear")
    if call.align_corners:
        return Convention(kernel, "align_corners", "float64" if double else "float32")
    return Convention(kernel, "half_pixel", "float64" if double else "fused")


def _torch_nearest(axis: int, geometry: Geometry, mode: str, small_image: bool, double: bool) -> AxisPlan:
    n, m = geometry.in_length, geometry.out_length
    if small_image and mode == "nearest" and m in (n, 2 * n):
        geometry = Geometry.from_sizes(n, m)
    if mode == "nearest":
        convention = Convention("nearest", "asymmetric", "fused", nearest="floor")
    elif small_image or double:
        convention = Convention("nearest", "tf_half_pixel_for_nn", "fused", nearest="floor")
    else:
        convention = Convention("nearest", "half_pixel", "fused", nearest="add_half")
    return AxisPlan(axis, convention, geometry if double and not small_image else _in_float32(geometry))


def _plan_torch(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    geometries = _geometries("torch", shape, call)
    blends_images = _RANKS.get(call.mode) == IMAGE_RANK
    if call.antialias and not blends_images:
        raise ResizeError(f"antialias needs mode 'bilinear', 'bicubic' or 'lanczos', not {call.mode!r}.")
    if call.mode == "lanczos" and (call.align_corners or not call.antialias):
        raise ResizeError("Mode 'lanczos' needs antialias, and cannot take align_corners.")
    if call.mode in ("nearest", "nearest-exact"):
        double = dtype == np.float64
        small = len(shape) == IMAGE_RANK and sum(g.out_length for g in geometries.values()) <= _SMALL_IMAGE
        return Plan(shape, tuple(_torch_nearest(axis, g, call.mode, small, double) for axis, g in geometries.items()))
    if is_integer(dtype) and not (dtype == np.uint8 and blends_images):
        raise ResizeError(f"torch has no {call.mode} mode for {dtype}; convert the input to float32.")
    if call.mode == "area":
        return Plan(shape, tuple(AxisPlan(axis, _ADAPTIVE, g) for axis, g in geometries.items()))
    return _plan_torch_kernel(shape, dtype, call, geometries)


def _plan_torch_kernel(shape: Shape, dtype: np.dtype, call: Call, geometries: dict[int, Geometry]) -> Plan:
    fixed_point = dtype == np.uint8
    double = fixed_point or dtype == np.float64
    convention = _interpolating(call, double)
    if call.antialias:
        convention = Convention(
            convention.kernel, "half_pixel", "float64" if double else "float32", "renormalise", True, -0.5
        )
        geometries = {axis: _corner_step(g) if call.align_corners else g for axis, g in geometries.items()}
    if call.antialias or fixed_point or call.mode != "bicubic":
        geometries = {axis: g for axis, g in geometries.items() if not g.keeps_length}
    if fixed_point:
        convention = replace(convention, fixed_point="int16")
    axes = tuple(AxisPlan(axis, convention, g if double else _in_float32(g)) for axis, g in geometries.items())
    return Plan(shape, axes[::-1], rounding="half_up", summation="rounded_passes") if fixed_point else Plan(shape, axes)


def _plan_oneflow(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    geometries = _geometries("oneflow", shape, call)
    if is_integer(dtype) and call.mode != "nearest":
        raise ResizeError(f"oneflow has no {call.mode} mode for {dtype}; convert the input to float32.")
    if len(shape) < VOLUME_RANK and all(g.keeps_length for g in geometries.values()):
        return Plan(shape, ())
    double = dtype == np.float64
    if call.mode == "area":
        convention = _ADAPTIVE
    elif call.mode == "nearest":
        convention, double = Convention("nearest", "asymmetric", "fused", nearest="floor"), len(shape) < VOLUME_RANK
    elif call.mode == "linear":  # The step is float32 but the coordinate float64.
        convention = Convention("linear", "asymmetric" if call.align_corners else "half_pixel")
        geometries = {axis: _corner_step(g) if call.align_corners else g for axis, g in geometries.items()}
    else:
        convention = _interpolating(call, double)
    return Plan(shape, tuple(AxisPlan(a, convention, g if double else _in_float32(g)) for a, g in geometries.items()))


def _speller(module: str) -> Callable[[str, Kwargs], str]:
    return lambda x, stated: f"{module}.nn.functional.interpolate({x}, {keywords(stated)})"


_SHARED_MODES = ("nearest", "linear", "bilinear", "bicubic", "trilinear", "area")
TORCH = Framework(
    "torch",
    "torch.nn.functional.interpolate",
    "2.13.0",
    _LAYOUT,
    (
        *_arguments(*_SHARED_MODES, "nearest-exact", "lanczos"),
        Argument("antialias", "widen the kernel when shrinking", flag, False),
    ),
    _plan_torch,
    _speller("torch"),
)
ONEFLOW = Framework(
    "oneflow",
    "oneflow.nn.functional.interpolate",
    "0.9.0",
    _LAYOUT,
    _arguments(*_SHARED_MODES),
    _plan_oneflow,
    _speller("oneflow"),
)
