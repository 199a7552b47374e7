"""What the picture holds: the verdict and its causes, the overview if there is one, then the most telling tensor."""

from collections.abc import Sequence
from itertools import zip_longest

from compare_tensors.core.wording import counted, cut_apart, listed, shortened
from compare_tensors.report.findings import pattern_text, worded
from compare_tensors.report.heatmap.plots import draw_charts
from compare_tensors.report.heatmap.sheet import HEADING, HEADLINE, MARGIN, ReportFigure, Sheet, own_style, text_width
from compare_tensors.report.heatmap.tensor import draw_tensor
from compare_tensors.report.visual.charts import coordinate_charts, share_chart, trend_chart
from compare_tensors.report.visual.views import Subject, described, subjects, verdict_and_headline
from compare_tensors.results import Comparison, Finding
from compare_tensors.results.graph import WrongSide
from compare_tensors.results.resize import Table

MOST_CAUSES, MOST_TABLES, MOST_ROWS = 4, 6, 12
ROW_LETTERS = 130  # shared by a table's columns, but for the last, which wraps


def draw(comparison: Comparison) -> ReportFigure:
    word, headline = verdict_and_headline(comparison)
    resize = comparison.resize
    with own_style():
        sheet = Sheet()
        _draw_heading(sheet, word, headline, HEADLINE)
        _draw_summary(sheet, comparison)
        for overview in filter(None, (share_chart(comparison), trend_chart(comparison))):
            sheet.rule()
            draw_charts(sheet, [overview], height=300)
        for axis in resize.coordinates if resize else ():
            sheet.rule()
            draw_charts(sheet, coordinate_charts(axis), height=220)
        if shown := subjects(comparison):
            _draw_subject(sheet, comparison, shown[0])
        elif resize:
            _draw_tables(sheet, resize.tables)
        return sheet.finish(f"{word}: {headline}" if word else headline)


def _draw_heading(sheet: Sheet, verdict: str, text: str, size: int, bold: bool = False) -> None:
    """The verdict, if there is one, leads in its colour."""
    left: float = MARGIN
    if verdict:
        sheet.write(f"{verdict}:", left, size, verdict.lower(), bold=True)
        left += text_width(f"{verdict}:", size, bold=True) + size / 2
    sheet.paragraph(text, size, bold=bold, left=left)


def _draw_summary(sheet: Sheet, comparison: Comparison) -> None:
    if (comparison.reference, comparison.candidate) != (Comparison.reference, Comparison.candidate):
        sides = f"{shortened(comparison.reference, 80)}  against  {shortened(comparison.candidate, 80)}"
        sheet.paragraph(sides, ink="muted")
    causes = _causes(comparison)
    for sentence in causes[:MOST_CAUSES]:
        sheet.paragraph(sentence)
    if len(causes) > MOST_CAUSES:
        sheet.paragraph(f"and {len(causes) - MOST_CAUSES:,} more", ink="muted")
    for role, names in (("reference", comparison.only_reference), ("candidate", comparison.only_candidate)):
        if names and not comparison.graph:
            sheet.paragraph(f"{counted(len(names), 'tensor')} only in the {role}: {listed(names)}", ink="muted")


def _causes(comparison: Comparison) -> list[str]:
    """A sentence each. Culprits with the same fault share one."""
    if comparison.resize and not comparison.resize.tabulates_findings:
        return [
            one.summary if one.verified else f"Hint: {one.summary}" for one in map(worded, comparison.resize.findings)
        ]
    faults: dict[str, list[str]] = {}
    for culprit in comparison.graph.culprits if comparison.graph else ():
        fault = f"({culprit.op_type}): {_verified(culprit.findings) or 'unexplained'}"
        fault += "; the reference is wrong" if culprit.wrong_side is WrongSide.REFERENCE else ""
        faults.setdefault(fault, []).extend(culprit.nodes)
    cuts = cut_apart(name for nodes in faults.values() for name in nodes[:2])
    whole_run = [_verified([finding]) for finding in comparison.findings if finding.verified]
    return whole_run + [
        f"{listed([cuts.get(name, name) for name in nodes], 2)} {fault}" for fault, nodes in faults.items()
    ]


def _verified(findings: Sequence[Finding]) -> str:
    return "; ".join(worded(finding).summary.removesuffix(".") for finding in findings if finding.verified)


def _draw_tables(sheet: Sheet, tables: Sequence[Table]) -> None:
    for table in tables[:MOST_TABLES]:
        sheet.rule()
        _draw_table(sheet, table)
    if len(tables) > MOST_TABLES:
        sheet.rule()
        sheet.paragraph(f"and {counted(len(tables) - MOST_TABLES, 'more table')}, which --html shows", ink="muted")


def _draw_table(sheet: Sheet, table: Table) -> None:
    sheet.paragraph(table.title, HEADING, bold=True)
    rows = [row for row in (table.header, *table.rows[:MOST_ROWS]) if row]
    columns = list(zip_longest(*rows, fillvalue=""))[:-1]
    letters = ROW_LETTERS // max(len(columns), 1)
    widths = [max(text_width(shortened(cell, letters)) for cell in column) + HEADING for column in columns]
    for row in rows:
        ink = "muted" if row is table.header else "text"
        left: float = MARGIN
        for cell, width in zip(row[:-1], widths, strict=False):
            sheet.write(shortened(cell, letters), left, ink=ink)
            left += width
        sheet.paragraph(row[-1] or " ", ink=ink, left=left)  # an empty cell still ends the line
    if len(table.rows) > MOST_ROWS:
        sheet.paragraph(f"and {len(table.rows) - MOST_ROWS:,} more", ink="muted")


def _draw_subject(sheet: Sheet, comparison: Comparison, subject: Subject) -> None:
    result, name, verdict = subject.result, "", ""
    if subject.culprit:
        name = f"{listed(subject.culprit.nodes, 2)}, replayed on the same inputs"
    elif not comparison.lone:
        name = listed([result.name], width=100)
        verdict = "INCOMPLETE" if result.verdict == "incomplete" else ""
    sheet.rule()
    _draw_heading(sheet, verdict, f"{name}   {described(result)}".lstrip(), HEADING, bold=True)
    if not (subject.culprit or comparison.resize):  # whose causes stand under the headline
        sheet.paragraph(_verified(result.findings) or pattern_text(result.pattern))
    draw_tensor(sheet, result)
