"""Typed addresses and vectors for numba code, since LLVM's own vectoriser makes nothing of tap tables.

A function marked `intrinsic` is called from compiled code, without its first argument.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from .elements import Element, multiply_add, narrowed, widened
from .instructions import I8, I32, I64, Value, broadcast, call, read, scalar, vector, write
from .layout import Method
from .machine import REGISTER_BYTES

Lowered = tuple[Any, Callable[..., Value]] | None
Address = Any
"""In compiled code, a value of the type `Cells`."""

INLINED = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
inlined = njit(**INLINED)


class Cells(types.Type):
    """The address of elements of one type. Adding n moves it by n elements; indexing reads an integer.

    The weights for going across also carry their method, so that only its code is compiled.
    """

    def __init__(self, spelling: str) -> None:
        element, _, method = spelling.partition(" by ")
        self.element, self.method = Element(*element.split()), Method.read(method)
        super().__init__(f"Cells({spelling})")


class Vector(types.Type):
    def __init__(self, element: Element, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        self.llvm = vector(element.llvm, lanes)
        super().__init__(f"Vector({element} x {lanes})")


register_model(Cells)(lambda manager, of: models.PrimitiveModel(manager, of, I8.as_pointer()))
register_model(Vector)(lambda manager, of: models.PrimitiveModel(manager, of, of.llvm))


def lowering(result: Any, parameters: tuple[Any, ...], emit: Callable[..., Value]) -> Lowered:
    """What an intrinsic returns. `emit` takes the builder and the arguments' values, with None for None."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: tuple[Value, ...]) -> Value:
        value = emit(builder, *(None if of == types.none else a for of, a in zip(parameters, arguments, strict=True)))
        return context.get_dummy_value() if result == types.none else value

    return result(*parameters), generate


def moved(builder: ir.IRBuilder, address: Value, count: Value, element: Element) -> Value:
    return builder.gep(address, [builder.mul(count, I64(element.size))])


@intrinsic(prefer_literal=True)
def cells(_: Any, address: Any, spelling: Any) -> Lowered:
    """`spelling` is a constant: an `Element`, then perhaps "by" and a `Method`."""
    if not isinstance(spelling, types.StringLiteral):
        return None
    result = Cells(spelling.literal_value)
    return lowering(result, (types.int64, spelling), lambda builder, at, _: builder.inttoptr(at, I8.as_pointer()))


@intrinsic
def row_offsets(_: Any, weights: Any) -> Lowered:
    """Room on the stack for an integer for each row that goes across together."""

    def emit(builder: ir.IRBuilder, _: Value) -> Value:
        return builder.bitcast(cgutils.alloca_once(builder, I64, weights.method.rows), I8.as_pointer())

    return lowering(Cells("int64"), (weights,), emit)


@intrinsic
def method_of(_: Any, weights: Any) -> Lowered:
    """The method's numbers, as constants."""
    numbers = ir.Constant.literal_array([I64(0), *map(I64, weights.method[1:])])
    return lowering(types.NamedUniTuple(types.int64, len(Method._fields), Method), (weights,), lambda *_: numbers)


@intrinsic
def _moved(_: Any, start: Any, count: Any) -> Lowered:
    return lowering(start, (start, types.int64), lambda builder, at, by: moved(builder, at, by, start.element))


@intrinsic
def _integer(_: Any, at: Any) -> Lowered:
    return lowering(types.int64, (at,), lambda builder, cell: builder.sext(scalar(builder, cell, at.element.llvm), I64))


@intrinsic
def put(_: Any, at: Any, integer: Any) -> Lowered:
    def emit(builder: ir.IRBuilder, address: Value, value: Value) -> None:
        builder.store(value, builder.bitcast(address, at.element.llvm.as_pointer()))

    return lowering(types.none, (at, types.int64), emit)


@overload(operator.add, jit_options=INLINED)
def _add(start, count):  # type: ignore[no-untyped-def]  # numba wants the lambda's signature exactly
    return (lambda start, count: _moved(start, count)) if isinstance(start, Cells) else None


@overload(operator.getitem, jit_options=INLINED)
def _index(start, index):  # type: ignore[no-untyped-def]
    return (lambda start, index: _integer(_moved(start, index))) if isinstance(start, Cells) else None


def _empty(element: Element, lanes: int, parameters: tuple[Any, ...]) -> Lowered:
    result = Vector(element, lanes)
    return lowering(result, parameters, lambda *_: ir.Constant(result.llvm, None))


@intrinsic(prefer_literal=True)
def zeros(_: Any, weights: Any, registers: Any) -> Lowered:
    """Empty sums of the weights' type, a constant number of registers wide."""
    if not isinstance(registers, types.IntegerLiteral):
        return None
    count = registers.literal_value * REGISTER_BYTES // weights.element.size
    return _empty(weights.element, count, (weights, registers))


@intrinsic
def pixel_zeros(_: Any, weights: Any) -> Lowered:
    return _empty(weights.element, weights.method.length, (weights,))


@intrinsic
def lanes(_: Any, sums: Any) -> Lowered:
    return lowering(types.int64, (sums,), lambda *_: I64(sums.lanes))


@intrinsic
def prefetch(_: Any, near: Any, ahead: Any) -> Lowered:
    """Ask for the cache line `ahead` bytes on. This is only a hint, and may name any address."""

    def emit(builder: ir.IRBuilder, address: Value, distance: Value) -> None:
        hints = map(I32, (0, 3, 1))  # To read, soon, as data.
        call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(address, [distance]), *hints)

    return lowering(types.none, (near, types.int64), emit)


@intrinsic
def spread(_: Any, weight: Any, like: Any) -> Lowered:
    """One weight in every lane."""

    def emit(builder: ir.IRBuilder, address: Value, _: Value) -> Value:
        return broadcast(builder, scalar(builder, address, like.element.llvm), like.lanes)

    return lowering(like, (weight, like), emit)


@intrinsic
def weigh(_: Any, sums: Any, source: Any, weights: Any, count: Any) -> Lowered:
    """sums + source[:count] * weights, where a `count` of None is all the lanes."""

    def emit(builder: ir.IRBuilder, before: Value, address: Value, factors: Value, limit: Value) -> Value:
        values = read(builder, address, vector(source.element.llvm, sums.lanes), limit)
        values = widened(builder, values, source.element, sums.element)
        return multiply_add(builder, sums.element, before, values, factors)

    return lowering(sums, (sums, source, weights, count), emit)


@intrinsic
def store(_: Any, target: Any, sums: Any, room: Any) -> Lowered:
    """Round the sums into memory. `room` is None, or limits the elements that are written."""

    def emit(builder: ir.IRBuilder, address: Value, totals: Value, limit: Value) -> None:
        write(builder, address, narrowed(builder, totals, sums.element, target.element), limit)

    return lowering(types.none, (target, sums, room), emit)
