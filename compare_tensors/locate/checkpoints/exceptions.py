"""Why a linked tensor differs, where the reason is another change than its rule's, or another tensor's values."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Shape, Tensor, TensorSet
from compare_tensors.locate.checkpoints.links import changed, cut, linked
from compare_tensors.locate.checkpoints.search import interleavings, transpositions
from compare_tensors.locate.single import judged, prepared
from compare_tensors.match.index import ValueIndex, is_uniform, sketch
from compare_tensors.match.names import Names
from compare_tensors.noise.likeness import RELATED
from compare_tensors.options import Options
from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.checkpoints import BrokenRule, Change, Interleaved, Link, Misplaced, PlusOne, Untied


class Exceptions:
    def __init__(
        self, links: Mapping[Names, Link], reference: TensorSet, candidate: TensorSet, options: Options
    ) -> None:
        self.links, self.sides, self.options = links, (reference, candidate), options

    def explained(self, names: Names, result: TensorResult) -> TensorResult:
        try:
            finding = self._other_change(self.links[names]) or self._other_tensor(names)
        except ReadError:
            return result
        return replace(result, findings=(finding,), pattern=None) if finding else result

    def _other_change(self, link: Link) -> Finding | None:
        at = int(link.is_reversed)
        source = cut(self.sides[at][link.source.name], link.source.part)
        target = cut(self.sides[1 - at][link.target.name], link.target.part)
        rivals = dict.fromkeys((change for change in _changes(source.shape) if change != link.change), source.shape)
        index = ValueIndex(rivals, lambda change: changed(source, change), any_shape=True)
        near = index.within(sketch(target), RELATED)
        for change in sorted(near, key=near.__getitem__)[:1]:
            if self._matches(*linked(replace(link, change=change), *self.sides)):
                return BrokenRule(link.change, change)
        return None

    def _other_tensor(self, names: Names) -> Finding | None:
        theirs = linked(self.links[names], *self.sides)[1]
        if is_uniform((wanted := sketch(theirs)).values):
            return None
        near = {other: far for other, far in self._index.within(wanted, RELATED).items() if other != names}
        for other in sorted(near, key=near.__getitem__)[:1]:
            if self._matches(self._index.read(other), theirs):
                return Untied() if self.links[names].is_tied else Misplaced(other[0])
        return None

    @cached_property
    def _index(self) -> ValueIndex[Names]:
        def read(names: Names) -> Tensor:
            return linked(self.links[names], *self.sides)[0]

        return ValueIndex({names: read(names).shape for names in self.links}, read)

    def _matches(self, reference: Tensor, candidate: Tensor) -> bool:
        pair = prepared(reference.noting(holds_weights=True), candidate, self.options)
        return judged(pair, self.options, "").ok


def _changes(shape: Shape) -> Iterator[Change | None]:
    yield from (None, PlusOne(), *transpositions(shape), *interleavings(shape))
    if len(shape) in (1, 2) and shape[0] % 2 == 0:  # as if all its rows were one head
        yield from (Interleaved(shape[0] // heads) for heads in range(1, 9) if shape[0] % (2 * heads) == 0)
