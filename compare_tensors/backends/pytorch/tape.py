"""A run of torch as a list of operators that can be run again. It keeps the weights and inputs, and no activations.

A value never changes: an operator that writes in place makes a new one, and so does reading a view that was written to.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from compare_tensors.backends.pytorch.watching import COMPOSITE, Locate, is_composite, uncompiled
from compare_tensors.results.graph import SourceLine

aten = torch.ops.aten
# They give the values that they were given, perhaps fewer, repeated, rounded or in another order.
_COPIES = frozenset(("_to_copy", "_unsafe_view", "cat", "clone", "repeat", "stack"))
PRODUCTS = frozenset(("addmm", "addmv", "baddbmm", "bmm", "convolution", "mm", "mv"))
_READS_ONLY_SHAPE = frozenset(
    ("empty_like", "full_like", "new_empty", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like")
)


@dataclass(frozen=True, slots=True)
class Slot:
    """Stands for a value among a step's arguments."""

    value: int


@dataclass(eq=False, slots=True)
class Step:
    operator: Callable[..., Any]
    name: str  # "add" for aten.add_.Tensor
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    inputs: tuple[int, ...]
    written: tuple[int, ...]
    source: SourceLine
    is_backward: bool
    is_copy: bool
    outputs: range = range(0)

    @property
    def is_attention(self) -> bool:
        return self.name.startswith("_scaled_dot_product") and not self.name.endswith("backward")

    @property
    def is_product(self) -> bool:
        return self.name in PRODUCTS or self.is_attention

    def argument(self, name: str) -> Any:
        """By its name in the operator's schema; None if there is no such."""
        for position, declared in enumerate(_declared(self.operator)):
            if declared.name == name:
                return (
                    self.args[position] if position < len(self.args) else self.kwargs.get(name, declared.default_value)
                )
        return None

    def run(self, inputs: Sequence[torch.Tensor], **replaced: Any) -> list[torch.Tensor]:
        """`replaced` gives arguments other values, by name."""
        given = dict(zip(self.inputs, inputs, strict=True))
        given |= {value: given[value].clone() for value in self.written}
        args = _mapped(self.args, Slot, lambda slot: given[slot.value])
        kwargs = {key: _mapped(each, Slot, lambda slot: given[slot.value]) for key, each in self.kwargs.items()}
        for position, declared in enumerate(_declared(self.operator)[: len(args)] if replaced else ()):
            args[position] = replaced.pop(declared.name, args[position])
        return _results(self.operator(*args, **kwargs | replaced), [given[value] for value in self.written])


@dataclass(eq=False, slots=True)
class Value:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    varies: bool  # with the inputs
    step: Step | None = None
    given: torch.Tensor | None = None  # an input, a weight or a random draw
    name: str = ""  # of a weight
    readers: list[Step] = field(default_factory=list)

    @property
    def is_activation(self) -> bool:
        return self.varies and self.dtype.is_floating_point


