"""Rows of numbers as text: savetxt, CSV, MNN's dumps, one value a line. They record neither dtype nor full shape."""

import csv
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from compare_tensors.readers import numerals
from compare_tensors.readers.numerals import NotANumber, Numerals
from compare_tensors.readers.rounding import evident_rounding
from compare_tensors.readers.source import Found, Malformed, Source, Text
from compare_tensors.tensor import ArrayTensor, Origin, Tensor
from compare_tensors.wording import counted, shortened

# A spreadsheet's #DIV/0! and the 1.#INF of old C runtimes are bad values, not comments.
_COMMENT = re.compile(rb"(?m)(?<![^\s])(?:#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])|//).*|^%.*")
_BAD_VALUE = re.compile(rb"(?i)<?n/?a>?|none|nil|undefined|missing|[-?]|[-+]?0x[\da-f.p+-]+")
_MOST_TITLE_LINES = 100
_ONE_LINE = bytes.maketrans(b"\n", b",")
_NOT_SEPARATORS = bytes(set(range(256)) - set(b",\n"))
_POINTED = bytes.maketrans(b",", b".")
_NOTHING = Numerals(np.empty(0), False)
_POINTS = "write decimal points"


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
    if text.find(b"\r", 0) >= 0:
        text = text[:].replace(b"\r", b"" if text.find(b"\n", 0) >= 0 else b"\n")
    start, titles = _first_row(text)
    stop = len(text)
    while text[stop - 1] in b" \t\n\x1a":
        stop -= 1
    layout = _Layout(text, start, stop)
    if layout.separator == b"," and not (titles and b"," in titles[-1]):
        _check_pairs(text[start : min(stop, start + (1 << 14))])
    if titles:
        layout.check_header(titles[-1])
    parts = numerals.slices(text, start, stop, layout.cut)
    values, nulls = numerals.parse_slices(lambda part: layout.parse(text[part]), parts)
    notes = [f"skipped {counted(len(titles), 'line')} of title or header"] if titles else []
    if layout.columns > 1 and values.size > layout.columns:
        values = values.reshape(-1, layout.columns)
    digits = (text, start, stop)
    if layout.decimal_commas:
        notes.append("its commas were read as decimal points")
        digits = (text[:].replace(b",", b"."), start, stop)
    significant, decimals = evident_rounding(*digits)
    origin = Origin("text", source.path, typed=False, shaped=False, nulls=nulls, notes=tuple(notes))
    return ArrayTensor(values, replace(origin, significant=significant, decimals=decimals))


def _uncommented(text: bytes) -> bytes:
    return _COMMENT.sub(b"", text) if b"#" in text or b"/" in text or b"%" in text else text


def _words(line: bytes) -> list[bytes]:
    """The first few of a line."""
    return _uncommented(line).translate(bytes.maketrans(b',;"|', b"    ")).split(maxsplit=100)[:100]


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
            raise _located(text, NotANumber(words[numbers.index(False)]), line.start())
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


def _located(text: Text, error: NotANumber, start: int) -> Malformed:
    place = text.find(error.word, start)
    line = text[:place].count(b"\n") + 1
    where = f"line {line:,}: " if error.word and place >= 0 else ""
    advice = "keep only plain numbers, with no labels, units or brackets" if error.word else "write nan in empty cells"
    return Malformed(f"{where}{error}; {advice}")


