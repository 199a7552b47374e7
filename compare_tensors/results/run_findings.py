"""Causes that belong to a whole run, or to the runtime that replays it, and not to one node of the model."""

from dataclasses import dataclass
from enum import StrEnum

from compare_tensors.results.findings import Cause, Finding


class Scope(StrEnum):
    """What a run keeps in a narrow type."""

    WEIGHTS = "weights"  # of its products
    ACTIVATIONS = "activations"  # as its products read them
    PRODUCTS = "products"  # both factors; the sums and all else stay wide
    ALL = "all"  # every weight and tensor


@dataclass(frozen=True)
class NarrowArithmetic(Finding):
    """One side computes in a narrower type than it stores."""

    cause = Cause.PRECISION
    role: str
    precision: str  # the value of --precision that accepts it
    scope: Scope
    rival: str = ""  # another precision that rounds these values the same way
    tensor: str = ""  # where the same rounding gave the same error; none if the values themselves fit the type
    before: float = 0.0  # relative L2 there
    after: float = 0.0  # and with that rounding
    truncates: bool = False
    explains_outputs: bool = False  # at that precision they pass, and no node is at fault


@dataclass(frozen=True)
class InputMisread(Finding):
    """The other side was fed an input with its axes, or its channels, in another order."""

    cause = Cause.INPUTS
    role: str
    name: str
    slips: "tuple[InputSlip, ...]"
    before: float
    after: float


class InputSlip(StrEnum):
    CHANNELS_LAST = "channels-last"  # its memory was NHWC, and was read as NCHW
    CHANNELS_FIRST = "channels-first"
    COLUMN_MAJOR = "column-major"
    TRANSPOSED = "transposed"  # in its last two axes
    REVERSED_CHANNELS = "reversed-channels"


@dataclass(frozen=True)
class OptimizerChanges(Finding):
    """A model gives other outputs once it is optimised than its own nodes give one at a time."""

    cause = Cause.OPTIMIZER
    label: str
    level: str
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class OptimizerBreaks(Finding):
    """A model runs as it is, and fails once it is optimised."""

    cause = Cause.OPTIMIZER
    label: str
    level: str
    reason: str


@dataclass(frozen=True)
class Drift(Finding):
    """No node adds more than rounding, and random errors of the same sizes move the output as far."""

    cause = Cause.DRIFT
    output: str
    error: float  # relative L2
    simulated: float
    has_steps: bool = True  # else one node amplifies its own rounding


@dataclass(frozen=True)
class ReplayIsWrong(Finding):
    """At this node the other side agrees with the specification, in float64, and the runtime that replays does not."""

    cause = Cause.SPECIFICATION
    runtime: str
    role: str  # the other side's
    ours: float  # relative L2 from the exact result
    theirs: float
