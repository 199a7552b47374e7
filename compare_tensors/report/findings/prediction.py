"""Whether the prediction changes, in words."""

from typing import TYPE_CHECKING

from compare_tensors.core.wording import bracketed, counted, number, share

if TYPE_CHECKING:
    from compare_tensors.results.prediction import Prediction


def prediction_text(it: "Prediction") -> str:
    """One or two lines."""
    if not it.rows:
        return "There is no row to predict from."
    same = it.rows - it.changed
    text = (
        f"Top-1 agrees in {same:,} of {counted(it.rows, 'row')} ({share(same, it.rows)}), "
        f"top-5 in {share(round(it.top5 * it.rows), it.rows)}; "
        f"KL divergence {number(it.kl_mean, 2)} on average, {number(it.kl_max, 2)} at most."
    )
    for row in it.disagreements[:1]:
        text += (
            f"\nThe clearest change{f', at {bracketed(row.index)},' if row.index else ''} is from class "
            f"{row.reference_class} (margin {number(row.reference_margin)}) "
            f"to class {row.candidate_class} (margin {number(row.candidate_margin)})."
        )
    return text
