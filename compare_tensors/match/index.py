"""Finding the tensor that holds given values, without comparing them with every tensor of the other side."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from compare_tensors.core.dtypes import wide
from compare_tensors.core.errors import ReadError
from compare_tensors.core.gather import gather_flat
from compare_tensors.core.grid import choose_grid, scrambled
from compare_tensors.core.tensor import ArrayTensor, Shape, Tensor
from compare_tensors.noise.likeness import is_within
from compare_tensors.noise.masks import HUGE, MASKED

Key = TypeVar("Key", bound=Hashable)

SKETCH_SIZE = 256  # values
FULL_CHECKS = 4  # of the tensors whose sketches fit, how many are compared value by value


class Sketch(NamedTuple):
    """A tensor's values at a few flat positions, which are the same for all tensors of one size."""

    shape: Shape
    values: np.ndarray  # masks, and what is not finite, are all MASKED

    @property
    def scale(self) -> float:
        """What a distance is relative to."""
        return float(np.abs(self.values[self.values > MASKED]).sum()) or 1 / HUGE

    @property
    def checksum(self) -> float:
        """It moves by no more than the values do in all. Its weights tell a tensor from its permutations."""
        return float(self.values @ (2 * scrambled(SKETCH_SIZE)[: self.values.size] - 1))


def sketch(source: Tensor | np.ndarray) -> Sketch:
    tensor = source if isinstance(source, Tensor) else ArrayTensor(source)
    if tensor.size <= SKETCH_SIZE:
        values = wide(tensor.array().ravel()).real
    else:
        values = wide(gather_flat(tensor, choose_grid((tensor.size,), size=SKETCH_SIZE)[0])).real
    return Sketch(tensor.shape, np.where(np.isfinite(values), values, MASKED).clip(MASKED, HUGE))


class ValueIndex(Generic[Key]):
    """The tensors of one side, each sketched when first needed. A distance is the relative L1 between sketches.

    With `any_shape`, a tensor is found by its values in row-major order, whatever shape they are stored in.
    """

    def __init__(self, shapes: Mapping[Key, Shape], read: Callable[[Key], Tensor], any_shape: bool = False) -> None:
        self.shapes, self.read, self._any_shape = shapes, read, any_shape
        self._groups: dict[Shape, list[Key]] = defaultdict(list)
        self._sketches: dict[Key, Sketch] = {}
        self._checksums: dict[Shape, tuple[np.ndarray, np.ndarray]] = {}  # sorted, and their places in the group
        for key, shape in shapes.items():
            self._groups[self._group(shape)].append(key)

    def fitting(self, shape: Shape) -> list[Key]:
        """The tensors that could hold values of this shape, in the side's order."""
        return self._groups.get(self._group(shape), [])

    def distances(self, wanted: Sketch, keys: Sequence[Key]) -> dict[Key, float]:
        rows = np.array([self._sketch(key).values for key in keys]).reshape(len(keys), wanted.values.size)
        return dict(zip(keys, (np.abs(rows - wanted.values).sum(axis=1) / wanted.scale).tolist(), strict=True))

    def within(self, wanted: Sketch, limit: float) -> dict[Key, float]:
        """The tensors at no more than this distance, in the side's order."""
        group, keys = self._group(wanted.shape), self.fitting(wanted.shape)
        if not keys:
            return {}
        if group not in self._checksums:
            unsorted = np.array([self._sketch(key).checksum for key in keys])
            self._checksums[group] = np.sort(unsorted), np.argsort(unsorted)
        checksums, places = self._checksums[group]
        centre, reach = wanted.checksum, limit * wanted.scale
        near = places[checksums.searchsorted(centre - reach) : checksums.searchsorted(centre + reach, "right")]
        distances = self.distances(wanted, [keys[place] for place in sorted(near.tolist())])
        return {key: distance for key, distance in distances.items() if distance <= limit}

    def find(self, values: np.ndarray, limit: float, taken: Container[Key] = (), resolution: float = 0.0) -> Key | None:
        """The nearest free tensor whose every value bears out `limit`.

        Distances below `resolution` are equal. Of equals, it is the earliest of the same shape.
        """
        near = self.within(sketch(values), 2 * limit)  # a sketch only estimates the distance
        free = [key for key in near if key not in taken]
        free.sort(key=lambda key: (max(near[key], resolution), self.shapes[key] != values.shape))
        for key in free[:FULL_CHECKS]:
            if is_within(values, self.read(key).array().reshape(values.shape), limit):
                return key
        return None

    def _group(self, shape: Shape) -> Shape:
        return (math.prod(shape),) if self._any_shape else shape

    def _sketch(self, key: Key) -> Sketch:
        if key not in self._sketches:
            self._sketches[key] = sketch(self.read(key))
        return self._sketches[key]


def readable(tensors: Mapping[str, Tensor], keys: Iterable[str]) -> Iterator[tuple[str, Tensor]]:
    for key in keys:
        with suppress(ReadError):
            yield key, tensors[key]


def is_uniform(values: np.ndarray) -> bool:
    """A tensor that is one value throughout equals too many others to be paired by it."""
    first = values.flat[:1]
    return all(np.all((part == first) | (part != part)) for part in (values.flat[-1:], values))  # NaN counts as equal
