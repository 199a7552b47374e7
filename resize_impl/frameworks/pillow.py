"""Pillow's `Image.resize`, on the image that `Image.fromarray` makes of an array."""

from dataclasses import replace

import numpy as np

from ..convention import Convention
from ..errors import ResizeError
from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan, Shape
from .arguments import Argument, counted, length, number, several
from .framework import Call, Framework, Kwargs, is_integer, require_lengths, require_rank

_LAYOUT = "HW or HWC"
_WITH_ALPHA = ((2,), (4,))
"""The channels of the modes LA and RGBA."""
_KERNELS = {
    "NEAREST": "nearest",
    "LANCZOS": "lanczos3",
    "BILINEAR": "linear",
    "BICUBIC": "cubic",
    "BOX": "box",
    "HAMMING": "hamming",
    "MKS2013": "mks2013",
    "MKS2021": "mks2021",
}
"""In the order of Pillow's enumeration."""


def _geometries(shape: Shape, call: Call) -> list[Geometry]:
    """Height, then width."""
    require_rank("pillow", shape, (2, 3), _LAYOUT)
    width, height = counted("size", call.size, 2, "width, height")
    require_lengths(shape, {0: height, 1: width})
    box = counted("box", call.box or (0, 0, shape[1], shape[0]), 4, "left, top, right, bottom")
    left, top, right, bottom = map(f32, box)
    if not (0 <= left < right <= f32(shape[1]) and 0 <= top < bottom <= f32(shape[0])):
        raise ResizeError(f"box {list(box)} must lie inside the image, which is {shape[1]} wide and {shape[0]} high.")
    return [
        Geometry(shape[0], height, f32(bottom - top) / height, origin=top),
        Geometry(shape[1], width, f32(right - left) / width, origin=left),
    ]


def _plan(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    vertical, horizontal = geometries = _geometries(shape, call)
    convention = Convention(_KERNELS[call.resample], border="renormalise", antialias=True, cubic_a=-0.5)
    if call.resample == "NEAREST" or dtype.kind == "b":
        convention = Convention("nearest", "tf_half_pixel_for_nn", "running_sum", nearest="floor")
        if dtype == np.uint16:  # This mode alone goes through Pillow's general affine transform.
            convention = replace(convention, arithmetic="float64")
    elif dtype == np.uint8:
        convention = replace(convention, fixed_point="22_bits")
    rows_lost, columns_lost = vertical.in_length - vertical.out_length, horizontal.in_length - horizontal.out_length
    order = (0, 1) if rows_lost > max(2 * columns_lost, 0) else (1, 0)
    axes = tuple(
        AxisPlan(axis, convention, geometries[axis])
        for axis in order
        if geometries[axis] != Geometry(shape[axis], shape[axis], 1.0)
    )
    if not is_integer(dtype):
        return Plan(shape, axes, np.dtype(np.float32) if dtype == np.float64 else None)
    has_alpha = convention.fixed_point is not None and shape[2:] in _WITH_ALPHA and bool(axes)
    return Plan(shape, axes, rounding="half_up", summation="rounded_passes", premultiplies_alpha=has_alpha)


def _spell(x: str, stated: Kwargs) -> str:
    resample = f", Image.Resampling.{stated['resample']}" if "resample" in stated else ""
    box = f", box={stated['box']}" if "box" in stated else ""
    return f"Image.fromarray({x}).resize({stated['size']}{resample}{box})"


PILLOW = Framework(
    "pillow",
    "PIL.Image.Image.resize",
    "13.0.0",
    _LAYOUT,
    (
        Argument("size", "the output width and height, in that order", several(length), required=True),
        Argument(
            "resample", "the kernel", default="BICUBIC", choices=tuple(_KERNELS), aliases=dict(enumerate(_KERNELS))
        ),
        Argument("box", "the part to resize: left, top, right, bottom", several(number)),
    ),
    _plan,
    _spell,
)
