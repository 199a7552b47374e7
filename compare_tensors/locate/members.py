"""The work on one paired member of two sets: the same here and on a cluster's workers."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from compare_tensors.core import blocks, progress
from compare_tensors.core.errors import ReadError
from compare_tensors.core.forking import map_forked
from compare_tensors.core.tensor import Pair, TensorSet
from compare_tensors.locate.baseline import Baseline
from compare_tensors.locate.single import explain, judged, prepared
from compare_tensors.match.names import Names
from compare_tensors.options import Options
from compare_tensors.results import TensorResult, Unchecked

WORTH_A_PROCESS = 200  # members
PROBES = 32

Outcome = TensorResult | Unchecked
Worker = Callable[[Sequence[Names], bool], list[Outcome]]


@dataclass(frozen=True)
class Members:
    reference: TensorSet
    candidate: TensorSet
    options: Options
    baseline: Baseline | None

    @classmethod
    def of(cls, reference: TensorSet, candidate: TensorSet, options: Options) -> "Members":
        return cls(reference, candidate, options, None if options.baseline is None else Baseline(options, reference))

    def pair(self, names: Names) -> Pair:
        return prepared(self.reference[names[0]], self.candidate[names[1]], self.options)

    def outcome(self, names: Names, explained: bool) -> Outcome:
        """It holds no values, so that a set of any size fits in memory and a result can travel."""
        try:
            sides = self.reference[names[0]], self.candidate[names[1]]
            baseline = self.baseline.pair(names, *sides) if self.baseline else None
            result = judged(prepared(*sides, self.options), self.options, names[0], baseline)
            if self.baseline and baseline is None:
                result = replace(result, notes=(*result.notes, "The baseline lacks it, so it was judged without one."))
            result = explain(result, self.options) if explained else result
        except ReadError as error:
            return Unchecked(names[0], str(error))
        return replace(result, reopen=None, name_candidate=None if names[0] == names[1] else names[1])

    def outcomes(self, pairs: Sequence[Names], explained: bool) -> list[Outcome]:
        """Large members are shared among threads. Many small ones hold the interpreter's lock, and need processes."""
        work = partial(self.outcome, explained=explained)
        done: dict[Names, Outcome] = {}
        with progress.track("Explaining" if explained else "Comparing", len(pairs)) as advance:
            processes = len(pairs) // WORTH_A_PROCESS
            for names in pairs[:: len(pairs) // PROBES] if processes > 1 else ():
                done[names] = work(names)
                advance(1)
                if not _is_small(done[names]):
                    processes = 1
                    break
            rest = [names for names in pairs if names not in done]
            with closing(map_forked(work, rest, processes)) as outcomes:
                for names, outcome in zip(rest, outcomes, strict=True):
                    done[names] = outcome
                    advance(1)
        return [done[names] for names in pairs]

    def reopenable(self, result: TensorResult) -> TensorResult:
        return replace(result, reopen=partial(self.pair, names_of(result)))


def _is_small(outcome: Outcome) -> bool:
    return isinstance(outcome, Unchecked) or math.prod(outcome.shape_reference) <= blocks.BUDGET


def names_of(result: TensorResult) -> Names:
    return result.name, result.name if result.name_candidate is None else result.name_candidate
