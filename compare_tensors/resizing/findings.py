"""What the jobs find beside a resize's departures, as data, and the one place where any of it becomes a Worded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum

from compare_tensors.results.findings import Worded
from resize_impl.identification import ResizeCause, ResizeFinding


class JobCause(StrEnum):
    """Its value is the name in reports."""

    DEPARTS = "onnxruntime-departs"
    REFUSES = "onnxruntime-refuses"
    NOT_CONSTANT = "not-constant"
    UNEXPLAINED = "unexplained"
    UNKNOWN_DIFFERENCE = "unknown-difference"


class Quirk(StrEnum):
    """A known way in which onnxruntime leaves the specification. Its value is the label in reports."""

    REFUSED = "refused"
    FLOAT32_LENGTH = "float32 length"
    FLOAT32_TIE = "float32 tie"
    FLOAT32_ROI_EDGE = "float32 roi edge"
    TRUNCATES = "truncates integers"
    ROUNDS_EACH_PASS = "rounds each pass"
    COPIES_AXIS = "copies an unchanged length"
    NEGATIVE_AXES = "negative axes"
    INT8_FILTERS = "int8 filters"
    NHWC_EXTRAPOLATION = "NHWC extrapolation"


@dataclass(frozen=True)
class Hazard:
    """Something on which two runtimes disagree. Of the fields after `fix`, those that are set are its parameters."""

    cause: ResizeCause | JobCause
    summary: str
    fix: str = ""
    quirk: Quirk | None = None
    axis: int | None = None
    axes: tuple[int, ...] | None = None
    share: float | None = None  # of the outputs
    opset: int | None = None
    mode: str | None = None
    dtype: str | None = None
    operands: tuple[str, ...] | None = None

    def finding(self, opening: str = "", **params: object) -> Worded:
        for field in fields(self):
            if field.default is None and (value := getattr(self, field.name)) is not None:
                params[field.name] = value.value if isinstance(value, Quirk) else value
        return finding(self.cause, opening + self.summary, params, self.fix)


def finding(cause: str, summary: str, params: Mapping[str, object], fix: str = "") -> Worded:
    is_verified = cause not in (JobCause.UNEXPLAINED, JobCause.UNKNOWN_DIFFERENCE)
    return Worded(str(cause), summary, params, fix=fix, verified=is_verified)


def as_findings(departures: Iterable[ResizeFinding]) -> tuple[Worded, ...]:
    return tuple(finding(one.cause, sentence(one.summary), one.params) for one in departures)


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
