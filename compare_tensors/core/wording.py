"""How numbers, shapes and users' names are spelled in a sentence."""

import re
from collections.abc import Sequence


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
    """Keep both ends of a long name, since layers differ in their last part."""
    return text if len(text) <= width else f"{text[: width // 3]}...{text[width // 3 + 3 - width :]}"


def listed(names: Sequence[str], limit: int = 4, width: int = 60) -> str:
    shown = ", ".join(shortened(name, width) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
