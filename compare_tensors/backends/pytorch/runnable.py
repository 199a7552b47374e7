"""A module, or a plain function of tensors, as one side of a comparison."""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.nesting import Unread, results, subscripted, tensors
from compare_tensors.backends.pytorch.recording import ROOT, uncompiled_path
from compare_tensors.backends.pytorch.state import preserved
from compare_tensors.backends.pytorch.tape import Tape, taping
from compare_tensors.backends.pytorch.watching import locator
from compare_tensors.core.errors import UsageError
from compare_tensors.results.graph import SourceLine

Outputs = dict[str, torch.Tensor]
# From a run's outputs and its inputs that take gradients, more tensors to compare.
Sequel = Callable[[Outputs, Outputs], Outputs]


class Runnable:
    def __init__(self, call: Callable[..., Any], role: str) -> None:
        self.call, self.role = call, role
        self.module = _owner(call)
        self.label = getattr(call, "__name__", type(getattr(call, "_orig_mod", call)).__name__)
        self.last_tokens: Collection[str] = ()  # outputs of which only the last token's row is wanted
        self.unread: dict[str, str] = {}  # outputs that cannot be looked into, and why

    @property
    def parameters(self) -> dict[str, torch.Tensor]:
        return {uncompiled_path(name): each for name, each in self.module.named_parameters()}

    def run(self, example: Example, sequel: Sequel | None = None) -> Outputs:
        """As the user would, compiled or not. The module and the inputs are left as they were."""
        with self._session(example, sequel) as (example, inputs):
            try:
                outputs = self._outputs(example, inputs, sequel)
            except Exception as error:  # the user's code
                raise UsageError(f"the {self.role} fails on these inputs: {type(error).__name__}: {error}") from error
            if not outputs:
                raise UsageError(f"the {self.role} returns no tensor; wrap it in a function that does")
            return {name: tensor.detach().clone() for name, tensor in outputs.items()}

    def new_tape(self) -> Tape:
        locate, plain = locator(self.module), cache(_without_wrappers)
        return Tape(lambda: plain(locate()))

    def record(self, tape: Tape, example: Example, sequel: Sequel | None = None) -> dict[str, tuple[int, torch.Tensor]]:
        """Each output's value on the tape, and what it came to."""
        with self._session(example, sequel) as (example, inputs):
            for name, weight in (*self.module.named_parameters(), *self.module.named_buffers()):
                tape.declare(weight, uncompiled_path(name))
            for tensor in tensors((example.args, example.kwargs)).values():
                tape.declare(tensor, varies=True)
            with taping(tape):
                outputs = self._outputs(example, inputs, sequel)
            return {name: (tape.value_of(tensor), tensor.detach().clone()) for name, tensor in outputs.items()}

    @contextmanager
    def _session(self, example: Example, sequel: Sequel | None) -> Iterator[tuple[Example, Outputs]]:
        with preserved(self.module, parameters=False), torch.inference_mode(False):
            given = {
                subscripted("input", path[1:]): each for path, each in tensors((example.args, example.kwargs)).items()
            }
            inputs = {name: self._fitted(each) for name, each in given.items()}
            wanting = {
                name: each.requires_grad_() for name, each in inputs.items() if sequel and each.is_floating_point()
            }
            with torch.set_grad_enabled(sequel is not None):
                # A copy of the copy, since what takes a gradient may not be written to.
                yield example.copied({id(given[name]): each.clone() for name, each in inputs.items()}), wanting

    def _fitted(self, tensor: torch.Tensor) -> torch.Tensor:
        """One set of inputs serves a module and its copy in bfloat16, or on another device."""
        weights = [each for each in self.module.parameters() if each.is_floating_point()]
        dtypes, devices = {each.dtype for each in weights}, {each.device for each in weights}
        dtype = dtypes.pop() if len(dtypes) == 1 and tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(devices.pop() if len(devices) == 1 else tensor.device, dtype, copy=True)

    def _outputs(self, example: Example, inputs: Outputs, sequel: Sequel | None) -> Outputs:
        outputs = {}
        for path, each in results(self._called(example)):
            name = ".".join(map(str, path)) if path and isinstance(path[0], str) else subscripted(ROOT, path)
            if isinstance(each, Unread):
                self.unread[name] = each.reason
            elif name in self.last_tokens:
                outputs[f"{name}[..., -1, :]"] = each[..., -1, :]
            else:
                outputs[name] = torch.as_tensor(each)
        return outputs | sequel(outputs, inputs) if sequel else outputs

    def _called(self, example: Example) -> Any:
        """A port may call its arguments by other names."""
        if example.kwargs and not _accepts(self.call, example):
            return self.call(*example.args, *example.kwargs.values())
        return self.call(*example.args, **example.kwargs)


def _accepts(call: Callable[..., Any], example: Example) -> bool:
    try:
        signature = inspect.signature(getattr(call, "forward", call))
    except (TypeError, ValueError):
        return True
    with suppress(TypeError):
        return signature.bind(*example.args, **example.kwargs) is not None
    return not signature.parameters.keys().isdisjoint(example.kwargs)


def _without_wrappers(source: SourceLine) -> SourceLine:
    return replace(source, module=uncompiled_path(source.module))


def _owner(call: Any) -> torch.nn.Module:
    """The modules that a function uses give its steps and weights their names."""
    while isinstance(call, partial):
        call = call.func
    for each in (call, getattr(call, "__self__", None)):
        if isinstance(each, torch.nn.Module):
            return each
    used: dict[str, Any] = {}
    with suppress(TypeError, ValueError):
        closure = inspect.getclosurevars(inspect.unwrap(call))
        used = {**closure.globals, **closure.nonlocals}
    owner = torch.nn.Module()
    for name, each in used.items():
        if isinstance(each, torch.nn.Module):
            owner._modules[name] = each
        elif isinstance(each, torch.nn.Parameter):
            owner._parameters[name] = each
    return owner
