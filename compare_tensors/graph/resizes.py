"""Asking the resize engine what a Resize node really did."""

from collections.abc import Iterator

from compare_tensors.graph.evidence import Evidence
from compare_tensors.graph.network import Node
from compare_tensors.graph.span import Span
from compare_tensors.results import Finding


def explain(span: Span, evidence: Evidence) -> Iterator[tuple[list[Node], list[Finding]]]:
    yield from ()
