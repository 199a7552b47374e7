"""Parsing a .onnx file without its large weights, which become external data that lies in that same file.

onnx.load would hold each weight twice, and copy it again at every use. Only the outline of the protobuf wire format is
read here, to find the weights; protobuf parses the rest.
"""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from compare_tensors.readers.protobuf import BYTES, VARINT, fields, tag
from compare_tensors.readers.source import Malformed, Source
from compare_tensors.readers.streams import content

LARGE = 1 << 18  # bytes


def parsed(path: Path) -> onnx.ModelProto:
    """Raises OSError or DecodeError."""
    is_referable = path.is_file() and path.name.isprintable()  # no pipe, nor a name that a model cannot hold
    if not is_referable or path.stat().st_size < LARGE:
        return onnx.ModelProto.FromString(content(path))
    try:
        return _without_large_weights(Source(str(path)), path.name)
    except Malformed as error:
        raise DecodeError(str(error)) from error


def _without_large_weights(source: Source, name: str) -> onnx.ModelProto:
    model = onnx.ModelProto()
    for graph in _merge_but(source, range(source.size), model, onnx.ModelProto.GRAPH_FIELD_NUMBER):
        for stored in _merge_but(source, graph, model.graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER):
            weight, place = model.graph.initializer.add(), {}
            for data in _merge_but(source, stored, weight, onnx.TensorProto.RAW_DATA_FIELD_NUMBER):
                place = {"location": name, "offset": data.start, "length": len(data)}
            if place and weight.data_location != onnx.TensorProto.EXTERNAL:
                weight.data_location = onnx.TensorProto.EXTERNAL
                del weight.external_data[:]
                for key, value in place.items():
                    weight.external_data.add(key=key, value=str(value))
    return model


def _merge_but(source: Source, part: range, message: Message, field: int) -> Iterator[range]:
    """Parses these bytes into `message`, but for large values of one field: it yields where each of those lies."""
    unparsed = start = part.start
    for key, length, body in fields(source, part.start, part.stop):
        stop = body if key & 7 == VARINT else body + length
        if key == tag(field, BYTES) and length >= LARGE:
            message.MergeFromString(source.read(unparsed, start - unparsed))
            yield range(body, stop)
            unparsed = stop
        if part.stop - stop < LARGE:
            break
        start = stop
    message.MergeFromString(source.read(unparsed, part.stop - unparsed))
