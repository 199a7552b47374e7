"""numpy's .npy. The header is parsed here, so that values are read in pieces and a pickle is never loaded."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.tensor import ArrayTensor, Origin, Shape, Tensor, row_major_strides
from compare_tensors.core.wording import shortened
from compare_tensors.readers.source import HEAD_BYTES, SMALL_BYTES, Malformed, Source, check_bytes, checked_shape

MAGIC = b"\x93NUMPY"


class Header(NamedTuple):
    length: int
    shape: Shape
    dtype: np.dtype
    fortran: bool
    opaque: bool  # a type of ml_dtypes, of which numpy records only the width

    def in_memory(self, data: bytes | bytearray, origin: Origin) -> Tensor:
        values = np.ndarray(self.shape, self.dtype, data, self.length, None, "F" if self.fortran else "C")
        return ArrayTensor(values, self._noted(origin))

    def in_file(self, source: Source, offset: int, origin: Origin) -> Tensor:
        strides = row_major_strides(self.shape[::-1])[::-1] if self.fortran else None
        return source.tensor(offset + self.length, self.shape, self.dtype, self._noted(origin), strides)

    def _noted(self, origin: Origin) -> Origin:
        if not self.opaque:
            return origin
        if self.dtype.itemsize == 1:
            return replace(origin, typed=False, raw=True)
        return replace(origin, notes=("read as bfloat16, which numpy saves as a nameless 2-byte type",))


def read(source: Source) -> Tensor:
    header, origin = header_of(source.head, source.size), Origin("npy", source.path)
    if source.size > SMALL_BYTES:
        return header.in_file(source, 0, origin)
    return header.in_memory(source.read(0, source.size), origin)


def header_of(head: bytes | bytearray, size: int) -> Header:
    """From the first bytes of an .npy, which has `size` in all."""
    if not head.startswith(MAGIC):
        raise Malformed("not an .npy file, whatever its name; if `tofile` wrote it, name it .raw and give --dtype")
    start = 10 if head[6:7] == b"\x01" else 12
    length = start + int.from_bytes(head[8:start], "little")
    if length > min(len(head), HEAD_BYTES):
        raise Malformed("the .npy header is cut off or too long; save it again as a plain array of numbers")
    header = _parse(head[start:length].decode("latin-1"), length)
    check_bytes(size - length, header.shape, header.dtype)
    return header


@lru_cache(256)
def _parse(text: str, length: int) -> Header:
    descr = re.search(r"""descr["']\s*:\s*(?:["']([^"']*)|\[)""", text)
    fortran = re.search(r"""fortran_order["']\s*:\s*(True|False)""", text)
    lengths = re.search(r"""shape["']\s*:\s*\(((?:\s*[0-9]{1,30}L?\s*(?:,|(?=\))))*)\s*\)""", text)
    if not (descr and fortran and lengths):
        raise Malformed("the .npy header is damaged; save it again")
    shape = checked_shape([int(word) for word in lengths[1].replace("L", "").replace(",", " ").split()])
    code = (descr[1] or "records").lstrip("<>|=")
    return Header(length, shape, _dtype(descr[1], code), fortran[1] == "True", code in ("V1", "V2"))


def _dtype(descr: str, code: str) -> np.dtype:
    if code.startswith("O"):
        raise Malformed("holds pickled objects, which can run code and are never loaded; save plain arrays instead")
    if code in ("V1", "V2", "f1"):
        return parse_dtype({"V1": "uint8", "V2": "bfloat16", "f1": "float8_e5m2"}[code])
    plain = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
    if code not in plain or len(descr) > len(code) + 1:
        raise Malformed(f"holds {shortened(code)!r} values, not numbers of up to 64 bits; save a plain numeric array")
    return np.dtype(descr)
