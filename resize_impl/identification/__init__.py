"""Name a resize from its input and output, explain one that is not as stated, and translate one between frameworks.

naming, rescaling          `identify`: by sizes, then by recovered `scales`, then by `measurement`
catalogue, layouts         every call that takes one shape to another, and the axes that it needs moved
sieve, screen, search      rule out families, then single calls, on a few positions; replay what is left
grid, crops, fit, optimise an unknown resize: roughly where it samples, then exactly
explanation, statement     `explain`: `hypotheses` in each of the `precisions`, `rounding`, and `causes` in words
translation                `translate`
evidence, sampling         the two arrays and what "reproduces" means; a resize at a few positions
"""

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
