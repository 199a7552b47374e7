"""What every format is written with: the input file, the checks on what it claims, and the set that it yields."""

import json
import math
import mmap
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from itertools import islice
from operator import call
from typing import Any, TypeVar

import numpy as np

from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.file_tensor import SHRANK, FileTensor, Stamp
from compare_tensors.core.tensor import ArrayTensor, Box, Origin, Shape, Side, Tensor, TensorSet
from compare_tensors.core.wording import bracketed, counted, printable, shortened
from compare_tensors.readers import limits

HEAD_BYTES = 4096
SMALL_BYTES = 1 << 14  # this much takes less time to read than its file takes to open
_PAGE_BYTES = 1 << 15
Text = bytes | mmap.mmap  # UTF-8
Entry = TypeVar("Entry")
Opener = Callable[[], Tensor]
Found = Side | Opener  # an opener stands for a lone tensor that is costly to parse


class Malformed(Exception):
    """What is wrong with some content. `blaming` adds whose it is."""


class MissingShard(ReadError):
    """Without it, nothing says which tensors the whole checkpoint has."""


class Sharded(TensorSet):
    """The tensors of several files, which a folder then need not read again."""

    def __init__(self, tensors: TensorSet, shards: Iterable[str]) -> None:
        super().__init__(tensors.openers, tensors.origin, tensors.ordered)
        self.shards = [os.path.normpath(path) for path in shards]


class LaterShard(TensorSet):
    """One file of a checkpoint whose first file stands for the whole."""

    def __init__(self, tensors: TensorSet, first: str) -> None:
        super().__init__(tensors.openers, tensors.origin, tensors.ordered)
        self.first = first


class Partial(Tensor):
    """Only some of its values are known. It cannot be read, so that nothing takes it for a whole tensor."""

    values: np.ndarray  # those that are known

    def read(self, box: Box, buffer: np.ndarray | None = None) -> np.ndarray:
        raise self.refusal()

    def refusal(self) -> ReadError:
        cause = f"a printout with `...`, which shows only {counted(self.values.size, 'value')}"
        advice = "it can only be compared with a tensor, so print or save it whole, or dump the model first"
        return ReadError(printable(f"{self.origin.path}: {cause}; {advice}"))

    def visible(self) -> Tensor:
        raise NotImplementedError

    def described(self, dtype: np.dtype | None, shape: Shape | None) -> Tensor:
        raise NotImplementedError


class Cutout(ArrayTensor):
    """One side's values at the places that a printout shows."""

    def __init__(self, values: Tensor, whole: Tensor) -> None:
        super().__init__(values.array(), values.origin)
        self.whole = whole


class blaming:
    """Turn what can go wrong in reading into a ReadError that starts with the file's name."""

    def __init__(self, path: str, member: str | None = None) -> None:
        self.path, self.member = path, member

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, ReadError):
            return
        if isinstance(error, MemoryError):
            cause = "it does not fit in memory; save it as .npy or .safetensors, which are read in pieces"
        elif isinstance(error, FileNotFoundError):
            cause = "a link to a file that is gone" if os.path.islink(self.path) else "no such file; check the path"
        elif isinstance(error, Malformed | UsageError | OSError):
            cause = getattr(error, "strerror", None) or str(error)
        else:
            return
        where = self.path if self.member is None else f"{self.path}: {shortened(self.member)}"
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


class Copied(str):
    """The name of a pipe, for messages, with the temporary file that holds what came through it."""

    location: str
    file: object  # which is deleted once no tensor's origin has this name

    @classmethod
    def of(cls, name: str, location: str, file: object) -> "Copied":
        copy = cls(name)
        copy.location, copy.file = location, file
        return copy

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class Source:
    """A regular file that is not empty: its path, size and first bytes."""

    def __init__(self, path: str) -> None:
        if "\0" in path:
            raise Malformed("no such file; check the path")
        self.location = path.location if isinstance(path, Copied) else path  # to open; `path` is to name it
        status = os.stat(self.location)
        if not stat.S_ISREG(status.st_mode):  # before opening it: a pipe would block
            raise Malformed("not a regular file; save what the pipe or device gives to a file first")
        self.path, self.size, self.stamp = path, status.st_size, Stamp.of(status)
        if not self.size:
            raise Malformed("the file is empty; check that its writer flushed and closed it")
        self.head = self._fetch(0, HEAD_BYTES)

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path)[1].lower()

    def read(self, start: int, count: int) -> bytes:
        """As many of these bytes as the file has. Small neighbours, such as a set's members, share one opening."""
        if start + count <= HEAD_BYTES or self.size <= HEAD_BYTES:
            return self.head[start : start + count]
        if count > SMALL_BYTES:
            return self._fetch(start, count)
        offset = start % _PAGE_BYTES
        return _page(self, start - offset)[offset : offset + count]

    def _fetch(self, start: int, count: int) -> bytes:
        count = min(count, self.size - start)
        if count <= 0:
            return b""
        with open(self.location, "rb", buffering=0 if count <= HEAD_BYTES else -1) as file:
            if start:
                file.seek(start)
            data = file.read(count)
            check_unchanged(self.stamp, file.fileno())
        if len(data) < count:
            raise Malformed(SHRANK)
        return data

    def text(self) -> Text:
        if self.size > limits.TEXT_BYTES:
            raise Malformed(f"text over the limit of {limits.TEXT_BYTES >> 30} GiB; save it as .npy or .safetensors")
        if self.size < 1 << 22 or not hasattr(mmap, "MADV_HUGEPAGE"):
            return as_utf8(self.read(0, self.size))
        memory = mmap.mmap(-1, self.size, mmap.MAP_PRIVATE)  # huge pages fill three times as fast as a bytes object
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        with open(self.location, "rb") as file:
            if file.readinto(memory) < self.size:
                raise Malformed(SHRANK)
            check_unchanged(self.stamp, file.fileno())
        return as_utf8(memory)

    def tensor(
        self, offset: int, shape: Shape, dtype: np.dtype, origin: Origin, strides: Shape | None = None
    ) -> FileTensor:
        """Values that are read when they are wanted, from this version of the file alone."""
        return FileTensor(self.location, offset, shape, dtype, origin, strides, self.stamp)

    @cached_property
    def opening(self) -> bytes:
        """The first bytes as text, less leading space."""
        return as_utf8(self.head)[:].lstrip()


