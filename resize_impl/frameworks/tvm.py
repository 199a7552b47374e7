"""TVM's `resize1d`, `resize2d` and `resize3d`, and the `upsampling` operators that size them by a scale."""

import numpy as np

from ..convention import Convention
from ..coordinates import COORDINATE_MODES, NearestRule
from ..errors import ResizeError
from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan, Shape
from .arguments import Argument, counted, exactly_one, flag, length, number, one_or_several, scale
from .framework import IMAGE_RANK, Call, Framework, Kwargs, keywords, require_lengths, require_rank

_LAYOUTS = ("NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC")
_SCALES = {"D": "scale_d", "H": "scale_h", "W": "scale_w"}
_ROUNDINGS: dict[str, tuple[NearestRule, float]] = {
    "round": ("half_even", 0.0),
    "floor": ("floor", 1e-5),
    "ceil": ("ceil", 1e-5),
    "round_prefer_floor": ("round_prefer_floor", 0.0),
    "round_prefer_ceil": ("add_half", 0.0),
}


def _sizes(shape: Shape, call: Call) -> dict[int, int]:
    require_rank("tvm", shape, (3, 4, 5), "a batch axis, a channel axis and one to three spatial axes")
    layout = call.layout or _LAYOUTS[len(shape) - 3]
    require_rank(f"Layout {layout}", shape, [len(layout)], f"rank {len(layout)}")
    names = {axis: _SCALES[letter] for axis, letter in enumerate(layout) if letter in _SCALES}
    scales = {name: getattr(call, name) for name in _SCALES.values() if getattr(call, name) is not None}
    exactly_one(size=call.size, **{f"scales ({', '.join(names.values())})": scales or None})
    if misplaced := scales.keys() - names.values():
        raise ResizeError(f"Layout {layout} has no axis for {min(misplaced)}.")
    if scales:
        return {axis: round(f32(shape[axis] * f32(scales.get(name, 1.0)))) for axis, name in names.items()}
    size = call.size if isinstance(call.size, tuple) else (call.size,) * len(names)
    return dict(zip(names, counted("size", size, len(names), f"one for each spatial axis of {layout}"), strict=True))


def _plan(shape: Shape, _: np.dtype, call: Call) -> Plan:
    sizes = _sizes(shape, call)
    require_lengths(shape, sizes)
    coordinates = call.coordinate_transformation_mode
    rounding = call.rounding_method
    if rounding is None:
        rounding = "round" if len(shape) == IMAGE_RANK else ""
    rule, margin = _ROUNDINGS[rounding or ("round" if coordinates == "align_corners" else "floor")]
    convention = Convention(
        call.method.removesuffix("_neighbor"),
        coordinates,
        "float32",
        "renormalise" if call.cubic_exclude and call.method == "cubic" else "clamp",
        cubic_a=call.cubic_alpha,
        nearest=rule,
        tie_margin=margin,
    )
    axes = tuple(AxisPlan(axis, convention, Geometry.from_sizes_f32(shape[axis], m)) for axis, m in sizes.items())
    return Plan(shape, axes, rounding="truncate")


def _spell(x: str, stated: Kwargs) -> str:
    scales = {letter: stated.pop(name) for letter, name in _SCALES.items() if name in stated}
    size = stated.pop("size", None)
    spatial = len(size) if isinstance(size, tuple) else 3 if "D" in scales else 2
    layout = stated.get("layout", _LAYOUTS[spatial - 1])
    if size is None:
        axes = [(axis, scales.get(letter, 1.0)) for axis, letter in enumerate(layout) if letter in _SCALES]
        size = "[" + ", ".join(f"round(int(x.shape[{axis}]) * {factor})" for axis, factor in axes) + "]"
    if "cubic_exclude" in stated:
        stated["cubic_exclude"] = int(stated["cubic_exclude"])
    if "H" in layout:
        return f"relax.op.image.resize{len(layout) - 2}d({x}, size={size}{_after_comma(stated)})"
    renamed = {name.replace("cubic_", "bicubic_"): value for name, value in stated.items()}
    return f"topi.image.resize1d({x}, roi=(0.0, 0.0), size={size}{_after_comma(renamed)})"


def _after_comma(values: Kwargs) -> str:
    return f", {keywords(values)}" if values else ""


TVM = Framework(
    "tvm",
    "TVM's resize1d, resize2d and resize3d",
    "0.27.0",
    "as layout says; channels first by default",
    (
        Argument("size", "the output length, or one for each spatial axis", one_or_several(length)),
        Argument("scale_d", "the scale of the depth, if there is no size", scale),
        Argument("scale_h", "the scale of the height, if there is no size", scale),
        Argument("scale_w", "the scale of the width, if there is no size", scale),
        Argument("layout", "the order of the axes", choices=_LAYOUTS),
        Argument(
            "method",
            "the kernel",
            default="linear",
            choices=("linear", "nearest_neighbor", "cubic"),
            aliases={"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"},
        ),
        Argument(
            "coordinate_transformation_mode",
            "where outputs sample the input",
            default="half_pixel",
            choices=tuple(
                mode for mode in COORDINATE_MODES if mode not in ("half_pixel_symmetric", "tf_crop_and_resize")
            ),
        ),
        Argument(
            "rounding_method",
            "how nearest rounds: round in 2-D; else '', which is floor, or round with align_corners",
            choices=(*_ROUNDINGS, ""),
        ),
        Argument("cubic_alpha", "the cubic kernel's parameter", number, -0.75),
        Argument("cubic_exclude", "drop taps outside the input and rescale the rest", flag, False),
    ),
    _plan,
    _spell,
)
