"""One tensor's result, in words."""

import math
from collections.abc import Sequence

from compare_tensors.core.stats import NonFinite, Stats, ValuePair
from compare_tensors.core.stats.percentiles import EXACT_UP_TO
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.core.wording import bracketed, counted, number, share
from compare_tensors.report.findings import pattern_text, worded
from compare_tensors.report.findings.prediction import prediction_text
from compare_tensors.report.noise_text import reason, ways_to_decide
from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.noise import Yardstick

LABEL_WIDTH = 11
WORST_SHOWN = 3
CAUSES_SHOWN = 6  # more than the longest chain: layout, channel order, resize, scale, lattice


def labelled(label: str, *texts: str) -> list[str]:
    """Lines under one label, which only the first carries. Empty texts are left out."""
    texts = tuple(filter(None, texts))
    return [f"{'' if at else label + ':':<{LABEL_WIDTH}}{text}" for at, text in enumerate(texts)]


def summary(result: TensorResult) -> str:
    """The reason for the verdict, in one phrase."""
    if found := _of_printout(result) or reason(result):
        return found
    if result.differs and result.noise and result.noise.yardstick is Yardstick.COPY:
        return f"{values_text(result)}; weights may differ by one {result.noise.precision} rounding, and no more"
    if result.differs and result.noise and result.noise.structure:
        return f"{values_text(result)}, which stands out from {result.noise.precision} rounding"
    return values_text(result)


def _of_printout(result: TensorResult) -> str:
    """The reason, where a printout's sum or its lack of digits decided."""
    if not result.findings or result.findings[0].cause not in ("sum", "digits"):
        return ""
    sentence = worded(result.findings[0]).summary
    return sentence[0].lower() + sentence[1:-1]


def values_text(result: TensorResult) -> str:
    """How many values are wrong, and the worst."""
    stats = result.stats
    if stats is None:
        return f"the shapes differ, {bracketed(result.shape_reference)} against {bracketed(result.shape_candidate)}"
    if stats.identical:
        return f"identical, {counted(stats.count, 'value')}"
    if not stats.worst:
        largest = f"largest error {number(stats.max_abs or 0)} in {counted(stats.count, 'value')}"
        return largest if reason(result) else f"only close, {largest}"
    worst = stats.worst[0]
    how = "a non-finite value" if stats.mismatched_nonfinite else number(_whole_if_exact(worst))
    where = f" at {bracketed(worst.index)}" if worst.index else ""
    many = f"{stats.mismatched:,} of {counted(stats.count, 'value')} ({share(stats.mismatched, stats.count)})"
    return f"{many}; worst {how}{where}"


def with_tolerance(result: TensorResult) -> str:
    """The summary, and what was allowed where a tolerance decided."""
    if result.identical or result.stats is None:
        return summary(result)
    if reason(result):
        return f"{reason(result)}; {values_text(result)}"
    if result.noise is not None:
        return summary(result)
    return f"{values_text(result)}; allowed {tolerance_text(result.tolerance)}"


def finding_lines(findings: Sequence[Finding]) -> list[str]:
    """The causes, with their proof and cure; a hint only where there is no cause."""
    causes = [finding for finding in findings if finding.verified][:CAUSES_SHOWN]
    shown = [worded(finding) for finding in causes or findings[:1]]
    evidence = dict.fromkeys(finding.evidence for finding in shown)
    fixes = dict.fromkeys(finding.fix for finding in shown)
    summaries = dict.fromkeys(finding.summary for finding in shown)
    return labelled("Cause" if causes else "Hint", *summaries, *evidence) + labelled("Fix", *fixes)


def tensor_lines(result: TensorResult, brief: bool = False) -> list[str]:
    """What goes under the verdict of a tensor that differs."""
    if _of_printout(result):
        advice = "save the tensor whole to find where" if result.differs else "print more digits, or save it as .npy"
        return labelled("Next", advice) + labelled("Note", *result.notes)
    lines = finding_lines(result.findings)
    if result.verdict == "incomplete":
        lines += labelled("Decide", *ways_to_decide(result.noise))
    lines += labelled("Pattern", pattern_text(result.pattern)) + prediction_lines(result)
    stats = result.stats
    if stats is not None:
        lines += _tolerance_lines(result, stats)
        lines += labelled("Error", *([] if not stats.max_abs else [_errors(stats), "" if brief else _spread(result)]))
        lines += labelled("NaN, inf", nonfinite_text(stats))
        lines += labelled("Where", _where(stats, result.shape_reference) if result.differs else "")
        if not brief:
            crowded = len(lines) + len(result.notes) > 10
            lines += labelled("Worst", *_worst(stats.worst[: 1 if crowded else WORST_SHOWN]))
    return lines + labelled("Note", *result.notes)


