"""The rules of a conversion, and the exceptions to them, in words."""

from compare_tensors.core.wording import bracketed, counted, printable, shortened
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.results import checkpoints as found
from compare_tensors.results.findings import Worded

EXAMPLES = 3
_RELATIONS = {
    found.Relation.RENAMED: "renamed",
    found.Relation.FUSED: "fused",
    found.Relation.SPLIT: "split",
    found.Relation.TIED: "tied",
}


def _changed(change: found.Change | None) -> str:
    match change:
        case found.Transposed(axes):
            return "transposed" if len(axes) == 2 else f"with its axes in the order {bracketed(axes)}"
        case found.Interleaved(head_size, is_undone):
            return f"permuted {'back ' * is_undone}for rotary embeddings, in heads of {head_size} rows"
        case found.Regrouped(groups, _):
            return f"regrouped from {counted(groups, 'set')} of query, key and value into one"
        case found.PlusOne():
            return "stored as 1 + w"
        case found.NegatedExp():
            return "stored as -exp(w)"
    return "unchanged"


def _heading(rule: found.Rule) -> str:
    how = _RELATIONS[rule.how] if isinstance(rule.how, found.Relation) else _changed(rule.how)
    if rule.how is found.Relation.RENAMED:
        how += f" as llama.cpp does for {printable(rule.architecture)}" if rule.architecture else ", and found by value"
    return f"{rule.count:,} {how}"


@worded.register
def _rule(rule: found.Rule) -> Worded:
    shown = rule.names[: 1 if rule.how is found.Relation.RENAMED else EXAMPLES]
    examples = [" = ".join(names) if isinstance(rule.how, found.Relation) else names[0] for names in shown]
    examples += ["..."] if len(rule.names) > len(shown) else []
    params = {"rule": _heading(rule), "count": rule.count, "names": [list(names) for names in rule.names]}
    return Worded(rule.cause, f"{_heading(rule)}: {', '.join(examples)}", params, verified=rule.verified)


@worded.register
def _broken_rule(finding: found.BrokenRule) -> Worded:
    params = {"expected": _changed(finding.expected), "found": _changed(finding.found)}
    summary = f"It is {params['found']}; by the rule for its kind it should be {params['expected']}."
    return Worded(finding.cause, summary, params, "Compared that way, it matches.", verified=finding.verified)


@worded.register
def _misplaced(finding: found.Misplaced) -> Worded:
    summary = f"It holds the reference's {printable(shortened(finding.holds))}."
    return Worded(finding.cause, summary, {"holds": finding.holds}, "Compared with that, it matches.")


@worded.register
def _untied(finding: found.Untied) -> Worded:
    summary = "One side has no such tensor of its own, as if it were tied to another; on the other side the two differ."
    return Worded(finding.cause, summary, {}, "The tensor that stands for it matches its own counterpart.")
