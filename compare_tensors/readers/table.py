"""Rows of numbers as text: savetxt, CSV, MNN's dumps, one value a line. They record neither dtype nor full shape."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from compare_tensors.core.tensor import ArrayTensor, Origin, Tensor
from compare_tensors.core.wording import counted, shortened
from compare_tensors.readers import numerals
from compare_tensors.readers.numerals import NotANumber
from compare_tensors.readers.rounding import evident_rounding
from compare_tensors.readers.slicing import parse_slices, slices
from compare_tensors.readers.source import Found, Malformed, Source, Text
from compare_tensors.readers.table_layout import POINTS, SAMPLE_BYTES, TableLayout, located, uncommented

_BAD_VALUE = re.compile(rb"(?i)<?n/?a>?|none|nil|undefined|missing|[-?]|[-+]?0x[\da-f.p+-]+")
_MOST_TITLE_LINES = 100
_SEPARATORS_BLANK = bytes.maketrans(b',;"|', b"    ")


def recognises(source: Source) -> bool:
    if source.suffix in (".txt", ".csv", ".tsv"):
        return True
    if source.suffix == ".json":  # a bare number is a scalar there
        return False
    lines = source.opening.splitlines()
    if source.size > len(source.head) and lines:
        lines[-1] = lines[-1].rstrip(b"0123456789.eE+-naif")
    words = [word for line in lines[-3:] for word in _words(line)]
    numbers = sum(map(numerals.is_number, words))
    # Raw bytes can be printable by chance, so a file named as raw has to look like more than one number.
    return 2 * numbers > len(words) and (numbers > 1 or source.suffix not in (".raw", ".bin") or b"." in words[0])


def read(source: Source) -> Found:
    return partial(_read, source)


def _read(source: Source) -> Tensor:
    text = source.text()
    if text.find(b"\0", 0) >= 0:
        raise Malformed("holds NUL bytes, so it is binary or damaged; if it is raw values, name it .raw")
    first_return = text.find(b"\r", 0)  # one before LF is just another blank, and can stay
    if first_return >= 0 and re.search(rb"\r[^\n]", text[first_return : first_return + SAMPLE_BYTES]):
        text = text[:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    start, titles = _first_row(text)
    stop = len(text)
    while text[stop - 1] in b" \t\r\n\x1a":
        stop -= 1
    layout = TableLayout(text, start, stop)
    if layout.separator == b"," and not (titles and b"," in titles[-1]):
        _check_pairs(text[start : min(stop, start + SAMPLE_BYTES)])
    if titles:
        layout.check_header(titles[-1])
    parts = slices(text, start, stop, layout.cut)
    values, nulls = parse_slices(lambda part: layout.parse(text[part]), parts)
    notes = [f"skipped {counted(len(titles), 'line')} of title or header"] if titles else []
    if layout.columns > 1 and values.size > layout.columns:
        values = values.reshape(-1, layout.columns)
    if layout.decimal_commas:
        notes.append("its commas were read as decimal points")
    significant, decimals = evident_rounding(text, start, stop, b"," if layout.decimal_commas else b".")
    origin = Origin("text", source.path, typed=False, shaped=False, nulls=nulls, notes=tuple(notes))
    return ArrayTensor(values, replace(origin, significant=significant, decimals=decimals))


def _words(line: bytes) -> list[bytes]:
    """The first few of a line."""
    return uncommented(line).translate(_SEPARATORS_BLANK).split(maxsplit=100)[:100]


def _first_row(text: Text) -> tuple[int, list[bytes]]:
    """Where the values start, and the lines of words above them."""
    titles: list[bytes] = []
    for line in re.finditer(rb"[^\n]+", text):
        if not (words := _words(line[0])):
            continue
        numbers = list(map(numerals.is_number, words))
        if all(numbers) and not _numbers_the_columns(text, line):
            return line.start(), titles
        # A row with a bad value, or with a label, must not pass for a title.
        fractions = sum(number and b"." in word for number, word in zip(numbers, words, strict=True))
        faulty = any(re.match(rb"#[A-Z#]|-?\d\.[\d#]", word) for word in words[:1]) or 2 * fractions >= len(words)
        faulty = faulty or all(known or _BAD_VALUE.fullmatch(word) for known, word in zip(numbers, words, strict=True))
        if not all(numbers) and (faulty or (numbers[0] and 2 * sum(numbers) >= len(words))):
            raise located(NotANumber(words[numbers.index(False)]), text, line.start())
        titles.append(line[0])
        if len(titles) > _MOST_TITLE_LINES:
            break
    raise Malformed("holds no rows of plain numbers; save the values alone, with no labels, brackets or '...'")


def _numbers_the_columns(text: Text, line: re.Match[bytes]) -> bool:
    """pandas heads unnamed columns 0, 1, 2; over fractions, that is no row of values."""
    words = _words(line[0])
    below = _words(text[line.end() : line.end() + 4096].lstrip().partition(b"\n")[0])
    counts_up = len(words) > 1 and words == [b"%d" % k for k in range(len(words))]
    return counts_up and len(below) >= len(words) and all(b"." in word or word.isalpha() for word in below[1:])


def _check_pairs(sample: bytes) -> None:
    """Rows such as 3,141593 are more likely one number than two, and nothing proves either."""
    rows = [re.fullmatch(rb"[-+]?(\d+),(\d*)", row) for row in sample.split() if b"," in row]
    pairs = list(filter(None, rows))
    if pairs and len(pairs) == len(rows) and max(len(p[2]) for p in pairs) > max(len(p[1]) for p in pairs):
        raise Malformed(
            f"{shortened(pairs[0][0].decode(), 30)} could be one number or two; {POINTS}, or add a header row"
        )


def check_surplus(tensor: Tensor, expected: int) -> None:
    """When a table has too many values, refuse it if the surplus looks like something other than values."""
    table = tensor.array().reshape(len(tensor.array()), -1)
    rows, columns = table.shape
    for headed in (0, 1) if np.array_equal(table[0], np.arange(columns)) else (0,):
        index = table[headed:, 0]
        if headed and (rows - 1) * columns == expected:
            raise Malformed("its first row seems to number the columns; save it without, as with header=False")
        numbered = index.size > 1 and index[0] in (0, 1) and np.array_equal(index, index[0] + np.arange(index.size))
        if numbered and index.size * (columns - 1) == expected:
            raise Malformed("its first column seems to number the rows; save it without, as with index=False")
    if tensor.size == 2 * expected and tensor.dtype.kind == "i" and (tensor.array().flat[1::2] >= 0).all():
        raise Malformed(f"it has twice the other side's count of values; if its commas mark decimals, {POINTS}")
