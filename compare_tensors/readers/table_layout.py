"""How a table separates its values and marks decimals: judged from its first rows, then held to for the rest."""

import csv
import re
from contextlib import suppress
from itertools import repeat

import numpy as np

from compare_tensors.core.wording import counted, shortened
from compare_tensors.readers import numerals
from compare_tensors.readers.numerals import NotANumber, Numerals, has_any, replaced
from compare_tensors.readers.source import Malformed, Text

POINTS = "write decimal points"
SAMPLE_BYTES = 1 << 14
# A spreadsheet's #DIV/0! and the 1.#INF of old C runtimes are bad values, not comments.
_COMMENTS = {
    ord("#"): re.compile(rb"#(?<!\S#)(?!N/A|[A-Z/0]+[!?]|#+[,;\t])[^\r\n]*"),
    ord("/"): re.compile(rb"//(?<!\S//)[^\r\n]*"),
    ord("%"): re.compile(rb"%(?<![^\n]%)[^\r\n]*"),
}
_BLANK_BETWEEN = re.compile(rb"[ \t](?<=[\w.][ \t])[ \t]*+[-+\w.]")
_NOTHING = Numerals(np.empty(0), False)


def uncommented(text: bytes) -> bytes:
    for mark, comment in _COMMENTS.items():
        text = comment.sub(b"", text) if mark in text else text
    return text


def located(error: NotANumber, text: Text, start: int) -> Malformed:
    place = text.find(error.word, start)
    line = text[:place].count(b"\n") + 1
    where = f"line {line:,}: " if error.word and place >= 0 else ""
    advice = "keep only plain numbers, with no labels, units or brackets" if error.word else "write nan in empty cells"
    return Malformed(f"{where}{error}; {advice}")


