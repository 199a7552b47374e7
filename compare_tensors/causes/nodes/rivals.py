"""Choosing among explanations that all reproduce the other side, and keeping the others beside the one chosen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from compare_tensors.causes.nodes.proof import unlikeliness
from compare_tensors.causes.verification import LEAST_GAIN
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import Miss
from compare_tensors.replay.edits import Edit, Hypothesis
from compare_tensors.results.changes import Setting


@dataclass(frozen=True)
class Explanation:
    edits: Hypothesis
    after: Miss
    # For an edited node, the others at which an equally likely change gives the same values.
    rivals: Mapping[Node, set[Node]] = field(default_factory=dict)


def likeliest(found: Sequence[Explanation]) -> Explanation:
    return min(found, key=lambda each: unlikeliness(each.edits))


def ranked(found: Sequence[Explanation], quiet: float) -> Explanation:
    """The data decides first: one that leaves clearly more than another, and more than `quiet`, is out."""
    limit = max(LEAST_GAIN * min(each.after.l2 for each in found), quiet)
    tied = [each for each in found if each.after.l2 <= limit]
    best = likeliest(tied)
    alike = [each for each in tied if unlikeliness(each.edits) == unlikeliness(best.edits)]
    edits, chosen = [], {edit.node for edit in best.edits}
    places: dict[Node, set[Node]] = {}
    for edit in best.edits:
        equals = _in_place_of(edit, best, alike)
        rivals = [other for other in _in_place_of(edit, best, tied) if _claim(other) not in map(_claim, equals)]
        edits.append(replace(edit, equals=tuple(equals), rivals=tuple(rivals)))
        places.setdefault(edit.node, set()).update({other.node for other in equals} - chosen)
    return Explanation(tuple(edits), best.after, places)


def _in_place_of(edit: Edit, best: Explanation, others: Iterable[Explanation]) -> list[Edit]:
    """What the others have where they do without this edit: at its node if anything, or else elsewhere."""
    own, found = set(map(_claim, best.edits)), dict[object, Edit]()
    for other in others:
        if _claim(edit) not in map(_claim, other.edits):
            new = [each for each in other.edits if _claim(each) not in own]
            new = [each for each in new if each.node is edit.node] or new
            found |= {_claim(each): each for each in new[:1]}
    return list(found.values())


def _claim(edit: Edit) -> object:
    """Equal for edits that say the same, however they were arrived at."""
    change = edit.change
    return edit.node, edit.inner, change.name, repr(change.theirs) if isinstance(change, Setting) else change.kind
