"""Reproduce the resize of twelve frameworks, with none of them installed. Importing this loads no compiler."""

from typing import TYPE_CHECKING

from .api import emulate, emulate_grad, output_shape, plan_call, resize
from .convention import Convention
from .engine import apply, apply_transposed
from .errors import ResizeError
from .frameworks import FRAMEWORKS
from .geometry import Geometry
from .plan import AxisPlan, Plan

if TYPE_CHECKING:
    from .identification import explain, identify, translate

__all__ = [
    "FRAMEWORKS",
    "AxisPlan",
    "Convention",
    "Geometry",
    "Plan",
    "ResizeError",
    "apply",
    "apply_transposed",
    "emulate",
    "emulate_grad",
    "explain",
    "identify",
    "output_shape",
    "plan_call",
    "resize",
    "translate",
]


def __getattr__(name: str) -> object:
    if name in ("explain", "identify", "translate"):
        from . import identification

        return getattr(identification, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
