"""trtexec --exportOutput: a list of names, dimensions and values, at C++'s default of six digits."""

import re
from functools import partial
from typing import Any

from compare_tensors.core.tensor import Origin, Tensor, TensorSet
from compare_tensors.readers.json_array import Array
from compare_tensors.readers.json_tensor import from_values
from compare_tensors.readers.source import Malformed, Source, checked_shape, tensor_set

# With a data-dependent shape, this sentence is printed inside the list.
_FINAL_SHAPE = re.compile(rb"\[\s*Final shape is ([\dx]*) reported by the output allocator\.")


def read(document: list[Any], source: Source) -> TensorSet:
    if not all(isinstance(record, dict) for record in document):
        raise Malformed("not every entry is an output; export it again")
    origin = Origin("trtexec", source.path)
    return tensor_set(((str(record.get("name")), partial(_output, record, origin)) for record in document), origin)


def _output(record: dict[str, Any], origin: Origin) -> Tensor:
    dimensions, values = str(record.get("dimensions")), record.get("values", [])
    if isinstance(values, Array) and (final := _FINAL_SHAPE.match(values.text, values.start, values.stop)):
        text = b"[" + values.text[final.end() : values.stop]
        dimensions, values = final[1].decode(), Array(text, 0, len(text))
    words = dimensions.split("x") if dimensions else []
    shape = checked_shape([int(word) if word.isdecimal() and len(word) < 20 else word for word in words])
    return from_values(values, shape, origin, digits=6)
