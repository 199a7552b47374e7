"""Every call of each framework that takes one shape to another: its options, and its ways to state the size."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from ..api import emulate
from ..convention import Convention
from ..coordinates import NearestRule
from ..engine import apply
from ..errors import ResizeError
from ..frameworks import FRAMEWORKS
from ..frameworks.framework import Kwargs
from ..frameworks.onnx import GRID, RUNTIME_TYPES
from ..geometry import f32
from ..plan import Plan, Shape
from .layouts import AxisView, Order, spatial_axes, view_for
from .tolerances import FLOAT64_SLACK, SCALE_NUDGE, levels_allowed

GRIDS = (
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
)
NEAREST_MODES: tuple[NearestRule, ...] = ("round_prefer_floor", "floor", "round_prefer_ceil", "ceil")
CUBIC_AS = (-0.75, -0.5, -1.0, -0.6)
"""torch's and OpenCV's, Pillow's and TensorFlow's, and two more that image editors use."""
_PILLOW_BANDS = ((2,), (3,), (4,))
"""The last axis of the byte arrays that Pillow takes for one image."""


@dataclass(frozen=True)
class CallRequest:
    """What a call has to do."""

    shape: Shape
    output_shape: Shape
    scales: Mapping[int, float] = field(default_factory=dict)
    """By axis, if the step is not that of the sizes. An axis left out keeps its length."""
    cubic_as: tuple[float, ...] = CUBIC_AS
    kernel: str | None = None
    """If known, only calls with this kernel are wanted."""

    @property
    def shrinks(self) -> bool:
        shorter = any(m < n for n, m in zip(self.shape, self.output_shape, strict=True))
        return shorter or any(scale < 1 for scale in self.scales.values())

    def sizes(self, axes: Iterable[int]) -> list[int]:
        return [self.output_shape[axis] for axis in axes]

    def factors(self, axes: Iterable[int]) -> Iterator[list[float]]:
        """The scales, then the same a hair off where float rounding would cost or add an output."""
        exact = {axis: self.scales.get(axis, 1.0) for axis in axes}
        yield list(exact.values())
        yield [self._safe(axis, scale) for axis, scale in exact.items()]

    def _safe(self, axis: int, scale: float) -> float:
        n, m = self.shape[axis], self.output_shape[axis]
        lengths = {math.floor(value) for value in (n * scale, n * f32(scale), f32(n * f32(scale)))}
        if lengths == {m}:
            return scale
        factor = 1 + SCALE_NUDGE if min(lengths) < m else 1 - SCALE_NUDGE
        return float(f"{scale * factor:.8g}")


@dataclass(frozen=True)
class CandidateCall:
    framework: str
    kwargs: Kwargs
    view: AxisView
    plan: Plan
    """On the axes of the array as given, whatever the view."""
    dtype: np.dtype
    by_band: bool = False
    """Pillow, on each band alone or in a mode such as CMYK, so that the last is not taken for alpha."""

    def replay(self, x: np.ndarray) -> np.ndarray:
        """The call's result, on the axes of `x`."""
        if self.by_band:
            return apply(self.plan, x)
        return self.view.undone(emulate(self.framework, self.view.of(x), **self.kwargs))

    @property
    def alpha_axis(self) -> int | None:
        return self.view.axes[2] if self.plan.premultiplies_alpha else None

    @property
    def levels_allowed(self) -> int:
        return levels_allowed(self.framework, self.dtype, self.plan)

    @property
    def is_quirk(self) -> bool:
        """With both of these, torch mixes two grids. That sometimes equals a plain call, which is then the answer."""
        return bool(self.kwargs.get("align_corners") and self.kwargs.get("antialias"))

    def code(self, source: str = "x") -> str:
        argument = self.view.code(source)
        channels = self.view.shape(self.plan.input_shape)[2:]
        is_image = self.dtype == np.uint8 and channels in _PILLOW_BANDS and not self.by_band
        if self.framework == "pillow" and channels and not is_image:
            band = FRAMEWORKS["pillow"].spell(self.kwargs, "band")
            return f"np.dstack([{band} for band in np.moveaxis({argument}, 2, 0)])"
        if self.framework == "torch" and self.view.moves:
            argument = f"torch.from_numpy({argument})"
        return FRAMEWORKS[self.framework].spell(self.kwargs, argument)


def _every(**choices: Iterable[object]) -> Iterator[Kwargs]:
    """Each combination, leaving out an argument whose value is None."""
    for values in product(*choices.values()):
        yield {name: value for name, value in zip(choices, values, strict=True) if value is not None}


def _interpolate_sizes(request: CallRequest) -> Iterator[Kwargs]:
    axes = range(2, len(request.shape))
    if not request.scales:
        yield {"size": request.sizes(axes)}
        return
    for factors in request.factors(axes):
        yield {"scale_factor": factors[0] if len(set(factors)) == 1 else factors}


