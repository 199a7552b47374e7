"""The values that a walk along a model has reached, without holding them all."""

from collections.abc import Callable, Container, Iterator, MutableMapping

import numpy as np

from compare_tensors.backends.runtime import Value, Values
from compare_tensors.backends.store import Store


class WalkValues(MutableMapping[str, Value]):
    def __init__(self, values: Values) -> None:
        self._readers: dict[str, Callable[[], Value]] = {}
        self._store = Store()
        self.update(values)

    def defer(self, name: str, read: Callable[[], Value]) -> None:
        self._readers[name] = read

    def put_away(self, name: str) -> None:
        """Into the store, which holds only so much in memory."""
        if isinstance(values := self.get(name), np.ndarray) and values.dtype.kind not in "OSU":
            self.defer(name, self._store.add(name, values).array)

    def only(self, names: Container[str]) -> "WalkValues":
        part = WalkValues({})
        part._readers = {name: read for name, read in self._readers.items() if name in names}
        return part

    def __getitem__(self, name: str) -> Value:
        return self._readers[name]()

    def __setitem__(self, name: str, value: Value) -> None:
        self._readers[name] = lambda: value

    def __delitem__(self, name: str) -> None:
        del self._readers[name]

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)
