"""What driving another runtime showed, in words."""

from compare_tensors.core.wording import counted, listed
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.results.findings import Worded
from compare_tensors.results.runtimes import DoesNotRun, Named, OnlyTogether, SwappedOutputs

_DEEDS = {"refusal": "refuses", "crash": "crashes on", "hang": "hangs on"}


def spelled(nodes: Named) -> str:
    return listed([f"{name} ({op_type})" for name, op_type in nodes])


@worded.register
def _does_not_run(finding: DoesNotRun) -> Worded:
    nodes = finding.nodes
    what = spelled(nodes) + " together" * (len(nodes) > 1) if nodes else "the whole model"
    evidence = ""
    if nodes:
        evidence = f"It does so with {'these nodes' if nodes[1:] else 'this node'} cut out of the model."
    if finding.alike:
        evidence += f" Not tried, being the same: {counted(len(finding.alike), 'node')} ({listed(finding.alike, 2)})."
    fix = "if it is only slow, give it longer with --runtime-timeout" if finding.kind == "hang" else ""
    params = {"nodes": [name for name, _ in nodes], "alike": finding.alike, "reason": finding.reason}
    summary = f"{finding.runtime} {_DEEDS[finding.kind]} {what}: {finding.reason}"
    return Worded(finding.cause, summary, params, evidence, fix)


@worded.register
def _only_together(finding: OnlyTogether) -> Worded:
    params = {"nodes": [name for name, _ in finding.nodes]}
    if not finding.nodes:
        summary = f"{finding.runtime} gives other outputs once the inner tensors are exposed, which undoes its fusions"
        return Worded(finding.cause, summary, params, "The outputs that were judged are those of the untouched run.")
    operators = listed([op_type for _, op_type in finding.nodes], 8)
    summary = f"{finding.runtime} goes wrong only when it runs {operators} together, as in a fusion"
    evidence = f"Cut out together they are wrong, and the last {finding.nodes[-1][1]} alone is right."
    return Worded(finding.cause, summary, params, evidence)


@worded.register
def _swapped_outputs(finding: SwappedOutputs) -> Worded:
    places = listed([f"{name} comes in the place of {other}" for name, other in finding.places])
    summary = f"{finding.runtime} gives the outputs in another order: {places}"
    evidence = "The nodes were judged with that undone."
    return Worded(finding.cause, summary, {"places": dict(finding.places)}, evidence, "keep the order of graph.output")
