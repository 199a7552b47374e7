"""The report for a terminal or a log: the verdict first, then only what is not normal."""

from compare_tensors.core.wording import printable
from compare_tensors.report.noise_text import reason
from compare_tensors.report.tensor_text import (
    described,
    finding_lines,
    labelled,
    nonfinite_text,
    prediction_lines,
    summary,
    tensor_lines,
    tolerance_text,
    values_text,
)
from compare_tensors.results import Comparison

__all__ = ["finding_lines", "lines", "tensor_lines"]


def lines(comparison: Comparison, everything: bool = False) -> list[str]:
    if comparison.resize is not None:
        from compare_tensors.report.resize_text import lines as draw
    elif comparison.graph is not None and comparison.graph.is_port:
        from compare_tensors.report.port_text import lines as draw
    elif comparison.graph is not None:
        from compare_tensors.report.graph_text import lines as draw
    elif not comparison.lone:
        from compare_tensors.report.set_text import lines as draw
    else:
        draw = _lone
    return [printable(line) for line in draw(comparison, everything)]


def _lone(comparison: Comparison, everything: bool) -> list[str]:
    (result,) = comparison.tensors
    head = f"{comparison.verdict.upper()}: {summary(result)}"
    if result.ok:
        assert result.stats is not None
        values = f"; {values_text(result)}" if reason(result) else ""
        allowed = "" if result.noise or result.budgets else f"; allowed {tolerance_text(result.tolerance)}"
        head += f"{values} of {described(result)}{allowed}"
        odd = nonfinite_text(result.stats)
        remarks = " ".join([f"{odd[:1].upper()}{odd[1:]}."] * bool(odd) + [*result.notes, *comparison.notes])
        body = [remarks] * bool(remarks) + prediction_lines(result)
    else:
        body = tensor_lines(result) + labelled("Note", *comparison.notes)
        sides = f"{comparison.reference} with {comparison.candidate}, " if comparison.sources else ""
        body += labelled("Compared", sides + described(result))
    if comparison.unchecked:
        from compare_tensors.report.set_text import unchecked_lines

        body += unchecked_lines(comparison, everything)
    return [head, *(f"  {line}" for line in body)]
