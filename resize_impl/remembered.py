"""A property that is worked out once.

Python 3.11's `cached_property` takes a lock meanwhile, on which a child forked at that moment would wait for ever.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class remembered(Generic[_Value]):
    def __init__(self, function: Callable[[Any], _Value]) -> None:
        self.function = function

    def __get__(self, owner: object, _: type | None = None) -> _Value:
        if owner is None:
            return self  # type: ignore[return-value]  # Asked of the class, as by help().
        value = vars(owner)[self.function.__name__] = self.function(owner)
        return value
