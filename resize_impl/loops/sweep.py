"""One sweep over an array: resample its last resized axis and some before it, in the cheaper order."""

import math
from dataclasses import dataclass

import numpy as np

from ..taps import Taps
from ..threads import invite, thread_limit
from . import machine, tables
from .compiled import JOB_WORDS, Entry, entry
from .dots import LIMBS, PAIRS
from .elements import Element
from .layout import GROUP, Layout
from .tables import Blocks, Sparse

_CYCLES_PER_THREAD = 120_000
"""Less work than this does not repay waking a helper."""
_CYCLES_PER_CHUNK = 40_000
_RING_CYCLES = 8
"""The bookkeeping for each row that goes through the ring."""
_CACHED_RING_BYTES = 2**19
"""A volume's ring holds whole slices, which pays only while they stay in the second-level cache."""
_NOTHING = np.zeros(0, np.uint8)

Fields = dict[str, int | np.ndarray]


@dataclass(frozen=True)
class Types:
    source: Element
    work: Element
    """Float or fixed-point sums, or an unsigned integer to copy bits."""
    between: Element
    target: Element
    is_approximate: bool = False


@dataclass(frozen=True, eq=False)
class Sweep:
    entry: Entry
    layout: np.ndarray
    tables: tuple[np.ndarray, ...]
    """Kept alive for the addresses in `layout`."""
    target_bytes: int
    helpers: int
    job_words: int

    def run(self, source: np.ndarray, target: np.ndarray) -> None:
        """Both are flat arrays of bytes."""
        job = np.empty(self.job_words, np.int64)
        job[:JOB_WORDS] = 0
        if self.helpers:
            invite(self.helpers, self.entry, self.layout, job, _NOTHING, _NOTHING)
        self.entry(self.layout, job, source, target, 0)


def _registers(length: int, types: Types) -> int:
    return math.ceil(length * types.work.size / machine.REGISTER_BYTES)


def _down_cycles(down: Sparse, length: int, types: Types, per_tap: float) -> float:
    return (len(down.sources) * per_tap + down.out_length) * (_registers(length, types) + 2)


def _across_cycles(across: Taps, channels: int, blocks: Blocks | None, types: Types) -> float:
    return blocks.cycles if blocks else across.out_length * (across.width + 1) * (_registers(channels, types) + 2)


def _down_fields(down: Sparse, rows: np.ndarray) -> Fields:
    return {"down_starts": down.starts, "down_rows": rows.astype(np.int32), "down_weights": down.weights}


def _used_fields(rows: np.ndarray) -> Fields:
    return {"used_rows": rows, "used_count": len(rows)}


def _across_fields(across: Taps, channels: int, blocks: Blocks | None, work: np.dtype) -> Fields:
    if blocks is None:
        pixels = tables.sparse([across], work)
        return {"pixel_starts": pixels.starts, "pixel_sources": pixels.sources, "across_weights": pixels.weights}
    windows, indices, weights = blocks.packed()
    return {
        "blocks": len(windows),
        "block_length": blocks.sources.shape[1],
        "block_windows": windows,
        "block_indices": indices,
        "index_bytes": indices[0].nbytes,
        "block_taps": blocks.steps,
        "tap_stride": blocks.taps_at_once * channels,
        "block_tables": blocks.tables,
        "across_weights": weights,
    }


def _scratch_fields(rows: int, length: int, types: Types) -> Fields:
    # An odd number of cache lines, so that rows do not compete for the same sets; then room for a window's overrun.
    stride = (math.ceil(length * types.between.size / 64) | 1) * 64
    overrun = 2 * 64 * types.between.size
    return {
        "scratch_rows": rows,
        "scratch_stride": stride // types.between.size,
        "scratch_bytes": rows * stride + overrun,
    }


def _ring_rows(down: Sparse, rows: np.ndarray, group: int) -> int:
    """Enough to hold what any output row reads, and what later ones will come back to."""
    read = np.flatnonzero(np.diff(down.starts))
    lowest, highest = rows[down.starts[read]], rows[down.starts[read + 1] - 1]
    if highest[0] <= highest[-1]:
        highest = np.maximum.accumulate(highest)
    return 1 << int((highest - lowest).max() + group - 1).bit_length()


