"""What driving another runtime showed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from compare_tensors.results.findings import Finding

Named = tuple[tuple[str, str], ...]  # the name and operator of each node


@dataclass(frozen=True)
class RuntimeUse:
    name: str
    version: str
    options: Mapping[str, Any]
    compilations: int


@dataclass(frozen=True)
class DoesNotRun(Finding):
    """The runtime gives no outputs for these nodes, cut out of the model. With none, only the whole model fails."""

    runtime: str
    kind: str  # "refusal", "crash" or "hang"
    reason: str
    nodes: Named
    alike: tuple[str, ...] = ()  # nodes with the same operator, attributes and types, which were not tried

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", self.kind)


@dataclass(frozen=True)
class OnlyTogether(Finding):
    """The nodes are wrong when they run together, and the last is right alone. With none, they cannot be cut out."""

    cause = "fusion"
    runtime: str
    nodes: Named


@dataclass(frozen=True)
class SwappedOutputs(Finding):
    """The runtime gives the outputs in another order than the model lists them."""

    cause = "output_order"
    runtime: str
    places: tuple[tuple[str, str], ...]  # each output, and the one in whose place it comes
