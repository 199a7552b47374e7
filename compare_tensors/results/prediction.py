"""Whether a difference changes what a classifier predicts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prediction:
    summary: str  # one or two lines for the terminal
    axis: int
    rows: int
    top1: float  # share of rows that agree
    top5: float
    kl_mean: float
    kl_max: float
