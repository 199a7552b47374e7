"""What a Python value is: an array, metadata, a container, or something that cannot be looked into.

No library is imported here: a value of its types can exist only if it is loaded already.
"""

import dataclasses
import sys
from collections.abc import ItemsView, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from types import (
    BuiltinFunctionType,
    EllipsisType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

Children = list[tuple[Any, Any]]
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__", "__dlpack__", "__cuda_array_interface__")
_CODE = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType, np.ufunc)
_METADATA = (str, NoneType, EllipsisType, np.dtype, *_CODE)
_LIBRARY_METADATA = {
    "datetime": ("date", "time", "timedelta", "tzinfo"),
    "enum": ("Enum",),
    "logging": ("Logger",),
    "os": ("PathLike",),
    "re": ("Pattern",),
    "torch": ("device", "dtype", "layout", "memory_format", "qscheme"),
    "uuid": ("UUID",),
}
_HEAP_TYPE = 1 << 9  # in a class's __flags__: it was made at run time, as by a class statement


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_metadata(value: object) -> bool:
    """Text, code and labels, which hold no numbers to compare."""
    return isinstance(value, _METADATA) or any(
        is_instance(value, module, name) for module, names in _LIBRARY_METADATA.items() for name in names
    )


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "sparray") or is_instance(value, "scipy.sparse", "spmatrix")


def is_array_like(value: Any) -> bool:
    """It offers its values as one array, by any protocol."""
    if is_sparse(value):
        return True
    if isinstance(value, (Mapping, str, *_CODE)):
        return False
    if any(hasattr(value, name) for name in _ARRAY_PROTOCOLS) or callable(getattr(value, "numpy", None)):
        return True
    if isinstance(value, Iterator) or _is_plain(
        type(value)
    ):  # which torch.compile can follow, as it cannot the next lines
        return hasattr(value, "__buffer__")
    with suppress(TypeError, ValueError, BufferError), memoryview(value):
        return True
    return False


def listed_out(value: object) -> Any:
    """Any other collection with an order, as a list. A set of numbers or of text has the order of sorting."""
    if isinstance(value, np.ndarray):  # one of text stays an array, which is then reported as unreadable
        is_container = value.dtype == object and not any(isinstance(item, str) for item in value.flat)
        return value.tolist() if is_container else value
    if isinstance(value, list | tuple | str | range) or not isinstance(value, Sequence | ValuesView | Set):
        return value
    if isinstance(value, Set) and not isinstance(value, ItemsView):
        is_sortable = any(all(isinstance(item, kind) for item in value) for kind in (str, int | float | np.number))
        return sorted(value) if is_sortable else value
    return value if is_array_like(value) or is_instance(value, "collections", "UserString") else list(value)


def children(value: object) -> Children | None:
    """The members of a mapping, list, tuple or dataclass."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def attributes(value: object) -> Children | None:
    """All that a plain object holds, such as a KV cache. None if it may hold more than its attributes show."""
    if isinstance(value, Iterator) or not _is_plain(type(value)):
        return None
    found = list(getattr(value, "__dict__", {}).items())
    for kind in type(value).__mro__:
        slots = (name for name, member in vars(kind).items() if isinstance(member, MemberDescriptorType))
        found += ((name, getattr(value, name, None)) for name in slots if name != "__dict__")
    return found or None


def _is_plain(kind: type) -> bool:
    """Written in Python throughout: a compiled class keeps its state out of sight."""
    return all(
        base in (object, SimpleNamespace)
        or (base.__flags__ & _HEAP_TYPE and not isinstance(vars(base).get("__new__"), BuiltinFunctionType))
        for base in kind.__mro__
    )


def why_opaque(value: object) -> str:
    if isinstance(value, Iterator):
        return "it is an iterator, which reading would use up; make it a list"
    if isinstance(value, Set):
        return "it is a set, whose members have no order to pair them by; make it a list"
    return f"it is not an array or a container, but a {type(value).__name__} that cannot be looked into; convert it"
