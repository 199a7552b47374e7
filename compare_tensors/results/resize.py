"""What `resize-check` found."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from compare_tensors.results import Verdict
from compare_tensors.results.findings import Finding


@dataclass(frozen=True)
class Coordinates:
    """Where each output index of one axis samples the input."""

    axis: int
    expected: tuple[float, ...] | None
    measured: tuple[float, ...] | None


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]  # empty for rows that explain themselves
    rows: tuple[tuple[str, ...], ...]
    shown: int | None = None  # how many rows a terminal gets without --all


@dataclass(frozen=True)
class ResizeResult:
    headline: str  # follows the verdict
    findings: tuple[Finding, ...] = ()
    tables: tuple[Table, ...] = ()  # matching calls, the fit, an audit's nodes, a suite's failures
    coordinates: tuple[Coordinates, ...] = ()
    data: Mapping[str, object] = field(default_factory=dict)  # the job's own JSON keys, as plain values and records
    judges: bool = True  # false for a job that only makes something, whose headline needs no verdict
    verdict: Verdict = "match"
    tabulates_findings: bool = False  # the tables already hold every finding, in its place
