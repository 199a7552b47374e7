"""Running the model node by node, and pairing each tensor whose values torch also made."""

import heapq
from collections.abc import Mapping
from typing import Any

import numpy as np

from compare_tensors.backends.ort.executor import Executor, is_array
from compare_tensors.backends.ort.runtime import RunError
from compare_tensors.backends.pytorch.nesting import as_onnx_array
from compare_tensors.backends.pytorch.trace import Trace, Value
from compare_tensors.match.pytorch import siblings
from compare_tensors.match.pytorch.lookup import Likeness, Lookup, same_values
from compare_tensors.match.pytorch.siblings import COUNTERPARTS
from compare_tensors.model.network import Node

FULL_CHECKS = 4  # of the tensors that look alike, how many are compared value by value
SMALLEST_CONSTANT = 8  # smaller ones are shapes and scalars, which agree by chance


class Walk:
    def __init__(self, executor: Executor, trace: Trace, ends: Mapping[str, Value], feeds: Mapping[str, Any]) -> None:
        self.executor, self.network, self.trace = executor, executor.network, trace
        self.lookup = Lookup(value for value in trace.values if value.call or trace.varies(value))
        self.pairs = dict(ends)
        self.values = dict(feeds)  # torch's where paired, the model's own elsewhere
        self.taken = {value for value in ends.values() if value.call is None}
        self.done: set[Node] = set()
        self.settled: set[Node] = set()  # something that they led to agreed with torch
        self.failures: dict[Node, RunError] = {}
        self.waiting = list(range(len(self.network.nodes)))  # a heap of the nodes that may be able to run
        self._anchors = {name: ends[name] for name in feeds if name in ends}  # the latest pair upstream
        self._depths: dict[str, int] = {}  # unpaired nodes since

    def advance(self, horizon: int) -> list[Node]:
        """Run the nodes that can run, and return them. Those too far from any pair are left waiting."""
        ran, beyond = [], set()
        while self.waiting:
            node = self.network.nodes[heapq.heappop(self.waiting)]
            if node in self.done or not self.is_ready(node, self.values):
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

    def repair(self, name: str, value: Value) -> None:
        """Take the pair, and forget whatever was worked out from the model's own values there."""
        self._adopt(name, value)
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

    def is_ready(self, node: Node, values: Mapping[str, Any]) -> bool:
        return all(not name or name in values or name in self.network.weights for name in node.reads)

    def is_constant(self, node: Node) -> bool:
        return self.network.is_fixed(node) or node.outputs[0] in self.network.measures

    def anchor(self, node: Node) -> Value | None:
        """Of the pairs upstream, the one that torch made last."""
        anchors = (self._anchors[name] for name in node.reads if name in self._anchors)
        return max(anchors, key=lambda value: value.position, default=None)

    def run(self, node: Node, values: Mapping[str, Any]) -> dict[str, Any] | RunError:
        try:
            outputs = self.executor.run(node.proto, self.executor.arguments(node, values) or [])
        except RunError as error:
            return RunError(str(error))  # its traceback would keep this frame, and with it the whole run
        return dict(zip(node.outputs, outputs, strict=True))

    def twins(self, array: Any, anchor: Value | None) -> list[Likeness]:
        """Torch's tensors with these values, the likeliest first: made from the anchor, then closest, then earliest."""
        alike = self.lookup.alike(array) if is_array(array) else []
        # Distance counts even here: an untrained batch norm moves its input by only 5e-6.
        alike.sort(key=lambda each: (not each.value.descends_from(anchor), each.distance, each.value is anchor))
        for position, likeness in enumerate(alike[:FULL_CHECKS]):
            if same_values(as_onnx_array(likeness.value.tensor), array):
                return alike[position:]
        return []

    def operand(self, node: Node) -> Any:
        return (self.executor.arguments(node, self.values) or [None])[0]

    def typed(self, name: str, value: Value) -> np.ndarray:
        """Torch's tensor, as the model's nodes take it there."""
        array, own = as_onnx_array(value.tensor), self.values.get(name)
        dtype = own.dtype if is_array(own) else self.network.declared(name).dtype  # type: ignore[union-attr]
        with np.errstate(all="ignore"):
            return array.astype(dtype or array.dtype, copy=False)

    def _visit(self, node: Node, depth: int) -> None:
        self.done.add(node)
        anchor, is_constant = self.anchor(node), self.is_constant(node)
        if isinstance(outputs := self.run(node, self.values), RunError):
            self.failures[node], outputs = outputs, {}
        self.values |= outputs
        for name in node.outputs:
            self._depths[name] = depth
            if anchor is not None and not is_constant:
                self._anchors[name] = anchor
            array = outputs.get(name)
            is_trivial = is_constant and getattr(array, "size", 0) < SMALLEST_CONSTANT
            twins = [] if is_trivial else [each.value for each in self.twins(array, anchor)]
            if twins and not self._are_misleading(node, twins):
                self.taken.update(twins)
                self._settle(node)
                self.pairs.setdefault(name, twins[0])
            if name in self.pairs:
                self._adopt(name, self.pairs[name])
            for reader in self.network.consumers[name]:
                heapq.heappush(self.waiting, reader.index)

    def _are_misleading(self, node: Node, twins: list[Value]) -> bool:
        if (word := COUNTERPARTS.get(node.op_type)) is None:
            return False
        own = self.values[node.outputs[0]]
        # A Resize that hands on its input has found the tensor before it, not its counterpart.
        if not any(value.is_from(word) for value in twins) and np.array_equal(own, self.operand(node)):
            return True
        # Two nodes came out alike where torch's two calls differ: the order tells whose tensor it is.
        nodes, calls = siblings.of_node(node, self.network), siblings.of_value(twins[0], self.trace)
        if len(nodes) != len(calls) or calls[nodes.index(node)] in twins:
            return False
        others = (other for other in nodes if other is not node and self.is_ready(other, self.values))
        results = ((other, self.run(other, self.values)) for other in others)
        return any(isinstance(made, dict) and np.array_equal(made[other.outputs[0]], own) for other, made in results)

    def _adopt(self, name: str, value: Value) -> None:
        self.pairs[name], self._depths[name] = value, 0
        self.taken.add(value)
        if self.trace.varies(value):
            self._anchors[name] = value
        self.values[name] = self.typed(name, value)

    def _settle(self, node: Node) -> None:
        pending = [node]
        while pending:
            if (node := pending.pop()) not in self.settled and not self.is_constant(node):
                self.settled.add(node)
                unpaired = (name for name in node.reads if name not in self.pairs)
                pending += filter(None, map(self.network.producer.get, unpaired))
