"""The cause `packed`: one side stores the values with channels in blocks, or with padding between rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from compare_tensors.causes.tensors.case import Case, Step
from compare_tensors.causes.tensors.probe import PROMISING, Probe
from compare_tensors.causes.tensors.sample import ROLES, Role, opposite, real
from compare_tensors.causes.tensors.views import flat_part, replaced, reshape, transpose, window
from compare_tensors.core.gather import Points, gather_flat
from compare_tensors.core.grid import scrambled
from compare_tensors.core.tensor import Pair, Shape, Tensor, row_major_strides, whole

_BLOCKS = (4, 8, 16, 32, 2, 64)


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

    def step(self, case: Case, role: Role) -> Step:
        back = np.argsort(self.order).tolist()
        back.insert(self.axis + 1, len(self.shape))
        length = self.shape[self.axis]
        padded = replaced(self.shape, self.axis, self.blocks * self.block)
        padding = f", padded from {length} to {padded[self.axis]}" if padded != self.shape else ""
        name = f" (NC{self.block}HW{self.block})" if len(self.shape) == 4 and self.outer == 1 else ""
        cut = f"[{':, ' * self.axis}:{length}]" if padding else ""

        def unpack(tensor: Tensor) -> Tensor:
            return window(reshape(transpose(reshape(tensor, self.stored), back), padded), whole(self.shape))

        return Step(
            "packed",
            f"The {role} stores axis {self.axis} in blocks of {self.block}{name}{padding}.",
            {"side": role, "axis": self.axis, "block": self.block, "stored_shape": list(self.stored)}
            | _padding(self, case.tensor(role)),
            f"{role} = {role}.reshape({self.stored}).transpose({tuple(back)}).reshape({padded}){cut}",
            case.moved(role, unpack),
        )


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

    def step(self, case: Case, role: Role) -> Step:
        padding = _padding(self, case.tensor(role))
        if self.rows == self.shape:
            grown = enumerate(zip(self.rows, self.stored, strict=True))
            what = " and ".join(f"axis {axis} from {n} to {m}" for axis, (n, m) in grown if n != m)
        else:
            what = f"each run of {self.rows[1]} values to {self.stored[1]}"
        cut = ", ".join(":" if n == m else f":{n}" for n, m in zip(self.rows, self.stored, strict=True))
        before = "" if case.tensor(role).shape == self.stored else f".reshape({self.stored})"
        after = "" if self.rows == self.shape else f".reshape({self.shape})"
        return Step(
            "packed",
            f"The {role} pads {what}{', and holds other values there' * ('values' in padding.values())}.",
            {"side": role, "rows": list(self.rows), "stored_shape": list(self.stored)} | padding,
            f"{role} = {role}{before}[{cut}]{after}",
            case.moved(role, lambda t: reshape(window(reshape(t, self.stored), whole(self.rows)), self.shape)),
        )


@dataclass(frozen=True)
class _Skewed:
    """Padded rows that were read as if they were not: each starts later, and the last ones are lost."""

    shape: Shape
    length: int
    pitch: int

    def locate(self, indices: np.ndarray) -> np.ndarray:
        row, within = np.divmod(np.array(row_major_strides(self.shape)) @ indices, self.length)
        return np.where(row < math.prod(self.shape) // self.pitch, row * self.pitch + within, -1)

    def step(self, case: Case, role: Role) -> Step:
        size, other = math.prod(self.shape), opposite(role)
        rows = size // self.pitch

        def rows_of(tensor: Tensor, pitch: int) -> Tensor:
            return window(reshape(flat_part(tensor, 0, rows * pitch), (rows, pitch)), whole((rows, self.length)))

        pitches = (self.pitch, self.length) if role == "reference" else (self.length, self.pitch)
        mask = case.pair.mask and rows_of(case.pair.mask, pitches[0])
        return Step(
            "packed",
            f"The {role}'s rows of {self.length} values lie {self.pitch} apart, but were read as if unpadded.",
            {"side": role, "rows": [rows, self.length], "stored_shape": [rows, self.pitch]},
            f"{role}, {other} = {role}.ravel()[:{rows * self.pitch}].reshape(-1, {self.pitch})[:, :{self.length}], "
            f"{other}.reshape(-1, {self.length})[:{rows}]",
            case.with_pair(
                Pair(rows_of(case.pair.reference, pitches[0]), rows_of(case.pair.candidate, pitches[1]), mask)
            ),
            bits=8,
        )


def _padding(layout: _Blocked | _Padded, tensor: Tensor) -> dict[str, str]:
    """What a sample of the padding holds, if there is any."""
    places = np.append(scrambled(512) * tensor.size, tensor.size - 1).astype(np.intp)
    places = places[layout.is_padding(np.unravel_index(places, layout.stored))]
    levels = np.unique(real(gather_flat(tensor, places))).size
    return {"padding": "constant" if levels == 1 else "values"} if levels else {}


def packed(case: Case) -> Iterator[Step]:
    for role in ROLES:
        plain, other = case.tensor(opposite(role)), case.tensor(role)
        layouts = _listed_layouts(plain.shape, other.shape) if plain.size <= other.size <= 64 * plain.size else []
        if not layouts:
            continue
        probe = case.probe if role == "candidate" else Probe(plain, None, case.tolerance)
        floor = max(PROMISING, probe.score_in_order(other) + 1e-3) if plain.size == other.size else PROMISING

        def locate(which: np.ndarray, indices: np.ndarray, layouts: list = layouts) -> np.ndarray:
            return np.array([layouts[i].locate(indices) for i in which])

        for i, _ in probe.best(other, len(layouts), locate, keep=1, floor=floor):
            yield layouts[i].step(case, role)


@lru_cache(maxsize=32)
def _listed_layouts(shape: Shape, given: Shape) -> list[_Blocked | _Padded | _Skewed]:
    return list(_layouts(shape, given))


def _layouts(shape: Shape, given: Shape) -> Iterator[_Blocked | _Padded | _Skewed]:
    size, room, rank = math.prod(shape), math.prod(given), len(shape)
    if room > size:
        if len(given) == rank and all(m >= n for n, m in zip(shape, given, strict=True)):
            yield _Padded(shape, shape, given)
        for axis, length in reversed(list(enumerate(shape))):
            if room % (size // length) == 0:
                yield _Padded(shape, shape, replaced(shape, axis, room // (size // length)))
        for outer in sorted({math.prod(shape[:axis]) for axis in range(rank)}, reverse=True):
            if room % outer == 0:
                yield _Padded(shape, (outer, size // outer), (outer, room // outer))
    if shape == given:
        for length in {math.prod(shape[-count:]) for count in (1, 2)}:
            pitches = {-(-length // alignment) * alignment for alignment in (*_BLOCKS, 128, 256)}
            yield from (
                _Skewed(shape, length, p) for p in sorted(pitches) if 2 < length < p <= min(2 * length, size // 3)
            )
    places = [(axis, axis) for axis in range(min(rank - 1, 2))]
    if rank >= 3:
        places.append((rank - 1, int(rank > 3)))  # a channels-last tensor
    for axis, outer in places:
        for block in _BLOCKS:
            layout = _Blocked(shape, axis, block, outer)
            # Without padding, one block is a transpose, and blocks of the last axis are attention heads.
            if math.prod(layout.stored) == room and (
                room > size
                or (rank == 4 and axis == 1 and layout.stored == given)
                or (layout.blocks > 1 and (rank == 4 or axis == outer))
            ):
                yield layout
