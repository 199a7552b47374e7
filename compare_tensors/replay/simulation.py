"""A span's nodes as another runtime might round them. They run in float32 or wider, and the rounding is put in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import onnx

from compare_tensors.backends.runtime import Value, Values, is_float
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import HALF_PRECISIONS, disturbed, epsilon
from compare_tensors.noise.propagation import narrowed, sum_error
from compare_tensors.replay.edits import Hypothesis
from compare_tensors.results.run_findings import Scope

if TYPE_CHECKING:
    from compare_tensors.replay.span import Span

SUMMING = ("Reduce", "Global", "CumSum", "Softmax", "LogSoftmax")
EXACT_SUMS = ("ReduceMax", "ReduceMin", "GlobalMaxPool")


@dataclass(frozen=True)
class Rounding:
    precision: str
    scope: Scope = Scope.ALL
    is_lenient: bool = False  # kernels work in the narrow type inside too
    truncates: bool = False
    folds: bool = False  # a batch normalisation into the weights before it, which are rounded after that


def simulated(
    span: Span, rounding: Rounding | None, draw: int = 0, edits: Hypothesis = (), decided: Values | None = None
) -> np.ndarray | None:
    """The target. Draw 0 rounds as hardware does, and the others as if every value were slightly scaled.

    Without a `rounding`, a half-precision model is only widened. Tensors that are `decided` keep those values.
    """
    simulation = _Simulation(span, rounding, draw, decided or {})
    return span.replay(edits, simulation.stored, simulation.run)


def terms(span: Span, node: Node) -> int:
    """The length of the sums inside a node."""
    op_type = node.op_type
    is_sum = (op_type.startswith(SUMMING) and op_type not in EXACT_SUMS) or "Normalization" in op_type
    if not is_sum and op_type not in operators.HEAVY:
        return 1
    source = span.shape(node.reads[0] if node.reads else "") or (1,)
    result = span.shape(node.outputs[0]) or (1,)
    if "Conv" in op_type:
        return math.prod((span.shape(node.reads[1]) or (1,))[1:])
    if op_type.startswith(("Instance", "Group", "MeanVariance")):
        return math.prod(source[2:])
    if source != result and "Mul" not in op_type:
        return math.prod(source) // max(math.prod(result), 1)
    return source[-1]


def folded_gains(span: Span, node: Node) -> np.ndarray | None:
    """For each channel of a Conv, what the batch normalisation that alone reads it multiplies by."""
    readers = span.network.consumers[node.outputs[0]]
    if node.op_type != "Conv" or [each.op_type for each in readers] != ["BatchNormalization"]:
        return None
    scale, variance = span.operand(readers[0], 1), span.operand(readers[0], 4)
    if readers[0] not in span.core or scale is None or variance is None:
        return None
    gains = _widened(scale) / np.sqrt(_widened(variance) + span.network.attributes(readers[0].proto)["epsilon"])
    return np.where(gains == 0, 1, gains).astype(np.float32)


class _Simulation:
    def __init__(self, span: Span, rounding: Rounding | None, draw: int, decided: Values) -> None:
        self.span, self.rounding, self.draw, self.decided = span, rounding, draw, decided
        is_half = rounding is None or rounding.precision in HALF_PRECISIONS
        self.half = rounding if is_half else None
        # Under a half precision, what stays wide is still rounded, as float32.
        step = epsilon(rounding.precision if rounding and not is_half else "fp32")
        self.shake = span.arithmetic.shaking(step, salt=draw * len(span.nodes))

    def stored(self, name: str, values: np.ndarray) -> np.ndarray:
        if name in self.decided:
            return self.decided[name]
        values = _widened(values)
        if self.rounding is None:
            return values
        if self.half is None or self.half.scope is not Scope.ALL:
            return self.shake(name, values)
        if name in self.span.arithmetic.origins:  # text may have rounded it further
            values = self.span.arithmetic.as_text(name, values, self.draw)
        if name in self.span.network.measures or name in self.span.coordinates:
            return values
        return self._narrowed(name, values)

    def run(self, node: Node, proto: onnx.NodeProto, arguments: Sequence[Value], seconds: float | None) -> list[Value]:
        backend = self.span.backend
        if node.op_type in operators.CONTROL_FLOW:  # its bodies declare their types
            return backend.run(proto, self.span.in_own_types(node, arguments), seconds)
        names = [*node.reads, *[""] * len(arguments)]
        operands = [self._operand(node, at, names[at], _widened(value)) for at, value in enumerate(arguments)]
        if not (error := self._error_inside(node)):
            return backend.run(proto, operands, seconds)
        seed = node.index + self.draw
        if node.op_type not in operators.SOFTMAXES and is_float(operands[0]):  # a sum is that of slightly other terms
            operands[0] = disturbed(operands[0], error, 0.0, seed, False)
        first, *others = backend.run(proto, operands, seconds)
        if is_float(first):
            relative, absolute = (0.0, error) if node.op_type == "LogSoftmax" else (error, 0.0)
            first = disturbed(first, relative, absolute, seed + 1, False)
        return [first, *others]

    def _operand(self, node: Node, position: int, name: str, value: Value) -> Value:
        if self.half is None or not is_float(value):
            return value
        is_factor = node.op_type in operators.HEAVY and position < operators.factors(node.op_type)
        is_weight = name in self.span.network.fixed and name not in self.span.coordinates
        if self.half.scope is Scope.PRODUCTS:
            is_narrow = is_factor
        elif self.half.scope is Scope.ACTIVATIONS:
            is_narrow = is_factor and not is_weight
        elif self.half.scope is Scope.WEIGHTS:
            is_narrow = is_weight and (is_factor or not self.half.folds)
        else:  # the others were rounded when they were stored, and a table is as soon as it is read
            is_narrow = is_weight and name in self.span.network.weights and node.op_type != "Gather"
        if is_narrow and self.half.folds and position == 1 and (gains := folded_gains(self.span, node)) is not None:
            gains = gains.reshape(-1, *[1] * (value.ndim - 1))
            return self._narrowed(name, value * gains) / gains
        return self._narrowed(name, value) if is_narrow else value

    def _narrowed(self, name: str, values: np.ndarray) -> np.ndarray:
        assert self.half is not None
        if not is_float(values):
            return values
        values = narrowed(values, self.half.precision, self.draw, self.half.truncates)
        if self.half.is_lenient and name in self.span.arithmetic.saturating:
            return disturbed(values, 0.0, epsilon(self.half.precision) / 4, self.draw, False)
        return values

    def _error_inside(self, node: Node) -> float:
        """Relative, from long sums and from coordinates."""
        if self.rounding is None or (self.half is not None and not self.half.is_lenient):
            return 0.0
        precision = self.rounding.precision
        if node.op_type in operators.SAMPLERS:
            return epsilon(precision) * self.span.arithmetic.longest_axis / 4
        return sum_error(precision, terms(self.span, node), node.op_type in operators.HEAVY)


def _widened(value: Value) -> Value:
    return value.astype(np.float32) if is_float(value) and value.itemsize < 4 else value
