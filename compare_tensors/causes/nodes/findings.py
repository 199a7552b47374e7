"""Putting a verified edit into words, with reference and candidate the right way round."""

import math
from typing import Any

from compare_tensors.core.wording import bracketed, number, printable, shortened
from compare_tensors.match.evidence import Evidence
from compare_tensors.noise.distance import Miss
from compare_tensors.replay.span import Edit
from compare_tensors.results.findings import Worded


def from_edit(edit: Edit, evidence: Evidence, proof: str) -> Worded:
    reference, candidate = evidence.roles(edit.ours, edit.theirs)
    name = shortened(printable(edit.name))
    if edit.phrase:
        summary = f"the {evidence.role} {edit.phrase}"
    elif edit.cause == "operator":
        summary = f"the candidate runs {printable(candidate)} where the reference runs {printable(reference)}"
    else:
        summary = contrast(name if edit.cause == "attribute" else f"the constant {name}", reference, candidate)
    params = {"name": edit.name, "reference": reference, "candidate": candidate, "stated": edit.stated}
    if edit.inner:
        summary, params["inner_node"] = f"in its body, at {printable(edit.inner)}: {summary}", edit.inner
    return Worded(edit.cause, summary, params, proof)


def contrast(subject: str, reference: Any, candidate: Any) -> str:
    return f"{subject} is {_spelled(candidate)} in the candidate, {_spelled(reference)} in the reference"


def proof(before: Miss, after: Miss) -> str:
    if before.l2 == math.inf:
        return f"Replayed that way, it gives the other side's output to within {number(after.l2, 2)} (relative L2)."
    return f"Replayed that way, its error falls from {number(before.l2, 2)} to {number(after.l2, 2)} (relative L2)."


def overflow(largest: float) -> Worded:
    reach = f"reach {number(largest)}," if math.isfinite(largest) else "go"
    summary = f"it overflows float16: its values {reach} beyond 65504"
    evidence = "That accounts for the values that are not finite on the float16 side."
    return Worded("overflow", summary, {"type": "float16", "largest": largest}, evidence, "Keep it in float32.")


def only_noise() -> Worded:
    return Worded(
        "arithmetic", "rounding alone can do this much; the stated tolerance is tighter than that", verified=False
    )


def other_inputs(name: str) -> Worded:
    summary = f"the two runs were fed different values of {printable(name)}"
    return Worded("inputs", summary, {"name": name}, "The nodes after it were replayed on the dump's own.")


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return shortened(bracketed([_spelled(item) for item in value]))
    if isinstance(value, float):
        return number(value, 7)
    return "not set" if value is None else printable(str(value))
