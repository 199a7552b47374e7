"""`jax.image.resize`, and Axon's resize layer, which was ported from it."""

from dataclasses import replace

import numpy as np

from ..convention import Convention
from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan, Shape
from .arguments import Argument, counted, flag, length, several
from .framework import Call, Framework, Kwargs, is_integer, keywords, require_lengths, require_rank

_NEAREST = Convention("nearest", "tf_half_pixel_for_nn", "float32", nearest="floor")
_ANTIALIAS = Argument("antialias", "widen the kernel when shrinking", flag, True)
_AXON_LAYOUT = "NHWC, or NCHW with channels first"


def _convention(call: Call) -> Convention:
    if call.method == "nearest":
        return _NEAREST
    return Convention(call.method.removeprefix("bi"), "half_pixel", "fused", "renormalise", call.antialias, -0.5)


def _changed(shape: Shape, sizes: dict[int, int]) -> dict[int, int]:
    changed = {axis: m for axis, m in sizes.items() if m != shape[axis]}
    require_lengths(shape, changed)
    return changed


def _output_type(dtype: np.dtype, call: Call) -> np.dtype | None:
    return np.dtype(np.float32) if is_integer(dtype) and call.method != "nearest" else None


def _plan_jax(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    sizes = _changed(shape, dict(enumerate(counted("shape", call.shape, len(shape), f"one for each of {list(shape)}"))))
    axes = []
    for axis, m in sizes.items():
        # XLA turns nearest's division by the constant m into a multiplication.
        step = f32(shape[axis] * f32(1 / m)) if call.method == "nearest" else f32(shape[axis] / m)
        axes.append(AxisPlan(axis, _convention(call), Geometry(shape[axis], m, step)))
    return Plan(shape, tuple(axes), _output_type(dtype, call))


def _plan_axon(shape: Shape, dtype: np.dtype, call: Call) -> Plan:
    require_rank("axon", shape, [4], _AXON_LAYOUT)
    size = counted("size", call.size, 2, "height, width")
    sizes = _changed(shape, dict(enumerate(size, start=2 if call.channels == "first" else 1)))
    convention = replace(_convention(call), arithmetic="float32", negligible=1000 * 2.0**-23)
    axes = tuple(AxisPlan(axis, convention, Geometry.from_sizes_f32(shape[axis], m)) for axis, m in sizes.items())
    return Plan(shape, axes, _output_type(dtype, call))


def _spell_axon(x: str, stated: Kwargs) -> str:
    def elixir(value: object) -> str:
        if isinstance(value, tuple):
            return "{" + ", ".join(map(str, value)) + "}"
        return f":{value}" if isinstance(value, str) else str(value).lower()

    return f"Axon.Layers.resize({x}, {', '.join(f'{name}: {elixir(value)}' for name, value in stated.items())})"


JAX = Framework(
    "jax",
    "jax.image.resize",
    "0.10.2",
    "any rank; shape names every axis",
    (
        Argument("shape", "the whole output shape", several(length), required=True),
        Argument(
            "method",
            "the kernel: nearest, linear, cubic, lanczos3 or lanczos5",
            choices=("nearest", "linear", "cubic", "lanczos3", "lanczos5"),
            aliases={
                "bilinear": "linear",
                "trilinear": "linear",
                "triangle": "linear",
                "bicubic": "cubic",
                "tricubic": "cubic",
            },
            required=True,
        ),
        _ANTIALIAS,
    ),
    _plan_jax,
    lambda x, stated: f"jax.image.resize({x}, {keywords(stated)})",
)
AXON = Framework(
    "axon",
    "Axon.Layers.resize",
    "0.8.1",
    _AXON_LAYOUT,
    (
        Argument("size", "the output height and width", several(length), required=True),
        Argument(
            "method",
            "the kernel",
            default="nearest",
            choices=("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"),
            aliases={"linear": "bilinear", "trilinear": "bilinear", "cubic": "bicubic", "tricubic": "bicubic"},
        ),
        Argument("channels", "where the channel axis is", default="last", choices=("last", "first")),
        _ANTIALIAS,
    ),
    _plan_axon,
    _spell_axon,
)
