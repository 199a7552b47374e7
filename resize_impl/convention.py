"""How one axis is resampled, as a frozen record. Every framework's resize is some value of it."""

from dataclasses import dataclass
from typing import Literal

from .coordinates import Arithmetic, CoordinateMap, NearestRule

Border = Literal["clamp", "renormalise"]


@dataclass(frozen=True)
class Convention:
    kernel: str = "linear"
    """A name in `kernels.KERNELS`, or one that is no function of distance: `nearest`, `box` (whole pixels whose
    centres lie in the cell), `area` (overlap with the cell), `adaptive` (whole pixels that touch the cell), or
    `area_blend` (OpenCV's INTER_AREA when it enlarges)."""
    coordinates: str | CoordinateMap = "half_pixel"
    """A name in `coordinates.COORDINATE_MODES`, or a function of one's own."""
    arithmetic: Arithmetic = "float64"
    border: Border = "clamp"
    """Repeat the edge pixel, or drop the taps outside and rescale the rest."""
    antialias: bool = False
    """Widen the kernel by the step when shrinking."""
    cubic_a: float = -0.75
    nearest: NearestRule = "round_prefer_floor"
    tie_margin: float = 0.0
    fraction_steps: int = 0
    """If set, the coordinate is rounded to this many steps a pixel, as when weights come from a table."""
    truncates_fraction: bool = False
    """The coordinate goes down to such a step, not to the nearest."""
    negligible: float = 0.0
    """Raw weights no larger than this are dropped, but still count in the sum that the rest is divided by."""
    fixed_point: Literal["22_bits", "22_bits_of_float32", "int16"] | None = None
    """How weights are rounded for integer arithmetic. `int16` keeps as many bits as the largest weight leaves."""

    @property
    def is_local(self) -> bool:
        """Whether an output's taps can be worked out without those of the others."""
        return self.arithmetic != "running_sum" and self.fixed_point != "int16"
