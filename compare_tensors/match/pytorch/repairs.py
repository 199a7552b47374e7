"""Pairs for tensors whose values torch did not make, as at a faulty node, so that the walk can go on from there."""

import heapq
import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from compare_tensors.backends.ort.executor import is_array
from compare_tensors.backends.pytorch.nesting import as_onnx_array, onnx_shape
from compare_tensors.backends.pytorch.trace import Value
from compare_tensors.core.dtypes import kind_of
from compare_tensors.match.pytorch.lookup import Lookup, is_dense, same_values
from compare_tensors.match.pytorch.siblings import COUNTERPARTS
from compare_tensors.match.pytorch.walk import Walk
from compare_tensors.match.pytorch.weights import is_fused, norm_after, results_of
from compare_tensors.model.network import Node

TRIAL_NODES = 16  # how far a stand-in is followed
TRIALS = 4  # stand-ins of the same shape for one tensor, and as many of another
SEARCHED = 512  # torch's tensors of that shape after the last pair
MEASURED = 64  # of those, the free ones whose distance is taken
NEAR = 0.2  # in mean relative error
SAME_OPERAND = 0.02  # loose enough for half precision; then every value is compared
UNBEATABLE = 3e-7


class Repairs:
    """Each way is tried on every tensor, in the model's order, before the next and less certain way is."""

    def __init__(self, walk: Walk, weights: Mapping[str, Any]) -> None:
        self.walk, self.network, self.trace, self.weights = walk, walk.network, walk.trace, weights
        self._untried: list[tuple[int, int, str]] = []  # a heap of (way, node, tensor)
        self._queued: set[tuple[int, int, str]] = set()

    def consider(self, nodes: Iterable[Node]) -> None:
        """These have just been run or paired."""
        for node in nodes:
            for name in node.outputs:
                ways = range(1) if name in self.walk.pairs else range(1, len(_WAYS))
                for question in {(way, node.index, name) for way in ways} - self._queued:
                    self._queued.add(question)
                    heapq.heappush(self._untried, question)

    def make_one(self) -> bool:
        while self._untried:
            way, index, name = question = heapq.heappop(self._untried)
            self._queued.remove(question)
            node = self.network.nodes[index]
            is_open = way == 0 or (node in self.walk.done and name not in self.walk.pairs)
            if is_open and (value := _WAYS[way](self, node, name)) is not None:
                self.walk.repair(name, value)
                self.consider([node] if way else [])
                return True
        return False

    def folded(self, node: Node, name: str) -> Value | None:
        """A Conv stands for the batch norm after it, even if it has the values that torch has before that."""
        walk, readers = self.walk, self.network.consumers[name]
        if not is_fused(node, self.network) or not walk.settled.isdisjoint(readers) or name in self.network.outputs:
            return None
        norm = norm_after(walk.pairs[name], self.trace)
        return norm if norm and norm not in walk.taken and self._way_back(name, norm, False) < math.inf else None

    def by_operator(self, node: Node, name: str) -> Value | None:
        """What the same operator made of the same values."""
        word = COUNTERPARTS.get(node.op_type)
        if word is None or name != node.outputs[0] or not is_array(operand := self.walk.operand(node)):
            return None
        values = [
            value
            for parent in (each.value for each in self._operands.alike(operand, SAME_OPERAND))
            for value in self.trace.readers[parent]
            if value.is_from(word) and value.parents[0] is parent and value.place == 0 and value not in self.walk.taken
            if value.tensor.is_floating_point() and value.tensor.ndim == operand.ndim
            if same_values(as_onnx_array(parent.tensor), operand)
        ]
        values.sort(key=lambda value: value.position)
        if not isinstance(own := self.walk.values.get(name), np.ndarray):
            return next(iter(values), None)
        shaped = self.walk.lookup.measured(own, [value for value in values if value.tensor.shape == own.shape])
        if shaped:
            return min(shaped, key=lambda each: each.distance).value
        return next((value for value in values if np.abs(np.subtract(value.tensor.shape, own.shape)).max() <= 1), None)

    def by_weight(self, node: Node, name: str) -> Value | None:
        """What torch made with a weight of the same name but of other values."""
        walk, own = self.walk, self.walk.values.get(name)
        if node in walk.settled or walk.is_constant(node) or not isinstance(own, np.ndarray):
            return None
        for read in filter(self.weights.__contains__, node.reads):
            if not same_values(as_onnx_array(self.weights[read]), self.network.weight(read)):
                for value in results_of(self.trace.value_of(self.weights[read]), node, self.network, self.trace):
                    if value not in walk.taken and onnx_shape(value.tensor) == own.shape:
                        return value
        return None

    def by_sequel(self, node: Node, name: str) -> Value | None:
        """A stand-in that later nodes bear out."""
        best, least = None, math.inf
        for value in () if self.walk.is_constant(node) else self._plausible(node, name):
            if (distance := self._way_back(name, value, node in self.walk.settled)) < least / 2:
                best, least = value, distance
            if least <= UNBEATABLE:
                break
        return best

    @cached_property
    def _operands(self) -> Lookup:
        """What torch's counterparts of ONNX operators read, weights included."""
        results = (value for value in self.trace.values if any(map(value.is_from, COUNTERPARTS.values())))
        operands = {parent for value in results for parent in value.parents[:1]}
        return Lookup(sorted(operands, key=lambda value: value.position))

    def _plausible(self, node: Node, name: str) -> list[Value]:
        """For a settled node only what is near: it is most likely a step inside one of torch's operators."""
        walk = self.walk
        own, anchor = walk.values.get(name), walk.anchor(node)
        if own is not None and not is_array(own):
            return []

        def is_free(value: Value) -> bool:
            if value in walk.taken or value.call is None or not value.descends_from(anchor):
                return False
            is_float = value.tensor.is_floating_point() or value.tensor.is_complex()
            return own is None or is_float == (kind_of(own.dtype) == "f")

        def is_of_another_shape(value: Value) -> bool:
            shape = onnx_shape(value.tensor)
            return own is None or (len(shape) == own.ndim and shape != own.shape)

        start = anchor.position if anchor else 0
        idle, free = [], []
        if own is not None:
            later = walk.lookup.following(own.shape, start, SEARCHED)
            is_read = anchor in later[:1] and anchor in map(walk.pairs.get, node.reads)
            idle = walk.lookup.measured(own, later[:1] if is_read else [])  # the node may stand for nothing at all
            free = walk.lookup.measured(own, list(islice(filter(is_free, later), MEASURED)))
        likely = [*idle, *free[:TRIALS], *sorted(free, key=lambda each: each.distance)[:2]]
        # Earliest first: the same layer further on would lead back to torch just as well.
        near = sorted((each for each in likely if each.distance < NEAR), key=lambda each: each.value.position)
        if node in walk.settled:
            return list(dict.fromkeys(each.value for each in near))
        rest = (self.trace.values[position] for position in range(start, len(self.trace.values)))
        others = islice(
            (each for each in rest if is_free(each) and is_dense(each) and is_of_another_shape(each)), TRIALS
        )
        return list(dict.fromkeys([*(each.value for each in (*near, *idle, *free[:TRIALS])), *others]))

    def _way_back(self, name: str, value: Value, only_new: bool) -> float:
        """With `value` in the place of `name`: how closely a later node makes something that torch made of it."""
        walk = self.walk
        values: MutableMapping[str, Any] = ChainMap({name: walk.typed(name, value)}, walk.values)
        pending = {node.index for node in self.network.consumers[name]}
        for _ in range(TRIAL_NODES):
            ready = (index for index in sorted(pending) if walk.is_ready(self.network.nodes[index], values))
            if (index := next(ready, None)) is None:
                break
            pending.remove(index)
            node = self.network.nodes[index]
            outputs = walk.run(node, values)
            for output, array in outputs.items() if isinstance(outputs, dict) else ():
                twins = [] if walk.is_constant(node) or _is_uniform(array) else walk.twins(array, value)
                # A copy of the stand-in would agree with torch whatever had been put in.
                if twins and all(twin.value is not value for twin in twins):
                    made = twins[0].value
                    if made.descends_from(value) and not (only_new and made in walk.taken):
                        return twins[0].distance
                if output not in walk.pairs:
                    values[output] = array
                    pending.update(consumer.index for consumer in self.network.consumers[output])
        return math.inf


# Only the first is for a tensor that already has a pair.
_WAYS = (Repairs.folded, Repairs.by_operator, Repairs.by_weight, Repairs.by_sequel)


def _is_uniform(array: Any) -> bool:
    return is_array(array) and array.size != 1 and not (array.size and np.any(array != array.flat[0]))
