"""--names auto: the rules by which one checkpoint was made from another.

The values only vote. A family, the same tensor in every layer, takes the rule that most of its members follow, and
then each member is linked by that rule. So one that went elsewhere, or in another layout, is compared where it should
have gone, and differs.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from compare_tensors.core.tensor import Pair, Shape, TensorSet
from compare_tensors.core.wording import listed
from compare_tensors.locate.checkpoints.biases import with_their_weights
from compare_tensors.locate.checkpoints.links import Conversion, can_change
from compare_tensors.locate.checkpoints.search import Checkpoint, Hit, Search
from compare_tensors.match.names import LONE_NUMBER, family_of, layer_of, natural
from compare_tensors.noise.copies import is_parameter
from compare_tensors.noise.likeness import RELATED, SAME_IN_FP32
from compare_tensors.results.checkpoints import Change, Link, Part, Piece

MOST_RIVALS = 200  # leftover families whose names are weighed against each other
# Whether a part is usually the first, and whether the last, in a fused tensor; by a word in its name.
USUAL_PLACES = {
    **dict.fromkeys(("q", "wq", "query", "gate"), (True, False)),
    **dict.fromkeys(("k", "wk", "key"), (False, False)),
    **dict.fromkeys(("v", "wv", "value", "up"), (False, True)),
}

Family = tuple[str, int]  # the name with * for the layer, and the rank


class _Rule(NamedTuple):
    family: Family
    change: Change | None
    share: tuple[int, Fraction, Fraction] | None  # a part, in fractions of its axis, since layers may differ in width
    groups: int = 1  # in which that part recurs


def conversion_by_value(reference: TensorSet, candidate: TensorSet, stated: Mapping[str, str]) -> Conversion:
    sides = Checkpoint(reference, stated), Checkpoint(candidate, set(stated.values()))
    forward, backward = _searched(*sides)
    first = _Linker(forward, False, [])
    second = _Linker(backward, True, first.links())
    links = with_their_weights(second.links(), sides)
    links += _tied(links, sides)
    links += _leftovers(links, sides)
    notes = []
    if undecided := [*first.undecided, *second.undecided]:
        notes.append(
            f"For {listed(undecided)}, as many layers follow one rule as another. The more usual rule was taken; "
            "if the other is meant, it is the other layers that are wrong."
        )
    return Conversion(tuple(links), holds_weights=any(map(_is_mostly_weights, sides)), notes=tuple(notes))


def _is_mostly_weights(side: Checkpoint) -> bool:
    """Then so are the rest, whatever they are called."""
    weights = sum(is_parameter(name, Pair(side.tensors[name], side.tensors[name])) for name in side.shapes)
    return 2 * weights > len(side.shapes)


def _searched(reference: Checkpoint, candidate: Checkpoint) -> tuple[Search, Search]:
    """The cheap and certain searches come first, and each takes only what is still missing."""
    forward, backward = Search(reference, candidate), Search(candidate, reference)

    def missing() -> tuple[list[str], list[str]]:
        found = {hit.target.name for hits in forward.hits.values() for hit in hits}
        return [n for n in reference.varied if n not in forward.hits], [n for n in candidate.varied if n not in found]

    forward.whole(*missing(), SAME_IN_FP32)
    forward.whole(*missing(), RELATED)
    forward.in_parts(*missing(), RELATED)
    ours, theirs = missing()
    backward.in_parts(theirs, ours, RELATED)
    return forward, backward


def _families(shapes: Mapping[str, Shape], names: Iterable[str] | None = None) -> dict[Family, list[str]]:
    families = defaultdict(list)
    for name in sorted(shapes if names is None else names, key=natural):
        families[family_of(name), len(shapes[name])].append(name)
    return families


def _likeness(first: str, second: str) -> int:
    return len(_words(first) & _words(second))


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+|[0-9]+", name.lower()))


def _is_in_usual_place(name: str, rule: _Rule) -> bool:
    place = rule.share and (rule.share[1] == 0, rule.share[2] == 1)
    return any(USUAL_PLACES[word] == place for word in _words(name) & USUAL_PLACES.keys())


class _Linker:
    """Links in one direction, from the hits of a search."""

    def __init__(self, search: Search, is_reversed: bool, earlier: Sequence[Link]) -> None:
        self.hits, self.is_reversed, self.earlier = search.hits, is_reversed, earlier
        self.sources, self.targets = search.sources.shapes, search.targets.shapes
        self.target_families = _families(self.targets)
        self.taken = {link.source for link in earlier}
        self.done = {link.target.name for link in earlier}
        self.changes = Counter(
            (len(self.sources[name]), hit.change) for name, hits in self.hits.items() for hit in hits
        )
        self.undecided: list[str] = []  # families whose vote was tied

    def links(self) -> list[Link]:
        families = _families(self.sources)
        ballots = {family: self._votes(members) for family, members in families.items()}
        found: list[Link] = []
        for family in sorted(families, key=lambda family: len(ballots[family])):  # those in no doubt choose first
            members = families[family]
            if rule := self._elected(family, members, ballots[family]):
                found += self._by_rule(members, rule)
        for name in sorted(self.hits, key=natural):
            free = [hit for hit in self.hits[name] if hit.target not in self.taken]
            if free and name not in self.done:
                found.append(self._link(name, *min(free, key=lambda hit: hit.distance)[:2]))
        return [*self.earlier, *_stacked_in_order(found)]

    def _rule_of(self, hit: Hit) -> _Rule:
        shape, part = self.targets[hit.target.name], hit.target.part
        share = part and (part.axis, Fraction(part.start, shape[part.axis]), Fraction(part.stop, shape[part.axis]))
        return _Rule((family_of(hit.target.name), len(shape)), hit.change, share, part.groups if part else 1)

    def _votes(self, members: Sequence[str]) -> Counter[_Rule]:
        return Counter(rule for name in members for rule in dict.fromkeys(map(self._rule_of, self.hits.get(name, ()))))

    def _elected(self, family: Family, members: Sequence[str], votes: Counter[_Rule]) -> _Rule | None:
        if not self.is_reversed and self.target_families.get(family) == members:  # equal names are not second-guessed
            rules = [rule for rule in votes if rule.family == family] or [_Rule(family, None, None)]
        else:
            voters = sum(name in self.hits for name in members)
            rules = [rule for rule in votes if 2 * votes[rule] >= voters and self._is_free(rule)]

        def merit(rule: _Rule) -> tuple[int, ...]:
            is_as_large = len(self.target_families[rule.family]) == len(members)
            name, rank = family
            usual = self.changes[rank, rule.change], _is_in_usual_place(name, rule), _likeness(name, rule.family[0])
            return votes[rule], is_as_large, *usual

        best = max(rules, key=merit, default=None)
        if best and 0 < 2 * votes[best] == sum(name in self.hits for name in members):
            self.undecided.append(family[0])
        return best

    def _is_free(self, rule: _Rule) -> bool:
        return any(self._piece(name, rule) not in self.taken for name in self.target_families[rule.family])

    def _piece(self, name: str, rule: _Rule) -> Piece:
        if rule.share is None:
            return Piece(name)
        axis, start, stop = rule.share
        length = self.targets[name][axis]
        ends = int(start * length), int(stop * length)
        return Piece(name, Part(axis, *ends, math.gcd(rule.groups, length, *ends)))

    def _by_rule(self, members: Sequence[str], rule: _Rule) -> Iterable[Link]:
        """Layers keep their order."""
        partners = self.target_families[rule.family]
        if len(partners) == len(members):
            places = dict(zip(members, partners, strict=True))
        else:
            places = self._by_number(members, partners)
        for name, partner in places.items():
            piece, shape = self._piece(partner, rule), self.sources[name]
            fits = _size(self.targets[partner], piece.part) == math.prod(shape)
            is_open = name not in self.done and piece not in self.taken
            if is_open and can_change(shape, rule.change) and (fits or name not in self.hits):
                yield self._link(name, piece, rule.change)

    def _by_number(self, members: Sequence[str], partners: Sequence[str]) -> dict[str, str]:
        """Where one side lacks some layers: by the shift in their numbers that most of them show."""
        numbered = {_layer(name): name for name in partners}
        hits = [(name, hit.target.name) for name in members for hit in self.hits.get(name, ())]
        shifts = Counter(
            _layer(theirs) - _layer(ours) for ours, theirs in hits if numbered.get(_layer(theirs)) == theirs
        )
        shift = max(shifts, key=lambda shift: (shifts[shift], -abs(shift)), default=0)
        if len(partners) == 1 or 2 * shifts[shift] <= len({name for name, _ in hits}):
            return {}
        return {name: numbered[_layer(name) + shift] for name in members if _layer(name) + shift in numbered}

    def _link(self, name: str, target: Piece, change: Change | None) -> Link:
        self.done.add(name)
        self.taken.add(target)
        return Link(Piece(name), target, change, self.is_reversed)


def _layer(name: str) -> int:
    layer = layer_of(name)
    return int(layer[0][:18]) if layer else 0


def _size(shape: Shape, part: Part | None) -> int:
    return math.prod(shape) if part is None else math.prod(shape) // shape[part.axis] * (part.stop - part.start)


def _stacked_in_order(links: Sequence[Link]) -> list[Link]:
    """Layers or experts that are stacked in one tensor keep their order there."""
    stacks: dict[Hashable, list[Link]] = defaultdict(list)
    for link in links:
        part = link.target.part
        kind = LONE_NUMBER.sub("*", link.source.name)
        stacks[(link.target.name, kind, part.stop - part.start) if part else link].append(link)
    return [
        replace(link, target=target)
        for stack in stacks.values()
        for link, target in zip(
            sorted(stack, key=lambda link: natural(link.source.name)),
            sorted(link.target for link in stack),
            strict=True,
        )
    ]


def _unlinked(links: Sequence[Link], sides: Sequence[Checkpoint]) -> list[list[str]]:
    used = [{link.pieces[at].name for link in links} for at in range(2)]
    return [[name for name in side.shapes if name not in names] for side, names in zip(sides, used, strict=True)]


def _tied(links: Sequence[Link], sides: Sequence[Checkpoint]) -> list[Link]:
    """A matrix outside the layers that one side stores twice, as a head and its embeddings."""
    found = []
    for at, names in enumerate(_unlinked(links, sides)):
        lone = [
            {members[0] for (_, rank), members in _families(side.shapes).items() if rank > 1 and len(members) == 1}
            for side in (sides[at], sides[1 - at])
        ]
        search = Search(sides[at], sides[1 - at])
        sources = [name for name in names if name in lone[0] and name in sides[at].varied]
        search.whole(sources, sorted(lone[1] & {link.pieces[1 - at].name for link in links}), RELATED)
        found += [Link(Piece(name), *hits[0][:2], bool(at), is_tied=True) for name, hits in search.hits.items()]
    return found


def _leftovers(links: Sequence[Link], sides: Sequence[Checkpoint]) -> list[Link]:
    """Those of one value throughout pair by it. The rest are wrong, and pair where their shapes leave no choice."""

    def by_values(side: Checkpoint, members: Sequence[str]) -> Hashable:
        return tuple((side.shapes[name], side.sketches[name].values.tobytes()) for name in members)

    def by_shapes(side: Checkpoint, members: Sequence[str]) -> Hashable:
        return tuple(side.shapes[name] for name in members)

    found: list[Link] = []
    for in_families in (True, False):
        for key, needs_no_choice in ((by_values, False), (by_shapes, True)):
            groups = [
                _grouped(
                    side, list(_families(side.shapes, names).values()) if in_families else [[n] for n in names], key
                )
                for side, names in zip(sides, _unlinked([*links, *found], sides), strict=True)
            ]
            for signature, ours in groups[0].items():
                theirs = groups[1].get(signature, [])
                if not needs_no_choice or len(ours) == len(theirs) == 1:
                    found += _by_likeness(ours, theirs)
    return found


def _grouped(
    side: Checkpoint, families: Iterable[list[str]], key: Callable[[Checkpoint, Sequence[str]], Hashable]
) -> dict[Hashable, list[list[str]]]:
    groups = defaultdict(list)
    for members in families:
        groups[key(side, members)].append(members)
    return groups


def _by_likeness(ours: list[list[str]], theirs: list[list[str]]) -> Iterable[Link]:
    while ours and theirs:
        rivals = (
            (first, second) for first in ours[: MOST_RIVALS // len(theirs) + 1] for second in theirs[:MOST_RIVALS]
        )
        first, second = max(rivals, key=lambda pair: _likeness(pair[0][0], pair[1][0]))
        ours.remove(first)
        theirs.remove(second)
        yield from (Link(Piece(source), Piece(target)) for source, target in zip(first, second, strict=True))
