"""Short names for the LLVM vector code that the loops are made of. Nothing here knows what the numbers mean."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from . import machine

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
Value = Any
vector = ir.VectorType

_X86 = {
    "pshufb": ("pshuf.b", "pshuf.b", I8),
    "pmulhrsw": ("pmul.hr.sw", "pmul.hr.sw", I16),
    "pmaddubsw": ("pmadd.ub.sw", "pmaddubs.w", I16),
    "pmaddwd": ("pmadd.wd", "pmaddw.d", I32),
    "packssdw": ("packssdw", "packssdw", I16),
    "packuswb": ("packuswb", "packuswb", I8),
}
"""LLVM's names under AVX2 and AVX-512, and the type of the result."""


def register(element: ir.IntType) -> ir.VectorType:
    return vector(element, 8 * machine.REGISTER_BYTES // element.width)


def constant(like: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(like, [value] * like.count)


def _suffix(of: ir.VectorType) -> str:
    names = {"half": "f16", "float": "f32", "double": "f64"}
    return f"v{of.count}{names.get(str(of.element), of.element)}"


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def lanewise(builder: ir.IRBuilder, name: str, *arguments: Value) -> Value:
    return call(builder, f"llvm.{name}.{_suffix(arguments[0].type)}", arguments[0].type, *arguments)


def x86(builder: ir.IRBuilder, instruction: str, *registers: Value) -> Value:
    avx2, avx512, element = _X86[instruction]
    name = f"llvm.x86.avx512.{avx512}.512" if machine.HAS_AVX512 else f"llvm.x86.avx2.{avx2}"
    return call(builder, name, register(element), *registers)


def shuffled(builder: ir.IRBuilder, values: Value, order: Iterable[int], more: Value = None) -> Value:
    """Lanes of `values`, with `more` laid after them."""
    lanes = list(order)
    return builder.shuffle_vector(values, more or values, ir.Constant(vector(I32, len(lanes)), lanes))


def broadcast(builder: ir.IRBuilder, scalar: Value, lanes: int) -> Value:
    lone = builder.insert_element(ir.Constant(vector(scalar.type, 1), ir.Undefined), scalar, I32(0))
    return shuffled(builder, lone, [0] * lanes)


def cut(builder: ir.IRBuilder, values: Value, lanes: int) -> list[Value]:
    """Pieces of this many lanes. A vector that is too short is repeated."""
    count = values.type.count
    return [shuffled(builder, values, (n % count for n in range(at, at + lanes))) for at in range(0, count, lanes)]


def joined(builder: ir.IRBuilder, pieces: list[Value]) -> Value:
    """One vector from a power of two of them."""
    if len(pieces) == 1:
        return pieces[0]
    low, high = joined(builder, pieces[: len(pieces) // 2]), joined(builder, pieces[len(pieces) // 2 :])
    return shuffled(builder, low, range(2 * low.type.count), high)


def scalar(builder: ir.IRBuilder, address: Value, of: ir.Type, index: int = 0) -> Value:
    return builder.load(builder.gep(builder.bitcast(address, of.as_pointer()), [I64(index)]), align=1)


def register_at(builder: ir.IRBuilder, address: Value, number: int) -> Value:
    """The address that many registers on."""
    return builder.gep(address, [I64(number * machine.REGISTER_BYTES)])


def _leading(builder: ir.IRBuilder, count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes, for any count."""
    count = builder.select(builder.icmp_signed("<", count, I64(lanes)), count, I64(lanes))
    positions = ir.Constant(vector(I32, lanes), list(range(lanes)))
    return builder.icmp_signed("<", positions, broadcast(builder, builder.trunc(count, I32), lanes))


def read(builder: ir.IRBuilder, address: Value, of: ir.VectorType, count: Value = None) -> Value:
    """A vector from memory. With `count`, no element past that many is touched."""
    pointer = builder.bitcast(address, of.as_pointer())
    if count is None:
        return builder.load(pointer, align=1, typ=of)
    mask = _leading(builder, count, of.count)
    return call(builder, f"llvm.masked.load.{_suffix(of)}.p0", of, pointer, I32(1), mask, ir.Constant(of, None))


def write(builder: ir.IRBuilder, address: Value, values: Value, count: Value = None) -> None:
    pointer = builder.bitcast(address, values.type.as_pointer())
    if count is None:
        builder.store(values, pointer, align=1)
    else:
        mask = _leading(builder, count, values.type.count)
        call(builder, f"llvm.masked.store.{_suffix(values.type)}.p0", ir.VoidType(), values, pointer, I32(1), mask)
