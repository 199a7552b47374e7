"""Which tensors of the candidate can take the place of which of the reference, whatever made the candidate.

The candidate runs node by node, and each tensor that finds its pair is replaced by the reference's. So errors never add
up, an overflow spoils one node only, and values tell the pairs wherever the operators differ.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from compare_tensors.backends.onnx_model import last_uses
from compare_tensors.backends.runtime import RunError, Value, Values, is_array, is_float
from compare_tensors.core.dtypes import kind_of
from compare_tensors.model import operators
from compare_tensors.model.network import Network, Node
from compare_tensors.repairing import forms
from compare_tensors.repairing.forms import Form, Grid
from compare_tensors.replay.downstream import KeptRun, relative_error

# The relative L2 error up to which a few nodes at this precision give "the same values"; unrelated ones are 1.4 apart.
SAME = {"fp32": 1e-4, "fp16": 0.01, "bf16": 0.05, "int8": 0.5}
CLEARLY_NEARER = 2  # times
MOST_FUSED = 64  # nodes of the reference that one of the candidate may stand for
SAMPLED = 1021  # values by which the possible pairs of a tensor are ranked


class Alignment:
    """`ends` pairs the inputs and outputs, the reference's names first. Raises RunError."""

    def __init__(self, reference: KeptRun, candidate: KeptRun, ends: Mapping[str, str]) -> None:
        self.forms: dict[str, Form] = {}  # by the candidate's names
        self.roots: dict[str, str] = {}  # a tensor of the reference -> the form that the candidate computes
        self.errors: dict[str, float] = {}  # and the relative L2 error of that, from exact inputs
        self.precisions: dict[str, str] = {}  # and the coarsest that it passes through
        self._reference, self._candidate = reference, candidate
        self._ours, self._theirs = reference.network, candidate.network
        self._values: Values = {}
        self._grids: dict[str, Grid] = {}
        self._sources: dict[str, frozenset[str]] = {}  # the last paired tensors before each of the candidate's
        self._precision: dict[str, str] = {}  # the coarsest since those
        self._by_name = {node.name: node for node in self._ours.nodes}
        self._sample = cache(lambda name: _sample(reference.value(name)))
        self._outputs = {
            _computed(candidate, ends[name]): _computed(reference, name) for name in self._ours.outputs if name in ends
        }
        for name in self._ours.inputs:
            if name in ends and is_array(value := candidate.value(ends[name])):
                self._values[ends[name]] = value
                self._take(ends[name], name)
        spent = last_uses(self._theirs.nodes)
        for node in self._theirs.nodes:
            self._visit(node)
            for name in spent[node.index]:
                self._values.pop(name, None)

    def _visit(self, node: Node) -> None:
        theirs, arguments = self._theirs, self._arguments(node)
        precision = forms.coarsest(
            "int8" if operators.is_quantized(node.op_type) else "fp32",
            *(self._precision.get(name, "fp32") for name in node.reads),
            *map(forms.precision_of, arguments),
        )
        self._precision |= dict.fromkeys(node.outputs, precision)
        if theirs.is_fixed(node):
            return
        self._values.update(zip(node.outputs, self._candidate.backend.run(node.proto, arguments), strict=True))
        sources = frozenset().union(*(self._sources.get(name, ()) for name in node.reads))
        source = self.forms.get(node.reads[0]) if node.reads else None
        for name in node.outputs:
            if not is_array(value := self._values[name]):
                self._sources[name] = sources
                continue
            self._sources[name] = frozenset() if node.op_type in ("Shape", "Size") else sources
            self._precision[name] = forms.coarsest(precision, forms.precision_of(value))
            grid = forms.grid_of(theirs, node) or self._grids.get(node.reads[0] if node.reads else "")
            if grid is not None and value.dtype == grid.zero.dtype and node.op_type != "DynamicQuantizeLinear":
                self._grids[name] = grid
            if source and self._is_float(source.tensor) and forms.is_conversion(theirs, node):
                was_quantized = source.was_quantized or node.op_type == "QuantizeLinear"
                self.forms[name] = Form(source.tensor, value.dtype, self._grids.get(name), was_quantized)
            elif (pair := self._pair(node, name)) is not None:
                self._take(name, pair)

    def _take(self, name: str, pair: str) -> None:
        value, exact, grid = self._values[name], self._reference.value(pair), self._grids.get(name)
        self.forms[name], self.roots[pair] = Form(pair, value.dtype, grid), name
        self.errors[pair] = relative_error(exact, self._as_read(name))
        is_quantized = pair in self._ours.producer and forms.only_quantizer(self._theirs, name)
        self.precisions[pair] = "int8" if is_quantized else self._precision.get(name, "fp32")
        self._sources[name], self._precision[name] = frozenset([pair]), "int8" if grid else "fp32"
        with np.errstate(all="ignore"):
            self._values[name] = grid.quantized(exact) if grid else exact.astype(value.dtype, copy=False)

    def _pair(self, node: Node, name: str) -> str | None:
        if name in self._outputs:
            return self._outputs[name] if self._is_free(self._outputs[name], name) else None
        values = self._as_read(name)
        if name in self._theirs.measures and not is_float(values):  # each model works out its own lengths
            return None
        sample, named = _sample(values), self._named(node, name)

        def errors_of(names: Iterable[str]) -> dict[str, float]:
            return {
                each: relative_error(self._sample(each), sample) for each in names if self._fits(each, name, values)
            }

        errors = errors_of(named)
        if exact := [each for each in errors if errors[each] <= SAME["fp16"] and self._is_like(each, node)]:
            return exact[0]
        errors |= errors_of(self._following(name))
        in_place = [each for each in errors if self._is_in_place(each, node, name, each in named)]
        by_place = min(in_place, key=errors.__getitem__, default=None)
        by_value = self._nearest(errors, name, values)
        if by_place is not None and (by_value is None or errors[by_place] <= CLEARLY_NEARER * errors[by_value]):
            return by_place
        return None if by_value is None or self._comes_nearer(name, by_value, values) else by_value

    def _nearest(self, errors: Mapping[str, float], name: str, values: np.ndarray) -> str | None:
        """Of those that are about as near, such as a product with and without a small bias, one that is read alike."""
        least, limit = min(errors.values(), default=np.inf), SAME[self._precision[name]]
        if least > limit or not is_float(values):
            return None
        readers = _readers(self._theirs, name)
        near = [each for each in errors if errors[each] <= CLEARLY_NEARER * least]
        best = min(near, key=lambda each: (readers.isdisjoint(_readers(self._ours, each)), errors[each]))
        return best if relative_error(self._reference.value(best), values) <= limit else None

    def _comes_nearer(self, name: str, pair: str, values: np.ndarray) -> bool:
        """Whether the next node completes the tensor, as the Add of its bias does a quantised Conv."""
        readers = self._theirs.consumers[name]
        if len(readers) != 1 or self._theirs.data(readers[0]) != [name] or readers[0].op_type in forms.CONVERSIONS:
            return False
        try:
            following = self._candidate.backend.run(readers[0].proto, self._arguments(readers[0]))[0]
        except RunError:
            return False
        exact = self._reference.value(pair)
        return relative_error(exact, following) < relative_error(exact, values) and not (
            _readers(self._theirs, name) & _readers(self._ours, pair)
        )

    def _named(self, node: Node, name: str) -> list[str]:
        namesake = self._by_name.get(node.name)
        position = node.outputs.index(name)
        return [*(namesake.outputs[position : position + 1] if namesake else ()), name]

    def _following(self, name: str) -> list[str]:
        """The reference's unpaired tensors after the last of this one's sources, the nearest first."""
        last = max(map(self._position, self._sources[name]), default=-1)
        pending = deque(sorted(each for each in self._sources[name] if self._position(each) == last))
        nodes: dict[Node, None] = {}
        while pending and len(nodes) < MOST_FUSED:
            for node in self._ours.consumers[pending.popleft()]:
                if node not in nodes and node.op_type not in ("Shape", "Size"):
                    nodes[node] = None
                    pending.extend(each for each in node.outputs if each not in self.roots)
        return [each for node in nodes for each in node.outputs]

    def _is_free(self, pair: str, name: str) -> bool:
        """A pair comes after all the sources, so no mixture of the two graphs has a cycle."""
        is_computed = pair in self._ours.producer and pair not in self._ours.fixed and pair in self._reference.kinds
        position = self._position(pair)
        is_later = all(self._position(each) < position for each in self._sources[name])
        return is_computed and is_later and pair not in self.roots

    def _fits(self, pair: str, name: str, values: np.ndarray) -> bool:
        dtype, shape = self._reference.kinds.get(pair, (None, None))
        if shape != values.shape or not (self._is_float(pair) if is_float(values) else dtype == values.dtype):
            return False
        return self._is_free(pair, name) and pair not in self._outputs.values()

    def _is_in_place(self, pair: str, node: Node, name: str, is_named: bool) -> bool:
        """Whether the graphs alone say so: the same name or operator, on the same tensors."""
        theirs, ours = self._theirs, self._ours
        is_direct = all(each in self.forms or each in theirs.measures for each in theirs.data(node))
        if not (is_named or (is_direct and self._is_like(pair, node))):
            return False
        _, frontier = ours.upstream(
            [pair], lambda each: each in self.roots or each in ours.measures or each in ours.fixed
        )
        return self._sources[name] == {each for each in frontier if each in self.roots}

    def _is_like(self, pair: str, node: Node) -> bool:
        return self._ours.producer[pair].op_type == _operator(node)

    def _as_read(self, name: str) -> np.ndarray:
        """The numbers that its readers get."""
        values = self._values[name]
        if grid := self._grids.get(name):
            return grid.dequantized(values)
        quantizer = forms.only_quantizer(self._theirs, name) if name in self._theirs.producer else None
        grid = forms.grid_of(self._theirs, quantizer) if quantizer else None
        return grid.dequantized(grid.quantized(values)) if grid else values

    def _arguments(self, node: Node) -> list[Value]:
        return [self._values[name] if name in self._values else self._candidate.value(name) for name in node.reads]

    def _position(self, name: str) -> int:
        return self._ours.producer[name].index if name in self._ours.producer else -1

    def _is_float(self, name: str) -> bool:
        return kind_of(self._reference.kinds[name][0]) == "f"


def _computed(kept: KeptRun, name: str) -> str:
    """The tensor that this float one is converted from."""
    if not is_float(kept.value(name)):
        return name
    while (node := kept.network.producer.get(name)) and forms.is_conversion(kept.network, node):
        if node.op_type == "Cast" and not is_float(kept.value(node.reads[0])):
            break
        name = node.reads[0]
    return name


def _sample(values: np.ndarray) -> np.ndarray:
    return values.flat[:: values.size // SAMPLED | 1]


def _operator(node: Node) -> str:
    """The float operator that it stands for."""
    return "Gemm" if node.op_type == "QGemm" else node.op_type.removeprefix("QLinear").removesuffix("NBits")


def _readers(network: Network, name: str) -> set[tuple[str, int]]:
    """The operators that read it in any form, each with how many tensors it reads that are no weights."""
    found: set[tuple[str, int]] = set()
    for node in network.consumers[name]:
        if node.op_type in forms.CONVERSIONS:
            found |= _readers(network, node.outputs[0])
        elif node.op_type not in ("Shape", "Size"):
            found.add((_operator(node), len(network.data(node))))
    return found
