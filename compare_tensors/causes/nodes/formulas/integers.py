"""Integers in types that are too narrow for them, casts to integers, and a scatter's repeated indices."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from compare_tensors.backends.runtime import Value, is_array, is_float
from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.model import operators
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Formula, RoundInCast, UseFormula

INT32, INT16 = np.iinfo(np.int32), np.iinfo(np.int16)
EXACT_IN_FLOAT32 = 2**24
MOST_PAIRS = 1 << 26  # of products, that are held at once
REDUCTIONS = {
    Formula.SCATTER_ADDS: np.add,
    Formula.SCATTER_MULTIPLIES: np.multiply,
    Formula.SCATTER_KEEPS_LARGEST: np.maximum,
    Formula.SCATTER_KEEPS_SMALLEST: np.minimum,
}


def proposals(site: Site) -> Iterator[Edit]:
    result = site.span.value(site.node.outputs[0])
    is_integer = is_array(result) and result.dtype.kind in "iu"
    match site.op_type:
        case "Cast" if is_integer:
            yield from _casts(site, result.dtype)
        case "Div" if is_integer:
            yield site.formula(Formula.FLOOR_DIVISION, lambda a, b: (a - a.op("Mod", b)) / b)
        case "MatMulInteger" | "QLinearMatMul":
            yield from _saturating_pairs(site)
        case "Scatter" | "ScatterElements" | "ScatterND" if "reduction" not in site.attributes:
            for formula, reduction in REDUCTIONS.items():  # which no node of this opset can do
                function = partial(_scattered, reduction, site.attributes.get("axis"))
                yield Edit(site.node, UseFormula(site.op_type, formula), function=function)
    if site.op_type not in operators.CONTROL_FLOW and len(site.node.outputs) == 1:
        yield from _narrowed(site, result)


def _casts(site: Site, dtype: np.dtype) -> Iterator[Edit]:
    if is_float(site.operand(0)):
        yield site.edit(RoundInCast("to", is_down=False), lambda x: x.op("Round"))
        yield site.edit(RoundInCast("to", is_down=True), lambda x: x.op("Floor"))
    source, limits = site.operand(0), np.iinfo(dtype)
    if is_array(source) and source.size and (float(source.min()) < limits.min or float(source.max()) > limits.max):
        low, high = np.array(limits.min, np.float64), np.array(limits.max, np.float64)
        yield site.overflow(Formula.CAST_SATURATES, lambda x: x.cast(np.float64).op("Max", low).op("Min", high))


def _largest(value: Value) -> float:
    return max(float(value.max()), -float(value.min())) if is_array(value) and value.size else 0.0


def _narrowed(site: Site, result: Value) -> Iterator[Edit]:
    """Every int64 that the node reads or makes goes through a narrower type."""
    data = [site.span.value(name) if name in site.span.shapes else None for name in site.node.reads]
    largest = max(_largest(value) if _is_int64(value) else 0 for value in (*data, result))

    def through(narrow: Callable[[Term], Term], *inputs: Term | None) -> Term:
        given = [
            narrow(term).cast(np.int64) if term and site.dtype(name) == np.int64 else term
            for term, name in zip(inputs, site.node.reads, strict=True)
        ]
        made = next(filter(None, given)).writer.like(site.node.proto, *given)
        return narrow(made) if _is_int64(result) else made

    def clipped(x: Term) -> Term:
        low, high = np.array(INT32.min, np.int64), np.array(INT32.max, np.int64)
        return (x < low).where(low, (x > high).where(high, x))

    if largest > INT32.max:
        yield site.overflow(Formula.INT32_WRAPS, partial(through, lambda x: x.cast(np.int32)))
        yield site.overflow(Formula.INT32_SATURATES, partial(through, clipped))
    if largest > EXACT_IN_FLOAT32:
        yield site.formula(Formula.INTEGERS_AS_FLOATS, partial(through, lambda x: x.cast(np.float32)))


def _is_int64(value: Value) -> bool:
    return is_array(value) and value.dtype == np.int64


def _saturating_pairs(site: Site) -> Iterator[Edit]:
    """x86's VPMADDUBSW adds two products of a uint8 and an int8 in an int16. Zero points are subtracted afterwards."""
    at = 1 if site.op_type == "MatMulInteger" else 3
    left, right = site.shape(0) or (), site.shape(at) or ()
    if min(len(left), len(right)) < 2 or math.prod(left) * right[-1] // 2 > MOST_PAIRS:
        return

    def lost(a: Term, b: Term) -> Term:
        rows = a.cast(np.float32).along("Unsqueeze", [len(left)])
        columns = b.cast(np.float32).along("Unsqueeze", [len(right) - 2])
        even = np.arange(left[-1] // 2) * 2
        first, second = (rows.take(each, -2) * columns.take(each, -2) for each in (even, even + 1))
        low, high = np.array(INT16.min, np.float32), np.array(INT16.max, np.float32)
        pairs = first + second
        excess = (pairs.op("Max", low).op("Min", high) - pairs).along("ReduceSum", [-2])
        return excess.take(np.array(0), -2).cast(np.int32)

    def integer(a: Term, b: Term, *zeros: Term | None) -> Term:
        return a.op("MatMulInteger", b, *zeros) + lost(a, b)

    def quantized(*inputs: Term) -> Term:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
        product = integer(a, b, a_zero, b_zero).cast(np.float32) * (a_scale * b_scale)
        return product.op("QuantizeLinear", scale, zero)

    yield site.overflow(Formula.INT16_PAIRS, integer if at == 1 else quantized)


def _scattered(reduction: np.ufunc, axis: int | None, arguments: list[Value]) -> np.ndarray:
    data, indices, updates = arguments
    if axis is None:
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape, sparse=True))
        places[axis] = indices
    result = data.copy()
    try:
        reduction.at(result, tuple(places), updates)
    except (IndexError, TypeError) as error:
        raise ValueError(error) from error
    return result
