"""Tensors that are read a box at a time, wherever they live, and named sets of them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

Shape = tuple[int, ...]
Box = tuple[slice, ...]  # one slice an axis, each with a start and a stop


@dataclass(frozen=True)
class Quantization:
    """Blocks along the last axis that each have a scale of their own."""

    name: str
    block: int  # values
    is_weighted: bool  # by an importance matrix, which lets unimportant values go far astray


@dataclass(frozen=True)
class Origin:
    """Where a tensor came from, and what its format failed to record."""

    format: str = "array"
    path: str | None = None
    typed: bool = True  # the dtype was recorded or stated
    shaped: bool = True  # the shape was
    raw: bool = False  # bytes that nothing has described yet
    nulls: bool = False  # its NaNs were JSON nulls, which stand for any non-finite value
    significant: int | None = None  # text rounded to this many significant digits
    decimals: int | None = None  # text rounded to this many decimals
    possible_decimals: int | None = None  # short text, which is exact or else rounded to this many or more
    holds_weights: bool = False  # the format stores parameters and nothing else
    quantization: Quantization | None = None  # what the values were decoded from
    notes: tuple[str, ...] = ()  # assumptions made in reading it, for the report


class Tensor:
    shape: Shape
    dtype: np.dtype
    origin: Origin

    def read(self, box: Box, buffer: np.ndarray | None = None) -> np.ndarray:
        """The values in `box`, not to be written to. They may be put in `buffer` (bytes) if it is large enough."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def order(self) -> Shape:
        """The axes, from the slowest in storage to the fastest."""
        return tuple(range(self.ndim))

    def array(self) -> np.ndarray:
        """All of it, in memory."""
        return self.read(whole(self.shape))

    def noting(self, *notes: str, **facts: Any) -> Self:
        """The same values, with more notes or other facts in the origin."""
        twin = copy.copy(self)
        twin.origin = replace(self.origin, notes=self.origin.notes + notes, **facts)
        return twin

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        return ArrayTensor(self.array().reshape(shape), self.origin)

    def transposed(self, axes: Sequence[int]) -> Tensor:
        back = np.argsort(axes)
        shape = tuple(self.shape[axis] for axis in axes)
        return ComputedTensor(
            shape, self.dtype, lambda box: self.read(tuple(box[axis] for axis in back)).transpose(axes), self.origin
        )

    def sliced(self, window: Box) -> Tensor:
        def read(box: Box) -> np.ndarray:
            return self.read(
                tuple(slice(w.start + b.start, w.start + b.stop) for w, b in zip(window, box, strict=True))
            )

        return ComputedTensor(extent(window), self.dtype, read, self.origin)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], dtype: np.dtype) -> Tensor:
        """`function` applied to each value, as it is read."""
        return ComputedTensor(self.shape, dtype, lambda box: function(self.read(box)), self.origin)


class ArrayTensor(Tensor):
    def __init__(self, values: np.ndarray | np.generic, origin: Origin | None = None) -> None:
        self.values = np.asarray(values)
        self.shape, self.dtype, self.origin = self.values.shape, self.values.dtype, origin or _PLAIN

    def read(self, box: Box, buffer: np.ndarray | None = None) -> np.ndarray:
        return self.values[box] if box else self.values

    def array(self) -> np.ndarray:
        return self.values

    @property
    def order(self) -> Shape:
        return super().order if self.values.flags.c_contiguous else by_stride(self.values.strides)

    def transposed(self, axes: Sequence[int]) -> Tensor:
        return ArrayTensor(self.values.transpose(axes), self.origin)

    def sliced(self, window: Box) -> Tensor:
        return ArrayTensor(self.read(window), self.origin)


class ComputedTensor(Tensor):
    """Values that `compute(box)` makes on demand, possibly from several threads at once."""

    def __init__(
        self, shape: Sequence[int], dtype: np.dtype, compute: Callable[[Box], np.ndarray], origin: Origin | None = None
    ) -> None:
        self.shape, self.dtype, self.compute, self.origin = tuple(shape), np.dtype(dtype), compute, origin or _PLAIN

    def read(self, box: Box, buffer: np.ndarray | None = None) -> np.ndarray:
        return np.asarray(self.compute(box))


class TensorSet(Mapping[str, Tensor]):
    """Named tensors, each opened when it is asked for and not kept. Opening one may raise ReadError."""

    def __init__(
        self,
        openers: Mapping[str, Callable[[], Tensor]],
        origin: Origin | None = None,
        ordered: bool = False,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.openers, self.origin = openers, origin or _PLAIN
        self.ordered = ordered  # the names are in the order of execution
        self.aliases = aliases or {}  # name -> another name for it, such as the stem of its file

    def __getitem__(self, name: str) -> Tensor:
        return self.openers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self.openers

    def __iter__(self) -> Iterator[str]:
        return iter(self.openers)

    def __len__(self) -> int:
        return len(self.openers)


Side = Tensor | TensorSet


@dataclass(frozen=True)
class Pair:
    """Two tensors that are ready to be measured."""

    reference: Tensor
    candidate: Tensor
    mask: Tensor | None = None  # booleans of the same shape; only where it is true counts

    def agree_nonfinite(self, r: np.ndarray, c: np.ndarray) -> np.ndarray:
        """Where values read from the two sides are equal, counting NaN as equal to NaN and null to any non-finite."""
        r_nan, c_nan = np.isnan(r), np.isnan(c)
        agreed = (r == c) | (r_nan & c_nan)
        if self.reference.origin.nulls:
            agreed |= r_nan & np.isinf(c)
        if self.candidate.origin.nulls:
            agreed |= c_nan & np.isinf(r)
        return agreed


_PLAIN = Origin()


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def extent(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def row_major_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def by_stride(strides: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))