def _oneflow_options(request: CallRequest) -> Iterator[Kwargs]:
    modes = {3: ["linear"], 4: ["bilinear", "bicubic"], 5: ["trilinear"]}.get(len(request.shape), [])
    yield {"mode": "nearest"}
    yield from _every(mode=modes, align_corners=[False, True])
    yield {"mode": "area"}


def _torch_options(request: CallRequest) -> Iterator[Kwargs]:
    yield from _oneflow_options(request)
    yield {"mode": "nearest-exact"}
    yield from _every(mode=["bilinear", "bicubic"], align_corners=[False, True], antialias=[True])
    yield {"mode": "lanczos", "antialias": True}


def _onnx_sizes(request: CallRequest) -> Iterator[Kwargs]:
    every_axis = range(len(request.shape))
    if not request.scales:
        yield {"sizes": request.sizes(every_axis)}
        return
    for factors in request.factors(every_axis):
        yield {"scales": factors}
    axes = sorted(request.scales)
    common = request.scales[axes[0]]
    if set(request.scales.values()) == {common}:
        sizes = [math.ceil(common * request.shape[axis] - FLOAT64_SLACK) for axis in axes]
        yield {"sizes": sizes, "axes": axes, "keep_aspect_ratio_policy": "not_larger"}


def _coordinate_modes(request: CallRequest) -> list[str]:
    """Leaving out those that equal half_pixel here."""
    lengths = zip(request.shape, request.output_shape, strict=True)
    has_lone_output = any(m == 1 and (n > 1 or request.scales) for n, m in lengths)
    needed = {"pytorch_half_pixel": has_lone_output, "half_pixel_symmetric": bool(request.scales)}
    return [mode for mode in GRIDS if needed.get(mode, True)]


def _onnx_options(request: CallRequest) -> Iterator[Kwargs]:
    grids = _coordinate_modes(request)
    antialias = [None, 1] if request.shrinks else [None]
    yield from _every(mode=["nearest"], coordinate_transformation_mode=grids, nearest_mode=NEAREST_MODES)
    yield from _every(
        mode=["linear"], coordinate_transformation_mode=grids, antialias=antialias, exclude_outside=[None, 1]
    )
    yield from _every(
        mode=["cubic"],
        coordinate_transformation_mode=grids,
        cubic_coeff_a=request.cubic_as,
        antialias=antialias,
        exclude_outside=[None, 1],
    )
    if not request.shrinks:  # onnxruntime filters bytes in other arithmetic with antialias, even when it enlarges.
        yield from _every(mode=["linear"], coordinate_transformation_mode=grids, antialias=[1])
        yield from _every(mode=["cubic"], cubic_coeff_a=request.cubic_as[:2], antialias=[1], exclude_outside=[None, 1])


def _onnx_family(option: Kwargs) -> Convention:
    return Convention(
        option["mode"],
        option.get(GRID, "half_pixel"),
        border="renormalise" if "exclude_outside" in option else "clamp",
        antialias="antialias" in option,
        cubic_a=option.get("cubic_coeff_a", 0.0),
    )


def _opencv_sizes(request: CallRequest) -> Iterator[Kwargs]:
    if len(request.shape) > 1 and request.scales:
        yield {"fx": request.scales.get(1, 1.0), "fy": request.scales.get(0, 1.0)}
    elif len(request.shape) > 1:
        yield {"dsize": request.sizes([1, 0])}


def _by_sizes(spell: Callable[[CallRequest], list[Kwargs]], *ranks: int) -> Callable[[CallRequest], Iterator[Kwargs]]:
    """For a framework whose step always comes from the sizes. With no `ranks`, it takes any."""

    def sizes(request: CallRequest) -> Iterator[Kwargs]:
        if not request.scales and (not ranks or len(request.shape) in ranks):
            yield from spell(request)

    return sizes


def _tvm_sizes(request: CallRequest) -> list[Kwargs]:
    spatial = "DHW"[5 - len(request.shape) :]
    return [{"size": request.sizes(spatial_axes(name)), "layout": name} for name in (f"NC{spatial}", f"N{spatial}C")]


def _tvm_options(request: CallRequest) -> Iterator[Kwargs]:
    grids = _coordinate_modes(request)
    rules = ("floor", "round", "round_prefer_floor", "round_prefer_ceil", "ceil")
    yield from _every(method=["nearest_neighbor"], coordinate_transformation_mode=grids, rounding_method=rules)
    yield from _every(method=["linear"], coordinate_transformation_mode=grids)
    yield from _every(
        method=["cubic"], coordinate_transformation_mode=grids, cubic_alpha=request.cubic_as, cubic_exclude=[None, 1]
    )


def _tvm_family(option: Kwargs) -> Convention:
    return Convention(
        option["method"].removesuffix("_neighbor"),
        option[GRID],
        border="renormalise" if "cubic_exclude" in option else "clamp",
        cubic_a=option.get("cubic_alpha", 0.0),
    )


