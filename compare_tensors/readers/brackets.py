"""Printed text as a tree of brackets. It knows how numbers and `...` are spelled, but not what any library means."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from compare_tensors.readers import limits
from compare_tensors.readers.source import Malformed, Source

_DECIMAL = r"(?:\d++(?:\.(?!\.)\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
_REAL = rf"(?:0[xX][\da-fA-F.]++(?:[pP][-+]?\d++)?|{_DECIMAL}|(?i:nan(?:\(ind\))?|inf(?:inity)?))"
# Suffixes: C's f, u and l, JavaScript's n for a BigInt, Rust's types.
_SUFFIX = r"(?:_?[fiu](?:8|16|32|64)|[fFn]|[uUlL]{1,3})"
NUMBER = rf"(?:[-+]?{_REAL}(?:[ ]*+[-+][ ]*+{_REAL}[ ]*+j|j|{_SUFFIX})?|[Tt]rue|[Ff]alse)(?!\w|\.\d)"
_SUBSCRIPT = r"""\[[\w :,'"-]*+(?:\.\.\.[\w :,-]*+)?\]"""
_TOKEN = re.compile(
    rf"""(?P<numbers>{NUMBER}(?:(?:\s*+,\s*+{NUMBER})++|(?:\s++{NUMBER})*+))
    |(?P<gap>(?:\.\.\.|\N{{HORIZONTAL ELLIPSIS}})(?:\s*+(?P<more>\d{{1,15}})\s+more\s+items?)?)
    |(?P<typed>(?P<type>[A-Z][A-Za-z]{{1,8}}\d\d?(?:Clamped)?)Array\s*+(?:\((?P<count>\d{{1,15}})\))?\s*+\[)
    |(?P<open><tf\.\w++|(?:[A-Za-z_][\w.]*+)?\(|(?:[A-Z]\w*+\ *+)?\{{|\[)
    |(?P<close>[\])}}>])
    |(?P<comma>,)
    |(?P<sign>[=:])
    |(?P<text>'[^'\n]*+'|"[^"\n]*+")
    |(?P<word>[\w/][\w./\#-]*+(?:'\w++)?(?:{_SUBSCRIPT})*+|\S)""",
    re.VERBOSE,
)
_EACH = re.compile(NUMBER)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CLOSERS = {"[": "]", "(": ")", "{": "}", "<": ">"}
_DEEPEST = limits.NESTING + limits.RANK
CUT_OFF = "copy the whole printout, from its first bracket to its last"


class Numbers(NamedTuple):
    """Numbers in a row, with commas between all of them or between none."""

    words: list[str]
    has_commas: bool


class Gap(NamedTuple):
    """`...`, with the count of what it hides where that is printed."""

    hidden: int | None


class Item(NamedTuple):
    value: "Group | Numbers | Gap | str"  # a word, a quoted text or any other character is a str
    key: str | None  # what came before its `=` or `:`
    after_comma: bool
    start: int
    stop: int


@dataclass
class Group:
    bracket: str
    head: str = ""  # the name that the bracket follows, as in `tensor(`
    length: int | None = None  # as in `Float32Array(3) [`
    items: list[Item] = field(default_factory=list)


def decoded(source: Source) -> str:
    """With one kind of line end and of minus, and without a terminal's colours."""
    if source.size > limits.PRINTOUT_BYTES:
        raise Malformed(f"a printout over the limit of {limits.PRINTOUT_BYTES >> 20} MiB; save the tensors as .npy")
    text = str(source.text(), "utf-8", "replace").replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ").replace("\t", " ")
    return _COLOUR.sub("", text).rstrip("\x1a")


def line_of(text: str, place: int) -> str:
    return f"line {text.count(chr(10), 0, place) + 1:,}"


def parse(text: str, start: int = 0, stop: int | None = None) -> list[Item]:
    """What lies outside all brackets. Words may stand anywhere; only the brackets must pair."""
    group = Group("")
    around: list[tuple[Group, Item]] = []  # each open bracket, in the group that holds it
    key, after_comma = None, False
    for token in _TOKEN.finditer(text, start, len(text) if stop is None else stop):
        kind, spelled = token.lastgroup, token[0]
        if kind == "comma":
            key, after_comma = None, True
            continue
        if kind == "sign":
            if group.items and key is None and not after_comma and (key := _as_key(group.items[-1])) is not None:
                after_comma = group.items.pop().after_comma
            continue
        if kind == "close" and spelled == _CLOSERS.get(group.bracket):
            group, opened = around.pop()
            group.items.append(opened._replace(stop=token.end()))
        elif kind == "close" and (spelled == "]" or (around and spelled != ">")):
            raise Malformed(f"{line_of(text, token.start())}: this {spelled} closes nothing; {CUT_OFF}")
        else:
            item = Item(_value(token), key, after_comma, *token.span())
            if isinstance(item.value, Group):
                around.append((group, item))
                group = item.value
            else:
                group.items.append(item)
        if len(around) > _DEEPEST:
            raise Malformed(f"nested deeper than the limit of {limits.NESTING}")
        key, after_comma = None, False
    if around:
        raise Malformed(f"{line_of(text, around[0][1].start)}: its bracket is never closed; {CUT_OFF}")
    return group.items


def _as_key(item: Item) -> str | None:
    if isinstance(item.value, Numbers) and len(item.value.words) == 1:
        return item.value.words[0]
    return item.value if isinstance(item.value, str) else None


def _value(token: re.Match[str]) -> Group | Numbers | Gap | str:
    spelled = token[0]
    match token.lastgroup:
        case "numbers":
            has_commas = "," in spelled
            words = _EACH.findall(spelled) if "j" in spelled else spelled.replace(",", " ").split()
            return Numbers(words, has_commas)
        case "gap":
            return Gap(int(token["more"]) if token["more"] else None)
        case "typed":
            return Group("[", token["type"], int(token["count"]) if token["count"] else None)
        case "open":
            return Group("<", spelled[1:]) if spelled[0] == "<" else Group(spelled[-1], spelled[:-1].strip())
        case "text":
            return spelled[1:-1]
    return spelled
