"""One sweep over an array: resample its last resized axis and some before it, in the cheaper order."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..taps import Taps
from ..threads import invite, thread_limit
from . import across, machine
from .across.offer import Fields, Offer, Task
from .blending import Sparse
from .elements import Element
from .entries import JOB_WORDS, Entry, entry
from .layout import GROUP, OVERRUN, Layout, Method

_CYCLES_PER_THREAD = 120_000
"""Less work than this does not repay waking a helper."""
_CYCLES_PER_CHUNK = 40_000
_RING_CYCLES = 8
"""The bookkeeping for each row that goes through the ring."""
_CACHED_RING_BYTES = 2**19
"""A volume's ring holds whole slices, which pays only while they stay in the second-level cache."""
_NOTHING = np.zeros(0, np.uint8)


@dataclass(frozen=True)
class Types:
    source: Element
    work: Element
    """Float or fixed-point sums, or an unsigned integer to copy bits."""
    between: Element
    target: Element


@dataclass(frozen=True, eq=False)
class Sweep:
    entry: Entry
    layout: np.ndarray
    tables: tuple[np.ndarray, ...]
    """Kept alive for the addresses in `layout`."""
    target_bytes: int
    helpers: int
    job_words: int

    @property
    def table_bytes(self) -> int:
        return sum(table.nbytes for table in self.tables)

    def over_gaps(self, x: np.ndarray) -> "tuple[Sweep, int] | None":
        """A sweep that reads `x` in place, and the elements it spans, if like a crop it has gaps only between rows."""
        layout = Layout(*self.layout.tolist())
        shape = layout.total_out_rows // layout.out_rows, layout.in_rows, layout.in_length
        steps = _steps(x, shape)
        if steps is None or steps[2] != 1 or min(steps) < 1 or steps[0] % steps[1]:
            return None
        span = 1 + sum(step * (length - 1) for step, length in zip(steps, shape, strict=True))
        layout = layout._replace(in_rows=steps[0] // steps[1], in_pitch=steps[1], source_length=span)
        return replace(self, layout=np.array(layout, np.int64)), span

    def run(self, source: np.ndarray, target: np.ndarray) -> None:
        """Both are flat arrays of bytes."""
        job = np.empty(self.job_words, np.int64)
        job[:JOB_WORDS] = 0
        if self.helpers:
            invite(self.helpers, self.entry, self.layout, job, _NOTHING, _NOTHING)
        self.entry(self.layout, job, source, target, 0)


def _steps(x: np.ndarray, shape: tuple[int, int, int]) -> list[int] | None:
    """The strides in elements of `x` taken in this shape, if that needs no copy."""
    axes = [(length, stride) for length, stride in zip(x.shape, x.strides, strict=True) if length > 1]
    steps: list[int] = []
    for wanted in reversed(shape):
        stride, count = axes[-1][1] if axes else x.itemsize * (steps or [1])[0], 1
        while count < wanted:
            length, actual = axes.pop()
            if actual != stride * count or stride % x.itemsize:
                return None
            count *= length
        steps.insert(0, stride // x.itemsize)
    return steps


def _down_cycles(down: Sparse, length: int, types: Types, per_tap: float) -> float:
    registers = math.ceil(length * types.work.size / machine.REGISTER_BYTES)
    return (len(down.sources) * per_tap + down.out_length) * (registers + 2)


def _down_fields(down: Sparse, rows: np.ndarray) -> Fields:
    return {"down_starts": down.starts, "down_rows": rows, "down_weights": down.weights}


def _used_fields(rows: np.ndarray) -> Fields:
    return {"used_rows": rows, "used_count": len(rows)}


def _scratch_fields(rows: int, length: int, types: Types) -> Fields:
    # Room for a last vector; then an odd number of cache lines, so that rows do not compete for the same sets.
    stride = (math.ceil((length * types.between.size + machine.REGISTER_BYTES) / 64) | 1) * 64
    return {"scratch_rows": rows, "scratch_stride": stride // types.between.size}


def _arranged(
    planes: int, down: Sparse, taps: Taps, channels: int, types: Types, order: str | None
) -> tuple[str, float, Offer, Fields]:
    """The order of work, its cycles for one plane, its way across and its other tables."""
    in_length, out_length = taps.in_length * channels, taps.out_length * channels

    def offer(source: Element, target: Element, rows: int) -> Offer:
        return across.chosen(Task(taps, channels, source, types.work, target), planes * rows)

    if down.selects and (types.work.copies or down.rises):
        only = offer(types.source, types.target, down.out_length)
        return "across_only", down.out_length * only.cycles, only, _used_fields(down.sources)
    used, rows = down.used
    before = offer(types.source, types.between, len(used))
    is_alike = types.source.name == types.between.name == types.target.name
    after = before if is_alike else offer(types.between, types.target, down.out_length)
    across_first = len(used) * (before.cycles + _RING_CYCLES) + _down_cycles(down, out_length, types, 0.7)
    down_first = _down_cycles(down, in_length, types, 1.0) + down.out_length * after.cycles
    if len(used) and (order == "across_first" or (order is None and across_first < down_first)):
        ring = 1 << (down.reach + before.method.rows - 1).bit_length()
        if order or ring <= 4 * GROUP or ring * out_length * types.between.size <= _CACHED_RING_BYTES:
            fields = _down_fields(down, rows) | _used_fields(used) | _scratch_fields(ring, out_length, types)
            return "across_first", across_first, before, fields
    fields = _down_fields(down, down.sources) | _scratch_fields(after.method.rows, in_length, types)
    return "down_first", down_first, after, fields


def plan_sweep(
    planes: int, down: Sparse, taps: Taps | None, channels: int, types: Types, order: str | None = None
) -> Sweep:
    """For an array of shape (planes, down, across, channels), `taps` going across. `order` overrides the cheaper."""
    if taps is None:
        in_length, out_length, method = channels, channels, Method("none", 1)
        order, cycles, fields = "down_only", _down_cycles(down, channels, types, 1.0), _down_fields(down, down.sources)
    else:
        in_length, out_length = taps.in_length * channels, taps.out_length * channels
        order, cycles, offer, fields = _arranged(planes, down, taps, channels, types, order)
        method, fields = offer.method, fields | offer.fields
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    words: dict[str, Any] = fields | {name: array.ctypes.data for name, array in arrays.items()}
    layout = Layout(down.in_length, in_length, down.out_length, in_length, out_length, channels, **words)
    total_rows = planes * down.out_length
    target_bytes = total_rows * out_length * types.target.size
    read_bytes = planes * min(len(down.sources), down.in_length) * in_length * types.source.size
    cycles = planes * cycles + 10 * total_rows + (read_bytes + target_bytes) / 32
    threads = max(min(thread_limit(), int(cycles / _CYCLES_PER_THREAD), total_rows), 1)
    chunks = 1 if threads == 1 else min(cycles / _CYCLES_PER_CHUNK, 12 * threads)
    if order == "across_first" and threads > 1:  # Each chunk begins by refilling the ring.
        chunks = min(chunks, max(2 * threads, planes * layout.used_count / (8 * layout.scratch_rows)))
    chunk_rows = math.ceil(total_rows / chunks)
    scratch_bytes = (layout.scratch_rows * layout.scratch_stride + OVERRUN) * types.between.size
    layout = layout._replace(
        source_length=planes * down.in_length * in_length,
        total_out_rows=total_rows,
        chunk_rows=chunk_rows + (-chunk_rows % method.rows if total_rows >= method.rows * threads else 0),
        thread_bytes=layout.workspace_bytes + scratch_bytes,
    )
    between = types.between if layout.scratch_rows else types.work
    loop = entry(order, *map(str, (types.source, types.work, method, between, types.target)))
    job_words = JOB_WORDS + threads * layout.thread_bytes // 8
    return Sweep(loop, np.array(layout, np.int64), tuple(arrays.values()), target_bytes, threads - 1, job_words)
