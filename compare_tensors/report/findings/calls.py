"""Why an export departs from its torch module, in words."""

from dataclasses import replace

from compare_tensors.report.findings.dispatch import worded
from compare_tensors.results.call_findings import InExport
from compare_tensors.results.findings import Worded


@worded.register
def _in_export(found: InExport) -> Worded:
    return replace(worded(found.finding), fix=found.cure)
