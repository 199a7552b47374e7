"""Carry out a plan on an array, forwards or, for gradients, transposed."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from . import alpha
from .errors import ResizeError
from .memory import allocate, require_room
from .plan import Plan
from .taps import Taps, plan_taps

if TYPE_CHECKING:
    from .loops.sweep import Sweep

_PLANNING_BYTES = 64
"""For each position along a resized axis, at the least."""
_KEPT_PROGRAMS, _KEPT_BYTES = 256, 2**28


@dataclass(frozen=True, eq=False)
class Program:
    """A plan made ready for arrays of one type and one order in memory."""

    plan: Plan
    source: np.dtype
    order: tuple[int, ...] | None
    """The axes from the slowest in memory to the fastest, unless that is as they stand."""
    sweeps: tuple["Sweep", ...]
    stored_shape: tuple[int, ...]
    target: np.dtype
    result: np.dtype
    filled: tuple[tuple[int, np.ndarray], ...]
    """Axes, each with a mask of the outputs that take the fill value."""

    @property
    def table_bytes(self) -> int:
        return sum(table.nbytes for sweep in self.sweeps for table in sweep.tables)

    def run(self, x: np.ndarray) -> np.ndarray:
        if self.plan.premultiplies_alpha:
            x = alpha.premultiplied(x)
        if self.order:
            x = x.transpose(self.order)
        if self.sweeps:
            data = np.ascontiguousarray(x, self.source).ravel().view(np.uint8)
            for sweep in self.sweeps:
                source, data = data, allocate(sweep.target_bytes)
                sweep.run(source, data)
            y = np.ndarray(self.stored_shape, self.target, data)
        else:
            y = x.astype(self.target, order="C") if x.size else np.zeros(self.stored_shape, self.target)
        if self.order:
            y = y.transpose(sorted(range(y.ndim), key=self.order.__getitem__))
        if self.target is not self.result:
            y = y.astype(self.result)
        for axis, outside in self.filled:
            y[(slice(None),) * axis + (outside,)] = _fill_value(self.plan, self.result)
        return alpha.divided(y) if self.plan.premultiplies_alpha else y


def _fill_value(plan: Plan, dtype: np.dtype) -> float:
    if dtype.kind not in "iu":
        return plan.fill
    limits = np.iinfo(dtype)
    finite = float(np.nan_to_num(plan.fill))
    return min(max(int(finite) if plan.rounding == "truncate" else round(finite), limits.min), limits.max)


def _memory_order(x: np.ndarray) -> tuple[int, ...] | None:
    """The transposition that makes `x` contiguous, as for a channels-last tensor, if it needs one and has one."""
    if x.flags.c_contiguous:
        return None
    order = tuple(sorted(range(x.ndim), key=lambda axis: -x.strides[axis] if x.shape[axis] > 1 else -math.inf))
    return order if x.transpose(order).flags.c_contiguous else None


def _tables(plan: Plan, transposed: bool) -> dict[int, Taps]:
    longest = sum(max(along.geometry.out_length, along.geometry.in_length * transposed) for along in plan.axes)
    require_room(longest * _PLANNING_BYTES, f"Planning an output of shape {list(plan.output_shape)}")
    tables = {along.axis: plan_taps(along) for along in plan.axes}
    needed = {axis: taps for axis, taps in tables.items() if not taps.is_identity or plan.summation == "joint"}
    return {axis: taps.transposed() for axis, taps in needed.items()} if transposed else needed


def _program(plan: Plan, x: np.ndarray, transposed: bool) -> Program:
    in_shape, out_shape = (plan.output_shape, plan.input_shape) if transposed else (plan.input_shape, plan.output_shape)
    if x.shape != in_shape:
        role = "gradient" if transposed else "input"
        raise ResizeError(f"The {role} has shape {list(x.shape)}, but this resize needs {list(in_shape)}.")
    if transposed:
        plan = replace(plan, summation="any_order", premultiplies_alpha=False)
    source = x.dtype.newbyteorder("=")
    if transposed and source.kind in "biu":
        raise ResizeError(f"A gradient holds floats, not {source}; convert it to float32.")
    target = result = source if transposed or plan.dtype is None else np.dtype(plan.dtype)
    require_room(math.prod(out_shape) * result.itemsize, f"An output of shape {list(out_shape)}")
    tables = _tables(plan, transposed) if x.size else {}
    order = _memory_order(x)
    stored = order or tuple(range(x.ndim))
    sweeps: tuple[Sweep, ...] = ()
    if tables:
        from .loops import machine, schedule

        if not machine.CONVERTS_FLOAT16:
            source, target = (np.dtype(np.float32) if of == np.float16 else of for of in (source, target))
        by_position = {stored.index(axis): taps for axis, taps in tables.items()}
        sweeps = schedule.schedule(plan, [in_shape[axis] for axis in stored], by_position, source, target)
    filled = tuple((axis, taps.outside) for axis, taps in tables.items() if taps.outside is not None)
    return Program(plan, source, order, sweeps, tuple(out_shape[axis] for axis in stored), target, result, filled)


_programs: dict[Hashable, tuple[Program, int]] = {}


def run_cached(key: Hashable, make_plan: Callable[[], Plan], x: np.ndarray, transposed: bool) -> np.ndarray:
    """Run the plan that `key` stands for, making it and its tables only if they are not kept from before."""
    key = key, x.shape, x.strides, x.dtype, transposed
    try:
        kept = _programs.get(key)
        if kept is None:
            program = _program(make_plan(), x, transposed)
            kept = program, program.table_bytes
            if len(_programs) >= _KEPT_PROGRAMS or sum(size for _, size in _programs.copy().values()) > _KEPT_BYTES:
                _programs.clear()
            _programs[key] = kept
        return kept[0].run(x)
    except MemoryError:
        shape = make_plan().input_shape if transposed else make_plan().output_shape
        raise ResizeError(
            f"There is not enough memory for an output of shape {list(shape)}; ask for a smaller size."
        ) from None


def apply(plan: Plan, x: np.ndarray) -> np.ndarray:
    """Resize `x`, whose shape is the plan's input shape."""
    return run_cached(plan, lambda: plan, x, transposed=False)


def apply_transposed(plan: Plan, gradient: np.ndarray) -> np.ndarray:
    """The gradient with respect to the input, given the one with respect to the output."""
    return run_cached(plan, lambda: plan, gradient, transposed=True)
