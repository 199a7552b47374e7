"""Tensors derived from others without being computed."""

import functools
import math
import threading
from collections.abc import Callable, Sequence

import numpy as np

from compare_tensors.core.blocks import boxes, map_boxes
from compare_tensors.core.file_tensor import FileTensor
from compare_tensors.core.gather import Derived, Points, fits_in_memory, gather, gather_flat, read_flat
from compare_tensors.core.grid import SAMPLE_SIZE
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.core.tensor import ArrayTensor, Box, Pair, Tensor, extent, row_major_strides

BUDGET = 1 << 17  # values in a box on which several operations follow each other


def reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    shape = tuple(shape)
    if shape == tensor.shape:
        return tensor
    if isinstance(tensor, ArrayTensor) and (tensor.values.flags.c_contiguous or fits_in_memory(tensor)):
        return tensor.reshaped(shape)
    if isinstance(tensor, FileTensor) and tensor.strides == row_major_strides(tensor.shape):
        return tensor.reshaped(shape)
    strides = row_major_strides(shape)

    def read(box: Box) -> np.ndarray:
        lengths = extent(box)
        start = sum(part.start * stride for part, stride in zip(box, strides, strict=True))
        span = 1 + sum((n - 1) * stride for n, stride in zip(lengths, strides, strict=True))
        if span <= max(4 * math.prod(lengths), 1 << 14):
            run = np.ascontiguousarray(read_flat(tensor, start, start + span))
            return np.ndarray(lengths, run.dtype, run.view(np.uint8), strides=[n * run.itemsize for n in strides])
        axis = next(axis for axis, n in enumerate(lengths) if n > 1)
        layers = range(box[axis].start, box[axis].stop)
        return np.concatenate([read(replaced(box, axis, slice(i, i + 1))) for i in layers], axis)

    def at(points: Points) -> np.ndarray:
        return gather_flat(tensor, np.asarray(sum(i * stride for i, stride in zip(points, strides, strict=True))))

    return Derived(tensor, shape, read, at, order=range(len(shape)))


def flat_part(tensor: Tensor, start: int, stop: int) -> Tensor:
    return window(reshape(tensor, (tensor.size,)), (slice(start, stop),))


def both(pair: Pair, move: Callable[[Tensor], Tensor]) -> Pair:
    """The same move on both sides, and on the mask."""
    return Pair(move(pair.reference), move(pair.candidate), pair.mask and move(pair.mask))


