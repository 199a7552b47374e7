"""Which tensor of a torch run each ONNX tensor stands for.

Names cannot tell: optimisers fuse and rename, two exports reuse a name for different tensors, and the older exporter
has none. So the model is run node by node, and a tensor whose values torch also made is paired and replaced by torch's.
After a faulty node nothing pairs. Then one of torch's tensors is put in place of that node's output, and is kept if
later nodes agree with torch again. Nothing is judged here: the pairs become a dump, which the replay judges.
"""

import heapq
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from compare_tensors.dtypes import kind_of
from compare_tensors.graph.running.executor import Executor, is_array
from compare_tensors.graph.running.network import Node
from compare_tensors.graph.running.runtime import RunError
from compare_tensors.pytorch import siblings
from compare_tensors.pytorch.lookup import Likeness, Lookup, onnx_shape, same_values
from compare_tensors.pytorch.nesting import as_onnx_array
from compare_tensors.pytorch.siblings import COUNTERPARTS
from compare_tensors.pytorch.trace import Trace, Value
from compare_tensors.pytorch.weights import is_fused, norm_after, results_of

FIRST_HORIZON = 24  # nodes in a row that may go unpaired before a fault is looked for
TRIAL_NODES = 16  # how far a stand-in is followed
TRIALS = 4  # stand-ins of the same shape for one tensor, and as many of another
NEAR = 0.2  # in mean relative error
UNBEATABLE = 3e-7
SMALLEST_CONSTANT = 8  # smaller ones are shapes and scalars, which agree by chance


@dataclass(frozen=True)
class Pairing:
    pairs: Mapping[str, Value]
    values: Mapping[str, Any] = field(default_factory=dict)  # the same, and the inputs, as the model's nodes take them
    failures: Mapping[Node, RunError] = field(default_factory=dict)  # nodes that would not run


def pair_tensors(
    executor: Executor, trace: Trace, ends: Mapping[str, Value], feeds: Mapping[str, Any], weights: Mapping[str, Any]
) -> Pairing:
    """`ends` are the pairs that are known: the model's inputs and outputs. `weights` are torch's, by ONNX name."""
    walk = _Walk(executor, trace, ends, feeds, weights)
    walk.finish()
    for name in siblings.merged(executor.network, trace, walk.pairs, walk.taken, walk.settled):
        if name not in ends:
            del walk.pairs[name]
    values = {name: value for name, value in walk.values.items() if name in walk.pairs or name in feeds}
    return Pairing(walk.pairs, values, walk.failures)


