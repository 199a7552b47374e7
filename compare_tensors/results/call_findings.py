"""Why an export departs from its torch module."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from compare_tensors.results.findings import Cause, Finding, Proof

if TYPE_CHECKING:
    from resize_impl.identification import ResizeFinding


class ExportCause(StrEnum):
    """The `cause` of a finding in the JSON."""

    EXPORT = "export"
    SCALE_FROM_SIZES = "scale-from-sizes"
    TRAINING_MODE = "training-mode"
    FAST_PATH = "fast-path"
    BAKED_BRANCH = "baked-branch"
    BAKED_VALUE = "baked-value"
    BAKED_SIZE = "baked-size"


@dataclass(frozen=True)
class Rerun(Proof):
    """The relative L2 between the export and torch's calls, as they are and with the cause."""

    before: float
    after: float
    in_onnx: bool = False  # the other way round: the node was given torch's weights


@dataclass(frozen=True)
class Rescale:
    """A plain average pool, multiplied, in place of divisor_override."""

    area: int
    divisor: int
    counts_padding: bool  # as the call is written


@dataclass(frozen=True)
class OtherInterpolate:
    keywords: Mapping[str, object]
    moved: float  # the relative L2 by which torch's own values change


@dataclass(frozen=True)
class GatherPixels:
    """index_select in place of a nearest resize."""


@dataclass(frozen=True)
class OtherResizeNode:
    attributes: Mapping[str, object]


Cure = Rescale | OtherInterpolate | GatherPixels | OtherResizeNode


@dataclass(frozen=True)
class InExport(Finding):
    """A finding whose own fix gives way to `cures`: the numpy that undoes a difference does not mend an export."""

    finding: Finding
    cures: tuple[Cure, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", self.finding.cause)
        object.__setattr__(self, "verified", self.finding.verified)


class NotExported(Finding):
    cause = ExportCause.EXPORT


@dataclass(frozen=True)
class LostArgument(Finding):
    cause = Cause.ATTRIBUTE
    name: str
    written: object
    exported: object
    torch_is_reference: bool


@dataclass(frozen=True)
class LostCalls(Finding):
    cause = Cause.OPERATOR
    operator: str  # of the last
    calls: str  # as they are written
    are_several: bool


@dataclass(frozen=True)
class Parted(Finding):
    """The first token at which a decoder's logits differ from its export's."""

    cause = "decoding"
    step: int  # 0 is the prefill
    is_padded: bool
    row: int
    position: int
    token: int
    reference_choice: int  # the likeliest next token
    candidate_choice: int


@dataclass(frozen=True)
class SurplusCalls(Finding):
    """Torch makes more calls than the model has nodes."""

    cause = Cause.OPERATOR
    calls: str


@dataclass(frozen=True)
class OtherCheckpoint(Finding):
    cause = Cause.WEIGHTS
    names: tuple[str, ...]


class StepFromSizes(Finding):
    cause = ExportCause.SCALE_FROM_SIZES


@dataclass(frozen=True)
class ResizedInTorch(Finding):
    told: "ResizeFinding"

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", self.told.cause)


class ExportedInTraining(Finding):
    cause = ExportCause.TRAINING_MODE


class LeftInTraining(Finding):
    cause = ExportCause.TRAINING_MODE


class FastPath(Finding):
    cause = ExportCause.FAST_PATH


@dataclass(frozen=True)
class BakedRead(Finding):
    """Python read a tensor's values, and the export kept the result that it got then."""

    read: object
    exported: object

    def __post_init__(self) -> None:
        is_branch = isinstance(self.exported, bool)
        object.__setattr__(self, "cause", ExportCause.BAKED_BRANCH if is_branch else ExportCause.BAKED_VALUE)


@dataclass(frozen=True)
class SuspectedRead(Finding):
    cause = ExportCause.BAKED_VALUE
    place: str


@dataclass(frozen=True)
class BakedSize(Finding):
    """On its own, a suspicion: the nodes are right for some sizes of the inputs, and not for others."""

    cause = ExportCause.BAKED_SIZE
    wrong: str
    right: str


@dataclass(frozen=True)
class BakedLength(BakedSize):
    axis: int
    length: int
    needed: int


@dataclass(frozen=True)
class CannotRun(BakedSize):
    """`right` is empty if no other sizes show that it can."""

    reason: str  # onnxruntime's


@dataclass(frozen=True)
class FixedInput(Finding):
    cause = ExportCause.BAKED_SIZE
    name: str
    declared: str
    shape: tuple[int, ...]
