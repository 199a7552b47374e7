"""MXNet's `contrib.BilinearResize2D`. Its modes choose only the output size; a scale never sets the step."""

import numpy as np

from ..convention import Convention
from ..errors import ResizeError
from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan, Shape
from .arguments import Argument, counted, flag, length, scale, several
from .framework import Call, Framework, Kwargs, is_integer, keywords, require_lengths, require_rank

_PARITY_MODES = {"to_even_down": (0, -1), "to_even_up": (0, 1), "to_odd_down": (1, -1), "to_odd_up": (1, 1)}
"""The parity wanted, and the move that gets there."""


def _shape_of_like(name: str, value: object) -> tuple[int, ...] | None:
    return several(length)(name, getattr(value, "shape", ()) if getattr(value, "ndim", 0) > 1 else value)


def _sizes(lengths: Shape, call: Call) -> list[int]:
    if call.mode in _PARITY_MODES:
        parity, move = _PARITY_MODES[call.mode]
        return [n if n % 2 == parity else n + move for n in lengths]
    if call.mode == "like":
        return list(counted("like", call.like, 4, "the shape of the second tensor")[2:])
    scales = [call.scale_height, call.scale_width]
    if call.mode == "size" and scales == [None, None]:
        return [call.height, call.width]
    if None in scales:
        raise ResizeError(f"Mode {call.mode!r} with a scale needs both scale_height and scale_width.")
    kept = [n % 2 if call.mode == "odd_scale" else 0 for n in lengths]
    return [int(f32((n - odd) * f32(factor))) + odd for n, odd, factor in zip(lengths, kept, scales, strict=True)]


def _plan(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    require_rank("mxnet", shape, [4], "NCHW")
    if is_integer(dtype):
        raise ResizeError(f"mxnet cannot resize {dtype}; convert the input to float32.")
    sizes = dict(enumerate(_sizes(shape[2:], call), start=2))
    require_lengths(shape, sizes)
    if call.align_corners:
        convention = Convention("linear", "align_corners", "float32")
    else:
        convention = Convention("linear", "pytorch_half_pixel", "fused")
    return Plan(shape, tuple(AxisPlan(a, convention, Geometry.from_sizes_f32(shape[a], m)) for a, m in sizes.items()))


def _spell(x: str, stated: Kwargs) -> str:
    like = f"mx.nd.zeros({stated.pop('like')}), " if "like" in stated else ""
    return f"mx.nd.contrib.BilinearResize2D({x}, {like}{keywords(stated)})"


MXNET = Framework(
    "mxnet",
    "mx.nd.contrib.BilinearResize2D",
    "1.9.1",
    "NCHW",
    (
        Argument(
            "mode",
            "how the output size is chosen",
            default="size",
            choices=("size", "odd_scale", "like", *_PARITY_MODES),
            aliases={"scale": "size"},
        ),
        Argument("height", "the output height", length, 1),
        Argument("width", "the output width", length, 1),
        Argument("scale_height", "the vertical scale; overrides height", scale),
        Argument("scale_width", "the horizontal scale; overrides width", scale),
        Argument("like", "the tensor whose height and width are wanted, or its shape", _shape_of_like),
        Argument("align_corners", "put the centres of the corner pixels on each other", flag, True),
    ),
    _plan,
    _spell,
)
