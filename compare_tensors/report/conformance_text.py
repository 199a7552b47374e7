"""What `conform` found, as one screen and as JSON."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from compare_tensors.core.wording import bracketed, counted, listed, number, printable, shortened
from compare_tensors.report.data import SCHEMA, plain
from compare_tensors.report.findings import worded
from compare_tensors.results import Finding, changes
from compare_tensors.results.conformance import CaseResult, Conformance, Departure, Symptom, Trait
from compare_tensors.results.findings import Cause
from compare_tensors.results.node_findings import Edited, OnePassVariance, ResizedOtherwise
from compare_tensors.results.tensor_findings import TensorFinding

WIDTH = 120
ROWS_SHOWN = {"differ": 22, "crash": 3, "unsupported": 6}
COMMON_OPSETS = range(13, 24)  # a fault in no other is said to be of its opset
LABEL_WIDTH = 26
NAMES_SHOWN = 16
# Other findings on an output alone say where the error is or what it looks like, and not why.
_TELLING = (Cause.AXIS_ORDER, Cause.PRECISION, Cause.RESHAPED, Cause.ROUNDING, Cause.WRONG_DTYPE)
_TITLES = {"differ": "Wrong", "crash": "Crashed or hung", "unsupported": "Unsupported"}
_SYMPTOMS = {
    Symptom.SHAPE: "another shape",
    Symptom.NON_FINITE: "NaN or infinity",
    Symptom.IMPRECISE: "imprecise",
    Symptom.VALUES: "other values",
}
_TRAITS = {
    Trait.PLAIN: "",
    Trait.TIES: " on ties",
    Trait.OFFSET: " on a large offset",
    Trait.EXPONENTS: " on large inputs",
    Trait.TINY: " on tiny inputs",
    Trait.WIDE_INTEGERS: " beyond 32 bits",
}


@dataclass(frozen=True)
class Group:
    """The cases of one operator that fail in one way."""

    op_type: str
    verdict: str
    summary: str
    verified: bool  # the summary is a cause, and not only what is seen
    cases: tuple[CaseResult, ...]


@dataclass(frozen=True, repr=False)
class ConformanceReport:
    conformance: Conformance

    @property
    def verdict(self) -> str:
        """ "differ" if a case is wrong, or else "incomplete" if one was not run, or else "match"."""
        return self.conformance.verdict

    @property
    def ok(self) -> bool:
        return self.verdict == "match"

    def __bool__(self) -> bool:
        return self.ok

    def text(self, everything: bool = False) -> str:
        """One screen or, with `everything`, a line for each case that does not match."""
        return "\n".join(map(printable, _lines(self.conformance, everything)))

    def __repr__(self) -> str:
        return self.text()

    def to_dict(self) -> dict[str, Any]:
        found = self.conformance
        rows = [{**vars(group), "cases": [case.name for case in group.cases]} for group in groups(found.cases)]
        counts = {verdict: sum(case.verdict == verdict for case in found.cases) for verdict in ("match", *_TITLES)}
        facts = {field.name: getattr(found, field.name) for field in fields(found) if field.repr}
        facts["options"] = {key: str(value) for key, value in found.options.items()}
        return plain({"schema": SCHEMA, "verdict": found.verdict, "counts": counts, "groups": rows, **facts})


def groups(cases: Iterable[CaseResult]) -> list[Group]:
    """In the operators' order; of one operator, those with a cause first."""
    alike = defaultdict(list)
    for case in cases:
        if case.verdict != "match":
            cause = _cause_of(case)
            alike[case.op_type, case.verdict, cause is None, _kind(case, cause)].append(case)
    found = []
    for (op_type, verdict, is_unexplained, _), members in sorted(alike.items(), key=lambda item: item[0][:3]):
        found.append(Group(op_type, verdict, _summary(members), not is_unexplained, tuple(members)))
    return found


def _cause_of(case: CaseResult) -> Finding | None:
    """Findings on the output alone may hold only together, so one that is a mere look spoils the others."""
    verified = [finding for finding in case.findings if finding.verified]
    if verified and isinstance(verified[0], TensorFinding) and any(each.cause not in _TELLING for each in verified):
        return None
    return next(iter(verified), None)


def _kind(case: CaseResult, cause: Finding | None) -> object:
    if cause is None:
        return case.departure.symptom if case.departure else re.sub(r"\d+", "", _reason(case))
    if isinstance(cause, Edited):
        return type(cause.change), cause.change.name, getattr(cause.change, "formula", None)
    return type(cause), cause.cause


