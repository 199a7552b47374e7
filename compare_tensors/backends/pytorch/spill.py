"""The tensors of a traced run that do not fit in memory, in a temporary file."""

import ctypes
import mmap
import os
import tempfile
import weakref
from dataclasses import dataclass

import torch
from torch.utils.weak import WeakIdKeyDictionary

from compare_tensors.backends import store
from compare_tensors.core.errors import UsageError

SMALLEST = 4 * mmap.PAGESIZE  # bytes; each tensor starts on a page of its own


@dataclass(frozen=True)
class Spilled:
    spill: "Spill"
    position: int  # in the file
    length: int  # bytes
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]

    def tensor(self) -> torch.Tensor:
        """Mapped anew each time, so that it costs memory only while it is in use, and only for what is read of it."""
        skipped = self.position % mmap.ALLOCATIONGRANULARITY
        file = self.spill.descriptor
        memory = mmap.mmap(file, skipped + self.length, access=mmap.ACCESS_COPY, offset=self.position - skipped)
        return torch.frombuffer(memory, dtype=self.dtype, offset=skipped).as_strided(self.shape, self.strides)


class Spill:
    """It runs no torch operator, since it is called while those are being watched."""

    def __init__(self) -> None:
        self.descriptor = -1
        self._held = 0
        # By the memory that they are of: the runs of addresses that are in the file, each with its position there.
        self._written: WeakIdKeyDictionary = WeakIdKeyDictionary()
        self._counted: WeakIdKeyDictionary = WeakIdKeyDictionary()

    def kept(self, tensor: torch.Tensor) -> torch.Tensor | Spilled:
        """The tensor itself while there is room. A view shares the bytes of what it is a view of."""
        if not _is_plain(tensor) or (memory := tensor.untyped_storage()).nbytes() < SMALLEST or memory in self._counted:
            return tensor
        if memory not in self._written and self._held + memory.nbytes() <= store.IN_MEMORY:
            self._held += memory.nbytes()
            self._counted[memory] = True
            return tensor
        last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
        wanted = range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())
        runs = self._written.setdefault(memory, {})
        run = next((run for run in runs if run.start <= wanted.start and wanted.stop <= run.stop), wanted)
        if run not in runs:
            runs[run] = self._write(run)
        position = runs[run] + wanted.start - run.start
        return Spilled(self, position, len(wanted), tensor.dtype, tensor.shape, tensor.stride())

    def forget(self, memory: object) -> None:
        """It is about to be overwritten."""
        self._written.pop(memory, None)
        self._counted.pop(memory, None)

    def _write(self, addresses: range) -> int:
        try:
            if self.descriptor < 0:
                with tempfile.TemporaryFile(prefix="compare-tensors-") as created:
                    self.descriptor = os.dup(created.fileno())
                weakref.finalize(self, os.close, self.descriptor)
            with open(self.descriptor, "r+b", closefd=False) as file:
                end = file.seek(0, os.SEEK_END)
                position = file.seek(end + -end % mmap.PAGESIZE)
                file.write((ctypes.c_char * len(addresses)).from_address(addresses.start))
        except OSError as error:
            reason = f"{tempfile.gettempdir()}: cannot hold the module's tensors ({error.strerror or error})"
            raise UsageError(f"{reason}; set TMPDIR to a roomier folder, or use smaller inputs") from error
        return position


def _is_plain(tensor: torch.Tensor) -> bool:
    """Its bytes, in the CPU's memory, are all that there is to it."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or not tensor.is_cpu or not tensor.numel():
        return False
    return (
        not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()) and tensor.data_ptr() != 0
    )
