"""Try calls: screen each on a few positions, replay the survivors in full, and group those that agree."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ..api import plan_call
from ..errors import ResizeError
from ..frameworks import FRAMEWORKS
from ..plan import Plan
from .catalogue import CallRequest, CandidateCall, candidates, rearranging_view
from .families import FamilyFilter
from .layouts import AxisView
from .pair import ResizePair
from .records import Match
from .sampling import effect_of
from .tolerances import BYTE_MAX
from .verification import Verifier
from .wording import notes
from .wording.plans import describe

_TRIED_REARRANGED = ("torch", "opencv", "pillow", "tensorflow", "tensorflow1")
_MOST_GROUPS = 6
_SMALL_OUTPUT = 4096
"""Up to this many values, a call that needs moved axes may agree by chance."""


@dataclass(frozen=True)
class _Replayed:
    candidate: CandidateCall
    max_abs: float
    convention: int


def _stands_for(candidate: CandidateCall, framework: str) -> bool:
    return candidate.framework == framework and not candidate.is_quirk


class CallSearch:
    """Collects the calls that reproduce one reading of the pair."""

    def __init__(self, pair: ResizePair) -> None:
        self.pair = pair
        self._verifier = Verifier(pair)
        self._replayed: list[_Replayed] = []
        self._effects: list[list[np.ndarray]] = []
        self._is_opaque = cache(lambda axis: np.moveaxis(pair.x, axis, 0)[-1].min() == BYTE_MAX)

    @property
    def found(self) -> bool:
        return bool(self._replayed)

    @property
    def settled(self) -> bool:
        """Whether a call was found that leaves no reason to look further."""
        plain = (each.candidate for each in self._replayed if not each.candidate.is_quirk)
        return any(not candidate.view.moves or self.pair.y.size > _SMALL_OUTPUT for candidate in plain)

    def run(self, request: CallRequest) -> None:
        x = self.pair.x
        families = FamilyFilter.for_request(self.pair, request)
        spatial = tuple(sorted({*self.pair.layout.spatial, *request.scales}))
        for framework in FRAMEWORKS:
            moved = rearranging_view(framework, x.shape, spatial) if framework in _TRIED_REARRANGED else None
            for view in filter(None, (AxisView.as_given(x.ndim), moved)):
                if view is moved and any(_stands_for(each.candidate, framework) for each in self._replayed):
                    break
                for candidate in candidates(framework, request, x.dtype, view, families.admits):
                    changes_type = self.pair.is_integer and candidate.plan.dtype is not None
                    if not changes_type and families.admits_plan(candidate.plan):
                        self._consider(candidate)

    def _consider(self, candidate: CandidateCall) -> None:
        pair, plan = self.pair, candidate.plan
        levels = candidate.levels_allowed if pair.limits.has_levels and pair.is_integer else 0
        alpha = candidate.alpha_axis
        if alpha is not None and self._is_opaque(alpha):
            alpha = None
        if not self._verifier.admits(plan, levels, alpha):
            return
        effect = effect_of(plan)
        convention = self._convention_with(effect)
        alike = [each for each in self._replayed if each.convention == convention]
        if convention >= _MOST_GROUPS or any(_stands_for(each.candidate, candidate.framework) for each in alike):
            return
        error = self._verifier.confirm(candidate.replay(pair.x), levels)
        if error is None:
            return
        if not alike:
            self._effects.append(effect)
        outdone = {id(each) for each in alike if each.candidate.framework == candidate.framework}
        self._replayed = [each for each in self._replayed if id(each) not in outdone]
        self._replayed.append(_Replayed(candidate, error, convention))

    def _convention_with(self, effect: list[np.ndarray]) -> int:
        """The number of the convention that has this effect; the next free one if none has."""
        limits = [self.pair.limits.weight_error(length) for length in self.pair.x.shape]
        for number, known in enumerate(self._effects):
            if all(np.abs(a - b).max() <= limit for a, b, limit in zip(effect, known, limits, strict=True)):
                return number
        return len(self._effects)

    def _inexact(self, each: _Replayed) -> bool:
        return self.pair.is_integer and each.max_abs > 0

    def _doubt(self, each: _Replayed) -> int:
        """Integers are likelier to come from OpenCV, one level off, than from the specification, which nobody runs."""
        return 2 if self.pair.is_integer and each.candidate.framework == "onnx" else self._inexact(each)

    def _ranked(self) -> list[_Replayed]:
        """Exact before nearly exact; then by the most familiar framework of each convention."""
        for_images = ("pillow", "opencv") if self.pair.x.dtype == np.uint8 else ("opencv", "pillow")
        familiarity = [*for_images, *FRAMEWORKS] if self.pair.layout.name in ("HW", "HWC") else [*FRAMEWORKS]
        least = {k: min(e.max_abs for e in self._replayed if e.convention == k) for k in range(len(self._effects))}
        close = self.pair.limits.as_good_as(min(least.values(), default=0))
        ordered = sorted(self._replayed, key=lambda each: familiarity.index(each.candidate.framework))
        first_seen = list(dict.fromkeys(each.convention for each in ordered))
        return sorted(
            ordered, key=lambda e: (least[e.convention] > close, first_seen.index(e.convention), self._doubt(e))
        )

    @property
    def best_plan(self) -> Plan:
        return self._ranked()[0].candidate.plan

    @property
    def conventions(self) -> int:
        """How many different conventions reproduce the output equally well."""
        ranked = self._ranked()
        return len({each.convention for each in ranked if self._inexact(each) == min(map(self._inexact, ranked))})

    def matches(self, *, rearranged: bool) -> tuple[Match, ...]:
        ranked = self._ranked()
        groups = list(dict.fromkeys(each.convention for each in ranked))
        return tuple(
            Match(
                each.candidate.framework,
                each.candidate.kwargs,
                each.max_abs,
                each.candidate.code(self.pair.source),
                groups.index(each.convention),
                describe(each.candidate.plan),
                notes.ONE_LEVEL if self._inexact(each) else "",
                each.candidate.view if self._is_only_moved(each.candidate) else None,
            )
            for each in ranked
            if self._replays_as_given(each.candidate) != rearranged
        )

    def _is_only_moved(self, candidate: CandidateCall) -> bool:
        return candidate.view.moves and not candidate.by_band and self.pair.source == "x"

    def _replays_as_given(self, candidate: CandidateCall) -> bool:
        """Integers give floats only in a framework that converts them itself."""
        given, shape = self.pair.widened_from, self.pair.x.shape
        if candidate.view.moves or candidate.by_band:
            return False
        if given is None or not candidate.plan.blends:
            return True
        try:
            return plan_call(candidate.framework, shape, given, **candidate.kwargs).dtype is not None
        except ResizeError:
            return False
