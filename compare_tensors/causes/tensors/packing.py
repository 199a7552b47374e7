"""The cause `packed`: one side stores the values with channels in blocks, or with padding between rows."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Proposal
from compare_tensors.causes.tensors.probe import MARGIN, PROMISING, Probe
from compare_tensors.causes.tensors.sample import ROLES, real
from compare_tensors.causes.tensors.views import flat_part, replaced, reshape, transpose, window
from compare_tensors.core.gather import Points, gather_flat
from compare_tensors.core.grid import scrambled
from compare_tensors.core.tensor import Pair, Shape, Tensor, row_major_strides, whole
from compare_tensors.results.tensor_findings import InBlocks, PaddedRows, Padding, Role, SkewedRows, opposite

_BLOCKS = (4, 8, 16, 32, 2, 64)
_NCHW = 4  # the rank of a batch of images


@dataclass(frozen=True)
class _Blocked:
    """The axis is cut into blocks, which go at position `outer`; the index within a block goes last."""

    shape: Shape
    axis: int
    block: int
    outer: int

    @property
    def blocks(self) -> int:
        return -(-self.shape[self.axis] // self.block)

    @cached_property
    def order(self) -> list[int]:
        rest = [axis for axis in range(len(self.shape)) if axis != self.axis]
        return [*rest[: self.outer], self.axis, *rest[self.outer :]]

    @cached_property
    def stored(self) -> Shape:
        return (*(replaced(self.shape, self.axis, self.blocks)[axis] for axis in self.order), self.block)

    @cached_property
    def _strides(self) -> np.ndarray:
        """Of each axis, and for `axis`, of its blocks."""
        return np.array(row_major_strides(self.stored))[np.argsort(self.order)]

    def locate(self, indices: np.ndarray) -> np.ndarray:
        block, within = np.divmod(indices[self.axis], self.block)
        return self._strides @ indices + (block - indices[self.axis]) * self._strides[self.axis] + within

    def is_padding(self, at: Points) -> np.ndarray:
        return at[self.outer] * self.block + at[-1] >= self.shape[self.axis]

    def step(self, case: Case, role: Role) -> Proposal:
        back = np.argsort(self.order).tolist()
        back.insert(self.axis + 1, len(self.shape))
        padded = replaced(self.shape, self.axis, self.blocks * self.block)

        def unpack(tensor: Tensor) -> Tensor:
            return window(reshape(transpose(reshape(tensor, self.stored), back), padded), whole(self.shape))

        finding = InBlocks(role, self.shape, self.stored, _padding(self, case.tensor(role)), self.axis, tuple(back))
        return Proposal(finding, case.moved(role, unpack), drops_data=finding.padding == "values")


@dataclass(frozen=True)
class _Padded:
    """The values, seen as `rows`, lie in the leading corner of an array of the shape `stored`."""

    shape: Shape
    rows: Shape
    stored: Shape

    def locate(self, indices: np.ndarray) -> np.ndarray:
        flat = np.array(row_major_strides(self.shape)) @ indices
        return np.array(row_major_strides(self.stored)) @ np.unravel_index(flat, self.rows)

    def is_padding(self, at: Points) -> np.ndarray:
        return np.any([index >= length for index, length in zip(at, self.rows, strict=True)], 0)

    def step(self, case: Case, role: Role) -> Proposal:
        tensor = case.tensor(role)
        finding = PaddedRows(role, self.shape, self.stored, _padding(self, tensor), self.rows, tensor.shape)
        result = case.moved(role, lambda t: reshape(window(reshape(t, self.stored), whole(self.rows)), self.shape))
        return Proposal(finding, result, drops_data=finding.padding == "values")


@dataclass(frozen=True)
class _Skewed:
    """Padded rows that were read as if they were not: each starts later, and the last ones are lost."""

    shape: Shape
    length: int
    pitch: int

    def locate(self, indices: np.ndarray) -> np.ndarray:
        row, within = np.divmod(np.array(row_major_strides(self.shape)) @ indices, self.length)
        return np.where(row < math.prod(self.shape) // self.pitch, row * self.pitch + within, -1)

    def step(self, case: Case, role: Role) -> Proposal:
        rows = math.prod(self.shape) // self.pitch

        def rows_of(tensor: Tensor, pitch: int) -> Tensor:
            return window(reshape(flat_part(tensor, 0, rows * pitch), (rows, pitch)), whole((rows, self.length)))

        pitches = (self.pitch, self.length) if role == "reference" else (self.length, self.pitch)
        mask = case.pair.mask and rows_of(case.pair.mask, pitches[0])
        pair = Pair(rows_of(case.pair.reference, pitches[0]), rows_of(case.pair.candidate, pitches[1]), mask)
        finding = SkewedRows(role, (rows, self.length), (rows, self.pitch), padding=None)
        return Proposal(finding, case.with_pair(pair), bits=8, drops_data=True)


def _padding(layout: _Blocked | _Padded, tensor: Tensor) -> Padding:
    """What a sample of the padding holds, if there is any."""
    places = np.append(scrambled(512) * tensor.size, tensor.size - 1).astype(np.intp)
    places = places[layout.is_padding(np.unravel_index(places, layout.stored))]
    levels = np.unique(real(gather_flat(tensor, places))).size
    return "values" if levels > 1 else "constant" if levels else None


def packed(case: Case) -> Iterator[Proposal]:
    for role in ROLES:
        plain, other = case.tensor(opposite(role)), case.tensor(role)
        layouts = _layouts(plain.shape, other.shape) if plain.size <= other.size <= 64 * plain.size else []
        if not layouts:
            continue
        probe = case.probe if role == "candidate" else Probe(plain, None, case.tolerance)
        floor = max(PROMISING, probe.score_in_order(other) + MARGIN) if plain.size == other.size else PROMISING

        def locate(which: np.ndarray, indices: np.ndarray, layouts: list = layouts) -> np.ndarray:
            return np.array([layouts[i].locate(indices) for i in which])

        for i, _ in probe.best(other, len(layouts), locate, keep=1, floor=floor):
            yield layouts[i].step(case, role)


def packed_sizes(shape: Shape) -> list[int]:
    """Of the buffers that hold images of this shape with their channels padded to whole blocks."""
    if len(shape) not in (_NCHW - 1, _NCHW) or math.prod(shape[-2:]) == 1:
        return []
    channels = shape[-3]
    return sorted({math.prod(shape) // channels * (channels + -channels % n) for n in _BLOCKS[:3] if channels % n})


@lru_cache(maxsize=32)
def _layouts(shape: Shape, given: Shape) -> list[_Blocked | _Padded | _Skewed]:
    padded = _with_padding(shape, given) if math.prod(given) > math.prod(shape) else ()
    return [*padded, *(_with_skew(shape) if shape == given else ()), *_in_blocks(shape, given)]


def _with_padding(shape: Shape, given: Shape) -> Iterator[_Padded]:
    size, room = math.prod(shape), math.prod(given)
    if len(given) == len(shape) and all(m >= n for n, m in zip(shape, given, strict=True)):
        yield _Padded(shape, shape, given)
    for axis, length in reversed(list(enumerate(shape))):
        if room % (size // length) == 0:
            yield _Padded(shape, shape, replaced(shape, axis, room // (size // length)))
    for outer in sorted({math.prod(shape[:axis]) for axis in range(len(shape))}, reverse=True):
        if room % outer == 0:
            yield _Padded(shape, (outer, size // outer), (outer, room // outer))


def _with_skew(shape: Shape) -> Iterator[_Skewed]:
    for length in {math.prod(shape[-count:]) for count in (1, 2)}:
        pitches = {-(-length // alignment) * alignment for alignment in (*_BLOCKS, 128, 256)}
        longest = min(2 * length, math.prod(shape) // 3)
        yield from (_Skewed(shape, length, pitch) for pitch in sorted(pitches) if 2 < length < pitch <= longest)


def _in_blocks(shape: Shape, given: Shape) -> Iterator[_Blocked]:
    size, room, rank = math.prod(shape), math.prod(given), len(shape)
    places = [(axis, axis) for axis in range(min(rank - 1, 2))]
    if rank > 2:
        places.append((rank - 1, int(rank >= _NCHW)))  # a channels-last tensor
    for (axis, outer), block in itertools.product(places, _BLOCKS):
        layout = _Blocked(shape, axis, block, outer)
        # Without padding, one block is a transpose, and blocks of the last axis are attention heads.
        if math.prod(layout.stored) == room and (
            room > size
            or (rank == _NCHW and axis == 1 and layout.stored == given)
            or (layout.blocks > 1 and (rank == _NCHW or axis == outer))
        ):
            yield layout
