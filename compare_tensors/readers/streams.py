"""Standard input and pipes. They can be read only once, so each is copied to a temporary file first."""

import errno
import os
import select
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import IO

from compare_tensors.core.files import PathLike
from compare_tensors.readers import limits
from compare_tensors.readers.source import Copied, Malformed

STDIN = "-"
_PIECE_BYTES = 1 << 16
_POLL_SECONDS = 0.02
_DESCRIPTORS = "/proc/self/fd"  # through which Linux opens a file that has no name, and so is never left behind
_EMPTY = "nothing came through it; pipe or paste a tensor, and end a paste with Ctrl-D"


def copied(path: str) -> Copied:
    if os.path.isdir(_DESCRIPTORS):
        file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as its tensors)
        location = f"{_DESCRIPTORS}/{file.fileno()}"
    else:
        file = tempfile.NamedTemporaryFile(prefix="compare-tensors-")  # noqa: SIM115
        location = file.name
    copy = Copied.of(path, location, file)
    for piece in _from_stdin() if _is_stdin(path) else _from_pipe(path):
        file.write(piece)
        if file.tell() > limits.STREAM_BYTES:
            raise Malformed(f"a pipe is read only up to {limits.STREAM_BYTES >> 30} GiB; save it to a file")
    if not file.tell():
        raise Malformed(_EMPTY)
    file.flush()
    return copy


def content(path: PathLike) -> bytes:
    """As `Path.read_bytes`, raising OSError, but it never waits for ever on a pipe, nor reads a device without end."""
    name = os.fspath(path)
    try:
        source = copied(name) if is_stream(name) else None
    except Malformed as error:
        raise OSError(errno.EIO, str(error)) from None
    if source is None and os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name)):
        raise OSError(errno.EIO, "not a regular file")
    with open(name if source is None else source.location, "rb") as file:
        return file.read()


def _is_stdin(path: str) -> bool:
    return path in (STDIN, "/dev/stdin")


def is_stream(path: str) -> bool:
    try:
        return _is_stdin(path) or stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def _from_stdin() -> Iterator[bytes]:
    stream = getattr(sys.stdin, "buffer", None)
    if stream is None:
        raise Malformed("there is no standard input here; give a file")
    if stream.isatty():
        print("Paste a tensor, then press Ctrl-D on a new line.", file=sys.stderr)
    return iter(lambda: stream.read1(_PIECE_BYTES), b"")


def _from_pipe(path: str) -> Iterator[bytes]:
    """An ordinary `open` would wait for a writer for ever."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        poller, has_had_writer = select.poll(), False
        poller.register(pipe, select.POLLIN)
        deadline = time.monotonic() + limits.WRITER_SECONDS
        while True:
            piece = pipe.read(_PIECE_BYTES)  # None while a writer is silent; empty when there is no writer
            if piece == b"" and has_had_writer:
                return
            if piece == b"":
                if time.monotonic() > deadline:
                    raise Malformed("a pipe that nothing writes to; start its writer first, or give a file")
                time.sleep(_POLL_SECONDS)
                continue
            has_had_writer = True
            if piece:
                yield piece
            elif not poller.poll(1000 * limits.SILENCE_SECONDS):
                raise Malformed(f"its writer sent nothing for {limits.SILENCE_SECONDS} s; have it write a file")
