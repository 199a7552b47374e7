"""How a plan's sums became the integers of an output, and whether that is as stated."""

from dataclasses import replace

import numpy as np

from ..engine import apply
from ..plan import Plan
from .evidence import largest_error
from .records import Finding
from .screen import Screen, rounded

_ROUNDINGS = {
    "half_even": "rounded to the nearest, ties to even",
    "half_up": "rounded half up",
    "truncate": "truncated",
}


def integer_rounding(expected: str, plan: Plan, screen: Screen, *, alone: bool) -> tuple[list[Finding], float] | None:
    """The findings and their cost; None if no rounding gives the output. `alone`: nothing else departs."""
    evidence = screen.evidence
    x, y = evidence.x, evidence.y

    def found(actual: str, cost: float) -> tuple[list[Finding], float]:
        summary = f"the sums are {_ROUNDINGS.get(actual, actual)}, should be {_ROUNDINGS[expected]}"
        return [Finding("rounding", True, summary, {"actual": actual, "expected": expected})], cost

    has_levels, slack = evidence.has_levels, evidence.tie_slack
    if screen.admits(plan, levels=1):
        sums = apply(replace(plan, summation="in_order"), x.astype(np.float64))
        rules = list(dict.fromkeys([expected, *_ROUNDINGS]))
        for rule in rules:
            if np.array_equal(rounded(sums, rule, y.dtype), y):
                return ([], 0.0) if rule == expected else found(rule, 1.0)
        for rule in rules:
            if ((rounded(sums - slack, rule, y.dtype) <= y) & (y <= rounded(sums + slack, rule, y.dtype))).all():
                if rule != expected:
                    return found(rule, 1.0)
                return found("rounded another way where they lie on a tie", 1.0) if alone else ([], 0.0)
        if has_levels and np.abs(rounded(sums, "half_up", y.dtype) - y).max() <= 1:
            return found("up to one level off, as in fixed-point arithmetic", 1.25)
    for axes in (plan.axes[::-1], plan.axes) if has_levels and x.dtype == y.dtype and len(plan.axes) > 1 else ():
        passes = replace(plan, axes=axes, rounding="half_up", summation="rounded_passes")
        if screen.admits(passes, levels=1) and largest_error(apply(passes, x), y, 1)[0] <= 1:
            return found("rounded and clipped after each axis", 1.25)
    return None
