"""The other side of a comparison, whatever made it: its tensors, and which of the model's each one stands for."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from compare_tensors.errors import ReadError
from compare_tensors.graph.executor import Executor
from compare_tensors.graph.noise import MASKED, Miss, miss
from compare_tensors.tensor import Shape, Tensor

SKETCH = 256  # values


@dataclass
class Evidence:
    """`tensors` has the other side's own names, called keys here; `name` always means a tensor of the model."""

    label: str
    tensors: Mapping[str, Tensor]
    pairs: dict[str, str]  # name -> key
    guessed: set[str] = field(default_factory=set)  # names whose pair gives way to a twin, or to another shape
    spare: list[str] = field(default_factory=list)  # keys that may be paired by their values
    refused: set[str] = field(default_factory=set)  # names whose pair proved false
    is_reference: bool = False
    precision: str = "fp32"  # the coarsest arithmetic behind it
    # When the other side is a model too:
    executor: Executor | None = None
    invented: dict[str, str] = field(default_factory=dict)  # key -> why its values prove nothing
    notes: list[str] = field(default_factory=list)

    def roles(self, ours: object, theirs: object) -> tuple:
        """The model's thing and the other side's, as reference and candidate."""
        return (theirs, ours) if self.is_reference else (ours, theirs)

    @property
    def role(self) -> str:
        return "reference" if self.is_reference else "candidate"

    @cached_property
    def twins(self) -> "Twins":
        return Twins(self.tensors, self.spare)


class Twins:
    """Finds the tensor that holds given values, without comparing it with every other of that shape."""

    def __init__(self, tensors: Mapping[str, Tensor], keys: list[str]) -> None:
        self.tensors = tensors
        self.by_shape: dict[Shape, list[str]] = defaultdict(list)
        self._tables: dict[Shape, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        for key in keys:
            try:
                tensor = tensors[key]
            except ReadError:
                continue
            if not tensor.origin.raw and tensor.size and tensor.dtype.kind != "c":
                self.by_shape[tensor.shape].append(key)

    def find(self, values: np.ndarray, within: float, taken: Container[str]) -> tuple[str, Miss] | None:
        """The closest tensor that is no further than `within` in relative L2. Of equals, the earliest."""
        if values.shape not in self.by_shape or values.dtype.kind == "c":
            return None
        sample = sketch(values)
        if sample.min() == sample.max():  # a constant tensor is the twin of too many
            return None
        order, projections, sketches = self._table(values.shape)
        centre, reach = _projection(sample), 2 * within * float(np.linalg.norm(sample))
        low, high = np.searchsorted(projections, (centre - reach, centre + reach + 1e-300))
        distances = np.linalg.norm(sketches[order[low:high]] - sample, axis=1)
        keys = self.by_shape[values.shape]
        for distance, position in sorted(zip(distances, order[low:high], strict=True)):
            if distance > reach:
                break
            if keys[position] not in taken:
                error = miss(values, self.tensors[keys[position]].array(), masks=True)
                if error.l2 <= within:
                    return keys[position], error
        return None

    def nearest(self, shape: Shape, sample: np.ndarray, taken: Container[str]) -> list[str]:
        """The free tensors of this shape, the most alike first."""
        if shape not in self.by_shape:
            return []
        distances = np.linalg.norm(self._table(shape)[2] - sample, axis=1)
        ranked = (self.by_shape[shape][position] for position in np.argsort(distances, kind="stable"))
        return [key for key in ranked if key not in taken]

    def _table(self, shape: Shape) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if shape not in self._tables:
            sketches = np.stack([sketch(self.tensors[key].array()) for key in self.by_shape[shape]])
            projections = np.array([_projection(row) for row in sketches])
            order = np.argsort(projections, kind="stable")
            self._tables[shape] = order, projections[order], sketches
        return self._tables[shape]


def sketch(values: np.ndarray) -> np.ndarray:
    """The same few positions of every tensor of this size, with zeros for masks and what is not finite."""
    sample = values.flat[_positions(values.size)].astype(np.float64)
    return np.where((sample > MASKED) & (sample < 1e150), sample, 0.0)


@cache
def _positions(size: int) -> np.ndarray:
    return np.arange(size) if size <= SKETCH else np.sort(np.random.default_rng(0).integers(0, size, SKETCH))


@cache
def _direction(size: int) -> np.ndarray:
    direction = np.random.default_rng(1).standard_normal(size)
    return direction / np.linalg.norm(direction)


def _projection(sample: np.ndarray) -> float:
    return float(sample @ _direction(sample.size))
