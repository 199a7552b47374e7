"""A module against its port, in words: each fault once, however many layers have it."""

import math
import os
import re
from collections.abc import Sequence

from compare_tensors.core.wording import counted, listed, number, share, shortened
from compare_tensors.report.findings import pattern_text, worded
from compare_tensors.report.set_text import unchecked_lines
from compare_tensors.report.tensor_text import aligned, finding_lines, labelled, values_text, with_tolerance
from compare_tensors.results import Comparison, Finding, TensorResult
from compare_tensors.results.graph import GraphResult, SourceLine
from compare_tensors.results.ports import PortCulprit, Slipped

FAULTS_SHOWN = 6
FEW = 3

Group = Sequence[PortCulprit]


def lines(comparison: Comparison, everything: bool = False) -> list[str]:
    graph = comparison.graph
    assert graph is not None
    groups = _groups([each for each in graph.culprits if isinstance(each, PortCulprit)])
    shown = groups[: None if everything else FAULTS_SHOWN]
    body = [line for group in shown for line in _entry(group, everything)]
    if rest := groups[len(shown) :]:
        body.append(f"and {counted(len(rest), 'more fault')}; report.text(everything=True) lists them")
    body += _outputs(comparison, graph, everything) + labelled("Checked", _coverage(comparison, graph))
    body += unchecked_lines(comparison, everything)
    for role, names in (("reference", comparison.only_reference), ("candidate", comparison.only_candidate)):
        if names:
            body += labelled("Unpaired", f"only in the {role}: {listed(names, len(names) if everything else FEW)}")
    body += labelled("Note", *comparison.notes)
    if everything:
        rows = [
            (step.node, step.tensor, number(step.added or 0, 2), "at fault" if step.culprit else "")
            for step in graph.steps
        ]
        body += ["", *aligned([("Step", "Paired with", "Added", ""), *rows])]
    return [f"{comparison.verdict.upper()}: {_headline(comparison, graph, groups)}", *(f"  {line}" for line in body)]


def _headline(comparison: Comparison, graph: GraphResult, groups: Sequence[Group]) -> str:
    if graph.trap:
        return graph.trap
    if groups:
        places = sum(map(len, groups))
        layers = {tuple(re.findall(r"\d+", _module(each))) for group in groups for each in group}
        where = counted(places, "layer" if len(layers) == places else "place")
        text = ("one fault" if len(groups) == 1 else f"{len(groups)} faults") + (
            f", in {where}" if places > len(groups) else ""
        )
        if groups[0][0].backward:
            return "the forward passes agree, and a backward step is at fault"
        is_hidden = comparison.tensors and all(result.ok for result in comparison.tensors) and groups[0][0].replay
        return text + (", although the outputs pass on these inputs" if is_hidden else "")
    if differing := [result for result in comparison.tensors if result.differs]:
        is_whole = graph.checked == graph.nodes and not comparison.unchecked
        return counted(len(differing), "output differs", "outputs differ") + (
            ", although no step that both sides have is at fault" if is_whole else ""
        )
    if graph.lacks_output:
        return "the candidate lacks outputs of the reference; common=True allows that"
    if comparison.verdict == "incomplete":
        return "no fault found, but " + (
            "not all could be checked" if comparison.unchecked else "the outputs are undecided"
        )
    if any(result.budgets for result in comparison.tensors):
        return "the outputs are within the budget"
    is_identical = all(result.identical for result in comparison.tensors) and not any(
        step.added for step in graph.steps
    )
    closeness = "identical" if is_identical else "only close"
    return f"{closeness}; no fault in {graph.checked:,} of {counted(graph.nodes, 'step')}"


def _groups(culprits: Sequence[PortCulprit]) -> list[Group]:
    """The same slip on the same line is one fault. Without a line, it must be in the same part of each layer."""
    groups: dict[object, list[PortCulprit]] = {}
    for culprit in culprits:
        source, causes = culprit.source or SourceLine(), _causes(culprit)
        said = tuple(_unnumbered(each) for each in causes if not (isinstance(each, Slipped) and each.is_rival))
        part = None if causes and source.line else re.sub(r"\d+", "", source.module)
        groups.setdefault((source.file, source.line, part, said), []).append(culprit)
    return list(groups.values())