def transpose(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    moved = tensor.transposed(axes)
    if not isinstance(tensor, Derived):
        return moved
    back = np.argsort(axes).tolist()
    order = [back[axis] for axis in tensor.order]
    return Derived(tensor, moved.shape, moved.read, lambda at: tensor.at(tuple(at[axis] for axis in back)), order=order)


def window(tensor: Tensor, box: Box) -> Tensor:
    part = tensor.sliced(box)
    if not isinstance(tensor, Derived):
        return part
    return Derived(
        tensor,
        part.shape,
        part.read,
        lambda points: tensor.at(tuple(i + b.start for i, b in zip(points, box, strict=True))),
    )


def flip(tensor: Tensor, axis: int) -> Tensor:
    length = tensor.shape[axis]

    def read(box: Box) -> np.ndarray:
        return np.flip(tensor.read(replaced(box, axis, slice(length - box[axis].stop, length - box[axis].start))), axis)

    return Derived(tensor, tensor.shape, read, lambda at: gather(tensor, replaced(at, axis, length - 1 - at[axis])))


def roll(tensor: Tensor, axis: int, offset: int) -> Tensor:
    """Index i along `axis` holds what was at i + offset, around the end."""
    return take(tensor, axis, lambda index: (index + offset) % tensor.shape[axis])


def take(tensor: Tensor, axis: int, source_of: Callable[[np.ndarray], np.ndarray]) -> Derived:
    """Index i along `axis` holds what was at source_of(i)."""

    def read(box: Box) -> np.ndarray:
        wanted = source_of(np.arange(box[axis].start, box[axis].stop))
        low, high = int(wanted.min()), int(wanted.max())
        if isinstance(tensor, ArrayTensor) or high - low < 4 * wanted.size:
            return tensor.read(replaced(box, axis, slice(low, high + 1)))[(slice(None),) * axis + (wanted - low,)]
        ascending = np.sort(wanted)
        gaps = np.flatnonzero(np.diff(ascending) > 4) + 1
        runs = [slice(int(run[0]), int(run[-1]) + 1) for run in np.split(ascending, gaps)]
        values = np.concatenate([tensor.read(replaced(box, axis, run)) for run in runs], axis)
        present = np.concatenate([np.arange(run.start, run.stop) for run in runs])
        return values.take(np.searchsorted(present, wanted), axis)

    return Derived(
        tensor, tensor.shape, read, lambda points: gather(tensor, replaced(points, axis, source_of(points[axis])))
    )


def apply(function: Callable[..., np.ndarray], dtype: np.dtype, *operands: Tensor) -> Tensor:
    """An elementwise function. The first operand has the full shape, and the others broadcast to it."""

    if operands[0].size <= SAMPLE_SIZE:  # every value will be looked at, many times
        return ArrayTensor(function(*(t.array() for t in operands)).astype(dtype, copy=False), operands[0].origin)

    def read(box: Box) -> np.ndarray:
        parts = (
            t.read(tuple(b if n > 1 else slice(0, 1) for b, n in zip(box, t.shape, strict=True))) for t in operands
        )
        return function(*parts).astype(dtype, copy=False)

    def at(points: Points) -> np.ndarray:
        parts = (gather(t, tuple(np.minimum(i, n - 1) for i, n in zip(points, t.shape, strict=True))) for t in operands)
        return function(*parts).astype(dtype, copy=False)

    return Derived(operands[0], operands[0].shape, read, at, dtype)


def mapped(tensor: Tensor, function: Callable[..., np.ndarray], *others: Tensor) -> Tensor:
    """The same, with the first operand and the result in a float type that holds its values."""
    dtype = working_dtype(tensor.dtype)
    return apply(lambda values, *rest: function(values.astype(dtype, copy=False), *rest), dtype, tensor, *others)


def reduce(operation: np.ufunc, tensor: Tensor, axis: int) -> Tensor:
    """np.add or np.maximum along `axis`, which keeps length one. Nothing is computed before it is needed."""
    length, shape, lock = tensor.shape[axis], replaced(tensor.shape, axis, 1), threading.Lock()
    is_held = fits_in_memory(tensor, 1 / length)

    def reduced(values: np.ndarray, axis: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            if values.shape[axis] < 16 and values.size > 4096:  # numpy is slow along short rows
                return np.asarray(functools.reduce(operation, np.split(values, values.shape[axis], axis)))
            exact = np.float64 if operation is np.add and length > 1024 else None
            return np.asarray(operation.reduce(values, axis, exact, keepdims=True))

    if tensor.size <= SAMPLE_SIZE:
        return ArrayTensor(reduced(tensor.array(), axis).astype(tensor.dtype, copy=False))

    @functools.cache
    def every_row() -> np.ndarray:
        parts = boxes(tensor.shape, tensor.order, budget=BUDGET)
        values = np.empty(shape, np.float64 if length > 1024 else tensor.dtype)
        for box, part in zip(parts, map_boxes(lambda box: reduced(tensor.read(box), axis), parts), strict=True):
            rows = replaced(box, axis, slice(0, 1))
            values[rows] = operation(values[rows], part) if box[axis].start else part
        return values

    def read(box: Box) -> np.ndarray:
        if not is_held:
            return reduced(tensor.read(replaced(box, axis, slice(0, length))), axis).astype(tensor.dtype, copy=False)
        with lock:
            return every_row()[box].astype(tensor.dtype, copy=False)

    def at(points: Points) -> np.ndarray:
        rows = np.broadcast_arrays(*replaced(points, axis, np.zeros((1,) * points[axis].ndim, np.intp)))
        if is_held and rows[0].size * length > min(tensor.size // 24, 1 << 20):
            return every_row()[tuple(rows)].astype(tensor.dtype, copy=False)
        along = replaced(tuple(index[..., None] for index in rows), axis, np.arange(length))
        return reduced(gather(tensor, along), -1)[..., 0].astype(tensor.dtype, copy=False)

    return Derived(tensor, shape, read, at)


def everywhere(holds: Callable[..., np.ndarray], mask: Tensor | None, *operands: Tensor) -> bool:
    """Whether an elementwise condition holds wherever `mask` is true. It gives up early."""
    verdicts = apply(holds, np.dtype(bool), *operands)

    def in_box(box: Box) -> bool:
        return bool((verdicts.read(box) if mask is None else verdicts.read(box) | ~mask.read(box)).all())

    return all(map_boxes(in_box, boxes(verdicts.shape, *(tensor.order for tensor in operands[:2]), budget=BUDGET)))


def replaced(items: tuple, axis: int, item: object) -> tuple:
    return (*items[:axis], item, *items[axis + 1 :])
