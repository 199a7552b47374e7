"""Which axes are spatial, and how to move them to where a framework wants them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..plan import Plan

Shape = tuple[int, ...]
Order = Literal["channels_first", "channels_last", "image"]

_NAMES = {1: ("W",), 2: ("HW",), 3: ("NCW", "CHW", "HWC", "DHW"), 4: ("NCHW", "NHWC", "CDHW"), 5: ("NCDHW", "NDHWC")}
MOST_COLOURS = 4


@dataclass(frozen=True)
class Layout:
    name: str
    spatial: tuple[int, ...]


def colour_swaps(count: int) -> dict[str, list[int]]:
    """The other orders that this many colours come in, by name. Each is its own inverse."""
    swaps = {3: {"RGB and BGR": [2, 1, 0]}, 4: {"RGBA and BGRA": [2, 1, 0, 3], "RGBA and ABGR": [3, 2, 1, 0]}}
    return swaps.get(count, {})


def changed_axes(shape: Shape, output_shape: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, (n, m) in enumerate(zip(shape, output_shape, strict=True)) if n != m)


def spatial_axes(name: str) -> tuple[int, ...]:
    return tuple(axis for axis, letter in enumerate(name) if letter in "DHW")


def find_layout(shape: Shape, output_shape: Shape) -> Layout:
    """The likeliest usual layout whose spatial axes hold all that changed."""
    changed = changed_axes(shape, output_shape)
    fitting = [name for name in _NAMES.get(len(shape), ()) if set(changed) <= set(spatial_axes(name))]
    if len(shape) == 3 and shape[0] > 1 and shape[0] in (3, 4) and shape[1] > MOST_COLOURS:
        fitting = [name for name in fitting if name != "NCW"]
    ends_in_colours = len(shape) > 2 and shape[-1] <= MOST_COLOURS < shape[1]
    name = min(fitting, key=lambda name: ends_in_colours and not name.endswith("C"), default="")
    return Layout(name, spatial_axes(name) or changed or tuple(range(len(shape))))


@dataclass(frozen=True)
class View:
    """The same values with axes moved, and axes of length one added (None) or dropped."""

    axes: tuple[int | None, ...]
    rank: int

    @classmethod
    def as_given(cls, rank: int) -> "View":
        return cls(tuple(range(rank)), rank)

    @property
    def moves(self) -> bool:
        return self.axes != tuple(range(self.rank))

    def shape(self, shape: Shape) -> Shape:
        return tuple(1 if axis is None else shape[axis] for axis in self.axes)

    def of(self, array: np.ndarray) -> np.ndarray:
        kept = [axis for axis in self.axes if axis is not None]
        dropped = [axis for axis in range(self.rank) if axis not in kept]
        return array.transpose(dropped + kept).reshape(self.shape(array.shape))

    def undone(self, viewed: np.ndarray) -> np.ndarray:
        """The inverse of `of`."""
        kept = [axis for axis in self.axes if axis is not None]
        dropped = [axis for axis in range(self.rank) if axis not in kept]
        lengths = [n for n, axis in zip(viewed.shape, self.axes, strict=True) if axis is not None]
        return viewed.reshape([1] * len(dropped) + lengths).transpose(np.argsort(dropped + kept))

    def on_given_axes(self, plan: Plan, shape: Shape) -> Plan:
        if not self.moves:
            return plan
        axes = tuple(replace(along, axis=a) for along in plan.axes if (a := self.axes[along.axis]) is not None)
        return replace(plan, input_shape=shape, axes=axes)

    def code(self, source: str) -> str:
        """numpy code for the view of `source`."""
        kept = [axis for axis in self.axes if axis is not None]
        if len(kept) < self.rank:
            index = [":" if axis in kept else "0" for axis in range(self.rank)]
            while index[-1] == ":":
                index.pop()
            source += f"[{', '.join(index)}]"
        if kept != sorted(kept):
            source += f".transpose({', '.join(str(sorted(kept).index(axis)) for axis in kept)})"
        if None in self.axes:
            index = ["None" if axis is None else ":" for axis in self.axes]
            while index[-1] == ":":
                index.pop()
            source += f"[{', '.join(index)}]"
        return source


def view_for(order: Order, shape: Shape, spatial: tuple[int, ...]) -> View | None:
    """The view that a framework of this order takes, if there is one."""
    others: list[int | None] = [axis for axis in range(len(shape)) if axis not in spatial]
    plane: list[int | None] = [*spatial]
    if order != "channels_first" and len(plane) == 1:
        plane.insert(0, None)
    if order == "image":
        others = [axis for axis in range(len(shape)) if axis not in spatial and shape[axis] > 1]
        return View((*plane, *others), len(shape)) if len(plane) == 2 and len(others) <= 1 else None
    if len(others) > 2 or len(plane) > (3 if order == "channels_first" else 2):
        return None
    batch, channels = [None, None, *others][-2:]
    return View((batch, channels, *plane) if order == "channels_first" else (batch, *plane, channels), len(shape))
