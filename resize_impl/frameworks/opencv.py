"""`cv2.resize`. Its 8-bit arithmetic varies with the build, so bytes are the rounded float result."""

from dataclasses import replace

import numpy as np

from ..convention import Convention
from ..errors import ResizeError
from ..geometry import Geometry
from ..plan import AxisPlan, Plan, Shape
from .arguments import Argument, counted, length, scale, several
from .framework import Call, Framework, Kwargs, require_lengths, require_rank

_LAYOUT = "HW or HWC"
OPENCV_RANKS = (2, 3)
_IPP_CHANNELS = ((), (1,), (3,), (4,))
_HALVING = [0.5, 0.5]
"""The scales at which OpenCV runs its area loop in the place of linear."""
_CONVENTIONS = {
    "INTER_NEAREST": Convention("nearest", "asymmetric", nearest="floor"),
    "INTER_LINEAR": Convention("linear", arithmetic="fused"),
    "INTER_CUBIC": Convention("cubic", arithmetic="fused"),
    "INTER_AREA": Convention("area", border="renormalise", negligible=1e-3),
    "INTER_LANCZOS4": Convention("lanczos4", arithmetic="fused"),
    "INTER_LINEAR_EXACT": Convention("linear", arithmetic="fused"),
    "INTER_NEAREST_EXACT": Convention("nearest", "tf_half_pixel_for_nn", "running_sum", nearest="floor"),
}
"""In the order of OpenCV's enumeration."""


def _scale_or_unset(name: str, value: object) -> float | None:
    return None if isinstance(value, int | float) and value == 0 else scale(name, value)


def _runs_in_ipp(kernel: str, shape: Shape, dtype: np.dtype) -> bool:
    """x86 builds hand these to Intel's library, whose coordinates are float64. It shows on long axes."""
    has_loop = kernel == "linear" or (kernel == "cubic" and dtype != np.float64)
    return has_loop and shape[2:] in _IPP_CHANNELS


def _plan(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    require_rank("opencv", shape, OPENCV_RANKS, _LAYOUT)
    lengths = shape[:2]
    by_size = call.dsize not in (None, (0, 0))
    if by_size:
        sizes = counted("dsize", call.dsize, 2, "width, height")[::-1]
    elif call.fx is None or call.fy is None:
        raise ResizeError("Give either dsize, or both fx and fy as positive numbers.")
    else:
        sizes = (round(lengths[0] * call.fy), round(lengths[1] * call.fx))
    require_lengths(shape, dict(enumerate(sizes)))
    if sizes == lengths:
        return Plan(shape, ())
    scales = [m / n for m, n in zip(sizes, lengths, strict=True)] if by_size else [call.fy, call.fx]
    halved = call.interpolation.startswith("INTER_LINEAR") and scales == _HALVING
    convention = _CONVENTIONS["INTER_AREA" if halved else call.interpolation]
    if convention.kernel == "area" and max(scales) > 1:
        convention = Convention("area_blend")
    if _runs_in_ipp(convention.kernel, shape, dtype):
        convention = replace(convention, arithmetic="float64")

    def geometry(n: int, m: int, factor: float) -> Geometry:
        if convention.arithmetic == "running_sum":
            return Geometry.from_sizes(n, m)
        return Geometry.from_scale(n, m, factor) if convention.kernel == "area_blend" else Geometry(n, m, 1 / factor)

    axes = tuple(AxisPlan(axis, convention, geometry(lengths[axis], sizes[axis], scales[axis])) for axis in (0, 1))
    return Plan(shape, axes, rounding="half_up", summation="approximate") if dtype == np.uint8 else Plan(shape, axes)


def _spell(x: str, stated: Kwargs) -> str:
    dsize = stated.pop("dsize", None)
    if "interpolation" in stated:
        stated["interpolation"] = f"cv2.{stated['interpolation']}"
    rest = "".join(f", {name}={value}" for name, value in stated.items())
    return f"cv2.resize({x}, {dsize}{rest})"


OPENCV = Framework(
    "opencv",
    "cv2.resize",
    "5.1.0",
    _LAYOUT,
    (
        Argument("dsize", "the output width and height, in that order", several(length)),
        Argument("fx", "the horizontal scale, if there is no dsize", _scale_or_unset),
        Argument("fy", "the vertical scale, if there is no dsize", _scale_or_unset),
        Argument(
            "interpolation",
            "the kernel",
            default="INTER_LINEAR",
            choices=tuple(_CONVENTIONS),
            aliases=dict(enumerate(_CONVENTIONS)) | {name.removeprefix("INTER_"): name for name in _CONVENTIONS},
        ),
    ),
    _plan,
    _spell,
)
