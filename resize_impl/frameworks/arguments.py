"""One argument of a framework's call, and the readers that turn loose values into checked, hashable ones."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from ..errors import ResizeError, unknown
from ..remembered import remembered

_Value = TypeVar("_Value")
Reader = Callable[[str, object], _Value]
"""From an argument's name and what was given for it, to its value."""

LONGEST_AXIS = 2**31 - 1


@dataclass(frozen=True)
class Argument:
    name: str
    help: str
    reader: Reader[object] | None = None
    default: object = None
    choices: tuple[str, ...] = ()
    aliases: Mapping[Any, str] = field(default_factory=dict)
    """Other spellings of the choices, such as the numbers behind an enumeration."""
    required: bool = False

    def read(self, value: object) -> object:
        if value is None:
            if self.required:
                raise ResizeError(f"{self.name} is missing: {self.help}.")
            return self.default
        if self.reader is not None:
            return self.reader(self.name, value)
        spelling = value.decode(errors="replace") if isinstance(value, bytes) else value
        spelling = spelling.lower() if isinstance(spelling, str) else spelling
        if isinstance(spelling, str | Real) and spelling in self._spellings:
            return self._spellings[spelling]
        raise unknown(self.name, value, self.choices)

    @remembered
    def _spellings(self) -> dict[object, str]:
        spellings = {**self.aliases, **{choice: choice for choice in self.choices}}
        return {alias.lower() if isinstance(alias, str) else alias: choice for alias, choice in spellings.items()}


def flag(name: str, value: object) -> bool:
    if not isinstance(value, Real | np.bool_) or value not in (0, 1):
        raise ResizeError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def any_number(name: str, value: object) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float | Real):  # The last alone is slow to test.
        raise ResizeError(f"{name} takes numbers, not {value!r}.")
    try:
        return float(value)
    except OverflowError:
        raise ResizeError(f"{name} is too large a number.") from None


def number(name: str, value: object) -> float:
    read = any_number(name, value)
    if not abs(read) <= float(np.finfo(np.float32).max):
        raise ResizeError(f"{name} must be finite in float32, not {read}.")
    return read


def scale(name: str, value: object) -> float:
    read = any_number(name, value)
    if not 0 < read < math.inf:
        raise ResizeError(f"{name} must be positive and finite, not {read}.")
    if not 1 / LONGEST_AXIS <= read <= LONGEST_AXIS:
        raise ResizeError(f"{name} of {read} is out of range: an axis holds 1 to {LONGEST_AXIS:,} values.")
    return read


def integer(name: str, value: object) -> int:
    read = any_number(name, value)
    if not read.is_integer():
        raise ResizeError(f"{name} takes whole numbers, not {read}.")
    return int(read)


def length(name: str, value: object) -> int:
    read = integer(name, value)
    if read < 0:
        raise ResizeError(f"{name} cannot be negative, and is {read}.")
    return read


def several(reader: Reader[_Value]) -> Reader[tuple[_Value, ...] | None]:
    """Read a list into a tuple. A lone number is a list of one, and an empty list is an argument left out."""

    def read(name: str, values: object) -> tuple[_Value, ...] | None:
        values = values.tolist() if hasattr(values, "tolist") else values
        listed = values if isinstance(values, list | tuple | range) else [values]
        return tuple(reader(name, value) for value in listed) or None

    return read


def one_or_several(reader: Reader[_Value]) -> Reader[_Value | tuple[_Value, ...] | None]:
    """Like `several`, but a lone number stays one, to stand for every axis."""
    return lambda name, value: (reader if isinstance(value, Real) else several(reader))(name, value)


def counted(name: str, values: tuple[_Value, ...] | None, count: int, meaning: str) -> tuple[_Value, ...]:
    if values is None or len(values) != count:
        given = list(values or ())
        needed = "1 value" if count == 1 else f"{count} values"
        raise ResizeError(f"{name} needs {needed} ({meaning}), but is {given}.")
    return values


def exactly_one(**candidates: object) -> None:
    given = sum(value is not None for value in candidates.values())
    if given != 1:
        raise ResizeError(f"Give either {' or '.join(candidates)}{', not both' if given else ''}.")
