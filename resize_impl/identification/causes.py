"""The ways in which a runtime departs from a stated resize, as data. `wording.findings` puts them into words."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ..plan import Plan, Rounding, Shape

ChannelSide = Literal["first", "last"]


class ResizeCause(StrEnum):
    """Its value is the name in reports."""

    COORDINATE_MODE = "coordinate-mode"
    KERNEL = "kernel"
    NEAREST_RULE = "nearest-rule"
    ANTIALIAS = "antialias"
    SCALE_FROM_SIZES = "scale-from-sizes"
    SIZE_ROUNDING = "size-rounding"
    INVERTED_SCALE = "inverted-scale"
    WRONG_LAYOUT = "wrong-layout"
    ROUNDING = "rounding"


@dataclass(frozen=True)
class PlanChanged:
    """Another step, grid or kernel. The two plans differ by that alone."""

    cause: ResizeCause
    actual: Plan
    expected: Plan


@dataclass(frozen=True)
class LengthOffByOne:
    cause = ResizeCause.SIZE_ROUNDING
    actual: Plan
    expected: Shape


@dataclass(frozen=True)
class LengthsDivided:
    """By the scales, where they should be multiplied."""

    cause = ResizeCause.INVERTED_SCALE
    actual: Shape
    expected: Shape


@dataclass(frozen=True)
class WrongAxes:
    cause = ResizeCause.WRONG_LAYOUT
    operand: Literal["scales", "sizes"]
    actual_axes: tuple[int, ...]
    expected_axes: tuple[int, ...]
    actual: Shape
    expected: Shape


@dataclass(frozen=True)
class ChannelsMoved:
    """The output has its channels on this side, and the input on the other."""

    cause = ResizeCause.WRONG_LAYOUT
    side: ChannelSide
    actual: Shape
    expected: Shape


@dataclass(frozen=True)
class ChannelsMisread:
    """Both buffers were taken to have their channels on this side."""

    cause = ResizeCause.WRONG_LAYOUT
    side: ChannelSide


@dataclass(frozen=True)
class AxisNotCopied:
    """An axis that keeps its length was resampled, where `runtime` copies it."""

    cause = ResizeCause.SCALE_FROM_SIZES
    axis: int
    scale: float
    runtime: str


@dataclass(frozen=True)
class MovedTie:
    """The first of `count` outputs, among the `length` of an axis, that take another pixel."""

    axis: int
    index: int
    coordinate: float
    actual: int
    expected: int
    count: int
    length: int


@dataclass(frozen=True)
class TiesMoved:
    """Float rounding decided nearest's ties the other way."""

    cause = ResizeCause.NEAREST_RULE
    example: MovedTie | None


@dataclass(frozen=True)
class SumsRounded:
    """The sums became integers in another way."""

    cause = ResizeCause.ROUNDING
    actual: Rounding | Literal["other_ties", "fixed_point", "each_pass"]
    expected: Rounding


Departure = (
    PlanChanged
    | LengthOffByOne
    | LengthsDivided
    | WrongAxes
    | ChannelsMoved
    | ChannelsMisread
    | AxisNotCopied
    | TiesMoved
    | SumsRounded
)