def check_unchanged(stamp: Stamp, file: int | str) -> None:
    if change := stamp.change(file):
        raise Malformed(change)


@lru_cache(128)
def _page(source: Source, start: int) -> bytes:
    """Pages overlap, so that a small read never needs two."""
    return source._fetch(start, _PAGE_BYTES + SMALL_BYTES)


def as_utf8(data: Text) -> Text:
    encoding = json.detect_encoding(data[:4])
    return data if encoding == "utf-8" else str(data, encoding, "replace").encode()


def checked_shape(lengths: Sequence[Any]) -> Shape:
    check_rank(len(lengths))
    if not {int}.issuperset(map(type, lengths)) or (lengths and min(lengths) < 0):
        raise Malformed(f"the shape {shortened(str(list(lengths)))} is not a list of lengths")
    if math.prod(filter(None, lengths)) >= 2**58:
        raise Malformed(f"the shape {shortened(bracketed(lengths))} is absurdly large; the header is damaged")
    return tuple(lengths)


def check_rank(rank: int) -> None:
    if rank > limits.RANK:
        raise Malformed(f"{rank:,} axes are over the limit of {limits.RANK}")


def check_bytes(held: int, shape: Sequence[int], dtype: np.dtype) -> None:
    needed = math.prod(shape) * dtype.itemsize
    if held != needed:
        advice = "it is cut off, so save or copy it again" if held < needed else "the shape does not cover the data"
        raise Malformed(f"holds {held:,} bytes of values, but {dtype} {bracketed(shape)} needs {needed:,}; {advice}")


def stored(source: Source, offset: int, length: int, shape: Shape, dtype: np.dtype, origin: Origin) -> Tensor:
    """The tensor that lies in these bytes of the file, which must all be there and fit the (checked) shape."""
    if length != math.prod(shape) * dtype.itemsize or offset + length > source.size:
        check_bytes(min(length, max(0, source.size - offset)), shape, dtype)
    if length > SMALL_BYTES:
        return source.tensor(offset, shape, dtype, origin)
    return ArrayTensor(np.ndarray(shape, dtype, source.read(offset, length)), origin)


def distinct(members: Iterable[tuple[str, Entry]]) -> dict[str, Entry]:
    """The members by name. A name that comes again becomes name#2, so that none hides another."""
    entries: dict[str, Entry] = {}
    repeats: dict[str, int] = {}
    for wanted, entry in islice(members, limits.TENSORS + 1):
        name = wanted
        while name in entries:
            repeats[wanted] = repeats.get(wanted, 1) + 1
            name = f"{wanted}#{repeats[wanted]}"
        entries[name] = entry
    check_count(len(entries))
    return entries


def check_count(count: int) -> None:
    if count > limits.TENSORS:
        raise Malformed(f"more than the limit of {limits.TENSORS:,} tensors in one set; split it")


def tensor_set(
    members: Iterable[tuple[str, Any]], origin: Origin, ordered: bool = False, opening: Callable[[Any], Tensor] = call
) -> TensorSet:
    """The set in one file. Each member is an opener, or else what `opening` makes a tensor of."""
    entries = distinct(members)
    if not entries:
        raise Malformed("holds no tensors")
    return TensorSet(_Openers(entries, opening, origin.path or origin.format), origin, ordered)


class _Openers(Mapping[str, Opener]):
    """Each is made when it is asked for, and names its member if it fails."""

    def __init__(self, entries: dict[str, Any], opening: Callable[[Any], Tensor], path: str) -> None:
        self.entries, self.opening, self.path = entries, opening, path

    def __getitem__(self, name: str) -> Opener:
        return partial(self._open, name, self.entries[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def _open(self, name: str, entry: object) -> Tensor:
        try:
            return self.opening(entry)
        except Exception:
            with blaming(self.path, name):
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
