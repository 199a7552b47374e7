"""The ways in which the other side may have run a node differently. `replay/edits.py` carries them out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import ClassVar

import numpy as np

from compare_tensors.results.findings import Cause

Plain = int | float | str | list | np.ndarray | None


@dataclass(frozen=True, eq=False)
class Steps:
    """ONNX nodes that stand in for one node. They call its inputs "0", "1" and so on; `reads` continue the count."""

    nodes: tuple[bytes, ...]  # serialised; the last makes the result
    constants: Mapping[str, np.ndarray]
    reads: tuple[str, ...] = ()  # other tensors of the model


@dataclass(frozen=True, eq=False)
class Change:
    """A field that is left out of the repr belongs to one node, and says nothing about the kind of slip."""

    cause: ClassVar[Cause]
    name: str  # the attribute, operator or input that is changed
    steps: Steps | None = field(default=None, kw_only=True, repr=False)  # if the node itself cannot be made to do it

    @property
    def kind(self) -> str:
        """Equal for the same slip at two nodes."""
        return repr(self)

    @property
    def number(self) -> float | None:
        """The real number that it sets, if that is what it does."""
        return self.theirs if isinstance(self, Setting) and isinstance(self.theirs, float) else None


@dataclass(frozen=True, eq=False)
class Setting(Change):
    """On its own, one that the node has no place for: the kind of GELU, at the Erf inside one."""

    cause = Cause.ATTRIBUTE
    ours: Plain
    theirs: Plain
    allowed: tuple[float, float] | None = field(default=None, kw_only=True, repr=False)  # what fits, if it was fitted


@dataclass(frozen=True, eq=False)
class SetAttribute(Setting):
    also: Mapping[str, Plain] = field(default_factory=dict)  # attributes that go with it; None takes one away


class IgnoreAttribute(SetAttribute):
    """`theirs` is its default, or None if it has none."""


@dataclass(frozen=True, eq=False)
class SetOperand(Setting):
    """A setting that the node takes as an input, such as a reduction's axes."""

    position: int = field(repr=False)
    values: np.ndarray = field(repr=False)


@dataclass(frozen=True, eq=False)
class SetConstant(SetOperand):
    """A weight of a few values."""

    cause = Cause.WEIGHTS
    name: str = field(repr=False)


@dataclass(frozen=True, eq=False)
class WeightChange(Change):
    cause = Cause.WEIGHTS
    name: str = field(repr=False)
    position: int = field(repr=False)  # among the node's inputs


class WeightLayout(Enum):
    TRANSPOSED = auto()
    FIRST_AXES_SWAPPED = auto()
    LAST_AXES_SWAPPED = auto()
    CHANNELS_LAST = auto()
    KERNEL_FIRST = auto()
    KERNEL_FLIPPED = auto()
    CHANNELS_REVERSED = auto()


@dataclass(frozen=True, eq=False)
class RearrangeWeight(WeightChange):
    layout: WeightLayout
    is_inverse: bool = False  # the buffer is read as if it had that layout


@dataclass(frozen=True, eq=False)
class ReorderGates(WeightChange):
    ours: str  # a letter for each gate
    theirs: str
    weights: Mapping[int, str] = field(repr=False)  # all that are reordered, by position


@dataclass(frozen=True, eq=False)
class OffsetWeight(WeightChange):
    """A norm's gain, which some models store less one."""

    offset: int


@dataclass(frozen=True, eq=False)
class SiblingWeights(WeightChange):
    """Those of another node that reads the same tensor."""

    sibling: str = field(repr=False)
    values: Mapping[int, np.ndarray] = field(repr=False)  # by position
    pair: tuple[int, int, int]  # the places of the two among such nodes, and how many there are
    is_gated: bool  # the two are the gate and the up projection of an MLP


class BiasSlip(Enum):
    LEFT_OUT = auto()
    RECURRENT_HALF_LEFT_OUT = auto()
    ONE_ADDED_TO_FORGET_GATE = auto()


@dataclass(frozen=True, eq=False)
class ChangeBias(WeightChange):
    slip: BiasSlip
    gates: str = ""


@dataclass(frozen=True, eq=False)
class ReplaceWeight(WeightChange):
    values: np.ndarray = field(repr=False)
    changed: int = field(default=0, repr=False)  # values
    error: float = field(default=0.0, repr=False)  # relative L2
    old_shape: tuple[int, ...] | None = None  # if it is another
    same_as: RearrangeWeight | ReorderGates | OffsetWeight | None = None
    rows: range | None = field(default=None, repr=False)  # of a table, if these few hold all that is changed
    scaled: tuple[str, float] | None = None  # the scale of a quantised weight, and the factor by which it is off


