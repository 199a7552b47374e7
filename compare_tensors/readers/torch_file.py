"""torch.save, through torch's restricted unpickler, which builds tensors and plain containers and runs nothing else."""

import pickle
import re
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import IO, Any
from zipfile import ZIP_STORED, ZipInfo

from compare_tensors.core.tensor import ArrayTensor, Origin, Side, Tensor
from compare_tensors.readers.memory import side_of, tensor_of
from compare_tensors.readers.source import Malformed, Source, check_unchanged, library, stored
from compare_tensors.readers.zip_entries import check_inflation, data_start


class _Restricted(Malformed):
    """The file may be sound, but torch's restricted unpickler does not take it."""


def read(source: Source, entries: Sequence[ZipInfo] = ()) -> Side:
    """`entries` are those of the zip file; the format before it has none."""
    if not (entries or source.head.startswith(b"\x80")):
        raise Malformed("not a torch file, whatever its name; save or download it again")
    _check_entries(entries)
    origin = Origin("torch", source.path)
    if _is_mappable(source, entries):
        try:
            value, addresses = _load(source.location)
        except _Restricted:
            from compare_tensors.readers import torch_checkpoint

            return torch_checkpoint.read(source, entries)
        check_unchanged(source.stamp, source.location)
        if (base := _mapped_at(source, entries, addresses)) is not None:
            return side_of(value, origin, partial(_in_file, source, base))
    with open(source.location, "rb") as file:
        side = unpickled(file, origin, entries)
        check_unchanged(source.stamp, file.fileno())
    return side


def unpickled(file: IO[bytes], origin: Origin, entries: Sequence[ZipInfo]) -> Side:
    """Read whole, into memory."""
    _check_entries(entries)
    return side_of(_load(file)[0], origin)


def _check_entries(entries: Sequence[ZipInfo]) -> None:
    for entry in entries:
        check_inflation(entry)
        if entry.filename.endswith("/constants.pkl"):
            raise Malformed("a TorchScript program, which is never loaded; save its state_dict() instead")


def _is_mappable(source: Source, entries: Sequence[ZipInfo]) -> bool:
    if source.path.endswith(".safetensors"):  # given a path, torch.load would believe the suffix
        return False
    if {entry.compress_type for entry in entries} != {ZIP_STORED}:
        return False
    orders = (entry for entry in entries if entry.filename.endswith("/byteorder"))
    return all(source.read(data_start(source, entry), entry.file_size) == sys.byteorder.encode() for entry in orders)


def _mapped_at(source: Source, entries: Sequence[ZipInfo], addresses: set[int]) -> int | None:
    """The address of the file's first byte, if the storages lie in memory just as their records do in the file."""
    records = (entry for entry in entries if entry.file_size and re.search(r"/data/[^/]+$", entry.filename))
    starts = {data_start(source, entry) for entry in records}
    if not starts or not addresses:
        return None
    base = min(addresses) - min(starts)
    return base if addresses == {base + start for start in starts} else None


def _in_file(source: Source, base: int, value: object, origin: Origin) -> Tensor:
    """Read from the file, not through torch's mapping: that shows later writes, and crashes if the file shrinks."""
    check_unchanged(source.stamp, source.location)
    tensor = tensor_of(value, origin)
    if isinstance(tensor, ArrayTensor) and tensor.size:
        values = tensor.values
        if 0 <= (offset := values.ctypes.data - base) < source.size:
            if values.flags.c_contiguous:
                return stored(source, offset, values.nbytes, values.shape, values.dtype, tensor.origin)
            strides = tuple(stride // values.itemsize for stride in values.strides)
            return source.tensor(offset, values.shape, values.dtype, tensor.origin, strides)
    check_unchanged(source.stamp, source.location)  # it is a copy, such as a sparse tensor made dense
    return tensor


def _load(file: str | IO[bytes]) -> tuple[Any, set[int]]:
    """The value, and the addresses of its storages. A path is mapped into memory."""
    addresses: set[int] = set()

    def on_cpu(storage: Any, location: str) -> Any:
        if storage.nbytes():
            addresses.add(storage.data_ptr())
        return storage

    try:
        import torch
    except ImportError:
        raise Malformed(
            "a torch file, which needs torch; in the project's folder, run: pip install '.[torch]'"
        ) from None
    with library("torch file"), warnings.catch_warnings(action="ignore"):
        try:
            with torch.sparse.check_sparse_tensor_invariants():  # false indices would write outside the dense copy
                value = torch.load(file, map_location=on_cpu, weights_only=True, mmap=isinstance(file, str))
        except pickle.UnpicklingError as error:
            named = re.search(r"GLOBAL ([\w.]+)", str(error))
            if not named and "Unsupported operand" in str(error):
                raise _Restricted(
                    "damaged, or in torch's old format with a pickle protocol other than 2; "
                    "save it with torch.save's defaults"
                ) from None
            raise _Restricted(
                f"holds pickled objects{f' ({named[1]})' if named else ''}, which can run code and are never loaded; "
                "save only tensors, such as module.state_dict()"
            ) from None
        except RuntimeError as error:
            if "_rebuild_wrapper_subclass" not in str(error):
                raise
            raise _Restricted(
                "holds a subclass of Tensor, such as a DTensor; save it with torch.save's defaults"
            ) from None
    return value, addresses
