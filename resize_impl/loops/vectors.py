"""Typed addresses and vectors for numba code, since LLVM's own vectoriser makes nothing of tap tables.

Each function here is a numba intrinsic: it is called from compiled code, without its first argument.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from . import dots, elements
from .dots import LIMBS, PAIRS
from .elements import I8, I64, Element, Value
from .machine import REGISTER_BYTES

Lowered = tuple[Any, Callable[..., Value]] | None


_PLAIN = {LIMBS: Element("int32"), PAIRS: Element("float32")}
"""The type that dotted sums are stored from."""


class Cells(types.Type):
    """The address of elements of one type. Adding n moves it by n elements; indexing reads an integer."""

    def __init__(self, element: Element) -> None:
        self.element = element
        super().__init__(f"Cells({element.name} {element.manner})")


class Vector(types.Type):
    def __init__(self, element: Element, registers: int) -> None:
        self.element, self.lanes = element, registers * REGISTER_BYTES // element.size
        self.llvm = elements.vector(element.llvm, self.lanes)
        super().__init__(f"Vector({element.name} {element.manner} x {self.lanes})")


register_model(Cells)(lambda manager, of: models.PrimitiveModel(manager, of, I8.as_pointer()))
register_model(Vector)(lambda manager, of: models.PrimitiveModel(manager, of, of.llvm))


def lowering(result: Any, parameters: tuple[Any, ...], emit: Callable[..., Value]) -> Lowered:
    """What an intrinsic returns. `emit` takes the builder and the arguments' values."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: tuple[Value, ...]) -> Value:
        value = emit(builder, *arguments)
        return context.get_dummy_value() if result == types.none else value

    return result(*parameters), generate


@intrinsic(prefer_literal=True)
def cells(_: Any, address: Any, name: Any) -> Lowered:
    """`name` is a constant: a type's name, then perhaps a space and its manner."""
    if not isinstance(name, types.StringLiteral):
        return None
    result = Cells(Element(*name.literal_value.split()))
    return lowering(result, (types.int64, name), lambda builder, at, _: builder.inttoptr(at, I8.as_pointer()))


@intrinsic
def _moved(_: Any, start: Any, count: Any) -> Lowered:
    size = I64(start.element.size)
    return lowering(start, (start, types.int64), lambda builder, at, by: builder.gep(at, [builder.mul(by, size)]))


def _scalar(builder: ir.IRBuilder, address: Value, element: Element) -> Value:
    return builder.load(builder.bitcast(address, element.llvm.as_pointer()))


@intrinsic
def _integer(_: Any, at: Any) -> Lowered:
    return lowering(
        types.int64, (at,), lambda builder, address: builder.sext(_scalar(builder, address, at.element), I64)
    )


@overload(operator.add, jit_options={"forceinline": True})
def _add(start, count):  # type: ignore[no-untyped-def]  # numba wants the lambda's signature exactly
    return (lambda start, count: _moved(start, count)) if isinstance(start, Cells) else None


@overload(operator.getitem, jit_options={"forceinline": True})
def _index(start, index):  # type: ignore[no-untyped-def]
    return (lambda start, index: _integer(_moved(start, index))) if isinstance(start, Cells) else None


@intrinsic(prefer_literal=True)
def zeros(_: Any, weights: Any, registers: Any) -> Lowered:
    """Empty sums of the weights' type, a constant number of registers wide."""
    if not isinstance(registers, types.IntegerLiteral):
        return None
    result = Vector(_PLAIN.get(weights.element, weights.element), registers.literal_value)
    return lowering(result, (weights, registers), lambda *_: ir.Constant(result.llvm, None))


@intrinsic
def block_zeros(_: Any, weights: Any) -> Lowered:
    """Empty sums for one block of outputs: a register, or one for each limb."""
    result = Vector(weights.element, dots.COUNT if weights.element == LIMBS else 1)
    return lowering(result, (weights,), lambda *_: ir.Constant(result.llvm, None))


@intrinsic
def lanes(_: Any, sums: Any) -> Lowered:
    return lowering(types.int64, (sums,), lambda *_: I64(sums.lanes))


def _unless_none(count: Any, value: Value) -> Value:
    return None if count == types.none else value


