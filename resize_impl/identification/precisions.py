"""One plan in each of the precisions that runtimes use."""

from collections.abc import Callable, Iterator

import numpy as np

from ..coordinates import Arithmetic
from ..frameworks.onnx import runtime_tie_margin
from ..geometry import Geometry, f32
from ..plan import AxisPlan, Plan
from .tolerances import COORDINATE_SHARE, FLOAT64_SLACK, LONGEST_EXACT_AXIS, is_near_tie


def in_each_precision(plan: Plan) -> Iterator[tuple[Plan, bool]]:
    """Each variant, and whether it may break nearest's ties otherwise than exact arithmetic does."""
    if any(along.convention.kernel == "nearest" for along in plan.axes):
        for variant, moves_ties in _for_nearest(plan):
            # Some precisions suit one grid alone, and would quietly put that grid in the place of any other.
            if all(a is b or _same_coordinates(a, b) for a, b in zip(variant.axes, plan.axes, strict=True)):
                yield variant, moves_ties
        return
    yield plan, False
    if any(a.geometry.in_length > LONGEST_EXACT_AXIS and a.convention.kernel != "adaptive" for a in plan.axes):
        yield _worked(plan, "fused", _float32_step), False
        yield _worked(plan, "float32", _float32_step), False
        yield _worked(plan, "float32"), False


def _for_nearest(plan: Plan) -> Iterator[tuple[Plan, bool]]:
    yield _worked(plan, "float64", tie_margin=FLOAT64_SLACK), False
    if any(is_near_tie(along.coordinates()).any() for along in plan.axes):
        yield plan, True
        yield _worked(plan, "float32", tie_margin=runtime_tie_margin(plan.axes[0].convention.nearest)), True
        yield _worked(plan, "fused", _float32_step), True
        yield _worked(plan, "float32", _float32_step), True
        yield _worked(plan, "float64", lambda geometry: geometry.step), True
        yield _worked(plan, "running_sum", lambda geometry: geometry.step), True
        yield _worked(plan, "float32", lambda g: f32(g.in_length * f32(1 / g.out_length))), True


def _worked(
    plan: Plan, arithmetic: Arithmetic, step: Callable[[Geometry], float] | None = None, **fields: float
) -> Plan:
    """In that arithmetic. Given `step`, coordinates are multiplied by it, and not divided by the scale."""
    if step:
        plan = plan.edited(lambda along: along.with_step(step(along.geometry)))
    return plan.edited(lambda along: along.with_convention(arithmetic=arithmetic, **fields))


def _float32_step(geometry: Geometry) -> float:
    return f32(geometry.step)


def _same_coordinates(one: AxisPlan, other: AxisPlan) -> bool:
    return bool(np.abs(one.coordinates() - other.coordinates()).max() <= COORDINATE_SHARE * one.geometry.in_length)
