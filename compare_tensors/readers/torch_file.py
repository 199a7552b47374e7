"""torch.save, through torch's restricted unpickler, which builds tensors and plain containers and runs nothing else."""

import pickle
import re
import warnings
import zipfile
from typing import IO

from compare_tensors.readers.memory import side_of
from compare_tensors.readers.npz import check_inflation
from compare_tensors.readers.source import Malformed, Source, library
from compare_tensors.tensor import Origin, Side


def read(source: Source) -> Side:
    if not source.head.startswith((b"PK", b"\x80")):
        raise Malformed("not a torch file, whatever its name; save or download it again")
    return unpickled(source.path, Origin("torch", source.path))


def unpickled(file: str | IO[bytes], origin: Origin) -> Side:
    mappable = False
    with library("torch file"):
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                entries = archive.infolist()
            for entry in entries:
                check_inflation(entry)
            if any(entry.filename.endswith("/constants.pkl") for entry in entries):
                raise Malformed("a TorchScript program, which is never loaded; save its state_dict() instead")
            mappable = isinstance(file, str) and all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
    try:
        import torch
    except ImportError:
        raise Malformed(
            "a torch file, which needs torch; in the project's folder, run: pip install '.[torch]'"
        ) from None
    if not isinstance(file, str):
        file.seek(0)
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
