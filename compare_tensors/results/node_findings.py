"""Why a node of a model gives other values than the other side."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from compare_tensors.results.changes import Change, SetAttribute
from compare_tensors.results.findings import Cause, Finding, Proof

if TYPE_CHECKING:
    from resize_impl.identification import ResizeFinding


@dataclass(frozen=True)
class Replayed(Proof):
    """The relative L2 error of the nodes, replayed as they are and with the cause."""

    before: float
    after: float


class NotReached(Proof):
    """The two sides hold different values, and the nodes give the same result with either on these inputs."""


class StopsAlike(Proof):
    """The other model cannot run these nodes, and with the cause neither can this one."""


class InnerNode(NamedTuple):
    position: int  # among the nodes of all the bodies of an If, Loop or Scan
    name: str


class Part(Enum):
    """What a node is for, where its operator does not say."""

    ATTENTION_SCALE = auto()
    ATTENTION_MASK = auto()
    EPSILON = auto()
    BIAS = auto()
    CENTRING = auto()


@dataclass(frozen=True)
class Edited(Finding):
    """With `change`, the model's node computes what the other side does. `replay.edits.applied` makes it."""

    role: str  # the other side's: "reference" or "candidate"
    tensor: str  # the node's first output, which unlike its name is unique
    change: Change
    stated: bool = False  # read from the other side, and not inferred
    inner: InnerNode | None = None
    part: Part | None = field(default=None, kw_only=True)
    equals: tuple["Edited", ...] = field(default=(), kw_only=True)  # they give the same values, and are as likely
    rivals: tuple["Edited", ...] = field(default=(), kw_only=True)  # they give the same values, but are less likely
    is_fused: bool = field(default=False, kw_only=True)  # it shows only at the end of the pattern that the node is in

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", self.change.cause)


class SameAsSkipped(Edited):
    """Values cannot tell a skipped node from one that was moved, or changed, to where it has no effect."""


@dataclass(frozen=True)
class BoundNotReached(Edited):
    """Any bound beyond the values fits as well as the fitted one."""

    reached: float = field(kw_only=True)
    is_upper: bool = field(kw_only=True)


@dataclass(frozen=True)
class FoldedWeights(Finding):
    """The other side has folded some nodes into weights, so the fault may have been in any of them."""

    cause = Cause.WEIGHTS
    edits: tuple[Edited, ...]  # the weights first
    as_if: SetAttribute | None = None  # had both models this attribute, the fold would be right


@dataclass(frozen=True)
class EquallyTransposed(Finding):
    """Another `transB` is also a transposed weight."""

    cause = Cause.WEIGHTS
    role: str
    weight: str


@dataclass(frozen=True)
class ExtraNodes(Finding):
    cause = Cause.OPERATOR
    role: str
    nodes: tuple[tuple[str, str], ...]  # the name and operator of each


@dataclass(frozen=True)
class ResizedOtherwise(Finding):
    role: str
    told: "ResizeFinding"
    same_as: str = ""  # the call of a framework that gives the other side's output

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", self.told.cause)


@dataclass(frozen=True)
class NodeOverflows(Finding):
    cause = Cause.OVERFLOW
    largest: float
    keep: tuple[str, ...] = ()  # the nodes that were seen to cure it by staying in float32


@dataclass(frozen=True)
class MaskOverflows(Finding):
    """Float16 makes minus infinity of a mask, and a row with nothing else has no softmax."""

    cause = Cause.OVERFLOW
    lowest: float
    softmax: str  # the node that makes NaN
    cure: float | None  # a mask value that was seen to give none


@dataclass(frozen=True)
class MaskSizes(Finding):
    """The two sides mask with other numbers, which matters in the rows that are fully masked."""

    cause = Cause.WEIGHTS
    role: str
    ours: float
    theirs: float


@dataclass(frozen=True)
class OnePassVariance(Finding):
    cause = Cause.ARITHMETIC
    role: str
    ratio: float  # the largest of a row's mean over its standard deviation


@dataclass(frozen=True)
class ExpOutOfRange(Finding):
    cause = Cause.OVERFLOW
    role: str
    is_underflow: bool


@dataclass(frozen=True)
class ApproximateKernel(Finding):
    cause = Cause.PRECISION
    role: str
    op_type: str
    largest: float  # error


class OnlyRounding(Finding):
    cause = Cause.ARITHMETIC


@dataclass(frozen=True)
class OtherInputs(Finding):
    cause = Cause.INPUTS
    name: str
