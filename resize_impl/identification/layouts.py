"""Which axes are spatial, and how to move them to where a framework wants them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..plan import Plan, Shape

Order = Literal["channels_first", "channels_last", "image"]

_NAMES = {1: ("W",), 2: ("HW",), 3: ("NCW", "CHW", "HWC", "DHW"), 4: ("NCHW", "NHWC", "CDHW"), 5: ("NCDHW", "NDHWC")}
MOST_COLOURS = 4
_RGB_AND_RGBA = (3, 4)
_MOST_SPATIAL_AXES = {"channels_first": 3, "channels_last": 2}


@dataclass(frozen=True)
class AxisLayout:
    name: str
    spatial: tuple[int, ...]


@dataclass(frozen=True)
class ColourSwap:
    """Another order that colours come in. It is its own inverse."""

    name: str
    order: tuple[int, ...]


_SWAPS = (
    ColourSwap("RGB and BGR", (2, 1, 0)),
    ColourSwap("RGBA and BGRA", (2, 1, 0, 3)),
    ColourSwap("RGBA and ABGR", (3, 2, 1, 0)),
)


def colour_swaps(count: int) -> list[ColourSwap]:
    return [swap for swap in _SWAPS if len(swap.order) == count]


def changed_axes(shape: Shape, output_shape: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, (n, m) in enumerate(zip(shape, output_shape, strict=True)) if n != m)


def spatial_axes(name: str) -> tuple[int, ...]:
    return tuple(axis for axis, letter in enumerate(name) if letter in "DHW")


def find_layout(shape: Shape, output_shape: Shape) -> AxisLayout:
    """The likeliest usual layout whose spatial axes hold all that changed."""
    changed = changed_axes(shape, output_shape)
    fitting = [name for name in _NAMES.get(len(shape), ()) if set(changed) <= set(spatial_axes(name))]
    if "NCW" in fitting and shape[0] in _RGB_AND_RGBA and shape[1] > MOST_COLOURS:  # It is an image, as CHW.
        fitting = [name for name in fitting if name != "NCW"]
    ends_in_colours = len(shape) > 2 and shape[-1] <= MOST_COLOURS < shape[1]
    name = min(fitting, key=lambda name: ends_in_colours and not name.endswith("C"), default="")
    return AxisLayout(name, spatial_axes(name) or changed or tuple(range(len(shape))))


@dataclass(frozen=True)
class AxisView:
    """The same values with axes moved, and axes of length one added (None) or dropped."""

    axes: tuple[int | None, ...]
    rank: int

    @classmethod
    def as_given(cls, rank: int) -> "AxisView":
        return cls(tuple(range(rank)), rank)

    @property
    def moves(self) -> bool:
        return self.axes != tuple(range(self.rank))

    def shape(self, shape: Shape) -> Shape:
        return tuple(1 if axis is None else shape[axis] for axis in self.axes)

    @property
    def _kept(self) -> list[int]:
        return [axis for axis in self.axes if axis is not None]

    @property
    def _dropped(self) -> list[int]:
        return [axis for axis in range(self.rank) if axis not in self.axes]

    def of(self, array: np.ndarray) -> np.ndarray:
        return array.transpose(self._dropped + self._kept).reshape(self.shape(array.shape))

    def undone(self, viewed: np.ndarray) -> np.ndarray:
        """The inverse of `of`."""
        lengths = [n for n, axis in zip(viewed.shape, self.axes, strict=True) if axis is not None]
        return viewed.reshape([1] * len(self._dropped) + lengths).transpose(np.argsort(self._dropped + self._kept))

    def on_given_axes(self, plan: Plan, shape: Shape) -> Plan:
        if not self.moves:
            return plan
        axes = tuple(replace(along, axis=a) for along in plan.axes if (a := self.axes[along.axis]) is not None)
        return replace(plan, input_shape=shape, axes=axes)

    def code(self, source: str) -> str:
        """numpy code for the view of `source`."""
        kept = self._kept
        source += _index_code([":" if axis in kept else "0" for axis in range(self.rank)])
        if kept != sorted(kept):
            source += f".transpose({', '.join(str(sorted(kept).index(axis)) for axis in kept)})"
        return source + _index_code(["None" if axis is None else ":" for axis in self.axes])


def _index_code(index: list[str]) -> str:
    while index and index[-1] == ":":
        index.pop()
    return f"[{', '.join(index)}]" if index else ""


def view_for(order: Order, shape: Shape, spatial: tuple[int, ...]) -> AxisView | None:
    """The view that a framework of this order takes, if there is one."""
    others: list[int | None] = [axis for axis in range(len(shape)) if axis not in spatial]
    plane: list[int | None] = [*spatial]
    if order != "channels_first" and len(plane) == 1:
        plane.insert(0, None)
    if order == "image":
        others = [axis for axis in range(len(shape)) if axis not in spatial and shape[axis] > 1]
        return AxisView((*plane, *others), len(shape)) if len(plane) == 2 and len(others) <= 1 else None
    if len(others) > 2 or len(plane) > _MOST_SPATIAL_AXES[order]:
        return None
    batch, channels = [None, None, *others][-2:]
    return AxisView((batch, channels, *plane) if order == "channels_first" else (batch, *plane, channels), len(shape))
