"""The one function that every kind of finding registers its wording with."""

from functools import singledispatch

from compare_tensors.results.findings import Finding, Worded


@singledispatch
def worded(finding: Finding) -> Worded:
    if isinstance(finding, Worded):
        return finding
    raise TypeError(f"no wording for {type(finding).__name__}")
