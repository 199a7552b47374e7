"""A tensor that is read from its file a box at a time."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Box, Origin, Shape, Tensor, by_stride, extent, row_major_strides

WORTH_A_READ = 1 << 15  # reading through this many unwanted bytes costs less than one more call
LAYER_BYTES = 1 << 19
SHRANK = "the file shrank while it was read; let its writer finish, then try again"
CHANGED = "the file was replaced or rewritten while it was read; let its writer finish, then try again"


class Stamp(NamedTuple):
    """Tells one version of a file from the next. A file is opened anew for each read, so each read checks it."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)

    def change(self, file: int | str) -> str | None:
        """What has happened to an open file or a path since. Ask after reading, so that no write can come between."""
        status = os.stat(file)
        if (status.st_ino, status.st_size, status.st_mtime_ns) == self:
            return None
        return SHRANK if status.st_ino == self.inode and status.st_size < self.size else CHANGED


class FileTensor(Tensor):
    """Values that lie in a file as they would in memory; `strides` counts elements.

    They are read, not mapped: mapped pages count as resident, and a file that shrinks would kill the process.
    """

    def __init__(
        self,
        path: str,
        offset: int,
        shape: Sequence[int],
        dtype: np.dtype,
        origin: Origin,
        strides: Sequence[int] | None = None,
        stamp: Stamp | None = None,
    ) -> None:
        self.stamp = stamp  # None for a file that nothing else writes
        self.path, self.offset, self.shape, self.dtype, self.origin = path, offset, tuple(shape), dtype, origin
        self.strides = row_major_strides(self.shape) if strides is None else tuple(strides)

    def read(self, box: Box, buffer: np.ndarray | None = None) -> np.ndarray:
        lengths = extent(box)
        if 0 in lengths:
            return np.empty(lengths, self.dtype)
        with self._opened() as file:
            return self._gather(file, self._start(box), lengths, buffer)

    def read_spans(self, spans: Sequence[tuple[int, int]]) -> np.ndarray:
        """Runs of the stored values, end to end. Each is its first place in storage and its length."""
        width, done = self.dtype.itemsize, 0
        data = np.empty(sum(length for _, length in spans) * width, np.uint8)
        with self._opened() as file:
            for first, length in spans:
                self._fill(file, self.offset + first * width, data[done : (done := done + length * width)])
        return data.view(self.dtype)

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            with open(self.path, "rb", buffering=0) as file:
                yield file
                if self.stamp and (change := self.stamp.change(file.fileno())):
                    raise ReadError(f"{self.path}: {change}")
        except OSError as error:
            raise ReadError(f"{self.path}: {error.strerror or error}") from error

    def _start(self, box: Box) -> int:
        elements = sum(part.start * stride for part, stride in zip(box, self.strides, strict=True))
        return self.offset + elements * self.dtype.itemsize

    def _gather(self, file: BinaryIO, start: int, lengths: Shape, buffer: np.ndarray | None) -> np.ndarray:
        if self._span(lengths) <= max(2 * self.dtype.itemsize * math.prod(lengths), WORTH_A_READ):
            return self._read_through(file, start, lengths, buffer)
        # The box is thin in the file: take it in layers along its slowest axis.
        order = self.order
        slowest = next(axis for axis in order if lengths[axis] > 1)
        values = np.empty([lengths[axis] for axis in order], self.dtype).transpose(np.argsort(order))
        jump = self.strides[slowest] * self.dtype.itemsize
        layer = (*lengths[:slowest], 1, *lengths[slowest + 1 :])
        near = jump <= WORTH_A_READ >= self._span(layer)
        depth, read = (LAYER_BYTES // max(jump, 1), self._read_through) if near else (1, self._gather)
        for step in range(0, lengths[slowest], depth):
            part = values[(*(slice(None),) * slowest, slice(step, step + depth))]
            part[...] = read(file, start + step * jump, part.shape, buffer)
        return values

    def _span(self, lengths: Shape) -> int:
        """Bytes from a box's first value to its last."""
        return self.dtype.itemsize * (1 + sum((n - 1) * step for n, step in zip(lengths, self.strides, strict=True)))

    def _read_through(self, file: BinaryIO, start: int, lengths: Shape, buffer: np.ndarray | None) -> np.ndarray:
        span = self._span(lengths)
        data = buffer[:span] if buffer is not None and buffer.size >= span else np.empty(span, np.uint8)
        self._fill(file, start, data)
        return np.ndarray(lengths, self.dtype, data, strides=[stride * self.dtype.itemsize for stride in self.strides])

    def _fill(self, file: Any, start: int, data: np.ndarray) -> None:
        file.seek(start)
        rest = data.data
        while count := file.readinto(rest):
            if count == len(rest):
                return
            rest = rest[count:]
        raise ReadError(f"{self.path}: {SHRANK}")

    @property
    def order(self) -> Shape:
        return by_stride(self.strides)

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        if self.strides != row_major_strides(self.shape) or math.prod(shape) != self.size:
            return super().reshaped(shape)
        return FileTensor(self.path, self.offset, shape, self.dtype, self.origin, stamp=self.stamp)

    def transposed(self, axes: Sequence[int]) -> Tensor:
        shape, strides = [self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes]
        return FileTensor(self.path, self.offset, shape, self.dtype, self.origin, strides, self.stamp)

    def sliced(self, window: Box) -> Tensor:
        start = self._start(window)
        return FileTensor(self.path, start, extent(window), self.dtype, self.origin, self.strides, self.stamp)
