"""Running the model node by node, and pairing each tensor whose values torch also made."""

import heapq
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import torch

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.pytorch.nesting import as_onnx_array, onnx_shape
from compare_tensors.backends.pytorch.trace import TorchTrace, Value
from compare_tensors.backends.runtime import RunError, Values, is_array, is_float
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.match.downstream import run_node
from compare_tensors.match.index import FULL_CHECKS, ValueIndex, sketch
from compare_tensors.match.pytorch import siblings
from compare_tensors.match.pytorch.siblings import COUNTERPARTS
from compare_tensors.match.pytorch.values import WalkValues
from compare_tensors.model.network import Node
from compare_tensors.noise.likeness import RELATED, limit_of_dtype, same_values

SMALLEST_CONSTANT = 8  # smaller ones are shapes and scalars, which agree by chance


def index_of(values: Iterable[Value]) -> ValueIndex[Value]:
    shapes = {value: onnx_shape(value.tensor) for value in values if _is_dense(value.tensor)}
    return ValueIndex(shapes, lambda value: ArrayTensor(as_onnx_array(value.tensor)))


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)


def _cast(value: Value, dtype: np.dtype | None) -> np.ndarray:
    array = as_onnx_array(value.tensor)
    with np.errstate(all="ignore"):
        return array.astype(dtype or array.dtype, copy=False)


