"""Why a node gives other values, in words, with reference and candidate the right way round."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from compare_tensors.core.wording import bracketed, counted, listed, number, printable, shortened
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.results import changes
from compare_tensors.results import node_findings as found
from compare_tensors.results.changes import BiasSlip, Change, Formula, Plain, WeightLayout
from compare_tensors.results.findings import Cause, Finding, Worded

SHOWN_VALUES = 8  # of an attribute that is a tensor
TORCH_GATES = ("ifco", "rzh")
_LAYOUTS = {
    WeightLayout.TRANSPOSED: "transposed",
    WeightLayout.FIRST_AXES_SWAPPED: "transposed in its first two axes",
    WeightLayout.LAST_AXES_SWAPPED: "transposed in its last two axes",
    WeightLayout.CHANNELS_LAST: "laid out channels-last (OHWI)",
    WeightLayout.KERNEL_FIRST: "laid out kernel-first (HWIO)",
    WeightLayout.KERNEL_FLIPPED: "with its kernel flipped",
    WeightLayout.CHANNELS_REVERSED: "with its input channels reversed",
}
_BIAS_SLIPS = {
    BiasSlip.LEFT_OUT: "leaves out the bias {}",
    BiasSlip.RECURRENT_HALF_LEFT_OUT: "leaves out the recurrent half of the bias {}",
    BiasSlip.ONE_ADDED_TO_FORGET_GATE: "adds 1 to the bias of the forget gate",
}
_FORMULAS = {  # the operator that it amounts to, if another, and what it does
    Formula.QUICK_GELU: ("QuickGelu", "uses x * sigmoid(1.702 x) for GELU"),
    Formula.SILU: ("Swish", "uses SiLU for GELU"),
    Formula.RELU6: ("Relu6", "clips at 6"),
    Formula.HALVES_AWAY_FROM_ZERO: ("", "rounds halves away from zero"),
    Formula.HALVES_UP: ("", "rounds halves up"),
    Formula.FLAT_SOFTMAX: ("Softmax of opset 11", "takes it over all axes from this one on, as before opset 13"),
    Formula.FLOOR_DIVISION: ("FloorDiv", "rounds the quotient down"),
    Formula.UNCENTRED: ("RMSNormalization", "does not subtract the mean"),
    Formula.UNBIASED_VARIANCE: ("", "divides the variance by n - 1"),
    Formula.EPSILON_OUTSIDE: ("", "adds epsilon after the square root"),
}
_RECURRENT_INPUTS = {4: "sequence lengths", 5: "initial hidden state", 6: "initial cell state"}


class _Terms(NamedTuple):
    phrase: str = ""  # follows "the candidate", where the two values do not say it
    ours: Plain = None
    theirs: Plain = None


@worded.register
def _edited(finding: found.Edited) -> Worded:
    name, terms = finding.change.name, _terms(finding.change)
    if isinstance(finding, found.SameAsSkipped):
        terms = terms._replace(phrase=f"computes what skipping this {name} gives")
    elif isinstance(finding, found.BoundNotReached):
        beyond = f"{'at least' if finding.is_upper else 'at most'} about {number(finding.reached)}"
        phrase = f"does not clip at {_spelled(terms.ours)}: its bound {printable(name)} is {beyond}, if it has one"
        terms = _Terms(phrase, terms.ours)
    words = _sentence(finding, finding.role, name, terms, finding.stated)
    if finding.inner is None:
        return words
    summary = f"in its body, at {printable(finding.inner.name)}: {words.summary}"
    return replace(words, summary=summary, params={**words.params, "inner_node": finding.inner.name})


@worded.register
def _folded(finding: found.FoldedWeights) -> Worded:
    first = finding.edits[0]
    phrase = f"has these nodes folded into weights that differ from what {printable(first.change.name)} gives"
    return _sentence(finding, first.role, first.change.name, _terms(first.change)._replace(phrase=phrase), True)


@worded.register
def _transposed(finding: found.EquallyTransposed) -> Worded:
    phrase = f"may instead have {printable(finding.weight)} transposed, which comes to the same"
    return _sentence(finding, finding.role, finding.weight, _Terms(phrase, None, "transposed"), False)


@worded.register
def _extra(finding: found.ExtraNodes) -> Worded:
    extra = listed([f"{printable(op_type)} ({printable(name)})" for name, op_type in finding.nodes])
    first = finding.nodes[0][1]
    return _sentence(finding, finding.role, first, _Terms(f"also runs {extra}", None, first), True)


@worded.register
def _resized(finding: found.ResizedOtherwise) -> Worded:
    # The engine speaks of the output that it was shown, which is not always the candidate's.
    whose = "in the reference, " if finding.role == "reference" else ""
    same = f"The {finding.role}'s output is that of {finding.same_as}." if finding.same_as else ""
    return Worded(finding.cause, whose + finding.told.summary, finding.told.params, same, verified=finding.verified)


@worded.register
def _overflow(finding: found.NodeOverflows) -> Worded:
    reach = f"reach {number(finding.largest)}," if math.isfinite(finding.largest) else "go"
    summary = f"it overflows float16: its values {reach} beyond 65504"
    evidence = "That accounts for the values that are not finite on the float16 side."
    params = {"type": "float16", "largest": finding.largest}
    return Worded(finding.cause, summary, params, evidence, "Keep it in float32.")


@worded.register
def _rounding(finding: found.OnlyRounding) -> Worded:
    summary = "rounding alone can do this much; the stated tolerance is tighter than that"
    return Worded(finding.cause, summary, verified=False)


@worded.register
def _inputs(finding: found.OtherInputs) -> Worded:
    summary = f"the two runs were fed different values of {printable(finding.name)}"
    return Worded(finding.cause, summary, {"name": finding.name}, "The nodes after it were replayed on the dump's own.")


def _sentence(finding: Finding, role: str, name: str, terms: _Terms, stated: bool) -> Worded:
    reference, candidate = (terms.theirs, terms.ours) if role == "reference" else (terms.ours, terms.theirs)
    if terms.phrase:
        summary = f"the {role} {terms.phrase}"
    elif finding.cause is Cause.OPERATOR:
        summary = f"the candidate runs {_spelled(candidate)} where the reference runs {_spelled(reference)}"
    else:
        subject = ("" if finding.cause is Cause.ATTRIBUTE else "the constant ") + shortened(printable(name))
        summary = f"{subject} is {_spelled(candidate)} in the candidate, {_spelled(reference)} in the reference"
    params = {"name": name, "reference": reference, "candidate": candidate, "stated": stated}
    assert isinstance(finding.proof, found.Replayed)
    before, after = finding.proof.before, number(finding.proof.after, 2)
    effect = f"its error falls from {number(before, 2)} to {after}"
    if before == math.inf:
        effect = f"it gives the other side's output to within {after}"
    return Worded(finding.cause, summary, params, f"Replayed that way, {effect} (relative L2).")


def _terms(change: Change) -> _Terms:
    match change:
        case changes.SetAttribute("dilations", ours, theirs, {"pads": pads}):
            return _Terms(f"ignores the dilations {ours}, and pads by {pads}", ours, theirs)
        case changes.Setting(_, np.ndarray() as ours, np.ndarray() as theirs):
            return _Terms("", ours.ravel()[:SHOWN_VALUES].tolist(), theirs.ravel()[:SHOWN_VALUES].tolist())
        case changes.Setting(_, ours, theirs):
            return _Terms("", ours, theirs)
        case changes.RunOtherNode(name, opsets=(ours, theirs)):
            return _Terms("", f"{name} of opset {ours}", f"{name} of opset {theirs}")
        case changes.ReplaceOperator(name, theirs) | changes.RunOtherNode(name, theirs):
            return _Terms("", name, theirs)
        case changes.SkipNode(name):
            return _Terms(f"skips this {name}", name, "Identity")
        case changes.UseFormula(name, formula):
            operator, phrase = _FORMULAS[formula]
            return _Terms(phrase, name, operator or name)
        case changes.RoundInCast(_, is_down):
            how = "down" if is_down else "to the nearest"
            return _Terms(f"rounds {how} where Cast truncates", "toward zero", how)
        case changes.Rewire():
            ours, theirs = list(change.ours.values()), list(change.theirs.values())
            return _Terms(printable(f"feeds it {', '.join(theirs)} in place of {', '.join(ours)}"), ours, theirs)
        case changes.ReverseInputs():
            return _Terms("takes the inputs in the opposite order")
        case changes.IgnoreInput(_, position):
            return _Terms(f"ignores the {_RECURRENT_INPUTS[position]}")
        case changes.SwapBranches():
            return _Terms("takes the other branch")
    return _weight_terms(change)


def _weight_terms(change: Change) -> _Terms:
    name = printable(change.name)
    match change:
        case changes.RearrangeWeight(_, _, layout, is_inverse):
            how = f"read as if {_LAYOUTS[layout]}" if is_inverse else _LAYOUTS[layout]
            return _Terms(f"has {name} {how}", None, how)
        case changes.ReorderGates(_, _, ours, theirs, weights):
            whose = " (PyTorch's)" if theirs in TORCH_GATES else ""
            how = f"with the gates in the order {', '.join(theirs)}{whose}, not {', '.join(ours)}"
            return _Terms(f"has {printable(', '.join(weights.values()))} {how}", None, how)
        case changes.ChangeBias(slip=slip):
            return _Terms(_BIAS_SLIPS[slip].format(name))
        case changes.ReplaceWeight(same_as=Change() as rearrangement):
            return _weight_terms(rearrangement)
        case changes.ReplaceWeight(values=values, old_shape=tuple(shape)):
            return _Terms(f"has {name} in another shape", bracketed(shape), bracketed(values.shape))
        case changes.ReplaceWeight(_, _, values, changed, error):
            share = f"{changed:,} of {counted(values.size, 'value')}"
            return _Terms(f"has other weights in {name}: {share}, by {number(error, 2)} in relative L2")
        case changes.AddWeight(is_appended=True):
            return _Terms(f"has one more weight here, {name}")
        case changes.AddWeight(_, position):
            return _Terms(f"gives it a weight as input {position}, where there is none")
        case changes.DropWeight():
            return _Terms(f"leaves out {name}")
        case changes.ReplaceBodyWeights():
            return _Terms(f"has other values in {name}, a weight of its body")
    raise TypeError(f"no wording for {type(change).__name__}")


def _spelled(value: Plain) -> str:
    if isinstance(value, list):
        return shortened(bracketed([_spelled(item) for item in value]))
    if isinstance(value, float):
        return number(value, 7)
    return "not set" if value is None else printable(str(value))
