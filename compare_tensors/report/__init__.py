"""Showing a comparison. Every form is drawn from the same records, so no two can disagree."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from compare_tensors.core.files import PathLike, atomic, check_outputs
from compare_tensors.results import Comparison

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXIT_CODES = {"match": 0, "differ": 1, "incomplete": 2}


@dataclass(frozen=True, repr=False)
class Report:
    comparison: Comparison

    @property
    def verdict(self) -> str:
        """One of "match", "differ" and "incomplete"."""
        return self.comparison.verdict

    @property
    def ok(self) -> bool:
        return self.verdict == "match"

    def __bool__(self) -> bool:  # so that `assert ct.compare(a, b)` cannot pass by accident
        return self.ok

    def text(self, everything: bool = False) -> str:
        """One screen or, with `everything`, a line for each tensor."""
        from compare_tensors.report.text import lines

        return "\n".join(lines(self.comparison, everything))

    def __repr__(self) -> str:
        return self.text()

    def to_dict(self) -> dict[str, Any]:
        from compare_tensors.report.data import to_dict

        return to_dict(self.comparison)

    def figure(self) -> "Figure":
        """What `save_heatmap` draws. A notebook shows it, without pyplot."""
        from compare_tensors.report.heatmap import figure

        return figure(self.comparison)

    def save_heatmap(self, path: PathLike) -> None:
        from compare_tensors.report.heatmap import save_heatmap

        check_outputs([path], self.comparison.sources)
        save_heatmap(self.comparison, path)

    def save_html(self, path: PathLike) -> None:
        from compare_tensors.report.page import render

        check_outputs([path], self.comparison.sources)
        page = render(self.comparison)
        with atomic(path) as temporary:
            temporary.write_text(page, encoding="utf-8", errors="backslashreplace")

    def save_errors(self, path: PathLike) -> None:
        from compare_tensors.report.error_file import save_errors

        check_outputs([path], self.comparison.sources)
        save_errors(self.comparison, path)

    def _repr_html_(self) -> str:
        from compare_tensors.report.page import notebook

        return notebook(self.comparison)
