"""What `resize-check` found."""

from dataclasses import dataclass

from compare_tensors.results import Finding


@dataclass(frozen=True)
class Coordinates:
    """Where each output index of one axis samples the input."""

    axis: int
    expected: tuple[float, ...] | None
    measured: tuple[float, ...] | None


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class ResizeResult:
    headline: str  # follows the verdict
    findings: tuple[Finding, ...] = ()
    tables: tuple[Table, ...] = ()  # matching calls, the fit, an audit's nodes, a suite's failures
    coordinates: tuple[Coordinates, ...] = ()
