"""A pickle as plain data. Nothing that it names is imported or called: each call is only written down."""

import io
import pickle
from typing import Any, ClassVar, Self

from compare_tensors.readers.source import library


class Call:
    """What the pickle would have made by calling `name`. It can do nothing but hold what it is given."""

    __slots__ = ("args", "items", "listed", "state")
    name: ClassVar[str] = "object"
    args: tuple[Any, ...]
    state: Any
    items: list[tuple[Any, Any]]
    listed: list[Any]

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        call = super().__new__(cls)
        call.args, call.state, call.items, call.listed = args, None, list(keywords.items()), []
        return call

    def __call__(self, *args: Any) -> "Call":
        return type(self)(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def extend(self, values: list[Any]) -> None:
        self.listed += values


class Stored(Call):
    """A reference to something outside the pickle, as torch makes to a storage."""

    __slots__ = ()
    name = "storage"


class _Recorder(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Call]:
        """A new class each time, so that whatever the pickle does to it harms nothing else."""
        return type("Call", (Call,), {"name": f"{module}.{name}", "__slots__": ()})

    def persistent_load(self, key: Any) -> Call:
        return Stored(*key)


def recorded(data: bytes) -> Any:
    with library("pickle"):
        return _Recorder(io.BytesIO(data)).load()
