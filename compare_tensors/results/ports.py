"""What following a port found: a module or function against another, or against a dump."""

from dataclasses import dataclass
from enum import StrEnum

from compare_tensors.results.findings import Cause, Finding
from compare_tensors.results.graph import Culprit, SourceLine


class Slip(StrEnum):
    """The `slip` among a finding's `params`."""

    ROTARY_LAYOUT = "rotary-layout"
    ROTARY_BASE = "rotary-base"
    ROTARY_OFFSET = "rotary-offset"
    HEAD_GROUPS = "head-groups"
    ATTENTION_SCALE = "attention-scale"
    MASK = "mask"
    EPSILON = "epsilon"
    GAIN = "norm-gain"
    NORM = "norm"
    SWAP = "swap"
    ACTIVATION = "activation"
    WEIGHT_LAYOUT = "weight-layout"
    WEIGHT = "weight"
    BIAS = "bias"
    POOLING = "pooling"
    FIRST_TOKEN = "first-token"
    CONSTANT = "constant"
    LEFT_OUT = "left-out"
    TIE = "tie"


_CAUSES = {
    **dict.fromkeys((Slip.GAIN, Slip.WEIGHT_LAYOUT, Slip.WEIGHT, Slip.BIAS), Cause.WEIGHTS),
    **dict.fromkeys((Slip.NORM, Slip.SWAP, Slip.ACTIVATION, Slip.POOLING, Slip.LEFT_OUT), Cause.OPERATOR),
    Slip.FIRST_TOKEN: Cause.INPUTS,
    Slip.TIE: Cause.ARITHMETIC,
}


@dataclass(frozen=True, kw_only=True)
class Slipped(Finding):
    """One side computes `expected`. Made to compute `found` instead, it gives the other side's values."""

    slip: Slip
    expected: str | float = ""
    found: str | float = ""
    subject: str = ""  # the weight, step or tensor that it is about
    role: str = "candidate"  # of the side that computes `found`
    before: float = 0.0  # relative L2
    after: float = 0.0
    is_rival: bool = False  # it does as well as the finding before it, and is not needed together with it

    @property
    def cause(self) -> str:  # type: ignore[override]
        return _CAUSES.get(self.slip, Cause.ATTRIBUTE)


@dataclass(frozen=True, kw_only=True)
class PortCulprit(Culprit):
    """`source` is in the candidate if that is a module, and otherwise in the reference."""

    reference_source: SourceLine | None = None  # if both sides are modules
    backward: bool = False
