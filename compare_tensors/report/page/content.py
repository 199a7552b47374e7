"""The words and figures of the page: an entry for each tensor, and the points of the overview."""

import math
import shlex
from collections.abc import Iterator, Sequence

from compare_tensors.core.stats import Stats
from compare_tensors.core.wording import bracketed, counted, cut_apart, number, printable, share
from compare_tensors.report.findings import pattern_text, worded
from compare_tensors.report.findings.prediction import prediction_text
from compare_tensors.report.noise_text import reason, ways_to_decide
from compare_tensors.report.page.causes import titles
from compare_tensors.report.tensor_text import tolerance_text
from compare_tensors.report.visual.charts import share_text
from compare_tensors.report.visual.members import Absent, members
from compare_tensors.report.visual.views import described
from compare_tensors.results import Comparison, Finding, TensorResult
from compare_tensors.results.findings import Worded

STATUSES = {"match": "matches", "differ": "differs", "incomplete": "incomplete"}
NAME_WIDTH = 52  # what a row holds on one line of a laptop's screen
LARGEST_IN_JSON = 1.7e308
Entry = dict[str, object]


def entries(comparison: Comparison) -> tuple[list[Entry], dict[int, int]]:
    """The members in order, then culprits' replays; and where each result went, by its `id`."""
    graph, listed = comparison.graph, members(comparison)
    steps = {step.tensor: (at, step) for at, step in enumerate(graph.steps)} if graph else {}
    cuts = cut_apart((member.name for member in listed), NAME_WIDTH)
    found = [_absent(each) if isinstance(each, Absent) else _entry(each, comparison.lone) for each in listed]
    positions = {id(member): at for at, member in enumerate(listed) if not isinstance(member, Absent)}
    for member, entry in zip(listed, found, strict=True):
        if cuts[member.name] != member.name:
            entry["cut"] = printable(cuts[member.name])
        if member.name in steps and not isinstance(member, Absent):
            entry["step"], step = steps[member.name]
            entry |= {"operator": printable(step.op_type), "node": printable(step.node), "added": _figure(step.added)}
            entry["share"] = step.share and (step.share, share_text(step))
            if step.culprit:
                entry["status"] = "culprit"
    by_name = {result.name: positions[id(result)] for result in comparison.tensors}
    culprits = graph.culprits if graph else ()
    places = {step.node: at for at, step in steps.values()}
    for culprit, title in zip(culprits, titles(culprits), strict=True):
        if culprit.replay is None:
            continue
        positions[id(culprit.replay)] = len(found)
        if (at := by_name.get(culprit.replay.name)) is not None:
            found[at] |= {"replay": len(found), "cause": _verified(culprit.findings) or found[at]["cause"]}
        name = f"{printable(title)}, replayed on the same inputs"
        found.append(
            _entry(culprit.replay, is_told_above=True) | {"name": name, "status": "culprit", "is_replay": True}
        )
        if at is not None:
            found[-1]["unlisted"] = True
        else:  # a port keeps no other result of this step
            found[-1] |= {"step": places.get(culprit.nodes[-1]), "cause": _verified(culprit.findings)}
    return found, positions


def opening(comparison: Comparison, shown: Sequence[TensorResult], positions: dict[int, int]) -> int | None:
    """The entry to open on: one that accounts for the verdict."""
    has_culprit = comparison.graph is not None and bool(comparison.graph.culprits)
    if shown and (has_culprit or shown[0].verdict == comparison.verdict):
        return positions[id(shown[0])]
    listed = members(comparison)
    first = positions[id(shown[0])] if shown else 0 if listed else None
    return next((at for at, member in enumerate(listed) if member.verdict == comparison.verdict), first)


def _absent(member: Absent) -> Entry:
    return {"name": printable(member.name), "status": member.status, "reason": printable(member.reason)}


def _entry(result: TensorResult, is_told_above: bool) -> Entry:
    stats, why = result.stats, "" if is_told_above else reason(result)
    sentences = [
        why and f"{why[0].upper()}{why[1:]}.",
        *map(_sentence, map(worded, () if is_told_above else result.findings)),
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
        "largest": stats and _over_finite(stats.max_abs, stats),
        "relative": _over_finite(stats.relative_l2, stats) if stats else _figure(math.inf),
        "cause": _verified(result.findings) or ("NaN or inf" if stats and stats.mismatched_nonfinite else ""),
        "sentences": [printable(sentence.strip()) for sentence in sentences if sentence],
        "decide": ways_to_decide(result.noise) if result.verdict == "incomplete" else None,
        "facts": list(_facts(result)),
        "only": _only_flag(result.name),
    }


