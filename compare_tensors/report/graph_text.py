"""A comparison along a model's graph, in words: the nodes at fault first, each fault once."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum

from compare_tensors.core.wording import counted, cut_apart, listed, number, share, shortened
from compare_tensors.report.findings import pattern_text, worded
from compare_tensors.report.findings.prediction import prediction_text
from compare_tensors.report.lossy_text import NAME_WIDTH, closeness, ranking_lines
from compare_tensors.report.set_text import unchecked_lines
from compare_tensors.report.tensor_text import (
    aligned,
    finding_lines,
    labelled,
    summary,
    values_text,
    with_tolerance,
)
from compare_tensors.results import Comparison, TensorResult
from compare_tensors.results.call_findings import CannotRun, InExport, LostArgument, LostCalls, ResizedInTorch
from compare_tensors.results.findings import Cause, Finding
from compare_tensors.results.graph import Culprit, GraphResult, WrongSide
from compare_tensors.results.node_findings import Edited, ExtraNodes, OtherInputs, ResizedOtherwise

SCREEN = 38  # lines
FEW = 3
SMALL = 0.1  # relative L2
DENSE = 0.9  # of the checked nodes, whose outputs both sides must have for the steps to be nodes and not spans
DISPUTES = {
    "Cast": "a value that the integer type cannot hold",
    **dict.fromkeys(("ScatterElements", "ScatterND"), "which of two updates to one index stays"),
}


def lines(comparison: Comparison, everything: bool = False) -> list[str]:
    graph = comparison.graph
    assert graph is not None
    results = {result.name: result for result in comparison.tensors}
    outputs = [results[name] for name in graph.outputs]
    headline = _headline(comparison, graph, outputs)
    rest = (
        _side_lines(graph.culprits)
        + _run_lines(comparison, headline)
        + _output_lines(outputs, graph, everything)
        + _ranking(graph)
    )
    rest += labelled("Checked", _coverage(comparison, graph)) + unchecked_lines(comparison, everything)
    for role, names in (("reference", comparison.only_reference), ("candidate", comparison.only_candidate)):
        if names:
            rest += labelled("Unpaired", f"only in the {role}: {listed(names, len(names) if everything else FEW)}")
    notes = comparison.notes[: None if everything else 6]
    more = len(comparison.notes) - len(notes)
    rest += labelled("Note", *notes, f"and {more} more, with --all" if more else "")
    body = _fitted(_groups(graph.culprits, everything), None if everything else max(SCREEN - len(rest), 12))
    if everything:
        rest += _table(graph)
    return [
        f"{comparison.verdict.upper()}: {headline}",
        *(f"  {line}" for line in body + rest),
    ]


def _headline(comparison: Comparison, graph: GraphResult, outputs: Sequence[TensorResult]) -> str:
    if nodes := [culprit for culprit in graph.culprits if culprit.op_type != "Input"]:
        return _fault_count(nodes, graph.nodes) + (
            _sides(nodes) or _consequence(comparison, graph, outputs, len(nodes))
        )
    if graph.culprits:
        return "the two runs had different inputs; no node is at fault"
    if graph.trap:
        return graph.trap
    if graph.inherited_from:
        return f"no chosen node is at fault, but they inherit an error from {listed(graph.inherited_from, 2)}"
    if graph.has_run_fault:
        return f"{worded(comparison.findings[0]).summary}; no node is at fault"
    if differing := [result for result in outputs if not result.ok]:
        return counted(len(differing), "output differs", "outputs differ") + _no_culprit(comparison, graph, differing)
    if comparison.verdict == "differ":
        return "the models do not have the same outputs"
    checked = f"{graph.checked:,} of {counted(graph.nodes, 'node')}"
    if graph.unrunnable and comparison.findings and comparison.findings[0].verified:
        return f"{worded(comparison.findings[0]).summary}; no other fault in {checked}"
    if graph.unrunnable:
        return f"no fault found, but {graph.unrunnable} does not run on these inputs"
    if comparison.unchecked:
        return f"no fault found, but {listed([each.name for each in comparison.unchecked], 2)} could not be checked"
    if any(result.budgets for result in outputs):
        return "the outputs are within the budget"
    if all(result.identical for result in comparison.tensors):
        return f"identical; no fault in {checked}"
    return f"only close; no fault in {checked}"


def _fault_count(culprits: Sequence[Culprit], nodes: int) -> str:
    among = sum(culprit.span for culprit in culprits)
    if among == len(culprits):
        return f"{among:,} of {counted(nodes, 'node')} {'are' if among > 1 else 'is'} at fault"
    if len(culprits) == 1 and among == nodes:
        return f"a fault lies among the {nodes:,} nodes, and the tensors given cannot say where"
    return f"at least {counted(len(culprits), 'fault')}, narrowed to {among:,} of {counted(nodes, 'node')}"


def _sides(culprits: Sequence[Culprit]) -> str:
    """Only where it is not the candidate throughout, as the reader would assume."""
    sides = Counter(None if culprit.is_replay_right else culprit.wrong_side for culprit in culprits)
    words = {WrongSide.REFERENCE: "it is the reference that is wrong", WrongSide.DISPUTED: "the authorities disagree"}
    told = [text + ("" if len(sides) == 1 else f" at {sides[side]:,}") for side, text in words.items() if sides[side]]
    return f"; {', and '.join(told)}" if told else ""


def _consequence(comparison: Comparison, graph: GraphResult, outputs: Sequence[TensorResult], faults: int) -> str:
    if faults < len(graph.culprits):
        return ", and the inputs differ"
    if graph.unrunnable:
        return f", and {graph.unrunnable} does not run on these inputs"
    if outputs and all(result.ok for result in outputs) and not comparison.unchecked:
        return ", although the outputs pass on these inputs"
    if sum(not result.ok for result in comparison.tensors) > faults:
        return f"; the other differences follow from {'them' if faults > 1 else 'it'}"
    return ""


def _no_culprit(comparison: Comparison, graph: GraphResult, differing: Sequence[TensorResult]) -> str:
    if any(result.budgets for result in differing):
        return " by more than the budget, and no single node is at fault"
    if comparison.unchecked:
        return ", and none of the nodes that could be checked is at fault"
    if graph.ties:
        return f", but no node is at fault: a tie is broken the other way at {listed(graph.ties, 2)}"
    if any(finding.cause is Cause.DRIFT for finding in comparison.findings):
        return ", but no single node is at fault" + (": small errors add up" if graph.nodes > 1 else "")
    if _is_sparse(graph) and any((step.added or 0) > SMALL for step in graph.steps):
        return ", and the tensors given cannot tell a fault from rounding; dump more of them"
    if any(finding.verified for result in differing for finding in result.findings):
        return ", but no single node is at fault"
    return ", and that is unexplained: no node adds more than rounding"


def _run_lines(comparison: Comparison, headline: str) -> list[str]:
    """The causes of the whole run. One that stands in the headline is not said again."""
    lines = []
    for finding in map(worded, comparison.findings):
        is_said = finding.summary in headline
        lines += labelled("Cause" if finding.verified else "Hint", "" if is_said else finding.summary, finding.evidence)
        lines += labelled("Fix", finding.fix)
    return lines


def _groups(culprits: Sequence[Culprit], everything: bool) -> list[list[Culprit]]:
    """The same fault in twelve layers is one entry."""
    groups: dict[object, list[Culprit]] = {}
    for position, culprit in enumerate(culprits):
        source = culprit.source and (culprit.source.file, culprit.source.line)
        key = culprit.op_type, culprit.span, culprit.wrong_side, source, tuple(map(_kind, _causes(culprit)))
        groups.setdefault(position if everything else key, []).append(culprit)
    return list(groups.values())


def _kind(finding: Finding) -> object:
    """What it says, without the names and measurements that belong to one node."""
    match finding:
        case InExport():
            return _kind(finding.finding)
        case Edited():
            return finding.role, finding.change.kind
        case ExtraNodes():
            return tuple(op_type for _, op_type in finding.nodes)
        case LostArgument():
            return finding.name, repr(finding.written), repr(finding.exported)
        case ResizedOtherwise(told=told) | ResizedInTorch(told=told):
            plan = getattr(told.departure, "actual", None)
            return told.cause, type(told.departure), repr([along.convention for along in getattr(plan, "axes", ())])
        case OtherInputs() | LostCalls() | CannotRun():
            return type(finding)
    return type(finding), *(value for value in vars(finding).values() if isinstance(value, str | Enum | bool))


def _causes(culprit: Culprit) -> list[Finding]:
    return [finding for finding in culprit.findings if finding.verified][:FEW]


def _entry(group: Sequence[Culprit], cuts: Mapping[str, str], everything: bool) -> list[str]:
    """Its first line can stand alone."""
    first = group[0]
    causes, replay = list(map(worded, _causes(first))), first.replay
    what = causes[0].summary if causes else f"unexplained: {summary(replay)}" if replay else "unexplained"
    kind = first.op_type if first.span == 1 else f"({first.span:,} nodes)"
    details = [f"Also: {finding.summary}" for finding in causes[1:]] + _likewise(group)
    if source := first.source:
        place = f"{source.file}:{source.line}" if source.line else source.file
        details.append("  ".join(filter(None, [source.module, place, source.call])))
    details += dict.fromkeys(finding.evidence for finding in causes)
    if first.wrong_side is WrongSide.DISPUTED:
        what = DISPUTES.get(first.op_type, "the last window under ceil_mode")
        details.append(f"Neither side is plainly wrong: runtimes and specifications differ on {what}.")
    if not causes:
        details += [f"Hint: {worded(finding).summary}" for finding in first.findings[:1]]
        details.append(pattern_text(replay.pattern) if replay else "")
    details += (f"Fix: {fix}" for fix in dict.fromkeys(finding.fix for finding in causes) if fix)
    details += _next_steps(first, everything)
    return [f"{_title(first, cuts)}  {kind}  {what}", *(f"    {detail}" for detail in details if detail)]


def _side_lines(culprits: Sequence[Culprit]) -> list[str]:
    """Where the specification bears onnxruntime out. Where it does not, the culprit itself says so."""
    texts = []
    for side in (WrongSide.CANDIDATE, WrongSide.REFERENCE):
        names = [each.nodes[-1] for each in culprits if each.is_replay_right and each.wrong_side is side]
        where = "" if len(names) == len(culprits) else f" at {listed(names, FEW)}"
        texts += [f"the {side}{where}, by the specification in float64"] if names else []
    return labelled("Wrong", *texts)


def _next_steps(culprit: Culprit, everything: bool) -> Iterator[str]:
    if everything and culprit.span > 1:
        yield f"Nodes: {', '.join(culprit.nodes)}"
    if culprit.dump_next:
        purpose = "confirm it" if culprit.span == 1 else "narrow it down"
        yield f"To {purpose}, dump {', '.join(culprit.dump_next)} as well."


def _likewise(group: Sequence[Culprit]) -> list[str]:
    more = counted(len(group) - 1, "more node" if group[0].span == 1 else "more span")
    where = ": " if group[0].span == 1 else ", ending at "
    names = [each.nodes[0 if each.span == 1 else -1] for each in group[1:]]
    return [f"Likewise in {more}{where}{listed(names, FEW, NAME_WIDTH)}"] if names else []


def _title(culprit: Culprit, cuts: Mapping[str, str]) -> str:
    names = [cuts[name] for name in culprit.nodes]
    if culprit.span == 1:
        return names[0] + (f" ({', '.join(names[1:])})" if names[1:] else "")
    scope = os.path.commonprefix(culprit.nodes).rpartition("/")[0]  # noqa: RUF071
    if scope:  # it is said once
        names[1:] = [shortened(name[len(scope) + 1 :], NAME_WIDTH) for name in culprit.nodes[1:]]
    return ", ".join(names) if len(names) <= FEW else f"{names[0]} ... {names[-1]}"


def _fitted(groups: Sequence[Sequence[Culprit]], room: int | None) -> list[str]:
    cuts = cut_apart((name for group in groups for culprit in group for name in culprit.nodes), NAME_WIDTH)
    entries = [_entry(group, cuts, room is None) for group in groups]
    if room is None or sum(map(len, entries)) <= room:
        return [line for entry in entries for line in entry]
    brief = [
        [entry[0], *(f"    {line}" for line in _likewise(group))] for entry, group in zip(entries, groups, strict=True)
    ]
    shown: list[str] = []
    for at, entry in enumerate(brief):
        if len(shown) + len(entry) >= room:
            return [*shown, f"and {counted(len(brief) - at, 'more fault')}; --all lists them"]
        shown += entry
    return [*shown, "--all gives the proof of each"]


def _output_text(result: TensorResult, graph: GraphResult) -> str:
    """Beside a culprit, the form that its error has taken by the output says nothing."""
    is_inherited = graph.has_fault and result.differs and result.noise is not None and not result.budgets
    text = values_text(result) if is_inherited else with_tolerance(result)
    is_lossy = any(step.share for step in graph.steps) and closeness(result) != values_text(result)
    return f"{closeness(result)}; {text}" if is_lossy else text


def _output_lines(outputs: Sequence[TensorResult], graph: GraphResult, everything: bool) -> list[str]:
    ranked = sorted(outputs, key=lambda result: (result.ok, -result.severity))
    shown = ranked[: None if everything else FEW]
    cuts = cut_apart(graph.outputs)
    texts = [f"{cuts[result.name]}: {_output_text(result, graph)}" for result in shown]
    if rest := ranked[len(shown) :]:
        texts.append(f"and {len(rest):,} more, of which {sum(not result.ok for result in rest):,} differ")
    found = labelled("Output", *texts)
    found += finding_lines(shown[0].findings) if shown and not graph.has_fault else []
    for result in shown:
        if result.prediction:
            first, *more = prediction_text(result.prediction).splitlines()
            found += labelled("Classes", f"{cuts[result.name]}: {first}", *more)
    return found


def _ranking(graph: GraphResult) -> list[str]:
    has_fault = graph.culprits or (graph.has_run_fault and graph.precision == "fp32")
    if graph.trap or graph.ties or (graph.precision != "int8" and has_fault):
        return []
    return ranking_lines(graph.steps, _is_sparse(graph))


def _shared(graph: GraphResult) -> int:
    return sum(step.accumulated is not None or (step.added is not None and not step.culprit) for step in graph.steps)


def _is_sparse(graph: GraphResult) -> bool:
    return _shared(graph) < graph.checked * DENSE


def _coverage(comparison: Comparison, graph: GraphResult) -> str:
    covered = f"{graph.checked:,} of {counted(graph.nodes, 'node')} ({share(graph.checked, graph.nodes)})"
    spans = f", in spans that end at {counted(_shared(graph), 'shared tensor')}" if _is_sparse(graph) else ""
    return f"{covered}{spans}; {comparison.reference} with {comparison.candidate}"


def _table(graph: GraphResult) -> list[str]:
    def cell(error: float | None) -> str:
        return "-" if error is None else number(error, 2)

    rows = [
        (
            step.node,
            step.op_type,
            *map(cell, (step.added, step.accumulated, step.share)),
            "at fault" if step.culprit else "",
        )
        for step in graph.steps
    ]
    return ["", *aligned([("Node", "Operator", "Added", "Accumulated", "Share", ""), *rows])]
