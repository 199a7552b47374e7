"""A whole resize, decided before any pixel is read: which axes, by which convention, into which type."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from .convention import Convention
from .coordinates import locate
from .geometry import Geometry

Shape = tuple[int, ...]
Line = tuple[float, float]
"""A slope and an offset: output i samples the input at `slope * i + offset`."""
Rounding = Literal["half_even", "half_up", "truncate"]


@cache
def type_name(dtype: np.dtype) -> str:
    """NumPy spells it out anew each time, which is slow."""
    return dtype.name


@dataclass(frozen=True)
class AxisPlan:
    axis: int
    convention: Convention
    geometry: Geometry

    def coordinates(self, outputs: np.ndarray | None = None) -> np.ndarray:
        """The source coordinate of each output index, or of these, before any rounding to a pixel or clamping."""
        return locate(self.convention.coordinates, self.convention.arithmetic, self.geometry, outputs)

    def line(self) -> Line:
        """The line through the first and the last coordinate. A lone output is given the step as its slope."""
        span = self.geometry.out_length - 1
        first, last = map(float, self.coordinates(np.array([0, span])))
        slope = (last - first) / span if span else float(self.geometry.step)
        return slope, first

    def with_convention(self, **fields: Any) -> "AxisPlan":
        return replace(self, convention=replace(self.convention, **fields))

    def with_step(self, step: float) -> "AxisPlan":
        return replace(self, geometry=replace(self.geometry, step=step, scale=None))


Summation = Literal["any_order", "approximate", "in_order", "rounded_passes", "joint"]
"""What may be rearranged for speed. Rounding to an integer exposes the last bit of a sum, so beside `any_order`:

- `approximate`: any order, and a sum of bytes may be off by a fifth of a level before it is rounded;
- `in_order`: one pass an axis in the order listed, in float64;
- `rounded_passes`: the same, and each pass is rounded and clipped to the output type;
- `joint`: each corner pixel times the product of its weights, in float32; on an axis's last pixel, both
  corners are that pixel, at half weight each.
"""


@dataclass(frozen=True)
class Plan:
    input_shape: Shape
    axes: tuple[AxisPlan, ...]
    """The axes that are resampled. Any other is copied."""
    dtype: np.dtype | None = None
    """The output's type, if it is not the input's."""
    rounding: Rounding = "half_even"
    """How a sum becomes an integer. It is always clipped to the type's range."""
    summation: Summation = "any_order"
    fill: float = 0.0
    """The value where tf_crop_and_resize samples outside the input."""
    premultiplies_alpha: bool = False
    """The last channel is 8-bit alpha, and the others are multiplied by it while they are resized."""

    @property
    def output_shape(self) -> Shape:
        lengths = {along.axis: along.geometry.out_length for along in self.axes}
        return tuple(lengths.get(axis, length) for axis, length in enumerate(self.input_shape))

    @property
    def by_axis(self) -> dict[int, AxisPlan]:
        return {along.axis: along for along in self.axes}

    @property
    def blends(self) -> bool:
        """Whether an output may be a sum of several inputs."""
        return any(along.convention.kernel != "nearest" for along in self.axes)

    @property
    def widens(self) -> bool:
        """Whether antialiasing has an effect."""
        return any(along.convention.antialias and along.geometry.step > 1 for along in self.axes)

    @property
    def leading_axis(self) -> AxisPlan | None:
        """The last axis that changes its length, whose convention stands for that of all."""
        return max(self.axes, key=lambda along: (not along.geometry.keeps_length, along.axis), default=None)

    def edited(self, edit: Callable[[AxisPlan], AxisPlan]) -> "Plan":
        return replace(self, axes=tuple(map(edit, self.axes)))
