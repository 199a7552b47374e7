"""A whole resize, decided before any pixel is read: which axes, by which convention, into which type."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from .convention import Convention
from .coordinates import locate
from .geometry import Geometry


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
    input_shape: tuple[int, ...]
    axes: tuple[AxisPlan, ...]
    """The axes that are resampled. Any other is copied."""
    dtype: np.dtype | None = None
    """The output's type, if it is not the input's."""
    rounding: Literal["half_even", "half_up", "truncate"] = "half_even"
    """How a sum becomes an integer. It is always clipped to the type's range."""
    summation: Summation = "any_order"
    fill: float = 0.0
    """The value where tf_crop_and_resize samples outside the input."""
    premultiplies_alpha: bool = False
    """The last channel is 8-bit alpha, and the others are multiplied by it while they are resized."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        lengths = {along.axis: along.geometry.out_length for along in self.axes}
        return tuple(lengths.get(axis, length) for axis, length in enumerate(self.input_shape))
