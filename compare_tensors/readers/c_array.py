"""Arrays in C and C++ source, as firmware tests and `xxd -i` hold them."""

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.tensor import Origin, Tensor
from compare_tensors.core.wording import bracketed, counted, listed
from compare_tensors.readers import brackets
from compare_tensors.readers.brackets import Group
from compare_tensors.readers.excerpt import Ends
from compare_tensors.readers.literal import Literal, literal_of, tensor_of
from compare_tensors.readers.source import Found, Malformed, Source, check_rank, tensor_set

_COMMENT_OR_TEXT = re.compile(r'//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?')
_DEFINE = re.compile(r"(?m)^ *# *define +(\w+) +\(?(\d{1,15})[uUlL]*\)? *$")
_START = re.compile(r"(?:=\s*+(?:new\s+\w+\s*+\[\]\s*+)?|(?<=\])\s*+)\{")
_LIST_MACRO = re.compile(r"(?m)^ *# *define +(\w++) *+(\{.*\}) *$")
_WITHOUT_EQUALS = re.compile(r"\b(?:vector|array)<[\w:, ]{1,80}+>\s*+\w++(?=\s*+\{)")
_ATTRIBUTE = re.compile(r"\b(?:__attribute__|alignas|_Alignas|[A-Z_]{3,}) *\([^\[\]]*?\)++")
_DECLARATION = re.compile(
    r"(?P<name>\b[A-Za-z_]\w*+)\s*+(?P<lengths>(?:\[[^\[\]]*+\]\s*+)++)(?:[A-Z_]\w*+\s*+)*+$"
    r"|[>\]]\s*+(?P<other>[A-Za-z_]\w*+)\s*+$"  # std::vector<float> x, or Java's float[] x
)
_DECLARATION_CHARACTERS = 400
_CAST = re.compile(r"\( *(?:float|double|u?int\d+_t|half|_Float16|__fp16) *\)")
_OCTAL = re.compile(r"(?<![\w.])(?<![eEpP][-+])0([0-7]{1,22})(?![\w.])")
# The first that the declaration has. A plain char is signed on some processors and not on others.
_TYPES = {
    r"\b(?:half|_Float16|__fp16|float16_t)\b": "float16",
    r"\b(?:float|float32_t)\b": "float32",
    r"\b(?:double|float64_t)\b": "float64",
    r"\bunsigned\s+char\b": "uint8",
    r"\b(?:signed\s+char|q7_t)\b": "int8",
    r"\bq15_t\b": "int16",
    **{rf"\b{kind}{bits}_t\b": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}


def read(source: Source) -> Found:
    text = _COMMENT_OR_TEXT.sub(_blanked, brackets.decoded(source).replace("\\\n", " "))
    text = _WITHOUT_EQUALS.sub(r"\g<0> =", _LIST_MACRO.sub(r"\1[] = \2;", text))
    macros = {name: int(value) for name, value in _DEFINE.findall(text)}
    origin = Origin("C array", source.path)
    members, skipped, stop = [], [], 0
    while start := _START.search(text, stop):
        before = text[max(stop, start.start() - _DECLARATION_CHARACTERS) : start.start()]
        declaration = _ATTRIBUTE.sub(" ", re.split(r"[;{}]|#[^\n]*", before)[-1])
        stop = end if (end := text.find(";", start.end())) >= 0 else len(text)
        body = text[start.end() - 1 : stop]
        if (declared := _DECLARATION.search(declaration)) and '"' not in body:
            lengths = [_length(each, macros) for each in re.findall(r"\[([^\]]*)\]", declared["lengths"] or "")]
            opener = partial(_array, body, _dtype(declaration), lengths, origin)
            members.append((declared["name"] or declared["other"], opener))
        else:
            skipped.append(" ".join(declaration.split()))
    if not members:
        raise Malformed("C source with no array of numbers; give the file that holds `float name[] = {...}`")
    notes = (f"{source.path}: left out, as not arrays of numbers: {listed(skipped)}",) if skipped else ()
    if len(members) == 1:
        return lambda: members[0][1]().noting(*notes)
    return tensor_set(members, replace(origin, notes=notes), ordered=True)


def _blanked(found: re.Match[str]) -> str:
    return '""' if found[0].startswith('"') else " " + "\n" * found[0].count("\n")


def _length(expression: str, macros: dict[str, int]) -> int | None:
    """Only a product is worked out. Any other length is left to the count of the values."""
    factors = [factor.strip(" ()\n") for factor in expression.split("*")]
    numbers = [int(factor) if re.fullmatch(r"[1-9][0-9]{0,14}", factor) else macros.get(factor) for factor in factors]
    return None if None in numbers else math.prod(filter(None, numbers))


def _dtype(declaration: str) -> np.dtype | None:
    return next((parse_dtype(name) for pattern, name in _TYPES.items() if re.search(pattern, declaration)), None)


def _array(body: str, dtype: np.dtype | None, lengths: list[int | None], origin: Origin) -> Tensor:
    body = _OCTAL.sub(lambda found: str(int(found[1], 8)), _CAST.sub("", body))
    group, *rest = (item.value for item in brackets.parse(body))
    assert isinstance(group, Group)
    if rest:
        raise Malformed("more follows the array's last brace; declare one array in each statement")
    literal = literal_of(group)
    if dtype is not None and dtype.kind == "i":
        literal = replace(literal, words=[_signed(word, 8 * dtype.itemsize) for word in literal.words])
    check_rank(len(lengths))
    if not any(ends.is_cut for ends in literal.axes):
        literal = _as_declared(literal, lengths)
    origin = replace(origin, shaped=len(literal.axes) > 1 and len(lengths) > 1)
    return tensor_of(literal, origin, dtype)


def _signed(word: str, bits: int) -> str:
    """0xff in an int8_t is -1."""
    if not re.fullmatch(r"0[xX][\da-fA-F]{1,16}", word):
        return word
    value = int(word, 16)
    return str(value - 2**bits if 2 ** (bits - 1) <= value < 2**bits else value)


def _as_declared(literal: Literal, lengths: list[int | None]) -> Literal:
    """C fills what an initialiser leaves out with zeros, but in a test's data that is more likely a slip."""
    known, count = math.prod(filter(None, lengths)), len(literal.words)
    if lengths.count(None) == 1 and not count % known:
        lengths = [length or count // known for length in lengths]
    if None in lengths or not lengths:
        return literal
    shape = tuple(filter(None, lengths))
    if math.prod(shape) != count or (len(literal.shape) > 1 and literal.shape != shape):
        held = counted(count, "value") if len(literal.shape) == 1 else bracketed(literal.shape)
        raise Malformed(f"it is declared as {bracketed(shape)}, but holds {held}; write every value out")
    return Literal(literal.words, tuple(map(Ends.whole, shape)))
