"""The loops over rows, generic in their element types. All of it is compiled by numba."""

from typing import Any

from numba import njit

from .layout import GROUP, Layout
from .machine import REGISTER_BYTES
from .vectors import cells, lanes, load, pick, spread, store, weigh, weigh_nonzero, zeros

Cells = Any
_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
inlined = njit(forceinline=True, **_OPTIONS)

_NO_RING = -1
_WIDEST_WINDOW = 2 * REGISTER_BYTES


@inlined
def _blend(
    target: Cells,
    length: int,
    source: Cells,
    stride: int,
    rows: Cells,
    weights: Cells,
    taps: int,
    shift: int,
    ring: int,
) -> None:
    """target[:length] = the sum of weights[k] times row (rows[k] + shift) & ring of the source."""
    wide, narrow = zeros(weights, 4), zeros(weights, 1)
    at = 0
    while at + lanes(wide) <= length:
        sums = wide
        for k in range(taps):
            row = source + (((rows[k] + shift) & ring) * stride + at)
            sums = weigh(sums, load(row, wide, None), spread(weights + k, wide))
        store(target + at, sums, None)
        at += lanes(wide)
    while at < length:
        rest = narrow
        for k in range(taps):
            row = source + (((rows[k] + shift) & ring) * stride + at)
            rest = weigh(rest, load(row, narrow, length - at), spread(weights + k, narrow))
        store(target + at, rest, length - at)
        at += lanes(narrow)


