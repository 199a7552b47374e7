"""Deciding what is compared with what in two sets, and saying how that was decided."""

from dataclasses import dataclass

from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import TensorSet
from compare_tensors.core.wording import counted, listed, shortened
from compare_tensors.match.likeness import likely_pairs
from compare_tensors.match.name_map import checked_name_map
from compare_tensors.match.names import Names, matches_some, natural, pair_names, selected
from compare_tensors.options import Options


@dataclass(frozen=True)
class Pairing:
    pairs: tuple[Names, ...]
    only_reference: tuple[str, ...]
    only_candidate: tuple[str, ...]
    notes: tuple[str, ...]


def pair_sets(reference: TensorSet, candidate: TensorSet, labels: tuple[str, str], options: Options) -> Pairing:
    for flag, patterns in (("--only", options.only), ("--explain", options.explain)):
        for pattern in patterns:
            if not matches_some(pattern, reference, candidate):
                raise UsageError(f"{flag} {pattern!r} matches no tensor; `compare-tensors show` lists the names")
    stated = checked_name_map(options.names, reference, candidate)
    taken = set(stated.values())
    guessed = pair_names(
        (name for name in reference if name not in stated),
        (name for name in candidate if name not in taken),
        reference.aliases,
        candidate.aliases,
    )
    partners = stated | guessed
    taken.update(guessed.values())
    here, there = _in_order(reference), _in_order(candidate)
    pairs = [(name, partners[name]) for name in here if name in partners and selected(name, options, partners[name])]
    if candidate.ordered and not reference.ordered:
        position = {name: at for at, name in enumerate(there)}
        pairs.sort(key=lambda names: position[names[1]])
    only_here = tuple(name for name in here if name not in partners and selected(name, options))
    only_there = tuple(name for name in there if name not in taken and selected(name, options))
    advice = _advice(reference, only_here, candidate, only_there)
    if not pairs:
        holdings = (
            f"{label} has {listed(names) or 'none'}"
            for label, names in zip(labels, (only_here, only_there), strict=True)
        )
        raise UsageError(
            f"nothing to pair, as no tensor {'chosen ' if options.only or options.exclude else ''}is on both sides: "
            f"{'; '.join(holdings)}. {advice or 'Pair them with --names REFERENCE=CANDIDATE.'}"
        )
    respelled = [
        f"{shortened(ours)} = {shortened(theirs)}" for ours, theirs in pairs if guessed.get(ours, ours) != ours
    ]
    examples = ", ".join(respelled[:2] + ["..."] * (len(respelled) > 2))
    spelling = f"Paired by spelling ({counted(len(respelled), 'name')}): {examples}" if respelled else ""
    return Pairing(tuple(pairs), only_here, only_there, tuple(filter(None, [spelling, advice])))


def _in_order(side: TensorSet) -> list[str]:
    return list(side) if side.ordered else sorted(side, key=natural)


def _advice(reference: TensorSet, here: tuple[str, ...], candidate: TensorSet, there: tuple[str, ...]) -> str:
    guesses = likely_pairs(reference, here, candidate, there)
    if not guesses:
        return ""
    import shlex

    shown = guesses[:3]
    flags = " ".join(f"--names {shlex.quote(f'{guess.reference}={guess.candidate}')}" for guess in shown)
    more = f" (and {len(guesses) - len(shown)} more)" if len(guesses) > len(shown) else ""
    return f"Likely pairs, by shape{' and values' * all(guess.by_values for guess in shown)}: {flags}{more}"
