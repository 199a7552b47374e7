"""Zip files: numpy's .npz, and telling it from torch's, which has the same magic."""

import zipfile
import zlib
from functools import partial

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.tensor import Origin, Tensor
from compare_tensors.readers import npy, raw
from compare_tensors.readers.source import (
    HEAD_BYTES,
    Found,
    Malformed,
    Source,
    check_count,
    library,
    tensor_set,
)
from compare_tensors.readers.zip_entries import DAMAGED, check_inflation, data_start

DTYPE_COMMENT = b"dtype="  # on a member that we wrote, of a type that .npy cannot name
_PIECE_BYTES = 1 << 18


def read(source: Source) -> Found:
    entries = _entries(source)
    if _is_program(entries):
        raise Malformed("a torch program, not tensors; compare it with its ONNX export or with a dump")
    if any(entry.filename.endswith("/data.pkl") for entry in entries):
        from compare_tensors.readers import torch_file

        return torch_file.read(source, entries)
    if entries and not any(entry.filename.endswith(".npy") for entry in entries):
        raise Malformed("a zip file with no .npy in it; unpack it, or save the tensors with numpy.savez")
    origin = Origin("npz", source.path)
    members = ((entry.filename.removesuffix(".npy"), entry) for entry in entries)
    return tensor_set(members, origin, ordered=True, opening=partial(_member, source, origin))


def is_program(source: Source) -> bool:
    if source.head[30 : 30 + int.from_bytes(source.head[26:28], "little")].endswith(b".npy"):
        return False  # spares reading a long directory twice
    return _is_program(_entries(source))


def _is_program(entries: list[zipfile.ZipInfo]) -> bool:
    return any(entry.filename.endswith(("/archive_format", "serialized_exported_program.json")) for entry in entries)


def _entries(source: Source) -> list[zipfile.ZipInfo]:
    tail = source.read(max(0, source.size - 1024), 1024)
    if (end := tail.rfind(b"PK\x06\x06")) >= 0:  # zip64's end record, the only one that can count past 65,535
        check_count(int.from_bytes(tail[end + 32 : end + 40], "little"))
    with library("zip file"), zipfile.ZipFile(source.location) as archive:
        entries = [entry for entry in archive.infolist() if entry.file_size or not entry.filename.endswith("/")]
    if sum(entry.compress_size for entry in entries) > source.size:  # as ZipFile.open would find
        raise Malformed("its members overlap or are cut off; save or copy the file again")
    return entries


def _member(source: Source, origin: Origin, entry: zipfile.ZipInfo) -> Tensor:
    # ZipFile.open would do, but it needs the archive held open, or its directory parsed again for each member.
    check_inflation(entry)
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Malformed("encrypted, or compressed in a way that numpy never uses; save it with numpy.savez")
    start = data_start(source, entry)
    if entry.compress_type == zipfile.ZIP_STORED and entry.compress_size > _PIECE_BYTES:  # its checksum goes unread
        header = npy.header_of(source.read(start, HEAD_BYTES), entry.compress_size)
        return _typed(header.in_file(source, start, origin), entry)
    data = _inflated(source, start, entry) if entry.compress_type else source.read(start, entry.compress_size)
    header = npy.header_of(data, entry.file_size)
    if len(data) != entry.file_size or zlib.crc32(data) != entry.CRC:
        raise Malformed("its checksum is wrong, so the file is damaged; save or copy it again")
    return _typed(header.in_memory(data, origin), entry)


def _inflated(source: Source, start: int, entry: zipfile.ZipInfo) -> bytearray:
    """At most one byte more than the entry claims."""
    data, inflater, stop = bytearray(), zlib.decompressobj(-zlib.MAX_WBITS), start + entry.compress_size
    for offset in range(start, stop, _PIECE_BYTES):
        piece = source.read(offset, min(_PIECE_BYTES, stop - offset))
        try:
            data += inflater.decompress(piece, entry.file_size + 1 - len(data))
        except zlib.error:
            raise Malformed(DAMAGED) from None
        if inflater.eof or len(data) > entry.file_size:
            break
        npy.header_of(data, entry.file_size)  # a false one is refused before the rest is inflated
    return data


def _typed(tensor: Tensor, entry: zipfile.ZipInfo) -> Tensor:
    if not entry.comment.startswith(DTYPE_COMMENT):
        return tensor
    return raw.retyped(tensor, parse_dtype(entry.comment.removeprefix(DTYPE_COMMENT).decode("latin-1")))
