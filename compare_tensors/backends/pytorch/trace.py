"""Every tensor that a real, eager run of a module makes, with the operator, the call and the line that made it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from compare_tensors.backends.pytorch.spill import Spill, Spilled
from compare_tensors.results.graph import SourceLine


@dataclass(frozen=True, eq=False)
class Call:
    """One aten operator. A `Value` stands for each tensor among its arguments."""

    operator: Any
    given: Mapping[str, Any]  # by name
    source: SourceLine

    @property
    def name(self) -> str:
        return self.operator.overloadpacket.__name__

    @property
    def defaults(self) -> dict[str, Any]:
        return {each.name: each.default_value for each in _parameters(self.operator) if each.has_default_value()}

    def arguments(self, tensor_of: Callable[[Value], torch.Tensor] = lambda value: value.tensor) -> dict[str, Any]:
        """In the operator's order, with the defaults filled in and the tensors as they were."""
        return {
            each.name: _replaced(self.given.get(each.name, each.default_value), Value, tensor_of)
            for each in _parameters(self.operator)
        }


@dataclass(eq=False)
class Value:
    position: int
    kept: torch.Tensor | Spilled  # swapped for a copy just before anything writes to its memory
    parents: tuple[Value, ...]
    call: Call | None  # None for an input or a weight
    lineage: int  # a bit at its own position and at that of each ancestor
    place: int = 0  # among the tensors that its call returned

    @property
    def tensor(self) -> torch.Tensor:
        return self.kept.tensor() if isinstance(self.kept, Spilled) else self.kept

    def descends_from(self, other: Value | None) -> bool:
        """A value descends from itself, and from None."""
        return other is None or bool(self.lineage >> other.position & 1)

    def is_from(self, word: str) -> bool:
        """Whether its operator has that word in its name."""
        return self.call is not None and word in self.call.name


@dataclass(frozen=True)
class Read:
    """Python looked at the values of a tensor that depends on the inputs."""

    source: SourceLine
    result: Any
    after: int  # how many values had been made


@dataclass
class _Memory:
    """What is known of one block of memory."""

    current: dict[Hashable, Value] = field(default_factory=dict)  # by their windows on it
    last_write: Value | None = None
    is_borrowed: bool = False  # the run did not make it


class TorchTrace:
    def __init__(self, inputs: Collection[torch.Tensor] = ()) -> None:
        self.values: list[Value] = []
        self.readers: dict[Value, list[Value]] = {}  # kept apart from the values, so that they form no cycle
        self.reads: list[Read] = []
        self._memories: WeakIdKeyDictionary = WeakIdKeyDictionary()  # weak, so that what is spilled can be freed
        self._spill = Spill()
        self._input_bits = sum({self.value_of(tensor).lineage for tensor in inputs})

    def varies(self, value: Value) -> bool:
        """Whether it depends on the inputs."""
        return bool(value.lineage & self._input_bits)

    def value_of(self, tensor: torch.Tensor) -> Value:
        """What the tensor holds now. One that was changed through another view of it gets a new value here."""
        memory, window = _place(tensor)
        state = self._state(memory)
        if (known := state.current.get(window)) is not None:
            return known
        if write := state.last_write:
            return self._add(tensor, (write,), write.call)
        state.is_borrowed = True
        return self._add(tensor, (), None)

    def run(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], source: SourceLine) -> Any:
        parameters = _parameters(operator)
        given = {each.name: argument for each, argument in zip(parameters, args, strict=False)} | dict(kwargs)
        call = Call(
            operator, {name: _replaced(each, torch.Tensor, self.value_of) for name, each in given.items()}, source
        )
        parents = tuple(among(list(call.given.values()), Value))
        outputs = [given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
        written = list(among(outputs, torch.Tensor))
        for memory, _ in map(_place, written):
            self._spill.forget(memory)
            self._rescue(self._state(memory))
            self._state(memory).current.clear()
        result = operator(*args, **kwargs)
        for tensor in written:
            self._state(_place(tensor)[0]).last_write = self._add(tensor, parents, call)
        for place, tensor in enumerate(among(result, torch.Tensor)):
            if not any(tensor is other for other in written):
                self._add(tensor, parents, call, place)
        return result

    def run_unseen(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Control flow such as torch.cond, of which only the operands and the results show."""
        parents = tuple(map(self.value_of, among([*args, *kwargs.values()], torch.Tensor)))
        result = operator(*args, **kwargs)
        for tensor in among(result, torch.Tensor):
            self._add(tensor, parents, None)
        return result

    def finish(self) -> None:
        """What the run wrote into memory that it did not make, such as a buffer, would not outlast the next run."""
        for state in list(self._memories.values()):
            if state.last_write and state.is_borrowed:
                self._rescue(state)

    def _state(self, memory: Hashable) -> _Memory:
        if (state := self._memories.get(memory)) is None:
            state = self._memories[memory] = _Memory()
        return state

    def _rescue(self, state: _Memory) -> None:
        for value in state.current.values():
            if not isinstance(value.kept, Spilled):
                value.kept = self._spill.kept(value.kept.clone())

    def _add(self, tensor: torch.Tensor, parents: tuple[Value, ...], call: Call | None, place: int = 0) -> Value:
        memory, window = _place(tensor)
        state = self._state(memory)
        kept = tensor if state.is_borrowed else self._spill.kept(tensor)
        value = Value(len(self.values), kept, parents, call, 1 << len(self.values), place)
        self.values.append(value)
        self.readers[value] = []
        for parent in dict.fromkeys(parents):
            value.lineage |= parent.lineage
            self.readers[parent].append(value)
        if (twin := state.current.get(window)) is not None:
            state.current[twin] = twin  # no longer found by its window, but still to be rescued
        state.current[window] = value
        return value


def among(nested: Any, kind: Any) -> Iterator[Any]:
    """What is of that kind in an operator's arguments or results, which nest only in lists and tuples."""
    if isinstance(nested, list | tuple):
        for member in nested:
            yield from among(member, kind)
    elif isinstance(nested, kind):
        yield nested


def _replaced(argument: object, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(argument, list | tuple):
        return [_replaced(member, kind, replace) for member in argument]
    return replace(argument) if isinstance(argument, kind) else argument


def _parameters(operator: Any) -> list[torch.Argument]:
    return operator._schema.arguments  # torch has no public way to an operator's signature


def _place(tensor: torch.Tensor) -> tuple[Hashable, Hashable]:
    """The memory that a tensor lies in, and its window on it. Both hash by identity."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return tensor, None
    window = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj())
    return tensor.untyped_storage(), window
