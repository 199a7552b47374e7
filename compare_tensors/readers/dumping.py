"""`ct.dump`: a dump that grows by one tensor a call, from code in any array library."""

import itertools
import json
import os
import re
import sys
import threading
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike, atomic
from compare_tensors.core.tensor import Tensor
from compare_tensors.readers.dump_folder import INDEX, Entry, _write
from compare_tensors.readers.memory import as_side


@dataclass
class _Dump:
    names: set[str] = field(default_factory=set)
    rows: list[str] = field(default_factory=list)  # of its index


_started: dict[Path, _Dump] = {}  # by this process
_lock = threading.Lock()  # JAX calls back from its own threads


def add(folder: PathLike, name: str, tensor: Any) -> None:
    """The dump is whole after every call, so a port that crashes halfway can still be compared."""
    jax = sys.modules.get("jax")
    if jax is not None and isinstance(tensor, jax.core.Tracer):  # under jit it has no values yet
        jax.debug.callback(partial(add, os.path.abspath(folder), name), tensor, ordered=True)
        return
    values = _values(tensor, name)
    path = Path(os.path.realpath(folder))
    with _lock:
        if path not in _started or not (path / INDEX).exists():
            _started[path] = _start(folder)
        dump = _started[path]
        calls = (name if count == 1 else f"{name}#{count}" for count in itertools.count(1))
        name = next(call for call in calls if call not in dump.names)
        entry = Entry(
            name, f"{len(dump.rows):04}_{re.sub(r'[^A-Za-z0-9_.-]', '_', name[-120:])}.npy", values.dtype.name
        )
        with atomic(path / entry.file) as staging, open(staging, "wb") as file:
            _write(file, values)
        dump.names.add(name)
        dump.rows.append(json.dumps(entry._asdict()))
        with atomic(path / INDEX) as staging:
            staging.write_text('{"tensors": [\n' + ",\n".join(dump.rows) + "\n]}\n", encoding="ascii")


def make_parent(path: PathLike) -> None:
    try:
        os.makedirs(os.path.dirname(os.path.realpath(path)), exist_ok=True)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written ({error.strerror}); choose another path") from error


def _start(folder: PathLike) -> _Dump:
    if os.path.exists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise UsageError(f"{folder}: already exists, and a dump replaces nothing; remove it or choose another path")
    make_parent(os.path.join(folder, INDEX))
    return _Dump()


def _values(tensor: Any, name: object) -> np.ndarray:
    if not isinstance(name, str):
        raise UsageError(f"the order is dump(folder, name, tensor), and a name is text, not a {type(name).__name__}")
    mlx = sys.modules.get("mlx.core")
    if mlx is not None and isinstance(tensor, mlx.array) and tensor.dtype == mlx.bfloat16:  # numpy refuses its buffer
        import ml_dtypes

        return np.asarray(tensor.astype(mlx.float32)).astype(ml_dtypes.bfloat16)
    side = as_side(tensor)
    if not isinstance(side, Tensor):
        raise UsageError(f"{name}: a {type(tensor).__name__} is no tensor; dump its members one by one")
    return side.array()
