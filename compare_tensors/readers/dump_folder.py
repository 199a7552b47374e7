"""The dumps that we write: .npy files, and an index of their true names, order and types. Or one .npz."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike, atomic
from compare_tensors.readers.source import Malformed, Source, blaming

INDEX = "compare-tensors.json"
Add = Callable[[str, Any], None]


class Entry(NamedTuple):
    name: str
    file: str
    dtype: str


@contextmanager
def writer(path: PathLike) -> Iterator[Add]:
    """Yield `add(name, array)`. The dump appears at `path` only if the block ends well, and replaces nothing."""
    target = Path(path)
    zipped = target.suffix.lower() == ".npz"
    if target.exists() and (zipped or not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{path}: already exists, and a dump replaces nothing; remove it or choose another path")
    names: set[str] = set()

    def add(name: str, array: object) -> None:
        if name in names:
            raise UsageError(f"{path}: two tensors are named {name!r}; give each its own name")
        names.add(name)
        store(name, np.asarray(array))

    with atomic(path) as staging, (_zip if zipped else _folder)(staging) as store:
        yield add


@contextmanager
def _folder(folder: Path) -> Iterator[Add]:
    entries: list[Entry] = []
    taken: set[str] = set()

    def store(name: str, values: np.ndarray) -> None:
        stem = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", name[-120:]) or "_"
        while stem.lower() in taken or re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)", stem):  # Windows devices
            stem = f"{len(entries)}_{stem}"
        taken.add(stem.lower())
        with open(folder / f"{stem}.npy", "wb") as file:
            _write(file, values)
        entries.append(Entry(name, f"{stem}.npy", values.dtype.name))

    folder.mkdir()
    yield store
    rows = ",\n".join(json.dumps(entry._asdict()) for entry in entries)
    (folder / INDEX).write_text(f'{{"tensors": [\n{rows}\n]}}\n', encoding="ascii")


@contextmanager
def _zip(path: Path) -> Iterator[Add]:
    import zipfile

    from compare_tensors.readers.npz import DTYPE_COMMENT

    def store(name: str, values: np.ndarray) -> None:
        entry = zipfile.ZipInfo(name.replace("\0", "_") + ".npy")
        if _is_nameless(values.dtype):
            entry.comment = DTYPE_COMMENT + values.dtype.name.encode()
        with archive.open(entry, "w", force_zip64=True) as file:
            _write(file, values)

    with zipfile.ZipFile(path, "w") as archive:
        yield store


def _is_nameless(dtype: np.dtype) -> bool:
    return dtype.type.__module__.startswith("ml_dtypes")


def _write(file: IO[bytes], values: np.ndarray) -> None:
    values = values.view(f"V{values.itemsize}") if _is_nameless(values.dtype) else values
    np.lib.format.write_array(file, values.astype(str) if values.dtype == object else values, allow_pickle=False)


def read_index(folder: str) -> list[Entry]:
    path = os.path.join(folder, INDEX)
    with blaming(path):
        try:
            entries = [Entry(**row) for row in json.loads(Source(path).text()[:])["tensors"]]
            if all(isinstance(field, str) for entry in entries for field in entry):
                return entries
        except (ValueError, TypeError, KeyError, RecursionError):
            pass
        raise Malformed("the dump's index is damaged; dump again, or remove it to go by file names")
