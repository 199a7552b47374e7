"""Choose the types that a resize is summed in, and cut its axes into sweeps."""

import math
from dataclasses import dataclass

import numpy as np

from ..plan import Plan, type_name
from ..taps import Taps
from . import machine
from .blending import sparse
from .elements import Element
from .sweep import Sweep, Types, plan_sweep

_REORDERED = ("any_order", "approximate")
_MOST_JOINT_TAPS = 24
"""Axes go down together, which saves an intermediate, while the product of their tap counts stays within this."""


@dataclass(frozen=True, eq=False)
class Pieces:
    """Sweeps over one source, each of which makes the next stretch of every row of the target."""

    sweeps: tuple[Sweep, ...]
    rows: int

    @property
    def target_bytes(self) -> int:
        return sum(sweep.target_bytes for sweep in self.sweeps)

    @property
    def table_bytes(self) -> int:
        return sum(sweep.table_bytes for sweep in self.sweeps)

    def run(self, source: np.ndarray, target: np.ndarray) -> None:
        rest = target.reshape(self.rows, -1)
        for sweep in self.sweeps:
            stretch, rest = rest[:, : sweep.target_bytes // self.rows], rest[:, sweep.target_bytes // self.rows :]
            made = stretch if self.rows == 1 else np.empty(stretch.shape, np.uint8)
            sweep.run(source, made.ravel())
            if self.rows > 1:
                stretch[:] = made


def loop_type(dtype: np.dtype) -> np.dtype:
    """The type that the loops read or write in place of this one."""
    return np.dtype(np.float32) if dtype == np.float16 and not machine.CONVERTS_FLOAT16 else dtype


def _fits_int16(tables: list[Taps]) -> bool:
    """Whether the errors of such short sums stay small, and no overshoot takes them past twice a byte's range."""
    if len(tables) > 2 or any(taps.width > 4 for taps in tables):
        return False
    return math.prod(taps.gain for taps in tables) < 1.95


def _types(plan: Plan, source: np.dtype, target: np.dtype, tables: list[Taps]) -> Types:
    if source == target and all(taps.selects for taps in tables):
        bits = Element(f"uint{8 * source.itemsize}")
        return Types(bits, bits, bits, bits)
    read = Element("uint8" if source.kind == "b" else type_name(source))
    if target.kind not in "iu":
        work = Element("float64" if 8 in (source.itemsize, target.itemsize) else "float32")
        return Types(read, work, work, Element(type_name(target)))
    written = Element(type_name(target), plan.rounding)
    if plan.summation == "rounded_passes":
        is_fixed_point = source.itemsize == 1 and all(along.convention.fixed_point for along in plan.axes)
        return Types(read, Element("int32") if is_fixed_point else Element("float64", "unfused"), written, written)
    if plan.summation == "approximate" and source == target == np.uint8 and machine.HAS_AVX2 and _fits_int16(tables):
        work = Element("int16")
    elif plan.summation in _REORDERED:
        work = Element("float64" if source.itemsize > 2 else "float32")
    else:
        work = Element("float32" if plan.summation == "joint" else "float64", "unfused")
    return Types(read, work, Element(work.name), written)


def _copied(length: int) -> Taps:
    return Taps(length, np.arange(length), np.ones((length, 1)))


def _grouped(plan: Plan, types: Types, tables: dict[int, Taps], shape: list[int]) -> list[list[int]]:
    """The axes of each sweep, in the order that they are to be summed."""
    axes = list(tables)
    if not types.target.is_float and plan.summation in ("in_order", "rounded_passes"):
        return [axes[start : start + 2] for start in range(0, len(axes), 2)]
    if plan.summation == "joint":
        return [sorted(axes)]
    groups: list[list[int]] = []
    for axis in sorted(axes, reverse=True):
        joined = [axis, *groups[-1]] if groups else []
        taps = math.prod(tables[a].width for a in joined[:-1])
        rows = math.prod(shape[axis : joined[-1]]) if joined else 0
        if len(joined) == 2 or (joined and taps <= _MOST_JOINT_TAPS and rows < 2**31):
            groups[-1] = joined
        else:
            groups.append([axis])
    return sorted(groups, key=lambda group: math.prod(tables[a].out_length / shape[a] for a in group))


def _sweep(plan: Plan, shape: list[int], tables: dict[int, Taps], types: Types) -> Sweep:
    first, last = min(tables), max(tables)
    planes, channels = math.prod(shape[:first]), math.prod(shape[last + 1 :])
    axes = tuple(tables.get(axis) or _copied(shape[axis]) for axis in range(first, last + 1))
    work = types.work
    if plan.summation == "joint" and types.work.is_float:
        return plan_sweep(planes, sparse(axes, work, as_corners=True), None, channels, types)
    registers = channels * work.size // machine.REGISTER_BYTES
    has_few_taps = plan.summation in _REORDERED and math.prod(taps.width for taps in axes) <= 4
    shares_rows = any(taps.out_length * taps.width > taps.in_length for taps in axes[:-1])
    if registers >= 2 and (first == last or (has_few_taps and (registers >= 8 or not shares_rows))):
        # Pixels are wide enough to be rows.
        return plan_sweep(planes, sparse(axes, work), None, channels, types)
    order = None
    if plan.summation not in _REORDERED:
        order = "across_first" if next(iter(tables)) == last else "down_first"
    return plan_sweep(planes, sparse(axes[:-1], work), axes[-1], channels, types, order)


def schedule(
    plan: Plan, shape: list[int], tables: dict[int, Taps], source: np.dtype, target: np.dtype
) -> tuple[Sweep, ...]:
    """The sweeps that apply `tables`, by axis, to a C-ordered array. `plan` says only how they are summed."""
    types = _types(plan, source, target, list(tables.values()))
    groups = _grouped(plan, types, tables, shape)
    shape, sweeps = list(shape), []
    for group in groups:
        read = types.source if group is groups[0] else types.between
        written = types.target if group is groups[-1] else types.between
        these = {axis: tables[axis] for axis in group}
        sweeps.append(_sweep(plan, shape, these, Types(read, types.work, types.between, written)))
        for axis in group:
            shape[axis] = tables[axis].out_length
    return tuple(sweeps)