def _tolerance_lines(result: TensorResult, stats: Stats) -> list[str]:
    if not (result.differs and stats.worst):
        return []
    lines = labelled("Values", values_text(result)) if reason(result) else []
    would_pass = _would_pass(stats, result.tolerance)
    if result.noise is None and not result.budgets:
        return lines + labelled("Allowed", tolerance_text(result.tolerance) + would_pass)
    lines += labelled("Counted", f"errors over {_terms(result.tolerance)}{would_pass}")
    if result.noise and result.noise.yardstick is Yardstick.COPY:
        lines += labelled("Weights", "if these values were computed, as gradients are, give --drift")
    return lines


def prediction_lines(result: TensorResult) -> list[str]:
    return labelled("Classes", *prediction_text(result.prediction).splitlines()) if result.prediction else []


def described(result: TensorResult) -> str:
    dtypes = " against ".join(dict.fromkeys([result.dtype_reference, result.dtype_candidate]))
    return f"{dtypes} {bracketed(result.shape_reference)}" if result.stats else dtypes


def tolerance_text(tolerance: Tolerance) -> str:
    return f"{_terms(tolerance)} ({tolerance.basis})"


def _terms(tolerance: Tolerance) -> str:
    absolute = number(tolerance.atol) if tolerance.atol else ""
    relative = f"{number(tolerance.rtol)} * |reference|" if tolerance.rtol else ""
    return " + ".join(filter(None, [absolute, relative])) or "0"


def nonfinite_text(stats: Stats) -> str:
    ours, theirs = _census(stats.reference_nonfinite), _census(stats.candidate_nonfinite)
    if not (ours or theirs):
        return ""
    if ours == theirs:
        return f"both sides hold {ours}, {'but not alike' if stats.mismatched_nonfinite else 'in the same places'}"
    nulls = "" if stats.mismatched_nonfinite else ", in the same places (null stands for any of them)"
    return f"the reference holds {ours or 'none'} and the candidate {theirs or 'none'}{nulls}"


def _census(counts: NonFinite) -> str:
    return ", ".join(f"{count:,} {name}" for count, name in zip(counts, ("NaN", "+inf", "-inf"), strict=True) if count)


def _would_pass(stats: Stats, tolerance: Tolerance) -> str:
    if stats.mismatched_nonfinite or not stats.passing_atol or not stats.passing_atol < 1e300:
        return ""
    step = 10.0 ** max(-300, math.floor(math.log10(stats.passing_atol)) - 1)
    rtol = f" --rtol {tolerance.rtol!r}" if tolerance.rtol else ""
    atol = stats.max_abs if isinstance(stats.worst[0].reference, int) and not rtol else None
    return f"; it would take --atol {atol or math.ceil(stats.passing_atol / step) * step:.12g}{rtol}"


def _errors(stats: Stats) -> str:
    assert stats.max_abs and stats.mean_abs is not None and stats.rmse is not None
    text = f"largest {number(stats.max_abs)}, mean {number(stats.mean_abs)}, RMS {number(stats.rmse)}"
    if any(stats.reference_nonfinite) or any(stats.candidate_nonfinite):
        text = f"over finite values, {text}"
    if stats.cosine is None or stats.relative_l2 is None:
        return f"{text}; the {'candidate' if stats.reference_rms else 'reference'} is all zeros"
    return f"{text}; relative L2 {number(stats.relative_l2)}, cosine {stats.cosine:.6f}, SNR {stats.snr_db:.1f} dB"


def _spread(result: TensorResult) -> str:
    assert result.stats is not None
    absolute, ulps = result.percentiles.get("abs"), result.percentiles.get("ulp")
    if not absolute or not absolute["99.9"] or result.stats.count < 10:
        return ""
    parts = [
        f"{name} {number(absolute[percent])}" + (f" ({number(ulps[percent], 2)} ULP)" if ulps and ulps[percent] else "")
        for percent, name in (("50", "median"), ("90", "p90"), ("99", "p99"))
    ]
    return ", ".join(parts) + (", sampled" if math.prod(result.shape_reference) > EXACT_UP_TO else "")


def _where(stats: Stats, shape: Sequence[int]) -> str:
    if stats.mismatched < 2 or not stats.bounds:
        return ""
    ranges = [
        str(first) if first == last else ":" if last - first + 1 == length else f"{first}:{last + 1}"
        for (first, last), length in zip(stats.bounds, shape, strict=True)
    ]
    everywhere = all(last - first + 1 == length for (first, last), length in zip(stats.bounds, shape, strict=True))
    return "" if everywhere else f"all within {bracketed(ranges)}"


def _worst(elements: Sequence[ValuePair]) -> list[str]:
    rows = []
    for element in elements:
        values = element.reference, element.candidate
        digits = next((n for n in range(6, 18) if len({number(value, n) for value in values}) == 2), 6)
        off = f"off by {number(_whole_if_exact(element))}" if element.error < math.inf else ""
        reference, candidate = (number(value, digits) for value in values)
        rows.append((bracketed(element.index), f"reference {reference}", f"candidate {candidate}", off))
    return aligned(rows)


def _whole_if_exact(element: ValuePair) -> float:
    both = isinstance(element.reference, int) and isinstance(element.candidate, int)
    return abs(element.candidate - element.reference) if both else element.error


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
