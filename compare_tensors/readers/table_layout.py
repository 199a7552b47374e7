"""How a table separates its values and marks decimals: judged from its first rows, then held to for the rest."""

import csv
import re
from contextlib import suppress

import numpy as np

from compare_tensors.readers import numerals
from compare_tensors.readers.numerals import NotANumber, Numerals, has_any, replaced
from compare_tensors.readers.source import Malformed, Text
from compare_tensors.wording import counted, shortened

POINTS = "write decimal points"
SAMPLE_BYTES = 1 << 14
# A spreadsheet's #DIV/0! and the 1.#INF of old C runtimes are bad values, not comments.
_COMMENT = re.compile(rb"(?m)(?<![^\s])(?:#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])|//).*|^%.*")
_BLANK_BETWEEN = re.compile(rb"[ \t](?<=[\w.][ \t])[ \t]*+[-+\w.]")
_NOTHING = Numerals(np.empty(0), False)


def uncommented(text: bytes) -> bytes:
    return _COMMENT.sub(b"", text) if has_any(text, b"#/%") else text


class Layout:
    def __init__(self, text: Text, start: int, stop: int) -> None:
        self.text, self.start, self.columns = text, start, 0  # 0: not to be checked
        sample = uncommented(text[start : min(stop, start + SAMPLE_BYTES)])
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

    def check_header(self, line: bytes) -> None:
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
                return self._spaced(replaced(piece, b",", b".").replace(b'"', b""))
            if b'"' not in piece:
                with suppress(Malformed):
                    return self._separated(piece, self.separator)
            return self._separated(self._tidied(piece), b";")
        except NotANumber as error:
            raise error.located(self.text, self.start) from None

    def _spaced(self, piece: bytes) -> Numerals:
        """Any run of blanks separates. A comma is put over the first blank after each value."""
        if self.columns == 1 and not has_any(piece, b" \t"):
            with suppress(NotANumber):  # an empty row
                return numerals.parse(replaced(piece, b"\n", b","))
        codes = np.frombuffer(bytearray(piece + b"\n"), np.uint8)
        blank, line_ends = codes <= ord(" "), (codes == ord("\n")).nonzero()[0]
        last_digits = (blank[1:] > blank[:-1]).nonzero()[0]
        if not last_digits.size:
            return _NOTHING
        codes[1:][last_digits] = ord(",")
        parsed = numerals.parse(codes[: last_digits[-1] + 1].tobytes())
        self._check_rows(piece, last_digits, line_ends)
        return parsed

    def _separated(self, rows: bytes, separator: bytes) -> Numerals:
        """One separator between values, and nothing else on the lines."""
        if not rows:
            return _NOTHING
        if separator != b",":
            rows = replaced(replaced(rows, b",", b"."), separator, b",")
        flat = replaced(rows, b"\n", b",")
        parsed = numerals.parse(flat)
        value_ends = (np.frombuffer(flat + b",", np.uint8) == ord(",")).nonzero()[0]
        self._check_rows(rows, value_ends, (np.frombuffer(rows + b"\n", np.uint8) == ord("\n")).nonzero()[0])
        return parsed

    def _check_rows(self, rows: bytes, value_ends: np.ndarray, line_ends: np.ndarray) -> None:
        if not self.columns:
            return
        counts = value_ends.searchsorted(line_ends, "right")
        counts[1:] -= counts[:-1]
        if (odd := ((counts != self.columns) & (counts != 0)).nonzero()[0]).size:
            row = shortened(rows.split(b"\n")[odd[0]].decode(errors="replace"), 30)
            raise Malformed(
                f"its rows are ragged: the first has {counted(self.columns, 'value')}, but {row!r} has "
                f"{counts[odd[0]]:,}; it may be cut off, or start with its shape"
            )

    def _tidied(self, piece: bytes) -> bytes:
        """With semicolons to separate, and less empty rows, quotes, and separators that end a line."""
        lines = list(filter(None, (line.rstrip(self.separator + b" \t\x1a") for line in piece.split(b"\n"))))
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
