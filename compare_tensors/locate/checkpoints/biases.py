"""A bias goes where its weight went: to the same module, the same part of it, and with the same order of rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from compare_tensors.locate.checkpoints.links import can_change
from compare_tensors.locate.checkpoints.search import Checkpoint
from compare_tensors.results.checkpoints import Interleaved, Link, Piece


def with_their_weights(links: Sequence[Link], sides: Sequence[Checkpoint]) -> list[Link]:
    """In a module of one weight and one bias, that holds wherever the bias's values turn up.

    Elsewhere it places only a vector that its values do not, as when it is all zeros.
    """
    sizes = [Counter(map(_module, side.shapes)) for side in sides]
    taken = [{link.pieces[at] for link in links} for at in range(2)]
    found: dict[tuple[bool, Piece], Link] = {}
    for weight, link in _following(links, sides):
        is_plain = len(sides[link.is_reversed].shapes[weight]) > 1 and all(
            sizes[at][_module(piece.name)] == 2 for at, piece in enumerate(link.pieces)
        )
        if is_plain or not any(piece in taken[at] for at, piece in enumerate(link.pieces)):
            found[link.is_reversed, link.target] = link
    placed = [{link.pieces[at] for link in found.values()} for at in range(2)]
    kept = [link for link in links if not any(piece in placed[at] for at, piece in enumerate(link.pieces))]
    return [*kept, *found.values()]


def _following(links: Sequence[Link], sides: Sequence[Checkpoint]) -> Iterator[tuple[str, Link]]:
    """Each linked weight whose module has one other vector on either side, with the link for that."""
    vectors: list[dict[str, list[str]]] = [defaultdict(list), defaultdict(list)]
    for side, by_module in zip(sides, vectors, strict=True):
        for name in (name for name, shape in side.shapes.items() if len(shape) == 1):
            by_module[_module(name)].append(name)
    for link in links:
        at, part = int(link.is_reversed), link.target.part
        weights = link.source.name, link.target.name
        ours, theirs = (
            [name for name in vectors[side][_module(weight)] if name != weight]
            for side, weight in zip((at, 1 - at), weights, strict=True)
        )
        if len(ours) != 1 or len(theirs) != 1:
            continue
        (length,), (total,) = sides[at].shapes[ours[0]], sides[1 - at].shapes[theirs[0]]
        weight = sides[1 - at].shapes[link.target.name]
        change = link.change if isinstance(link.change, Interleaved) else None
        fits = (length, total) == ((part.stop - part.start, weight[part.axis]) if part else (total, total))
        if fits and can_change((length,), change):
            target = Piece(theirs[0], part and part._replace(axis=0))
            yield link.source.name, Link(Piece(ours[0]), target, change, link.is_reversed)


def _module(name: str) -> str:
    """What a weight and its bias have in common."""
    return re.sub(r"[A-Za-z]+(:0)?$", "", name)
