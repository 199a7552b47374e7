"""The lengths of one axis and the step along it, resolved once from sizes, scales and roi."""

from dataclasses import dataclass

import numpy as np


def f32(value: float) -> float:
    """The nearest float32, for arithmetic that a framework does in that type."""
    return float(np.float32(value))


@dataclass(frozen=True)
class Geometry:
    """Length and step are separate facts: four samples scaled by 1.2 are still four samples, but they move."""

    in_length: int
    out_length: int
    step: float
    """Source pixels per output pixel, rounded as the framework holds it."""
    scale: float | None = None
    """1 / step, for a framework that divides by it. Dividing and multiplying break ties differently."""
    roi: tuple[float, float] = (0.0, 1.0)
    """The part that tf_crop_and_resize samples, as fractions of the axis."""
    origin: float = 0.0
    """Added to every source coordinate."""

    @property
    def keeps_length(self) -> bool:
        return self.in_length == self.out_length

    @classmethod
    def from_sizes(cls, in_length: int, out_length: int) -> "Geometry":
        return cls(in_length, out_length, in_length / out_length)

    @classmethod
    def from_sizes_f32(cls, in_length: int, out_length: int) -> "Geometry":
        return cls(in_length, out_length, f32(f32(in_length) / f32(out_length)))

    @classmethod
    def from_scale(
        cls, in_length: int, out_length: int, scale: float, roi: tuple[float, float] = (0.0, 1.0)
    ) -> "Geometry":
        return cls(in_length, out_length, 1 / scale, scale, roi)
