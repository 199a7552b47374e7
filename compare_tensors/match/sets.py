"""Deciding what is compared with what in two sets, and saying how that was decided."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import TensorSet
from compare_tensors.core.wording import listed
from compare_tensors.match.index import ValueIndex, readable, sketch
from compare_tensors.match.name_map import checked_name_map
from compare_tensors.match.names import Names, matches_some, natural, pair_names, selected, spelling_note
from compare_tensors.noise.likeness import SAME_IN_ANY_PRECISION
from compare_tensors.options import Options

MOST_GUESSED = 200  # names looked at on each side


@dataclass(frozen=True)
class Pairing:
    pairs: tuple[Names, ...]
    only_reference: tuple[str, ...]
    only_candidate: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Guess:
    reference: str
    candidate: str
    by_values: bool  # or else it is the only one of its shape


def pair_sets(
    reference: TensorSet,
    candidate: TensorSet,
    labels: tuple[str, str],
    options: Options,
    stated: dict[str, str] | None = None,
) -> Pairing:
    """`stated` takes the place of --names."""

    def is_selected(ours: str = "", theirs: str = "") -> bool:
        names = ours, theirs, reference.aliases.get(ours), candidate.aliases.get(theirs)
        first, *others = [name for name in names if name] or [""]
        return selected(first, options, *others)

    _check_patterns(reference, candidate, options)
    stated = checked_name_map(options.names, reference, candidate) if stated is None else stated
    guessed = _by_name(reference, candidate, stated)
    partners = stated | guessed
    taken = set(partners.values())
    here, there = in_order(reference), in_order(candidate)
    pairs = [(name, partners[name]) for name in here if name in partners and is_selected(name, partners[name])]
    if candidate.ordered and not reference.ordered:
        position = dict(zip(there, count()))
        pairs.sort(key=lambda names: position[names[1]])
    only_here = tuple(name for name in here if name not in partners and is_selected(ours=name))
    only_there = tuple(name for name in there if name not in taken and is_selected(theirs=name))
    advice = _advice(reference, only_here, candidate, only_there)
    if not pairs:
        chosen = "chosen " if options.only or options.exclude else ""
        advice = advice or "Pair them with --names REFERENCE=CANDIDATE, or --names auto."
        raise UsageError(
            f"nothing to pair, as no tensor {chosen}is on both sides: {labels[0]} has {listed(only_here) or 'none'}; "
            f"{labels[1]} has {listed(only_there) or 'none'}. {advice}"
        )
    spelling = spelling_note([(ours, theirs) for ours, theirs in pairs if guessed.get(ours, ours) != ours], shown=2)
    return Pairing(tuple(pairs), only_here, only_there, tuple(filter(None, [spelling, advice])))


def likely_pairs(reference: TensorSet, here: Sequence[str], candidate: TensorSet, there: Sequence[str]) -> list[Guess]:
    """By shape and values. A guess is only ever advice: it pairs nothing."""
    if not (here and there):
        return []
    shapes = {name: tensor.shape for name, tensor in readable(candidate, there[:MOST_GUESSED])}
    index = ValueIndex(shapes, candidate.__getitem__)
    sketches = {
        name: sketch(tensor) for name, tensor in readable(reference, here[:MOST_GUESSED]) if index.fitting(tensor.shape)
    }
    counts = Counter(each.shape for each in sketches.values())
    guesses, taken = [], set()
    for name, wanted in sketches.items():
        near, fitting = index.within(wanted, SAME_IN_ANY_PRECISION), index.fitting(wanted.shape)
        if free := [key for key in near if key not in taken]:
            guesses.append(Guess(name, min(free, key=near.__getitem__), by_values=True))
            taken.add(guesses[-1].candidate)
        elif len(fitting) == counts[wanted.shape] == 1:
            guesses.append(Guess(name, fitting[0], by_values=False))
    return sorted(guesses, key=lambda guess: not guess.by_values)


def _check_patterns(reference: TensorSet, candidate: TensorSet, options: Options) -> None:
    for flag, patterns in (("--only", options.only), ("--explain", options.explain)):
        for pattern in patterns:
            if not matches_some(pattern, reference, candidate, reference.aliases.values(), candidate.aliases.values()):
                raise UsageError(f"{flag} {pattern!r} matches no tensor; `compare-tensors show` lists the names")


def _by_name(reference: TensorSet, candidate: TensorSet, stated: dict[str, str]) -> dict[str, str]:
    taken = set(stated.values())
    here, there = [name for name in reference if name not in stated], [name for name in candidate if name not in taken]
    return pair_names(here, there, reference.aliases, candidate.aliases)


def in_order(side: TensorSet) -> list[str]:
    return list(side) if side.ordered else sorted(side, key=natural)


def _advice(reference: TensorSet, here: tuple[str, ...], candidate: TensorSet, there: tuple[str, ...]) -> str:
    guesses = likely_pairs(reference, here, candidate, there)
    if not guesses:
        return ""
    import shlex

    shown = guesses[:3]
    flags = " ".join(f"--names {shlex.quote(f'{guess.reference}={guess.candidate}')}" for guess in shown)
    more = f" (and {len(guesses) - len(shown)} more; --names auto takes all)" if len(guesses) > len(shown) else ""
    basis = "shape and values" if all(guess.by_values for guess in shown) else "shape"
    return f"Likely pairs, by {basis}: {flags}{more}"
