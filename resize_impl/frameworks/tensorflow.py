"""`tf.image.resize`, and the TensorFlow 1 operators that three of its methods still run."""

from dataclasses import replace

import numpy as np

from ..convention import Convention
from ..errors import ResizeError
from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan, Shape
from .arguments import Argument, counted, flag, length, several
from .framework import Call, Framework, Kwargs, keywords, require_lengths, require_rank

_LAYOUT = "NHWC or HWC"
_SIZE = Argument("size", "the output height and width", several(length), required=True)
_KERNELS = {
    "bilinear": "linear",
    "nearest": "nearest",
    "bicubic": "cubic",
    "area": "area",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
    "gaussian": "gaussian",
    "mitchellcubic": "mitchell",
}


def _sizes(framework: str, shape: Shape, call: Call) -> dict[int, int]:
    require_rank(framework, shape, (3, 4), _LAYOUT)
    sizes = dict(enumerate(counted("size", call.size, 2, "height, width"), start=len(shape) - 3))
    require_lengths(shape, sizes)
    return sizes


def _operator(kernel: str, align_corners: bool, half_pixel_centers: bool) -> Convention:
    if kernel == "nearest" and half_pixel_centers:
        return Convention(kernel, "tf_half_pixel_for_nn", "float32", nearest="floor")
    coordinates = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    convention = Convention(kernel, coordinates, "float32", nearest="round_prefer_ceil" if align_corners else "floor")
    if kernel == "cubic":
        convention = replace(convention, fraction_steps=1024)
    return (
        replace(convention, cubic_a=-0.5, border="renormalise")
        if kernel == "cubic" and half_pixel_centers
        else convention
    )


def _plan(shape: Shape, convention: Convention, geometries: dict[int, Geometry]) -> Plan:
    dtype = None if convention.kernel == "nearest" else np.dtype(np.float32)
    return Plan(shape, tuple(AxisPlan(axis, convention, geometry) for axis, geometry in geometries.items()), dtype)


def _plan_version_1(shape: Shape, _: np.dtype, call: Call) -> Plan:
    sizes = _sizes("tensorflow1", shape, call)
    if call.align_corners and call.half_pixel_centers:
        raise ResizeError("align_corners and half_pixel_centers cannot both be true.")
    kernel = _KERNELS[call.method.removesuffix("_neighbor")]
    convention = _operator(kernel, call.align_corners, call.half_pixel_centers)
    return _plan(shape, convention, {axis: Geometry.from_sizes_f32(shape[axis], m) for axis, m in sizes.items()})


def _plan_version_2(shape: Shape, _: np.dtype, call: Call) -> Plan:
    sizes = _sizes("tensorflow", shape, call)
    if call.preserve_aspect_ratio:
        common = min(f32(m / shape[axis]) for axis, m in sizes.items())
        sizes = {axis: max(round(f32(common * shape[axis])), 1) for axis in sizes}
    kernel = _KERNELS[call.method]
    if kernel in ("nearest", "area") or (kernel in ("linear", "cubic") and not call.antialias):
        geometries = {axis: Geometry.from_sizes_f32(shape[axis], m) for axis, m in sizes.items()}
        return _plan(shape, _operator(kernel, align_corners=False, half_pixel_centers=True), geometries)
    geometries = {axis: Geometry(shape[axis], m, f32(1 / f32(m / shape[axis]))) for axis, m in sizes.items()}
    return _plan(shape, Convention(kernel, "half_pixel", "float32", "renormalise", call.antialias, -0.5), geometries)


def _spell_version_1(x: str, stated: Kwargs) -> str:
    method = stated.pop("method", "bilinear")
    return f"tf.compat.v1.image.resize_{method}({x}, {keywords(stated)})"


TENSORFLOW = Framework(
    "tensorflow",
    "tf.image.resize",
    "2.22.1",
    _LAYOUT,
    (
        _SIZE,
        Argument("method", "the kernel", default="bilinear", choices=tuple(_KERNELS)),
        Argument("preserve_aspect_ratio", "fit inside size with one scale", flag, False),
        Argument("antialias", "widen the kernel when shrinking", flag, False),
    ),
    _plan_version_2,
    lambda x, stated: f"tf.image.resize({x}, {keywords(stated)})",
)
TENSORFLOW1 = Framework(
    "tensorflow1",
    "tf.compat.v1.image.resize_bilinear and its siblings",
    "2.22.1",
    _LAYOUT,
    (
        _SIZE,
        Argument(
            "method",
            "the kernel",
            default="bilinear",
            choices=("bilinear", "nearest_neighbor", "bicubic"),
            aliases={"nearest": "nearest_neighbor"},
        ),
        Argument("align_corners", "put the centres of the corner pixels on each other", flag, False),
        Argument("half_pixel_centers", "sample at pixel centres", flag, False),
    ),
    _plan_version_1,
    _spell_version_1,
)
