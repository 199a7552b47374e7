"""Looking for the edits that bring a span's error down to replay noise."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from compare_tensors.backends.runtime import is_float
from compare_tensors.causes.nodes import proof, rivals, variants
from compare_tensors.causes.nodes.fitting import Knob, fit, miss_with_gain
from compare_tensors.causes.nodes.rivals import Explanation
from compare_tensors.causes.verification import LEAST_GAIN
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import HALF_PRECISIONS, NO_MATCH, Miss, quiet
from compare_tensors.replay.edits import Edit, Hypothesis
from compare_tensors.replay.span import Span
from compare_tensors.results.findings import Cause

WORK = 1_500_000_000  # values computed in the search for one span's cause
WIDTHS = (3, 1)  # partial explanations followed up in looking for a second fault in one span, and for a third
RIVALS_WORK = WORK // 10  # spent on other explanations once one is found
SAME_NODES_WORK = WORK // 30  # and then on others at its own nodes
REFITS = 8
HELPFUL = 0.95  # of the error before, for a partial explanation to be followed up
CONVERGED = 0.9  # of the error before a round of refits, above which no more are made
NEEDLESS = 1.5  # times the error, up to which an edit can be left out
MOST_COMBINED = 12  # values of each attribute
PROPOSED = (
    Cause.OVERFLOW,
    Cause.ATTRIBUTE,
    Cause.WEIGHTS,
    Cause.OPERATOR,
    Cause.INPUTS,
    Cause.ROUNDING,
)
LIKELY_FIRST = ("Resize", "Pool", "Normalization", "Gelu", "Erf", "Softmax", "Space", "Pad", "Relu", "Sample")

T = TypeVar("T")


class Search:
    def __init__(
        self, span: Span, subtle: bool, excused: bool = False, refutes: Callable[[Hypothesis], bool] = lambda _: False
    ) -> None:
        """`subtle`: the error is slight. `excused`: the tolerance or noise allows it, so only a cause condemns it.

        `refutes` says whether tensors outside the span rule these edits out.
        """
        self.span, self.subtle, self.is_doubtful, self.refutes = span, subtle, subtle or excused, refutes
        self.limit = span.work + (WORK // 3 if self.is_doubtful else WORK)
        self._known: Hypothesis = ()
        self._knobs: dict[Edit, Knob] = {}  # of each fitted edit
        self._choices = cache(lambda node: list(variants.choices(span, node, subtle)))
        self.nodes = sorted(span.core, key=lambda node: not any(word in node.op_type for word in LIKELY_FIRST))

    def stated(self, edits: Hypothesis) -> Explanation | None:
        """Those of the other model's differences that matter, if together they reproduce it."""
        return self._accepted(edits, self._miss(edits)) if edits else None

    def first(self, hypotheses: Iterable[Hypothesis]) -> Explanation | None:
        return next(filter(None, map(self.stated, hypotheses)), None)

    def inferred(self, known: Hypothesis = ()) -> Explanation | None:
        """One change; failing that, more on top of those that helped most. `known` was verified elsewhere."""
        self._known = known
        starts = [Explanation(known, self._miss(known) if known else self.span.before)]
        for width in (*WIDTHS, 0):
            helpful: list[Explanation] = []
            settled: list[Explanation] = []
            for start in starts:
                for more in self._proposals(start.edits, start.after):
                    edits = start.edits + more
                    after = self._miss(edits)
                    if found := self._accepted(edits, after):
                        if len(self.nodes) == 1:
                            return self.singled_out([found])
                        settled.append(found)
                        self.limit = min(self.limit, self.span.work + RIVALS_WORK)
                    elif after.l2 < HELPFUL * start.after.l2 and not proof.settles(self.span, edits, after):
                        helpful.append(Explanation(edits, after))
            if settled:
                return self.singled_out(settled)
            # A fitted number can shrink any error, so the best choices are followed up beside the best fit.
            helpful.sort(key=lambda each: each.after.l2)
            chosen = [each for each in helpful if each.edits[-1].change.number is None]
            fits = [each for each in helpful if each.edits[-1].change.number is not None]
            starts = list(map(self._refitted, chosen[:width] + fits[:2]))
            if settled := [found for each in starts if (found := self._accepted(each.edits, each.after))]:
                return self.singled_out(settled)
            starts.sort(key=lambda each: each.after.l2)
        found = None if self.is_doubtful else self.first(self._combined())
        return found and self.singled_out([found])

    def singled_out(self, settled: Sequence[Explanation]) -> Explanation:
        """The likeliest of these and of all that does as well at the same nodes, with the others as its rivals."""
        found, first = list(settled), rivals.likeliest(settled)
        if self.subtle and len(self.nodes) > 1:  # later nodes can make a gross fault look slight
            wider = Search(self.span, False, True, self.refutes)
            wider.limit = self.span.work + RIVALS_WORK
            known = tuple(edit for edit in first.edits if edit in self._known)
            trials = (known + more for more in wider._proposals(known, NO_MATCH))
            found += filter(None, map(self.stated, trials))
        self.limit = self.span.work + SAME_NODES_WORK
        alike: dict[Hashable, list[Node]] = {}
        for node in dict.fromkeys(edit.node for edit in first.edits if not edit.stated):
            alike.setdefault(tuple(edit.change.kind for edit in first.edits if edit.node is node), []).append(node)
        for nodes in alike.values():
            rest = tuple(edit for edit in first.edits if edit.node not in nodes or edit.stated)
            for more in self._proposals(rest, self.span.before, nodes):
                if other := self._accepted(rest + more, self._miss(rest + more)):
                    found.append(other)
        return self._with_gains(rivals.ranked(found, quiet(self.span.precision)))

    def _with_gains(self, found: Explanation) -> Explanation:
        """In half precision a fitted number passes for a gain at other nodes. Those stay under suspicion."""
        places, self.limit = dict(found.rivals), self.span.work + RIVALS_WORK
        for edit in found.edits if self.span.precision in HALF_PRECISIONS else ():
            rest = tuple(other for other in found.edits if other is not edit)
            others = [
                node for node in self.span.core if edit.is_fitted and all(e.node is not node for e in found.edits)
            ]
            for node in sorted(others, key=lambda node: abs(node.index - edit.node.index)):
                if self.span.work > self.limit or node.op_type in operators.MOVERS:
                    continue
                if miss_with_gain(self.span, node.outputs[0], rest) <= NEEDLESS * found.after.l2:
                    places[edit.node] = {*places.get(edit.node, ()), node}
        return replace(found, rivals=places)

    def completed(self, found: Explanation) -> Explanation:
        """What is left may pass for noise and yet be a second fault, if one more telling change removes most of it."""
        if found.after.l2 <= quiet(self.span.precision) or self.span.precision == "int8":
            return found
        self.limit = self.span.work + RIVALS_WORK
        for more in self._proposals(found.edits, found.after):
            after = self._miss(found.edits + more)
            is_clear = after.l2 <= found.after.l2 / LEAST_GAIN and all(map(proof.is_telling, more))
            if is_clear and (both := self._accepted(found.edits + more, after)):
                return both
        return found

    def _accepted(self, edits: Hypothesis, after: Miss) -> Explanation | None:
        if not proof.settles(self.span, edits, after):
            return None
        found = self._minimal(edits, after)
        if found is None or not proof.counts(self.span, found.edits, found.after, self.subtle, self.is_doubtful):
            return None
        return None if self.refutes(tuple(edit for edit in found.edits if not edit.stated)) else found

    def _refitted(self, partial: Explanation) -> Explanation:
        """A number that was fitted while a second fault was still in the way is off; each is fitted again in turn."""
        for _ in range(REFITS):
            last = partial.after.l2
            for knob in dict.fromkeys(self._knobs[edit] for edit in partial.edits if edit in self._knobs):
                rest = tuple(edit for edit in partial.edits if self._knobs.get(edit) is not knob)
                edits = rest + self._fitted(knob, rest) if rest else partial.edits
                if (after := self._miss(edits)).l2 < partial.after.l2:
                    partial = Explanation(edits, after)
            if partial.after.l2 > CONVERGED * last:
                break
        return partial

    def _proposals(self, applied: Hypothesis, error: Miss, at: Sequence[Node] = ()) -> Iterator[Hypothesis]:
        """With `at`, only those that change all of these nodes and no other."""

        def is_new(edits: Hypothesis) -> bool:
            return set(map(_subject, applied)).isdisjoint(map(_subject, edits)) and len(edits) >= len(at)

        nodes = at or self.nodes
        choices = [edit for node in nodes for edit in self._choices(node)]
        knobs = self._knobs_of(nodes) if error.l2 < math.inf else []
        for cause in PROPOSED:
            edits = [edit for edit in choices if edit.cause is cause]
            groups = _grouped(edits, edits)
            free = (knob for knob in knobs if knob.at(0.0)[0].cause is cause and is_new(knob.at(0.0)))
            fitted = (self._fitted(knob, applied) for knob in free)
            for proposal in itertools.chain(
                filter(_is_likely, groups), fitted, itertools.filterfalse(_is_likely, groups)
            ):
                if self.span.work > self.limit:
                    return
                if proposal and is_new(proposal):
                    yield proposal

    def _knobs_of(self, nodes: Sequence[Node]) -> list[Knob]:
        """An epsilon is the likeliest to be wrong, and comes first."""
        dials = [dial for node in nodes for dial in variants.dials(self.span, node)]
        knobs = map(Knob, _grouped(dials, [dial.edit(0.0) for dial in dials]))
        return sorted(knobs, key=lambda knob: not proof.may_be_epsilon(knob.dials[0].value))

    def _combined(self) -> Iterator[Hypothesis]:
        """Two or three changes to one node, of which none helps alone."""
        for node in self.nodes:
            for sibling, dial in variants.sibling_dials(self.span, node):
                if fitted := self._fitted(Knob((dial,)), (sibling,)):
                    yield sibling, *fitted
            values: dict[Hashable, list[Edit]] = {}
            for edit in variants.choices(self.span, node, False):
                if edit.cause is Cause.ATTRIBUTE:
                    values.setdefault(_subject(edit), []).append(edit)
            for count in (2, 3) if node.op_type == "Resize" else (2,):
                for attributes in itertools.combinations(values.values(), count):
                    for edits in itertools.product(*(each[:MOST_COMBINED] for each in attributes)):
                        if self.span.work > self.limit:
                            return
                        yield edits

    def _miss(self, edits: Hypothesis) -> Miss:
        return self.span.miss(self.span.replay(edits))

    def _minimal(self, edits: Hypothesis, after: Miss) -> Explanation | None:
        """Without the edits that hardly help. A guess that only just tips the rest under the noise proves nothing."""
        for edit in edits:
            rest = tuple(other for other in edits if other is not edit)
            if rest and (without := self._miss(rest)).l2 <= NEEDLESS * after.l2:
                if proof.settles(self.span, rest, without):
                    edits, after = rest, without
                elif not edit.stated and edit not in self._known:
                    return None
        return Explanation(edits, after)

    def _fitted(self, knob: Knob, applied: Hypothesis) -> Hypothesis:
        edits = fit(self.span, knob, applied) if self.span.work <= self.limit and is_float(self.span.wanted) else ()
        self._knobs |= dict.fromkeys(edits, knob)
        return edits


def _is_likely(edits: Hypothesis) -> bool:
    return any(word in edits[0].node.op_type for word in LIKELY_FIRST)


def _subject(edit: Edit) -> Hashable:
    return edit.node, edit.inner, edit.change.name


def _grouped(items: Sequence[T], edits: Iterable[Edit]) -> list[tuple[T, ...]]:
    """Those whose edits are of one kind together, and then each alone."""
    groups: dict[Hashable, list[T]] = {}
    for item, edit in zip(items, edits, strict=True):
        groups.setdefault((edit.node.op_type, edit.change.kind), []).append(item)
    return [tuple(group) for group in groups.values() if len(group) > 1] + [(item,) for item in items]
