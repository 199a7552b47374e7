"""What trying a runtime on one node at a time found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from compare_tensors.results import Finding, Unchecked, Verdict

CaseVerdict = Literal["match", "differ", "unsupported", "crash"]


class Trait(StrEnum):
    """What is hard about a case's values."""

    PLAIN = "plain"
    TIES = "ties"
    OFFSET = "offset"
    EXPONENTS = "exponents"
    TINY = "tiny"
    WIDE_INTEGERS = "wide_integers"


class Symptom(StrEnum):
    SHAPE = "shape"
    NON_FINITE = "non-finite"
    IMPRECISE = "imprecise"
    VALUES = "values"


@dataclass(frozen=True)
class Departure:
    """From the specification, at the worst value of the first output that has one."""

    output: int
    symptom: Symptom
    shape_expected: tuple[int, ...]
    shape_actual: tuple[int, ...]
    mismatched: int = 0
    index: tuple[int, ...] = ()
    expected: Any = None
    actual: Any = None


@dataclass(frozen=True)
class CaseResult:
    name: str
    op_type: str
    verdict: CaseVerdict
    opset: int
    attributes: Mapping[str, Any]  # those away from their defaults; without tensors and bodies
    values: Trait
    nodes: tuple[str, ...] = ()  # those of the user's model that it stands for
    findings: tuple[Finding, ...] = ()
    departure: Departure | None = None
    reason: str = ""  # the runtime's, if it gave no outputs


@dataclass(frozen=True)
class Conformance:
    runtime: str
    version: str
    options: Mapping[str, Any]
    precision: str  # at which the cases were judged
    model: str | None
    cases: tuple[CaseResult, ...]
    left_out: tuple[Unchecked, ...] = ()  # cases that say nothing about a runtime
    unchecked: tuple[Unchecked, ...] = ()  # nodes of the model that no case stands for
    notes: tuple[str, ...] = ()
    is_precision_found: bool = field(default=False, repr=False)  # and not stated

    @property
    def verdict(self) -> Verdict:
        verdicts = {case.verdict for case in self.cases}
        if "differ" in verdicts:
            return "differ"
        return "match" if verdicts == {"match"} and not self.unchecked else "incomplete"
