"""What a repair changed, and how the model ran before and after."""

from dataclasses import dataclass
from enum import StrEnum

from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.graph import Culprit


@dataclass(frozen=True)
class Cost:
    """Of some nodes of the reference."""

    nodes: int = 0
    bytes: int = 0  # of their weights
    multiplications: int = 0  # in one run; a node that is no product counts one for each value that it makes


@dataclass(frozen=True)
class Restored:
    """Nodes of the reference that run in place of the candidate's. Several, where the candidate had fused them."""

    nodes: tuple[str, ...]
    op_type: str
    bytes: int
    multiplications: int
    share: float  # of the squared error at the candidate's outputs


@dataclass(frozen=True)
class Corrected:
    node: str
    op_type: str
    findings: tuple[Finding, ...]


class Rewrite(StrEnum):
    """A form of a node that a runtime may get right."""

    STATED_DEFAULTS = "stated-defaults"
    FUNCTION_BODY = "function-body"
    FORMULA = "formula"
    EXPLICIT_PADDING = "explicit-padding"
    SLICES = "slices"
    GATHER = "gather"
    MATMUL = "matmul"
    REVERSED = "reversed"
    CONSTANT = "constant"


@dataclass(frozen=True)
class Rewritten:
    node: str
    op_type: str
    form: Rewrite
    operators: tuple[str, ...]  # those that it became
    fixed_shape: tuple[int, ...] | None = None  # of its input, if the model leaves that open and this form does not


@dataclass(frozen=True)
class Point:
    """On the curve of error against cost."""

    cost: Cost
    relative_l2: float  # of the worst output


@dataclass(frozen=True)
class Recipe:
    """The restored nodes as an argument of the converter that makes such a candidate."""

    converter: str
    argument: str
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Outputs:
    """One output on some sets of inputs, at its worst."""

    before: TensorResult | None  # None if the candidate did not run
    after: TensorResult


@dataclass(frozen=True)
class Repair:
    ok: bool
    reference: str
    candidate: str
    outputs: tuple[Outputs, ...]  # on the sets of inputs that the choice was made on
    held_out: tuple[Outputs, ...] = ()  # on the others
    sets: tuple[int, int] = (1, 0)  # how many there are of each
    restored: tuple[Restored, ...] = ()
    corrected: tuple[Corrected, ...] = ()
    rewritten: tuple[Rewritten, ...] = ()
    remaining: tuple[Culprit, ...] = ()  # which nothing cured
    cost: Cost = Cost()
    lossy: Cost = Cost()  # of all that could be restored
    curve: tuple[Point, ...] = ()
    recipes: tuple[Recipe, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def nodes(self) -> tuple[str, ...]:
        changed = [each.node for each in self.corrected] + [each.node for each in self.rewritten]
        return tuple(dict.fromkeys([*changed, *(name for each in self.restored for name in each.nodes)]))
