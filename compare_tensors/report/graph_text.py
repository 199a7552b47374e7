"""A comparison along a model's graph, in words: the nodes at fault first, each fault once."""

import math
import re
from collections.abc import Sequence

from compare_tensors.core.wording import counted, listed, number, share, shortened
from compare_tensors.report.findings import pattern_text, worded
from compare_tensors.report.set_text import unchecked_lines
from compare_tensors.report.tensor_text import (
    aligned,
    finding_lines,
    labelled,
    prediction_lines,
    summary,
    with_tolerance,
)
from compare_tensors.results import Comparison, TensorResult
from compare_tensors.results.findings import Worded
from compare_tensors.results.graph import Culprit, GraphResult

SCREEN = 38  # lines
FEW = 3
RANKED = 5
NAME_WIDTH = 48
SMALL = 0.1  # relative L2


def lines(comparison: Comparison, everything: bool = False) -> list[str]:
    graph = comparison.graph
    assert graph is not None
    results = {result.name: result for result in comparison.tensors}
    outputs = [results[name] for name in graph.outputs]
    rest = _output_lines(outputs, graph, everything) + _ranking(graph, everything)
    rest += labelled("Checked", _coverage(comparison, graph)) + unchecked_lines(comparison, everything)
    for role, names in (("reference", comparison.only_reference), ("candidate", comparison.only_candidate)):
        rest += labelled(
            "Unpaired", f"only in the {role}: {listed(names, len(names) if everything else FEW)}" * bool(names)
        )
    notes = comparison.notes[: None if everything else 6]
    rest += labelled(
        "Note", *notes, f"and {len(comparison.notes) - len(notes)} more, with --all" * (notes != comparison.notes)
    )
    entries = [_entry(group, everything) for group in _groups(graph.culprits, everything)]
    body = _fitted(entries, None if everything else max(SCREEN - len(rest), 12))
    if everything:
        rest += _table(graph)
    return [
        f"{comparison.verdict.upper()}: {_headline(comparison, graph, outputs)}",
        *(f"  {line}" for line in body + rest),
    ]


def _headline(comparison: Comparison, graph: GraphResult, outputs: Sequence[TensorResult]) -> str:
    nodes = [culprit for culprit in graph.culprits if culprit.op_type != "Input"]
    differing = [result for result in outputs if not result.ok]
    if nodes:
        many = len(nodes) > 1
        if all(culprit.span == 1 for culprit in nodes):
            count = f"{len(nodes):,} of {counted(graph.nodes, 'node')} {'are' if many else 'is'} at fault"
        else:
            among = sum(culprit.span for culprit in nodes)
            count = f"at least {counted(len(nodes), 'fault')}, narrowed to {among:,} of {counted(graph.nodes, 'node')}"
        if not many and nodes[0].span == graph.nodes > 1:
            count = f"a fault lies among the {graph.nodes:,} nodes, and the tensors given cannot say where"
        if len(nodes) < len(graph.culprits):
            return f"{count}, and the inputs differ"
        if graph.unrunnable:
            return f"{count}, and {graph.unrunnable} does not run on these inputs"
        if outputs and not differing and not comparison.unchecked:
            return f"{count}, although the outputs pass on these inputs"
        follows = sum(not result.ok for result in comparison.tensors) > len(nodes)
        return count + f"; the other differences follow from {'them' if many else 'it'}" * follows
    if graph.trap and not graph.culprits:
        return graph.trap
    if graph.culprits:
        return "the two runs had different inputs; no node is at fault"
    if differing:
        subject = f"{counted(len(differing), 'output')} differ{'s' * (len(differing) == 1)}"
        if any(result.budgets for result in differing):
            return f"{subject} by more than the budget, and no single node is at fault"
        if comparison.unchecked:
            return f"{subject}, and none of the nodes that could be checked is at fault"
        if graph.ties:
            return f"{subject}, but no node is at fault: a tie is broken the other way at {listed(graph.ties, 2)}"
        is_finite = all(math.isfinite(result.severity) for result in differing)
        if graph.precision != "int8" and _is_sparse(graph) and any((step.added or 0) > SMALL for step in graph.steps):
            return f"{subject}, and the tensors given cannot tell a fault from rounding; dump more of them"
        return f"{subject}, but no single node is at fault" + ": small errors add up" * (is_finite and graph.nodes > 1)
    if comparison.verdict == "differ":
        return "the models do not have the same outputs"
    checked = f"{graph.checked:,} of {counted(graph.nodes, 'node')}"
    if graph.unrunnable:
        return f"no fault found, but {graph.unrunnable} does not run on these inputs"
    if comparison.unchecked:
        return f"no fault found, but {listed([each.name for each in comparison.unchecked], 2)} could not be checked"
    if any(result.budgets for result in outputs):
        return "the outputs are within the budget"
    if all(result.identical for result in comparison.tensors):
        return f"identical; no fault in {checked}"
    return f"only close; no fault in {checked}"


def _groups(culprits: Sequence[Culprit], everything: bool) -> list[list[Culprit]]:
    """The same fault in twelve layers is one entry."""
    groups: dict[object, list[Culprit]] = {}
    for position, culprit in enumerate(culprits):
        source = culprit.source and (culprit.source.file, culprit.source.line)
        key = culprit.op_type, culprit.span, source, tuple(map(_kind, _causes(culprit)))
        groups.setdefault(position if everything else key, []).append(culprit)
    return list(groups.values())


