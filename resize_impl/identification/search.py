"""Try calls: screen each on a few positions, replay the survivors in full, and group those that agree."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ..api import plan_call
from ..errors import ResizeError
from ..frameworks import FRAMEWORKS
from ..plan import Plan
from .catalogue import Candidate, Request, candidates, rearranging_view
from .evidence import Evidence, largest_error
from .layouts import View
from .records import Match
from .screen import Screen, effect_of
from .sieve import Sieve
from .wording import blends, describe

_TRIED_REARRANGED = ("torch", "opencv", "pillow", "tensorflow", "tensorflow1")
_MOST_GROUPS = 6
_ONE_LEVEL = "Within one level: OpenCV's 8-bit arithmetic varies with its build."


@dataclass(frozen=True)
class _Replayed:
    candidate: Candidate
    max_abs: float
    convention: int


def levels_allowed(candidate: Candidate, dtype: np.dtype) -> int:
    return int(candidate.framework == "opencv" and dtype == np.uint8 and blends(candidate.plan))


def _stands_for(candidate: Candidate, framework: str) -> bool:
    return candidate.framework == framework and not candidate.is_quirk


class Search:
    """Collects the calls that reproduce one reading of the evidence."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.screen = Screen(evidence)
        self._replayed: list[_Replayed] = []
        self._effects: list[list[np.ndarray]] = []
        self._is_opaque = cache(lambda axis: np.moveaxis(evidence.x, axis, 0)[-1].min() == 255)

    @property
    def found(self) -> bool:
        return bool(self._replayed)

    @property
    def settled(self) -> bool:
        """Whether to stop. On small data a call that needs moved axes may agree by chance, so it does not count."""
        plain = (each.candidate for each in self._replayed if not each.candidate.is_quirk)
        return any(not candidate.view.moves or self.evidence.y.size > 4096 for candidate in plain)

    def run(self, request: Request) -> None:
        x, sieve = self.evidence.x, Sieve.for_request(self.evidence, request)
        spatial = tuple(sorted({*self.evidence.layout.spatial, *request.scales}))
        for framework in FRAMEWORKS:
            moved = rearranging_view(framework, x.shape, spatial) if framework in _TRIED_REARRANGED else None
            for view in filter(None, (View.as_given(x.ndim), moved)):
                if view is moved and any(_stands_for(each.candidate, framework) for each in self._replayed):
                    break
                for candidate in candidates(framework, request, x.dtype, view, sieve.admits):
                    changes_type = self.evidence.is_integer and candidate.plan.dtype is not None
                    if not changes_type and sieve.admits_plan(candidate.plan):
                        self._consider(candidate)

    def _consider(self, candidate: Candidate) -> None:
        evidence, plan = self.evidence, candidate.plan
        levels = levels_allowed(candidate, evidence.x.dtype) if evidence.has_levels and evidence.is_integer else 0
        alpha = candidate.alpha_axis
        if not self.screen.admits(plan, levels, None if alpha is None or self._is_opaque(alpha) else alpha):
            return
        effect = effect_of(plan)
        convention = next(
            (k for k, known in enumerate(self._effects) if self._agree(effect, known)), len(self._effects)
        )
        alike = [each for each in self._replayed if each.convention == convention]
        if convention >= _MOST_GROUPS or any(_stands_for(each.candidate, candidate.framework) for each in alike):
            return
        limit = evidence.tolerance or levels
        error, position = largest_error(candidate.replay(evidence.x), evidence.y, limit)
        if error > limit:
            self.screen.learn(position)
            return
        if not alike:
            self._effects.append(effect)
        outdone = {id(each) for each in alike if each.candidate.framework == candidate.framework}
        self._replayed = [each for each in self._replayed if id(each) not in outdone]
        self._replayed.append(_Replayed(candidate, error, convention))

    def _agree(self, effect: list[np.ndarray], other: list[np.ndarray]) -> bool:
        """Coordinates in float32 move weights by up to an ulp of the length; bytes hide a little more."""
        margin = 4e-3 if self.evidence.is_integer else 2e-4
        lengths = self.evidence.x.shape
        return all(np.abs(a - b).max() <= margin + 5e-7 * n for a, b, n in zip(effect, other, lengths, strict=True))

    def _inexact(self, each: _Replayed) -> bool:
        return self.evidence.is_integer and each.max_abs > 0

    def _doubt(self, each: _Replayed) -> int:
        """Integers are likelier to come from OpenCV, one level off, than from the specification, which nobody runs."""
        return 2 if self.evidence.is_integer and each.candidate.framework == "onnx" else self._inexact(each)

    def _ranked(self) -> list[_Replayed]:
        """Exact before nearly exact; then by the most familiar framework of each convention."""
        for_images = ("pillow", "opencv") if self.evidence.x.dtype == np.uint8 else ("opencv", "pillow")
        familiarity = [*for_images * (self.evidence.layout.name in ("HW", "HWC")), *FRAMEWORKS]
        least = {k: min(e.max_abs for e in self._replayed if e.convention == k) for k in range(len(self._effects))}
        close = 4 * min(least.values(), default=0) + self.evidence.tolerance / 50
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
                each.candidate.code(self.evidence.source),
                groups.index(each.convention),
                describe(each.candidate.plan),
                _ONE_LEVEL if self._inexact(each) else "",
                each.candidate.view if self._is_only_moved(each.candidate) else None,
            )
            for each in ranked
            if self._replays_as_given(each.candidate) != rearranged
        )

    def _is_only_moved(self, candidate: Candidate) -> bool:
        return candidate.view.moves and not candidate.by_band and self.evidence.source == "x"

    def _replays_as_given(self, candidate: Candidate) -> bool:
        """Integers give floats only in a framework that converts them itself."""
        given, shape = self.evidence.widened_from, self.evidence.x.shape
        if candidate.view.moves or candidate.by_band:
            return False
        if given is None or not blends(candidate.plan):
            return True
        try:
            return plan_call(candidate.framework, shape, given, **candidate.kwargs).dtype is not None
        except ResizeError:
            return False
