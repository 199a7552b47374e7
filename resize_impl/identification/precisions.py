"""One plan in each of the precisions that runtimes use."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan
from .hypotheses import Change, setting, stepping


def arithmetics(plan: Plan) -> Iterator[tuple[bool, Plan]]:
    """The plan in the precisions that runtimes use, and whether that leaves it the same resize. Ties decide nearest."""
    if not any(along.convention.kernel == "nearest" for along in plan.axes):
        yield True, plan
        if any(along.geometry.in_length > 256 and along.convention.kernel != "adaptive" for along in plan.axes):
            variants = ("fused", _single), ("float32", _single), ("float32", None)
            yield from ((True, _worked(plan, arithmetic, step)) for arithmetic, step in variants)
        return
    for same_resize, variant in _for_nearest(plan):
        # Some precisions suit one grid alone, and would quietly put that grid in the place of any other.
        if all(a is b or _same_coordinates(a, b) for a, b in zip(variant.axes, plan.axes, strict=True)):
            yield same_resize, variant


def _same_coordinates(one: AxisPlan, other: AxisPlan) -> bool:
    return bool(np.abs(one.coordinates() - other.coordinates()).max() <= 1e-6 * one.geometry.in_length)


def _worked(plan: Plan, arithmetic: str, step: Callable[[Geometry], float] | None, **fields: Any) -> Plan:
    edit = setting(arithmetic=arithmetic, **fields)
    return Change(lambda along: edit(stepping(along, step(along.geometry)) if step else along)).of(plan)


def _single(geometry: Geometry) -> float:
    return f32(geometry.step)


def _for_nearest(plan: Plan) -> Iterator[tuple[bool, Plan]]:
    worked = partial(_worked, plan)
    yield True, worked("float64", None, tie_margin=1e-9)
    distances = (np.abs(2 * source - np.rint(2 * source)) for source in (along.coordinates() for along in plan.axes))
    if any((distance < 1e-3).any() for distance in distances):
        yield False, plan
        yield False, worked("float32", None, tie_margin=1e-6 * plan.axes[0].convention.nearest.startswith("round"))
        yield from ((False, worked(arithmetic, _single)) for arithmetic in ("fused", "float32"))
        yield from ((False, worked(arithmetic, lambda g: g.step)) for arithmetic in ("float64", "running_sum"))
        yield False, worked("float32", lambda g: f32(g.in_length * f32(1 / g.out_length)))
