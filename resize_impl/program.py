"""A plan made ready for one kind of array: its tables, its sweeps, and what happens before and after them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .compiler import needing_numba
from .errors import ResizeError
from .memory import allocate, require_room
from .plan import AxisPlan, Plan, Shape
from .taps import Taps, plan_taps

if TYPE_CHECKING:
    from .loops.schedule import Pieces
    from .loops.sweep import Sweep

_PLANNING_BYTES = 64
"""For each position along a resized axis, at the least."""
_PIECE = 2**16
"""Outputs. A longer signal is planned a piece at a time, since its whole table would outweigh it many times."""
_MOST_SIGNALS = 16


class _Loops(NamedTuple):
    """The compiled part of a resize, with the types that it reads and writes. Without sweeps, the input is copied."""

    source: np.dtype
    target: np.dtype
    sweeps: tuple["Sweep | Pieces", ...]
    span: int
    """If the input has gaps and is read in place: the elements from its first to its last."""
    filled: tuple[tuple[int, np.ndarray], ...]
    """Axes, each with the outputs that take the fill value."""


@dataclass(frozen=True, eq=False)
class PreparedResize:
    """For arrays of one type, shape and order in memory."""

    plan: Plan
    flipped: tuple[int, ...]
    """Axes that run backwards in memory and are not resized, so that the smaller output is turned round instead."""
    order: tuple[int, ...] | None
    """The axes from the slowest in memory to the fastest, unless that is as they stand."""
    stored_shape: Shape
    result: np.dtype
    loops: _Loops

    @property
    def table_bytes(self) -> int:
        return sum(sweep.table_bytes for sweep in self.loops.sweeps)

    def run(self, x: np.ndarray) -> np.ndarray:
        source, target, sweeps, span, filled = self.loops
        if self.plan.premultiplies_alpha:
            with needing_numba():
                from .loops import alpha

                x = alpha.premultiplied(x)
        if self.flipped:
            x = np.flip(x, self.flipped)
        if self.order:
            x = x.transpose(self.order)
        if span:
            x = np.lib.stride_tricks.as_strided(x, (span,), (x.itemsize,))
        if sweeps:
            data = np.ascontiguousarray(x, source).ravel().view(np.uint8)
            for sweep in sweeps:
                before, data = data, allocate(sweep.target_bytes)
                sweep.run(before, data)
            y = np.ndarray(self.stored_shape, target, data)
        else:
            y = x.astype(target, order="C") if x.size else np.zeros(self.stored_shape, target)
        if self.order:
            y = y.transpose(sorted(range(y.ndim), key=self.order.__getitem__))
        if self.flipped:
            y = np.flip(y, self.flipped).copy(order="K")
        if target is not self.result:
            y = y.astype(self.result)
        for axis, outside in filled:
            y[(slice(None),) * axis + (outside,)] = _fill_value(self.plan, self.result)
        return alpha.divided(y) if self.plan.premultiplies_alpha else y


def _fill_value(plan: Plan, dtype: np.dtype) -> float:
    if dtype.kind not in "iu":
        return plan.fill
    limits = np.iinfo(dtype)
    finite = float(np.nan_to_num(plan.fill))
    return min(max(int(finite) if plan.rounding == "truncate" else round(finite), limits.min), limits.max)


def _flipped(plan: Plan, x: np.ndarray) -> tuple[int, ...]:
    if plan.premultiplies_alpha:
        return ()
    resized = {along.axis for along in plan.axes}
    return tuple(axis for axis, stride in enumerate(x.strides) if stride < 0 and axis not in resized)


def _memory_order(x: np.ndarray) -> tuple[int, ...] | None:
    """The transposition that makes `x` contiguous, as for a channels-last tensor, if it needs one and has one."""
    if x.flags.c_contiguous:
        return None
    order = tuple(sorted(range(x.ndim), key=lambda axis: -x.strides[axis] if x.shape[axis] > 1 else -math.inf))
    return order if x.transpose(order).flags.c_contiguous else None


def _tables(plan: Plan, axes: Iterable[AxisPlan], transposed: bool = False) -> dict[int, Taps]:
    tables = {along.axis: plan_taps(along) for along in axes}
    needed = {axis: taps for axis, taps in tables.items() if not taps.is_identity or plan.summation == "joint"}
    return {axis: taps.transposed() for axis, taps in needed.items()} if transposed else needed


def _long_signal(plan: Plan) -> AxisPlan | None:
    """The one axis that changes, if it is long and there is little beside it."""
    for along in plan.axes:
        length = along.geometry.out_length
        if length > 2 * _PIECE and math.prod(plan.output_shape) <= length * _MOST_SIGNALS and along.convention.is_local:
            return None if _tables(plan, (other for other in plan.axes if other is not along)) else along
    return None


def _pieces(plan: Plan, transposed: bool) -> Iterator[dict[int, Taps]]:
    """The tables by axis: all at once or, for a long signal, in pieces that follow each other along it."""
    longest = sum(max(along.geometry.out_length, along.geometry.in_length * transposed) for along in plan.axes)
    require_room(longest * _PLANNING_BYTES, f"Planning an output of shape {list(plan.output_shape)}")
    if not transposed and (along := _long_signal(plan)):
        length = along.geometry.out_length
        for start in range(0, length, _PIECE):
            yield {along.axis: plan_taps(along, np.arange(start, min(start + _PIECE, length)))}
    elif tables := _tables(plan, plan.axes, transposed):
        yield tables


def prepare(plan: Plan, x: np.ndarray, transposed: bool) -> PreparedResize:
    in_shape, out_shape = (plan.output_shape, plan.input_shape) if transposed else (plan.input_shape, plan.output_shape)
    source = x.dtype.newbyteorder("=")
    _check(x.shape, in_shape, source, transposed)
    if transposed:
        plan = replace(plan, summation="any_order", premultiplies_alpha=False)
    result = source if transposed or plan.dtype is None else np.dtype(plan.dtype)
    require_room(math.prod(out_shape) * result.itemsize, f"An output of shape {list(out_shape)}")
    flipped = _flipped(plan, x) if math.prod(out_shape) < x.size else ()
    x = np.flip(x, flipped) if flipped else x
    order = _memory_order(x)
    stored_shape = tuple(out_shape[axis] for axis in order) if order else out_shape
    with needing_numba():
        loops = _scheduled(plan, x, order, stored_shape, source, result, transposed)
    return PreparedResize(plan, flipped, order, stored_shape, result, loops)


def _check(shape: Shape, needed: Shape, dtype: np.dtype, transposed: bool) -> None:
    if shape != needed:
        role = "gradient" if transposed else "input"
        raise ResizeError(f"The {role} has shape {list(shape)}, but this resize needs {list(needed)}.")
    if transposed and dtype.kind in "biu":
        raise ResizeError(f"A gradient holds floats, not {dtype}; convert it to float32.")


def _scheduled(
    plan: Plan,
    x: np.ndarray,
    order: tuple[int, ...] | None,
    stored_shape: Shape,
    source: np.dtype,
    target: np.dtype,
    transposed: bool,
) -> _Loops:
    stored = order or tuple(range(x.ndim))
    pieces: list[tuple[Sweep, ...]] = []
    filled: list[tuple[int, np.ndarray]] = []
    for tables in _pieces(plan, transposed) if x.size else ():
        from .loops import schedule

        source, target = schedule.loop_type(source), schedule.loop_type(target)
        by_position = {stored.index(axis): taps for axis, taps in tables.items()}
        for axis, taps in tables.items():
            if taps.outside is not None:
                filled.append((axis, len(pieces) * _PIECE + np.flatnonzero(taps.outside)))
        pieces.append(schedule.schedule(plan, [x.shape[axis] for axis in stored], by_position, source, target))
    sweeps: tuple[Sweep | Pieces, ...] = pieces[0] if pieces else ()
    span = 0
    if len(pieces) > 1:
        signals = math.prod(stored_shape[: min(by_position)])
        sweeps = (schedule.Pieces(tuple(sweep for (sweep,) in pieces), signals),)
    elif pieces and not (order or x.flags.c_contiguous or plan.premultiplies_alpha) and x.dtype == source:
        first, span = pieces[0][0].over_gaps(x) or (pieces[0][0], 0)
        sweeps = first, *sweeps[1:]
    return _Loops(source, target, sweeps, span, tuple(filled))
