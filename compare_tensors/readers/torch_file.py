"""torch.save, through torch's restricted unpickler, which builds tensors and plain containers and runs nothing else."""

import pickle
import re
import warnings
from collections.abc import Sequence
from typing import IO
from zipfile import ZIP_STORED, ZipInfo

from compare_tensors.core.tensor import Origin, Side
from compare_tensors.readers.memory import side_of
from compare_tensors.readers.source import Malformed, Source, check_inflation, library


def read(source: Source, entries: Sequence[ZipInfo] = ()) -> Side:
    if not (entries or source.head.startswith(b"\x80")):
        raise Malformed("not a torch file, whatever its name; save or download it again")
    origin = Origin("torch", source.path)
    if source.path.endswith(".safetensors"):  # given a path, torch.load would believe the suffix
        with open(source.path, "rb") as file:
            return unpickled(file, origin, entries)
    return unpickled(source.path, origin, entries)


def unpickled(file: str | IO[bytes], origin: Origin, entries: Sequence[ZipInfo]) -> Side:
    """`entries` are those of the zip file; the format before it has none."""
    for entry in entries:
        check_inflation(entry)
        if entry.filename.endswith("/constants.pkl"):
            raise Malformed("a TorchScript program, which is never loaded; save its state_dict() instead")
    mappable = isinstance(file, str) and {entry.compress_type for entry in entries} == {ZIP_STORED}
    try:
        import torch
    except ImportError:
        raise Malformed(
            "a torch file, which needs torch; in the project's folder, run: pip install '.[torch]'"
        ) from None
    with library("torch file"), warnings.catch_warnings(action="ignore"):
        try:
            with torch.sparse.check_sparse_tensor_invariants():  # false indices would write outside the dense copy
                value = torch.load(file, map_location="cpu", weights_only=True, mmap=mappable)
        except pickle.UnpicklingError as error:
            named = re.search(r"GLOBAL ([\w.]+)", str(error))
            raise Malformed(
                f"holds pickled objects{f' ({named[1]})' if named else ''}, which can run code and are never loaded; "
                "save only tensors, such as module.state_dict()"
            ) from None
    return side_of(value, origin)