@dataclass(frozen=True, eq=False)
class AddWeight(WeightChange):
    values: np.ndarray = field(repr=False)
    is_appended: bool = False  # after the last input, and not in the place of an omitted one


class DropWeight(WeightChange):
    pass


@dataclass(frozen=True, eq=False)
class ReplaceBodyWeights(Change):
    cause = Cause.WEIGHTS
    name: str = field(repr=False)
    values: Mapping[int, np.ndarray] = field(repr=False)  # by position among the initializers of all its bodies


@dataclass(frozen=True, eq=False)
class ReplaceOperator(Change):
    cause = Cause.OPERATOR
    theirs: str
    kept: frozenset[str] = field(default=frozenset(), repr=False)  # attributes
    added: tuple[bytes, ...] = field(default=(), repr=False)  # serialised AttributeProtos


@dataclass(frozen=True, eq=False)
class RunOtherNode(Change):
    """The other model's node runs in its place, with that model's weights and opset."""

    cause = Cause.OPERATOR
    theirs: str
    node: str = field(repr=False)
    opsets: tuple[int | None, int | None] | None = None  # ours and theirs, if nothing else differs


class SkipNode(Change):
    cause = Cause.OPERATOR


class Formula(Enum):
    QUICK_GELU = auto()
    SILU = auto()
    RELU6 = auto()
    HALVES_AWAY_FROM_ZERO = auto()
    HALVES_UP = auto()
    FLAT_SOFTMAX = auto()
    FLOOR_DIVISION = auto()
    UNCENTRED = auto()
    UNBIASED_VARIANCE = auto()
    EPSILON_OUTSIDE = auto()
    CENTRED = auto()
    SINGLE_AXIS_SOFTMAX = auto()
    ZERO_OVER_ZERO = auto()
    FLOOR_REMAINDER = auto()
    POWER_BY_LOG = auto()
    POWER_OF_MAGNITUDE = auto()
    KERAS_HARD_SIGMOID = auto()
    UNSCALED_CELU = auto()
    LP_MEAN = auto()
    SIGN_OF_ZERO = auto()
    # Indices
    NEGATIVE_CLAMPED = auto()
    NEGATIVE_GIVES_ZERO = auto()
    SYMMETRIC_PAD = auto()
    # Pools
    WHOLE_KERNEL_DIVISOR = auto()
    PAD_NOT_COUNTED = auto()
    PAD_NOT_COMPARED = auto()
    PADS_WITH_ZEROS = auto()
    # Scatter
    SCATTER_ADDS = auto()
    SCATTER_MULTIPLIES = auto()
    SCATTER_KEEPS_LARGEST = auto()
    SCATTER_KEEPS_SMALLEST = auto()
    # Numbers that are too narrow
    PLAIN_EXP = auto()
    LOG_OF_SOFTMAX = auto()
    INT32_WRAPS = auto()
    INT32_SATURATES = auto()
    INTEGERS_AS_FLOATS = auto()
    CAST_SATURATES = auto()
    INT16_PAIRS = auto()
    QUANTIZER_WRAPS = auto()
    HALF_SUM = auto()
    # Attention
    MASKED_ROWS_ZERO = auto()
    MASKED_ROWS_NAN = auto()
    MASKED_ROWS_UNIFORM = auto()
    CAUSAL = auto()
    MASK_LATER = auto()
    MASK_EARLIER = auto()
    MASK_TRANSPOSED = auto()
    MASK_INVERTED = auto()
    HEADS_TILED = auto()
    HEADS_REPEATED = auto()
    ROTARY_INTERLEAVED = auto()
    ROTARY_HALVES = auto()
    ROTARY_BACKWARDS = auto()
    ROTARY_LEFT_OUT = auto()
    GATE_AND_UP = auto()


@dataclass(frozen=True, eq=False)
class UseFormula(Change):
    cause = Cause.OPERATOR
    formula: Formula


class Overflow(UseFormula):
    cause = Cause.OVERFLOW


@dataclass(frozen=True, eq=False)
class RoundInCast(Change):
    cause = Cause.ROUNDING
    is_down: bool  # or else to the nearest


class InvertScale(Change):
    cause = Cause.RESIZED


@dataclass(frozen=True, eq=False)
class Rewire(Change):
    cause = Cause.INPUTS
    ours: Mapping[int, str]  # tensors, by position
    theirs: Mapping[int, str]
    values: Mapping[int, np.ndarray] = field(repr=False)  # of theirs


@dataclass(frozen=True, eq=False)
class ReverseInputs(Change):
    cause = Cause.INPUTS
    first: int


@dataclass(frozen=True, eq=False)
class IgnoreInput(Change):
    """An optional one."""

    cause = Cause.INPUTS
    name: str = field(repr=False)
    position: int
    op_type: str


class SwapBranches(Change):
    cause = Cause.INPUTS
