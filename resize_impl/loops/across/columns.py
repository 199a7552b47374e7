"""Across, for exact sums of bytes: a strip of several rows is turned on its side, summed, and turned back.

A register then holds one channel of two neighbouring pixels, with a row in each lane, so one instruction weighs two
taps of every row and no lane is idle, whatever the step. Its weights have 16 bits, so ours take up to two limbs.

A run is a strip. `indices` holds its first output and the range of the source that it reads. `windows` holds where each
output pixel's taps start in the turned strip, and how many steps they take. The weights are by pixel, step and limb.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .. import machine
from ..blending import as_work
from ..elements import Element, rounded
from ..instructions import (
    I8,
    I16,
    I32,
    I64,
    Value,
    broadcast,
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
from ..layout import Layout, Method
from ..machine import PART_BYTES, PARTS, REGISTER_BYTES
from ..vectors import Address, Lowered, cells, lowering, method_of, prefetch
from .offer import Batch, Fields, Offer, Task

_ROWS = REGISTER_BYTES // 4
_STRIP_BYTES = 2**14
"""Of a turned strip with its sums, which should stay in the first-level cache."""
_MOST_CHANNELS = 4


def offers(task: Task) -> Iterator[Offer]:
    taps, channels = task.taps, task.channels
    if not (machine.HAS_AVX2 and task.work.name == "int32" and task.source.name == task.target.name == "uint8"):
        return
    if channels > _MOST_CHANNELS or min(taps.in_length, taps.out_length) * channels < PART_BYTES:
        return
    odd = taps.first & 1
    steps = (taps.width + int(odd.max()) + 1) // 2
    whole, weights = np.zeros((taps.out_length, 2 * steps), np.int32), as_work(taps.weights, task.work)
    whole[np.arange(taps.out_length)[:, None], odd[:, None] + np.arange(taps.width)] = weights
    shift = max(int(np.abs(weights).max()).bit_length() - 15, 0)
    high, low = whole >> shift, whole & ((1 << shift) - 1)
    limbs = [high, low] if low.any() else [high]

    def fields() -> Fields:
        pixel_bytes = channels * REGISTER_BYTES * (1 + taps.in_length / taps.out_length / 2)
        length = min(max(int(_STRIP_BYTES / pixel_bytes) // PART_BYTES, 1) * PART_BYTES, taps.out_length)
        # The last strip overlaps the one before.
        starts = np.minimum(np.arange(0, taps.out_length, length), taps.out_length - length)
        pixels = starts[:, None] + np.arange(length)
        pairs = taps.first[pixels].astype(np.int64) // 2
        needed = steps - (whole[:, ::-1] != 0).argmax(axis=1) // 2
        lowest, stop = pairs.min(axis=1), pairs.max(axis=1) + steps
        registers = (length + int((stop - lowest).max())) * channels + PART_BYTES
        return {
            "runs": len(starts),
            "run_length": length,
            "steps": steps,
            "limb_shift": shift,
            "indices": np.stack([starts, 2 * lowest, 2 * stop], axis=1).astype(np.int64) * channels,
            "windows": np.stack([(pairs - lowest[:, None]) * (channels * REGISTER_BYTES), needed[pixels]], axis=2),
            "across_weights": np.stack([limb.astype(np.int16).view(np.int32) for limb in limbs], axis=2)[pixels],
            "workspace_bytes": registers * REGISTER_BYTES,
        }

    cycles = channels * (taps.in_length / 2 + taps.out_length * (2 + steps * len(limbs) / 2)) / _ROWS
    yield Offer(Method("columns", _ROWS, channels, limbs=len(limbs)), cycles, fields)


def _in_each_part(order: list[int], step: int = 0) -> list[int]:
    return [lane + part * step for part in range(PARTS) for lane in order]


def _transposed(builder: ir.IRBuilder, registers: list[Value]) -> list[Value]:
    """Within each part, lane i of register j becomes lane j of register i."""
    a, b, c, d = (builder.bitcast(values, register(I32)) for values in registers)

    def mixed(left: Value, right: Value, order: list[int]) -> list[Value]:
        return [shuffled(builder, left, _in_each_part([lane + up for lane in order], 4), right) for up in (0, 2)]

    singles, doubles = [0, _ROWS, 1, _ROWS + 1], [0, 1, _ROWS, _ROWS + 1]
    halves = zip(mixed(a, b, singles), mixed(c, d, singles), strict=True)
    return [values for left, right in halves for values in mixed(left, right, doubles)]


@intrinsic
def _turn_in(_: Any, turned: Any, weights: Any, source: Any, offsets: Any, skipped: Any) -> Lowered:
    """Turn the whole pairs of pixels in 16 bytes of each row, after `skipped` bytes. Returns the bytes they take."""
    channels = weights.method.length
    firsts = [byte for byte in range(PART_BYTES // (2 * channels) * 2 * channels) if byte // channels % 2 == 0]
    order = [byte + second for n in range(0, len(firsts), 2) for second in (0, channels) for byte in firsts[n : n + 2]]

    def emit(builder: ir.IRBuilder, out: Value, _: Value, at: Value, starts: Value, skip: Value) -> Value:
        index = ir.Constant(register(I8), _in_each_part((order * 2)[:PART_BYTES]))
        index = builder.add(index, broadcast(builder, builder.trunc(skip, I8), REGISTER_BYTES))
        addresses = [builder.gep(at, [scalar(builder, starts, I64, row)]) for row in range(_ROWS)]
        rows = [read(builder, address, vector(I8, PART_BYTES)) for address in addresses]
        quads = _transposed(builder, [x86(builder, "pshufb", joined(builder, rows[n::4]), index) for n in range(4)])
        for number in range(len(firsts)):
            words = builder.bitcast(quads[number // 2], register(I16))
            take, by = (builder.lshr, 8) if number % 2 else (builder.and_, 255)
            write(builder, register_at(builder, out, number), take(words, constant(words.type, by)))
        return I64(2 * len(firsts))

    return lowering(types.int64, (turned, weights, source, offsets, types.int64), emit)


@intrinsic
def _sum_pixel(_: Any, sums: Any, turned: Any, weights: Any, steps: Any, shift: Any) -> Lowered:
    """Write a register of sums for each channel."""
    channels, limbs, words = weights.method.length, weights.method.limbs, register(I32)

    def emit(builder: ir.IRBuilder, out: Value, window: Value, factors: Value, count: Value, bits: Value) -> None:
        totals = [[cgutils.alloca_once_value(builder, words(None)) for _ in range(limbs)] for _ in range(channels)]
        with cgutils.for_range(builder, count) as loop:
            pairs = builder.gep(window, [builder.mul(loop.index, I64(channels * REGISTER_BYTES))])
            these = builder.gep(factors, [builder.mul(loop.index, I64(4 * limbs))])
            for channel, limb in np.ndindex(channels, limbs):
                weight = builder.bitcast(broadcast(builder, scalar(builder, these, I32, limb), _ROWS), register(I16))
                values = read(builder, register_at(builder, pairs, channel), register(I16))
                total = totals[channel][limb]
                builder.store(builder.add(builder.load(total), x86(builder, "pmaddwd", values, weight)), total)
        for channel, (high, *low) in enumerate(totals):
            total = builder.shl(builder.load(high), broadcast(builder, builder.trunc(bits, I32), _ROWS))
            total = builder.add(total, builder.load(low[0])) if low else total
            write(builder, register_at(builder, out, channel), total)

    return lowering(types.none, (sums, turned, weights, types.int64, types.int64), emit)


@intrinsic
def _turn_out(_: Any, target: Any, stride: Any, count: Any, sums: Any) -> Lowered:
    """Round 16 registers of sums into 16 bytes of each of `count` rows."""

    def emit(builder: ir.IRBuilder, out: Value, row_bytes: Value, rows: Value, at: Value) -> None:
        totals = [read(builder, register_at(builder, at, number), register(I32)) for number in range(PART_BYTES)]
        packed = [rounded(builder, total, Element("int32")) for total in totals]
        for instruction in ("packssdw", "packuswb"):
            packed = [x86(builder, instruction, *pair) for pair in zip(packed[::2], packed[1::2], strict=True)]
        by_row = _in_each_part([4 * column + row for row in range(4) for column in range(4)], PART_BYTES)
        quads = _transposed(builder, [shuffled(builder, values, by_row) for values in packed])
        for row in range(_ROWS):
            with builder.if_then(builder.icmp_signed("<", I64(row), rows), likely=True):
                address = builder.gep(out, [builder.mul(row_bytes, I64(row))])
                write(builder, address, cut(builder, quads[row % 4], 4)[row // 4])

    return lowering(types.none, (target, types.int64, types.int64, sums), emit)


def resample(layout: Layout, weights: Address, batch: Batch) -> None:
    target, stride, source, offsets, count, _, workspace = batch
    strips, windows = cells(layout.indices, "int64"), cells(layout.windows, "int64")
    sums, length = cells(workspace, "uint8"), layout.run_length * layout.channels
    turned, method, shift = sums + length * REGISTER_BYTES, method_of(weights), layout.limb_shift
    coming, ahead = source + (offsets[_ROWS - 1] + layout.in_pitch), 0
    pace, due = _ROWS * min(layout.in_pitch, 2 * layout.in_length) // (layout.runs * layout.run_length) + 1, 0
    for _strip in range(layout.runs):
        out, first, stop = strips[0], strips[1], strips[2]
        at, last = first, layout.in_length - PART_BYTES
        while at < min(stop, last):
            at += _turn_in(turned + (at - first) * (REGISTER_BYTES // 2), weights, source + at, offsets, 0)
        while at < stop:
            at += _turn_in(turned + (at - first) * (REGISTER_BYTES // 2), weights, source + last, offsets, at - last)
        for pixel in range(layout.run_length):
            due += pace
            while ahead < due:  # Turning reads in bursts, so the next rows are fetched while these are summed.
                prefetch(coming, ahead)
                ahead += 64
            _sum_pixel(sums + pixel * method.length * REGISTER_BYTES, turned + windows[0], weights, windows[1], shift)
            windows, weights = windows + 2, weights + layout.steps * method.limbs
        for at in range(0, length, PART_BYTES):
            inside = min(at, length - PART_BYTES)
            _turn_out(target + (out + inside), stride, count, sums + inside * REGISTER_BYTES)
        strips = strips + 3