def _tensorflow1_options(_: CallRequest) -> Iterator[Kwargs]:
    for grid in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        yield from ({"method": method, **grid} for method in _choices("tensorflow1", "method"))


def _choices(framework: str, name: str) -> tuple[object, ...]:
    return next(argument.choices for argument in FRAMEWORKS[framework].arguments if argument.name == name)


def _each_choice(framework: str, name: str, **more: Iterable[object]) -> Callable[[CallRequest], Iterator[Kwargs]]:
    return lambda _: _every(**{name: _choices(framework, name)}, **more)


@dataclass(frozen=True)
class _Row:
    order: Order | None
    sizes: Callable[[CallRequest], Iterator[Kwargs]]
    """Alternatives: the first that gives the output shape is used."""
    options: Callable[[CallRequest], Iterator[Kwargs]]
    family: Callable[[Kwargs], Convention] | None = None
    """Where options are many and spell out their convention, this spares planning those that cannot do."""


_TENSORFLOW_SIZES = _by_sizes(lambda r: [{"size": r.sizes([-3, -2])}], 3, 4)
_ROWS = {
    "torch": _Row("channels_first", _interpolate_sizes, _torch_options),
    "onnxruntime": _Row("channels_first", _onnx_sizes, _onnx_options, _onnx_family),
    "onnx": _Row(None, _onnx_sizes, _onnx_options, _onnx_family),
    "opencv": _Row("image", _opencv_sizes, _each_choice("opencv", "interpolation")),
    "pillow": _Row("image", _by_sizes(lambda r: [{"size": r.sizes([1, 0])}], 2, 3), _each_choice("pillow", "resample")),
    "tensorflow": _Row(
        "channels_last", _TENSORFLOW_SIZES, _each_choice("tensorflow", "method", antialias=[None, True])
    ),
    "tensorflow1": _Row("channels_last", _TENSORFLOW_SIZES, _tensorflow1_options),
    "jax": _Row(
        None,
        _by_sizes(lambda r: [{"shape": list(r.output_shape)}]),
        _each_choice("jax", "method", antialias=[None, False]),
    ),
    "mxnet": _Row(
        "channels_first",
        _by_sizes(lambda r: [{"height": r.output_shape[2], "width": r.output_shape[3]}], 4),
        lambda _: _every(align_corners=[True, False]),
    ),
    "oneflow": _Row("channels_first", _interpolate_sizes, _oneflow_options),
    "tvm": _Row("channels_first", _by_sizes(_tvm_sizes, 3, 4, 5), _tvm_options, _tvm_family),
    "axon": _Row(
        "channels_last",
        _by_sizes(lambda r: [{"size": r.sizes([1, 2])}, {"size": r.sizes([2, 3]), "channels": "first"}], 4),
        _each_choice("axon", "method", antialias=[None, False]),
    ),
}
_ONLY_TYPES = {
    "onnxruntime": RUNTIME_TYPES,
    "opencv": ("float32", "float64", "int32", "uint16", "int16", "uint8"),
    "pillow": ("float32", "float64", "int32", "uint16", "uint8", "bool"),
}
"""A call on another type would not run."""


def candidates(
    framework: str,
    request: CallRequest,
    dtype: np.dtype,
    view: AxisView,
    admits: Callable[[Convention], bool] = lambda _: True,
) -> Iterator[CandidateCall]:
    """The framework's calls that take this view of the input to the same view of the output, the usual ones first."""
    if dtype.name not in _ONLY_TYPES.get(framework, [dtype.name]):
        return
    row, planner, shape = _ROWS[framework], FRAMEWORKS[framework], request.shape
    scales = {view.axes.index(axis): scale for axis, scale in request.scales.items() if axis in view.axes}
    seen = replace(request, shape=view.shape(shape), output_shape=view.shape(request.output_shape), scales=scales)

    def plan(kwargs: Kwargs) -> Plan | None:
        try:
            made = planner.plan(seen.shape, dtype, kwargs)
        except ResizeError:
            return None
        return made if made.output_shape == seen.output_shape else None

    options = list(row.options(seen))
    size = next((size for size in row.sizes(seen) if any(plan(o | size) for o in options[:2])), None)
    if size is None:
        return
    for option in options:
        if row.family and not admits(row.family(option)):
            continue
        made = plan(option | size)
        if made is None or any(request.kernel not in (None, along.convention.kernel) for along in made.axes):
            continue
        candidate = CandidateCall(framework, option | size, view, view.on_given_axes(made, shape), dtype)
        yield candidate
        if made.premultiplies_alpha:
            yield replace(candidate, plan=replace(candidate.plan, premultiplies_alpha=False), by_band=True)


def rearranging_view(framework: str, shape: Shape, spatial: tuple[int, ...]) -> AxisView | None:
    """The view that puts the spatial axes where the framework wants them, unless they are there already."""
    order = _ROWS[framework].order
    view = view_for(order, shape, spatial) if order else None
    return view if view and view.moves else None
