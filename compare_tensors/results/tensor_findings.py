"""The causes that two tensors show by themselves. `side` is the side that has the fault; axes are the reference's."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from compare_tensors.core.tensor import Shape
from compare_tensors.results.findings import Cause, Finding, Proof

if TYPE_CHECKING:
    from resize_impl.identification.records import Match

Role = Literal["reference", "candidate"]
Manner = Literal["nearest", "truncated", "down", "up", "noisy"]  # of rounding; "noisy" is nearest, after some drift
Margins = tuple[tuple[int, int], ...]  # how many entries are cut from the start and from the end of each axis
Padding = Literal["constant", "values"] | None  # what it holds, if there is any
OverflowKind = Literal["non-finite", "saturates", "wraps"]
ActivationName = Literal["relu", "sigmoid", "tanh", "softmax", "log-softmax", "l2-norm"]
Statistic = Literal["mean and std", "mean", "std"]
LineForm = Literal["scale", "offset", "both"]


def opposite(role: Role) -> Role:
    return "candidate" if role == "reference" else "reference"


@dataclass(frozen=True)
class Passes(Proof):
    """The ordinary comparison passes once this finding and those before it are accounted for."""

    steps: int
    before: float | None  # the largest error; None if the shapes differed or it was not finite
    after: float
    is_undone: bool  # or else some step was done to the side that lacked it
    is_of_all: bool = True  # or else of all but the values that a later finding sets aside


@dataclass(frozen=True)
class WithinAStep(Proof):
    """Each value is within what the activation makes of one step of a format."""


@dataclass(frozen=True)
class Reduces(Proof):
    """This finding and those before it remove much of the error, but are not proved."""

    steps: int


@dataclass(frozen=True, kw_only=True)
class CoarserRun(Finding):
    """The verdict's hint: the pair would pass at this precision."""

    cause = Cause.PRECISION
    precision: str
    is_drift: bool  # of a deep network, and not the error of one kernel
    steps: float  # the error, in that precision's unit


@dataclass(frozen=True, kw_only=True)
class OtherSum(Finding):
    """The values that a printout shows agree, but its sum of all values does not."""

    cause = "sum"
    reference: float
    candidate: float
    allowed: float


@dataclass(frozen=True, kw_only=True)
class TooFewDigits(Finding):
    """Rounding the text took so much that a fault could have gone with it."""

    cause = "digits"
    decimals: int
    size: float  # the RMS of the values
    may_be_exact: bool = False  # the text is too short to show whether it was rounded at all


@dataclass(frozen=True, kw_only=True)
class TensorFinding(Finding):
    explained: float | None = None  # a hint's share of the squared error
    passes_as: CoarserRun | None = None  # of a hint: the verdict's own, whose flags are known to pass
    once_padded: "CutShort | None" = None  # the short buffer that has to be filled up before it can be undone


@dataclass(frozen=True)
class Reshaped(TensorFinding):
    cause = Cause.RESHAPED
    shape: Shape
    given: Shape
    is_batch_axis: bool = False  # that alone differs, of an image that was also resized


@dataclass(frozen=True)
class CandidateTransposed(TensorFinding):
    """The candidate holds reference.transpose(axes), which has the shape `stored`."""

    cause = Cause.AXIS_ORDER
    axes: Shape
    stored: Shape
    given: Shape
    flag: Shape  # the --transpose that undoes it, together with any that was given


@dataclass(frozen=True)
class ReferenceTransposed(TensorFinding):
    """The reference holds candidate.transpose(axes), which has the shape `stored`."""

    cause = Cause.AXIS_ORDER
    axes: Shape
    stored: Shape
    given: Shape
    undone_on: Role


@dataclass(frozen=True)
class ChannelsTransposed(TensorFinding):
    """Of an image that was also resized: candidate.transpose(order).reshape(shape) has them in place."""

    cause = Cause.AXIS_ORDER
    order: Shape
    shape: Shape
    are_last: bool


@dataclass(frozen=True)
class Flipped(TensorFinding):
    cause = Cause.REORDERED
    axes: Shape
    length: int  # of the first of them
    undone_on: Role
    turn: Literal["clockwise", "anticlockwise"] | None = None  # of the candidate, with the transpose before it


