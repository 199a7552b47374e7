"""The slips of ports, in words."""

from compare_tensors.core.wording import number
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.results.findings import Worded
from compare_tensors.results.ports import Slip, Slipped

_ROTARY = {
    "interleaved": ("the rotary pairs are interleaved", "interleaves the pairs"),
    "halves": ("the rotary embedding splits each head in halves", "splits each head in halves"),
    "backwards": ("the rotary embedding turns the other way (the sign of the sine)", ""),
    "none": ("the rotary embedding is missing", ""),
}
_HEADS = {"tiled": "tiled (0, 1, 0, 1)", "repeated": "repeated (0, 0, 1, 1)"}
_MASKS = {
    "no padding mask": "the padding mask is missing",
    "inverted padding": "the padding mask is inverted",
    "no causal mask": "the causal mask is missing",
    "no mask": "the causal mask and the padding mask are both missing",
    "one ahead": "the causal mask is off by one: each token also sees the next",
    "one behind": "the causal mask is off by one: a token does not see itself",
    "reversed": "the causal mask is transposed: each token sees those after it",
    "inverted": "the mask is inverted",
    "ignores the cache": "the causal mask starts at the first key, as if there were no cache",
    "causal": "there is a causal mask, where every token should see all the others",
}


@worded.register
def _slipped(it: Slipped) -> Worded:
    model = "the reference" if it.role == "candidate" else "the candidate"
    summary = _summary(it, model)
    params = {"slip": it.slip.value, model[4:]: it.expected, it.role: it.found, "name": it.subject}
    evidence = (
        f"Doing the same in {model} takes the error from {number(it.before, 2)} to {number(it.after, 2)} (relative L2)."
    )
    if it.slip is Slip.FIRST_TOKEN:
        change = "With that token put first" if it.found == "extra" else "Without its first token"
        evidence = f"{change}, {model} gives the same values."
    elif it.slip is Slip.TIE:
        evidence = "Where the indices differ, the values that they point to are equal."
    return Worded(
        it.cause,
        summary if it.role == "candidate" else f"in the reference, {summary}",
        {key: value for key, value in params.items() if value != ""},
        evidence,
        verified=it.verified,
    )


def _summary(it: Slipped, model: str) -> str:
    found, expected = (each if isinstance(each, str) else number(each, 4) for each in (it.found, it.expected))
    of_one = f" (for the {it.subject} alone)" if it.subject in ("queries", "keys") else ""
    match it.slip:
        case Slip.ROTARY_LAYOUT if _ROTARY[found][1]:
            return f"{_ROTARY[found][0]}{of_one}; {model} {_ROTARY[expected][1]}"
        case Slip.ROTARY_LAYOUT:
            return _ROTARY[found][0] + of_one
        case Slip.ROTARY_BASE:
            return f"the rotary base (theta) is {found}{of_one}; {model}'s is {expected}"
        case Slip.ROTARY_OFFSET:
            return f"the rotary positions are offset by {number(float(it.found) - float(it.expected or 0), 6)}{of_one}"
        case Slip.HEAD_GROUPS:
            return f"the key and value heads are {_HEADS[found]}; in {model} they are {_HEADS[expected]}"
        case Slip.ATTENTION_SCALE:
            return f"the attention scale is {found}; {model}'s is {expected}"
        case Slip.MASK:
            return _MASKS[found]
        case Slip.EPSILON:
            return f"the norm's epsilon is {found}; {model}'s is {expected}"
        case Slip.GAIN:
            return f"the norm multiplies by {found}; {model} multiplies by {expected}"
        case Slip.NORM:
            return f"the norm is {found}; {model}'s is {expected}"
        case Slip.SWAP:
            return "gate and up are swapped: the activation is applied to the other projection"
        case Slip.ACTIVATION:
            return f"it applies {found}; {model} applies {expected}"
        case Slip.WEIGHT_LAYOUT:
            return f"the weight {it.subject} is {found}"
        case Slip.WEIGHT:
            return f"the weight {found} holds other values than {model}'s" + (
                f" {it.subject}" if it.subject != found else ""
            )
        case Slip.BIAS:
            return f"the bias {it.subject} is missing" if it.subject.endswith("bias") else f"{it.subject} is not added"
        case Slip.POOLING:
            return f"the pooling takes {found}; {model} takes {expected}"
        case Slip.FIRST_TOKEN if found == "extra":
            return f"there is a first token (BOS or CLS) that {model} lacks"
        case Slip.FIRST_TOKEN:
            return "the first token (BOS or CLS) is missing"
        case Slip.CONSTANT if it.found == 0 and it.subject == "mul":
            return f"a term of {model}'s is missing"
        case Slip.CONSTANT:
            return f"a constant is {found} where {model}'s {it.subject} has {expected}"
        case Slip.LEFT_OUT:
            return f"{model}'s {it.subject} is left out"
        case Slip.TIE:
            return (
                f"ties among the values of {it.subject} are broken in another order, which top-k and sorting leave open"
            )
