"""The tensors of a run, held in memory up to a limit and in a temporary file beyond it."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from typing import BinaryIO

import numpy as np

from compare_tensors.core.errors import UsageError
from compare_tensors.core.file_tensor import FileTensor
from compare_tensors.core.tensor import ArrayTensor, Origin, Tensor

IN_MEMORY = 64 << 20  # bytes
LARGE = 16 << 20  # bytes; a tensor of this size is always better off in the file
ALWAYS_IN_MEMORY = 1024  # bytes


class Store(Mapping[str, Tensor]):
    """The file goes when the last tensor that lies in it does."""

    def __init__(self) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._held = 0
        self._spill: _Spill | None = None

    def add(self, name: str, values: np.ndarray, origin: Origin | None = None) -> Tensor:
        if values.nbytes <= ALWAYS_IN_MEMORY or (values.nbytes < LARGE and self._held + values.nbytes <= IN_MEMORY):
            self._held += values.nbytes
            self._tensors[name] = ArrayTensor(values, origin)
            return self._tensors[name]
        try:
            self._spill = self._spill or _Spill()
            self._tensors[name] = _Spilled(self._spill, values, origin or Origin())
        except OSError as error:
            reason = f"{tempfile.gettempdir()}: cannot hold the model's tensors ({error.strerror or error})"
            raise UsageError(f"{reason}; set TMPDIR to a roomier folder, or use smaller inputs") from error
        return self._tensors[name]

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


class _Spill:
    def __init__(self) -> None:
        handle, path = tempfile.mkstemp(prefix="compare-tensors-")
        self.file, self.path = os.fdopen(handle, "wb"), f"/proc/self/fd/{handle}"
        if os.path.exists(self.path):  # then it needs no name, and goes however the process ends
            os.unlink(path)
            weakref.finalize(self, self.file.close)
        else:
            self.path = path
            weakref.finalize(self, _discard, self.file, path, os.getpid())


class _Spilled(FileTensor):
    def __init__(self, spill: _Spill, values: np.ndarray, origin: Origin) -> None:
        super().__init__(spill.path, spill.file.tell(), values.shape, values.dtype, origin)
        self.spill = spill
        spill.file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        spill.file.flush()


def _discard(file: BinaryIO, path: str, owner: int) -> None:
    try:
        file.close()
    finally:
        if os.getpid() == owner:  # not a forked copy
            os.unlink(path)
