"""Across, a pixel at a time, with a lane for each channel. It serves any step, type and processor.

Its tables are sparse ones: `windows` holds their starts and `indices` their sources.
"""

from collections.abc import Iterator

from ..blending import NO_RING, blend, sparse
from ..layout import Layout, Method
from ..machine import REGISTER_BYTES
from ..vectors import Address, cells, inlined, lanes, pixel_zeros, spread, store, weigh
from .offer import Batch, Fields, Offer, Task, is_roomy_group


def offers(task: Task) -> Iterator[Offer]:
    """For one row at a time, then for a group."""
    taps, registers = task.taps, -(-task.channels * task.work.size // REGISTER_BYTES)

    def fields() -> Fields:
        table = sparse((taps,), task.work)
        return {
            "runs": taps.out_length,
            "windows": table.starts,
            "indices": table.sources,
            "across_weights": table.weights,
        }

    yield Offer(Method("wide", rows=1), taps.out_length * (taps.width + 1) * (registers + 2), fields)
    if registers <= 2:
        per_tap = 0.55 if task.source.name == task.work.name else 0.95
        per_store = 0.5 if task.target.name == task.work.name else 1.5
        cycles = taps.out_length * (0.3 + registers * (per_store + taps.width * per_tap))
        yield Offer(Method("pixels", length=1 << (task.channels - 1).bit_length()), cycles, fields)


def singly(layout: Layout, weights: Address, batch: Batch) -> None:
    starts, pixels, channels = cells(layout.windows, "int64"), cells(layout.indices, "int32"), layout.channels
    row = batch.source + batch.offsets[0]
    for pixel in range(layout.runs):
        k, out = starts[pixel], batch.target + pixel * channels
        blend(out, channels, row, channels, pixels + k, weights + k, starts[pixel + 1] - k, 0, NO_RING)


@inlined
def _one_of_each(
    target: Address, stride: int, rows: tuple[Address, ...], pixels: Address, channels: int, weights: Address, taps: int
) -> None:
    (a, b, c, d), empty = rows, pixel_zeros(weights)
    sum_a = sum_b = sum_c = sum_d = empty
    for k in range(taps):
        at, weight = pixels[k] * channels, spread(weights + k, empty)
        sum_a, sum_b = weigh(sum_a, a + at, weight, None), weigh(sum_b, b + at, weight, None)
        sum_c, sum_d = weigh(sum_c, c + at, weight, None), weigh(sum_d, d + at, weight, None)
    for sums in (sum_a, sum_b, sum_c, sum_d):
        store(target, sums, None)
        target = target + stride


def together(layout: Layout, weights: Address, batch: Batch) -> None:
    """Lanes beyond a pixel's channels spill into the next pixel, which is written later."""
    target, stride, source, offsets, count, readable, _ = batch
    starts, pixels, channels = cells(layout.windows, "int64"), cells(layout.indices, "int32"), layout.channels
    empty, done = pixel_zeros(weights), 0
    if is_roomy_group(layout, batch):
        rows = source + offsets[0], source + offsets[1], source + offsets[2], source + offsets[3]
        done, k, out = max(min(layout.runs, (stride - lanes(empty)) // channels + 1), 0), 0, target
        for pixel in range(done):
            taps = starts[pixel + 1] - k
            if taps == 2:  # A constant lets LLVM drop the loop.
                _one_of_each(out, stride, rows, pixels + k, channels, weights + k, 2)
            else:
                _one_of_each(out, stride, rows, pixels + k, channels, weights + k, taps)
            k, out = k + taps, out + channels
    for row in range(count):
        for pixel in range(done, layout.runs):
            sums, out = empty, pixel * channels
            for k in range(starts[pixel], starts[pixel + 1]):
                at, weight = offsets[row] + pixels[k] * channels, spread(weights + k, empty)
                if at + lanes(empty) <= readable:
                    sums = weigh(sums, source + at, weight, None)
                else:
                    sums = weigh(sums, source + at, weight, channels)
            if out + lanes(empty) <= stride:
                store(target + (row * stride + out), sums, None)
            else:
                store(target + (row * stride + out), sums, channels)
