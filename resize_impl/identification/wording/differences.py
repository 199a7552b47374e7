"""Why the closest call of another framework gives other values: the first difference that shows."""

import numpy as np

from ...kernels import BY_CELLS
from ...plan import AxisPlan, Plan
from ...taps import plan_taps
from ..sampling import effect_of
from ..tolerances import CLEAR_SHIFT, NEGLIGIBLE_SHIFT, is_near_tie
from .plans import describe, kernel_text, line_text

_BORDERS = {"clamp": "repeats the edge pixels", "renormalise": "drops the taps outside and rescales the rest"}


def difference(source: str, plan: Plan, target: str, closest: Plan, dtype: np.dtype) -> str:
    apart = [float(np.abs(a - b).max()) for a, b in zip(effect_of(plan), effect_of(closest), strict=True)]
    weights_agree = max(apart) <= NEGLIGIBLE_SHIFT
    in_full = f"{source} uses {describe(plan)}; the closest in {target} is {describe(closest)}"
    imprecise = (
        f"the convention is the same, but {source} and {target} compute coordinates or weights at other precisions"
    )
    if weights_agree and (dtype.kind in "iu" or plan.dtype != closest.dtype):
        return f"the weights agree, but {source} and {target} round the sums to integers differently"
    leading = plan.leading_axis, closest.leading_axis
    if len({kernel_text(along.convention) for along in leading if along}) > 1:
        return in_full
    if plan.widens != closest.widens:
        widening, other = (source, target) if plan.widens else (target, source)
        return f"{widening} antialiases, and {other} does not"
    resampled = plan.by_axis | closest.by_axis
    axis = max(range(len(apart)), key=lambda axis: (apart[axis] > NEGLIGIBLE_SHIFT, axis in resampled, axis))
    ours, theirs = plan.by_axis.get(axis), closest.by_axis.get(axis)
    if ours is None or theirs is None:
        if weights_agree:
            return imprecise
        copier, other = (source, target) if ours is None else (target, source)
        return f"{copier} copies axis {axis}, whose length does not change, while {other} resamples it"
    if other_samples := _other_samples(source, ours, target, theirs):
        return other_samples
    if ours.convention.border != theirs.convention.border and not weights_agree:
        return f"{source} {_BORDERS[ours.convention.border]}, while {target} {_BORDERS[theirs.convention.border]}"
    return in_full if max(apart) > CLEAR_SHIFT else imprecise


def _other_samples(source: str, ours: AxisPlan, target: str, theirs: AxisPlan) -> str:
    """Empty if the two sample the same places."""
    coordinates = ours.coordinates()
    if ours.convention.kernel == "nearest":
        differs = plan_taps(ours).first != plan_taps(theirs).first
        if differs.any() and is_near_tie(coordinates[differs]).all():
            count = f"{differs.sum()} of {len(differs)} outputs of axis {ours.axis}"
            return f"ties in nearest fall differently: {count} take a neighbour"
    if ours.convention.kernel in BY_CELLS or np.abs(coordinates - theirs.coordinates()).max() <= NEGLIGIBLE_SHIFT:
        return ""
    our_line, their_line = line_text(*ours.line()), line_text(*theirs.line())
    return f"on axis {ours.axis}, {source} samples at {our_line} and {target} at {their_line}"