@intrinsic
def load(_: Any, source: Any, like: Any, count: Any) -> Lowered:
    """A vector of `like`'s type. `count` is None, or limits the elements that are read."""

    def emit(builder: ir.IRBuilder, address: Value, _: Value, limit: Value) -> Value:
        stored = elements.vector(source.element.llvm, like.lanes)
        values = elements.read(builder, address, stored, _unless_none(count, limit))
        return elements.widened(builder, values, source.element, like.element)

    return lowering(like, (source, like, count), emit)


@intrinsic
def prefetch(_: Any, near: Any, ahead: Any) -> Lowered:
    """Ask for the cache line `ahead` bytes on. This is only a hint, and may name any address."""

    def emit(builder: ir.IRBuilder, address: Value, distance: Value) -> None:
        hints = map(elements.I32, (0, 3, 1))  # To read, soon, as data.
        elements.call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(address, [distance]), *hints)

    return lowering(types.none, (near, types.int64), emit)


@intrinsic
def spread(_: Any, weight: Any, like: Any) -> Lowered:
    """One weight in every lane."""

    def emit(builder: ir.IRBuilder, address: Value, _: Value) -> Value:
        return elements.broadcast(builder, _scalar(builder, address, like.element), like.lanes)

    return lowering(like, (weight, like), emit)


@intrinsic(prefer_literal=True)
def pick(_: Any, window: Any, indices: Any, tables: Any, like: Any, room: Any) -> Lowered:
    """`window[indices]`. `tables` is a constant, 1 or 2; `room` is None, or limits the elements that are read."""
    if not isinstance(tables, types.IntegerLiteral):
        return None

    def emit(builder: ir.IRBuilder, address: Value, positions: Value, _: Value, __: Value, limit: Value) -> Value:
        limit = _unless_none(room, limit)
        if like.element in _PLAIN:
            quads = elements.picked(builder, address, window.element, positions, 64, tables.literal_value, limit)
            return dots.repeated(builder, quads, like.lanes)
        values = elements.picked(builder, address, window.element, positions, like.lanes, tables.literal_value, limit)
        return elements.widened(builder, values, window.element, like.element)

    return lowering(like, (window, indices, tables, like, room), emit)


def _multiply_add(builder: ir.IRBuilder, work: Element, sums: Value, values: Value, weights: Value) -> Value:
    if work in _PLAIN:
        return (dots.add_limbs if work == LIMBS else dots.add_pairs)(builder, sums, values, weights)
    if not work.is_float:  # Signed sums are fixed point. Unsigned ones are opaque bits, of which one tap is copied.
        return builder.add(sums, builder.mul(values, weights)) if work.is_signed else values
    if work.manner == "unfused":
        return builder.fadd(sums, builder.fmul(values, weights))
    return elements.lanewise(builder, "fmuladd", values, weights, sums)


@intrinsic
def weigh(_: Any, sums: Any, values: Any, weights: Any) -> Lowered:
    """sums + values * weights."""
    return lowering(sums, (sums, values, weights), lambda builder, *given: _multiply_add(builder, sums.element, *given))


@intrinsic
def weigh_nonzero(_: Any, sums: Any, values: Any, weights: Any) -> Lowered:
    """The same, but a lane of weight zero is left alone, even by an infinity."""

    def emit(builder: ir.IRBuilder, before: Value, tap: Value, weight: Value) -> Value:
        after = _multiply_add(builder, sums.element, before, tap, weight)
        if not sums.element.is_float:
            return after
        return builder.select(builder.fcmp_unordered("!=", weight, ir.Constant(sums.llvm, None)), after, before)

    return lowering(sums, (sums, values, weights), emit)


@intrinsic
def store(_: Any, target: Any, sums: Any, room: Any) -> Lowered:
    """Round the sums into memory. `room` is None, or limits the elements that are written."""

    def emit(builder: ir.IRBuilder, address: Value, totals: Value, limit: Value) -> None:
        if sums.element in _PLAIN:
            totals = (dots.joined if sums.element == LIMBS else dots.as_float)(builder, totals)
        values = elements.narrowed(builder, totals, _PLAIN.get(sums.element, sums.element), target.element)
        if room == types.none:
            elements.write(builder, address, values)
            return
        with builder.if_else(builder.icmp_signed(">=", limit, I64(values.type.count)), likely=True) as (whole, part):
            with whole:
                elements.write(builder, address, values)
            with part:
                elements.write(builder, address, values, limit)

    return lowering(types.none, (target, sums, room), emit)
