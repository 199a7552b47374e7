"""LLVM code for the arithmetic: from a stored type to the one that sums are kept in, one more tap, and back."""

from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
from llvmlite import ir

from .instructions import I16, I32, Value, constant, cut, joined, lanewise, register, shuffled, vector, x86

SUM_BITS = {"int32": 22, "int16": 6}
"""Fractional bits in the fixed-point sums of bytes. Either type has one bit left for overshoot and one for the sign."""
WEIGHT_BITS = {"int32": 22, "int16": 15}


@dataclass(frozen=True)
class Element:
    """A stored type, by its NumPy name. `manner` is how sums are rounded into it or, for weights, "unfused"."""

    name: str
    manner: str = ""

    @property
    def size(self) -> int:
        return int(self.name.lstrip(ascii_lowercase)) // 8

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def is_signed(self) -> bool:
        return self.name.startswith("int")

    @property
    def copies(self) -> bool:
        """As the type of sums, an unsigned integer holds opaque bits, of which one tap is copied."""
        return self.name.startswith("uint")

    def __str__(self) -> str:
        return f"{self.name} {self.manner}".strip()

    @property
    def llvm(self) -> ir.Type:
        floats = {"float16": ir.HalfType(), "float32": ir.FloatType(), "float64": ir.DoubleType()}
        return floats.get(self.name) or ir.IntType(8 * self.size)


def widened(builder: ir.IRBuilder, values: Value, stored: Element, work: Element) -> Value:
    lanes = values.type.count
    wanted, words = vector(work.llvm, lanes), vector(I32, lanes)
    if stored.name == "bfloat16":
        values = builder.shl(builder.zext(values, words), constant(words, 16))
        values = builder.bitcast(values, vector(ir.FloatType(), lanes))
    if values.type == wanted:
        return values
    if work.name == "int16":
        return builder.shl(builder.zext(values, wanted), constant(wanted, SUM_BITS[work.name]))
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
    nearest = builder.lshr(builder.add(bits, builder.add(is_odd, constant(words, 0x7FFF))), constant(words, 16))
    kept = builder.select(builder.fcmp_unordered("uno", sums, sums), constant(words, 0x7FC0), nearest)
    return builder.trunc(kept, vector(I16, words.count))


def rounded(builder: ir.IRBuilder, sums: Value, work: Element) -> Value:
    """Fixed-point sums as whole numbers, half up."""
    bits = SUM_BITS[work.name]
    return builder.ashr(builder.add(sums, constant(sums.type, 1 << (bits - 1))), constant(sums.type, bits))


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
        return builder.trunc(_clipped(builder, rounded(builder, sums, work), limits.min, limits.max), wanted)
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


def multiply_add(builder: ir.IRBuilder, work: Element, sums: Value, values: Value, weights: Value) -> Value:
    if work.name == "int16":
        pieces = (cut(builder, factor, register(I16).count) for factor in (values, weights))
        products = joined(builder, [x86(builder, "pmulhrsw", *factors) for factors in zip(*pieces, strict=True)])
        return builder.add(sums, shuffled(builder, products, range(sums.type.count)))
    if not work.is_float:
        return values if work.copies else builder.add(sums, builder.mul(values, weights))
    if work.manner == "unfused":
        return builder.fadd(sums, builder.fmul(values, weights))
    return lanewise(builder, "fmuladd", values, weights, sums)
