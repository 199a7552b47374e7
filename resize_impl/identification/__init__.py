"""Name a resize from its input and output, explain one that is not as stated, and translate one between frameworks.

naming, rescaling      `identify`: by sizes, then by recovered `scales`, then by `measurement`
catalogue, layouts     every call that takes one shape to another, and the axes that it needs moved
families, search       rule out families of calls, then try single ones
grid, crops, fit       an unknown resize: roughly where it samples (with `line_search`), then exactly
explanation            `explain`: which of the `hypotheses` about a `statement` reproduces the output
shapes, integers       the hypotheses about its lengths and layout, and about its rounding; `precisions` of each
translation            `translate`
causes, records        what was found, as data; `wording` has all the words

All of them share:

pair                   the two arrays
tolerances             what rounding can do
verification           what "reproduces" means
sampling, optimise     a resize at a few positions; least squares
"""

from .causes import ResizeCause
from .explanation import explain
from .naming import identify
from .records import AxisFit, Identification, Match, ResizeFinding, Translation
from .translation import translate
from .wording.plans import describe

__all__ = [
    "AxisFit",
    "Identification",
    "Match",
    "ResizeCause",
    "ResizeFinding",
    "Translation",
    "describe",
    "explain",
    "identify",
    "translate",
]
