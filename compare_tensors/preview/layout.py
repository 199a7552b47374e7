"""How a tensor of any rank is seen as a stack of planes."""

import math
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from compare_tensors.core.tensor import Box, Shape
from compare_tensors.core.wording import bracketed

COLOUR_CHANNELS = 4  # a last axis this short, after two longer ones, holds channels
IMAGE_RANK = 3  # height, width and channels
MOST_LAYOUTS = 10  # all that five axes have
SQUARER = 1.5  # how much less elongated a pair of axes must be to look more like an image


@dataclass(frozen=True)
class PlaneLayout:
    """The axes that run down and across a plane; a vector has no `down`, and a single value neither."""

    shape: Shape
    down: int | None
    across: int | None

    @classmethod
    def of(cls, shape: Shape) -> "PlaneLayout":
        long = [axis for axis, length in enumerate(shape) if length > 1]
        lengths = [shape[axis] for axis in long[-IMAGE_RANK:]]
        if len(lengths) == IMAGE_RANK and _channels_last(lengths, batched=len(shape) > IMAGE_RANK):
            long.pop()
        down, across = [None, None, *long][-2:]
        return cls(shape, down, across)

    @property
    def stack(self) -> Shape:
        """The axes that pick a plane."""
        return tuple(axis for axis in range(len(self.shape)) if axis not in (self.down, self.across))

    @property
    def planes(self) -> int:
        return math.prod(self.shape[axis] for axis in self.stack)

    def window(self, box: Box) -> tuple[range, range]:
        """The rows and columns that a box covers."""
        rows, columns = (slice(0, 1) if axis is None else box[axis] for axis in (self.down, self.across))
        return range(rows.start, rows.stop), range(columns.start, columns.stop)

    def numbers(self, box: Box) -> np.ndarray:
        """The numbers of the planes that a box touches, in the order of `stacked`."""
        numbers = np.zeros(1, np.int64)
        for axis in self.stack:
            numbers = np.add.outer(numbers * self.shape[axis], np.arange(box[axis].start, box[axis].stop)).ravel()
        return numbers

    def stacked(self, values: np.ndarray) -> np.ndarray:
        """A box's values as [plane, row, column]."""
        face = (self.down, self.across)
        lengths = [1 if axis is None else values.shape[axis] for axis in face]
        return values.transpose([*self.stack, *(axis for axis in face if axis is not None)]).reshape(-1, *lengths)

    def index(self, plane: int, row: int = 0, column: int = 0) -> Shape:
        index = [row if axis == self.down else column for axis in range(len(self.shape))]
        for axis in reversed(self.stack):
            plane, index[axis] = divmod(plane, self.shape[axis])
        return tuple(index)

    def number(self, index: Shape) -> int:
        """Of the plane that holds an element."""
        return int(self.numbers(tuple(slice(at, at + 1) for at in index))[0])

    def position(self, index: Shape) -> tuple[int, int]:
        """An element's row and column."""
        row, column = (0 if axis is None else index[axis] for axis in (self.down, self.across))
        return row, column

    def alternatives(self) -> list["PlaneLayout"]:
        """With each other pair of axes drawn, the last axes first."""
        long = [axis for axis, length in enumerate(self.shape) if length > 1]
        pairs = islice(combinations(reversed(long), 2), MOST_LAYOUTS)
        return [layout for across, down in pairs if (layout := PlaneLayout(self.shape, down, across)) != self]

    def label(self, plane: int) -> str:
        """As it would be typed: [0, 17, :, :]."""
        return bracketed([at if axis in self.stack else ":" for axis, at in enumerate(self.index(plane))])


def _channels_last(lengths: list[int], batched: bool) -> bool:
    first, middle, last = lengths
    if min(first, middle) <= COLOUR_CHANNELS:
        return False
    if last <= COLOUR_CHANNELS:
        return middle > 2 * last
    # Images are roughly square. Without a batch axis, a long last axis is more often [batch, token, feature].
    squarer = first == middle != last or SQUARER * _elongation(first, middle) < _elongation(middle, last)
    return squarer and (batched or last < middle)


def _elongation(one: int, other: int) -> float:
    return max(one, other) / min(one, other)
