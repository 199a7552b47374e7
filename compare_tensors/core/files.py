"""Writing outputs: whole or not at all, and never over an input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeGuard

from compare_tensors.core.errors import UsageError

PathLike = str | os.PathLike[str]


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input or another output."""
    sources = [Path(path) for path in inputs if path is not None and os.path.exists(path)]
    seen: set[Path] = set()
    for output in (Path(path) for path in outputs if path is not None):
        target = Path(os.path.realpath(output))
        if target in seen:
            raise UsageError(f"{output}: named for two outputs; give each its own path")
        seen.add(target)
        if not target.parent.is_dir():
            raise UsageError(f"{output}: the folder {output.parent} does not exist; make it first")
        if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise UsageError(f"{output}: cannot be written (it or its folder is read-only); choose another path")
        for source in sources:
            real = source.resolve()
            if target.exists() and (target.samefile(source) or target in real.parents):
                raise UsageError(f"{output}: writing here would replace the input {source}; choose another path")
            if real in target.parents and (target.exists() or target.suffix in (".npy", ".npz", ".png")):
                raise UsageError(f"{output}: it would become part of the input {source}; choose a path outside it")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it takes the real name only once it is complete.

    A folder replaces only an empty one.
    """
    import tempfile

    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise UsageError(f"{path}: not a regular file; choose another path")
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent, ignore_cleanup_errors=True) as staging:
            yield Path(staging, target.name)
            os.replace(Path(staging, target.name), target)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written ({error.strerror or error}); choose another path") from error


def is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str) or hasattr(value, "__fspath__")
