"""`--heatmap` and `Report.figure()`: one matplotlib figure for any comparison. Nothing here imports pyplot."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from compare_tensors.core.after_fork import exclusive
from compare_tensors.core.files import PathLike, atomic
from compare_tensors.results import Comparison

if TYPE_CHECKING:
    from compare_tensors.report.heatmap.sheet import ReportFigure


def figure(comparison: Comparison) -> "ReportFigure":
    with exclusive:  # matplotlib's settings and fonts are shared by all threads
        if "matplotlib" not in sys.modules:
            _import_matplotlib()
        from compare_tensors.report.heatmap.comparison import draw

        return draw(comparison)


def save_heatmap(comparison: Comparison, path: PathLike) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(figure(comparison).png())


def _import_matplotlib() -> None:
    """The import fails if MPLBACKEND names one that is not installed, as a notebook's may in another environment."""
    backend = os.environ.pop("MPLBACKEND", None)
    try:
        import matplotlib
    finally:
        if backend is not None:
            os.environ["MPLBACKEND"] = backend
    if backend:
        with suppress(ValueError):
            matplotlib.rcParams["backend"] = backend