class _Window(NamedTuple):
    """Where a tensor lies in its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype


@dataclass
class _Storage:
    views: dict[_Window, tuple[int, int]] = field(default_factory=dict)  # its value, and how many writes that includes
    writes: list[tuple[_Window, int]] = field(default_factory=list)


class Tape(list[Value]):
    """Values go by their position, which is their order of execution."""

    def __init__(self, locate: Locate, on_value: Callable[[int, torch.Tensor], None] | None = None) -> None:
        super().__init__()
        self.locate, self.on_value = locate, on_value
        self.draws_random_numbers = False
        self._storages = WeakIdKeyDictionary()
        self._forward_sources: dict[int, SourceLine] = {}  # by autograd's sequence number

    def declare(self, tensor: torch.Tensor, name: str = "", varies: bool = False) -> int:
        return self._add(tensor, varies=varies, given=tensor.detach(), name=name)

    def value_of(self, tensor: torch.Tensor) -> int:
        storage, window = self._storage(tensor), _window(tensor)
        if window not in storage.views:
            return self.declare(tensor)
        value, seen = storage.views[window]
        for written, news in storage.writes[seen:]:
            args = (Slot(value), window, Slot(news), written)
            step = Step(_overwritten, "copy", args, {}, (value, news), (), self._source(), False, False)
            value = self._append(step, [tensor])[0]
        return value

    def run(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        inputs: dict[int, None] = {}

        def slot(tensor: torch.Tensor) -> Slot:
            inputs[value := self.value_of(tensor)] = None
            return Slot(value)

        slots = (
            _mapped(args, torch.Tensor, slot),
            {key: _mapped(each, torch.Tensor, slot) for key, each in kwargs.items()},
        )
        facts = _facts(operator)
        written = _tensors([args[at] if at < len(args) else kwargs.get(name) for at, name in facts.writes])
        overwritten = tuple(map(self.value_of, written))
        # In training, batch norm writes to its running statistics, though its schema does not say so.
        statistics = _tensors(args[3:5]) if operator is aten.native_batch_norm.default and args[5] else []
        for tensor in written + statistics:
            self._keep_given(tensor)
        result = operator(*args, **kwargs)
        results = _results(result, written)
        is_backward = torch._C._current_autograd_node() is not None
        replayed = aten.reshape.default if operator in (aten.view.default, aten._unsafe_view.default) else operator
        step = Step(
            replayed, facts.name, *slots, tuple(inputs), overwritten, self._source(), is_backward, facts.is_copy
        )
        if facts.is_random:
            self.draws_random_numbers = True
            values = [self.declare(tensor) for tensor in results]
            for value, tensor in zip(values, results, strict=True):
                self[value].given = tensor.detach().clone()
        else:
            values = list(self._append(step, results))
        for value, tensor in zip(values, results, strict=True) if not facts.is_view else ():
            if any(tensor is each for each in written):
                storage = self._storage(tensor)
                storage.writes.append((_window(tensor), value))
                storage.views[_window(tensor)] = value, len(storage.writes)
        return result

    def ancestry(self, ends: Sequence[int], stops: Callable[[int], bool] = lambda _: False) -> list[int]:
        """`ends` and all that they come from, in order, less the values at which it `stops` and what is behind them."""
        found, pending = set(ends), list(ends)
        while pending:
            step = self[pending.pop()].step
            news = [value for value in step.inputs if value not in found and not stops(value)] if step else []
            found.update(news)
            pending += news
        return sorted(found)

    def origin(self, value: int) -> int:
        """The value of which this one is a view or a copy."""
        while (step := self[value].step) and step.is_copy and len(step.inputs) == 1:
            value = step.inputs[0]
        return value

    def _append(self, step: Step, results: Sequence[torch.Tensor]) -> range:
        varies = step.name not in _READS_ONLY_SHAPE and any(self[value].varies for value in step.inputs)
        varies |= (
            step.is_backward and bool(step.inputs) and not step.is_copy
        )  # a gradient may come from constants alone
        step.outputs = range(len(self), len(self) + len(results))
        for value in step.inputs:
            self[value].readers.append(step)
        for tensor in results:
            value = self._add(tensor, varies=varies, step=step)
            if self.on_value is not None:
                self.on_value(value, tensor)
        return step.outputs

    def _add(self, tensor: torch.Tensor, **facts: Any) -> int:
        storage, window = self._storage(tensor), _window(tensor)
        storage.views[window] = len(self), len(storage.writes)
        self.append(Value(window.shape, window.strides, tensor.dtype, tensor.device, **facts))
        return len(self) - 1

    def _storage(self, tensor: torch.Tensor) -> _Storage:
        memory = tensor.untyped_storage()
        if (storage := self._storages.get(memory)) is None:
            storage = self._storages[memory] = _Storage()
        return storage

    def _keep_given(self, tensor: torch.Tensor) -> None:
        """Before the first write to a buffer or an input."""
        storage = self._storage(tensor)
        for value, _ in storage.views.values() if not storage.writes else ():
            given = self[self.origin(value)]
            if given.given is not None:
                given.given = given.given.clone()

    def _source(self) -> SourceLine:
        """That of a backward step is the line that it is the derivative of."""
        if (node := torch._C._current_autograd_node()) is not None:
            return self._forward_sources.get(node._sequence_nr(), SourceLine())
        source = self.locate()
        self._forward_sources.setdefault(torch.autograd._get_sequence_nr() - 1, source)
        return source


@contextmanager
def taping(tape: Tape) -> Iterator[None]:
    """torch's fused transformer layers are one operator each, so they are switched off."""
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with uncompiled(), _Taping(tape):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)


class _Taping(TorchDispatchMode):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_inference_mode_enabled() and is_composite(operator):
            with self:
                return operator._op_dk(COMPOSITE, *args, **kwargs or {})
        return self.tape.run(operator, args, kwargs or {})


class _Facts(NamedTuple):
    name: str
    writes: tuple[tuple[int, str], ...]  # the position and name of each argument that it writes to
    is_view: bool
    is_copy: bool
    is_random: bool


@cache
def _facts(operator: Any) -> _Facts:
    name = operator.overloadpacket.__name__.removesuffix("_")
    arguments = enumerate(_declared(operator))
    writes = tuple((at, each.name) for at, each in arguments if each.alias_info and each.alias_info.is_write)
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    # Attention and recurrent kernels carry the tag for a dropout that is nearly always off.
    is_random = torch.Tag.nondeterministic_seeded in operator.tags and not any(
        "dropout" in each.name for each in _declared(operator)
    )
    return _Facts(name, writes, is_view, is_view or name in _COPIES, is_random)


@cache
def _declared(operator: Any) -> Sequence[Any]:
    return operator._schema.arguments if hasattr(operator, "_schema") else ()


def _window(tensor: torch.Tensor) -> _Window:
    return _Window(tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)


def _overwritten(old: torch.Tensor, window: _Window, news: torch.Tensor, written: _Window) -> torch.Tensor:
    """What a view holds after another view of the same storage was written to."""
    places = [_places(each).to(old.device) for each in (window, written)]
    if not (old.numel() and news.numel()):
        return old
    memory = old.new_empty(int(max(each.max() for each in places)) + 1)
    memory[places[0]] = old
    memory[places[1]] = news
    return memory[places[0]]


def _places(window: _Window) -> torch.Tensor:
    places = torch.tensor(window.offset)
    for length, stride in zip(window.shape, window.strides, strict=True):
        places = places[..., None] + torch.arange(length) * stride
    return places


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    if type(value) is list or type(value) is tuple:
        return [_mapped(each, kind, change) for each in value]
    return value


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def _results(result: Any, written: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    returned = _tensors(result)
    return returned + [tensor for tensor in written if not any(tensor is each for each in returned)]
