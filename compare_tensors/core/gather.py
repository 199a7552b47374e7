"""Reading any tensor at scattered points, to propose, or a run at a time, to verify."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from compare_tensors.core.file_tensor import FileTensor
from compare_tensors.core.grid import SAMPLE_SIZE, choose_grid
from compare_tensors.core.tensor import ArrayTensor, Box, ComputedTensor, Shape, Tensor, whole

Points = tuple[np.ndarray, ...]  # one array of indices an axis; they broadcast together

HELD_BYTES = 1 << 26  # a tensor up to this size is worth having in memory
_GAP = 512  # values that cost less to read than to skip
_TILE = 2048  # values read around a point of a tensor that can only be read by boxes


class Derived(ComputedTensor):
    def __init__(
        self,
        source: Tensor,
        shape: Sequence[int],
        compute: Callable[[Box], np.ndarray],
        at: Callable[[Points], np.ndarray],
        dtype: np.dtype | None = None,
        order: Sequence[int] | None = None,
    ) -> None:
        super().__init__(shape, source.dtype if dtype is None else dtype, compute, source.origin)
        self.at, self._order = at, tuple(source.order if order is None else order)

    @property
    def order(self) -> Shape:
        return self._order

    def read(self, box: Box, buffer: np.ndarray | None = None) -> np.ndarray:
        with np.errstate(all="ignore"):  # a worker thread does not inherit the caller's setting
            return super().read(box)


def fits_in_memory(tensor: Tensor, part: float = 1) -> bool:
    return part * tensor.size * tensor.dtype.itemsize <= HELD_BYTES


def held(tensor: Tensor) -> Tensor:
    """In memory, if it is small enough."""
    if isinstance(tensor, ArrayTensor) or not fits_in_memory(tensor):
        return tensor
    return ArrayTensor(tensor.array(), tensor.origin)


def on_grid(tensor: Tensor, grid: tuple[np.ndarray, ...]) -> np.ndarray:
    """The values at every combination of these ascending indices."""
    if tuple(map(len, grid)) == tensor.shape:
        return tensor.array()
    return gather(tensor, np.ix_(*grid))


def sampled(tensor: Tensor, size: int = SAMPLE_SIZE) -> np.ndarray:
    """About `size` values, flat, from the same places of any tensor of this shape."""
    return on_grid(tensor, choose_grid(tensor.shape, size=size)).ravel()


def gather(tensor: Tensor, points: Points) -> np.ndarray:
    if isinstance(tensor, ArrayTensor):
        return tensor.values[points]
    if isinstance(tensor, Derived):
        return tensor.at(points)
    if isinstance(tensor, FileTensor):
        return _from_file(tensor, points)
    tile, room = [1] * tensor.ndim, _TILE
    for axis in reversed(tensor.order):
        tile[axis] = max(1, min(tensor.shape[axis], room))
        room //= tile[axis]
    indices = [index.ravel() for index in np.broadcast_arrays(*points)]
    tiles = np.ravel_multi_index([index // n for index, n in zip(indices, tile, strict=True)], tensor.shape)
    by_tile = np.argsort(tiles, kind="stable")
    values = np.empty(tiles.size, tensor.dtype)
    for members in np.split(by_tile, np.flatnonzero(np.diff(tiles[by_tile], prepend=-1)))[1:]:
        starts = [int(index[members[0]]) // n * n for index, n in zip(indices, tile, strict=True)]
        box = tuple(slice(s, min(s + n, end)) for s, n, end in zip(starts, tile, tensor.shape, strict=True))
        values[members] = tensor.read(box)[tuple(i[members] - s for i, s in zip(indices, starts, strict=True))]
    return values.reshape(np.broadcast_shapes(*(index.shape for index in points)))


def _from_file(tensor: FileTensor, points: Points) -> np.ndarray:
    """Values that lie near each other in the file come in one read."""
    places = np.asarray(sum(index * stride for index, stride in zip(points, tensor.strides, strict=True)))
    wanted, which = np.unique(places, return_inverse=True)
    values = np.empty(wanted.size, tensor.dtype)
    for batch in (slice(start, start + 8192) for start in range(0, wanted.size, 8192)):
        gaps = np.diff(wanted[batch], prepend=-2 * _GAP)
        firsts = np.flatnonzero(gaps > _GAP)
        read = np.where(gaps > _GAP, 1, gaps).cumsum() - 1  # where each value lies among those that are read
        spans = zip(wanted[batch][firsts].tolist(), np.diff(read[firsts], append=read[-1] + 1).tolist(), strict=True)
        values[batch] = tensor.read_spans(list(spans))[read]
    return values[which].reshape(places.shape)


def gather_flat(tensor: Tensor, positions: np.ndarray) -> np.ndarray:
    if isinstance(tensor, ArrayTensor) and tensor.values.flags.c_contiguous:
        return tensor.values.reshape(-1)[positions]
    return gather(tensor, np.unravel_index(positions.ravel(), tensor.shape)).reshape(positions.shape)


def read_flat(tensor: Tensor, start: int, stop: int) -> np.ndarray:
    """A run of values in row-major order."""
    parts = [tensor.read(box).reshape(-1) for box in _covering(tensor.shape, start, stop)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _covering(shape: Shape, start: int, stop: int) -> Iterator[Box]:
    if len(shape) <= 1:
        yield (slice(start, stop),)[: len(shape)]
        return
    inner = math.prod(shape[1:])
    while start < stop:
        row, within = divmod(start, inner)
        rows = 0 if within else (stop - start) // inner
        if rows:
            yield (slice(row, row + rows), *whole(shape[1:]))
            start += rows * inner
        else:
            end = min(inner, stop - row * inner)
            yield from ((slice(row, row + 1), *box) for box in _covering(shape[1:], within, end))
            start = row * inner + end
