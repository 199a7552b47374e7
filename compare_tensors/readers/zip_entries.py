"""The members of a zip file, which numpy and torch both write."""

import struct
from zipfile import ZIP_STORED, ZipInfo

from compare_tensors.readers import limits
from compare_tensors.readers.source import Malformed, Source

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # magic, and the lengths of the name and the extra field
DAMAGED = "its place in the zip file is damaged or cut off; save or copy the file again"


def check_inflation(entry: ZipInfo) -> None:
    if entry.compress_type != ZIP_STORED and entry.file_size > limits.INFLATED_BYTES:
        raise Malformed(
            f"inflates to {entry.file_size:,} bytes, over the limit of {limits.INFLATED_BYTES >> 30} GiB; "
            "save it uncompressed, which has no limit"
        )


def data_start(source: Source, entry: ZipInfo) -> int:
    local = source.read(max(entry.header_offset, 0), _LOCAL_HEADER.size)
    magic, name_length, extra_length = _LOCAL_HEADER.unpack(local.ljust(_LOCAL_HEADER.size))
    start = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    if magic != b"PK\x03\x04" or entry.header_offset < 0 or start + entry.compress_size > source.size:
        raise Malformed(DAMAGED)
    return start
