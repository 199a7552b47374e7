"""Why two runs differ. Each kind of finding is a frozen record; `report/findings` puts it into words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Cause(StrEnum):
    """The `cause` of a finding in the JSON."""

    # Between two tensors
    RESHAPED = "reshaped"
    AXIS_ORDER = "axis-order"
    REORDERED = "reordered"
    SHIFTED = "shifted"
    PACKED = "packed"
    AFFINE = "affine"
    ACTIVATION = "activation"
    PRECISION = "precision"
    OVERFLOW = "overflow"
    QUANTIZED = "quantized"
    ROUNDING = "rounding"
    WRONG_DTYPE = "wrong-dtype"
    UNWRITTEN = "unwritten"
    BORDER = "border"
    SLICE = "slice"
    RESIZED = "resized"
    # At a node
    ATTRIBUTE = "attribute"
    WEIGHTS = "weights"
    OPERATOR = "operator"
    INPUTS = "inputs"
    ARITHMETIC = "arithmetic"
    SPECIFICATION = "specification"
    # Of a whole run
    OPTIMIZER = "optimizer"
    DRIFT = "drift"


@dataclass(frozen=True)
class Proof:
    """What was tried, and how it came out."""


class _Named:
    cause: str  # each subclass sets its own, without an annotation, so that it is no field


@dataclass(frozen=True, kw_only=True)
class Finding(_Named):
    """A cause if it is verified, and otherwise a hint."""

    verified: bool = True
    proof: Proof | None = None


@dataclass(frozen=True)
class Worded(Finding):
    """A finding as it is shown. The resize engine, which knows nothing of reports, words its own."""

    cause: str
    summary: str  # one sentence
    params: Mapping[str, Any] = field(default_factory=dict)  # plain Python values
    evidence: str = ""  # "Undoing it takes the largest error from 2.6 to 2.4e-7."
    fix: str = ""  # the line of code or the flag that undoes it