def _only_flag(name: str) -> str:
    """As it would be typed."""
    return f"--only{'=' if name.startswith('-') else ' '}{shlex.quote(printable(name))}"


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


def _over_finite(value: float | None, stats: Stats) -> tuple[float, str] | None:
    """A tensor with a stray NaN sorts as the worst, whatever its finite values say."""
    figure = _figure(value)
    if not stats.mismatched_nonfinite:
        return figure
    return LARGEST_IN_JSON, f"{figure[1]} where finite" if figure else "none finite"


def _facts(result: TensorResult) -> Iterator[tuple[str, ...]]:
    """A label, a figure, and the kinds of landmark that a click on it may go to."""
    stats, tolerance = result.stats, result.tolerance
    if stats is None:
        return
    yield "Outside tolerance", f"{stats.mismatched:,} of {stats.count:,}"
    for role, odd in (("reference", stats.reference_nonfinite), ("candidate", stats.candidate_nonfinite)):
        kinds = ((odd.nan, "NaN"), (odd.posinf, "+inf"), (odd.neginf, "-inf"))
        if text := ", ".join(counted(count, kind, kind) for count, kind in kinds if count):
            yield f"Not finite in {role}", text, "stray", "shared"
    yield from _errors(stats)
    yield "Tolerance", tolerance_text(tolerance)
    if stats.bounds and stats.bounds != tuple((0, length - 1) for length in result.shape_reference):
        yield "Mismatches lie within", bracketed([a if a == b else f"{a}:{b + 1}" for a, b in stats.bounds])
    if stats.mismatched and stats.passing_atol and not stats.mismatched_nonfinite:
        enough = number(stats.passing_atol * 1.005)  # so that rounding cannot take it below
        rtol = f" --rtol {tolerance.rtol:g}" if tolerance.rtol else ""
        yield "Passes at", f"--atol {enough}{rtol}"


def _errors(stats: Stats) -> Iterator[tuple[str, ...]]:
    over = " over finite values" if stats.finite < stats.count else ""
    if not stats.max_abs:
        if over and stats.finite:
            yield "Finite values", f"all {stats.finite:,} identical"
        return
    where = f" at {bracketed(stats.max_abs_index)}" if stats.max_abs_index else ""
    yield f"Largest error{over}", number(stats.max_abs) + where, "largest", "worst"
    figures = (
        ("Mean error", stats.mean_abs, 3),
        ("Relative L2", stats.relative_l2, 3),
        ("Cosine", stats.cosine, 7),
        ("SNR in dB", stats.snr_db, 3),
    )
    yield from ((label + over, number(value, digits)) for label, value, digits in figures if value is not None)


def steps(comparison: Comparison, found: Sequence[Entry], positions: dict[int, int]) -> list[object] | None:
    """For each node along the graph: its name, its errors in words, and the entry that a click on it opens."""
    if not (comparison.graph and comparison.graph.steps):
        return None
    rows = {result.name: positions[id(result)] for result in comparison.tensors}
    opened = {name: found[at].get("replay", at) for name, at in rows.items()}
    replays = {node: positions.get(id(each.replay)) for each in comparison.graph.culprits for node in each.nodes}
    told: list[object] = []
    for step in comparison.graph.steps:
        errors = (("added", step.added), ("accumulated", step.accumulated))
        words = ", ".join(f"{what} {_error_text(error)}" for what, error in errors if error is not None)
        part = f"{share_text(step)} of the outputs' error" if step.share else ""
        words = "; ".join(filter(None, ["culprit" if step.culprit else "", part, words or "not measured"]))
        told.append((printable(f"{step.op_type} {step.node}"), words, opened.get(step.tensor, replays.get(step.node))))
    return told


def _error_text(error: float) -> str:
    return number(error) if math.isfinite(error) else "NaN, infinity or another shape"
