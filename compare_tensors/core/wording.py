"""How numbers, shapes and users' names are spelled in a sentence."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

GAP = "..."
_has_digit = re.compile(r"\d").search


def number(value: float | complex, digits: int = 3) -> str:
    """2.4e-7, 0.031, 1500: short, and whole for integers."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value)
    if isinstance(value, complex):
        return f"{number(value.real, digits)}{'-' if value.imag < 0 else '+'}{number(abs(value.imag), digits)}j"
    if 10 ** (digits - 1) <= abs(value) < 10 ** (digits + 2):
        return f"{value:.0f}"
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", f"{value:.{digits}g}")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def share(part: float, whole: float) -> str:
    """A percentage that says 100% only for all."""
    text = number(100 * part / whole, 2) if whole else "0"
    return f"{'>99' if float(text) == 100 and part != whole else '100' if float(text) == 100 else text}%"


def bracketed(numbers: Sequence[object]) -> str:
    """A shape or an index: [1, 3, 224, 224]."""
    return f"[{', '.join(map(str, numbers))}]"


def printable(text: str) -> str:
    """One line of users' text, with whatever could steer a terminal spelled out as an escape."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, width: int = 60) -> str:
    """Keep both ends of a long text, or a layer's number. Names that stand together go through `cut_apart`."""
    if len(text) <= width:
        return text
    if re.fullmatch(r"\S+", text) and re.search(r"[a-z][/._]\d+[/.][A-Za-z]", text):
        return cut_apart([text], width)[text]
    return f"{text[: width // 3]}...{text[width // 3 + 3 - width :]}"


def cut_apart(names: Iterable[str], width: int = 60) -> dict[str, str]:
    """Each name in `width` letters, cut where the names agree, so that no two read the same."""
    whole = list(dict.fromkeys(names))
    cuts = _cut(whole, width)
    readings = Counter(cuts.values())
    return {name: cut if readings[cut] == 1 else name for name, cut in cuts.items()}


def _cut(names: Sequence[str], width: int) -> dict[str, str]:
    if all(len(name) <= width for name in names):
        return {name: name for name in names}
    longest = max(width - 2 * len(GAP), 1)
    # A part ends at a separator, and keeps the number that follows it: "layer.2/".
    part = re.compile(rf".{{1,{longest}}}?(?:[/._: ](?!\d)|\Z)|.{{1,{longest}}}", re.DOTALL)
    parts = {name: part.findall(name) for name in names}
    holders = Counter(part for found in parts.values() for part in set(found))
    cuts = {name: name if len(name) <= width else _rarest_parts(parts[name], holders, width) for name in names}
    alike = defaultdict(list)
    for name, cut in cuts.items():
        alike[cut].append(name)
    for group in alike.values():
        if 1 < len(group) < len(names):
            cuts |= _cut(group, width)
    return cuts


def _rarest_parts(parts: Sequence[str], holders: Mapping[str, int], width: int) -> str:
    """As many as fit: the rarest, then those with a number, which says what layer it is, then the rest."""
    places = sorted(range(len(parts)), key=lambda at: (holders[parts[at]], not _has_digit(parts[at]), -at))
    places[1:] = sorted(places[1:], key=lambda at: not _has_digit(parts[at]))
    kept = [False] * len(parts) + [True]  # the last stands for what lies beyond either end
    length = len(GAP)
    for at in places:
        longer = length + len(parts[at]) + len(GAP) * (1 - kept[at - 1] - kept[at + 1])
        if longer <= width:
            kept[at], length = True, longer
    return "".join(part if kept[at] else GAP if kept[at - 1] else "" for at, part in enumerate(parts))


def listed(names: Sequence[str], limit: int = 4, width: int = 60) -> str:
    cuts = cut_apart(names[:limit], width)
    shown = ", ".join(cuts[name] for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
