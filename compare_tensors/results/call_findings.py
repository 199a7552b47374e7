"""Why an export departs from its torch module."""

from dataclasses import dataclass

from compare_tensors.results.findings import Finding


@dataclass(frozen=True)
class InExport(Finding):
    """A finding whose own fix gives way to `cure`: the numpy that undoes a difference does not mend an export."""

    finding: Finding
    cure: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", self.finding.cause)
        object.__setattr__(self, "verified", self.finding.verified)
