"""The model run in float32 with chosen tensors stored as float16: to find a cure for an overflow, and to try it."""

from collections.abc import Callable, Container, Iterator
from functools import cached_property

import numpy as np
from onnx import TensorProto

from compare_tensors.backends.non_finite import FP16_LARGEST, is_tainted
from compare_tensors.backends.onnx_model import last_uses
from compare_tensors.backends.runtime import RunError, Value, Values, is_array, is_float
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import miss
from compare_tensors.noise.precision import PRECISIONS
from compare_tensors.replay.trace import Trace
from compare_tensors.results.node_findings import MaskOverflows, NodeOverflows

SAFE_MASK = -1e4  # what float16 holds, with room for a score
Store = Callable[[Node, str, np.ndarray], np.ndarray]
"""What is kept of a node's float output."""


class HalfRuns:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.network = trace, trace.network

    def overflow(self, node: Node, largest: float) -> NodeOverflows:
        """With all nodes that must stay in float32, its own chain first, if keeping them gives the right outputs."""
        chain, pending = set(), [node]
        while pending:
            if (node := pending.pop()) not in chain:
                chain.add(node)
                pending += [each for name in node.outputs if name in self._beyond for each in self._users(name)]
        kept = (*sorted(chain), *sorted(self._kept - chain)) if self._is_cured else ()
        return NodeOverflows(largest, tuple(node.name for node in kept))

    def overflowing_mask(self, name: str, nans: np.ndarray) -> tuple[Node, MaskOverflows] | None:
        """The node at which a mask becomes minus infinity, if that makes this tensor NaN at just these places."""
        before = self.network.upstream([name], lambda _: False)[0]
        made = [each for node in before for each in node.outputs if each in self._beyond and each in self.network.masks]
        narrow = self._run(self._masking(-np.inf), [name]).get(name) if made else None
        if narrow is None or not np.isnan(narrow).any() or np.isnan(self._wide([name])[name]).any():
            return None
        if nans.any() and not np.array_equal(np.isnan(narrow), nans):  # without any, the narrow side is our own
            return None
        first = next(filter(self._is_half, made), made[0])
        softmax = next((node for node in before if node.op_type == "Softmax" and node.reads[0] in made), None)
        if softmax is None:
            return None
        cured = self._run(self._masking(SAFE_MASK), self.network.outputs)
        is_cured = len(cured) == len(self.network.outputs) and not any(is_tainted(v, False) for v in cured.values())
        finding = MaskOverflows(-self._beyond[first], softmax.name, SAFE_MASK if is_cured else None)
        return self.network.producer[first], finding

    def _is_half(self, name: str) -> bool:
        paired = self.trace.paired_tensors.get(name)
        return np.float16 in (self.network.declared(name).dtype, paired and paired.tensor.dtype)

    def _masking(self, lowest: float) -> Store:
        def store(_: Node, name: str, values: np.ndarray) -> np.ndarray:
            is_mask = name in self.network.masks
            return np.where(values < -FP16_LARGEST, values.dtype.type(lowest), values) if is_mask else values

        return store

    def _users(self, name: str) -> Iterator[Node]:
        return (node for node in self.network.consumers[name] if node.op_type not in ("Shape", "Size"))

    @cached_property
    def _beyond(self) -> dict[str, float]:
        """The tensors that float16 cannot hold, with their largest magnitudes."""
        found = {}

        def store(_: Node, name: str, values: np.ndarray) -> np.ndarray:
            if (largest := float(np.abs(values).max(initial=0, where=np.isfinite(values)))) > FP16_LARGEST:
                found[name] = largest
            return values

        self._run(store, ())
        return found

    @cached_property
    def _kept(self) -> set[Node]:
        """One overflow can hide the next, by feeding it zeros."""
        large = [name for name in self._beyond if name not in self.network.masks]
        return {node for name in large for node in (self.network.producer[name], *self._users(name))}

    @cached_property
    def _is_cured(self) -> bool:
        network, kept = self.network, self._kept

        def store(node: Node, name: str, values: np.ndarray) -> np.ndarray:
            if node in kept and name not in network.outputs and kept.issuperset(self._users(name)):
                return values
            values = self._masking(SAFE_MASK)(node, name, values)
            return values.astype(np.float16).astype(values.dtype)

        right, got = self._wide(network.outputs), self._run(store, network.outputs)
        allowed = PRECISIONS["fp16"].network
        errors = (miss(got.get(name), values).l2 for name, values in right.items() if is_array(values))
        return len(right) == len(network.outputs) and all(error <= allowed for error in errors)

    def _wide(self, names: Container[str]) -> Values:
        return self._run(lambda _, __, values: values, names)

    def _run(self, store: Store, wanted: Container[str]) -> Values:
        """As many of the wanted tensors as can be made."""
        backend, found = self.trace.backend, Values()
        values, spent = dict(self.trace.inputs), last_uses(self.network.nodes)
        for node in self.network.nodes:
            if (arguments := backend.arguments(node, values)) is None:
                continue
            try:
                with np.errstate(all="ignore"):
                    made = self._outputs(node, list(map(_widened, arguments)))
                    for name, value in zip(node.outputs, made, strict=False):
                        values[name] = store(node, name, value) if is_float(value) else value
            except RunError:
                continue
            found |= {name: values[name] for name in node.outputs if name in wanted}
            for name in spent[node.index]:
                values.pop(name, None)
        return found

    def _outputs(self, node: Node, arguments: list[Value]) -> list[Value]:
        if node.op_type == "Cast" and self.network.attributes(node.proto)["to"] == TensorProto.FLOAT16:
            return [arguments[0].astype(np.float32)]
        return list(map(_widened, self.trace.backend.run(node.proto, arguments)))


def _widened(value: Value) -> Value:
    return value.astype(np.float32) if is_float(value) and value.dtype == np.float16 else value
