"""Whether a difference changes what a classifier predicts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Disagreement:
    """A row whose top class differs. Each margin is that side's lead over the class that the other side chose."""

    index: tuple[int, ...]  # on the axes other than the class axis
    reference_class: int
    candidate_class: int
    reference_margin: float
    candidate_margin: float


@dataclass(frozen=True)
class Prediction:
    axis: int
    rows: int
    top1: float  # share of rows that agree
    top5: float  # share of rows in which the reference's top class is among the candidate's five
    kl_mean: float  # KL(reference || candidate), in nats
    kl_max: float
    top5_overlap: float = 1.0  # the mean share of the reference's five top classes that are among the candidate's
    changed: int = 0  # rows whose top class differs
    disagreements: tuple[Disagreement, ...] = ()  # those that the reference was surest of
    scores: tuple[str, str] = ("logits", "logits")  # or "probabilities": how each side was read
