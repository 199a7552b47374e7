"""What the default verdict found in an error. docs/tolerances.md has the rule."""

from dataclasses import dataclass, field
from enum import StrEnum


class Form(StrEnum):
    """What is measured of an error. Where several are too large, the first of these is named."""

    WHOLE_NUMBERS = "whole-numbers"
    GAIN = "gain"
    OFFSET = "offset"
    SLICE = "slice"
    VALUE = "value"
    SMALL_SLICE = "small-slice"
    SMALL_VALUE = "small-value"
    SMALL_GAIN = "gain-of-small-values"
    GAINS = "gain-by-slice"
    OFFSETS = "offset-by-slice"
    CURVE = "function-of-value"
    PRODUCT = "outer-product"
    SPREAD = "rivals-spread"
    SIZE = "size"
    BULK = "most-slices"
    JUMP = "jump"


@dataclass(frozen=True)
class Structure:
    form: Form
    amount: float  # as a share of `size`; a gain and an offset have their sign
    size: float  # of the values that it affects
    scatter: float = 0.0  # the error around it, as a share of `size`
    axis: int | None = None
    indices: range | None = None  # on that axis
    slices: int = 1  # how many within those stand out
    is_most_of_error: bool = field(default=True, repr=False)
    # How far the values lie from zero, in spreads. Values that huddle far from it share one draw of noise.
    huddling: float = field(default=1.0, repr=False)


class Yardstick(StrEnum):
    """What an error was held against."""

    KERNEL = "kernel"  # the rounding of one computation
    NETWORK = "drift"  # that of many in a row
    ORDER = "order"  # the error of the tensors before it
    BASELINE = "baseline"
    COPY = "copy"  # one rounding
    BLOCK = "block"  # a quantised block's step


@dataclass(frozen=True)
class Noise:
    precision: str
    yardstick: Yardstick
    level: float  # the relative L2 error, without masks and what storing explains
    allowed: float  # the level that the yardstick explains
    steps: float  # the level, in roundings
    structure: Structure | None = None  # why it is no match
    explained: float = 0.0  # how much of that structure the yardstick explains
    excess: float = 0.0  # the most times that any structure exceeds its limit


class Measure(StrEnum):
    COSINE = "min_cosine"
    RELATIVE_L2 = "max_relative_l2"
    KL = "max_kl"


@dataclass(frozen=True)
class Budget:
    measure: Measure
    limit: float
    value: float
    holds: bool