class _Layout:
    """How the values are separated, judged from the first rows and then held to for the rest."""

    def __init__(self, text: Text, start: int, stop: int) -> None:
        self.text, self.start, self.columns = text, start, 0  # 0: not to be checked
        sample = _uncommented(text[start : min(stop, start + (1 << 14))])
        outside_quotes = re.sub(rb'"[^"\n]*"', b"0", sample)
        spaced = re.search(rb"[\w.] +[-+\w.]", outside_quotes) or re.search(rb"[\w.]\t+[-+\w.]", outside_quotes)
        marks = [mark for mark in (b";", b"|") if re.search(re.escape(mark) + rb'[ \t]*[-+\w."]', outside_quotes)]
        if marks or spaced or b"," not in outside_quotes:
            self.separator = marks[0] if marks else b"\t" if b"\t" in outside_quotes.strip() else b" "
            self.decimal_commas = b"," in sample or text.find(b",", start, stop) >= 0 > text.find(b"#", start, stop)
        elif re.search(rb"(?m)^[-+]?\d+,0\d|^-0,\d|,\d+[eE][-+]\d", sample) and not re.search(rb'[."]|,.*,|,-', sample):
            self.separator, self.decimal_commas = b" ", True  # one a line: no integer is written 05 or -0
        else:
            self.separator, self.decimal_commas = b",", sample.count(b",") > outside_quotes.count(b",")
            if b"." not in sample and re.search(rb"\d,0\d+(?:,|$)", outside_quotes, re.MULTILINE):
                raise Malformed(f"its commas seem both to separate values and to mark decimals; {_POINTS}")
        if self.decimal_commas:
            _check_decimal_commas(sample)
        row_end = text.find(b"\n", start, stop)
        # One very long line is cut at its separators instead, and has no columns to check.
        self.cut = self.separator if row_end < 0 and not re.search(rb'["#/]', sample) else b"\n"
        if row_end >= 0:
            self.columns = self.parse(text[start:row_end]).values.size

    def check_header(self, line: bytes) -> None:
        first = line.split(self.separator)[0].strip(b' "').lower()
        if self.separator != b" " and self.separator in line and first in (b"", b"index", b"idx", b"unnamed: 0"):
            raise Malformed("its first column numbers the rows; save it without, as pandas does with index=False")
        names = line.rstrip(self.separator + b" ").split(self.separator)
        row = self.text[self.start : max(self.start, self.text.find(b"\n", self.start))]
        if self.separator != b" " and 0 < self.columns < len(names) <= row.count(self.separator) + 1:
            raise Malformed("a column in its header has no value in the first row; write nan in empty cells")

    def parse(self, piece: bytes) -> Numerals:
        piece = _uncommented(piece)
        if self.decimal_commas and b"." in piece:
            raise Malformed(f"its numbers have both points and commas; {_POINTS}, with no separator for thousands")
        if b"," in piece and not (self.decimal_commas or self.separator == b","):
            raise Malformed("some rows use commas and others do not; use one separator throughout")
        try:
            if self.separator in b" \t":
                return self._spaced(piece.translate(_POINTED, b'"') if self.decimal_commas or b'"' in piece else piece)
            if b'"' not in piece:
                with suppress(Malformed):
                    return self._regular(piece)
            return self._regular(self._tidied(piece), b";")
        except NotANumber as error:
            raise _located(self.text, error, self.start) from None

    def _spaced(self, piece: bytes) -> Numerals:
        """Any run of blanks separates. A comma is put over the first blank after each value."""
        if self.columns == 1 and b" " not in piece and b"\t" not in piece:
            with suppress(NotANumber):  # an empty row
                return numerals.parse(piece.translate(_ONE_LINE))
        codes = np.frombuffer(bytearray(piece + b"\n"), np.uint8)
        blank, line_ends = codes <= ord(" "), np.flatnonzero(codes == ord("\n"))
        value_ends = np.flatnonzero(blank[1:] > blank[:-1]) + 1
        if not value_ends.size:
            return _NOTHING
        counts = np.diff(np.searchsorted(value_ends, line_ends, "right"), prepend=0)
        codes[value_ends] = ord(",")
        parsed = numerals.parse(codes[: value_ends[-1]].tobytes())
        if self.columns and (odd := np.flatnonzero((counts != self.columns) & (counts != 0))).size:
            raise self._ragged(piece.split(b"\n")[odd[0]], counts[odd[0]])
        return parsed

    def _regular(self, rows: bytes, separator: bytes | None = None) -> Numerals:
        """One separator between values, and nothing else on the lines."""
        if not rows:
            return _NOTHING
        if (separator or self.separator) != b",":
            rows = rows.translate(bytes.maketrans((separator or self.separator) + b",", b",."))
        parsed = numerals.parse(rows.translate(_ONE_LINE))
        row = b"," * (self.columns - 1) + b"\n"
        if self.columns and rows.translate(None, _NOT_SEPARATORS) + b"\n" != row * (parsed.values.size // self.columns):
            odd = next(line for line in rows.split(b"\n") if line.count(b",") != self.columns - 1)
            raise self._ragged(odd, odd.count(b",") + 1)
        return parsed

    def _ragged(self, row: bytes, count: int) -> Malformed:
        return Malformed(
            f"its rows are ragged: the first has {counted(self.columns, 'value')}, but "
            f"{shortened(row.decode(errors='replace'), 30)!r} has {count:,}; it may be cut off, or start with its shape"
        )

    def _tidied(self, piece: bytes) -> bytes:
        """With semicolons to separate, and less empty rows, quotes, and separators that end a line."""
        lines = list(filter(None, (line.rstrip(self.separator + b" \t\x1a") for line in piece.split(b"\n"))))
        if b'"' not in piece:
            return b"\n".join(lines).replace(self.separator, b";")
        texts = (line.decode(errors="replace") for line in lines)
        try:
            rows = list(csv.reader(texts, delimiter=self.separator.decode(), skipinitialspace=True, strict=True))
        except csv.Error:
            raise Malformed("a quote is never closed; save it again") from None
        if not self.decimal_commas and any("," in cell for row in rows for cell in row):
            raise Malformed(f"some quoted values hold commas; {_POINTS}, with no separator for thousands")
        return "\n".join(";".join(row) for row in rows if any(row)).encode()


def _check_pairs(sample: bytes) -> None:
    """Rows such as 3,141593 are more likely one number than two, and nothing proves either."""
    rows = [re.fullmatch(rb"[-+]?(\d+),(\d*)", row) for row in sample.split() if b"," in row]
    pairs = list(filter(None, rows))
    if pairs and len(pairs) == len(rows) and max(len(p[2]) for p in pairs) > max(len(p[1]) for p in pairs):
        raise Malformed(
            f"{shortened(pairs[0][0].decode(), 30)} could be one number or two; {_POINTS}, or add a header row"
        )


def _check_decimal_commas(sample: bytes) -> None:
    if re.search(rb"\d,\d+,\d|,\s|,-", re.sub(rb'"\s*,|,\s*"', b" ", sample) + b"0"):
        raise Malformed(f"its commas neither separate all values nor mark decimals; {_POINTS} and use one separator")
    with_commas = re.findall(rb"\d+,\d+(?:[eE])?", sample)
    if with_commas and all(re.fullmatch(rb"[1-9]\d{0,2},\d{3}", word) for word in with_commas):
        raise Malformed(f"{with_commas[0].decode()} could be a fraction or thousands; {_POINTS}, and no other marks")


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
        raise Malformed(f"it has twice the other side's count of values; if its commas mark decimals, {_POINTS}")
