"""Why a node gives other values, in words, with reference and candidate the right way round."""

import math
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import NamedTuple

import numpy as np

from compare_tensors.core.wording import bracketed, counted, listed, number, printable, shortened
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.results import changes
from compare_tensors.results import node_findings as found
from compare_tensors.results.changes import BiasSlip, Change, Formula, Plain, WeightLayout
from compare_tensors.results.findings import Cause, Finding, Worded

SHOWN_VALUES = 8  # of an attribute that is a tensor
SHOWN_RIVALS = 2
LIST_WIDTH = 50  # characters, after which the rest of a list is left out
SHARP = 1e-3  # relative; a number that the values fix more loosely than this is given as "about"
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
    Formula.CENTRED: ("LayerNormalization", "subtracts the mean, as a LayerNorm does and an RMS norm does not"),
    Formula.SINGLE_AXIS_SOFTMAX: ("Softmax of opset 13", "takes it over this axis alone, as from opset 13 on"),
    Formula.ZERO_OVER_ZERO: ("", "gives 0 where this Div makes NaN of 0 / 0"),
    Formula.FLOOR_REMAINDER: ("", "gives the remainder the divisor's sign, as if fmod were ignored"),
    Formula.POWER_BY_LOG: ("", "takes the power as exp(y log x), which is NaN for a negative base"),
    Formula.POWER_OF_MAGNITUDE: ("", "drops the sign of a negative base"),
    Formula.KERAS_HARD_SIGMOID: ("", "uses HardSigmoid's default slope of 0.2, not 1/6"),
    Formula.UNSCALED_CELU: ("", "leaves out the factor alpha before exp(x / alpha) - 1"),
    Formula.LP_MEAN: ("", "divides by the number of values"),
    Formula.SIGN_OF_ZERO: ("", "takes the sign of zero for 1"),
    Formula.NEGATIVE_CLAMPED: ("", "takes a negative index for 0, and does not count it from the end"),
    Formula.NEGATIVE_GIVES_ZERO: ("", "gives zeros for a negative index, and does not count it from the end"),
    Formula.SYMMETRIC_PAD: ("", "repeats the edge as it reflects, as a symmetric pad does"),
    Formula.QUANTIZER_WRAPS: ("", "lets the values that do not fit wrap around, and does not saturate them"),
    Formula.HALF_SUM: ("", "keeps the running sum in float16, which loses the later terms or overflows"),
    Formula.WHOLE_KERNEL_DIVISOR: ("", "takes the whole kernel as the divisor, even where a window overhangs the end"),
    Formula.PAD_NOT_COUNTED: ("", "leaves the Pad's zeros out of the divisor, as if folded without count_include_pad"),
    Formula.PAD_NOT_COMPARED: ("", "leaves the Pad's values out of the maximum, as if it were folded into the pool"),
    Formula.PADS_WITH_ZEROS: ("", "pads with zeros, which win over negative values"),
    Formula.SCATTER_ADDS: ("", "adds the updates, repeated indices included, where this scatter overwrites"),
    Formula.SCATTER_MULTIPLIES: ("", "multiplies by the updates, where this scatter overwrites"),
    Formula.SCATTER_KEEPS_LARGEST: ("", "keeps the largest value at each index, where this scatter overwrites"),
    Formula.SCATTER_KEEPS_SMALLEST: ("", "keeps the smallest value at each index, where this scatter overwrites"),
    Formula.PLAIN_EXP: ("", "takes exp of the input as it is, and that overflows or underflows"),
    Formula.LOG_OF_SOFTMAX: ("", "takes the log of a softmax, which underflows to zero"),
    Formula.INT32_WRAPS: ("", "holds int64 values in 32 bits, where they wrap around"),
    Formula.INT32_SATURATES: ("", "holds int64 values in 32 bits, where they saturate"),
    Formula.INTEGERS_AS_FLOATS: ("", "holds int64 values as float32, which rounds those above 2^24"),
    Formula.CAST_SATURATES: ("", "saturates the values that do not fit the new type"),
    Formula.INT16_PAIRS: ("", "adds pairs of products in 16 bits, where they saturate, as x86 does without VNNI"),
    Formula.MASKED_ROWS_ZERO: ("", "gives zeros for the rows that are fully masked"),
    Formula.MASKED_ROWS_NAN: ("", "gives NaN for the rows that are fully masked"),
    Formula.MASKED_ROWS_UNIFORM: ("", "spreads the rows that are fully masked evenly over all keys"),
    Formula.CAUSAL: ("", "applies a causal mask, which is missing here"),
    Formula.MASK_LATER: ("", "has the mask off by one, towards the later keys"),
    Formula.MASK_EARLIER: ("", "has the mask off by one, towards the earlier keys"),
    Formula.MASK_TRANSPOSED: ("", "has the mask transposed"),
    Formula.MASK_INVERTED: ("", "has the mask inverted"),
    Formula.HEADS_TILED: ("", "has the shared heads tiled (0, 1, 0, 1), not repeated (0, 0, 1, 1)"),
    Formula.HEADS_REPEATED: ("", "has the shared heads repeated (0, 0, 1, 1), not tiled (0, 1, 0, 1)"),
    Formula.ROTARY_INTERLEAVED: ("", "has the rotary pairs interleaved; the other side splits each head in halves"),
    Formula.ROTARY_HALVES: ("", "splits each head in halves for the rotary pairs; the other side interleaves them"),
    Formula.ROTARY_BACKWARDS: ("", "turns the rotary pairs the other way"),
    Formula.GATE_AND_UP: ("", "has the gate and up projections swapped"),
    Formula.ROTARY_LEFT_OUT: ("", "leaves out the rotary embedding"),
}
_RECURRENT_INPUTS = {4: "sequence lengths", 5: "initial hidden state", 6: "initial cell state", 7: "peepholes"}
_OPTIONAL_INPUTS = {
    "Clip": {1: "lower bound", 2: "upper bound"},
    "Pad": {2: "value to pad with"},
    "Attention": {3: "mask"},
    "Trilu": {1: "diagonal k"},
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _RECURRENT_INPUTS),
}
_PARTS = {
    found.Part.ATTENTION_SCALE: "the attention scale",
    found.Part.ATTENTION_MASK: "the attention mask",
    found.Part.EPSILON: "the epsilon",
    found.Part.BIAS: "the bias",
    found.Part.CENTRING: "the subtraction of the mean, as an RMS norm does",
}


