"""An input file as every format sees it, and the checks that they share."""

import math
import mmap
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from compare_tensors.errors import ReadError, UsageError
from compare_tensors.readers import limits
from compare_tensors.tensor import FileTensor, Origin, Shape, Side, Tensor, TensorSet
from compare_tensors.wording import bracketed, printable, shortened

HEAD_BYTES = 4096
Text = bytes | mmap.mmap  # UTF-8
Opener = Callable[[], Tensor]
Found = Side | Opener  # an opener stands for a lone tensor that is costly to parse


class Malformed(Exception):
    """What is wrong with some content. `blaming` adds whose it is."""


@contextmanager
def blaming(path: str, member: str | None = None) -> Iterator[None]:
    """Turn what can go wrong in reading into a ReadError that starts with the file's name."""
    try:
        yield
    except ReadError:
        raise
    except (Malformed, UsageError, OSError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if isinstance(error, MemoryError):
            cause = "it does not fit in memory; save it as .npy or .safetensors, which are read in pieces"
        elif isinstance(error, FileNotFoundError):
            cause = "a link to a file that is gone" if os.path.islink(path) else "no such file; check the path"
        where = path if member is None else f"{path}: {shortened(member)}"
        raise ReadError(printable(f"{where}: {cause}")) from error


@contextmanager
def library(kind: str) -> Iterator[None]:
    """Around a call to a format's own library, which may fail in any way on a damaged file."""
    try:
        yield
    except (Malformed, ReadError, MemoryError):
        raise
    except Exception as error:
        reason = shortened(str(error).strip().partition("\n")[0] or type(error).__name__, 120)
        raise Malformed(f"not a readable {kind} ({reason}); it may be cut off, so save or copy it again") from error


class Source:
    """A regular file that is not empty: its path, size and first bytes."""

    def __init__(self, path: str) -> None:
        if "\0" in path:
            raise Malformed("no such file; check the path")
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # before opening it: a pipe would block
            raise Malformed("not a regular file; a pipe or device cannot be read twice, so save it to a file first")
        self.path, self.size = path, status.st_size
        self.suffix = os.path.splitext(path)[1].lower()
        self.head = self.read(0, HEAD_BYTES)
        if not self.head:
            raise Malformed("the file is empty; check that its writer flushed and closed it")

    def read(self, start: int, count: int) -> bytes:
        with open(self.path, "rb", buffering=0 if count <= HEAD_BYTES else -1) as file:
            if start:
                file.seek(min(start, self.size))
            return file.read(max(0, min(count, self.size - start)))

    def text(self) -> Text:
        if self.size > limits.TEXT_BYTES:
            raise Malformed(f"text over the limit of {limits.TEXT_BYTES >> 30} GiB; save it as .npy or .safetensors")
        if self.size < 1 << 22 or not hasattr(mmap, "MADV_HUGEPAGE"):
            return as_utf8(self.read(0, self.size))
        memory = mmap.mmap(-1, self.size, mmap.MAP_PRIVATE)  # huge pages fill three times as fast as a bytes object
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        with open(self.path, "rb") as file:
            if file.readinto(memory) < self.size:
                raise Malformed("the file shrank while it was read; let its writer finish, then try again")
        return as_utf8(memory)

    @cached_property
    def opening(self) -> bytes:
        """The first bytes as text, less leading space."""
        return as_utf8(self.head)[:].lstrip()


def as_utf8(data: Text) -> Text:
    from json import detect_encoding

    encoding = detect_encoding(data[:4])
    return data if encoding == "utf-8" else str(data, encoding, "replace").encode()


def checked_shape(lengths: object) -> Shape:
    if not isinstance(lengths, list | tuple) or not set(map(type, lengths)) <= {int} or min(lengths, default=0) < 0:
        raise Malformed(f"the shape {shortened(str(lengths))} is not a list of lengths")
    if len(lengths) > limits.RANK:
        raise Malformed(f"{len(lengths):,} axes are over the limit of {limits.RANK}")
    if math.prod(filter(None, lengths)) >= 2**58:
        raise Malformed(f"the shape {shortened(bracketed(lengths))} is absurdly large; the header is damaged")
    return tuple(lengths)


def check_bytes(held: int, shape: Sequence[int], dtype: np.dtype) -> None:
    needed = math.prod(shape) * dtype.itemsize
    if held != needed:
        advice = "it is cut off, so save or copy it again" if held < needed else "the shape does not cover the data"
        raise Malformed(f"holds {held:,} bytes of values, but {dtype} {bracketed(shape)} needs {needed:,}; {advice}")


def stored(source: Source, offset: int, length: int, shape: object, dtype: np.dtype, origin: Origin) -> FileTensor:
    """The tensor that lies in these bytes of the file, which must all be there and fit the shape."""
    shape = checked_shape(shape)
    check_bytes(max(0, min(length, source.size - offset)), shape, dtype)
    return FileTensor(source.path, offset, shape, dtype, origin)


def distinct(members: Iterable[tuple[str, Opener]]) -> dict[str, Opener]:
    """The members by name. A name that comes again becomes name#2, so that none hides another."""
    openers: dict[str, Opener] = {}
    repeats: dict[str, int] = {}
    for wanted, opener in members:
        name = wanted
        while name in openers:
            repeats[wanted] = repeats.get(wanted, 1) + 1
            name = f"{wanted}#{repeats[wanted]}"
        openers[name] = opener
        check_count(len(openers))
    return openers


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen = {name: position for position, (name, _) in enumerate(pairs)}
        twice = next(name for position, (name, _) in enumerate(pairs) if seen[name] != position)
        raise Malformed(f"the key {shortened(twice)!r} is there twice, so one value would hide the other; rename one")
    return members


def check_count(count: int) -> None:
    if count > limits.TENSORS:
        raise Malformed(f"more than the limit of {limits.TENSORS:,} tensors in one set; split it")


def tensor_set(members: Iterable[tuple[str, Opener]], origin: Origin, ordered: bool = False) -> TensorSet:
    """The set in one file. A member that fails to open is named in the error."""
    openers = distinct(members)
    if not openers:
        raise Malformed("holds no tensors")
    path = origin.path or origin.format
    return TensorSet({name: partial(_open, path, name, opener) for name, opener in openers.items()}, origin, ordered)


def _open(path: str, name: str, opener: Opener) -> Tensor:
    try:
        return opener()
    except Exception:  # entering `blaming` for each of thousands of members is slow
        with blaming(path, name):
            raise


def beside(path: str, relative: object) -> str:
    """The file that `path` refers to, which must be in its folder or below.

    A model cache links snapshots/<revision>/<file> to blobs/<hash>, so a link may also lead to those blobs.
    """
    folder = os.path.dirname(path)
    if isinstance(relative, str) and "\0" not in relative and not os.path.isabs(relative):
        named = os.path.join(folder, relative)
        home, target = os.path.realpath(folder), os.path.realpath(named)
        cache, snapshots, _ = home.rpartition(f"{os.sep}snapshots{os.sep}")
        homes = [home, os.path.join(cache, "blobs")] if snapshots else [home]
        if ".." not in relative.replace("\\", "/").split("/") and target.startswith(
            tuple(os.path.join(allowed, "") for allowed in homes)
        ):
            return named
    raise Malformed(f"refers to {shortened(repr(relative))}, outside its folder; put the file beside it")
