"""A side of a comparison along a graph: an ONNX model on a runtime, a torch module, or a dump."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from compare_tensors.backends.runtime import Value, Values
from compare_tensors.core.tensor import TensorSet
from compare_tensors.model.network import Node

if TYPE_CHECKING:
    from compare_tensors.backends.onnx_model import OnnxBackend


@dataclass(frozen=True)
class Recording:
    """The tensors of one run, under the side's own names."""

    tensors: TensorSet
    non_tensors: Values = field(default_factory=dict)  # outputs that are text, sequences or maps
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # a tensor -> why its values prove nothing
    notes: tuple[str, ...] = ()


class Backend(ABC):
    """Every side gives tensors. One that has ONNX nodes can also say how it made them, and run them again."""

    label: str
    is_source: ClassVar[bool] = False  # the model was made from it, so it says what is meant

    @abstractmethod
    def record(self, inputs: Values) -> Recording:
        """As many tensors of a run on these inputs as it can give."""

    @property
    def replayer(self) -> OnnxBackend | None:
        """What runs this side's own nodes on other values, if they are known."""
        return None

    def span(self, name: str, stop: Callable[[str], bool]) -> tuple[list[Node], list[str]]:
        """Its nodes that make a tensor, back to the tensors at which to `stop`; and those."""
        return [], []

    def stored_weights(self) -> Mapping[str, Callable[[], Value]]:
        """Its weights by name, if it has them but no ONNX nodes."""
        return {}

    def notes(self) -> list[str]:
        """What a reader should know of how it ran."""
        return []


@dataclass(frozen=True)
class DumpBackend(Backend):
    """A run that is over. Its inputs are among its tensors, or the user vouches for them."""

    label: str
    tensors: TensorSet
    non_tensors: Values = field(default_factory=dict)

    def record(self, inputs: Values) -> Recording:
        return Recording(self.tensors, self.non_tensors, notes=self.tensors.origin.notes)
