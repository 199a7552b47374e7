"""What the wordings of all causes between two tensors share, and the error's pattern in words."""

import math

from compare_tensors.core.wording import bracketed, counted, number, share
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.results import tensor_findings as found
from compare_tensors.results.findings import Cause, Worded

LISTED = 4096  # numbers of one parameter that go into a report
_RELATIONS = {
    "unrelated": "as large as between unrelated tensors",
    "function": "a function of the value alone, as from another activation or a gamma curve",
    "proportional": "proportional to the value (about {} of it)",
    "independent": "independent of the value",
}


def shown(finding: found.TensorFinding, summary: str, fix: str = "", evidence: str = "", **params: object) -> Worded:
    """`fix` is a statement about the arrays `reference` and `candidate`. `evidence` is for a finding with no proof."""
    params = {name: list(value) if isinstance(value, tuple) else value for name, value in params.items()}
    if finding.explained is not None:
        params["explained"] = finding.explained
    fix = worded(finding.passes_as).fix if finding.passes_as else fix
    if fix and (short := finding.once_padded):
        lost = math.prod(short.shape) - short.count
        padded = f"np.pad({short.side}.ravel().astype(float), (0, {lost}), constant_values=np.nan)"
        fix = f"{short.side} = {padded}.reshape({short.shape}); {fix}"
    return Worded(str(finding.cause), summary, params, evidence or _proof(finding), fix, verified=finding.verified)


def subscript(margins: found.Margins) -> str:
    return bracketed([f"{first or ''}:{-last or ''}" for first, last in margins])


def _proof(finding: found.TensorFinding) -> str:
    match finding.proof:
        case found.Passes() if finding.cause is Cause.OVERFLOW:
            return "Every other value passes."
        case found.Passes(steps, before, after, is_undone, is_of_all):
            doing = f"{'Undoing' if is_undone else 'Accounting for'} {_pronoun(steps)}"
            if not is_of_all:
                return f"With that accounted for, all other values pass, with a largest error of {number(after, 2)}."
            if before is None:
                return f"{doing} makes the comparison pass, with a largest error of {number(after, 2)}."
            return f"{doing} takes the largest error from {number(before, 2)} to {number(after, 2)}."
        case found.WithinAStep():
            return "Each value is within what one step of that format, before the activation, makes of it."
        case found.Reduces(steps) if finding.explained is not None:
            amount = f"about {share(finding.explained, 1)}" if finding.explained < 0.99 else "over 99%"
            removes = f"removes {amount} of the squared error"
            return f"Accounting for {_pronoun(steps)} {removes}, but that does not prove it."
    return ""


def _pronoun(steps: int) -> str:
    return {1: "it", 2: "both"}.get(steps, "all of these")


@worded.register
def _coarser_run(it: found.CoarserRun) -> Worded:
    names = "fp16 or TF32" if it.precision == "fp16" else it.precision
    what = f"a deep network's drift in {names}" if it.is_drift else f"{names} arithmetic"
    return Worded(
        str(it.cause),
        f"The error has the size and form of {what}.",
        {"format": it.precision, "drift": it.is_drift},
        f"It is {number(it.steps, 2)} {it.precision} steps, and nothing in it stands out.",
        f"--precision {it.precision}{' --drift' if it.is_drift else ''}  # if that is how it ran",
        verified=False,
    )


@worded.register
def _other_sum(it: found.OtherSum) -> Worded:
    sums = f"{number(it.reference, 7)} against {number(it.candidate, 7)}"
    return Worded(
        it.cause,
        f"The values shown agree, but the sum of all is {sums}; the limit is {number(it.allowed, 2)} apart.",
        {"reference": it.reference, "candidate": it.candidate, "allowed": it.allowed},
        verified=False,
    )


@worded.register
def _too_few_digits(it: found.TooFewDigits) -> Worded:
    decimals = counted(it.decimals, "decimal")
    if it.may_be_exact:
        summary = f"They agree to {decimals}, and the printout does not show whether it was rounded there."
    else:
        summary = f"Text with {decimals} says too little of values of about {number(it.size, 2)}."
    return Worded(it.cause, summary, {"decimals": it.decimals}, verified=False)


@worded.register
def _pattern(it: found.ErrorPattern) -> Worded:
    text = "The only mismatches are NaN or infinite values; the finite ones pass."
    if isinstance(it, found.ConstantSide):
        text = f"The {it.side} seems to hold nothing but {number(it.value, 6)}: was it ever written?"
    elif isinstance(it, found.ErrorTraits):
        traits = [f"{'dense' if it.is_dense else 'sparse'} ({share(it.mismatched, it.count)} of the values)"]
        if it.bias is not None:
            lead = f"{number(abs(it.bias), 2)} {'higher' if it.bias > 0 else 'lower'}"
            traits.append(f"biased (the candidate is {lead} on average)" if it.bias else "unbiased")
        if it.relation:
            traits.append(_RELATIONS[it.relation].format(share(it.ratio, 1)))
        traits += [f"{'growing' if grows else 'shrinking'} along axis {axis}" for axis, grows in it.trends]
        if it.follows is not None and not it.trends:
            traits.append(f"of a size that follows axis {it.follows} alone")
        text = f"The error is {', '.join(traits)}."
    return Worded(it.cause, text, verified=False)
