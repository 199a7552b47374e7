"""How one checkpoint's tensors were made from another's, and where one departs from that."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from compare_tensors.results.findings import Cause, Finding


@dataclass(frozen=True)
class Transposed:
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Interleaved:
    """Rows from the two halves of each head take turns, for rotary embeddings that pair neighbours."""

    head_size: int
    is_undone: bool = False


@dataclass(frozen=True)
class Regrouped:
    """Rows go from query, key and value within each group of heads to all queries, all keys, all values."""

    groups: int
    queries: int  # heads in a group, which has one key head and one value head


@dataclass(frozen=True)
class PlusOne:
    """For a norm that multiplies by 1 + w."""


@dataclass(frozen=True)
class NegatedExp:
    """A state-space model's A, from its logarithm."""


Change = Transposed | Interleaved | Regrouped | PlusOne | NegatedExp


class Part(NamedTuple):
    """With several groups, as where query, key and value take turns head by head, each holds an equal share of it."""

    axis: int
    start: int
    stop: int
    groups: int = 1


class Piece(NamedTuple):
    """A tensor, or a part of it."""

    name: str
    part: Part | None = None


@dataclass(frozen=True)
class Link:
    """`target` should hold the values of `source` after `change`, but for axes that are merged or split."""

    source: Piece
    target: Piece
    change: Change | None = None
    is_reversed: bool = False  # the source is the candidate's
    is_tied: bool = False  # one of the two serves in another link too

    @property
    def pieces(self) -> tuple[Piece, Piece]:
        """The reference's and the candidate's."""
        return (self.target, self.source) if self.is_reversed else (self.source, self.target)


class Relation(Enum):
    RENAMED = auto()
    FUSED = auto()  # the candidate holds it as a part
    SPLIT = auto()  # the reference does
    TIED = auto()


@dataclass(frozen=True)
class Rule(Finding):
    """What a number of links have in common. It is verified if it gives a match."""

    cause = "conversion"
    how: Relation | Change
    names: tuple[tuple[str, str], ...]  # the reference's and the candidate's, with * for the layer
    count: int
    architecture: str  # if the rule is llama.cpp's for it, rather than found from the values


@dataclass(frozen=True)
class BrokenRule(Finding):
    """The tensor matches once `found` takes the place of the change that the rule makes."""

    expected: Change | None
    found: Change | None

    @property
    def cause(self) -> str:  # type: ignore[override]
        change = self.found or self.expected
        if isinstance(change, Transposed):
            return Cause.AXIS_ORDER
        return Cause.REORDERED if isinstance(change, Interleaved | Regrouped) else Cause.AFFINE


@dataclass(frozen=True)
class Untied(Finding):
    """One side lets another tensor serve for this one, and the other side's two are not equal."""

    cause = Cause.WEIGHTS


@dataclass(frozen=True)
class Misplaced(Finding):
    """The candidate's tensor holds what another should."""

    cause = Cause.WEIGHTS
    holds: str  # the reference's name for that
