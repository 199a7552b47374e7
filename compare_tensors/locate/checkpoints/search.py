"""Where the values of one checkpoint's tensors turn up in another: whole or as a part, as they are or moved."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from compare_tensors.core.tensor import Shape, Tensor, TensorSet
from compare_tensors.locate.checkpoints.links import changed, cut, is_regrouping, shapes_of
from compare_tensors.match.index import Sketch, ValueIndex, is_uniform, sketch
from compare_tensors.noise.precision import PRECISIONS
from compare_tensors.results.checkpoints import Change, Interleaved, Part, Piece, Transposed

HEAD_SIZES = range(8, 513, 8)
HEAD_COUNTS = range(2, 129)

Form = tuple[str, Change | None]


class Hit(NamedTuple):
    target: Piece
    change: Change | None
    distance: float


class Checkpoint:
    """One side, with a sketch of each tensor. One that is a single value throughout tells nothing of where it went."""

    def __init__(self, tensors: TensorSet, left_out: Collection[str]) -> None:
        self.tensors = tensors
        self.shapes = {name: shape for name, shape in shapes_of(tensors).items() if name not in left_out}
        self.sketches: dict[str, Sketch] = {name: sketch(tensors[name]) for name in self.shapes}
        self.varied = [name for name, each in self.sketches.items() if not is_uniform(each.values)]


def transpositions(shape: Shape) -> list[Change]:
    """Between the layouts of a kernel that frameworks use. Its spatial axes keep their order in all of them."""
    if len(shape) < 2:
        return []
    space = tuple(range(2, len(shape)))
    orders = [(*space, 1, 0), (0, *space, 1), (1, *space, 0), (*space, 0, 1), (1, 0, *space)]
    orders += [tuple(map(order.index, range(len(shape)))) for order in orders]
    return [Transposed(order) for order in dict.fromkeys(orders) if order != tuple(sorted(order))]


def interleavings(shape: Shape) -> list[Change]:
    sizes = [size for size in HEAD_SIZES if len(shape) in (1, 2) and shape[0] % size == 0]
    return [Interleaved(size, is_undone) for is_undone in (False, True) for size in sizes]


class Search:
    def __init__(self, sources: Checkpoint, targets: Checkpoint) -> None:
        self.sources, self.targets = sources, targets
        self.hits: dict[str, list[Hit]] = defaultdict(list)  # by source

    def whole(self, sources: Iterable[str], targets: Iterable[str], limit: float) -> None:
        index = self._index(sources, transpositions)
        for name in targets:
            self._note(Piece(name), _nearest(index, self.targets.sketches[name], limit))

    def in_parts(self, sources: Iterable[str], targets: Iterable[str], limit: float) -> None:
        """Also with rows permuted for rotary embeddings, which takes many more sketches."""
        index = self._index(sources, lambda shape: [*transpositions(shape), *interleavings(shape)])
        sizes = sorted({math.prod(shape) for shape in index.shapes.values()})
        for name in targets:
            if self._note(Piece(name), _nearest(index, self.targets.sketches[name], limit)):
                continue
            tensor = self.targets.tensors[name]
            for axis, groups in _ways_to_fuse(tensor, sizes):
                if tiles := list(_tiles(index, tensor, axis, groups, sizes, limit)):
                    for part, forms in tiles:
                        self._note(Piece(name, part), forms)
                    break

    def _index(self, names: Iterable[str], changes: Callable[[Shape], list[Change]]) -> ValueIndex[Form]:
        shapes = self.sources.shapes
        forms = {
            (name, change): _shape_after(shapes[name], change)
            for name in names
            for change in (None, *changes(shapes[name]))
        }
        return ValueIndex(forms, lambda form: changed(self.sources.tensors[form[0]], form[1]), any_shape=True)

    def _note(self, target: Piece, forms: Mapping[Form, float]) -> bool:
        for (name, change), distance in forms.items():
            self.hits[name].append(Hit(target, change, distance))
        return bool(forms)


def _shape_after(shape: Shape, change: Change | None) -> Shape:
    return tuple(shape[axis] for axis in change.axes) if isinstance(change, Transposed) else shape


def _nearest(index: ValueIndex[Form], wanted: Sketch, limit: float) -> dict[Form, float]:
    """All that are as near as any. A norm's gains are all near 1, so nearness is measured against their spread."""
    spread = float(np.abs(wanted.values - np.median(wanted.values)).sum()) / wanted.scale
    limit = min(limit, max(limit * spread, PRECISIONS["bf16"].roundoff))
    near = {
        form: far
        for form, far in index.within(wanted, limit).items()
        if is_regrouping(index.shapes[form], wanted.shape)
    }
    least = min(near.values(), default=0.0)
    return {form: distance for form, distance in near.items() if distance == least}


def _ways_to_fuse(tensor: Tensor, sizes: Collection[int]) -> Iterator[tuple[int, int]]:
    """An axis and a number of groups: end to end, or head by head if it is as large as a query, a key and a value."""
    yield from ((axis, 1) for axis in range(tensor.ndim))
    if any(tensor.size - 2 * size in sizes for size in sizes):
        for axis, length in enumerate(tensor.shape):
            yield from ((axis, heads) for heads in HEAD_COUNTS if length % heads == 0)


def _tiles(
    index: ValueIndex[Form], tensor: Tensor, axis: int, groups: int, sizes: Iterable[int], limit: float
) -> Iterator[tuple[Part, dict[Form, float]]]:
    """Parts that follow one another from the start of the axis, and then from its end, past one that is wrong."""
    start, stop = 0, tensor.shape[axis]
    across = tensor.size // stop
    lengths = [size // across for size in sizes if size % (across * groups) == 0 and size < tensor.size]
    for is_from_start in (True, False):
        while start < stop:
            fitting = [length for length in lengths if length <= stop - start]
            spans = [(start, start + n) if is_from_start else (stop - n, stop) for n in fitting]
            parts = [Part(axis, *span, groups) for span in spans]
            found = [(part, _nearest(index, sketch(cut(tensor, part)), limit)) for part in parts]
            if not (found := [(part, forms) for part, forms in found if forms]):
                break
            part, forms = min(found, key=lambda each: min(each[1].values()))
            yield part, forms
            start, stop = (part.stop, stop) if is_from_start else (start, part.start)
