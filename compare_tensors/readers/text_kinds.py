"""Telling printouts, C source and logs from JSON and tables, without loading their readers."""

import re
from functools import lru_cache

from compare_tensors.readers.source import Source, as_utf8

_PREVIEW_BYTES = 1 << 18  # a log's or a licence's preamble is shorter
_TAIL_BYTES = 256
_RAW_SUFFIXES = (".raw", ".bin", ".dat")
_NUMBER = rb"[-+]?(?:\.?\d|(?i:nan|inf|true|false)|np\.\w+\()"
_OPENS_VALUES = re.compile(
    rb"[\[{]\s*+%b|(?:[tT]ensor|[aA]rray)\(\s*+(?:\[|%b)|\(%b\S*,|\[Array\]|<tf\." % ((_NUMBER,) * 3)
)
_NOT_JSON = re.compile(rb"[\w.\]] +[-+\d\[]|[\d.\]]\s*\n\s*[-+\d\[]|\.\.\.|\xe2\x80\xa6|\d[.nj][\s,\]]|,\s*\]|\w\(|\w:")
_C_ARRAY = re.compile(
    rb'(?:\]|[>\]]\s*+\w++)[\w ()".,]{0,80}+\s*+=\s*+(?:new \w+ *\[\] *)?\{'
    rb"|(?:\w\[\w*\]|\b(?:vector|array)<[\w:, ]{1,80}+>\s*+\w++|# *define +\w++)[\s\\]*+\{[\s\\]*+[-\d{]"
)
_GGML_NODE = re.compile(rb"\}\)\s++=\s++\{\d++(?:,\s*+\d++){3}\}")
_COMMENT = re.compile(rb"(?m)^[ \t]*+(?:#|//|%).*")
_ROW = re.compile(rb'[\s,;"|]*+(?:[-+]?(?:[\d.]++(?:[eE][-+]?\d+)?|nan|inf)(?:[\s,;"|]++|$))++')
_UNUSUAL = bytes(set(range(256)) - set(b"_.,:=+-[](){} \t\r\n") - {c for c in range(128) if chr(c).isalnum()})
_MOST_UNUSUAL = 0.1  # of the bytes of a printout; bright pixels are printable too, but a fifth of them are such


def is_text(source: Source, length: int) -> bool:
    return min(source.opening[:length].translate(None, b"\t\n\f\r\x1a\x1b"), default=0) >= 32


def is_json(source: Source) -> object:
    # Only the start need be text: a Triton response goes on in binary.
    return re.match(rb'\{\s*["}]|\[[\s\[]*[-\d"{\]NIitfn]', source.opening) and is_text(source, 64)


@lru_cache(1)
def _preview(source: Source) -> bytes:
    """The start of a text that has brackets and is no JSON; empty for any other file."""
    if not is_text(source, 512) or is_json(source) or _is_table(source.opening):
        return b""
    text = as_utf8(source.read(0, _PREVIEW_BYTES))[:]
    return b"" if b"\0" in text else re.sub(rb"\x1b\[[\d;]*m", b"", text)


def _is_table(opening: bytes) -> bool:
    """It has a row of bare numbers outside all brackets."""
    depth = 0
    for line in opening.splitlines():
        if depth <= 0 and _ROW.fullmatch(line):
            return True
        depth += sum(map(line.count, b"[({")) - sum(map(line.count, b"])}"))
    return False


def is_ggml_log(source: Source) -> object:
    return _GGML_NODE.search(_preview(source))


def is_c_source(source: Source) -> object:
    return source.suffix not in _RAW_SUFFIXES and _C_ARRAY.search(_preview(source))


def is_printout(source: Source) -> object:
    if is_json(source) or (source.suffix == ".json" and source.opening.startswith(b"[")):
        return _only_starts_as_json(source)
    if not (text := _COMMENT.sub(b"", _preview(source))):
        return False
    found = _OPENS_VALUES.search(text)
    if found and source.suffix in _RAW_SUFFIXES:
        return not text[: found.start()].strip(b"[ \t\r\n")
    is_plain = len(text) - len(text.translate(None, _UNUSUAL)) < _MOST_UNUSUAL * len(text)
    return found and (is_plain or source.suffix or len(text) < len(source.head) + 1)


def _only_starts_as_json(source: Source) -> object:
    if b'"' in source.opening or not source.opening.startswith(b"[") or source.suffix == ".jsonl":
        return False
    if source.suffix == ".json":  # there, anything less evident is damage
        return re.search(rb"[\d.] +[-\d]|\.\.\.|\w\(|True|False", source.opening)
    tail = source.read(max(0, source.size - _TAIL_BYTES), _TAIL_BYTES).replace(b"\0", b"").rstrip(b" \t\r\n\x1a")
    return _NOT_JSON.search(source.opening) or _NOT_JSON.search(tail) or not tail.endswith(b"]")
