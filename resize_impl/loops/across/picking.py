"""The loop of the methods `blocks` and `gathers`. The module `blocks` describes their tables."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .. import machine
from ..elements import Element, multiply_add, narrowed, widened
from ..instructions import (
    I8,
    I32,
    I64,
    Value,
    call,
    constant,
    cut,
    joined,
    read,
    register,
    register_at,
    scalar,
    shuffled,
    vector,
    write,
    x86,
)
from ..layout import GROUP, OVERRUN, Layout
from ..machine import REGISTER_BYTES
from ..vectors import Address, Lowered, cells, inlined, lanes, lowering, method_of, moved, prefetch, zeros
from .blocks import LOW_LIMB_BITS
from .offer import Batch, is_roomy_group

_AHEAD = 512


def _permuted(builder: ir.IRBuilder, tables: list[Value], indices: Value) -> Value:
    """Lanes of one register, or of two laid end to end."""
    if machine.HAS_AVX512:
        of = tables[0].type
        index = read(builder, indices, of)
        one, two = {8: ("qi", "qi"), 16: ("hi", "hi"), 32: ("si", "d"), 64: ("di", "q")}[of.element.width]
        if len(tables) == 1:
            return call(builder, f"llvm.x86.avx512.permvar.{one}.512", of, tables[0], index)
        return call(builder, f"llvm.x86.avx512.vpermi2var.{two}.512", of, tables[0], index, tables[1])
    of = register(I32)
    index = read(builder, indices, of)
    found = [call(builder, "llvm.x86.avx2.permd", of, builder.bitcast(table, of), index) for table in tables]
    chosen = builder.select(builder.icmp_signed("<", index, constant(of, of.count)), found[0], found[-1])
    return builder.bitcast(chosen, tables[0].type)


def _windows(
    builder: ir.IRBuilder, row: Value, stored: Element, starts: list[Value], length: int, room: Value
) -> list[Value]:
    """`room`, if not None, is how many elements of the row may be touched."""
    piece = vector(ir.IntType(8 * stored.size), length)
    return [read(builder, moved(builder, row, at, stored), piece, room and builder.sub(room, at)) for at in starts]


def _add_limbs(builder: ir.IRBuilder, sums: Value, pairs: Value, limbs: list[Value]) -> Value:
    high, *low = (x86(builder, "pmaddubsw", pairs, builder.bitcast(limb, register(I8))) for limb in limbs)
    if low:  # Multiplying by a fraction is a shift that rounds.
        high = builder.add(high, x86(builder, "pmulhrsw", low[0], constant(high.type, 1 << (15 - LOW_LIMB_BITS))))
    return builder.add(sums, high)


def _add_tap(builder: ir.IRBuilder, sums: Value, bits: Value, weights: Value, stored: Element, work: Element) -> Value:
    count, zero = sums.type.count, sums.type(None)
    values = builder.bitcast(cut(builder, bits, count)[0], vector(stored.llvm, count))
    values = widened(builder, values, stored, work)
    if stored.is_float:  # A weight of zero leaves a sum alone, even beside an infinity.
        values = builder.select(builder.fcmp_unordered("!=", weights, zero), values, zero)
    return multiply_add(builder, work, sums, values, weights)


@intrinsic(prefer_literal=True)
def _step(_: Any, sums: Any, row: Any, windows: Any, indices: Any, weights: Any, tables: Any, room: Any) -> Lowered:
    """The sums after one more step. `tables` is a constant; `room` is None, or limits the elements that are read."""
    if not isinstance(tables, types.IntegerLiteral):
        return None
    stored, work, method = row.element, sums.element, weights.method
    length = REGISTER_BYTES // method.parts // stored.size

    def emit(
        builder: ir.IRBuilder, total: Value, at: Value, table: Value, index: Value, by: Value, _: Value, limit: Value
    ) -> Value:
        starts = [scalar(builder, table, I64, part) for part in range(method.parts)]
        factors = [read(builder, register_at(builder, by, limb), sums.llvm) for limb in range(method.limbs or 1)]
        if method.name == "gathers":
            pairs = joined(builder, _windows(builder, at, stored, starts, 2, limit))
            for tap, factor in enumerate(factors):
                values = shuffled(builder, pairs, range(tap, 2 * sums.lanes, 2))
                total = _add_tap(builder, total, values, factor, stored, work)
            return total
        if method.parts == 1:
            starts = [builder.add(starts[0], I64(n * length)) for n in range(tables.literal_value)]
            values = _permuted(builder, _windows(builder, at, stored, starts, length, limit), index)
        else:
            whole = builder.bitcast(joined(builder, _windows(builder, at, stored, starts, length, limit)), register(I8))
            values = x86(builder, "pshufb", whole, read(builder, index, register(I8)))
        if method.limbs:
            return _add_limbs(builder, total, values, factors)
        if method.parts > 1:  # Each element is at the bottom of its sum's lane.
            values = builder.bitcast(values, register(ir.IntType(8 * work.size)))
            values = builder.trunc(values, vector(ir.IntType(8 * stored.size), sums.lanes))
        return _add_tap(builder, total, values, factors[0], stored, work)

    return lowering(sums, (sums, row, windows, indices, weights, tables, room), emit)


@intrinsic
def _store_runs(_: Any, target: Any, sums: Any, weights: Any, length: Any, room: Any) -> Lowered:
    """Each run's lanes beyond its `length` spill into the next. `room` is None, or limits the elements written."""
    pieces = 1 if weights.method.length else weights.method.parts

    def emit(builder: ir.IRBuilder, address: Value, totals: Value, _: Value, run_length: Value, limit: Value) -> None:
        values = narrowed(builder, totals, sums.element, target.element)
        for piece, run in enumerate(cut(builder, values, sums.lanes // pieces)):
            start = builder.mul(run_length, I64(piece))
            write(builder, moved(builder, address, start, target.element), run, limit and builder.sub(limit, start))

    return lowering(types.none, (target, sums, weights, types.int64, room), emit)


@intrinsic
def _strides(_: Any, weights: Any) -> Lowered:
    """Constants: the runs in a block, then the registers of weights and the taps in a step."""
    method, copies = weights.method, weights.element.copies
    numbers = [I64(method.parts), I64(0 if copies else method.limbs or 1), I64(2 if method.limbs else 1)]
    return lowering(types.UniTuple(types.int64, 3), (weights,), lambda *_: ir.Constant.literal_array(numbers))


@inlined
def _one(layout: Layout, weights: Address, target: Address, source: Address, readable: int) -> None:
    empty, (parts, registers, taps) = zeros(weights, 1), _strides(weights)
    windows = cells(layout.windows, "int64")
    for run in range(0, layout.runs, parts):
        sums, at, out, indices, furthest = empty, 0, run * layout.run_length, weights, 0
        for part in range(parts):
            furthest = max(furthest, windows[run + part] + OVERRUN)
        weights = weights + lanes(empty)
        for _ in range(layout.steps):
            if furthest + at <= readable:
                sums = _step(sums, source + at, windows + run, indices, weights, 2, None)
            else:
                sums = _step(sums, source + at, windows + run, indices, weights, 2, readable - at)
            weights, at = weights + registers * lanes(empty), at + taps * layout.channels
        if out + lanes(empty) <= layout.out_length:
            _store_runs(target + out, sums, weights, layout.run_length, None)
        else:
            _store_runs(target + out, sums, weights, layout.run_length, layout.out_length - out)


@inlined
def _sums(layout: Layout, weights: Address, rows: tuple[Address, ...], windows: Address, steps: int) -> Any:
    """One block of each of four rows, then the next block's weights."""
    (a, b, c, d), empty, indices = rows, zeros(weights, 1), weights
    parts, registers, taps = _strides(weights)
    sum_a = sum_b = sum_c = sum_d = empty
    weights, at = weights + lanes(empty), 0
    if parts == 1 and layout.tables == 2:  # The source is being crossed quickly.
        for row in rows:
            for line in range(0, 2 * REGISTER_BYTES, 64):
                prefetch(row + windows[0], _AHEAD + line)
        for _ in range(steps):
            sum_a = _step(sum_a, a + at, windows, indices, weights, 2, None)
            sum_b = _step(sum_b, b + at, windows, indices, weights, 2, None)
            sum_c = _step(sum_c, c + at, windows, indices, weights, 2, None)
            sum_d = _step(sum_d, d + at, windows, indices, weights, 2, None)
            weights, at = weights + registers * lanes(empty), at + taps * layout.channels
    else:
        for _ in range(steps):
            sum_a = _step(sum_a, a + at, windows, indices, weights, 1, None)
            sum_b = _step(sum_b, b + at, windows, indices, weights, 1, None)
            sum_c = _step(sum_c, c + at, windows, indices, weights, 1, None)
            sum_d = _step(sum_d, d + at, windows, indices, weights, 1, None)
            weights, at = weights + registers * lanes(empty), at + taps * layout.channels
    return (sum_a, sum_b, sum_c, sum_d), weights


@inlined
def _group(
    layout: Layout, weights: Address, target: Address, stride: int, rows: tuple[Address, ...], steps: int
) -> None:
    width, parts = lanes(zeros(weights, 1)), _strides(weights)[0]
    windows, length, out = cells(layout.windows, "int64"), method_of(weights).length or layout.run_length, 0
    whole = min(layout.out_length, stride - width + 1)
    while out < whole:
        sums, weights = _sums(layout, weights, rows, windows, steps)
        for row in range(GROUP):
            _store_runs(target + (row * stride + out), sums[row], weights, length, None)
        windows, out = windows + parts, out + parts * length
    while out < layout.out_length:
        sums, weights = _sums(layout, weights, rows, windows, steps)
        for row in range(GROUP):
            _store_runs(target + (row * stride + out), sums[row], weights, length, stride - out)
        windows, out = windows + parts, out + parts * length


def resample(layout: Layout, weights: Address, batch: Batch) -> None:
    target, stride, source, offsets, count, readable, _ = batch
    if not is_roomy_group(layout, batch):
        for row in range(count):
            _one(layout, weights, target + row * stride, source + offsets[row], readable - offsets[row])
        return
    rows = source + offsets[0], source + offsets[1], source + offsets[2], source + offsets[3]
    registers, taps = _strides(weights)[1:]
    usual = 1 if taps == 2 or registers == 0 else 2
    if layout.steps == usual:  # That of linear, or of copying. A constant lets LLVM drop the loop.
        _group(layout, weights, target, stride, rows, usual)
    else:
        _group(layout, weights, target, stride, rows, layout.steps)
