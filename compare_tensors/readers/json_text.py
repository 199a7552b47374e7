"""JSON text to a document in which each list that holds no object is left unparsed, as an Array.

The standard parser sees only what surrounds them. That keeps millions of values out of Python lists, and lets them
hold what dumpers write though JSON forbids it, such as `nan`.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from compare_tensors.core.wording import shortened
from compare_tensors.readers import limits
from compare_tensors.readers.json_array import Array
from compare_tensors.readers.source import Malformed, Text, check_count

BLOCK_BYTES = 1 << 18
_STAND_IN = b'{"\\u0000":0}'  # for an array; no real key is a lone NUL
_TYPED_ARRAY = re.compile(rb'\{\s*"0"\s*:\s*"?(?:[-\d]|null|NaN|Inf)')
_OPENS = re.compile(rb"\s*[\[{]")
_STEPS = np.array([(code in b"[{") - (code in b"]}") for code in range(256)])
_NOWHERE = np.empty(0, np.intp)
_DEEPEST = limits.NESTING + limits.RANK
_TOO_DEEP = f"nested deeper than the limit of {limits.NESTING}"
_CUT_OFF = "the JSON is cut off; check that its writer flushed and closed it, or copy it again"


def parse_document(text: Text) -> tuple[Any, int]:
    """The first value in the text, and the offset at which it ends."""
    starts, stops, end = _arrays_in(text) if _OPENS.match(text) else ([], [], len(text))
    outline = _STAND_IN.join([text[start:stop] for start, stop in zip([0, *stops], [*starts, end], strict=True)])
    if outline.count(b'"\\u0000"') > len(starts):
        raise Malformed("a name is a lone NUL character; rename it")
    spans = zip(starts, stops, strict=True)

    def build(pairs: list[tuple[str, Any]]) -> Any:
        return Array(text, *next(spans)) if pairs and pairs[0][0] == "\0" else _object(pairs)

    try:
        return json.loads(outline.decode(errors="replace"), object_pairs_hook=build), end
    except json.JSONDecodeError as error:
        near = shortened(error.doc[error.pos : error.pos + 60].replace(_STAND_IN.decode(), "[...]").strip()[:30])
        raise Malformed(f"not valid JSON ({error.msg.lower()}, at {near!r}); save it again") from None
    except ValueError:
        raise Malformed("holds an integer too long for any type") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        last = {name: position for position, (name, _) in enumerate(pairs)}
        twice = next(name for position, (name, _) in enumerate(pairs) if last[name] != position)
        raise Malformed(f"the key {shortened(twice)!r} is there twice, so one value would hide the other; rename one")
    return members


def _arrays_in(text: Text) -> tuple[list[int], list[int], int]:
    """Where each array starts and stops, and where the first value ends."""
    blocks = list(_brackets(text))
    places, depths, braces = blocks[0] if len(blocks) == 1 else map(np.concatenate, zip(*blocks, strict=True))
    end, brace_count = int(places[-1]) + 1, int(np.count_nonzero(braces))
    if not brace_count:
        return [int(places[0])], [end], end
    # An array is a hill in the depth between one brace and the next. Lifting each such stretch above all before it
    # keeps the running minima within it.
    lift = braces.cumsum(dtype=np.int32) * (_DEEPEST + 1)
    lowest_before = np.minimum.accumulate(depths - lift) + lift
    lowest_after = np.minimum.accumulate((depths + lift)[::-1])[::-1] - lift
    ground = np.maximum(np.where(lift, lowest_before, 0), lowest_after)
    if ground.max() > limits.NESTING:
        raise Malformed(_TOO_DEEP)
    inside = depths > ground
    edges = places[1:][inside[1:] != inside[:-1]]
    check_count(edges.size // 2 - brace_count)  # in each object, two may be a tensor's shape and strides
    starts, stops = edges[::2].tolist(), (edges[1::2] + 1).tolist()
    flat = (braces[:-1] & braces[1:] & (depths[:-1] > depths[1:])).nonzero()[0]  # objects with nothing nested
    for start, stop in zip(places[flat].tolist(), places[flat + 1].tolist(), strict=True):
        if _TYPED_ARRAY.match(text, start):
            starts.append(start)
            stops.append(stop + 1)
    return sorted(starts), sorted(stops), end


def _brackets(text: Text) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For those of the first value, by blocks: where each is, the depth after it, and whether it is a brace."""
    start = depth = quotes = objects = 0
    while start < len(text):
        block = text[start : start + BLOCK_BYTES]
        if ord("\\") in block:
            block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            block = block[:-1] if block.endswith(b"\\") and len(block) > 1 else block  # it escapes what comes next
        codes = np.frombuffer(block, np.uint8)
        places = _unquoted_brackets(codes, quotes) if any(map(block.__contains__, b"[]{}")) else _NOWHERE
        if places.size:
            found = codes[places]
            depths = depth + _STEPS[found].cumsum()
            if not depths[last := (depths == 0).argmax()]:  # binary data may follow
                places, found, depths = places[: last + 1], found[: last + 1], depths[: last + 1]
            if depths.max() > _DEEPEST:
                raise Malformed(_TOO_DEEP)
            objects += int(np.count_nonzero(found == ord("{")))
            check_count(objects // 3)  # some tools wrap each tensor in three
            yield (places + start).astype(np.uint32), depths.astype(np.int8), found >= ord("{")
            if not (depth := depths[-1]):
                return
        quotes += int(np.count_nonzero(codes == ord('"'))) if ord('"') in block else 0
        start += len(block)
    raise Malformed(_CUT_OFF)


def _unquoted_brackets(codes: np.ndarray, quotes_before: int) -> np.ndarray:
    folded = codes | 32  # which makes a square bracket a brace
    places = ((folded == ord("{")) | (folded == ord("}"))).nonzero()[0]
    quotes = (codes == ord('"')).nonzero()[0]
    if not quotes.size:
        return _NOWHERE if quotes_before % 2 else places
    return places[quotes.searchsorted(places) & 1 == quotes_before % 2]
