"""Two sets' result, on one screen whatever their size."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from compare_tensors.core.wording import counted, cut_apart, listed, number, printable
from compare_tensors.match.names import family_of
from compare_tensors.report.findings import pattern_text, worded
from compare_tensors.report.tensor_text import (
    aligned,
    described,
    finding_lines,
    labelled,
    prediction_lines,
    summary,
    tensor_lines,
    with_tolerance,
)
from compare_tensors.results import Comparison, TensorResult

WORST_SHOWN = 5
FEW = 3
DEQUANTISED = "dequantised from "  # as the GGUF reader notes it


def lines(comparison: Comparison, everything: bool) -> list[str]:
    undecided = [result for result in comparison.tensors if result.verdict == "incomplete"]
    differing = [result for result in comparison.tensors if result.differs] or undecided
    others = [result for result in comparison.tensors if not differing or result is not differing[0]]
    body = _differing_lines(differing, comparison.named, everything) if differing else []
    body += _rule_lines(comparison, everything)
    if everything:
        body += labelled("Tensors", *_rows(comparison.tensors, cut_apart(result.name for result in comparison.tensors)))
    for result in [result for result in others if result.prediction][: None if everything else FEW]:
        body += [f"{listed([result.name])}:", *(f"  {line}" for line in prediction_lines(result))]
    body += _one_sided(comparison, everything) + unchecked_lines(comparison, everything)
    notes = [*comparison.notes, *_member_notes(others, everything)]
    body += labelled("Note", *notes)
    if len(differing) > 1 and not everything:
        body += labelled("More", "--all lists every tensor; --only NAME gives one in full")
    return [f"{comparison.verdict.upper()}: {_headline(comparison, len(undecided))}", *(f"  {line}" for line in body)]


def _differing_lines(differing: Sequence[TensorResult], named: Sequence[str], everything: bool) -> list[str]:
    first, *rest = differing
    groups = [group for group in _by_cause(differing) if len(group) > 1][: None if everything else WORST_SHOWN]
    grouped = {result.name for group in groups for result in group}
    rest = [result for result in rest if result.name not in grouped]
    worst = sorted(rest, key=lambda result: -result.severity)[:WORST_SHOWN]
    cuts = cut_apart([first.name, *(result.name for result in worst), *named])
    body = labelled("First", f"{cuts[first.name]} ({described(first)}): {summary(first)}")
    body += [f"  {line}" for line in tensor_lines(first, brief=len(differing) > 1)]
    body += labelled("Grouped", *(line for group in groups for line in _group(group)))
    if not everything:
        body += labelled("Worst" if len(rest) > len(worst) else "Also", *_rows(worst, cuts))
    wanted = set(named)
    for result in [result for result in differing[1:] if result.name in wanted][: None if everything else WORST_SHOWN]:
        body += labelled("Named", f"{cuts[result.name]}: {summary(result)}")
        body += [
            f"  {line}" for line in finding_lines(result.findings) + labelled("Pattern", pattern_text(result.pattern))
        ]
    return body


def _by_cause(differing: Sequence[TensorResult]) -> list[list[TensorResult]]:
    """Those with the same verified causes, the largest group first. Fitted numbers may vary within a group."""
    groups = defaultdict(list)
    for result in differing:
        if causes := [finding for finding in result.findings if finding.verified]:
            groups[tuple((type(finding), finding.cause) for finding in causes)].append(result)
    return sorted(groups.values(), key=len, reverse=True)


def _group(results: Sequence[TensorResult]) -> list[str]:
    causes = [worded(finding) for finding in results[0].findings if finding.verified]
    families = defaultdict(list)
    for result in results:
        families[family_of(result.name)].append(result.name)
    names = [family if len(members) > FEW else listed(members) for family, members in families.items()]
    kinds = ", ".join(dict.fromkeys(cause.cause for cause in causes))
    is_alike = all(worded(result.findings[0]).summary == causes[0].summary for result in results)
    example = "" if is_alike else f"{listed([results[0].name])}: "
    return [f"{len(results):,} tensors, {kinds}: {listed(names, width=200)}", f"  {example}{causes[0].summary}"]


def _rule_lines(comparison: Comparison, everything: bool) -> list[str]:
    texts = []
    for rule in map(worded, comparison.findings):
        in_full = [f"{rule.params['rule']}:", *(f"  {ours} = {theirs}" for ours, theirs in rule.params["names"])]
        texts += in_full if everything else [rule.summary]
    notes = (note for result in comparison.tensors for note in result.notes)
    blocks = Counter(note.rpartition(DEQUANTISED)[2] for note in notes if DEQUANTISED in note)
    if blocks:
        texts.append(DEQUANTISED + ", ".join(f"{kind} ({count:,})" for kind, count in blocks.most_common()))
    return labelled("Rules", *texts)


def unchecked_lines(comparison: Comparison, everything: bool) -> list[str]:
    shown = comparison.unchecked[: None if everything else FEW]
    rest = len(comparison.unchecked) - len(shown)
    cuts = cut_apart(entry.name for entry in shown)
    reasons = (printable(f"{cuts[entry.name]}: {entry.reason}") for entry in shown)
    return labelled("Unchecked", *reasons, f"and {rest:,} more" * bool(rest))


def _headline(comparison: Comparison, undecided: int) -> str:
    results = comparison.tensors
    differing = sum(result.differs for result in results)
    identical = sum(result.identical for result in results)
    if differing:
        parts = [f"{differing:,} of {counted(len(results), 'tensor')} differ{'s' * (differing == 1)}"]
        parts += [f"{undecided:,} more may be drift or a fault"] if undecided else []
    elif undecided:
        parts = [f"cannot tell drift from a fault in {undecided:,} of {counted(len(results), 'tensor')}"]
    elif identical == len(results):
        parts = [f"{counted(identical, 'tensor')} identical"] * bool(results)
    else:
        loosest = max(results, key=lambda result: result.severity)
        parts = [
            f"{counted(len(results), 'tensor')} within tolerance, {len(results) - identical:,} only close",
            f"the farthest, {listed([loosest.name])}: {with_tolerance(loosest)}",
        ]
    lonely = len(comparison.only_reference) + len(comparison.only_candidate)
    if lonely:
        text = f"{counted(lonely, 'tensor is', 'tensors are')} on one side only{' and left out' * comparison.common}"
        parts.insert(len(parts) if differing or comparison.common else 0, text)
    if comparison.unchecked:
        parts.insert(
            0 if comparison.verdict == "incomplete" else len(parts), f"{len(comparison.unchecked):,} unchecked"
        )
    return "; ".join(parts)


def _rows(results: Sequence[TensorResult], cuts: Mapping[str, str]) -> list[str]:
    def cause(result: TensorResult) -> str:
        return ", ".join(dict.fromkeys(finding.cause for finding in result.findings if finding.verified))

    def relative(result: TensorResult) -> str:
        return f"relative L2 {number(result.severity)}" if 0 < result.severity < float("inf") else ""

    return aligned([(printable(cuts[r.name]), summary(r), relative(r), cause(r)) for r in results])


def _one_sided(comparison: Comparison, everything: bool) -> list[str]:
    texts = []
    for role, names in (("reference", comparison.only_reference), ("candidate", comparison.only_candidate)):
        if names:
            shown = [printable(name) for name in names] if everything else [printable(listed(names))]
            texts += [f"only in the {role}: {name}" for name in shown]
    if texts and not comparison.common:
        texts.append("--common compares just what the two share")
    return labelled("Unpaired", *texts)


def _member_notes(results: Sequence[TensorResult], everything: bool) -> list[str]:
    """Non-finite values and assumptions, each said once however many members it concerns."""
    odd = [r.name for r in results if r.ok and r.stats and any(r.stats.reference_nonfinite)]
    notes = [f"Both sides hold NaN or infinity, in the same places, in {listed(odd)}."] * bool(odd)
    counts = Counter(note for result in results for note in result.notes if DEQUANTISED not in note)
    first = {note: result.name for result in reversed(results) for note in result.notes}
    for note, count in counts.most_common(None if everything else FEW):
        notes.append(f"{listed([first[note]])}{f' and {count - 1:,} more' * (count > 1)}: {note}")
    if len(counts) > FEW and not everything:
        notes.append(f"--all shows {counted(len(counts) - FEW, 'more note')}.")
    return notes
