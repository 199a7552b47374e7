"""The four orders of work. Each fills the output rows from `start` to `stop`, counted through all planes.

`at` holds the addresses that one thread works with. All of this is compiled by numba, and generic in its types.
"""

from typing import NamedTuple

from .across import resample
from .across.offer import Batch
from .blending import NO_RING, blend
from .layout import OVERRUN, Layout
from .vectors import Address, cells, inlined, method_of, put, row_offsets

_STRIP = 1024
"""Elements. The strips of a few rows stay in the first-level cache together."""
_STRIP_ROWS = 8


class Addresses(NamedTuple):
    source: Address
    target: Address
    down_weights: Address
    across_weights: Address
    workspace: int
    scratch: Address


@inlined
def _across_used(layout: Layout, at: Addresses, target: Address, stride: int, first: int, count: int) -> None:
    """Resample `count` used rows from number `first` on."""
    weights, used = at.across_weights, cells(layout.used_rows, "int32")
    offsets, group = row_offsets(weights), method_of(weights).rows
    plane = first // layout.used_count
    row, offset = first - plane * layout.used_count, 0
    while count > 0:
        for slot in range(group):
            if slot < count:
                offset = (plane * layout.in_rows + used[row]) * layout.in_pitch
                plane, row = (plane, row + 1) if row + 1 < layout.used_count else (plane + 1, 0)
            put(offsets + slot, offset)
        batch = Batch(target, stride, at.source, offsets, min(count, group), layout.source_length, at.workspace)
        resample(layout, weights, batch)
        target, count = target + group * stride, count - group


@inlined
def _down(
    layout: Layout,
    at: Addresses,
    row: int,
    target: Address,
    length: int,
    source: Address,
    stride: int,
    shift: int,
    ring: int,
) -> None:
    starts = cells(layout.down_starts, "int64")
    k = starts[row]
    rows = cells(layout.down_rows, "int32") + k
    blend(target, length, source, stride, rows, at.down_weights + k, starts[row + 1] - k, shift, ring)


@inlined
def _down_source(layout: Layout, at: Addresses, target: Address, stride: int, first: int, count: int) -> None:
    """Blend the source into `count` rows from number `first` on."""
    length, pitch, plane = layout.in_length, layout.in_pitch, first // layout.out_rows
    row = first - plane * layout.out_rows
    for slot in range(count):
        _down(layout, at, row, target + slot * stride, length, at.source, pitch, plane * layout.in_rows, NO_RING)
        plane, row = (plane, row + 1) if row + 1 < layout.out_rows else (plane + 1, 0)


@inlined
def across_only(layout: Layout, at: Addresses, start: int, stop: int) -> None:
    _across_used(layout, at, at.target + start * layout.out_length, layout.out_length, start, stop - start)


@inlined
def down_only(layout: Layout, at: Addresses, start: int, stop: int) -> None:
    _down_source(layout, at, at.target + start * layout.out_length, layout.out_length, start, stop - start)


@inlined
def down_first(layout: Layout, at: Addresses, start: int, stop: int) -> None:
    weights, stride, length = at.across_weights, layout.scratch_stride, layout.out_length
    offsets, group = row_offsets(weights), method_of(weights).rows
    for first in range(start, stop, group):
        count = min(group, stop - first)
        _down_source(layout, at, at.scratch, stride, first, count)
        for slot in range(group):
            put(offsets + slot, min(slot, count - 1) * stride)
        target, readable = at.target + first * length, group * stride + OVERRUN
        resample(layout, weights, Batch(target, length, at.scratch, offsets, count, readable, at.workspace))


@inlined
def across_first(layout: Layout, at: Addresses, start: int, stop: int) -> None:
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
                batch = min(method_of(at.across_weights).rows, min(layout.scratch_rows - slot, total_used - made))
                _across_used(layout, at, at.scratch + slot * stride, stride, made, batch)
                made += batch
            oldest = max(oldest, made - layout.scratch_rows)
        count = 1
        while length > _STRIP and count < min(stop - start, min(layout.out_rows - row, _STRIP_ROWS)):
            k, end = starts[row + count], starts[row + count + 1]
            if k == end or shift + rows[k] < oldest or shift + rows[end - 1] >= made:
                break
            count += 1
        left = 0
        while left < length:
            width = _STRIP if 2 * (length - left) > 3 * _STRIP else length - left
            for ready in range(count):
                out = at.target + ((start + ready) * length + left)
                _down(layout, at, row + ready, out, width, at.scratch + left, stride, shift, ring)
            left += width
        start += count
        row, shift = (row + count, shift) if row + count < layout.out_rows else (0, shift + layout.used_count)
