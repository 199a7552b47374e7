"""A torch module as a side: one set of inputs run through it, with its tensors tied to those of its export."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch

from compare_tensors.backends.backend import Backend, Recording
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.nesting import Path, as_onnx_array
from compare_tensors.backends.pytorch.reference import Outputs, Reference
from compare_tensors.backends.pytorch.spill import Spilled
from compare_tensors.backends.pytorch.trace import Value
from compare_tensors.backends.runtime import RunError, Values, is_array
from compare_tensors.core.gather import Derived, Points
from compare_tensors.core.tensor import ArrayTensor, Box, Origin, Pair, Tensor, TensorSet
from compare_tensors.core.wording import bracketed, listed
from compare_tensors.match.pytorch import TorchPairs, boundary, pair_tensors
from compare_tensors.match.pytorch.weights import namesakes
from compare_tensors.model.network import Node
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.results import TensorResult

T = TypeVar("T")
FOLDED_INTO = ("Conv", "ConvTranspose", "Gemm")  # an exporter puts a batch norm in their weights, and keeps the names


class TorchBackend(Backend):
    is_source = True

    def __init__(
        self,
        reference: Reference,
        example: Example,
        backend: OnnxBackend,
        options: Options,
        torch_is_reference: bool = True,
        first: "TorchBackend | None" = None,
        label: str = "torch",
    ) -> None:
        self.label = label
        self.reference, self.example, self.backend, self.options = reference, example, backend, options
        self.network, self.torch_is_reference = backend.network, torch_is_reference
        self.eager = reference.outputs(example)
        self.again = reference.outputs(example, reset=False)
        self.is_random = reference.snapshot.draws_random_numbers()
        self.traced = reference.traced(example)
        leaves = example.leaves(reference.module)
        self.inputs: dict[str, Path] = (
            first.inputs if first else boundary.bind_inputs(self.network, leaves, self.unused)
        )
        self.feeds = boundary.feeds(self.network, self.inputs, leaves)
        own_weights = reference.weights
        self.weights = namesakes(own_weights, self.network)
        self.weight_names = {tensor: name for name, tensor in reversed(list(own_weights.items()))}

    @property
    def unused(self) -> list[Path]:
        outputs = self.traced.outputs.values()
        inputs = self.traced.inputs.items()
        return [path for path, value in inputs if not any(output.descends_from(value) for output in outputs)]

    @property
    def refused(self) -> list[str]:
        """Inputs whose shape the model does not take."""
        return [name for name, array in self.feeds.items() if not self.network.inputs[name].admits(array.shape)]

    @property
    def sizes(self) -> str:
        return listed([f"{name} {bracketed(array.shape)}" for name, array in self.feeds.items()])

    @cached_property
    def outputs(self) -> dict[Path, str]:
        return boundary.bind_outputs(self.network, self.traced.results, lambda: self.whole)

    @cached_property
    def whole(self) -> Values:
        """The outputs of the untouched model; none if it does not run."""
        level = self.options.candidate_optimization if self.torch_is_reference else self.options.reference_optimization
        with suppress(RunError):
            return self.backend.untouched(self.feeds, level)
        return {}

    @cached_property
    def pairing(self) -> TorchPairs:
        traced = self.traced
        ends = {name: traced.outputs[path] for path, name in self.outputs.items()}
        ends |= {name: traced.inputs[path] for name, path in self.inputs.items() if path in traced.inputs}
        if traced.failure:
            return TorchPairs(ends)
        return pair_tensors(self.backend, traced.trace, ends, self.feeds, self.weights)

    def record(self, inputs: Values) -> Recording:
        """It has run already, on `feeds`. torch's tensors have no names, so each takes its partner's."""
        values = dict[str, Value | np.ndarray](self.pairing.pairs) | self.feeds
        values |= {name: self.traced.outputs[path] for path, name in self.outputs.items() if name not in self.feeds}
        return Recording(
            TensorSet({name: partial(_recorded, value) for name, value in values.items()}, Origin("torch"))
        )

    def stored_weights(self) -> Mapping[str, Callable[[], np.ndarray]]:
        """By the export's names for them. A table that it renamed is known by the lookup that reads it."""
        weights, pairs = dict(self.weights), self.pairing.pairs
        has_norms = any(value.is_from("batch_norm") for value in self.traced.trace.values)
        for node in self.network.nodes:
            if has_norms and node.op_type in FOLDED_INTO:
                weights = {name: tensor for name, tensor in weights.items() if name not in node.reads}
            rows = pairs.get(node.outputs[0]) if node.op_type == "Gather" else None
            for table in rows.parents[:1] if rows else ():
                if table.call is None and not self.traced.trace.varies(table):
                    weights.setdefault(node.reads[0], table.tensor)
        return {name: partial(as_onnx_array, tensor) for name, tensor in weights.items()}

    def roles(self, torch_side: T, model_side: T) -> tuple[T, T]:
        """As reference and candidate."""
        return (torch_side, model_side) if self.torch_is_reference else (model_side, torch_side)

    def judged(self, outputs: Outputs) -> dict[str, TensorResult]:
        """Any run's outputs against the untouched model's."""
        return {
            name: judge(Pair(*self.roles(_tensor(outputs[path]), _tensor(self.whole[name]))), self.options, name)
            for path, name in self.outputs.items()
            if path in outputs and is_array(self.whole.get(name))
        }

    def is_reproduced_by(self, outputs: Outputs) -> bool:
        results = self.judged(outputs)
        return len(results) == len(self.outputs) and all(result.ok for result in results.values())

    def computed_for(self, name: str) -> list[Value]:
        """In order, what torch computed between the last pairs and this one."""
        pairs, found = self.pairing.pairs, set()
        starts = [pairs[start] for start in self.network.upstream([name], pairs.__contains__)[1] if start in pairs]
        pending = [pairs[name]] if name in pairs else []
        while pending:
            if (value := pending.pop()) not in found and not any(start.descends_from(value) for start in starts):
                found.add(value)
                pending += value.parents
        return sorted((value for value in found if value.call), key=lambda value: value.position)

    def operand(self, name: str) -> np.ndarray | None:
        """What a node reads there when it is replayed."""
        if name in self.network.weights:
            return self.network.weight(name)
        return self.pairing.values[name] if name in self.pairing.values else self.replayed(name)

    def replayed(self, name: str, span: Iterable[Node] = ()) -> np.ndarray | None:
        """What the model makes of torch's tensors there; None if it cannot run on them.

        All of `span` runs, also a node whose output has a pair, as a finite mask does in an infinite one.
        """
        inner = {output for node in span for output in node.outputs}
        nodes, starts = self.network.upstream([name], lambda each: each in self.pairing.pairs and each not in inner)
        values = {start: self.pairing.values[start] for start in starts if start in self.pairing.values}
        with suppress(RunError):
            for node in nodes:
                if (arguments := self.backend.arguments(node, values)) is None:
                    return None
                values.update(zip(node.outputs, self.backend.run(node.proto, arguments), strict=True))
        return values.get(name)


def agree(first: boundary.Leaves, second: boundary.Leaves, options: Options) -> bool:
    """Whether two runs of torch give the same outputs, within the tolerance."""
    pairs = (Pair(_tensor(first[path]), _tensor(second[path])) for path in first)
    return first.keys() == second.keys() and all(judge(pair, options).ok for pair in pairs)


def _recorded(value: Value | np.ndarray) -> Tensor:
    """Whoever keeps it does not keep a spilled tensor in memory."""
    tensor = _tensor(value.tensor if isinstance(value, Value) else value)
    if not isinstance(value, Value) or not isinstance(value.kept, Spilled):
        return tensor

    def read(index: Box | Points) -> np.ndarray:
        return np.array(as_onnx_array(value.tensor)[index])

    return Derived(tensor, tensor.shape, read, read)


def _tensor(value: np.ndarray | torch.Tensor | float) -> ArrayTensor:
    return ArrayTensor(value if isinstance(value, np.ndarray) else as_onnx_array(value))
