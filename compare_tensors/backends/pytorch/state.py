"""Leaving the user's module and random generators as they were found."""

import operator
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from compare_tensors.core.errors import UsageError

_CONTAINERS = (dict, list, set, deque)


class Snapshot:
    """A module's attributes and tensors, and the random generators, at one moment.

    Without `parameters`, the values of those are trusted not to change, which saves a copy of the model.
    """

    def __init__(self, module: torch.nn.Module, parameters: bool = True) -> None:
        weights = [*module.parameters(), *module.buffers()]  # a scripted module keeps them outside its attributes
        if any(map(torch.nn.parameter.is_lazy, weights)):
            raise UsageError("the module has lazy layers, which have no weights yet; call it once first")
        self._classes = [(part, type(part)) for part in module.modules()]  # a lazy layer changes it when first called
        self._containers: list[Any] = []
        self._contents: list[tuple[Any, ...]] = []
        members: list[Any] = [vars(part) for part, _ in self._classes]
        found = {id(weight): weight for weight in weights}
        for _ in range(2):  # the attributes; then the parameters, buffers, hooks, and the caches that people keep
            containers = [each for each in members if isinstance(each, _CONTAINERS)]
            contents = list(map(_contents, containers))
            self._containers += containers
            self._contents += contents
            members = list(chain.from_iterable(contents))
            found |= {id(member): member for member in members}
        members = [each for each in found.values() if parameters or not isinstance(each, torch.nn.Parameter)]
        self._tensors = [(each, each.detach(), each.detach().clone()) for each in members if _is_plain(each)]
        self._arrays = [(each, each.copy()) for each in members if type(each) is np.ndarray and each.flags.writeable]
        cuda = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        self._generators = [
            (get, put, get()) for get, put in _generators([*members, torch.default_generator, *cuda, random, np.random])
        ]

    def restore(self) -> None:
        """Only what has changed is written: weights may be mapped read-only, and containers frozen."""
        for part, kind in self._classes:
            if type(part) is not kind:
                part.__class__ = kind
        for container, contents in zip(self._containers, self._contents, strict=True):
            now = _contents(container)
            if len(now) != len(contents) or not all(map(operator.is_, now, contents)):
                _refill(container, contents)
        for tensor, memory, values in self._tensors:
            if tensor.data_ptr() != memory.data_ptr() or tensor.shape != memory.shape:
                tensor.data = memory
            if not _same_values(memory, values):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data.copy_(values)  # through `.data`, a pending backward pass stays valid
        for array, saved in self._arrays:
            array[...] = saved
        for _, put, state in self._generators:
            put(state)

    def draws_random_numbers(self) -> bool:
        """Whether any generator has moved since."""
        return any(not _same_state(get(), state) for get, _, state in self._generators)


@contextmanager
def preserved(module: torch.nn.Module, parameters: bool = True) -> Iterator[Snapshot]:
    snapshot = Snapshot(module, parameters)
    try:
        yield snapshot
    finally:
        snapshot.restore()


def _contents(container: Any) -> tuple[Any, ...]:
    """Of a dict, the keys and then the values."""
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _refill(container: Any, contents: tuple[Any, ...]) -> None:
    container.clear()
    if isinstance(container, dict):
        half = len(contents) // 2
        container.update(dict(zip(contents[:half], contents[half:], strict=True)))
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)


def _generators(members: Iterable[Any]) -> Iterator[tuple[Callable[[], Any], Callable[[Any], object]]]:
    """How to get and how to set the state of each."""
    for each in members:
        if isinstance(each, torch.Generator | np.random.RandomState) or each is np.random:
            yield each.get_state, each.set_state
        elif type(each) is random.Random or each is random:
            yield each.getstate, each.setstate
        elif isinstance(each, np.random.Generator):
            yield partial(getattr, each.bit_generator, "state"), partial(setattr, each.bit_generator, "state")


def _same_state(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return _same_state(tuple(first.values()), tuple(second.values()))
    if isinstance(first, tuple):
        return all(map(_same_state, first, second))
    return np.array_equal(first, second) if isinstance(first, np.ndarray | torch.Tensor) else first == second


def _same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    """NaN is equal to NaN."""
    with suppress(NotImplementedError):  # as for float4
        if torch.equal(first, second):
            return True
    return first.is_floating_point() and torch.equal(*(each.ravel().view(torch.uint8) for each in (first, second)))


def _is_plain(member: object) -> bool:
    """A subclass that runs operators in its own way may have no memory of its own."""
    if not isinstance(member, torch.Tensor) or type(member).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    return member.layout == torch.strided and not (member.is_meta or member.is_nested)
