"""Nested lists of printed numbers, as a tensor or, where `...` hides some, as an excerpt of one."""

import re
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.tensor import ArrayTensor, Origin, Shape, Tensor
from compare_tensors.core.wording import counted, shortened
from compare_tensors.readers import numerals
from compare_tensors.readers.brackets import Gap, Group, Numbers
from compare_tensors.readers.describe import cast_exactly
from compare_tensors.readers.excerpt import Ends, Excerpt, with_lengths
from compare_tensors.readers.rounding import possible_decimals, printed_rounding
from compare_tensors.readers.source import Malformed, check_rank, checked_shape

_RAGGED = "its rows differ in length or depth, so they are no tensor; copy the printout whole, and unedited"
_FEW_DIGITS = 5  # with more, printing hides nothing that float32 arithmetic would not
_SUFFIX = re.compile(r"(?<=[\d.])(?:_?[fiu](?:8|16|32|64)|[fFn]|[uUlL]{1,3})$")
_HAS_SUFFIX = re.compile(r"[\d.][_fFiunUlL]|[xX]")


@dataclass(frozen=True)
class Literal:
    words: list[str]  # in row-major order
    axes: tuple[Ends, ...]
    is_padded: bool = False  # its library is known to print trailing zeros

    @property
    def shape(self) -> Shape:
        """Of the values that are shown."""
        return tuple(ends.first + ends.last for ends in self.axes)


def literal_of(value: Group | Numbers) -> Literal:
    """A lone number is a scalar."""
    if isinstance(value, Numbers):
        return Literal(value.words, () if len(value.words) == 1 else (Ends.whole(len(value.words)),))
    words: list[str] = []
    axes = _collect(value, words)
    check_rank(len(axes))
    return Literal(words, axes)


def _collect(group: Group, words: list[str]) -> tuple[Ends, ...]:
    """Adds the group's numbers to `words`, and gives its axes."""
    count, gap, before_gap = 0, None, 0
    inner: set[tuple[Ends, ...]] = set()
    commas: set[bool] = set()
    for position, item in enumerate(group.items):
        value = item.value
        if isinstance(value, str) or item.key is not None:
            word = shortened(value if isinstance(value, str) else str(item.key), 30)
            raise Malformed(f"{word!r} is not a number; print the values alone")
        if isinstance(value, Gap):
            if gap is not None:
                raise Malformed("one row has `...` twice, so the place of its values is unknown; print more of it")
            gap, before_gap = value, count
        elif isinstance(value, Group):
            inner.add(_collect(value, words))
            count += 1
        else:
            inner.add(())
            words += value.words
            count += len(value.words)
            commas |= {value.has_commas} if len(value.words) > 1 else set()
            if position and isinstance(group.items[position - 1].value, Numbers):
                commas |= {True, False}  # or the two would have been one run
    if len(inner) > 1:
        raise Malformed(_RAGGED)
    if len(commas) > 1:
        raise Malformed("only some of its numbers have a comma between them; use one separator, and decimal points")
    if gap is None:
        if group.length not in (None, count):
            raise Malformed(f"it shows {counted(count, 'value')} of {group.length:,}, and no `...`; copy it whole")
        return Ends.whole(count), *(inner.pop() if inner else ())
    if not count:
        raise Malformed("it shows `...` and no values; print more of it")
    length = group.length if gap.hidden is None else count + gap.hidden
    if length is not None and length <= count:
        raise Malformed(f"it shows {counted(count, 'value')} and `...`, but its length is {length:,}; copy it unedited")
    return Ends(before_gap, count - before_gap, length), *inner.pop()


def tensor_of(literal: Literal, origin: Origin, dtype: np.dtype | None = None, shape: Shape | None = None) -> Tensor:
    """`dtype` and `shape` are what the text around the values states."""
    values = _values(literal.words, dtype).reshape(literal.shape)
    is_inexact = kind_of(values.dtype) in "fc"
    significant, decimals = printed_rounding(literal.words, literal.is_padded) if is_inexact else (None, None)
    origin = replace(origin, typed=dtype is not None, significant=significant, decimals=decimals)
    if origin.format == "printout" and is_inexact and not (literal.is_padded or decimals):
        origin = replace(origin, possible_decimals=possible_decimals(literal.words))
    if digits := _few_digits(significant, decimals):
        origin = replace(origin, notes=(*origin.notes, f"printed to {digits}, so finer errors pass."))
    axes = literal.axes if shape is None else with_lengths(literal.axes, checked_shape(shape))
    if any(ends.is_cut for ends in axes):
        return Excerpt(ArrayTensor(values, origin), axes, shape)
    return ArrayTensor(values if shape is None else values.reshape(shape), origin)


def _few_digits(significant: int | None, decimals: int | None) -> str:
    if max(significant or 0, decimals or 0) > _FEW_DIGITS:
        return ""
    return counted(decimals, "decimal") if decimals else counted(significant, "digit") if significant else ""


def _values(words: list[str], dtype: np.dtype | None) -> np.ndarray:
    text = ",".join(words)
    if not words:
        values = np.empty(0)
    elif "j" in text:
        values = np.array([_complex(word) for word in words])
    else:
        values = numerals.parse((",".join(map(_plain, words)) if _HAS_SUFFIX.search(text) else text).encode()).values
    if dtype is None:
        return values
    if values.dtype.kind == "c" and kind_of(dtype) != "c":
        raise Malformed(f"it holds complex numbers, but its dtype says {dtype}; copy it unedited")
    return cast_exactly(values, dtype)


def _complex(word: str) -> complex:
    try:
        return complex(word.replace(" ", ""))
    except ValueError:
        raise numerals.NotANumber(word.encode()) from None


def _plain(word: str) -> str:
    """In decimal, and without its type."""
    if "x" not in word and "X" not in word:
        return _SUFFIX.sub("", word)
    try:
        return repr(float.fromhex(word.rstrip("fFlL"))) if "p" in word.lower() else str(int(word.rstrip("uUlLn"), 16))
    except (ValueError, OverflowError):
        raise numerals.NotANumber(word.encode()) from None
