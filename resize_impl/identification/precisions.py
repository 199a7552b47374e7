"""One plan in each of the precisions that runtimes use."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan
from .hypotheses import Change, setting, stepping


def arithmetics(plan: Plan) -> Iterator[tuple[bool, Plan]]:
    """The plan in the precisions that runtimes use, and whether that leaves it the same resize. Ties decide nearest."""
    for same_resize, variant in _precisions(plan):
        # Some precisions suit one grid alone, and would quietly put that grid in the place of any other.
        pairs = zip(variant.axes, plan.axes, strict=True)
        if all(a is b or _same_coordinates(a, b) for a, b in pairs):
            yield same_resize, variant


def _same_coordinates(one: AxisPlan, other: AxisPlan) -> bool:
    return bool(np.abs(one.coordinates() - other.coordinates()).max() <= 1e-6 * one.geometry.in_length)


def _precisions(plan: Plan) -> Iterator[tuple[bool, Plan]]:
    def worked(arithmetic: str, step: Callable[[Geometry], float] | None, **fields: Any) -> Plan:
        edit = setting(arithmetic=arithmetic, **fields)
        return Change(lambda along: edit(stepping(along, step(along.geometry)) if step else along)).of(plan)

    def single(geometry: Geometry) -> float:
        return f32(geometry.step)

    if not any(along.convention.kernel == "nearest" for along in plan.axes):
        yield True, plan
        if any(along.geometry.in_length > 256 and along.convention.kernel != "adaptive" for along in plan.axes):
            yield from (
                (True, worked("fused", single)),
                (True, worked("float32", single)),
                (True, worked("float32", None)),
            )
        return
    yield True, worked("float64", None, tie_margin=1e-9)
    distances = (np.abs(2 * source - np.rint(2 * source)) for source in (along.coordinates() for along in plan.axes))
    if any((distance < 1e-3).any() for distance in distances):
        yield False, plan
        yield False, worked("float32", None, tie_margin=1e-6 * plan.axes[0].convention.nearest.startswith("round"))
        yield from ((False, worked(arithmetic, single)) for arithmetic in ("fused", "float32"))
        yield from ((False, worked(arithmetic, lambda g: g.step)) for arithmetic in ("float64", "running_sum"))
        yield False, worked("float32", lambda g: f32(g.in_length * f32(1 / g.out_length)))
