"""What a library that runs ONNX has to offer. `runtimes/` has one module for each."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import onnx
from onnx import helper

from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.errors import UsageError
from compare_tensors.core.processors import PROCESSORS
from compare_tensors.model.model import Model
from compare_tensors.options import Options

Value = Any  # an array; a list of arrays for a sequence; None for an empty optional
Values = dict[str, Value]

THREADS = min(PROCESSORS, 8)


class RunError(UsageError):
    """The runtime would not load or run a model. The message is its reason."""

    def __init__(self, reason: str, lacks_operator: bool = False, lacks_kernel: bool = False) -> None:
        super().__init__(reason)
        self.lacks_operator = lacks_operator
        self.lacks_kernel = lacks_kernel  # it has the operator, but not for these element types


class Session(Protocol):
    def __call__(self, feeds: Mapping[str, Value], seconds: float | None = None, /) -> Values:
        """Every output of a loaded model, by name and in order. It may give up after `seconds`. Raises RunError."""


class Runtime(ABC):
    """A new one needs only its `name` and `load`."""

    name: ClassVar[str]
    operator_advice: ClassVar[str] = ""  # follows the news that it lacks an operator
    is_on_device = False  # then it may compile, which needs shapes, and only its whole run is what its users get

    @classmethod
    def configured(cls, options: Options, role: str) -> Self:
        """For the "reference" or the "candidate". A runtime that takes these options says so by overriding this."""
        for option in ("provider", "optimization"):
            if getattr(options, f"{role}_{option}") is not None:
                raise UsageError(f"{cls.name} takes no --{role}-{option}; leave it out")
        return cls()

    @abstractmethod
    def load(self, model: onnx.ModelProto, folder: Path | None = None, threads: int = 1) -> Session:
        """A model, often of one node, with as little optimisation as can be. `folder` holds its external data."""

    def load_whole(self, model: Model, optimization: str | None) -> Session:
        """The user's model, as this runtime's users run it, or at the level that was asked for."""
        return self.load(model.proto if model.path is None else onnx.load(model.path), model.folder, THREADS)

    def save_optimized(self, model: Model, optimization: str, path: Path) -> bool:
        """Writes the graph that really runs at that level, if the runtime can show it."""
        return False

    def in_plain_layout(self, node: onnx.NodeProto, name: str, values: np.ndarray) -> np.ndarray:
        """An output of a node of that graph, as the original graph would hold it. Nodes come in order."""
        return values

    def notes(self, label: str) -> list[str]:
        """What a reader should know of how the nodes of the model `label` ran."""
        return []


def is_array(value: Value) -> bool:
    """Whether it is a tensor of numbers, rather than text, a sequence or a map."""
    return isinstance(value, np.ndarray) and bool(kind_of(value.dtype))


def is_float(value: Value) -> bool:
    return isinstance(value, np.ndarray) and kind_of(value.dtype) == "f"


def element_type(dtype: np.dtype) -> int:
    return onnx.TensorProto.STRING if dtype.kind in "OU" else helper.np_dtype_to_tensor_dtype(dtype)