def _kind(finding: Worded) -> object:
    if finding.cause in ("attribute", "operator", "weights", "inputs"):
        name = finding.params.get("name") if finding.cause == "attribute" else None
        return finding.cause, name, repr(finding.params.get("candidate")), repr(finding.params.get("reference"))
    return finding.cause, re.sub(r"-?\d[\d.,e-]*", "", finding.summary)


def _causes(culprit: Culprit) -> list[Worded]:
    return [worded(finding) for finding in culprit.findings if finding.verified][:FEW]


def _entry(group: Sequence[Culprit], everything: bool) -> list[str]:
    """Its first line can stand alone."""
    first = group[0]
    causes = _causes(first)
    replay = first.replay
    what = causes[0].summary if causes else f"unexplained: {summary(replay)}" if replay else "unexplained"
    kind = first.op_type if first.span == 1 else f"({first.span:,} nodes)"
    details = [f"Also: {finding.summary}" for finding in causes[1:]]
    if len(group) > 1:
        others = listed([_title(culprit) for culprit in group[1:]], FEW)
        details.append(
            f"Likewise in {counted(len(group) - 1, 'more node' if first.span == 1 else 'more span')}: {others}"
        )
    if source := first.source:
        place = f"{source.file}:{source.line}" if source.line else source.file
        details.append("  ".join(filter(None, [source.module, place, source.call])))
    details += dict.fromkeys(finding.evidence for finding in causes)
    if not causes:
        details += [f"Hint: {worded(finding).summary}" for finding in first.findings[:1]] + [
            pattern_text(replay.pattern) if replay else ""
        ]
    details += (f"Fix: {fix}" for fix in dict.fromkeys(finding.fix for finding in causes) if fix)
    if everything and first.span > 1:
        details.append(f"Nodes: {', '.join(first.nodes)}")
    if first.dump_next:
        details.append(
            f"To {'confirm it' if first.span == 1 else 'narrow it down'}, dump {', '.join(first.dump_next)} as well."
        )
    return [f"{_title(first)}  {kind}  {what}", *(f"    {detail}" for detail in details if detail)]


def _title(culprit: Culprit) -> str:
    names = [shortened(name, NAME_WIDTH) for name in culprit.nodes]
    if culprit.span == 1:
        return names[0] + (f" ({', '.join(names[1:])})" if names[1:] else "")
    return ", ".join(names) if len(names) <= FEW else f"{names[0]} ... {names[-1]}"


def _fitted(entries: list[list[str]], room: int | None) -> list[str]:
    if room is None or sum(map(len, entries)) <= room:
        return [line for entry in entries for line in entry]
    brief = [[line for at, line in enumerate(entry) if not at or "Likewise" in line] for entry in entries]
    shown: list[str] = []
    for at, entry in enumerate(brief):
        if len(shown) + len(entry) >= room:
            return [*shown, f"and {counted(len(brief) - at, 'more fault')}; --all lists them"]
        shown += entry
    return [*shown, "--all gives the proof of each"]


def _output_lines(outputs: Sequence[TensorResult], graph: GraphResult, everything: bool) -> list[str]:
    ranked = sorted(outputs, key=lambda result: (result.ok, -result.severity))
    shown = ranked[: None if everything else FEW]
    texts = [f"{shortened(result.name)}: {with_tolerance(result)}" for result in shown]
    more = len(ranked) - len(shown)
    texts.append(
        f"and {more:,} more, of which {sum(not result.ok for result in ranked[len(shown) :]):,} differ" * bool(more)
    )
    found = labelled("Output", *texts)
    return found + (finding_lines(shown[0].findings) + prediction_lines(shown[0]) if shown else [])


def _ranking(graph: GraphResult, everything: bool) -> list[str]:
    """Where no threshold tells a fault from rounding, the order still says where to spend precision."""
    if graph.precision == "fp32" and (graph.culprits or not any(_drifts(step.accumulated) for step in graph.steps)):
        return []
    if graph.trap or graph.ties or (graph.precision != "int8" and graph.culprits):
        return []
    steps = sorted(
        (step for step in graph.steps if 0 < (step.added or 0) < math.inf), key=lambda step: -(step.added or 0)
    )
    rows = [(shortened(step.node, NAME_WIDTH), step.op_type, number(step.added or 0, 2)) for step in steps[:RANKED]]
    what = "the spans, by their last node," if _is_sparse(graph) else "the nodes"
    return labelled("Ranking", f"{what} that add the most error, in relative L2", *aligned(rows)) if rows else []


def _drifts(accumulated: float | None) -> bool:
    return accumulated is not None and accumulated > 1e-3


def _shared(graph: GraphResult) -> int:
    return sum(step.accumulated is not None or (step.added is not None and not step.culprit) for step in graph.steps)


def _is_sparse(graph: GraphResult) -> bool:
    return _shared(graph) < graph.checked * 0.9


def _coverage(comparison: Comparison, graph: GraphResult) -> str:
    covered = f"{graph.checked:,} of {counted(graph.nodes, 'node')} ({share(graph.checked, graph.nodes)})"
    spans = f", in spans that end at {counted(_shared(graph), 'shared tensor')}" if _is_sparse(graph) else ""
    return f"{covered}{spans}; {comparison.reference} with {comparison.candidate}"


def _table(graph: GraphResult) -> list[str]:
    def cell(error: float | None) -> str:
        return "-" if error is None else number(error, 2)

    rows = [
        (step.node, step.op_type, cell(step.added), cell(step.accumulated), "at fault" * step.culprit)
        for step in graph.steps
    ]
    return ["", *aligned([("Node", "Operator", "Added", "Accumulated", ""), *rows])]
