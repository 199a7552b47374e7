"""Integers in types that are too narrow for them, and casts to integers."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from compare_tensors.backends.runtime import Value, is_array, is_float
from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.model import operators
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Formula, RoundInCast

INT32 = np.iinfo(np.int32)
EXACT_IN_FLOAT32 = 2**24


def proposals(site: Site) -> Iterator[Edit]:
    result = site.span.value(site.node.outputs[0])
    is_integer = is_array(result) and result.dtype.kind in "iu"
    match site.op_type:
        case "Cast" if is_integer:
            yield from _casts(site, result.dtype)
        case "Div" if is_integer:
            yield site.formula(Formula.FLOOR_DIVISION, lambda a, b: (a - a.op("Mod", b)) / b)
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