class _Terms(NamedTuple):
    phrase: str = ""  # follows "the candidate", where the two values do not say it
    ours: Plain = None
    theirs: Plain = None
    subject: str = ""  # what has these values, if its name does not say
    shown: str = ""  # `theirs`, as far as it is known


@worded.register
def _edited(finding: found.Edited) -> Worded:
    words = _claim(finding)
    equals, rivals = ([_rival(finding, other) for other in others] for others in (finding.equals, finding.rivals))
    summary = f"{words.summary}; or else {equals[0]}" if equals else words.summary
    evidence, params = words.evidence, dict(words.params)
    if rest := equals[1:] + rivals:
        more = f"; and {len(rest) - SHOWN_RIVALS} more" if rest[SHOWN_RIVALS:] else ""
        evidence += f" The same values come if {'; or if '.join(rest[:SHOWN_RIVALS])}{more}."
    if equals or rivals:
        params["rivals"] = equals + rivals
    return replace(words, summary=summary, evidence=evidence, params=params)


def _rival(finding: found.Edited, other: found.Edited) -> str:
    place = "" if other.tensor == finding.tensor else f", at {shortened(printable(other.tensor))}"
    return _claim(other).summary + place


def _claim(finding: found.Edited) -> Worded:
    change = finding.change
    words = _sentence(finding, finding.role, change.name, _edit_terms(finding), finding.stated)
    if isinstance(change, changes.IgnoreAttribute) and change.theirs is not None and finding.role == "candidate":
        words = replace(words, summary=f"{words.summary}, as if the attribute were ignored")
    if isinstance(change, changes.Setting) and change.allowed:
        evidence = words.evidence
        if _is_loose(finding):
            evidence += f" The values allow {number(change.allowed[0], 3)} to {number(change.allowed[1], 3)}."
        words = replace(words, evidence=evidence, params={**words.params, "range": list(change.allowed)})
    if finding.is_fused:
        words = replace(words, summary=f"in one fused kernel for these nodes, {words.summary}")
    if finding.inner is None:
        return words
    summary = f"in its body, at {printable(finding.inner.name)}: {words.summary}"
    return replace(words, summary=summary, params={**words.params, "inner_node": finding.inner.name})


