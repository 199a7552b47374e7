"""Every tensor that a real, eager run of a module makes, with the operator, the call and the line that made it."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from compare_tensors.results.graph import Source
from compare_tensors.wording import bracketed, shortened

# Through these a tensor's values reach Python, where an exporter cannot follow them.
_READS = frozenset(("__bool__", "__float__", "__index__", "__int__", "allclose", "equal", "item", "numpy", "tolist"))
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = os.path.dirname(__file__) + os.sep
_SPELLINGS = {"torch.nn.functional": "F.", "torch._C._nn": "F.", "torch": "torch.", "torch.functional": "torch."}

Locate = Callable[[], Source]


@dataclass(frozen=True)
class Call:
    """One aten operator. A `Value` stands for each tensor among its arguments."""

    operator: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    source: Source

    @property
    def name(self) -> str:
        return self.operator.overloadpacket.__name__

    def arguments(self, tensor_of: Callable[[Value], torch.Tensor] = lambda value: value.tensor) -> dict[str, Any]:
        """By name, with the defaults filled in and the tensors as they were."""
        schema = self.operator._schema.arguments
        named = {argument.name: argument.default_value for argument in schema}
        named |= dict(zip(named, self.args, strict=False)) | dict(self.kwargs)
        return tree_map_only(Value, tensor_of, named)


@dataclass(eq=False)
class Value:
    position: int
    tensor: torch.Tensor  # swapped for a copy just before anything writes to its memory
    parents: tuple[Value, ...]
    call: Call | None  # None for an input or a weight
    lineage: int  # a bit at its own position and at that of each ancestor
    place: int = 0  # among the tensors that its call returned

    @property
    def bit(self) -> int:
        return 1 << self.position


@dataclass(frozen=True)
class Read:
    """Python looked at the values of a tensor that depends on the inputs."""

    source: Source
    result: Any
    after: int  # how many values had been made


@dataclass
class Trace:
    values: list[Value] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    inputs: int = 0  # their bits
    _current: dict[Hashable, dict[Hashable, Value]] = field(default_factory=lambda: defaultdict(dict))
    _last_write: dict[Hashable, Value] = field(default_factory=dict)

    def value_of(self, tensor: torch.Tensor) -> Value:
        """What the tensor holds now. One that was changed through another view of it gets a new value here."""
        memory, window = _place(tensor)
        if (known := self._current[memory].get(window)) is not None:
            return known
        write = self._last_write.get(memory)
        return self.add(tensor, (write,), write.call) if write else self.add(tensor, (), None)

    def add(self, tensor: torch.Tensor, parents: tuple[Value, ...], call: Call | None, place: int = 0) -> Value:
        lineage = 1 << len(self.values)
        for parent in parents:
            lineage |= parent.lineage
        self.values.append(value := Value(len(self.values), tensor, parents, call, lineage, place))
        memory, window = _place(tensor)
        if (twin := self._current[memory].get(window)) is not None:
            self._current[memory][twin] = twin  # no longer found by its window, but still to be rescued
        self._current[memory][window] = value
        return value

    def run(self, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        parents = tuple(leaf for leaf in tree_leaves((call.args, call.kwargs)) if isinstance(leaf, Value))
        written = list(_written(call.operator, args, kwargs))
        for tensor in written:
            for value in self._current.pop(_place(tensor)[0], {}).values():
                value.tensor = value.tensor.clone()
        result = call.operator(*args, **kwargs)
        for tensor in written:
            self._last_write[_place(tensor)[0]] = self.add(tensor, parents, call)
        for place, tensor in enumerate(leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)):
            if not any(tensor is other for other in written):
                self.add(tensor, parents, call, place)
        return result

    def run_unseen(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Control flow such as torch.cond, of which only the operands and the results show."""
        parents = tuple(self.value_of(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor))
        result = operator(*args, **kwargs)
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor):
                self.add(leaf, parents, None)
        return result


@contextmanager
def tracing(inputs: Sequence[torch.Tensor], locate: Locate, forced: Mapping[int, Any] | None = None) -> Iterator[Trace]:
    """Record what runs inside. `forced` gives the n-th read another result, to see where the other branch leads."""
    trace = Trace()
    for tensor in inputs:
        trace.inputs |= trace.value_of(tensor).bit
    calls = _Calls(trace, locate, forced or {})
    # Compiled code that meets these modes gives up compiling for the rest of the process.
    uncompiled = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
    with uncompiled, calls, _Operators(trace, calls):
        yield trace