@dataclass(frozen=True)
class Interleaved(TensorFinding):
    cause = Cause.REORDERED
    axis: int
    length: int
    groups: int


@dataclass(frozen=True)
class Permuted(TensorFinding):
    cause = Cause.REORDERED
    axis: int
    order: tuple[int, ...]  # where the candidate holds each of the reference's entries


@dataclass(frozen=True)
class SortedAlong(TensorFinding):
    cause = Cause.REORDERED
    side: Role
    axis: int
    descending: bool


@dataclass(frozen=True)
class SameValues(TensorFinding):
    cause = Cause.REORDERED


@dataclass(frozen=True)
class Shifted(TensorFinding):
    cause = Cause.SHIFTED
    offsets: Shape  # where the reference's first value lies in the candidate
    overlap: tuple[Margins, Margins] | None  # in the reference and in the candidate; None if it wraps around
    is_cropped: bool = False
    is_flat: bool = False  # in memory, whatever the axes


@dataclass(frozen=True)
class Packed(TensorFinding):
    """This side holds values of the shape `shape` in an array of the shape `stored`."""

    cause = Cause.PACKED
    side: Role
    shape: Shape
    stored: Shape
    padding: Padding


@dataclass(frozen=True)
class InBlocks(Packed):
    axis: int
    order: Shape  # the transpose that puts the index within a block, which is last, after `axis`


@dataclass(frozen=True)
class PaddedRows(Packed):
    rows: Shape  # the leading corner of `stored` that the values fill
    given: Shape


@dataclass(frozen=True)
class SkewedRows(Packed):
    """Padded rows that were read as if they were not. `shape` is that of the rows that are not lost."""


@dataclass(frozen=True)
class Normalisation:
    statistics: str  # "ImageNet"
    part: Statistic
    divides_by_255: bool
    is_reversed: bool  # the statistics are in the order BGR
    side: Role = "candidate"
    is_on_both: bool = False  # the other side has it too, in the right order


@dataclass(frozen=True)
class Affine(TensorFinding):
    """candidate = scale * reference + offset, with a scale and an offset for each index of `axes`."""

    cause = Cause.AFFINE
    shape: Shape
    axes: Shape
    form: LineForm
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    constant: str | Normalisation | None  # what is familiar about them
    # How it was accounted for:
    changed: Role
    multiplies: bool  # or else divides
    factors: tuple[float, ...]  # by these: the scales or their reciprocals
    from_integers: bool
    to_integers: bool
    spares_masks: bool


@dataclass(frozen=True)
class Temperature(TensorFinding):
    """A scale before an activation."""

    cause = Cause.AFFINE
    side: Role
    scale: float
    constant: str | None


@dataclass(frozen=True)
class Activated(TensorFinding):
    cause = Cause.ACTIVATION
    side: Role
    function: ActivationName
    axis: int | None = None


@dataclass(frozen=True)
class Clipped(TensorFinding):
    cause = Cause.ACTIVATION
    side: Role
    low: float | None
    high: float | None


@dataclass(frozen=True)
class RoundedTo(TensorFinding):
    cause = Cause.PRECISION
    side: Role
    format: str  # a key of noise.formats.FORMATS
    manner: Manner


@dataclass(frozen=True)
class RoundedFirst(TensorFinding):
    """Rounded before an activation, which leaves its results on no lattice."""

    cause = Cause.PRECISION
    side: Role
    format: str
    is_activated: bool  # or else this is the side that lacks the activation
    is_exact: bool = False  # rounding the other side alike is enough


@dataclass(frozen=True)
class RunInFormat(TensorFinding):
    """A hint: exact in a narrower format, but many steps from the other side."""

    cause = Cause.PRECISION
    side: Role
    format: str


@dataclass(frozen=True)
class Overflowed(TensorFinding):
    cause = Cause.OVERFLOW
    side: Role
    type: str
    low: float
    high: float
    how: OverflowKind
    from_integers: bool


@dataclass(frozen=True)
class Quantized(TensorFinding):
    """With a scale and a zero point for each index of `axis`, or one of each."""

    cause = Cause.QUANTIZED
    side: Role
    manner: Manner
    bits: int
    axis: int | None
    scale: tuple[float, ...]
    zero_point: tuple[float, ...]  # an int where zero lies on the one lattice
    holds_codes: bool = False  # which were never dequantized


