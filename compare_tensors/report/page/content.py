"""The words and figures of the page: its causes, and an entry for each tensor."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from compare_tensors.core.wording import bracketed, counted, listed, number, printable, share, shortened
from compare_tensors.report.findings import pattern_text, worded
from compare_tensors.report.findings.prediction import prediction_text
from compare_tensors.report.tensor_text import tolerance_text
from compare_tensors.report.visual.views import described
from compare_tensors.results import Comparison, Finding, TensorResult
from compare_tensors.results.findings import Worded
from compare_tensors.results.graph import Culprit, SourceLine

MOST_CAUSES = 40
MOST_PLACES = 24  # named under one cause
STATUSES = {"match": "matches", "differ": "differs", "incomplete": "incomplete"}
MOST_NODES = 3  # of a longer span, only the ends are named
LARGEST_IN_JSON = 1.7e308
Entry = dict[str, object]


@dataclass(frozen=True)
class CauseGroup:
    """One explanation, and each place where it holds: a name and, if it has one, the position of its entry."""

    kind: str  # the operator, for a culprit
    findings: tuple[Worded, ...]
    places: list[tuple[str, int | None]] = field(default_factory=list)
    sources: list[SourceLine] = field(default_factory=list)
    dump_next: list[str] = field(default_factory=list)


def causes(comparison: Comparison, positions: dict[int, int]) -> list[CauseGroup]:
    """The same fault in many places is one cause. `positions` maps a result's `id` to its entry."""
    groups: dict[tuple[str, ...], CauseGroup] = {}

    def group(kind: str, findings: tuple[Finding, ...]) -> CauseGroup:
        shown = tuple(map(worded, findings))
        return groups.setdefault((kind, *(one.summary + one.fix for one in shown)), CauseGroup(kind, shown))

    if comparison.resize and comparison.resize.findings:
        return [] if comparison.resize.tabulates_findings else [group("", comparison.resize.findings)]
    culprits = comparison.graph.culprits if comparison.graph else ()
    for culprit in culprits:
        cause = group(culprit.op_type if culprit.span == 1 else f"A span of {culprit.span:,} nodes", culprit.findings)
        cause.dump_next.extend(culprit.dump_next)
        cause.places.append((_nodes(culprit), positions.get(id(culprit.replay))))
        if culprit.source and culprit.source not in cause.sources:
            cause.sources.append(culprit.source)
    for result in () if culprits else comparison.tensors:
        if result.findings:
            places = group("", result.findings).places
            if not comparison.lone:
                places.append((result.name, positions[id(result)]))
    return list(groups.values())


def _nodes(culprit: Culprit) -> str:
    nodes = culprit.nodes
    return listed(nodes, MOST_NODES) if len(nodes) <= MOST_NODES else f"{shortened(nodes[0])} … {shortened(nodes[-1])}"


def entries(comparison: Comparison) -> tuple[list[Entry], dict[int, int]]:
    """The tensors in order, the names that were not compared, then culprits' replays; and where each result went."""
    graph = comparison.graph
    steps = {step.tensor: (at, step) for at, step in enumerate(graph.steps)} if graph else {}
    found = [_entry(result, with_findings=not comparison.lone) for result in comparison.tensors]
    positions = {id(result): at for at, result in enumerate(comparison.tensors)}
    for result, entry in zip(comparison.tensors, found, strict=True):
        if result.name in steps:
            entry["step"], step = steps[result.name]
            entry |= {"node": printable(f"{step.op_type} {step.node}"), "added": _figure(step.added)}
            if step.culprit:
                entry["status"] = "culprit"
    for role, names in (("reference", comparison.only_reference), ("candidate", comparison.only_candidate)):
        found += [_absent(name, f"only in {role}", f"Only the {role} has this tensor.") for name in names]
    found += [_absent(member.name, "not checked", member.reason) for member in comparison.unchecked]
    by_name = {result.name: at for at, result in enumerate(comparison.tensors)}
    for culprit in graph.culprits if graph else ():
        if culprit.replay is None:
            continue
        positions[id(culprit.replay)] = len(found)
        if (at := by_name.get(culprit.replay.name)) is not None:
            found[at] |= {"replay": len(found), "cause": _verified(culprit.findings) or found[at]["cause"]}
        title = f"{printable(_nodes(culprit))}, replayed on the same inputs"
        found.append(
            _entry(culprit.replay, with_findings=False) | {"name": title, "status": "culprit", "unlisted": True}
        )
    return found, positions


