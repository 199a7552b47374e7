"""Sums of bytes, several taps at a time, on processors that can dot them.

*Limbs* are exact, four taps at a time. The instruction takes 8-bit weights, so each 22-bit weight is split into three
signed bytes, each with sums of its own. *Pairs* take two taps with 14-bit weights, for results that need only be close.
"""

import numpy as np
from llvmlite import ir

from .elements import I32, Element, Value, call, constant, shuffled, vector

LIMBS = Element("int32", "limbs")
PAIRS = Element("int32", "pairs")
TAPS = {LIMBS: 4, PAIRS: 2}
COUNT = 3
_PAIR_UNIT = 2**14
_LANES = 16


def _grouped(weights: np.ndarray, taps: int) -> np.ndarray:
    """From by block, tap and lane, to by block, group of taps, lane and tap in the group."""
    padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % taps), (0, 0)])
    return padded.reshape(len(weights), -1, taps, _LANES).swapaxes(2, 3)


def paired(weights: np.ndarray) -> np.ndarray:
    return np.rint(_grouped(weights, TAPS[PAIRS]) * _PAIR_UNIT).astype(np.int16, order="C")


def add_pairs(builder: ir.IRBuilder, sums: Value, quads: Value, weights: Value) -> Value:
    pairs = builder.and_(quads, constant(quads.type, 0x00FF00FF))
    return call(builder, "llvm.x86.avx512.vpdpwssd.512", sums.type, sums, pairs, weights)


def as_float(builder: ir.IRBuilder, sums: Value) -> Value:
    floats = vector(ir.FloatType(), _LANES)
    return builder.fmul(builder.sitofp(sums, floats), constant(floats, 1 / _PAIR_UNIT))


def split(weights: np.ndarray) -> np.ndarray:
    raised = (
        _grouped(weights, TAPS[LIMBS]) + 0x808080
    )  # With 128 added to each, the limbs are the plain digits in base 256.
    return np.stack([((raised >> 8 * limb) & 255) - 128 for limb in range(COUNT)], axis=2).astype(np.int8, order="C")


def _parts(builder: ir.IRBuilder, whole: Value) -> list[Value]:
    return [shuffled(builder, whole, list(range(limb * _LANES, (limb + 1) * _LANES))) for limb in range(COUNT)]


def repeated(builder: ir.IRBuilder, quads: Value, lanes: int) -> Value:
    return shuffled(builder, builder.bitcast(quads, vector(I32, _LANES)), list(range(_LANES)) * (lanes // _LANES))


def add_limbs(builder: ir.IRBuilder, sums: Value, quads: Value, weights: Value) -> Value:
    low, middle, high = (
        call(builder, "llvm.x86.avx512.vpdpbusd.512", vector(I32, _LANES), *operands)
        for operands in zip(_parts(builder, sums), _parts(builder, quads), _parts(builder, weights), strict=True)
    )
    both = builder.shuffle_vector(low, middle, ir.Constant(vector(I32, 2 * _LANES), list(range(2 * _LANES))))
    last = shuffled(builder, high, list(range(_LANES)) * 2)
    return builder.shuffle_vector(both, last, ir.Constant(vector(I32, COUNT * _LANES), list(range(COUNT * _LANES))))


def joined(builder: ir.IRBuilder, sums: Value) -> Value:
    low, middle, high = _parts(builder, sums)
    eight = constant(low.type, 8)
    return builder.add(low, builder.shl(builder.add(middle, builder.shl(high, eight)), eight))
