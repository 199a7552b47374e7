"""All that a comparison lists, in order: the tensors, and among them those that could not be compared."""

import math
from collections import defaultdict
from dataclasses import dataclass

from compare_tensors.results import Comparison, TensorResult, Verdict


@dataclass(frozen=True)
class Absent:
    name: str
    status: str
    reason: str
    verdict: Verdict  # what it makes of the comparison
    side: int = 0  # whose name it has: 0 for the reference, 1 for the candidate
    severity: float = math.inf


def members(comparison: Comparison) -> list[TensorResult | Absent]:
    """One that was not compared follows the tensor that it follows on its own side, or else comes last."""
    tensors = comparison.tensors
    absent = _absent(comparison)
    after: dict[int, list[Absent]] = defaultdict(list)  # by a tensor's position
    for side, names in enumerate(comparison.orders):
        compared = {(result.name, result.name_candidate or result.name)[side]: at for at, result in enumerate(tensors)}
        last = -1
        for name in names:
            last = compared.get(name, last)
            if (side, name) in absent:
                after[last].append(absent.pop((side, name)))
    found: list[TensorResult | Absent] = [*after[-1]]
    for at, result in enumerate(tensors):
        found += [result, *after[at]]
    return [*found, *absent.values()]


def _absent(comparison: Comparison) -> dict[tuple[int, str], Absent]:
    is_fault = comparison.graph.lacks_output if comparison.graph else not comparison.common
    found = [
        Absent(name, f"only in {role}", f"Only the {role} has this tensor.", "differ" if is_fault else "match", side)
        for side, role in enumerate(("reference", "candidate"))
        for name in (comparison.only_reference, comparison.only_candidate)[side]
    ]
    found += [Absent(each.name, "not checked", each.reason, "incomplete") for each in comparison.unchecked]
    return {(each.side, each.name): each for each in found}
