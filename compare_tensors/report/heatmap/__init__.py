"""`--heatmap`: one PNG for any comparison. The verdict, then the overview if there is one, then the telling tensor."""

from collections.abc import Sequence

from compare_tensors.files import PathLike, atomic
from compare_tensors.report.heatmap.plots import draw_charts
from compare_tensors.report.heatmap.sheet import HEADING, HEADLINE, MARGIN, NORMAL, Sheet, new_sheet
from compare_tensors.report.heatmap.tensor import draw_tensor
from compare_tensors.report.text import lines
from compare_tensors.report.visual.charts import coordinate_charts, trend_chart
from compare_tensors.report.visual.views import Subject, described, subjects
from compare_tensors.results import Comparison, Finding
from compare_tensors.results.resize import ResizeResult
from compare_tensors.wording import counted, listed, shortened

MOST_SENTENCES = 4
MOST_TEXT_LINES = 40


def save_heatmap(comparison: Comparison, path: PathLike) -> None:
    headline, *details = lines(comparison)
    with new_sheet() as sheet:
        _draw_verdict(sheet, comparison, headline)
        start = sheet.top
        if chart := trend_chart(comparison):
            sheet.rule()
            draw_charts(sheet, [chart], 300)
        if comparison.resize:
            _draw_coordinates(sheet, comparison.resize)
        for subject in subjects(comparison)[:1]:
            _draw_subject(sheet, comparison, subject)
        if sheet.top == start and details:  # nothing to draw, as for an audit: the words are the picture
            sheet.rule()
            for line in details[:MOST_TEXT_LINES] + ["…"] * (len(details) > MOST_TEXT_LINES):
                sheet.paragraph(line.strip(), ink="text")
        with atomic(path) as partial:
            sheet.save(partial, headline)


def _draw_verdict(sheet: Sheet, comparison: Comparison, headline: str) -> None:
    word, colon, rest = headline.partition(": ")
    width = sheet.text(MARGIN, sheet.top + 18, word + colon.strip(), HEADLINE, comparison.verdict, bold=True)
    sheet.paragraph(rest or " ", HEADLINE, "text", left=MARGIN + width + 12)
    if (comparison.reference, comparison.candidate) != (Comparison.reference, Comparison.candidate):
        sheet.paragraph(f"{shortened(comparison.reference, 80)}  against  {shortened(comparison.candidate, 80)}")
    sentences = [finding.summary for finding in comparison.resize.findings] if comparison.resize else []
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


def _draw_coordinates(sheet: Sheet, resize: ResizeResult) -> None:
    for position, coordinates in enumerate(resize.coordinates):
        if not position:
            sheet.rule()
        draw_charts(sheet, coordinate_charts(coordinates), 220)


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