def _summary(cases: Sequence[CaseResult]) -> str:
    opsets = ", ".join(map(str, sorted({case.opset for case in cases})))
    return _deed(cases) + (f", in opset {opsets}" if cases[0].departure and _is_rare(cases) else "")


def _is_rare(cases: Sequence[CaseResult]) -> bool:
    return not any(case.nodes or case.opset in COMMON_OPSETS for case in cases)


def _deed(cases: Sequence[CaseResult]) -> str:
    first = cases[0]
    if first.departure is None:
        return _reason(first)
    if cause := _cause_of(first):
        return _in_brief(cause)
    traits = {case.values for case in cases}
    shared = [
        f"{name}={_spelled(value)}"
        for name, value in first.attributes.items()
        if all(case.attributes.get(name) == value for case in cases)
    ]
    return (
        _SYMPTOMS[first.departure.symptom]
        + (_TRAITS[first.values] if len(traits) == 1 else "")
        + (f" ({', '.join(shared)})" if shared else "")
    )


def _spelled(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _reason(case: CaseResult) -> str:
    return case.reason.replace(case.name, "").strip() or "it gives no reason"


def _in_brief(finding: Finding) -> str:
    if isinstance(finding, Edited) and isinstance(finding.change, changes.IgnoreAttribute):
        return f"ignores `{finding.change.name}`"
    if isinstance(finding, Edited) and isinstance(finding.change, changes.SkipNode):
        return "gives its input back"
    if isinstance(finding, OnePassVariance):
        return "loses the variance to cancellation, as E[x^2] - E[x]^2 does"
    summary = worded(finding).summary
    if isinstance(finding, ResizedOtherwise):
        return f"{finding.cause}: {summary}"
    summary = re.sub(r" in the candidate, (.*?) in the reference", r" there, not \1", summary)
    summary = summary.replace("the reference runs", "the model has").replace("the reference", "the right result")
    summary = summary[0].lower() + summary[1:].removesuffix(".")
    return re.sub(r"^the candidate('s)? ", lambda found: "its " if found[1] else "", summary)


def _lines(found: Conformance, everything: bool) -> Iterator[str]:
    yield from _head(found)
    grouped = groups(found.cases)
    for verdict, title in _TITLES.items():
        if chosen := [group for group in grouped if group.verdict == verdict]:
            count, operators = sum(len(group.cases) for group in chosen), {group.op_type for group in chosen}
            yield from ("", f"{title}: {counted(count, 'case')} of {counted(len(operators), 'operator')}")
            if everything:
                yield from _every_case(chosen)
            elif verdict == "unsupported" and found.model is None and len(operators) > ROWS_SHOWN[verdict]:
                yield from _unsupported(found, operators)
            else:
                yield from _rows(chosen, found.model is not None)
    yield ""
    for title, entries in (("Unchecked", found.unchecked), ("Left out", found.left_out if everything else ())):
        by_reason = defaultdict(list)
        for entry in entries:
            by_reason[entry.reason].append(entry.name)
        for reason, names in by_reason.items():
            yield from _wrapped(f"{title}, as {reason}: {listed(names, len(names) if everything else 3)}.", "")
    yield from found.notes
    if found.model is not None:
        yield "Each node ran alone. To try them together, with the runtime's fusions, leave out the word conform."
    if grouped and not everything:
        yield "--all lists each case, --only OPERATOR tries one, and --repro DIR saves those that fail."


def _head(found: Conformance) -> Iterator[str]:
    counts, label = Counter(case.verdict for case in found.cases), f"{found.runtime} {found.version}".strip()
    cases = counted(len(found.cases), "case") + (f" from {found.model}" if found.model else "")
    if counts["differ"]:
        yield f"DIFFER: {label} is wrong in {counts['differ']:,} of {cases}"
    elif found.verdict == "match":
        yield f"MATCH: {label} follows the specification in {'all ' if counts['match'] > 1 else ''}{cases}"
    else:
        yield f"INCOMPLETE: {label} is right in {counts['match']:,} of {cases}, and wrong in none"
    words = {"match": "right", "differ": "wrong", "crash": "crashed", "unsupported": "unsupported"}
    tally = [f"{counts[verdict]:,} {word}" for verdict, word in words.items() if counts[verdict]]  # type: ignore[index]
    tally += [f"{len(found.left_out):,} more left out"] if found.left_out else []
    yield f"  {counted(len({case.op_type for case in found.cases}), 'operator')}: {', '.join(tally) or 'no case'}."
    if found.precision != "fp32":
        source = "Its sums or products are rounded to" if found.is_precision_found else "It is said to use"
        yield f"  {source} {found.precision}, so the cases were judged at that precision."


def _every_case(chosen: Sequence[Group]) -> Iterator[str]:
    for group in chosen:
        yield f"  {group.op_type}: {group.summary}{_place([group])}"
        yield from (f"    {case.name}: {_detail(case)}" for case in group.cases)


def _rows(chosen: Sequence[Group], has_model: bool) -> Iterator[str]:
    """A row for each operator, or for all that fail in the same way. Those that models are likeliest to meet stay."""
    by_operator = defaultdict(list)
    rows: dict[tuple[str, str], list[Group]] = defaultdict(list)
    for group in sorted(chosen, key=_rank):
        by_operator[group.op_type].append(group)
    for op_type, members in by_operator.items():
        rows[_joined(members, is_brief=not has_model), op_type if has_model else ""] += members
    ranked, most = list(rows.items()), ROWS_SHOWN[chosen[0].verdict]
    shown = sorted(_row(text, members) for (text, _), members in ranked[:most])
    width = max(len(label) for label, *_ in shown)
    for label, count, text, place in shown:
        start = f"  {label:{width}} {count:3}  "
        yield start + _clipped(text, WIDTH - len(start) - len(place)) + place
    if hidden := [group for _, members in ranked[most:] for group in members]:
        names = listed(sorted({group.op_type for group in hidden}), NAMES_SHOWN)
        yield from _wrapped(f"and {counted(sum(len(group.cases) for group in hidden), 'case')} of {names}")


def _rank(group: Group) -> tuple[bool, bool, int]:
    return _is_rare(group.cases), not group.verified, -len(group.cases)


def _joined(members: Sequence[Group], is_brief: bool) -> str:
    """Of a crash, the signal is enough for an overview."""
    texts = [
        each.summary.partition(":")[0] if is_brief and each.verdict == "crash" else each.summary for each in members
    ]
    ignored = [text.removeprefix("ignores ") for text in texts if re.fullmatch(r"ignores `\w+`", text)]
    others = [text for text in texts if text.removeprefix("ignores ") not in ignored]
    return "; ".join(dict.fromkeys([f"ignores {', '.join(ignored)}", *others] if ignored else others))


def _row(text: str, members: Sequence[Group]) -> tuple[str, int, str, str]:
    """Its label, its number of cases, its text and its nodes. Names too many for a label follow the text."""
    names = sorted({shortened(group.op_type, LABEL_WIDTH) for group in members})
    if len(label := ", ".join(names)) > LABEL_WIDTH:
        label, text = counted(len(names), "operator"), f"{text}: {label}"
    return label, sum(len(group.cases) for group in members), text, _place(members)


def _place(members: Sequence[Group]) -> str:
    nodes = list(dict.fromkeys(name for group in members for case in group.cases for name in case.nodes))
    return f", at {listed(nodes, 1, 30)}" if nodes else ""


def _unsupported(found: Conformance, operators: set[str]) -> Iterator[str]:
    some = {case.op_type for case in found.cases if case.verdict != "unsupported"}
    for title, names in (("every case of", operators - some), ("some cases of", operators & some)):
        if names:
            yield from _wrapped(f"{title} {listed(sorted(names), NAMES_SHOWN // 2)}")


def _detail(case: CaseResult) -> str:
    return _departure(case.departure) if case.departure else _reason(case)


def _departure(found: Departure) -> str:
    output = f"in output {found.output}, " if found.output else ""
    if found.symptom is Symptom.SHAPE:
        return f"{output}the shape is {bracketed(found.shape_actual)}, not {bracketed(found.shape_expected)}"
    actual, expected = (
        number(each, 6) if isinstance(each, int | float) else repr(each) for each in (found.actual, found.expected)
    )
    return f"{output}{counted(found.mismatched, 'value')} wrong; {actual} for {expected} at {bracketed(found.index)}"


def _clipped(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _wrapped(text: str, indent: str = "  ") -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=indent, subsequent_indent=f"{indent}  ", break_on_hyphens=False)
