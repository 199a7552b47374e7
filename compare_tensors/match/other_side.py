"""The other side of a comparison, whatever made it: its tensors, and which of the model's each one stands for."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from compare_tensors.backends.backend import Backend, Recording
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.core.tensor import Tensor
from compare_tensors.match.index import ValueIndex, readable
from compare_tensors.noise.likeness import pairing_limit, resolution
from compare_tensors.results.run_findings import NarrowArithmetic

DEQUANTIZED = "dequantized"  # the format of a tensor that the other model holds as integers


@dataclass
class OtherSide:
    """`tensors` has the other side's own names, called keys here; `name` always means a tensor of the model."""

    backend: Backend
    recording: Recording
    pairs: dict[str, str]  # name -> key
    guessed: set[str] = field(default_factory=set)  # names whose pair is dropped if values or shapes disagree
    spare: list[str] = field(default_factory=list)  # keys that may be paired by their values
    inferred: set[str] = field(default_factory=set)  # names paired by what later nodes make of them, in any shape
    refused: set[str] = field(default_factory=set)  # names whose pair proved false
    failed: set[tuple[str, str, str]] = field(default_factory=set)  # node, key and precision of fruitless trials
    is_reference: bool = False
    precision: str = "fp32"  # the coarsest arithmetic behind it
    narrow: NarrowArithmetic | None = None  # if that is coarser than what it stores
    notes: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.backend.label

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        return self.recording.tensors

    @property
    def replayer(self) -> OnnxBackend | None:
        return self.backend.replayer

    @property
    def has_nodes(self) -> bool:
        """Without them, its layouts and its precision are known only from its values."""
        return self.replayer is not None

    def roles(self, ours: object, theirs: object) -> tuple:
        """The model's thing and the other side's, as reference and candidate."""
        return (theirs, ours) if self.is_reference else (ours, theirs)

    @property
    def role(self) -> str:
        return "reference" if self.is_reference else "candidate"

    @cached_property
    def index(self) -> ValueIndex[str]:
        """Of the spare tensors that could be the model's."""
        shapes = {
            key: tensor.shape
            for key, tensor in readable(self.tensors, self.spare)
            if tensor.size and not tensor.origin.raw and tensor.dtype.kind != "c"
        }
        return ValueIndex(shapes, self.tensors.__getitem__, any_shape=True)

    def find(self, values: np.ndarray, taken: Container[str]) -> str | None:
        """The spare tensor that holds these values, as far as its precision allows."""
        return self.index.find(values, pairing_limit(self.precision, values.dtype), taken, resolution(self.precision))
