"""Running the user's module on one set of inputs, plainly or traced, always from the same state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.nesting import Path, Unread, results
from compare_tensors.backends.pytorch.program import Program
from compare_tensors.backends.pytorch.state import Snapshot
from compare_tensors.backends.pytorch.trace import TorchTrace, Value
from compare_tensors.backends.pytorch.watching import locator, watching
from compare_tensors.core.errors import UsageError

Outputs = dict[Path, torch.Tensor]


@dataclass(frozen=True)
class Traced:
    trace: TorchTrace
    inputs: dict[Path, Value]
    outputs: dict[Path, Value]
    failure: str = ""  # why the trace has nothing between the inputs and the outputs

    @property
    def results(self) -> Outputs:
        return {path: value.tensor for path, value in self.outputs.items()}


@dataclass(frozen=True)
class Reference:
    module: torch.nn.Module
    snapshot: Snapshot
    evaluating: bool = False  # whatever mode the user left it in
    expected: float = 0  # outputs on the other side; where torch returns fewer tensors, its Python numbers count too
    unread: dict[Path, str] = field(default_factory=dict)  # results of any run that cannot be looked into, and why

    @property
    def weights(self) -> Mapping[str, torch.Tensor]:
        if isinstance(module := self.module, Program):
            return module.archive.weights
        return dict((*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)))

    def reset(self) -> None:
        self.snapshot.restore()
        # Not `eval()`: an exported program's module refuses it, and some modules merge their weights in it.
        for part in self.module.modules() if self.evaluating else ():
            part.training = False

    def outputs(self, example: Example, reset: bool = True) -> Outputs:
        if reset:
            self.reset()
        try:
            outputs = {path: tensor.clone() for path, tensor in self._call(example.copied()).items()}
        except UsageError:
            raise
        except Exception as error:  # the user's code
            raise UsageError(f"the torch side fails on these inputs: {type(error).__name__}: {error}") from error
        if not outputs:
            raise UsageError("the torch side returns no tensor, so there is nothing to compare")
        return outputs

    def traced(self, example: Example, forced: Mapping[int, Any] | None = None) -> Traced:
        self.reset()
        copy = example.copied()
        locate = self.module.locate if isinstance(self.module, Program) else locator(self.module)
        given = self._inputs(copy)
        try:
            with watching(trace := TorchTrace(given.values()), locate, forced):
                inputs, outputs = _values(trace, given), self._call(copy)
            traced = Traced(trace, inputs, _values(trace, outputs))
            trace.finish()
            return traced
        except UsageError:
            raise
        except Exception as error:  # some tensor subclasses and custom operators cannot be watched
            trace, reason = TorchTrace(), f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.100}"
        return Traced(trace, _values(trace, self._inputs(example)), _values(trace, self.outputs(example)), reason)

    def _inputs(self, example: Example) -> Outputs:
        return {path: leaf for path, leaf in example.leaves(self.module).items() if isinstance(leaf, torch.Tensor)}

    def _call(self, example: Example) -> Outputs:
        with torch.no_grad():
            found = dict(results(self.module(*example.args, **example.kwargs)))
        self.unread.update({path: each.reason for path, each in found.items() if isinstance(each, Unread)})
        tensors = {path: each for path, each in found.items() if isinstance(each, torch.Tensor)}
        if len(tensors) >= self.expected:
            return tensors
        return {path: torch.as_tensor(each) for path, each in found.items() if not isinstance(each, Unread)}


def _values(trace: TorchTrace, named: Outputs) -> dict[Path, Value]:
    return {path: trace.value_of(tensor) for path, tensor in named.items()}