def _absent(name: str, status: str, reason: str) -> Entry:
    return {"name": printable(name), "status": status, "reason": printable(reason)}


def _entry(result: TensorResult, with_findings: bool) -> Entry:
    stats = result.stats
    findings = result.findings if with_findings else ()
    sentences = [
        *map(_sentence, map(worded, findings)),
        pattern_text(result.pattern),
        prediction_text(result.prediction).replace("\n", " ") if result.prediction else "",
        f"The candidate calls it {result.name_candidate}." if result.name_candidate else "",
        *result.notes,
    ]
    shapes = dict.fromkeys(map(bracketed, (result.shape_reference, result.shape_candidate)))
    return {
        "name": printable(result.name),
        "status": "identical" if result.ok and result.identical else STATUSES[result.verdict],
        "shape": (float(math.prod(result.shape_reference)), " ≠ ".join(shapes)),
        "type": described(result),
        "outside": stats and (stats.mismatched / (stats.count or 1), share(stats.mismatched, stats.count)),
        "largest": stats and _figure(stats.max_abs),
        "relative": _figure(stats.relative_l2 if stats and not stats.mismatched_nonfinite else result.severity),
        "cause": _verified(result.findings),
        "sentences": [printable(sentence.strip()) for sentence in sentences if sentence],
        "facts": list(_facts(result)),
    }


def _sentence(finding: Worded) -> str:
    hint = "" if finding.verified else "Hint:"
    fix = f"Fix: {finding.fix}" if finding.fix else ""
    return f"{hint} {finding.summary} {finding.evidence} {fix}"


def _verified(findings: Sequence[Finding]) -> str:
    return printable(", ".join(dict.fromkeys(finding.cause for finding in findings if finding.verified)))


def _figure(value: float | None) -> tuple[float, str] | None:
    """What to sort by, which JSON must be able to hold, and what to write."""
    if value is None:
        return None
    return (float(value), number(value)) if math.isfinite(value) else (LARGEST_IN_JSON, "∞")


def _facts(result: TensorResult) -> Iterator[tuple[str, str]]:
    stats, tolerance = result.stats, result.tolerance
    if stats is None:
        return
    yield "Outside tolerance", f"{stats.mismatched:,} of {stats.count:,}"
    yield "Tolerance", tolerance_text(tolerance)
    if not stats.identical:
        if stats.max_abs is not None:
            where = f" at {bracketed(stats.max_abs_index)}" if stats.max_abs_index else ""
            yield "Largest error", number(stats.max_abs) + where
        figures: Sequence[tuple[str, float | None, int]] = (
            ("Mean error", stats.mean_abs, 3),
            ("Relative L2", stats.relative_l2, 3),
            ("Cosine", stats.cosine, 7),
            ("SNR, dB", stats.snr_db, 3),
        )
        yield from ((label, number(value, digits)) for label, value, digits in figures if value is not None)
    if stats.bounds and stats.bounds != tuple((0, length - 1) for length in result.shape_reference):
        yield "Mismatches lie within", bracketed([a if a == b else f"{a}:{b + 1}" for a, b in stats.bounds])
    if stats.mismatched and stats.passing_atol and not stats.mismatched_nonfinite:
        enough = number(stats.passing_atol * 1.005)  # so that rounding cannot take it below
        rtol = f" --rtol {tolerance.rtol:g}" if tolerance.rtol else ""
        yield "Passes at", f"--atol {enough}{rtol}"
    for role, odd in (("reference", stats.reference_nonfinite), ("candidate", stats.candidate_nonfinite)):
        kinds = ((odd.nan, "NaN"), (odd.posinf, "+inf"), (odd.neginf, "-inf"))
        if text := ", ".join(counted(count, kind, kind) for count, kind in kinds if count):
            yield f"Not finite in {role}", text


def steps(comparison: Comparison, found: Sequence[Entry]) -> list[tuple[str, str, object]] | None:
    """For each node along the graph: its name, its errors in words, and the entry that a click on it opens."""
    if not (comparison.graph and comparison.graph.steps):
        return None
    by_name = {result.name: found[at].get("replay", at) for at, result in enumerate(comparison.tensors)}
    told = []
    for step in comparison.graph.steps:
        errors = (("added", step.added), ("accumulated", step.accumulated))
        words = ", ".join(f"{what} {number(error)}" for what, error in errors if error is not None) or "not measured"
        name = printable(f"{step.op_type} {step.node}")
        told.append((name, f"culprit; {words}" if step.culprit else words, by_name.get(step.tensor)))
    return told