def _unnumbered(finding: Finding) -> object:
    if not isinstance(finding, Slipped):
        return finding.cause
    found = re.sub(r"\.\d+\.", "", finding.found) if isinstance(finding.found, str) else finding.found
    return finding.slip, found


def _causes(culprit: PortCulprit) -> list[Finding]:
    return [finding for finding in culprit.findings if finding.verified][:FEW]


def _entry(group: Group, everything: bool) -> list[str]:
    first, causes = group[0], _causes(group[0])
    replay = first.replay
    what = worded(causes[0]).summary if causes else f"unexplained: {values_text(replay)}" if replay else "unexplained"
    details = [
        f"{'Or' if isinstance(each, Slipped) and each.is_rival else 'And'}: {worded(each).summary}"
        for each in causes[1:]
        if worded(each).summary != what
    ]
    details += [worded(each).evidence for each in causes[:1]]
    if not causes:
        details += [f"Hint: {worded(finding).summary}" for finding in first.findings[:1]]
        details.append(pattern_text(replay.pattern) if replay else "")
    if first.reference_source and (first.reference_source.module or first.reference_source.file):
        modules = [each.reference_source.module for each in group if each.reference_source]
        details.append(f"In the reference: {_joined(_pattern(modules), _line(first.reference_source))}")
    elif replay and replay.name_candidate:
        details.append(
            f"It first shows in {_pattern([each.replay.name_candidate or '' for each in group if each.replay])}"
        )
    if first.span > 1 or first.backward:
        steps = [name.rpartition("/")[2] for name in first.nodes]
        kind = "Backward steps" if first.backward else "Steps"
        details.append(f"{kind} replayed: {listed(steps, len(steps) if everything else 8)}")
    if everything and group[1:]:
        details.append(f"Places: {', '.join(map(_module, group))}")
    title = _pattern(list(map(_module, group)))
    return [_joined(title, _line(first.source), what), *(f"    {detail}" for detail in details if detail)]


def _module(culprit: PortCulprit) -> str:
    return culprit.source.module if culprit.source else culprit.nodes[0]


def _pattern(modules: Sequence[str]) -> str:
    """blocks.*.attention, for those of several layers."""
    alike: dict[str, list[str]] = {}
    for module in dict.fromkeys(filter(None, modules)):
        alike.setdefault(re.sub(r"\d+", "*", module), []).append(module)
    patterns = []
    for names in alike.values():
        columns = zip(*(re.split(r"(\d+)", name) for name in names), strict=False)
        patterns.append("".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns))
    return listed(patterns, FEW, 80)


def _line(source: SourceLine | None) -> str:
    """A library's file goes by its place in its package."""
    if source is None or not source.file:
        return ""
    path = re.split(r"-packages[/\\]", source.file)[-1].removeprefix(os.getcwd() + os.sep)
    return f"{path}:{source.line}"


def _joined(*cells: str) -> str:
    return "  ".join(filter(None, cells))


def _outputs(comparison: Comparison, graph: GraphResult, everything: bool) -> list[str]:
    ranked = sorted(comparison.tensors, key=lambda result: (result.ok, -_worst_error(result)))
    shown = ranked[: None if everything else FEW]
    text = values_text if graph.culprits else with_tolerance
    texts = [f"{shortened(result.name)}: {text(result)}" for result in shown]
    if rest := ranked[len(shown) :]:
        texts.append(f"and {len(rest):,} more, of which {sum(not result.ok for result in rest):,} differ")
    causes = finding_lines(shown[0].findings) if shown and not graph.culprits else []
    return labelled("Output", *texts) + causes


def _worst_error(result: TensorResult) -> float:
    """Not the relative one: a gradient that is nothing but rounding is wholly wrong."""
    return result.stats.max_abs or 0.0 if result.stats and math.isfinite(result.severity) else math.inf


def _coverage(comparison: Comparison, graph: GraphResult) -> str:
    steps = f"{graph.checked:,} of {counted(graph.nodes, 'step')} ({share(graph.checked, graph.nodes)})"
    shared = counted(len(graph.steps), "shared tensor")
    return f"{steps} in {graph.precision}, at {shared}; {comparison.reference} with {comparison.candidate}"
