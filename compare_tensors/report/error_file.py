"""--errors: candidate minus reference, value by value, written a box at a time."""

import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from compare_tensors.core.dtypes import difference, wide
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike, atomic
from compare_tensors.core.tensor import Pair
from compare_tensors.core.wording import printable, shortened
from compare_tensors.preview.ranks import small_boxes
from compare_tensors.results import Comparison

LONGEST_NAME = 4000  # a zip member's holds 65,535 bytes of UTF-8, and ends at a zero
_LEADS_OUT = re.compile(r"^[/\\]|(?<=^[A-Za-z]):|(?<![^/\\])\.\.+(?= *[/\\])|^\.\.")  # a root, a drive or a parent


def save_errors(comparison: Comparison, path: PathLike) -> None:
    """One tensor's errors as .npy, or those of several as .npz."""
    pairs = {result.name: result.reopen for result in comparison.tensors if result.stats and result.reopen}
    as_set = Path(path).suffix.lower() == ".npz"
    if not pairs:
        raise UsageError(f"{path}: not written, as no two tensors of one shape are at hand to subtract")
    if len(pairs) > 1 and not as_set:
        raise UsageError(f"{path}: a .npy holds one tensor; name a .npz, or choose one with --only NAME")
    with atomic(path) as temporary, open(temporary, "wb") as file:
        if not as_set:
            (pair,) = (reopen() for reopen in pairs.values())
            with suppress(AttributeError, OSError):  # where a system can reserve the space, writing is a third faster
                os.posix_fallocate(file.fileno(), 0, pair.reference.size * np.dtype(np.float64).itemsize)
            _write(file, pair)
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, reopen in zip(_member_names(list(pairs)), pairs.values(), strict=True):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write(member, reopen())


def _member_names(names: list[str]) -> list[str]:
    """A member's name is a path to whoever unzips it. Only those that could lead out of the folder are changed."""
    safe = [_LEADS_OUT.sub(_quoted, printable(shortened(name, LONGEST_NAME))) for name in names]
    taken = {name for name, member in zip(names, safe, strict=True) if name == member}
    for at, name in enumerate(names):
        if safe[at] != name:
            while safe[at] in taken:
                safe[at] += "~"
            taken.add(safe[at])
    return safe


def _quoted(match: re.Match[str]) -> str:
    """As in a URL."""
    return "".join(f"%{ord(letter):02X}" for letter in match[0])


def _write(file: IO[bytes], pair: Pair) -> None:
    """In float64, which holds the difference of any two narrower values. What is equal or masked is zero."""
    dtype = difference(np.empty(0, pair.reference.dtype), np.empty(0, pair.candidate.dtype)).dtype
    header = {"descr": dtype.str, "fortran_order": False, "shape": pair.reference.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for box in small_boxes(pair.reference.shape):
        r, c = pair.reference.read(box), pair.candidate.read(box)
        errors = np.array(difference(r, c), order="C", copy=None)
        if not np.isfinite(errors).all():
            errors[pair.agree_nonfinite(wide(r), wide(c))] = 0
        if pair.mask is not None:
            errors[~pair.mask.read(box)] = 0
        file.write(errors.data)
