"""Across, a register of outputs at a time, picked from windows that move by one pixel a tap. `picking` is the loop.

A block is one run of outputs or, where shuffles stay within the parts of a register, a run for each part. `windows`
holds where each run's window starts, and `tables` is its length in registers. The weights hold for each block a
register of positions, then one for each step and limb.

Two kinds take two taps a step. Approximate sums of bytes do so in one instruction, whose weights have only 6 fractional
bits; a second limb holds 7 more, unless all are zero. `gathers` has a run for every lane and a limb for each tap.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...memory import aligned
from .. import machine
from ..blending import as_work
from ..elements import SUM_BITS
from ..layout import Method
from ..machine import REGISTER_BYTES
from .offer import Fields, Offer, Task

LOW_LIMB_BITS = 7
_LARGEST_REPEATED_TABLE = 2**20
"""A weight is repeated for every channel. With many channels and more than this, the tables of `pixels` are leaner."""


def _runs(values: np.ndarray, length: int, multiple: int = 1) -> np.ndarray:
    """The last value is repeated to fill a multiple of runs."""
    if short := -len(values) % (length * multiple):
        values = np.concatenate([values, values[-1:].repeat(short, axis=0)])
    return values.reshape(-1, length, *values.shape[1:])


def _span(sources: np.ndarray, length: int) -> int:
    runs = np.ascontiguousarray(_runs(sources, length).T)
    return int((runs.max(axis=0) - runs.min(axis=0)).max()) + 1


def _even(weights: np.ndarray) -> np.ndarray:
    """With a last tap of no weight, if their number is odd."""
    return np.hstack([weights, np.zeros((len(weights), 1))]) if weights.shape[1] % 2 else weights


def _limbs(weights: np.ndarray) -> list[np.ndarray]:
    """Rounding the running total keeps each output's sum, so that flat areas stay as they are."""
    whole = np.rint(_even(weights).cumsum(axis=1) * 2 ** (SUM_BITS["int16"] + LOW_LIMB_BITS)).astype(np.int32)
    whole[:, 1:] -= whole[:, :-1]
    high = (whole + (1 << (LOW_LIMB_BITS - 1))) >> LOW_LIMB_BITS
    low = whole - (high << LOW_LIMB_BITS)
    return [limb.astype(np.int8, order="C").view(np.int16) for limb in (high, low)]


def _indices(offsets: np.ndarray, task: Task, method: Method) -> np.ndarray:
    """For each run, the positions that its shuffle takes: of bytes within a part, or else of its own units."""
    itemsize = task.source.size
    unit = 1 if method.parts > 1 else itemsize if machine.HAS_AVX512 else 4
    lane_units = (task.work.size if method.parts > 1 or method.limbs else itemsize) // unit
    indices = np.zeros((len(offsets), REGISTER_BYTES // method.parts // unit // lane_units, lane_units), f"u{unit}")
    for piece in range(2 if method.limbs else itemsize // unit):
        position = offsets + piece * task.channels if method.limbs else offsets * (itemsize // unit) + piece
        indices[:, : offsets.shape[1], piece] = position
    return indices.reshape(len(offsets), -1)


def _fields(task: Task, method: Method, sources: np.ndarray, length: int, weights: np.ndarray) -> Fields:
    """`sources` has each element's first tap, and `weights` each pixel's, by step and limb."""
    parts, work = method.parts, weights.dtype
    runs, width = _runs(sources, length, parts), REGISTER_BYTES // work.itemsize // parts
    windows = np.ascontiguousarray(runs.T).min(axis=0).astype(np.int64)
    registers = 0 if task.work.copies else weights.shape[1]  # Copying reads no weights.
    table = aligned(len(runs) // parts * (1 + registers) * REGISTER_BYTES).view(work)
    packed = table.reshape(-1, 1 + registers, parts, width)
    if method.name == "blocks":
        packed[:, 0] = _indices(runs - windows[:, None], task, method).view(work).reshape(-1, parts, width)
    if registers:
        by_run = _runs(weights.repeat(task.channels, axis=0) if task.channels > 1 else weights, length, parts)
        packed[:, 1:, :, length:] = 0
        packed[:, 1:, :, :length] = by_run.reshape(len(packed), parts, length, -1).transpose(0, 3, 1, 2)
    steps = weights.shape[1] // (method.limbs or 1)
    return {"runs": len(runs), "run_length": length, "steps": steps, "windows": windows, "across_weights": table}


def gathers(task: Task) -> Iterator[Offer]:
    taps, lanes = task.taps, REGISTER_BYTES // task.work.size
    if task.channels > 1 or not task.work.is_float:
        return
    method = Method("gathers", parts=lanes, length=1, limbs=2)

    def fields() -> Fields:
        return _fields(task, method, taps.first, 1, as_work(_even(taps.weights), task.work))

    yield Offer(method, taps.out_length * (0.2 + 0.9 * ((taps.width + 1) // 2)), fields)


def offers(task: Task) -> Iterator[Offer]:
    """The general form, then one that leaves out what this table has no use for."""
    taps, channels, itemsize = task.taps, task.channels, task.source.size
    parts = 1 if machine.permutes(itemsize) else machine.PARTS
    width, table = (REGISTER_BYTES // parts // size for size in (task.work.size, itemsize))
    if not machine.HAS_AVX2 or channels > width or (channels > 4 and taps.weights.size > _LARGEST_REPEATED_TABLE):
        return
    if task.work.name == task.source.name == "int16" and taps.weights.max() > 1:  # More than its weights hold.
        return
    limbs = _limbs(taps.weights) if task.work.name == "int16" and itemsize == 1 else []
    sources = taps.first if channels == 1 else (taps.first[:, None] * channels + np.arange(channels)).ravel()
    second_tap = channels if limbs else 0
    room = table * (2 if parts == 1 else 1) - second_tap
    length, span = width, _span(sources, width)
    if span > room:  # Runs of whole pixels span less than those a little longer or shorter.
        pixels = bisect_left(range(1, width // channels + 1), True, key=lambda n: _span(sources, n * channels) > room)
        if not pixels:
            return
        length, span = pixels * channels, _span(sources, pixels * channels)
    tables = -(-(span + second_tap) // table)
    steps = limbs[0].shape[1] if limbs else taps.width

    def fields(method: Method) -> Fields:
        weights = np.stack(limbs[: method.limbs], axis=2) if limbs else as_work(taps.weights, task.work)
        return _fields(task, method, sources, length, weights.reshape(taps.out_length, -1)) | {"tables": tables}

    general = Method("blocks", parts=parts, limbs=len(limbs))
    is_dense, needed = parts > 1 and length == width, len(limbs) and 1 + bool(limbs[1].any())
    for method in dict.fromkeys([general, general._replace(length=width * is_dense, limbs=needed)]):
        per_step = 0.4 + 0.3 * method.limbs + (0.6 * tables if parts == 1 else 0.3 * parts)
        per_block = 0.8 + 0.7 * (1 if method.length else parts) + steps * per_step
        yield Offer(method, len(sources) / length / parts * per_block, partial(fields, method))
