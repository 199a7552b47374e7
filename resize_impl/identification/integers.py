"""How a plan's sums became the integers of an output, and whether that is as stated."""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from ..engine import apply
from ..plan import Plan, Rounding
from .causes import Departure, SumsRounded
from .hypotheses import LESS_LIKELY
from .tolerances import rounded
from .verification import Verifier


@dataclass(frozen=True)
class ExtraDepartures:
    """The departures that a plan's arithmetic adds to a hypothesis, and what they add to its cost."""

    departures: tuple[Departure, ...] = ()
    cost: float = 0.0


def integer_rounding(expected: Rounding, plan: Plan, verifier: Verifier, *, alone: bool) -> ExtraDepartures | None:
    """None if no rounding gives the output. `alone`: nothing else departs, so even a tie is worth naming."""
    pair = verifier.pair
    x, y, slack = pair.x, pair.y, pair.limits.tie_slack

    def by_rule(rule: Rounding) -> ExtraDepartures:
        return ExtraDepartures() if rule == expected else ExtraDepartures((SumsRounded(rule, expected),), 1.0)

    if verifier.admits(plan, levels=1):
        sums = apply(replace(plan, summation="in_order"), x.astype(np.float64))
        rules = list(dict.fromkeys([expected, *get_args(Rounding)]))
        for rule in rules:
            if verifier.confirm(rounded(sums, rule, y.dtype)) is not None:
                return by_rule(rule)
        for rule in rules:
            closest = y.clip(rounded(sums - slack, rule, y.dtype), rounded(sums + slack, rule, y.dtype))
            if verifier.confirm(closest) is not None:
                is_named = alone and rule == expected
                return ExtraDepartures((SumsRounded("other_ties", expected),), 1.0) if is_named else by_rule(rule)
        if pair.limits.has_levels and verifier.confirm(rounded(sums, "half_up", y.dtype), levels=1) is not None:
            return ExtraDepartures((SumsRounded("fixed_point", expected),), 1 + LESS_LIKELY)
    if pair.limits.has_levels and x.dtype == y.dtype and len(plan.axes) > 1:
        for axes in (plan.axes[::-1], plan.axes):
            passes = replace(plan, axes=axes, rounding="half_up", summation="rounded_passes")
            if verifier.verify(passes, levels=1) is not None:
                return ExtraDepartures((SumsRounded("each_pass", expected),), 1 + LESS_LIKELY)
    return None