def _arranged(down: Sparse, across: Taps, channels: int, types: Types, order: str | None) -> tuple[str, float, Fields]:
    """The order of work, its cycles for one plane, and its tables."""
    work = np.dtype(types.work.name)
    in_length, out_length = across.in_length * channels, across.out_length * channels
    from_source = tables.blocks(across, channels, types.source, work, types.is_approximate)
    row_cycles = _across_cycles(across, channels, from_source, types)
    selects = work.kind == "u" or (
        np.all(np.diff(down.starts) == 1)
        and np.all(down.weights == tables.as_work(np.ones(1), work))
        and np.all(np.diff(down.sources) > 0)
    )
    if selects:
        fields = _used_fields(down.sources) | _across_fields(across, channels, from_source, work)
        return "across_only", down.out_length * row_cycles, fields
    same_type = types.between.name == types.source.name
    from_scratch = from_source if same_type else tables.blocks(across, channels, types.between, work)
    used, rows = np.unique(down.sources, return_inverse=True)
    across_first = len(used) * (row_cycles + _RING_CYCLES) + _down_cycles(down, out_length, types, 0.7)
    down_first = _down_cycles(down, in_length, types, 1.0)
    down_first += down.out_length * _across_cycles(across, channels, from_scratch, types)
    if len(used) and (order == "across_first" or (order is None and across_first < down_first)):
        ring = _ring_rows(down, rows, GROUP if from_source else 1)
        if order or ring <= 4 * GROUP or ring * out_length * types.between.size <= _CACHED_RING_BYTES:
            fields = _down_fields(down, rows) | _used_fields(used) | _across_fields(across, channels, from_source, work)
            return "across_first", across_first, fields | _scratch_fields(ring, out_length, types)
    fields = _down_fields(down, down.sources) | _across_fields(across, channels, from_scratch, work)
    return "down_first", down_first, fields | _scratch_fields(GROUP if from_scratch else 1, in_length, types)


def plan_sweep(
    planes: int, down: Sparse, across: Taps | None, channels: int, types: Types, order: str | None = None
) -> Sweep:
    """For an array of shape (planes, down, across, channels). `order` overrides the choice by cost."""
    if across is None:
        in_length = out_length = channels
        order, cycles, fields = "down_only", _down_cycles(down, channels, types, 1.0), _down_fields(down, down.sources)
    else:
        in_length, out_length = across.in_length * channels, across.out_length * channels
        order, cycles, fields = _arranged(down, across, channels, types, order)
    total_rows = planes * down.out_length
    target_bytes = total_rows * out_length * types.target.size
    read_bytes = planes * min(len(down.sources), down.in_length) * in_length * types.source.size
    cycles = planes * cycles + 10 * total_rows + (read_bytes + target_bytes) / 32
    threads = max(min(thread_limit(), int(cycles / _CYCLES_PER_THREAD), total_rows), 1)
    chunks = 1 if threads == 1 else min(cycles / _CYCLES_PER_CHUNK, 12 * threads)
    if order == "across_first" and threads > 1:  # Each chunk begins by refilling the ring.
        chunks = min(chunks, max(2 * threads, planes * int(fields["used_count"]) / (8 * int(fields["scratch_rows"]))))
    chunk_rows = math.ceil(total_rows / chunks)
    fields |= {
        "source_length": planes * down.in_length * in_length,
        "total_out_rows": total_rows,
        "chunk_rows": chunk_rows + (-chunk_rows % GROUP if total_rows >= GROUP * threads else 0),
        "channels": channels,
    }
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    words = fields | {name: array.ctypes.data for name, array in arrays.items()}
    layout = Layout(down.in_length, down.out_length, in_length, out_length)._replace(**words)  # type: ignore[arg-type]
    between = types.between if layout.scratch_rows else types.work
    across_work = types.work
    if layout.tap_stride > channels:
        across_work = PAIRS if types.work.is_float else LIMBS
    names = (f"{of.name} {of.manner}".strip() for of in (types.source, types.work, across_work, between, types.target))
    job_words = JOB_WORDS + threads * layout.scratch_bytes // 8
    return Sweep(
        entry(order, *names), np.array(layout, np.int64), tuple(arrays.values()), target_bytes, threads - 1, job_words
    )