class PairingWalk:
    def __init__(self, backend: OnnxBackend, trace: TorchTrace, ends: Mapping[str, Value], feeds: Values) -> None:
        self.backend, self.network, self.trace = backend, backend.network, trace
        self.index = index_of(value for value in trace.values if value.call or trace.varies(value))
        self.pairs = dict(ends)
        self.values = WalkValues(feeds)  # torch's where paired, the model's own elsewhere
        self.taken = {value for value in ends.values() if value.call is None}
        self.done: set[Node] = set()
        self.settled: set[Node] = set()  # a tensor made from their output agreed with torch
        self.failures: dict[Node, RunError] = {}
        self.waiting = list(range(len(self.network.nodes)))  # a heap of the nodes that may be able to run
        self._last_pairs = {name: ends[name] for name in feeds if name in ends}  # the latest pair upstream
        self._depths: dict[str, int] = {}  # unpaired nodes since

    def advance(self, horizon: int) -> list[Node]:
        """Run the nodes that can run, and return them. Those too far from any pair are left waiting."""
        ran, beyond = [], set()
        while self.waiting:
            node = self.network.nodes[heapq.heappop(self.waiting)]
            if node in self.done or not self._is_ready(node):
                continue
            before = max((self._depths.get(name, 0) for name in node.reads), default=0)
            depth = 0 if self.is_constant(node) else before + 1
            if depth > horizon:
                beyond.add(node.index)
            else:
                self._visit(node, depth)
                ran.append(node)
        self.waiting = sorted(beyond)
        return ran

    def restart_from(self, name: str, value: Value) -> None:
        """Take the pair, and forget whatever was worked out from the model's own values there."""
        self._pair(name, value)
        pending = list(self.network.consumers[name])
        while pending:
            heapq.heappush(self.waiting, (node := pending.pop()).index)
            if node in self.done:
                self.done.remove(node)
                self.failures.pop(node, None)
                for output in node.outputs:
                    if output not in self.pairs:
                        self.values.pop(output, None)
                        pending += self.network.consumers[output]

    def is_constant(self, node: Node) -> bool:
        return self.network.is_fixed(node) or node.outputs[0] in self.network.measures

    def last_pair(self, node: Node) -> Value | None:
        """Of the pairs upstream, the one that torch made last."""
        upstream = (self._last_pairs[name] for name in node.reads if name in self._last_pairs)
        return max(upstream, key=lambda value: value.position, default=None)

    def equals(self, array: np.ndarray, source: Value | None) -> dict[Value, float]:
        """Torch's tensors with these values, and their distances: those made from `source` first, then the nearest."""
        near = self.index.within(sketch(array), limit_of_dtype(array.dtype))
        if array.dtype.itemsize < 4 and is_float(array) and near:
            # A variance that is near 1 everywhere is as near to any other such tensor as half precision can tell.
            ours = sketch(array)
            spread = float(np.abs(ours.values - np.median(ours.values)).sum()) / ours.scale
            near = {value: distance for value, distance in near.items() if distance <= RELATED * spread or not spread}
        # Distance counts even here: an untrained batch norm moves its input by only 5e-6.
        ranked = sorted(near, key=lambda value: (not value.descends_from(source), near[value], value is source))
        for place, value in enumerate(ranked[:FULL_CHECKS]):
            if same_values(as_onnx_array(value.tensor), array):
                return {each: near[each] for each in ranked[place:]}
        return {}

    def operand(self, node: Node) -> np.ndarray | None:
        first = (self.backend.arguments(node, self.values) or [None])[0]
        return first if is_array(first) else None

    def typed(self, name: str, value: Value) -> np.ndarray:
        """Torch's tensor, as the model's nodes take it there."""
        return _cast(value, self._dtype(name))

    def _dtype(self, name: str) -> np.dtype | None:
        own = self.values.get(name)
        return own.dtype if is_array(own) else self.network.declared(name).dtype  # type: ignore[union-attr]

    def _is_ready(self, node: Node) -> bool:
        return all(not name or name in self.values or name in self.network.weights for name in node.reads)

    def _run(self, node: Node) -> Values:
        try:
            return run_node(self.backend, node, self.values)
        except RunError as error:
            self.failures[node] = RunError(str(error))  # its traceback would keep this frame, and the whole run
            return {}

    def _visit(self, node: Node, depth: int) -> None:
        self.done.add(node)
        source, is_constant = self.last_pair(node), self.is_constant(node)
        outputs = self._run(node)
        self.values.update(outputs)
        for name in node.outputs:
            self._depths[name] = depth
            if source is not None and not is_constant:
                self._last_pairs[name] = source
            array = outputs.get(name)
            is_telling = is_array(array) and not (is_constant and outputs[name].size < SMALLEST_CONSTANT)
            equals = list(self.equals(outputs[name], source)) if is_telling else []
            if equals and not self._are_misleading(node, equals):
                self.taken.update(equals)
                self._settle(node)
                self.pairs.setdefault(name, equals[0])
            if name in self.pairs:
                self._pair(name, self.pairs[name])
            else:
                self.values.put_away(name)
            for reader in self.network.consumers[name]:
                heapq.heappush(self.waiting, reader.index)

    def _are_misleading(self, node: Node, equals: list[Value]) -> bool:
        if (word := COUNTERPARTS.get(node.op_type)) is None:
            return False
        own = self.values[node.outputs[0]]
        # A Resize that hands on its input has found the tensor before it, not its counterpart.
        if not any(value.is_from(word) for value in equals) and np.array_equal(own, self.values.get(node.reads[0], ())):
            return True
        # Two nodes came out alike where torch's two calls differ: the order tells whose tensor it is.
        nodes, calls = siblings.of_node(node, self.network), siblings.of_value(equals[0], self.trace)
        if len(nodes) != len(calls) or calls[nodes.index(node)] in equals:
            return False
        others = (other for other in nodes if other is not node and self._is_ready(other))
        return any(np.array_equal(self._run(other).get(other.outputs[0], ()), own) for other in others)

    def _pair(self, name: str, value: Value) -> None:
        self.pairs[name], self._depths[name] = value, 0
        self.taken.add(value)
        if self.trace.varies(value):
            self._last_pairs[name] = value
        self.values.defer(name, partial(_cast, value, self._dtype(name)))

    def _settle(self, node: Node) -> None:
        pending = [node]
        while pending:
            if (node := pending.pop()) not in self.settled and not self.is_constant(node):
                self.settled.add(node)
                unpaired = (name for name in node.reads if name not in self.pairs)
                pending += filter(None, map(self.network.producer.get, unpaired))
