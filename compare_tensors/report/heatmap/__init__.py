"""`--heatmap` and `Report.figure()`: one matplotlib figure for any comparison. Nothing here imports pyplot."""

import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from compare_tensors.core.files import PathLike, atomic
from compare_tensors.results import Comparison

if TYPE_CHECKING:
    from compare_tensors.report.heatmap.sheet import ReportFigure

drawing = threading.RLock()  # matplotlib's settings and fonts are shared by all threads
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=drawing.acquire, after_in_parent=drawing.release, after_in_child=drawing.release)


def figure(comparison: Comparison) -> "ReportFigure":
    with drawing:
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
