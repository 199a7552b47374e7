"""Pairs for tensors whose values torch did not make, as at a faulty node, so that the walk can go on from there."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import cast

import numpy as np
import torch

from compare_tensors.backends.pytorch.nesting import as_onnx_array, onnx_shape
from compare_tensors.backends.pytorch.trace import Value
from compare_tensors.backends.runtime import Values, is_array
from compare_tensors.core.dtypes import kind_of
from compare_tensors.match.downstream import consequences
from compare_tensors.match.index import ValueIndex, sketch
from compare_tensors.match.pytorch.siblings import COUNTERPARTS
from compare_tensors.match.pytorch.walk import PairingWalk, index_of
from compare_tensors.match.pytorch.weights import is_fused, norm_after, results_of
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import quiet
from compare_tensors.noise.likeness import RELATED, SAME_IN_ANY_PRECISION, same_values

FOLLOWED_NODES = 16
TRIALS = 4  # tensors of the same shape that are tried in one place, and as many of another
SEARCHED = 512  # torch's tensors of that shape after the last pair
MEASURED = 64  # of those, the free ones whose distance is taken


class Recovery:
    """Each method is tried on every tensor, in the model's order, before the next and less certain method is."""

    def __init__(self, walk: PairingWalk, weights: Mapping[str, torch.Tensor]) -> None:
        self.walk, self.network, self.trace, self.weights = walk, walk.network, walk.trace, weights
        self._untried: list[tuple[int, int, str]] = []  # a heap of (method, node, tensor)
        self._queued: set[tuple[int, int, str]] = set()

    def consider(self, nodes: Iterable[Node]) -> None:
        """These have just been run or paired."""
        for node in nodes:
            for name in node.outputs:
                methods = range(1) if name in self.walk.pairs else range(1, len(_METHODS))
                for attempt in {(method, node.index, name) for method in methods} - self._queued:
                    self._queued.add(attempt)
                    heapq.heappush(self._untried, attempt)

    def pair_one(self) -> bool:
        while self._untried:
            method, index, name = attempt = heapq.heappop(self._untried)
            self._queued.remove(attempt)
            node = self.network.nodes[index]
            is_open = method == 0 or (node in self.walk.done and name not in self.walk.pairs)
            if is_open and (value := _METHODS[method](self, node, name)) is not None:
                self.walk.restart_from(name, value)
                self.consider([node] if method else [])
                return True
        return False

    def by_folding(self, node: Node, name: str) -> Value | None:
        """A Conv stands for the batch norm after it, even if it has the values that torch has before that."""
        walk, readers = self.walk, self.network.consumers[name]
        if not is_fused(node, self.network) or not walk.settled.isdisjoint(readers) or name in self.network.outputs:
            return None
        norm = norm_after(walk.pairs[name], self.trace)
        return norm if norm and norm not in walk.taken and self._agreement(name, norm, False) < math.inf else None

    def by_operator(self, node: Node, name: str) -> Value | None:
        """What the same operator made of the same values."""
        word = COUNTERPARTS.get(node.op_type)
        if word is None or name != node.outputs[0] or (operand := self.walk.operand(node)) is None:
            return None
        values = [
            value
            for parent in self._operands.within(sketch(operand), SAME_IN_ANY_PRECISION)
            for value in self.trace.readers[parent]
            if value.is_from(word) and value.parents[0] is parent and value.place == 0 and value not in self.walk.taken
            if value.tensor.is_floating_point() and value.tensor.ndim == operand.ndim
            if same_values(as_onnx_array(parent.tensor), operand)
        ]
        values.sort(key=lambda value: value.position)
        if not isinstance(own := self.walk.values.get(name), np.ndarray):
            return next(iter(values), None)
        if shaped := [value for value in values if value.tensor.shape == own.shape]:
            return min(shaped, key=self.walk.index.distances(sketch(own), shaped).__getitem__)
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

    def by_later_nodes(self, node: Node, name: str) -> Value | None:
        """The tensor from which later nodes best reproduce one of torch's."""
        best, least = None, math.inf
        for value in () if self.walk.is_constant(node) else self._plausible(node, name):
            if (distance := self._agreement(name, value, node in self.walk.settled)) < least / 2:
                best, least = value, distance
            if least <= quiet("fp32"):
                break
        return best

    @cached_property
    def _operands(self) -> ValueIndex[Value]:
        """What torch's counterparts of ONNX operators read, weights included."""
        results = (value for value in self.trace.values if any(map(value.is_from, COUNTERPARTS.values())))
        operands = {parent for value in results for parent in value.parents[:1]}
        return index_of(sorted(operands, key=lambda value: value.position))

    def _plausible(self, node: Node, name: str) -> list[Value]:
        """For a settled node only what is near: it is most likely a step inside one of torch's operators."""
        own, source = self.walk.values.get(name), self.walk.last_pair(node)
        if own is not None and not is_array(own):
            return []
        near, far = ([], []) if own is None else self._of_same_shape(node, own, source)
        if node in self.walk.settled:
            return near
        shapes = self.walk.index.shapes
        reshaped = (
            value
            for value in islice(self.trace.values, source.position if source else 0, None)
            if value in shapes and self._is_free(value, own, source)
            if own is None or (len(shapes[value]) == own.ndim and shapes[value] != own.shape)
        )
        return [*near, *far, *islice(reshaped, TRIALS)]

    def _of_same_shape(self, node: Node, own: np.ndarray, source: Value | None) -> tuple[list[Value], list[Value]]:
        """Those near to `own`, and the rest. Earliest first: the same layer further on would agree just as well."""
        index = self.walk.index
        fitting = index.fitting(own.shape)
        start = bisect_left(fitting, source.position if source else 0, key=lambda value: value.position)
        later = fitting[start : start + SEARCHED]
        # The node may stand for nothing in torch, and then its output is paired with what it reads.
        unchanged = [value for value in later[:1] if value is source and value in map(self.walk.pairs.get, node.reads)]
        free = list(islice((value for value in later if self._is_free(value, own, source)), MEASURED))
        distances = index.distances(sketch(own), unchanged + free)
        earliest, nearest = unchanged + free[:TRIALS], sorted(free, key=distances.__getitem__)[:2]
        near = [value for value in distances if value in earliest + nearest and distances[value] < RELATED]
        return near, [value for value in earliest if value not in near]

    def _is_free(self, value: Value, own: np.ndarray | None, source: Value | None) -> bool:
        if value in self.walk.taken or value.call is None or not value.descends_from(source):
            return False
        is_float = value.tensor.is_floating_point() or value.tensor.is_complex()
        return own is None or is_float == (kind_of(own.dtype) == "f")

    def _agreement(self, name: str, value: Value, only_new: bool) -> float:
        """With `value` in the place of `name`: how closely a later node makes something that torch made of it."""
        walk, readers = self.walk, self.network.consumers[name]
        trial = {name: walk.typed(name, value)}
        for array in consequences(walk.backend, readers, cast(Values, walk.values), trial, FOLLOWED_NODES, walk.pairs):
            equals = walk.equals(array, value)
            if equals and value not in equals:  # a mere copy would agree with torch whatever had been put in
                made = next(iter(equals))
                if made.descends_from(value) and not (only_new and made in walk.taken):
                    return equals[made]
        return math.inf


# Only the first is for a tensor that already has a pair.
_METHODS = (Recovery.by_folding, Recovery.by_operator, Recovery.by_weight, Recovery.by_later_nodes)
