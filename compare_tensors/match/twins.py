"""Pairing tensors by their values, where names and structure do not tell."""

from collections import defaultdict
from collections.abc import Container, Mapping
from functools import cache

import numpy as np

from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Shape, Tensor
from compare_tensors.noise.distance import epsilon, miss
from compare_tensors.noise.masks import MASKED

SKETCH = 256  # values
TRIED = 4  # of the tensors whose sketch fits


class Twins:
    """Finds the tensor that holds given values, in any shape, without comparing it with every other of that size."""

    def __init__(self, tensors: Mapping[str, Tensor], keys: list[str]) -> None:
        self.tensors = tensors
        self.by_size: dict[int, list[str]] = defaultdict(list)
        self.shapes: dict[str, Shape] = {}
        self._tables: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        for key in keys:
            try:
                tensor = tensors[key]
            except ReadError:
                continue
            if not tensor.origin.raw and tensor.size and tensor.dtype.kind != "c":
                self.by_size[tensor.size].append(key)
                self.shapes[key] = tensor.shape

    def find(self, values: np.ndarray, within: float, taken: Container[str]) -> str | None:
        """The closest tensor within this relative L2. Of equals, the earliest of the same shape."""
        if values.size not in self.by_size or values.dtype.kind == "c":
            return None
        sample = sketch(values)
        if sample.min() == sample.max():  # a constant tensor is the twin of too many
            return None
        order, projections, sketches = self._table(values.size)
        centre, reach = _projection(sample), 2 * within * float(np.linalg.norm(sample))
        low, high = np.searchsorted(projections, (centre - reach, np.nextafter(centre + reach, np.inf)))
        distances = np.linalg.norm(sketches[order[low:high]] - sample, axis=1)
        keys = self.by_size[values.size]
        near = [
            (distance, self.shapes[keys[position]] != values.shape, position)
            for distance, position in zip(distances, order[low:high], strict=True)
            if distance <= reach and keys[position] not in taken
        ]
        for *_, position in sorted(near)[:TRIED]:
            if miss(values, self.tensors[keys[position]].array().reshape(values.shape), masks=True).l2 <= within:
                return keys[position]
        return None

    def nearest(self, size: int, sample: np.ndarray, taken: Container[str]) -> list[str]:
        """The free tensors of this size, the most alike first. Of copies, only the first."""
        if size not in self.by_size:
            return []
        distances = np.linalg.norm(self._table(size)[2] - sample, axis=1)
        ranked = (self.by_size[size][position] for position in np.unique(distances, return_index=True)[1])
        return [key for key in ranked if key not in taken]

    def _table(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if size not in self._tables:
            sketches = np.stack([sketch(self.tensors[key].array()) for key in self.by_size[size]])
            projections = np.array([_projection(row) for row in sketches])
            order = np.argsort(projections, kind="stable")
            self._tables[size] = order, projections[order], sketches
        return self._tables[size]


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


def twin_reach(precision: str) -> float:
    """The relative L2 within which two tensors are taken for the same one."""
    return 2e-5 if precision == "fp32" else min(4 * epsilon(precision), 0.05)