def locator(module: torch.nn.Module) -> Locate:
    """Finds, on the stack, the innermost submodule and the innermost line that is not torch's own."""
    paths = {id(part): path for path, part in module.named_modules()}

    def locate() -> Source:
        frame: Any = sys._getframe()
        while frame.f_code.co_filename.startswith(_OURS):
            frame = frame.f_back
        path = place = None
        while frame is not None and (path is None or place is None):
            code = frame.f_code
            if code.co_filename.startswith(_OURS) and not code.co_name.startswith("__torch_"):
                break
            if path is None and code.co_varnames[:1] == ("self",):
                path = paths.get(id(frame.f_locals.get("self")))
            if place is None and not code.co_filename.startswith((_TORCH, _OURS)):
                place = (code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return Source(path or "", *(place or ("", None)))

    return locate


def spelled_call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """F.interpolate(tensor[1, 8, 90, 90], scale_factor=0.7), with the arguments that say nothing left out."""
    named = (f"{key}={_spelled(value)}" for key, value in kwargs.items() if value is not None and value is not False)
    return f"{name}({', '.join((*map(_spelled, args), *named))})"


class _Calls(TorchFunctionMode):
    """Sees each call as the user wrote it."""

    def __init__(self, trace: Trace, locate: Locate, forced: Mapping[int, Any]) -> None:
        super().__init__()
        self.trace, self.locate, self.forced = trace, locate, forced
        self.current: tuple[Any, Sequence[Any], Mapping[str, Any]] | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outer = self.current
        self.current = outer or (function, args, kwargs or {})
        try:
            result = function(*args, **(kwargs or {}))
            if getattr(function, "__name__", "") in _READS and self._varies(args):
                result = self.forced.get(len(self.trace.reads), result)
                self.trace.reads.append(Read(self.source(self.current), result, len(self.trace.values)))
            return result
        finally:
            self.current = outer

    def source(self, call: tuple[Any, Sequence[Any], Mapping[str, Any]]) -> Source:
        function, args, kwargs = call
        name = getattr(function, "__name__", "call")
        prefix = (
            "aten." if hasattr(function, "_schema") else _SPELLINGS.get(getattr(function, "__module__", ""), "Tensor.")
        )
        place = self.locate()
        return Source(place.module, place.file, place.line, spelled_call(prefix + name, args, kwargs))

    def _varies(self, args: Sequence[Any]) -> bool:
        tensors = (arg for arg in args if isinstance(arg, torch.Tensor))
        return any(self.trace.value_of(tensor).lineage & self.trace.inputs for tensor in tensors)


class _Operators(TorchDispatchMode):
    """Sees the aten operators under each call, and what they are about to overwrite."""

    supports_higher_order_operators = True

    def __init__(self, trace: Trace, calls: _Calls) -> None:
        super().__init__()
        self.trace, self.calls = trace, calls

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            if not hasattr(operator, "overloadpacket"):
                return self.trace.run_unseen(operator, args, kwargs)
            if torch.is_inference_mode_enabled() and _is_composite(operator):  # elsewhere autograd takes it apart
                with self:
                    return operator._op_dk(_COMPOSITE, *args, **kwargs)
            source = self.calls.source(self.calls.current or (operator, args, kwargs))
            values, named = tree_map_only(torch.Tensor, self.trace.value_of, (args, kwargs))
            return self.trace.run(Call(operator, values, named, source), args, kwargs)


def _is_composite(operator: Any) -> bool:
    name = operator.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE)


def _spelled(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return "tensor" + bracketed(value.shape)
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_spelled, value[:6]))}{', ...' * (len(value) > 6)})"
    return shortened(repr(value), 40)


def _place(tensor: torch.Tensor) -> tuple[Hashable, Hashable]:
    """The memory that a tensor lies in, and its window on it. Every traced tensor is kept, so neither is reused."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return id(tensor), None
    window = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj())
    return tensor.untyped_storage()._cdata, window


def _written(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[torch.Tensor]:
    if operator._schema.is_mutable:
        for position, argument in enumerate(operator._schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                given = args[position] if position < len(args) else kwargs.get(argument.name)
                yield from (leaf for leaf in tree_leaves(given) if isinstance(leaf, torch.Tensor))
