"""A JSON file: one tensor, a tool's own layout, or tensors named by their place in the document."""

from collections.abc import Callable, Iterator, Sized
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from compare_tensors.core.tensor import Origin
from compare_tensors.core.wording import listed, shortened
from compare_tensors.readers import limits
from compare_tensors.readers.json_array import Array
from compare_tensors.readers.json_tensor import extras, from_record, from_values, is_record
from compare_tensors.readers.json_text import parse_document
from compare_tensors.readers.source import Found, Malformed, Opener, Source, check_count, distinct, tensor_set


def _first(value: object) -> dict[str, Any]:
    value = value[0] if isinstance(value, list) and value else value
    return value if isinstance(value, dict) else {}


def _is_polygraphy(document: object) -> bool:
    first = _first(document)
    return "lst" in first or "polygraphy_class" in first or "polygraphy_class" in _first([*first.values()])


# The module in json_dialects, and the test of the document.
DIALECTS: list[tuple[str, Callable[[Any], bool]]] = [
    ("shards", lambda document: isinstance(document, dict) and isinstance(document.get("weight_map"), dict)),
    ("kserve", lambda document: any("datatype" in _first(_first(document).get(key)) for key in ("outputs", "inputs"))),
    ("trtexec", lambda document: isinstance(document, list) and {"dimensions", "values"} <= _first(document).keys()),
    ("polygraphy", _is_polygraphy),
]


def read(source: Source) -> Found:
    text = source.text()
    if not source.opening and not text[:].strip():
        raise Malformed("the file is blank; check that its writer flushed and closed it")
    document, end = parse_document(text)
    dialect = None if isinstance(document, Array) else next((name for name, test in DIALECTS if test(document)), None)
    if dialect == "kserve" and isinstance(document, dict):
        return import_module("compare_tensors.readers.json_dialects.kserve").read(document, source, end)
    if text[end:].strip(b" \t\r\n\x1a"):
        raise Malformed("more follows the first JSON value; put the values in one list, or in one object by name")
    if dialect:
        return import_module(f"compare_tensors.readers.json_dialects.{dialect}").read(document, source)
    if isinstance(document, dict) and document.keys() == {"error"} and isinstance(document["error"], str):
        raise Malformed(f"a server's error, not tensors: {shortened(document['error'], 120)}")
    origin = Origin("json", source.path)
    if is_record(document) and not extras(document):
        return partial(from_record, document, origin)
    if _is_values(document):
        return partial(from_values, document, None, origin)
    skipped: list[str] = []
    members = distinct(_members(document, "", origin, skipped)).items()
    notes = (f"{source.path}: left out, as not numbers: {listed(skipped)}",) if skipped else ()
    return tensor_set(members, replace(origin, notes=notes), ordered=True)


def _is_values(value: object) -> bool:
    return not value.is_words if isinstance(value, Array) else isinstance(value, int | float)


def _check_container(name: str, items: Sized) -> None:
    check_count(len(items))
    if len(name) > limits.NAME:
        raise Malformed(f"the name {shortened(name)!r} is over the limit of {limits.NAME:,} characters; rename it")


def _members(value: Any, name: str, origin: Origin, skipped: list[str]) -> Iterator[tuple[str, Opener]]:
    prefix = f"{name}." if name else ""
    if _is_values(value) or (value is None and name):
        yield name, partial(from_values, value, None, origin)
    elif is_record(value):
        yield name or "data", partial(from_record, value, origin)
        for key in extras(value):
            _check_container(name, value)
            yield from _members(value[key], prefix + key, origin, skipped)
    elif isinstance(value, dict):
        _check_container(name, value)
        for key, item in value.items():
            yield from _members(item, prefix + key, origin, skipped)
    elif isinstance(value, list):
        _check_container(name, value)
        for position, item in enumerate(value):
            own = item.get("name") if is_record(item) else None
            yield from _members(item, own if isinstance(own, str) and own else f"{prefix}{position}", origin, skipped)
    else:
        skipped.append(name)
