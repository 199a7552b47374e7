"""`--heatmap`: one PNG for any comparison. The verdict, then the overview if there is one, then the telling tensor."""

from collections.abc import Sequence
from itertools import zip_longest

from compare_tensors.core.files import PathLike, atomic
from compare_tensors.core.wording import counted, listed, shortened
from compare_tensors.report.heatmap.plots import draw_charts
from compare_tensors.report.heatmap.sheet import HEADING, HEADLINE, LINE_HEIGHT, MARGIN, NORMAL, Sheet
from compare_tensors.report.heatmap.tensor import draw_tensor
from compare_tensors.report.visual.charts import coordinate_charts, trend_chart
from compare_tensors.report.visual.verdict import verdict_and_headline
from compare_tensors.report.visual.views import Subject, described, subjects
from compare_tensors.results import Comparison, Finding
from compare_tensors.results.resize import ResizeResult, Table

MOST_SENTENCES = 4
MOST_TABLES = 6
MOST_ROWS = 12


def save_heatmap(comparison: Comparison, path: PathLike) -> None:
    word, headline = verdict_and_headline(comparison)
    shown = subjects(comparison)[:1]
    sheet = Sheet()
    _draw_verdict(sheet, comparison, word, headline)
    if chart := trend_chart(comparison):
        sheet.rule()
        draw_charts(sheet, [chart], 300)
    if comparison.resize:
        _draw_resize(sheet, comparison.resize, with_tables=not shown)
    for subject in shown:
        _draw_subject(sheet, comparison, subject)
    with atomic(path) as partial:
        sheet.save(partial, f"{word}: {headline}" if word else headline)


def _draw_verdict(sheet: Sheet, comparison: Comparison, word: str, headline: str) -> None:
    width = sheet.text(MARGIN, sheet.top + 18, f"{word}: ", HEADLINE, comparison.verdict, bold=True) if word else 0
    sheet.paragraph(headline, HEADLINE, "text", left=MARGIN + width)
    if (comparison.reference, comparison.candidate) != (Comparison.reference, Comparison.candidate):
        sheet.paragraph(f"{shortened(comparison.reference, 80)}  against  {shortened(comparison.candidate, 80)}")
    resize = comparison.resize
    sentences = [_sentence(one) for one in resize.findings] if resize and not resize.tabulates_findings else []
    faults: dict[str, list[str]] = {}
    for culprit in comparison.graph.culprits if comparison.graph else ():
        fault = f"({culprit.op_type}): {_cause(culprit.findings) or 'unexplained'}"
        faults.setdefault(fault, []).extend(culprit.nodes)
    sentences += [f"{listed(nodes, 2)} {fault}" for fault, nodes in faults.items()]
    sheet.top += 8 * bool(sentences)
    for sentence in sentences[:MOST_SENTENCES]:
        sheet.paragraph(sentence, ink="text")
    if len(sentences) > MOST_SENTENCES:
        sheet.paragraph(f"and {len(sentences) - MOST_SENTENCES:,} more")
    for role, names in (("reference", comparison.only_reference), ("candidate", comparison.only_candidate)):
        if names and not comparison.graph:
            sheet.paragraph(f"{counted(len(names), 'tensor')} only in the {role}: {listed(names)}")


def _cause(findings: Sequence[Finding]) -> str:
    return "; ".join(finding.summary.removesuffix(".") for finding in findings if finding.verified)


def _sentence(finding: Finding) -> str:
    return finding.summary if finding.verified else f"Hint: {finding.summary}"


def _draw_resize(sheet: Sheet, resize: ResizeResult, with_tables: bool) -> None:
    if resize.coordinates:
        sheet.rule()
    charts = [chart for axis in resize.coordinates for chart in coordinate_charts(axis)]
    for first in range(0, len(charts), 2):
        draw_charts(sheet, charts[first : first + 2], 220)
    for table in resize.tables[: MOST_TABLES * with_tables]:
        sheet.rule()
        _draw_table(sheet, table)
    if with_tables and len(resize.tables) > MOST_TABLES:
        sheet.rule()
        sheet.paragraph(f"and {counted(len(resize.tables) - MOST_TABLES, 'more table')}, which --html shows")


def _draw_table(sheet: Sheet, table: Table) -> None:
    """The last column wraps."""
    sheet.paragraph(table.title, HEADING, "text", bold=True)
    rows = [table.header] * bool(table.header) + list(table.rows[:MOST_ROWS])
    columns = list(zip_longest(*rows, fillvalue=""))[:-1]
    letters = 130 // max(len(columns), 1)
    widths = [max(sheet.width(shortened(cell, letters), NORMAL) for cell in column) + 24 for column in columns]
    for row in rows:
        left, ink = float(MARGIN), "muted" if row is table.header else "text"
        for cell, width in zip(row[:-1], widths, strict=False):
            sheet.text(left, sheet.top + NORMAL * LINE_HEIGHT / 2, shortened(cell, letters), NORMAL, ink)
            left += width
        sheet.paragraph(row[-1], NORMAL, ink, left=left)
        sheet.top += 0 if row[-1] else round(NORMAL * LINE_HEIGHT)
    if len(table.rows) > MOST_ROWS:
        sheet.paragraph(f"and {len(table.rows) - MOST_ROWS:,} more")


def _draw_subject(sheet: Sheet, comparison: Comparison, subject: Subject) -> None:
    result = subject.result
    title = "" if comparison.lone else shortened(result.name, 100)
    if comparison.graph and subject.replay_of is not None:
        title = f"{listed(comparison.graph.culprits[subject.replay_of].nodes, 2)}, replayed on the same inputs"
    sheet.rule()
    sheet.paragraph("   ".join(filter(None, (title, described(result)))), HEADING, "text", bold=True)
    if subject.replay_of is None and not comparison.resize:
        sheet.paragraph(_cause(result.findings) or result.pattern, NORMAL, "text")
    draw_tensor(sheet, result)
