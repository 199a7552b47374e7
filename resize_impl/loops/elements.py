"""LLVM code that moves vectors of elements between memory and the type that sums are kept in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from . import machine

FIXED_POINT_BITS = 22
"""Bytes times weights of this many fractional bits leave an int32 one bit for overshoot and one for the sign."""

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
Value = Any


@dataclass(frozen=True)
class Element:
    """A stored type, by its NumPy name. `manner` is how sums are rounded into it or, for weights, "unfused"."""

    name: str
    manner: str = ""

    @property
    def size(self) -> int:
        return 2 if self.name == "bfloat16" else np.dtype(self.name).itemsize

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def is_signed(self) -> bool:
        return self.name.startswith("int")

    @property
    def llvm(self) -> ir.Type:
        floats = {"float16": ir.HalfType(), "float32": ir.FloatType(), "float64": ir.DoubleType()}
        return floats.get(self.name) or ir.IntType(8 * self.size)


def vector(element: ir.Type, lanes: int) -> ir.VectorType:
    return ir.VectorType(element, lanes)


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


def shuffled(builder: ir.IRBuilder, values: Value, order: list[int]) -> Value:
    return builder.shuffle_vector(values, values, ir.Constant(vector(I32, len(order)), order))


def broadcast(builder: ir.IRBuilder, scalar: Value, lanes: int) -> Value:
    lone = builder.insert_element(ir.Constant(vector(scalar.type, 1), ir.Undefined), scalar, I32(0))
    return shuffled(builder, lone, [0] * lanes)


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


def widened(builder: ir.IRBuilder, values: Value, stored: Element, work: Element) -> Value:
    lanes = values.type.count
    wanted, words = vector(work.llvm, lanes), vector(I32, lanes)
    if stored.name == "bfloat16":
        values = builder.shl(builder.zext(values, words), constant(words, 16))
        values = builder.bitcast(values, vector(ir.FloatType(), lanes))
    if values.type == wanted:
        return values
    if stored.is_float:
        return builder.fpext(values, wanted) if stored.size < work.size else builder.fptrunc(values, wanted)
    if stored.size < 4:
        values = builder.sext(values, words) if stored.is_signed else builder.zext(values, words)
    if not work.is_float:
        return values
    return builder.sitofp(values, wanted) if stored.is_signed or stored.size < 4 else builder.uitofp(values, wanted)


def _clipped(builder: ir.IRBuilder, values: Value, low: float, high: float) -> Value:
    compare = builder.icmp_signed if isinstance(values.type.element, ir.IntType) else builder.fcmp_ordered
    for keeps, limit in ((">", low), ("<", high)):
        bound = constant(values.type, limit)
        values = builder.select(compare(keeps, values, bound), values, bound)
    return values


def _to_bfloat16(builder: ir.IRBuilder, sums: Value) -> Value:
    words = vector(I32, sums.type.count)
    bits = builder.bitcast(sums, words)
    is_odd = builder.and_(builder.lshr(bits, constant(words, 16)), constant(words, 1))
    rounded = builder.lshr(builder.add(bits, builder.add(is_odd, constant(words, 0x7FFF))), constant(words, 16))
    kept = builder.select(builder.fcmp_unordered("uno", sums, sums), constant(words, 0x7FC0), rounded)
    return builder.trunc(kept, vector(I16, words.count))


def narrowed(builder: ir.IRBuilder, sums: Value, work: Element, stored: Element) -> Value:
    wanted, words = vector(stored.llvm, sums.type.count), vector(I32, sums.type.count)
    if stored.name == work.name:
        return sums
    if stored.name == "bfloat16":
        return _to_bfloat16(builder, sums)
    if stored.is_float:
        return builder.fptrunc(sums, wanted)
    limits = np.iinfo(stored.name)
    if not work.is_float:
        whole = builder.add(sums, constant(words, 1 << (FIXED_POINT_BITS - 1)))
        whole = builder.ashr(whole, constant(words, FIXED_POINT_BITS))
        return builder.trunc(_clipped(builder, whole, limits.min, limits.max), wanted)
    if stored.manner == "half_even":
        sums = lanewise(builder, "rint", sums)
    elif stored.manner == "half_up":  # Away from zero below it, as C's round().
        half = constant(sums.type, 0.5)
        sums = builder.fadd(sums, lanewise(builder, "copysign", half, sums) if stored.is_signed else half)
    if stored.size < 4:  # Clipping the integers lets LLVM use its saturating packs.
        whole = builder.fptosi(sums, words)
        return builder.trunc(_clipped(builder, whole, limits.min, limits.max), wanted)
    highest = float(limits.max) if stored.size == 4 else float(np.nextafter(float(limits.max), 0))
    sums = _clipped(builder, sums, float(limits.min), highest)
    return builder.fptosi(sums, wanted) if stored.is_signed else builder.fptoui(sums, wanted)


def _looked_up(builder: ir.IRBuilder, tables: list[Value], index: Value) -> Value:
    """Lanes of one table, or of two laid end to end, by x86's permutes. `index` fills a whole register."""
    of = index.type
    if machine.table_bytes(of.element.width // 8) == 64:
        one, two = {8: ("qi", "qi"), 16: ("hi", "hi"), 32: ("si", "d"), 64: ("di", "q")}[of.element.width]
        if len(tables) == 1:
            return call(builder, f"llvm.x86.avx512.permvar.{one}.512", of, tables[0], index)
        return call(builder, f"llvm.x86.avx512.vpermi2var.{two}.512", of, tables[0], index, tables[1])
    name = "llvm.x86.avx2.permd"
    if of.element == I8:  # The byte shuffle stays within each 16 bytes, so each gets a copy of the table.
        name = "llvm.x86.avx512.pshuf.b.512" if machine.HAS_AVX512 else "llvm.x86.avx2.pshuf.b"
    length = tables[0].type.count
    copies = [shuffled(builder, table, [lane % length for lane in range(of.count)]) for table in tables]
    found = [call(builder, name, of, table, index) for table in copies]
    return builder.select(builder.icmp_signed("<", index, constant(of, length)), found[0], found[-1])


def picked(
    builder: ir.IRBuilder, window: Value, stored: Element, indices: Value, lanes: int, tables: int, room: Value
) -> Value:
    """The elements of `window` at the positions held in `indices`, which lie within `tables` tables of it.

    `room`, if not None, is how many elements of the window may be touched.
    """
    bits = ir.IntType(8 * stored.size)
    table_lanes = machine.table_bytes(stored.size) // stored.size
    if table_lanes:
        loaded = []
        for start in range(0, tables * table_lanes, table_lanes):
            left = None if room is None else builder.sub(room, I64(start))
            address = builder.gep(window, [I64(start * stored.size)])
            loaded.append(read(builder, address, vector(bits, table_lanes), left))
        index = read(builder, indices, vector(bits, machine.REGISTER_BYTES // stored.size))
        found = shuffled(builder, _looked_up(builder, loaded, index), list(range(lanes)))
    else:
        found = ir.Constant(vector(bits, lanes), ir.Undefined)
        cells, positions = builder.bitcast(window, bits.as_pointer()), builder.bitcast(indices, I32.as_pointer())
        for lane in range(lanes):
            position = builder.load(builder.gep(positions, [I64(lane)]))
            found = builder.insert_element(found, builder.load(builder.gep(cells, [position]), align=1), I32(lane))
    return builder.bitcast(found, vector(stored.llvm, lanes))
