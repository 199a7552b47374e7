"""Findings in words. Each module here registers the wording of its own kinds with `dispatch.worded`."""

from compare_tensors.report.findings import dispatch
from compare_tensors.results.findings import Finding, Worded


def worded(finding: Finding) -> Worded:
    # On use, since a comparison that matches should not wait for dozens of records to be defined.
    from compare_tensors.report.findings import (  # noqa: F401
        calls,
        checkpoints,
        nodes,
        ports,
        runs,
        runtimes,
        tensors_layout,
        tensors_values,
    )

    return dispatch.worded(finding)


def pattern_text(pattern: Finding | None) -> str:
    return worded(pattern).summary if pattern else ""