class _Walk:
    def __init__(
        self,
        executor: Executor,
        trace: Trace,
        ends: Mapping[str, Value],
        feeds: Mapping[str, Any],
        weights: Mapping[str, Any],
    ) -> None:
        self.executor, self.network, self.trace, self.lookup = executor, executor.network, trace, Lookup(trace)
        self.pairs, self.weights = dict(ends), weights
        self.values = dict(feeds)  # torch's where paired, the model's own elsewhere
        self.taken = {value for value in ends.values() if value.call is None}
        self.anchors = {name: ends[name] for name in feeds if name in ends}  # the latest pair upstream
        self.depths: dict[str, int] = {}  # unpaired nodes since
        self.done: set[Node] = set()
        self.settled: set[Node] = set()  # something that they led to agreed with torch
        self.tried: set[str] = set()
        self.failures: dict[Node, RunError] = {}
        self.horizon = FIRST_HORIZON

    def finish(self) -> None:
        while True:
            held_back = self._advance()
            if repair := next(chain(self._folded(), self._counterparts(), self._reweighted(), self._stand_ins()), None):
                self._repair(*repair)
            elif held_back:
                self.horizon *= 4
            else:
                return

    def _advance(self) -> bool:
        """Run every node that can run; tell whether the horizon held one back."""
        held_back = False
        for node in self.network.nodes:
            if node in self.done or not self._is_ready(node, self.values):
                continue
            depth = (
                0 if self._is_constant(node) else 1 + max((self.depths.get(name, 0) for name in node.reads), default=0)
            )
            if depth > self.horizon:
                held_back = True
                continue
            self.done.add(node)
            anchor = self._anchor(node)
            outputs = self._run(node, self.values)
            self.values |= outputs
            for name in node.outputs:
                self.depths[name] = depth
                if anchor is not None and not self._is_constant(node):
                    self.anchors[name] = anchor
                twins = [each.value for each in self._twins(outputs.get(name), anchor, self._is_constant(node))]
                if twins := [] if self._only_copies(node, twins) or self._is_anothers(node, twins) else twins:
                    self.taken.update(twins)
                    self._settle(node)
                if twins or name in self.pairs:
                    self._adopt(name, self.pairs.get(name) or twins[0])
        return held_back

    def _is_ready(self, node: Node, values: Mapping[str, Any]) -> bool:
        return all(not name or name in values or name in self.network.weights for name in node.reads)

    def _is_constant(self, node: Node) -> bool:
        return self.network.is_fixed(node) or node.outputs[0] in self.network.measures

    def _anchor(self, node: Node) -> Value | None:
        anchors = (self.anchors[name] for name in node.reads if name in self.anchors)
        return max(anchors, key=lambda value: value.position, default=None)

    def _run(self, node: Node, values: Mapping[str, Any]) -> dict[str, Any]:
        try:
            outputs = self.executor.run(node.proto, self.executor.arguments(node, values) or [])
        except RunError as error:
            if values is self.values:
                self.failures[node] = error
            return {}
        return dict(zip(node.outputs, outputs, strict=True))

    def _twins(self, array: Any, anchor: Value | None, constant: bool = False) -> list[Likeness]:
        """Torch's tensors with these values, the likeliest first: made from the anchor, then closest, then earliest."""
        if not is_array(array) or (constant and array.size < SMALLEST_CONSTANT):
            return []
        alike = [likeness for likeness in self.lookup.rank(array) if likeness.alike]
        # Distance counts even here: an untrained batch norm moves its input by only 5e-6.
        alike.sort(key=lambda each: (not _descends(each.value, anchor), each.distance, each.value is anchor))
        for position, likeness in enumerate(alike[:TRIALS]):
            if same_values(as_onnx_array(likeness.value.tensor), array):
                return alike[position:]
        return []

    def _only_copies(self, node: Node, twins: list[Value]) -> bool:
        """A Resize that hands on its input has found the tensor before it, not its counterpart."""
        word = COUNTERPARTS.get(node.op_type)
        if word is None or not twins or any(value.call and word in value.call.name for value in twins):
            return False
        return np.array_equal(self.values[node.outputs[0]], self._operand(node))

    def _is_anothers(self, node: Node, twins: list[Value]) -> bool:
        """Two nodes came out alike where torch's two calls differ: the order tells whose tensor it is."""
        if node.op_type not in COUNTERPARTS or not twins:
            return False
        nodes, calls = siblings.of_node(node, self.network), siblings.of_value(twins[0], self.trace)
        if len(nodes) != len(calls) or calls[nodes.index(node)] in twins:
            return False
        others = (other for other in nodes if other is not node and self._is_ready(other, self.values))
        results = (self._run(other, dict(self.values)).get(other.outputs[0]) for other in others)
        return any(each is not None and np.array_equal(each, self.values[node.outputs[0]]) for each in results)

    def _operand(self, node: Node) -> Any:
        return (self.executor.arguments(node, self.values) or [None])[0]

    def _adopt(self, name: str, value: Value) -> None:
        self.pairs[name], self.depths[name] = value, 0
        self.taken.add(value)
        if value.lineage & self.trace.inputs:
            self.anchors[name] = value
        self.values[name] = self._typed(name, value)

    def _typed(self, name: str, value: Value) -> np.ndarray:
        array, own = as_onnx_array(value.tensor), self.values.get(name)
        dtype = own.dtype if is_array(own) else self.network.declared(name).dtype  # type: ignore[union-attr]
        with np.errstate(all="ignore"):
            return array.astype(dtype or array.dtype, copy=False)

    def _settle(self, node: Node) -> None:
        pending = [node]
        while pending:
            if (node := pending.pop()) not in self.settled and not self._is_constant(node):
                self.settled.add(node)
                unpaired = (name for name in node.reads if name not in self.pairs)
                pending += filter(None, map(self.network.producer.get, unpaired))

    def _unpaired(self) -> Iterator[tuple[Node, str]]:
        for node in self.network.nodes:
            if node in self.done:
                yield from ((node, name) for name in node.outputs if name not in self.pairs)

    def _folded(self) -> Iterator[tuple[str, Value]]:
        """A Conv stands for the batch norm after it, even if it has the values that torch has before that."""
        for node in self.network.nodes:
            name = node.outputs[0]
            if not is_fused(node, self.network) or name not in self.pairs or (key := f"{name} folded") in self.tried:
                continue
            readers = self.network.consumers[name]
            if readers and self.settled.isdisjoint(readers) and name not in self.network.outputs:
                self.tried.add(key)
                norm = norm_after(self.pairs[name], self.trace)
                if norm is not None and norm not in self.taken and self._way_back(name, norm, False) < math.inf:
                    yield name, norm

    def _counterparts(self) -> Iterator[tuple[str, Value]]:
        """Pairs of the same operator on the same values."""
        for node, name in self._unpaired():
            if node.op_type not in COUNTERPARTS or name != node.outputs[0] or (key := f"{name} by place") in self.tried:
                continue
            self.tried.add(key)
            operand, own = self._operand(node), self.values.get(name)
            values = [
                value
                for value in self.trace.values
                if value.call and COUNTERPARTS[node.op_type] in value.call.name and value not in self.taken
                if value.parents and value.tensor.is_floating_point() and value.tensor.ndim == np.ndim(operand)
                if value.place == 0 and _same_operand(value.parents[0], operand)
            ]
            if isinstance(own, np.ndarray) and values:
                distances = {likeness.value: likeness.distance for likeness in self.lookup.rank(own)}
                shape = own.shape
                values.sort(key=lambda value: (_apart(value, shape), distances.get(value, 0.0)))
            if values and (own is None or _apart(values[0], own.shape) <= 1):
                yield name, values[0]

    def _reweighted(self) -> Iterator[tuple[str, Value]]:
        """Pairs of operators that read a weight of the same name but of other values."""
        for node, name in self._unpaired():
            own, key = self.values.get(name), f"{name} by weight"
            if node in self.settled or self._is_constant(node) or key in self.tried or not isinstance(own, np.ndarray):
                continue
            self.tried.add(key)
            for read in filter(self.weights.__contains__, node.reads):
                if not same_values(as_onnx_array(self.weights[read]), self.network.weight(read)):
                    for value in results_of(self.trace.value_of(self.weights[read]), node, self.network, self.trace):
                        if value not in self.taken and onnx_shape(value.tensor) == own.shape:
                            yield name, value

    def _stand_ins(self) -> Iterator[tuple[str, Value]]:
        """Pairs that later nodes bear out."""
        for node, name in self._unpaired():
            if self._is_constant(node) or name in self.tried:
                continue
            self.tried.add(name)
            best, least = None, math.inf
            for value in self._plausible(node, name):
                if (distance := self._way_back(name, value, node in self.settled)) < least / 2:
                    best, least = value, distance
                if least <= UNBEATABLE:
                    break
            if best is not None:
                yield name, best

    def _plausible(self, node: Node, name: str) -> list[Value]:
        """For a settled node only what is near: it is most likely a step inside one of torch's operators."""
        own, anchor = self.values.get(name), self._anchor(node)
        if own is not None and not is_array(own):
            return []

        def is_free(value: Value) -> bool:
            is_float = value.tensor.is_floating_point() or value.tensor.is_complex()
            fits = own is None or is_float == (kind_of(own.dtype) == "f")
            return fits and value not in self.taken and value.call is not None and _descends(value, anchor)

        ranked = [] if own is None else self.lookup.rank(own)
        idle = [each for each in ranked if each.value is anchor and anchor in map(self.pairs.get, node.reads)]
        free = [each for each in ranked if is_free(each.value)]
        likely = [*idle, *free[:TRIALS], *sorted(free, key=lambda each: each.distance)[:2]]
        # Earliest first: the same layer further on would lead back to torch just as well.
        near = sorted((each for each in likely if each.distance < NEAR), key=lambda each: each.value.position)
        if node in self.settled:
            return list(dict.fromkeys(each.value for each in near))
        shapes = [
            shape for shape in self.lookup.by_shape if own is None or (len(shape) == own.ndim and shape != own.shape)
        ]
        other = (value for shape in shapes for value in self.lookup.by_shape[shape] if is_free(value))
        earliest = heapq.nsmallest(TRIALS, other, key=lambda value: value.position)
        return list(dict.fromkeys([*(each.value for each in (*near, *idle, *free[:TRIALS])), *earliest]))

    def _way_back(self, name: str, value: Value, only_new: bool) -> float:
        """With `value` in the place of `name`: how closely a later node makes something that torch made of it."""
        values: MutableMapping[str, Any] = ChainMap({name: self._typed(name, value)}, self.values)
        pending = {node.index for node in self.network.consumers[name]}
        for _ in range(TRIAL_NODES):
            ready = (index for index in sorted(pending) if self._is_ready(self.network.nodes[index], values))
            if (index := next(ready, None)) is None:
                break
            pending.remove(index)
            node = self.network.nodes[index]
            for output, array in self._run(node, values).items():
                twins = [] if self._is_constant(node) or _is_uniform(array) else self._twins(array, value)
                # A copy of the stand-in would agree with torch whatever had been put in.
                if twins and all(twin.value is not value for twin in twins):
                    made = twins[0].value
                    if _descends(made, value) and not (only_new and made in self.taken):
                        return twins[0].distance
                if output not in self.pairs:
                    values[output] = array
                    pending.update(consumer.index for consumer in self.network.consumers[output])
        return math.inf

    def _repair(self, name: str, value: Value) -> None:
        """Take the pair, and forget whatever was worked out from the model's own values there."""
        self._adopt(name, value)
        pending = list(self.network.consumers[name])
        while pending:
            if (node := pending.pop()) in self.done:
                self.done.remove(node)
                self.failures.pop(node, None)
                for output in node.outputs:
                    if output not in self.pairs:
                        self.values.pop(output, None)
                        self.tried -= {output, f"{output} by place", f"{output} by weight"}
                        pending += self.network.consumers[output]


def _descends(value: Value, ancestor: Value | None) -> bool:
    return ancestor is None or bool(value.lineage >> ancestor.position & 1)


def _same_operand(value: Value, operand: Any) -> bool:
    return onnx_shape(value.tensor) == np.shape(operand) and same_values(as_onnx_array(value.tensor), operand)


def _apart(value: Value, shape: tuple[int, ...]) -> int:
    return max((abs(a - b) for a, b in zip(value.tensor.shape, shape, strict=False)), default=0)


def _is_uniform(array: Any) -> bool:
    return is_array(array) and array.size != 1 and not (array.size and np.any(array != array.flat[0]))
