"""A checkpoint against its conversion: by llama.cpp's rules, or by rules that are found from the values."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Pair, TensorSet
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.checkpoints.by_value import conversion_by_value
from compare_tensors.locate.checkpoints.exceptions import Exceptions
from compare_tensors.locate.checkpoints.links import Conversion, aligned, label
from compare_tensors.locate.checkpoints.llama_cpp import conversion_to
from compare_tensors.locate.checkpoints.settings import CONFIG, Settings, gguf_path, read_settings, without_extras
from compare_tensors.locate.members import Outcome
from compare_tensors.match.name_map import checked_name_map, wants_auto
from compare_tensors.match.names import Names, family_of, natural, selected
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.results import Comparison, TensorResult, Unchecked
from compare_tensors.results.checkpoints import Change, Link, Relation, Rule


class Converted:
    """What a comparison of two sets gains from knowing that one is a conversion of the other."""

    def __init__(
        self, sides: tuple[TensorSet, TensorSet], options: Options, conversion: Conversion, settings: Settings | None
    ) -> None:
        self.sides, self.options, self.conversion, self.settings = sides, options, conversion, settings
        self.links = conversion.named()

    @classmethod
    def of(cls, reference: TensorSet, candidate: TensorSet, options: Options) -> "Converted | None":
        sides = without_extras(reference, candidate)
        stated = checked_name_map(options.names, *sides)
        conversion, settings = _by_llama_cpp(sides, stated)
        if wants_auto(options.names) and not (conversion and _accounts_for_a_side(conversion, sides)):
            conversion, settings = conversion_by_value(*sides, stated), None
        if conversion is not None and options.baseline is not None:
            raise UsageError("--baseline is for computed values; leave it out for a converted checkpoint")
        return None if conversion is None else cls(sides, options, conversion, settings)

    def aligned(self) -> tuple[TensorSet, TensorSet]:
        return aligned(self.conversion, *self.sides)

    def partners(self) -> dict[str, str]:
        linked = {link.pieces[0].name for link in self.links.values()}
        stated = checked_name_map(self.options.names, *self.sides)
        return {ours: theirs for ours, theirs in stated.items() if ours not in linked} | dict(self.links.keys())

    def reviewed(self, outcomes: Mapping[Names, Outcome]) -> dict[Names, Outcome]:
        """The outcomes that the conversion changes or explains."""
        differing = {n: o for n, o in outcomes.items() if isinstance(o, TensorResult) and o.differs and n in self.links}
        doubtful = self._doubtful(outcomes, differing)
        if not self.options.diagnose:
            return dict(doubtful)
        exceptions = Exceptions(self.links, *self.sides, self.options)
        return {names: doubtful.get(names) or exceptions.explained(names, each) for names, each in differing.items()}

    def _doubtful(
        self, outcomes: Mapping[Names, Outcome], differing: Mapping[Names, Outcome]
    ) -> dict[Names, Unchecked]:
        """What differs in every layer may be the converter's doing, if its rules are not known."""
        if self.conversion.is_complete:
            return {}
        passing = {family_of(names[0]) for names in outcomes if names not in differing}
        reason = f"it differs as all of its kind do, {self._ignorance}"
        return {names: Unchecked(names[0], reason) for names in differing if family_of(names[0]) not in passing}

    @property
    def _ignorance(self) -> str:
        unknown = f"what llama.cpp does to {self.conversion.architecture} is not known here"
        return f"and {unknown}; --names auto looks for another layout"

    def _without_doubtful_names(self, comparison: Comparison) -> Comparison:
        """Likewise for what is unpaired in every layer."""
        paired = {family_of(piece.name) for link in self.links.values() for piece in link.pieces}
        lonely = comparison.only_reference, comparison.only_candidate
        ours, theirs = (tuple(name for name in names if family_of(name) in paired) for names in lonely)
        doubtful = [name for name in (*lonely[0], *lonely[1]) if family_of(name) not in paired]
        unchecked = (Unchecked(name, f"it is on one side only, {self._ignorance}") for name in doubtful)
        return replace(
            comparison, only_reference=ours, only_candidate=theirs, unchecked=(*comparison.unchecked, *unchecked)
        )

    def completed(self, comparison: Comparison) -> Comparison:
        if not (self.conversion.is_complete or self.options.common):
            comparison = self._without_doubtful_names(comparison)
        settings = list(self._settings())
        notes = list(self.conversion.notes)
        if agreeing := [result.name.partition(":")[2] for result in settings if result.ok]:
            notes.append(f"{CONFIG} agrees on {listed(agreeing)}. Other settings and the vocabulary are not compared.")
        return replace(
            comparison,
            tensors=(*(result for result in settings if not result.ok), *comparison.tensors),
            findings=tuple(self._rules(comparison.tensors)),
            notes=(*map(printable, notes), *comparison.notes),
        )

    def _settings(self) -> Iterator[TensorResult]:
        is_reversed = gguf_path(self.sides[0]) is not None
        for key, (stored, *values) in self.settings.shared().items() if self.settings else ():
            name = f"{CONFIG}:{key}"
            pair = Pair(*map(ArrayTensor, values[::-1] if is_reversed else values))
            if selected(name, self.options, stored):
                yield replace(judge(pair, Options(atol=0.0), name), name_candidate=stored)

    def _rules(self, results: Sequence[TensorResult]) -> Iterator[Rule]:
        compared = {result.name: result for result in results}
        groups: dict[Relation | Change, list[Names]] = defaultdict(list)
        for names in sorted(self.links, key=lambda names: natural(names[0])):
            for how in _relations(self.links[names]) if names[0] in compared else ():
                groups[how].append(names)
        for how in sorted(groups, key=lambda how: how is not Relation.RENAMED):
            families = Counter(_family_names(self.links[names]) for names in groups[how])
            commonest = tuple(names for names, _ in families.most_common())
            holds = any(compared[ours].ok for ours, _ in groups[how])
            yield Rule(how, commonest, len(groups[how]), self.conversion.architecture, verified=holds)


def _by_llama_cpp(sides: Sequence[TensorSet], stated: Mapping[str, str]) -> tuple[Conversion | None, Settings | None]:
    paths = [gguf_path(side) for side in sides]
    if all(paths) or not (path := paths[0] or paths[1]):
        return None, None
    source, gguf = sides[::-1] if paths[0] else sides
    settings, taken = read_settings(path, source), set(stated.values())
    if (conversion := conversion_to(gguf, source, settings, is_reversed=bool(paths[0]))) is None:
        return None, None

    def is_allowed(link: Link) -> bool:
        ours, theirs = (piece.name for piece in link.pieces)
        return stated[ours] == theirs if ours in stated else theirs not in taken or link.is_tied

    return replace(conversion, links=tuple(filter(is_allowed, conversion.links))), settings


def _accounts_for_a_side(conversion: Conversion, sides: Sequence[TensorSet]) -> bool:
    linked = [{link.pieces[at].name for link in conversion.links} for at in range(2)]
    return conversion.is_complete and any(set(sides[at]) <= {*linked[at], *conversion.left_out[at]} for at in range(2))


def _family_names(link: Link) -> Names:
    ours, theirs = (label(piece._replace(name=family_of(piece.name))) for piece in link.pieces)
    return ours, theirs


def _relations(link: Link) -> Iterator[Relation | Change]:
    ours, theirs = link.pieces
    if link.is_tied:
        yield Relation.TIED
    elif ours.part or theirs.part:
        yield Relation.FUSED if theirs.part else Relation.SPLIT
    elif ours.name != theirs.name:
        yield Relation.RENAMED
    if link.change:
        yield link.change