def _edit_terms(finding: found.Edited) -> _Terms:
    change, terms = finding.change, _terms(finding.change)
    if isinstance(finding, found.BoundNotReached):
        beyond = f"{'at least' if finding.is_upper else 'at most'} about {number(finding.reached)}"
        bound = f"its bound {printable(change.name)} is {beyond}, if it has one"
        deed = f"{terms.phrase}, or has a wider one" if terms.phrase else f"does not clip at {_spelled(terms.ours)}"
        return _Terms(f"{deed}: {bound}", terms.ours)
    if isinstance(change, changes.SkipNode) and finding.part:
        return terms._replace(phrase=f"leaves out {_PARTS[finding.part]}")
    if isinstance(finding, found.SameAsSkipped):
        return terms._replace(phrase=f"computes what skipping this {change.name} gives")
    if isinstance(change, changes.SetConstant) and finding.part in (found.Part.ATTENTION_SCALE, found.Part.EPSILON):
        terms = terms._replace(subject=f"{_PARTS[finding.part]} ({shortened(printable(change.name))})")
    if not isinstance(change, changes.Setting) or not change.allowed or not _is_loose(finding):
        return terms
    low, high = change.allowed
    if low == 0 and high < math.inf:  # an epsilon, which people choose by its decade
        decade = 10.0 ** math.floor(math.log10(high))
        return terms._replace(shown=f"about {number(max(decade, change.number or 0))} or less")
    is_open = low > 0 and high > 2 * (change.number or high)
    return terms._replace(shown=f"about {_spelled(terms.theirs)}{' or more' if is_open else ''}")


def _is_loose(finding: found.Edited) -> bool:
    change = finding.change
    if not isinstance(change, changes.Setting) or not change.allowed or not isinstance(change.ours, float):
        return False
    low, high = change.allowed
    return low == 0 < high or high - low > 2 * SHARP * abs(change.number or change.ours)


@worded.register
def _folded(finding: found.FoldedWeights) -> Worded:
    first = finding.edits[0]
    phrase = f"has these nodes folded into weights that differ from what {printable(first.change.name)} gives"
    if as_if := finding.as_if:
        phrase = f"has these nodes folded as if {as_if.name} were {_spelled(as_if.theirs)}, not {_spelled(as_if.ours)}"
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
    params = {"type": "float16", "largest": finding.largest, "keep_in_float32": list(finding.keep)}
    names = listed(list(map(printable, finding.keep)), SHOWN_VALUES)
    fix = f"Keep {names} in float32, with no cast between them. Run so, the rest in float16, the outputs are right."
    return Worded(finding.cause, summary, params, evidence, fix if finding.keep else "")


@worded.register
def _mask_overflow(finding: found.MaskOverflows) -> Worded:
    summary = (
        f"the mask value {number(finding.lowest)} overflows float16 to -inf, "
        f"so {printable(finding.softmax)} makes NaN of the rows that are fully masked"
    )
    evidence = "Run with the mask in float16, the same values are NaN."
    fix = "" if finding.cure is None else f"Mask with {finding.cure:g}. Run that way, no value is NaN."
    return Worded(finding.cause, summary, {"type": "float16", "lowest": finding.lowest}, evidence, fix)


@worded.register
def _mask_sizes(finding: found.MaskSizes) -> Worded:
    ours, theirs = finding.ours, finding.theirs
    phrase = f"masks with {number(theirs)}, not {number(ours)}, which decides the rows that are fully masked"
    return _sentence(finding, finding.role, "mask", _Terms(phrase, ours, theirs), True)


@worded.register
def _one_pass(finding: found.OnePassVariance) -> Worded:
    summary = (
        f"the {finding.role} loses the variance to cancellation, as E[x^2] - E[x]^2 does "
        f"when the mean is {number(finding.ratio, 2)} times the spread"
    )
    evidence = "Each row is right but for its variance, which is off by as much as rounding E[x^2] can make it."
    return Worded(finding.cause, summary, {"mechanism": "one-pass variance", "ratio": finding.ratio}, evidence)


