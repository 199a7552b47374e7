"""Trying slips on a span, one at a time and then two together, until it gives the other side's values."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from compare_tensors.causes.ports import attention, layers
from compare_tensors.causes.ports.fitting import fit
from compare_tensors.causes.ports.span import Proposal, Span
from compare_tensors.causes.verification import is_verified
from compare_tensors.core.wording import listed
from compare_tensors.match.index import is_uniform
from compare_tensors.noise.distance import NO_MATCH, Miss
from compare_tensors.noise.ports import row_miss
from compare_tensors.replay.tape import REFUSALS, Change
from compare_tensors.results.ports import Slip, Slipped

Proposer = Callable[[Span], Iterator[Proposal]]

SPECIFIC: dict[Proposer, tuple[Slip, ...]] = {
    attention.rotary: (Slip.ROTARY_LAYOUT, Slip.ROTARY_BASE, Slip.ROTARY_OFFSET),
    attention.head_groups: (Slip.HEAD_GROUPS,),
    attention.scale: (Slip.ATTENTION_SCALE,),
    attention.mask: (Slip.MASK,),
    layers.epsilon: (Slip.EPSILON,),
    layers.gain: (Slip.GAIN,),
    layers.norm: (Slip.NORM,),
    layers.activation: (Slip.ACTIVATION, Slip.SWAP),
    layers.pooling: (Slip.POOLING,),
    layers.weight_layout: (Slip.WEIGHT_LAYOUT,),
    layers.bias: (Slip.BIAS,),
}
# These would also fit many of the slips above, and say less.
GENERAL: dict[Proposer, tuple[Slip, ...]] = {
    layers.left_out: (Slip.LEFT_OUT,),
    layers.their_weight: (Slip.WEIGHT,),
    layers.constant: (Slip.CONSTANT,),
}
MOST_ALONE = 12  # places at which one slip is tried alone; where there are more, it is tried only by line
MOST_WORK = 150_000  # values computed in one search: fifty runs of a thirty-layer model
FIRSTS_TRIED = 3  # of the slips that help without sufficing, how many get a second
HELPS = 0.98  # of the error, at most, is left by those


class Trial(NamedTuple):
    proposals: Sequence[Proposal]  # one slip, at these places
    number: float
    changes: Sequence[Change]
    miss: Miss


@dataclass(frozen=True)
class Explanation:
    findings: tuple[Slipped, ...]
    place: int  # the value at which the first slip is made
    changes: Sequence[Change]

    @property
    def is_single(self) -> bool:
        return all(finding.is_rival for finding in self.findings[1:])


@dataclass
class Search:
    span: Span
    wanted: np.ndarray
    bounds: Callable[[Sequence[Change]], Iterator[Miss]]  # on the noise of the span, so changed
    _work: int = 0
    _failed: list[Trial] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.before = row_miss(self.span.replayer.array(self.span.values[-1]), self.wanted)

    def explain(self, known: Sequence[Slipped] = ()) -> Explanation | None:
        """`known` slips, found in an earlier layer, are tried first."""
        if is_uniform(self.wanted):  # such as all NaN, which too many changes give
            return None
        if known and (again := self.again(known)):
            return again
        specific = self._bundles(SPECIFIC)
        if found := self._singles(specific) or self._singles(self._bundles(GENERAL)):
            return self._explanation(found, are_rivals=True)
        helping = sorted(
            (
                each
                for each in self._failed
                if each.miss.l2 < HELPS * self.before.l2 and each.proposals[0].slip is not Slip.CONSTANT
            ),
            key=lambda t: t.miss.l2,
        )
        for first in helping[:FIRSTS_TRIED]:
            others = [bundles for bundles in specific if bundles[0][0].slip != first.proposals[0].slip]
            if both := self._with_second(first, others):
                return self._explanation(both, are_rivals=False)
        return None

    def again(self, known: Sequence[Slipped]) -> Explanation | None:
        """Whether the same slips, with the same numbers, explain this span too."""
        for trials in repeated(self.span, known):
            changes = changes_of(trials)
            after = row_miss(self._result(changes), self.wanted)
            if self._is_proof(changes, after, fitted=0):
                return self._explanation([each._replace(miss=after) for each in trials], are_rivals=False)
        return None

    def _bundles(self, proposers: dict[Proposer, tuple[Slip, ...]]) -> list[list[list[Proposal]]]:
        return [_places(self.span, alike) for alike in _proposals(self.span, list(proposers))]

    def _singles(self, kinds: Sequence[list[list[Proposal]]]) -> list[Trial]:
        """Of each kind, the fewest places that do."""
        found: list[Trial] = []
        for bundles in kinds:
            fewest = None
            for bundle in bundles:
                if fewest is not None and len(bundle) > fewest:
                    break
                trial = self._tried(bundle)
                if self._is_proof(trial.changes, trial.miss, fitted=bool(bundle[0].usual)):
                    found.append(trial)
                    fewest = len(bundle)
                else:
                    self._failed.append(trial)
        return sorted(found, key=lambda trial: trial.miss.l2)

    def _with_second(self, first: Trial, kinds: Sequence[list[list[Proposal]]]) -> list[Trial]:
        """A number that was fitted beside another fault is off, so it is fitted again."""
        seconds = [self._tried(bundle, first) for bundles in kinds for bundle in bundles]
        for second in sorted(seconds, key=lambda trial: trial.miss.l2)[:1]:
            first = self._tried(first.proposals, second)
            second = self._tried(second.proposals, first)
            fitted = sum(bool(each.proposals[0].usual) for each in (first, second))
            if self._is_proof(changes_of([first, second]), second.miss, fitted):
                return [first._replace(miss=second.miss), second]
        return []

    def _tried(self, bundle: Sequence[Proposal], beside: Trial | None = None) -> Trial:
        def compute(number: float) -> np.ndarray | None:
            return self._result(changes_of([*([beside] if beside else []), _trial(bundle, number)]))

        usual = bundle[0].usual
        best = fit(compute, self.wanted, usual or (0.0,), bool(usual) and bundle[0].slip is not Slip.ROTARY_OFFSET)
        return _trial(bundle, best.number)._replace(miss=best.miss)

    def _result(self, changes: Sequence[Change]) -> np.ndarray | None:
        self._work += len(self.span.values)
        return None if self._work > MOST_WORK else self.span.replayer.result(self.span.values, changes)

    def _is_proof(self, changes: Sequence[Change], after: Miss, fitted: int) -> bool:
        return is_verified(self.wanted, self.before, after, self.bounds(changes), fitted=fitted)

    def _explanation(self, trials: Sequence[Trial], are_rivals: bool) -> Explanation:
        findings: list[Slipped] = []
        for trial in trials:
            first = trial.proposals[0]
            finding = Slipped(
                slip=first.slip,
                expected=first.expected,
                found=trial.number if first.usual else first.found,
                subject=listed(
                    list(dict.fromkeys(each.subject for each in trial.proposals if each.subject)), width=200
                ),
                before=self.before.l2,
                after=trial.miss.l2,
            )
            findings.append(replace(finding, is_rival=are_rivals and bool(findings)))
        return Explanation(
            tuple(findings), trials[0].proposals[0].value, changes_of(trials[:1] if are_rivals else trials)
        )


def repeated(span: Span, known: Sequence[Slipped]) -> Iterator[list[Trial]]:
    """The ways to make the same slips in another span."""
    ways = []
    for finding in (each for each in known if not each.is_rival):
        proposers = [proposer for proposer, slips in (SPECIFIC | GENERAL).items() if finding.slip in slips]
        number, found = (0.0, finding.found) if isinstance(finding.found, str) else (finding.found, "")
        alike = [
            each for each in _proposals(span, proposers) if each[0].kind == (finding.slip, finding.expected, found)
        ]
        ways.append([_trial(bundle, number) for each in alike for bundle in reversed(_places(span, each))])
    yield from map(list, itertools.islice(itertools.product(*ways), MOST_ALONE))


def changes_of(trials: Sequence[Trial]) -> list[Change]:
    """Where two change one value, that which replaces it comes before that which builds on it."""
    return sorted((change for trial in trials for change in trial.changes), key=lambda each: each.target in each.needs)


def _trial(bundle: Sequence[Proposal], number: float) -> Trial:
    return Trial(bundle, number, [change for each in bundle for change in each.changes(number)], NO_MATCH)


def _proposals(span: Span, proposers: Sequence[Proposer]) -> list[list[Proposal]]:
    """By kind."""
    kinds = defaultdict(list)
    for proposer in proposers:
        with suppress(*REFUSALS):  # it met steps that only look like those that it knows
            for proposal in proposer(span):
                kinds[proposal.kind].append(proposal)
    return list(kinds.values())


def _places(span: Span, alike: Sequence[Proposal]) -> list[list[Proposal]]:
    """A slip may be made in one place, wherever one line runs, or everywhere. The fewest places come first."""
    by_line = defaultdict(list)
    for proposal in alike:
        step = span.tape[proposal.value].step
        assert step is not None
        by_line[step.source.file, step.source.line, step.source.module.rpartition(".")[2]].append(proposal)
    alone = [[proposal] for proposal in alike] if len(alike) <= MOST_ALONE else []
    bundles = {tuple(map(id, bundle)): bundle for bundle in (*alone, *by_line.values(), list(alike))}
    return sorted(bundles.values(), key=len)