@dataclass(frozen=True)
class RunOnLattice(TensorFinding):
    """A hint: on a lattice, but many steps from the other side."""

    cause = Cause.QUANTIZED
    side: Role
    step: float


@dataclass(frozen=True)
class CutToIntegers(TensorFinding):
    cause = Cause.ROUNDING
    side: Role
    manner: Manner
    share: float | None = None  # of the values that differ, if the other side holds integers too, rounded to nearest


@dataclass(frozen=True)
class OneLevelApart(TensorFinding):
    cause = Cause.ROUNDING


@dataclass(frozen=True)
class WithinALevel(TensorFinding):
    """This side holds bytes, perhaps normalised, and no value is more than one level from the other side's."""

    cause = Cause.ROUNDING
    side: Role
    share: float  # of the values that are nearer to another level


@dataclass(frozen=True)
class WrongDtype(TensorFinding):
    """Bytes of the type `dtype` were read as `read_as`, and give the first `count` values of the shape `shape`."""

    cause = Cause.WRONG_DTYPE
    side: Role
    dtype: str
    read_as: str
    byteswapped: bool
    was_converted: bool  # afterwards, to the type that it has now
    count: int
    has_surplus: bool  # there are more bytes than those
    shape: Shape
    given: Shape


@dataclass(frozen=True)
class Unwritten(TensorFinding):
    """Right before `start`, and `value` from there on."""

    cause = Cause.UNWRITTEN
    side: Role
    shape: Shape
    axis: int | None  # None for the order in memory
    start: int
    value: float


@dataclass(frozen=True)
class CutShort(TensorFinding):
    """This side holds the first `count` values of a buffer of the shape `shape`."""

    cause = Cause.UNWRITTEN
    side: Role
    count: int
    shape: Shape


@dataclass(frozen=True)
class Strays(TensorFinding):
    """A few values that the other findings leave out."""

    cause = "stray"
    indices: tuple[Shape, ...]
    nonfinite: int  # of them


@dataclass(frozen=True)
class WrongBorder(TensorFinding):
    cause = Cause.BORDER
    widths: Margins
    share: float  # of the values that lie in it
    ratio: float | None = None  # of the candidate to the reference at the outermost edges, if that says most
    is_exact: bool = False  # the ratio


@dataclass(frozen=True)
class SliceContent:
    """In a slice, this side is scale * the other + offset."""

    side: Role
    scale: float
    offset: float


@dataclass(frozen=True)
class WrongSlice(TensorFinding):
    cause = Cause.SLICE
    indices: tuple[tuple[int, Shape], ...]  # one or two axes, each with its wrong indices
    share: float  # of the values that lie in it
    content: SliceContent | None = None


@dataclass(frozen=True)
class Resized(TensorFinding):
    """This side is resize_impl.emulate(framework, other side, **kwargs)."""

    cause = Cause.RESIZED
    side: Role
    source_shape: Shape
    shape: Shape
    framework: str
    kwargs: dict[str, object]
    widened_to: str | None  # a dtype, if the other side has to be converted first
    match: "Match | None" = None  # None for a common resize that was only the closest
    is_one_level_off: bool = False


@dataclass(frozen=True, kw_only=True)
class ErrorPattern(Finding):
    """What the error looks like, for when no cause is verified."""

    cause = "unexplained"
    verified: bool = False


@dataclass(frozen=True)
class OnlyNonFinite(ErrorPattern):
    """Every finite value passes."""


@dataclass(frozen=True)
class ConstantSide(ErrorPattern):
    side: Role
    value: float


@dataclass(frozen=True)
class ErrorTraits(ErrorPattern):
    mismatched: int
    count: int
    is_dense: bool
    bias: float | None = None  # the mean error; zero if that is within chance
    relation: Literal["unrelated", "function", "proportional", "independent"] | None = None  # to the value
    ratio: float = 0.0  # of the error to the value, where they are proportional
    trends: tuple[tuple[int, bool], ...] = ()  # axes along which it changes, and whether it grows
    follows: int | None = None  # the one axis along which its size changes, in any way
