"""A set against a set."""

import math
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from compare_tensors.core.tensor import TensorSet
from compare_tensors.core.wording import shortened
from compare_tensors.locate.members import Members, Outcome, Worker, names_of
from compare_tensors.match import sets
from compare_tensors.match.name_map import wants_auto
from compare_tensors.match.names import Names, family_of, matches_any
from compare_tensors.match.sets import likely_pairs, pair_sets
from compare_tensors.noise.order import in_order
from compare_tensors.options import Options
from compare_tensors.results import Comparison, TensorResult, Unchecked

if TYPE_CHECKING:
    from compare_tensors.locate.checkpoints import Converted

WORST_EXPLAINED = 5
# Beyond those, causes are looked for so that the report can group by them, within these limits.
MOST_UNEXPLAINED = 3
MOST_GROUPED = 256  # tensors
MOST_GROUPED_VALUES = 1 << 28
MOST_SWAPPED = 16  # among more differences than this, a swap is not the story


def compare_sets(reference: TensorSet, candidate: TensorSet, labels: tuple[str, str], options: Options) -> Comparison:
    if converted := _converted(reference, candidate, options):
        reference, candidate = converted.aligned()
    pairing = pair_sets(reference, candidate, labels, options, converted.partners() if converted else None)
    members = Members.of(reference, candidate, options)
    with _worker(members, labels, converted) as work:
        outcomes = dict(zip(pairing.pairs, work(pairing.pairs, False), strict=True))
        if _has_order(reference, candidate) and not options.has_budget:
            outcomes |= {names_of(result): result for result in in_order(_results(outcomes))}
        outcomes |= converted.reviewed(outcomes) if converted else {}
        differing = [result for result in _results(outcomes) if result.differs]
        named = [r for r in differing if any(matches_any(name, options.explain) for name in names_of(r))]
        puzzling = [result for result in differing if not (converted and _has_cause(result))]
        outcomes |= _with_causes(work, puzzling, named, options.diagnose)
    unchecked = tuple(outcome for outcome in outcomes.values() if isinstance(outcome, Unchecked))
    notes = *_swaps(members, puzzling), *pairing.notes, *reference.origin.notes, *candidate.origin.notes
    has_gaps = unchecked or pairing.only_reference or pairing.only_candidate
    results = tuple(map(members.reopenable, _results(outcomes)))
    if differing and options.diagnose and not converted:
        from compare_tensors.locate.ports.two_dumps import with_known_functions

        results = with_known_functions(results, _has_order(reference, candidate))
    comparison = Comparison(
        results,
        *labels,
        only_reference=pairing.only_reference,
        only_candidate=pairing.only_candidate,
        orders=(tuple(sets.in_order(reference)), tuple(sets.in_order(candidate))) if has_gaps else (),
        unchecked=unchecked,
        notes=tuple(dict.fromkeys(notes)),
        named=tuple(result.name for result in named),
        common=options.common,
    )
    return converted.completed(comparison) if converted else comparison


def _converted(reference: TensorSet, candidate: TensorSet, options: Options) -> "Converted | None":
    in_gguf = [side.origin.format == "GGUF" or "token_embd.weight" in side for side in (reference, candidate)]
    if not wants_auto(options.names) and in_gguf[0] == in_gguf[1]:
        return None
    from compare_tensors.locate.checkpoints import Converted

    return Converted.of(reference, candidate, options)


def _has_order(reference: TensorSet, candidate: TensorSet) -> bool:
    return reference.ordered or candidate.ordered


def _explained(work: Worker, chosen: list[Names]) -> dict[Names, TensorResult]:
    """A member that only its place in the order condemns has nothing to explain on its own."""
    results = (outcome for outcome in work(chosen, True) if isinstance(outcome, TensorResult))
    return {names_of(result): result for result in results if result.differs}


def _results(outcomes: dict[Names, Outcome]) -> list[TensorResult]:
    return [outcome for outcome in outcomes.values() if isinstance(outcome, TensorResult)]


def _worker(members: Members, labels: tuple[str, str], converted: "Converted | None") -> AbstractContextManager[Worker]:
    if not members.options.scheduler:
        return nullcontext(members.outcomes)
    from compare_tensors.locate.cluster import cluster_worker

    return cluster_worker(members, labels, converted.conversion if converted else None)


def _with_causes(
    work: Worker, differing: list[TensorResult], named: list[TensorResult], is_grouping: bool
) -> dict[Names, TensorResult]:
    """The first, the worst and those named; then the others, for as long as their families turn out to have causes."""
    worst = sorted(differing[1:], key=lambda result: -result.severity)[:WORST_EXPLAINED]
    chosen = list(dict.fromkeys(map(names_of, [*differing[:1], *worst, *named])))
    found = _explained(work, chosen)
    if not is_grouping or not any(_has_cause(found.get(names)) for names in chosen):
        return found
    promise: Counter[str] = Counter()  # of a family: its members with a cause, less those without
    for names in chosen:
        promise[family_of(names[0])] += 1 if _has_cause(found.get(names)) else -1
    patience, room = MOST_UNEXPLAINED, MOST_GROUPED_VALUES
    for result in differing[:MOST_GROUPED]:
        names, family, size = names_of(result), family_of(result.name), math.prod(result.shape_reference)
        if patience and size <= room and names not in chosen and promise[family] >= 0:
            found |= _explained(work, [names])
            room -= size
            promise[family] += 1 if _has_cause(found.get(names)) else -1
            patience -= not _has_cause(found.get(names))
    return found


def _has_cause(result: TensorResult | None) -> bool:
    return result is not None and any(finding.verified for finding in result.findings)


def _swaps(members: Members, differing: list[TensorResult]) -> list[str]:
    """Tensors whose values turn up, within tolerance, under another's name."""
    if not 2 <= len(differing) <= MOST_SWAPPED:
        return []
    partners = dict(map(names_of, differing))
    moved = {}
    for guess in likely_pairs(members.reference, list(partners), members.candidate, list(partners.values())):
        if guess.by_values and guess.candidate != partners[guess.reference]:
            outcome = members.outcome((guess.reference, guess.candidate), explained=False)
            if isinstance(outcome, TensorResult) and outcome.ok:
                moved[guess.reference] = guess.candidate
    if not moved:
        return []
    word = "Swapped" if set(moved.values()) == {partners[name] for name in moved} else "Misplaced"
    places = (
        f"the reference's {shortened(ours)} matches the candidate's {shortened(theirs)}"
        for ours, theirs in moved.items()
    )
    return [f"{word}: {'; '.join(list(places)[:4])}. To pair them so, use --names REFERENCE=CANDIDATE."]
