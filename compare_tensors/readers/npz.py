"""Zip files: numpy's .npz, and telling it from torch's, which has the same magic."""

import struct
import zipfile
import zlib
from functools import partial
from importlib import import_module

from compare_tensors.dtypes import parse_dtype
from compare_tensors.readers import limits, npy, raw
from compare_tensors.readers.source import HEAD_BYTES, Found, Malformed, Source, check_count, library, tensor_set
from compare_tensors.tensor import Origin, Tensor

DTYPE_COMMENT = b"dtype="  # on a member that we wrote, of a type that .npy cannot name
_SMALL = 1 << 18


def read(source: Source) -> Found:
    entries = _entries(source)
    if _is_program(entries):
        raise Malformed("a torch program, not tensors; compare it with its ONNX export or with a dump")
    if any(entry.filename.endswith("/data.pkl") for entry in entries):
        return import_module("compare_tensors.readers.torch_file").read(source)
    if entries and not any(entry.filename.endswith(".npy") for entry in entries):
        raise Malformed("a zip file with no .npy in it; unpack it, or save the tensors with numpy.savez")
    origin = Origin("npz", source.path)
    members = ((entry.filename.removesuffix(".npy"), partial(_member, source, entry, origin)) for entry in entries)
    return tensor_set(members, origin, ordered=True)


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
    with library("zip file"), zipfile.ZipFile(source.path) as archive:
        return [entry for entry in archive.infolist() if entry.file_size or not entry.filename.endswith("/")]


def check_inflation(entry: zipfile.ZipInfo) -> None:
    if entry.compress_type != zipfile.ZIP_STORED and entry.file_size > limits.INFLATED_BYTES:
        raise Malformed(
            f"inflates to {entry.file_size:,} bytes, over the limit of {limits.INFLATED_BYTES >> 30} GiB; "
            "save it uncompressed, which has no limit"
        )


def _member(source: Source, entry: zipfile.ZipInfo, origin: Origin) -> Tensor:
    # ZipFile.open would do, but it needs the archive held open, or its directory parsed again for each member.
    check_inflation(entry)
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Malformed("encrypted, or compressed in a way that numpy never uses; save it with numpy.savez")
    with open(source.path, "rb") as file:
        file.seek(min(max(entry.header_offset, 0), source.size))
        local = file.read(30).ljust(30)
        start = file.tell() + sum(struct.unpack_from("<HH", local, 26))
        if not local.startswith(b"PK\x03\x04") or start + entry.compress_size > source.size:
            raise Malformed("its place in the zip file is damaged or cut off; save or copy the file again")
        file.seek(start)
        if entry.compress_type == zipfile.ZIP_STORED and entry.compress_size > _SMALL:
            head = file.read(HEAD_BYTES)
            return _typed(npy.header_of(head).tensor(head, entry.compress_size, origin, source.path, start), entry)
        data = file.read(entry.compress_size)
    if entry.compress_type == zipfile.ZIP_DEFLATED:
        with library("zip member"):
            if entry.file_size > _SMALL:  # a false header is refused before the rest is inflated
                head = zlib.decompressobj(-15).decompress(data[:_SMALL], HEAD_BYTES)
                npy.header_of(head).tensor(head, entry.file_size, origin)
            data = zlib.decompressobj(-15).decompress(data, entry.file_size + 1)
    if zlib.crc32(data) != entry.CRC:
        raise Malformed("its checksum is wrong, so the file is damaged; save or copy it again")
    return _typed(npy.from_bytes(data, origin), entry)


def _typed(tensor: Tensor, entry: zipfile.ZipInfo) -> Tensor:
    if not entry.comment.startswith(DTYPE_COMMENT):
        return tensor
    return raw.retyped(tensor, parse_dtype(entry.comment.removeprefix(DTYPE_COMMENT).decode("latin-1")))
