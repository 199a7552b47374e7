"""A KServe or Triton v2 request or response, with Triton's binary data after the JSON."""

from functools import partial
from typing import Any

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.tensor import Origin, Tensor, TensorSet
from compare_tensors.readers.json_array import lengths_in
from compare_tensors.readers.json_tensor import from_record
from compare_tensors.readers.source import Malformed, Opener, Source, stored, tensor_set


def read(document: dict[str, Any], source: Source, end: int) -> TensorSet:
    origin = Origin("KServe", source.path)
    members: list[tuple[str, Opener]] = []
    # A request also has "outputs", which only name what it wants back.
    lists = [document[key] for key in ("inputs", "outputs") if isinstance(document.get(key), list)]
    offset = end
    for record in (record for records in lists for record in records):
        if not isinstance(record, dict):
            raise Malformed("an input or output is not an object; save the response as the server sent it")
        parameters = record.get("parameters")
        size = parameters.get("binary_data_size") if isinstance(parameters, dict) else None
        if type(size) is int and size >= 0:
            members.append((str(record.get("name")), partial(_binary, source, offset, size, record, origin)))
            offset += size
        elif "datatype" in record or "data" in record:
            members.append((str(record.get("name")), partial(from_record, record, origin)))
    surplus = source.size > offset if offset > end else source.text()[end:].strip()
    if surplus:
        raise Malformed("more follows the JSON than its binary_data_size accounts for; save the body as it was sent")
    return tensor_set(members, origin)


def _binary(source: Source, offset: int, size: int, record: dict[str, Any], origin: Origin) -> Tensor:
    shape, dtype = lengths_in(record.get("shape")), parse_dtype(str(record.get("datatype")))
    return stored(source, offset, size, shape, dtype, origin)