@worded.register
def _exp(finding: found.ExpOutOfRange) -> Worded:
    phrase = _FORMULAS[Formula.LOG_OF_SOFTMAX if finding.is_underflow else Formula.PLAIN_EXP][1]
    evidence = "It is wrong just where that exp leaves the range of float32."
    return Worded(finding.cause, f"the {finding.role} {phrase}", {"mechanism": "exp out of range"}, evidence)


@worded.register
def _approximate(finding: found.ApproximateKernel) -> Worded:
    summary = (
        f"the {finding.role}'s {finding.op_type} is an imprecise kernel, off by up to {number(finding.largest, 2)}"
    )
    evidence = "The error is a function of the input value alone, and is neither a gain nor an offset."
    return Worded(finding.cause, summary, {"mechanism": "approximation", "largest": finding.largest}, evidence)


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
        shown = [_spelled(terms.ours), terms.shown or _spelled(terms.theirs)][:: -1 if role == "reference" else 1]
        summary = f"{terms.subject or subject} is {shown[1]} in the candidate, {shown[0]} in the reference"
    params = {"name": name, "reference": reference, "candidate": candidate, "stated": stated}
    if isinstance(finding.proof, found.NotReached):
        return Worded(finding.cause, summary, params, "These inputs do not reach the values that differ.")
    if isinstance(finding.proof, found.StopsAlike):
        evidence = f"The {role} cannot run it on these inputs, and with that change neither can the other model."
        return Worded(finding.cause, summary, params, evidence)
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
        case changes.IgnoreAttribute(name, ours, None):
            return _Terms(f"ignores {printable(name)}, which is {_spelled(ours)} here", ours)
        case changes.Setting("approximate", ours, theirs, steps=changes.Steps()):
            forms = {"none": "the exact GELU for its tanh approximation", "tanh": "the tanh approximation of GELU"}
            return _Terms(f"computes {forms[str(theirs)]}", ours, theirs)
        case changes.SetConstant(name, list(ours), list(theirs)) if _spelled(ours).endswith("...]"):
            changed = sum(own != other for own, other in zip_longest(ours, theirs))
            return _Terms(f"has other weights in {printable(name)}: {changed} of {len(ours)} values", ours, theirs)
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
        case changes.IgnoreInput(name, position, op_type):
            what = _OPTIONAL_INPUTS.get(op_type, {}).get(position, f"zero point {printable(name)}")
            return _Terms(f"ignores the {what}")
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
        case changes.OffsetWeight(offset=offset):
            how = "1 + w" if offset > 0 else "w - 1"
            return _Terms(f"scales by {how}, where w is {name}", "w", how)
        case changes.SiblingWeights(is_gated=True):
            return _Terms("has the gate and up projections swapped")
        case changes.SiblingWeights(sibling=sibling):
            return _Terms(f"uses the weights of {printable(sibling)} here")
        case changes.ChangeBias(slip=slip):
            return _Terms(_BIAS_SLIPS[slip].format(name))
        case changes.ReplaceWeight(same_as=Change() as rearrangement):
            return _weight_terms(rearrangement)
        case changes.ReplaceWeight(scaled=(scale, factor)):
            phrase = f"has {name} about {number(factor, 2)} times as large, by its scale {printable(scale)}"
            return _Terms(phrase, 1.0, factor)
        case changes.ReplaceWeight(values=values, old_shape=tuple(shape)):
            ours, theirs = bracketed(shape), bracketed(values.shape)
            return _Terms(f"has {name} in another shape: {theirs}, not {ours}", ours, theirs)
        case changes.ReplaceWeight(_, _, values, changed, error):
            share = f"{changed:,} of {counted(values.size, 'value')}"
            share += f", all in {_rows(change.rows)}" if change.rows else ""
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


def _rows(rows: range) -> str:
    return f"row {rows.start}" if len(rows) == 1 else f"rows {rows.start} to {rows.stop - 1}"


def _spelled(value: Plain) -> str:
    if isinstance(value, list):
        items = [_spelled(item) for item in value]
        widths = accumulate(len(item) + len(", ") for item in items)
        whole = [item for item, width in zip(items, widths, strict=True) if width <= LIST_WIDTH]
        return bracketed(items if whole == items else [*whole, "..."])
    if isinstance(value, float):
        return number(value, 7)
    return "not set" if value is None else printable(str(value))
