"""The log of llama.cpp's eval-callback: for each node a header, the ends of each axis, and a sum."""

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.tensor import Origin, Tensor, TensorSet
from compare_tensors.core.wording import listed
from compare_tensors.readers import brackets
from compare_tensors.readers.brackets import NUMBER, Group, Item
from compare_tensors.readers.excerpt import Excerpt
from compare_tensors.readers.literal import Literal, literal_of, tensor_of
from compare_tensors.readers.source import Malformed, Source, tensor_set

_HEADER = re.compile(
    r"(?m)^[^\n:]{0,80}+: ++(?P<name>[^\n=]{0,128}+)= ++\((?P<type>\w++)\) ++[^\n]{0,600}= *+"
    r"\{(?P<lengths>\d{1,15}(?:, *+\d{1,15}){3})\} *$"
)
_VALUES = re.compile(rf"(?:\s++|[\[\],]|\.\.\.|sum *= *{NUMBER}|{NUMBER})*+")
_SUM = re.compile(r"sum *= *([-+]?(?:\d+\.\d+|nan|inf))")
_PRINTED_TYPES = ("f32", "f16", "bf16", "i8", "i16", "i32", "i64")  # of a quantised tensor it prints nothing
_DECIMALS = 4
_ROUNDOFF = 2.0**-24


def read(source: Source) -> TensorSet:
    text = brackets.decoded(source)
    origin = Origin("eval-callback log", source.path, shaped=False)  # it pads every shape to four axes
    headers = list(_HEADER.finditer(text))
    printed = [header for header in headers if header["type"] in _PRINTED_TYPES]
    skipped = [_name(header) for header in headers if header["type"] not in _PRINTED_TYPES]
    notes = [f"{source.path}: it shows only the ends of each axis, so a fault between them may pass"]
    notes += [f"{source.path}: left out, as printed without values: {listed(skipped)}"] if skipped else []
    members = ((_name(header), partial(_node, header, origin)) for header in printed)
    return tensor_set(members, replace(origin, notes=tuple(notes)), ordered=True)


def _name(header: re.Match[str]) -> str:
    return header["name"].strip() or "unnamed"


def _node(header: re.Match[str], origin: Origin) -> Tensor:
    found = _VALUES.match(header.string, header.end())
    assert found is not None
    body = found[0][: found[0].rfind("]") + 1]
    sums = _SUM.findall(found[0])
    blocks = brackets.parse(re.sub(rf"sum *= *{NUMBER}", "", body))  # one for each index of the slowest axis
    if not blocks:
        raise Malformed("its values are missing; the log is cut off, or other output came between its lines")
    shape = tuple(int(length) for length in reversed(header["lengths"].split(",")))
    literal = literal_of(Group("[", items=[Item(block.value, None, False, 0, 0) for block in blocks]))
    padding = next((axis for axis, length in enumerate(shape) if length != 1), len(shape) - 1)
    if len(literal.axes) != len(shape) or math.prod(literal.shape[:padding]) != 1:
        raise Malformed("its values are not nested as its header says; the log is cut off or edited")
    # Integers are printed through a float, which holds them exactly only up to 2**24.
    dtype = parse_dtype(header["type"]) if "f" in header["type"] else np.dtype(np.float32)
    tensor = tensor_of(Literal(literal.words, literal.axes[padding:]), origin, dtype, shape[padding:])
    if "f" in header["type"]:
        tensor = tensor.noting(significant=None, decimals=_DECIMALS)
    if isinstance(tensor, Excerpt) and sums and not _is_sum_of_shown(float(sums[-1]), tensor.values):
        tensor.total = float(sums[-1])
    return tensor


def _is_sum_of_shown(total: float, shown: np.ndarray) -> bool:
    """Older builds add up only what they print, which says nothing more."""
    values = shown.astype(np.float64)
    with np.errstate(all="ignore"):
        if not np.isfinite(values).all():
            return not math.isfinite(total)
        slack = values.size * (10.0**-_DECIMALS + _ROUNDOFF * np.abs(values).sum())
        return bool(abs(values.sum() - total) <= slack)
