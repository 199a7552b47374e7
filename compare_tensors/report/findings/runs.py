"""Causes of a whole run, in words."""

import math
from collections.abc import Mapping

from compare_tensors.core.wording import listed, number, printable, shortened
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.results import run_findings as found
from compare_tensors.results.findings import Finding, Worded
from compare_tensors.results.run_findings import InputSlip, Scope

REPRODUCED = 2  # times less error
IMPRECISE_BELOW = 1e-2  # relative L2; more is another result, and not the same one with fewer digits
_SCOPES = {
    Scope.WEIGHTS: "keeps its weights in",
    Scope.ACTIVATIONS: "multiplies activations in",
    Scope.PRODUCTS: "multiplies in",
    Scope.ALL: "computes in",
}
_SLIPS = {
    InputSlip.CHANNELS_LAST: "in another layout: its memory was channels-last (NHWC), and was read as NCHW",
    InputSlip.CHANNELS_FIRST: "in another layout: its memory was channels-first (NCHW), and was read as NHWC",
    InputSlip.COLUMN_MAJOR: "in another layout: its memory was in column-major order",
    InputSlip.TRANSPOSED: "in another layout: its last two axes were swapped",
    InputSlip.REVERSED_CHANNELS: "with its channels in reverse order (BGR for RGB)",
}


def _worded(finding: Finding, summary: str, params: Mapping[str, object], evidence: str = "", fix: str = "") -> Worded:
    return Worded(finding.cause, summary, params, evidence, fix, verified=finding.verified)


@worded.register
def _narrow(finding: found.NarrowArithmetic) -> Worded:
    name = " or ".join(filter(None, (finding.precision, finding.rival)))
    params = {"precision": finding.precision, "scope": finding.scope, "side": finding.role}
    if not finding.verified:
        summary = (
            f"the errors have the size of {name} arithmetic; if the run used it, give --precision {finding.precision}"
        )
        return _worded(finding, summary, params)
    deed, place = _SCOPES[finding.scope], shortened(finding.tensor)
    if not finding.tensor:
        deed, evidence = "rounds its values to", f"Every value that it gave fits {finding.precision}."
    elif finding.after * REPRODUCED <= finding.before:
        evidence = (
            f"Rounding so gives the same error at {place}: "
            f"it falls from {number(finding.before, 2)} to {number(finding.after, 2)} in relative L2."
        )
    else:  # which of its values it rounds is then not known
        deed, evidence = "rounds to", f"Rounding so gives a part of the same error at {place}, beyond any chance."
    evidence += " The nodes were judged at that precision."
    fix = f"if that is intended, give --precision {finding.precision}" if finding.explains_outputs else ""
    how = ", by truncating" if finding.truncates else ""
    return _worded(finding, f"the {finding.role} {deed} {name}{how}", params, evidence, fix)


@worded.register
def _misread(finding: found.InputMisread) -> Worded:
    slips = ", and ".join(_SLIPS[slip] for slip in finding.slips)
    summary = f"the {finding.role} was fed the input {printable(finding.name)} {slips}"
    evidence = (
        f"Feeding the model so takes the error from {number(finding.before, 2)} to {number(finding.after, 2)} "
        "in relative L2."
    )
    return _worded(finding, summary, {"name": finding.name, "slips": finding.slips}, evidence)


@worded.register
def _changes(finding: found.OptimizerChanges) -> Worded:
    outputs = listed([printable(name) for name in finding.outputs])
    summary = f"the optimiser (level {finding.level}) changes {outputs} of {finding.label}"
    evidence = "Without optimisation that difference is gone."
    return _worded(finding, summary, {"level": finding.level, "outputs": finding.outputs}, evidence)


@worded.register
def _breaks(finding: found.OptimizerBreaks) -> Worded:
    summary = f"the optimiser (level {finding.level}) breaks the graph of {finding.label}"
    evidence = f"It runs without optimisation, and fails with it: {finding.reason}"
    return _worded(finding, summary, {"level": finding.level, "reason": finding.reason}, evidence)


@worded.register
def _drift(finding: found.Drift) -> Worded:
    evidence = (
        f"Random errors of the size that each node adds move {shortened(finding.output)} by "
        f"{number(finding.simulated, 2)} in relative L2; it is off by {number(finding.error, 2)}."
    )
    summary = (
        "small errors add up" if finding.has_steps else "on these inputs, rounding moves the node's result that far"
    )
    return _worded(finding, summary, {"error": finding.error, "simulated": finding.simulated}, evidence)


@worded.register
def _replay_is_wrong(finding: found.ReplayIsWrong) -> Worded:
    if finding.ours < IMPRECISE_BELOW:
        deed = "'s kernel loses more precision than rounding explains"
    else:
        deed = " departs from the specification"
    off = f"is off by {number(finding.ours, 2)}" if finding.ours < math.inf else "has another shape, or a stray NaN"
    evidence = (
        f"Against the specification in float64, {finding.runtime} {off}; "
        f"the {finding.role} is off by {number(finding.theirs, 2)} in relative L2."
    )
    summary = f"{finding.runtime}{deed}; the {finding.role} is right"
    return _worded(finding, summary, {"runtime": finding.runtime}, evidence)
