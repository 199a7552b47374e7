"""A set against a set."""

from contextlib import AbstractContextManager, nullcontext

from compare_tensors.core.tensor import TensorSet
from compare_tensors.core.wording import shortened
from compare_tensors.locate.members import Members, Outcome, Worker, names_of
from compare_tensors.match.names import Names, matches_any
from compare_tensors.match.sets import likely_pairs, pair_sets
from compare_tensors.noise.order import in_order
from compare_tensors.options import Options
from compare_tensors.results import Comparison, TensorResult, Unchecked

WORST_EXPLAINED = 5
MOST_SWAPPED = 16  # among more differences than this, a swap is not the story


def compare_sets(reference: TensorSet, candidate: TensorSet, labels: tuple[str, str], options: Options) -> Comparison:
    pairing = pair_sets(reference, candidate, labels, options)
    members = Members.of(reference, candidate, options)
    with _worker(members, labels) as work:
        outcomes = dict(zip(pairing.pairs, work(pairing.pairs, False), strict=True))
        if _has_order(reference, candidate) and not options.has_budget:
            outcomes |= {names_of(result): result for result in in_order(_results(outcomes))}
        differing = [result for result in _results(outcomes) if result.differs]
        named = [r for r in differing if any(matches_any(name, options.explain) for name in names_of(r))]
        outcomes |= _explained(work, _worth_explaining(differing, named))
    unchecked = tuple(outcome for outcome in outcomes.values() if isinstance(outcome, Unchecked))
    notes = *_swaps(members, differing), *pairing.notes, *reference.origin.notes, *candidate.origin.notes
    return Comparison(
        tuple(map(members.reopenable, _results(outcomes))),
        *labels,
        only_reference=pairing.only_reference,
        only_candidate=pairing.only_candidate,
        unchecked=unchecked,
        notes=tuple(dict.fromkeys(notes)),
        named=tuple(result.name for result in named),
        common=options.common,
    )


def _has_order(reference: TensorSet, candidate: TensorSet) -> bool:
    return reference.ordered or candidate.ordered


def _explained(work: Worker, chosen: list[Names]) -> dict[Names, TensorResult]:
    """A member that only its place in the order condemns has nothing to explain on its own."""
    results = (outcome for outcome in work(chosen, True) if isinstance(outcome, TensorResult))
    return {names_of(result): result for result in results if result.differs}


def _results(outcomes: dict[Names, Outcome]) -> list[TensorResult]:
    return [outcome for outcome in outcomes.values() if isinstance(outcome, TensorResult)]


def _worker(members: Members, labels: tuple[str, str]) -> AbstractContextManager[Worker]:
    if not members.options.scheduler:
        return nullcontext(members.outcomes)
    from compare_tensors.locate.cluster import cluster_worker

    return cluster_worker(members, labels)


def _worth_explaining(differing: list[TensorResult], named: list[TensorResult]) -> list[Names]:
    worst = sorted(differing[1:], key=lambda result: -result.severity)[:WORST_EXPLAINED]
    return list(dict.fromkeys(map(names_of, [*differing[:1], *worst, *named])))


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
