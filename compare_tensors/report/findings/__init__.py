"""Findings in words. Each module here registers the wording of its own kinds with `worded`."""

from compare_tensors.report.findings import calls  # noqa: F401
from compare_tensors.report.findings.dispatch import worded

__all__ = ["worded"]
