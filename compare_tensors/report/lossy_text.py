"""What the user of a lossy model must judge: how far each output is off, and which nodes that comes from."""

from collections.abc import Sequence

from compare_tensors.core.wording import cut_apart, number, share
from compare_tensors.report.tensor_text import aligned, labelled, values_text
from compare_tensors.results import TensorResult
from compare_tensors.results.graph import Step

RANKED = 5
NAME_WIDTH = 48


def closeness(result: TensorResult) -> str:
    stats = result.stats
    if stats is None or stats.identical or stats.mismatched_nonfinite or stats.cosine is None:
        return values_text(result)
    return f"relative L2 {number(stats.relative_l2 or 0.0)}, cosine {stats.cosine:.6f}"


def ranking_lines(steps: Sequence[Step], are_spans: bool) -> list[str]:
    """Where no threshold tells a fault from rounding, the order still says where to spend precision."""
    top = sorted((step for step in steps if step.share), key=lambda step: -(step.share or 0))[:RANKED]
    cuts = cut_apart((step.node for step in top), NAME_WIDTH)
    rows = [
        (
            cuts[step.node],
            step.op_type,
            f"{'about ' if step.share_estimated else ''}{share(step.share or 0, 1)}",
            f"(its own error is {number(step.added or 0, 2)})",
        )
        for step in top
    ]
    what = "the spans, by their last node," if are_spans else "the nodes"
    return (
        labelled("Ranking", f"{what} with the largest share of the outputs' error", *aligned(rows)) if rows[1:] else []
    )