@inlined
def _across_one(layout: Layout, weights: Cells, target: Cells, source: Cells) -> None:
    """Resample one row, reading nothing beyond it."""
    channels = layout.channels
    if layout.blocks == 0:
        starts, pixels = cells(layout.pixel_starts, "int64"), cells(layout.pixel_sources, "int32")
        for pixel in range(layout.out_length // channels):
            k = starts[pixel]
            taps = starts[pixel + 1] - k
            _blend(target + pixel * channels, channels, source, channels, pixels + k, weights + k, taps, 0, _NO_RING)
        return
    empty, windows = zeros(weights, 1), cells(layout.block_windows, "int64")
    for block in range(layout.blocks):
        indices = cells(layout.block_indices + block * layout.index_bytes, "uint8")
        sums, at = empty, windows[block]
        for _ in range(layout.block_taps):
            room = layout.in_length - at
            if room >= _WIDEST_WINDOW:
                values = pick(source + at, indices, 2, empty, None)
            else:
                values = pick(source + at, indices, 2, empty, room)
            sums = weigh_nonzero(sums, values, load(weights, empty, None))
            weights, at = weights + lanes(empty), at + channels
        at = block * layout.block_length
        store(target + at, sums, layout.out_length - at)


@inlined
def _across_group(
    layout: Layout, weights: Cells, target: Cells, stride: int, a: Cells, b: Cells, c: Cells, d: Cells
) -> None:
    """Resample four rows. Up to a window's width is read beyond each, and ignored."""
    empty, windows = zeros(weights, 1), cells(layout.block_windows, "int64")
    for block in range(layout.blocks):
        indices = cells(layout.block_indices + block * layout.index_bytes, "uint8")
        sum_a = sum_b = sum_c = sum_d = empty
        at = windows[block]
        for _ in range(layout.block_taps):
            if layout.block_tables == 1:
                tap_a, tap_b = pick(a + at, indices, 1, empty, None), pick(b + at, indices, 1, empty, None)
                tap_c, tap_d = pick(c + at, indices, 1, empty, None), pick(d + at, indices, 1, empty, None)
            else:
                tap_a, tap_b = pick(a + at, indices, 2, empty, None), pick(b + at, indices, 2, empty, None)
                tap_c, tap_d = pick(c + at, indices, 2, empty, None), pick(d + at, indices, 2, empty, None)
            weight = load(weights, empty, None)
            sum_a, sum_b = weigh_nonzero(sum_a, tap_a, weight), weigh_nonzero(sum_b, tap_b, weight)
            sum_c, sum_d = weigh_nonzero(sum_c, tap_c, weight), weigh_nonzero(sum_d, tap_d, weight)
            weights, at = weights + lanes(empty), at + layout.channels
        at = block * layout.block_length
        room = layout.out_length - at
        store(target + at, sum_a, room)
        store(target + (at + stride), sum_b, room)
        store(target + (at + 2 * stride), sum_c, room)
        store(target + (at + 3 * stride), sum_d, room)


@inlined
def _next_used(layout: Layout, plane: int, row: int) -> tuple[int, int, int]:
    """Where a used row starts in the source, then the plane and row of the one after it."""
    offset = (plane * layout.in_rows + cells(layout.used_rows, "int32")[row]) * layout.in_length
    return (offset, plane, row + 1) if row + 1 < layout.used_count else (offset, plane + 1, 0)


@inlined
def _across_used(
    layout: Layout, weights: Cells, target: Cells, stride: int, source: Cells, first: int, most: int
) -> int:
    """Resample the used rows from number `first` on: a group if `most` allows, or else one. Returns how many."""
    plane = first // layout.used_count
    a, plane, row = _next_used(layout, plane, first - plane * layout.used_count)
    if layout.blocks and most >= GROUP:
        b, plane, row = _next_used(layout, plane, row)
        c, plane, row = _next_used(layout, plane, row)
        d, plane, row = _next_used(layout, plane, row)
        if max(a, b, c, d) + layout.in_length + _WIDEST_WINDOW <= layout.source_length:
            _across_group(layout, weights, target, stride, source + a, source + b, source + c, source + d)
            return GROUP
    _across_one(layout, weights, target, source + a)
    return 1


@inlined
def _down(
    layout: Layout,
    weights: Cells,
    row: int,
    target: Cells,
    length: int,
    source: Cells,
    stride: int,
    shift: int,
    ring: int,
) -> None:
    starts = cells(layout.down_starts, "int64")
    k = starts[row]
    rows = cells(layout.down_rows, "int32") + k
    _blend(target, length, source, stride, rows, weights + k, starts[row + 1] - k, shift, ring)


# The four orders of work. Each fills the output rows from `start` to `stop`, counted through all planes.


@inlined
def across_only(
    layout: Layout, down: Cells, across: Cells, source: Cells, scratch: Cells, target: Cells, start: int, stop: int
) -> None:
    length = layout.out_length
    while start < stop:
        start += _across_used(layout, across, target + start * length, length, source, start, stop - start)


@inlined
def down_only(
    layout: Layout, down: Cells, across: Cells, source: Cells, scratch: Cells, target: Cells, start: int, stop: int
) -> None:
    length = layout.in_length
    plane, row = start // layout.out_rows, start % layout.out_rows
    for out_row in range(start, stop):
        _down(layout, down, row, target + out_row * length, length, source, length, plane * layout.in_rows, _NO_RING)
        plane, row = (plane, row + 1) if row + 1 < layout.out_rows else (plane + 1, 0)


@inlined
def down_first(
    layout: Layout, down: Cells, across: Cells, source: Cells, scratch: Cells, target: Cells, start: int, stop: int
) -> None:
    length, stride = layout.in_length, layout.scratch_stride
    plane, row = start // layout.out_rows, start % layout.out_rows
    while start < stop:
        count = GROUP if layout.blocks and stop - start >= GROUP else 1
        for slot in range(count):
            _down(layout, down, row, scratch + slot * stride, length, source, length, plane * layout.in_rows, _NO_RING)
            plane, row = (plane, row + 1) if row + 1 < layout.out_rows else (plane + 1, 0)
        out = target + start * layout.out_length
        if count == GROUP:
            a, b, c, d = scratch, scratch + stride, scratch + 2 * stride, scratch + 3 * stride
            _across_group(layout, across, out, layout.out_length, a, b, c, d)
        else:
            _across_one(layout, across, out, scratch)
        start += count


@inlined
def across_first(
    layout: Layout, down: Cells, across: Cells, source: Cells, scratch: Cells, target: Cells, start: int, stop: int
) -> None:
    """Used rows go across once each, into a ring that holds those numbered from `oldest` up to `made`."""
    starts, rows = cells(layout.down_starts, "int64"), cells(layout.down_rows, "int32")
    length, stride, ring = layout.out_length, layout.scratch_stride, layout.scratch_rows - 1
    total_used = layout.total_out_rows // layout.out_rows * layout.used_count
    row, shift = start % layout.out_rows, start // layout.out_rows * layout.used_count
    oldest = made = 0
    for out_row in range(start, stop):
        if starts[row] < starts[row + 1]:
            lowest, highest = shift + rows[starts[row]], shift + rows[starts[row + 1] - 1]
            if lowest < oldest or lowest > made:
                oldest = made = lowest
            while made <= highest:
                slot = made & ring
                most = min(layout.scratch_rows - slot, total_used - made)
                made += _across_used(layout, across, scratch + slot * stride, stride, source, made, most)
            oldest = max(oldest, made - layout.scratch_rows)
        _down(layout, down, row, target + out_row * length, length, scratch, stride, shift, ring)
        row, shift = (row + 1, shift) if row + 1 < layout.out_rows else (0, shift + layout.used_count)