class TableLayout:
    def __init__(self, text: Text, start: int, stop: int) -> None:
        self.text, self.start, self.columns = text, start, 0  # 0: not to be checked
        self.is_tidy = True  # until a piece proves otherwise
        sample = uncommented(text[start : min(stop, start + SAMPLE_BYTES)]).replace(b"\r", b"")
        outside_quotes = re.sub(rb'"[^"\n]*"', b"0", sample)
        spaced = has_any(outside_quotes, b" \t") and _BLANK_BETWEEN.search(outside_quotes)
        mark = re.search(rb';[ \t]*[-+\w."]', outside_quotes) or re.search(rb'\|[ \t]*[-+\w."]', outside_quotes)
        if mark or spaced or b"," not in outside_quotes:
            self.separator = mark[0][:1] if mark else b"\t" if b"\t" in outside_quotes.strip() else b" "
            self.decimal_commas = b"," in sample or text.find(b",", start, stop) >= 0 > text.find(b"#", start, stop)
        elif not re.search(rb'[."]|,.*,|,-', sample) and re.search(rb"(?m)^[-+]?\d+,0\d|^-0,\d|,\d+[eE][-+]\d", sample):
            self.separator, self.decimal_commas = b" ", True  # one a line: no integer is written 05 or -0
        else:
            self.separator, self.decimal_commas = b",", sample.count(b",") > outside_quotes.count(b",")
            if b"." not in sample and re.search(rb"\d,0\d+(?:,|$)", outside_quotes, re.MULTILINE):
                raise Malformed(f"its commas seem both to separate values and to mark decimals; {POINTS}")
        if self.decimal_commas:
            _check_decimal_commas(sample)
        row_end = text.find(b"\n", start, stop)
        # One very long line is cut at its separators instead, and has no columns to check.
        self.cut = self.separator if row_end < 0 and not has_any(sample, b'"#/') else b"\n"
        if row_end >= 0:
            self.columns = self.parse(text[start:row_end]).values.size
        if self.separator in b" \t" and self._has_empty_cells(sample):
            raise located(NotANumber(b""), text, start)

    def _has_empty_cells(self, sample: bytes) -> bool:
        """pandas writes NaN as nothing, or in a lone column as "". Either would pass for mere space here."""
        if self.columns <= 1 and self.text.find(b'"', 0) >= 0 and re.search(rb'(?m)^""\r?$', self.text):
            return True
        if b"\t\t" not in sample or len(set(re.findall(rb"(?<=\S)\t+(?=\S)", sample))) < 2:
            return False
        # Tabs that only align the values vary in number from row to row.
        return len({row.count(b"\t") for row in sample.splitlines()[:2]}) == 1

    def check_header(self, line: bytes) -> None:
        line = line.rstrip(b"\r")
        first = line.split(self.separator)[0].strip(b' "').lower()
        if self.separator != b" " and self.separator in line and first in (b"", b"index", b"idx", b"unnamed: 0"):
            raise Malformed("its first column numbers the rows; save it without, as pandas does with index=False")
        names = line.rstrip(self.separator + b" ").split(self.separator)
        row = self.text[self.start : max(self.start, self.text.find(b"\n", self.start))]
        if self.separator != b" " and 0 < self.columns < len(names) <= row.count(self.separator) + 1:
            raise Malformed("a column in its header has no value in the first row; write nan in empty cells")

    def parse(self, piece: bytes) -> Numerals:
        piece = uncommented(piece)
        if self.decimal_commas and b"." in piece:
            raise Malformed(f"its numbers have both points and commas; {POINTS}, with no separator for thousands")
        if b"," in piece and not (self.decimal_commas or self.separator == b","):
            raise Malformed("some rows use commas and others do not; use one separator throughout")
        try:
            if self.separator in b" \t":
                return self._spaced(replaced(replaced(piece, b",", b"."), b'"', b" "))
            if self.is_tidy:
                with suppress(Malformed):
                    return self._separated(numerals.unquoted(piece, self.separator + b"\n"), self.separator)
                self.is_tidy = False
            return self._separated(self._tidied(piece), b";")
        except NotANumber as error:
            raise located(error, self.text, self.start) from None

    def _spaced(self, piece: bytes) -> Numerals:
        """Any run of blanks separates. A comma is put over the first blank after each value."""
        if self.columns == 1 and self.is_tidy and not has_any(piece, b" \t"):
            with suppress(NotANumber):  # an empty row
                return numerals.parse(replaced(piece, b"\n", b","))
            self.is_tidy = False
        codes = np.frombuffer(b" %b " % piece, np.uint8)
        blank = codes <= ord(" ")
        ends = blank[1:] > blank[:-1]
        flat = np.maximum(codes[1:], ends.view(np.uint8) * ord(",")).tobytes()
        if (last := flat.rfind(b",")) < 0:
            return _NOTHING
        parsed = numerals.parse(flat[:last])
        self._check_rows(piece, ends)
        return parsed

    def _separated(self, rows: bytes, separator: bytes) -> Numerals:
        """One separator between values, and nothing else on the lines."""
        if not rows:
            return _NOTHING
        if separator != b",":
            rows = replaced(replaced(rows, b",", b"."), separator, b",")
        flat = replaced(rows, b"\n", b",")
        parsed = numerals.parse(flat)
        self._check_rows(rows, np.frombuffer(flat + b",", np.uint8) == ord(","))
        return parsed

    def _check_rows(self, rows: bytes, ends: np.ndarray) -> None:
        """`ends` is true at the byte after each value."""
        if not self.columns:
            return
        starts = (np.frombuffer(b"\n" + rows, np.uint8) == ord("\n")).nonzero()[0]
        counts = np.add.reduceat(ends, starts, dtype=np.uint32)
        if (odd := ((counts != self.columns) & (counts != 0)).nonzero()[0]).size:
            row = shortened(rows.split(b"\n")[odd[0]].strip().decode(errors="replace"), 30)
            raise Malformed(
                f"its rows are ragged: the first has {counted(self.columns, 'value')}, but {row!r} has "
                f"{counts[odd[0]]:,}; it may be cut off, or start with its shape"
            )

    def _tidied(self, piece: bytes) -> bytes:
        """With semicolons to separate, and less empty rows, quotes, and separators that end a line."""
        lines = list(filter(None, map(bytes.rstrip, piece.splitlines(), repeat(self.separator + b" \t\x1a"))))
        if b'"' not in piece:
            return replaced(b"\n".join(lines), self.separator, b";")
        texts = (line.decode(errors="replace") for line in lines)
        try:
            rows = list(csv.reader(texts, delimiter=self.separator.decode(), skipinitialspace=True, strict=True))
        except csv.Error:
            raise Malformed("a quote is never closed; save it again") from None
        tidy = "\n".join(";".join(row) for row in rows if any(row)).encode()
        if b"," in tidy and not self.decimal_commas:
            raise Malformed(f"some quoted values hold commas; {POINTS}, with no separator for thousands")
        return tidy


def _check_decimal_commas(sample: bytes) -> None:
    if re.search(rb"\d,\d+,\d|,\s|,-", re.sub(rb'"\s*,|,\s*"', b" ", sample) + b"0"):
        raise Malformed(f"its commas neither separate all values nor mark decimals; {POINTS} and use one separator")
    with_commas = re.findall(rb"(?<!\d)\d++,\d+[eE]?", sample)
    if with_commas and all(re.fullmatch(rb"[1-9]\d{0,2},\d{3}", word) for word in with_commas):
        raise Malformed(f"{with_commas[0].decode()} could be a fraction or thousands; {POINTS}, and no other marks")
