"""The loops over rows, generic in their element types. All of it is compiled by numba."""

from typing import Any

from numba import njit

from .layout import GROUP, Layout
from .machine import REGISTER_BYTES
from .vectors import block_zeros, cells, lanes, load, pick, prefetch, spread, store, weigh, weigh_nonzero, zeros

Cells = Any
_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
inlined = njit(forceinline=True, **_OPTIONS)

_NO_RING = -1
_AHEAD = 512
_STRIP = 1024
"""Elements. The strips of a few rows stay in the first-level cache together."""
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
    if taps == 2:  # Linear: the commonest, and so short that looking up rows and weights would take half its time.
        upper, lower = source + ((rows[0] + shift) & ring) * stride, source + ((rows[1] + shift) & ring) * stride
        above, below = spread(weights, wide), spread(weights + 1, wide)
        while at + lanes(wide) <= length:
            pair = weigh(weigh(wide, load(upper + at, wide, None), above), load(lower + at, wide, None), below)
            store(target + at, pair, None)
            at += lanes(wide)
        while at < length:
            rest = weigh(narrow, load(upper + at, narrow, length - at), spread(weights, narrow))
            rest = weigh(rest, load(lower + at, narrow, length - at), spread(weights + 1, narrow))
            store(target + at, rest, length - at)
            at += lanes(narrow)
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
    empty, windows = block_zeros(weights), cells(layout.block_windows, "int64")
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
            weights, at = weights + lanes(empty), at + layout.tap_stride
        at = block * layout.block_length
        store(target + at, sums, layout.out_length - at)


@inlined
def _across_group(
    layout: Layout, weights: Cells, target: Cells, stride: int, a: Cells, b: Cells, c: Cells, d: Cells
) -> None:
    """Resample four rows. Up to a window's width is read beyond each, and ignored."""
    empty, windows = block_zeros(weights), cells(layout.block_windows, "int64")
    for block in range(layout.blocks):
        indices = cells(layout.block_indices + block * layout.index_bytes, "uint8")
        sum_a = sum_b = sum_c = sum_d = empty
        at = windows[block]
        if layout.block_tables == 2:  # The source is being crossed quickly.
            for row in (a, b, c, d):
                prefetch(row + at, _AHEAD)
                prefetch(row + at, _AHEAD + 64)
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
            weights, at = weights + lanes(empty), at + layout.tap_stride
        at = block * layout.block_length
        room = stride - at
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
    layout: Layout, weights: Cells, target: Cells, stride: int, source: Cells, first: int, count: int
) -> None:
    """Resample `count` used rows from number `first` on, in groups where that is safe."""
    plane = first // layout.used_count
    row = first - plane * layout.used_count
    while count > 0:
        a, plane, row = _next_used(layout, plane, row)
        if layout.blocks and count >= GROUP:
            b, later_plane, later_row = _next_used(layout, plane, row)
            c, later_plane, later_row = _next_used(layout, later_plane, later_row)
            d, later_plane, later_row = _next_used(layout, later_plane, later_row)
            if max(max(a, b), max(c, d)) + layout.in_length + _WIDEST_WINDOW <= layout.source_length:
                _across_group(layout, weights, target, stride, source + a, source + b, source + c, source + d)
                plane, row, target, count = later_plane, later_row, target + GROUP * stride, count - GROUP
                continue
        _across_one(layout, weights, target, source + a)
        target, count = target + stride, count - 1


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
    _across_used(layout, across, target + start * length, length, source, start, stop - start)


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
    while start < stop:
        if starts[row] < starts[row + 1]:
            lowest, highest = shift + rows[starts[row]], shift + rows[starts[row + 1] - 1]
            if lowest < oldest or lowest > made:
                oldest = made = lowest
            while made <= highest:
                slot = made & ring
                batch = min(GROUP if layout.blocks else 1, min(layout.scratch_rows - slot, total_used - made))
                _across_used(layout, across, scratch + slot * stride, stride, source, made, batch)
                made += batch
            oldest = max(oldest, made - layout.scratch_rows)
        count = 1
        if length <= _STRIP:
            _down(layout, down, row, target + start * length, length, scratch, stride, shift, ring)
        else:
            while count < min(stop - start, layout.out_rows - row, 2 * GROUP):
                k, end = starts[row + count], starts[row + count + 1]
                if k == end or shift + rows[k] < oldest or shift + rows[end - 1] >= made:
                    break
                count += 1
            for at in range(0, length, _STRIP):
                for ready in range(count):
                    out = target + ((start + ready) * length + at)
                    _down(layout, down, row + ready, out, min(_STRIP, length - at), scratch + at, stride, shift, ring)
        start += count
        row, shift = (row + count, shift) if row + count < layout.out_rows else (0, shift + layout.used_count)
