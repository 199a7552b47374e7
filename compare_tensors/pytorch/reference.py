"""Running the user's module for one set of inputs: as it is, once more to see that it repeats, and traced."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from compare_tensors.errors import UsageError
from compare_tensors.pytorch.nesting import Path, leaves, tensors
from compare_tensors.pytorch.program import Program
from compare_tensors.pytorch.state import Snapshot, leave_training
from compare_tensors.pytorch.trace import Trace, Value, locator, tracing

Outputs = dict[Path, torch.Tensor]


@dataclass(frozen=True)
class Example:
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def copied(self) -> "Example":
        """For a run that may write to its inputs."""
        clones = {id(tensor): tensor.detach().clone() for tensor in tensors((self.args, self.kwargs)).values()}
        return Example(*copy.deepcopy((self.args, self.kwargs), clones))

    def leaves(self, module: torch.nn.Module) -> dict[Path, Any]:
        """Tensors and numbers in the order of the signature, each path starting with its parameter's name."""
        try:
            bound = inspect.signature(module.forward).bind(*self.args, **self.kwargs)
        except (TypeError, ValueError):  # no signature, or a call that is about to fail with a better message
            return dict(leaves({"args": self.args, **self.kwargs}))
        bound.apply_defaults()
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            spread = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= value if spread else {name: value}
        return dict(leaves(named))


@dataclass(frozen=True)
class Traced:
    trace: Trace
    inputs: dict[Path, Value]
    outputs: dict[Path, Value]


@dataclass(frozen=True)
class Reference:
    """Every run starts from the state in `snapshot`."""

    module: torch.nn.Module
    snapshot: Snapshot
    evaluating: bool = False  # whatever mode the user left it in

    def reset(self) -> None:
        self.snapshot.restore()
        if self.evaluating:
            leave_training(self.module)

    def outputs(self, example: Example, reset: bool = True) -> Outputs:
        if reset:
            self.reset()
        try:
            return {path: tensor.clone() for path, tensor in self._call(example.copied()).items()}
        except UsageError:
            raise
        except Exception as error:  # the user's code
            raise UsageError(f"the torch module fails on these inputs: {type(error).__name__}: {error}") from error

    def traced(self, example: Example, forced: Mapping[int, Any] | None = None) -> Traced | None:
        """None if the module does something that cannot be watched, as compiled code and torch.cond do."""
        self.reset()
        example = example.copied()
        given = {path: leaf for path, leaf in example.leaves(self.module).items() if isinstance(leaf, torch.Tensor)}
        locate = self.module.locate if isinstance(self.module, Program) else locator(self.module)
        try:
            with tracing(list(given.values()), locate, forced) as trace:
                firsts = {path: trace.value_of(tensor) for path, tensor in given.items()}
                outputs = self._call(example)
        except Exception:  # it ran without the trace, so the trace is to blame
            return None
        return Traced(trace, firsts, {path: trace.value_of(tensor) for path, tensor in outputs.items()})

    def _call(self, example: Example) -> Outputs:
        with torch.no_grad():
            return tensors(self.module(*example.args, **example.kwargs))
