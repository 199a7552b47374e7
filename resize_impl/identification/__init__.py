"""Name a resize from its input and output, explain one that is not as stated, and translate one between frameworks."""

from .explanation import explain
from .naming import identify
from .records import AxisFit, Finding, Identification, Match, Translation
from .translation import translate
from .wording import describe

__all__ = [
    "AxisFit",
    "Finding",
    "Identification",
    "Match",
    "Translation",
    "describe",
    "explain",
    "identify",
    "translate",
]
