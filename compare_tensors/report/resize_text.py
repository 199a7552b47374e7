"""A `resize-check` report in words, and its keys in the JSON."""

from compare_tensors.report.tensor_text import aligned, finding_lines, labelled, summary, tensor_lines, tolerance_text
from compare_tensors.results import Comparison, TensorResult
from compare_tensors.results.resize import Table


def lines(comparison: Comparison, everything: bool) -> list[str]:
    resize = comparison.resize
    assert resize is not None
    head = f"{comparison.verdict.upper()}: {resize.headline}" if resize.judges else resize.headline
    body = [] if resize.tabulates_findings else finding_lines(resize.findings)
    if comparison.lone:
        body += _comparison_lines(comparison.tensors[0])
    body += labelled("Note", *comparison.notes)
    for table in resize.tables:
        body += ["", *_table_lines(table, everything)]
    return [head, *(line and f"  {line}" for line in body)]


def extra_keys(comparison: Comparison) -> dict[str, object]:
    resize = comparison.resize
    assert resize is not None
    return {"summary": resize.headline, "matches": (), "fit": (), "findings": resize.findings, **resize.data}


def _comparison_lines(result: TensorResult) -> list[str]:
    if result.ok:
        values = f"{summary(result).removeprefix('only close, ')}; allowed {tolerance_text(result.tolerance)}"
        return labelled("Values", values) + labelled("Note", *result.notes)
    return labelled("Differ", summary(result)) + tensor_lines(result)


def _table_lines(table: Table, everything: bool) -> list[str]:
    rows = table.rows if everything else table.rows[: table.shown]
    hidden = len(table.rows) - len(rows)
    body = aligned([table.header, *rows] if table.header else rows)
    if hidden:
        body.append(f"and {hidden:,} more (--all lists them)")
    return [table.title, *(f"  {line}" for line in body)]
