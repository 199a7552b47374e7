"""When edits that bring a span nearer to the other side prove a cause, and are no coincidence."""

import math
from collections.abc import Iterator

from compare_tensors.causes.verification import LEAST_GAIN, MOST_LEFT, WIDE, is_verified
from compare_tensors.noise.distance import HALF_PRECISIONS, Miss, quiet
from compare_tensors.noise.propagation import APPROXIMATION, approximation_bound
from compare_tensors.replay.edits import Edit, Hypothesis
from compare_tensors.replay.span import Span
from compare_tensors.results import changes
from compare_tensors.results.changes import Plain, ReplaceOperator, Setting
from compare_tensors.results.findings import Cause

EPSILON_BELOW = 1e-2  # a positive term that is smaller than this is there to keep a divisor from zero
NEARLY_ALL = 1000  # a fall in the error that no rounding gives
FITTED_MARGIN = 1.5  # by which a fit must stay under the bound, which is about twice what rounding leaves
APPROXIMATE_GAIN = 5  # the least that the other form of GELU must gain, if it leaves more than rounding
FAST_TANH = 1e-4  # relative L2; MNN clamps the argument at 5, where tanh is this far from 1
DECADES_BELOW = 0.1  # from here up, a power of ten is as likely to be a scale as an epsilon
OMISSIONS = (changes.IgnoreAttribute, changes.IgnoreInput, changes.SkipNode, changes.Overflow)


def settles(span: Span, edits: Hypothesis, after: Miss) -> bool:
    """The shared rule, with this span's noise. What the other model states is foretold."""
    is_stated = all(edit.stated and (edit.cause is Cause.ATTRIBUTE or _is_plain_swap(span, edit)) for edit in edits)
    return is_verified(
        span.wanted,
        span.before,
        after,
        _bounds(span, edits),
        fitted=len({edit.change.number for edit in edits if edit.is_fitted}),
        is_guess=any(map(_is_guess, edits)),
        masks=span.target in span.network.masks,
        is_foretold=is_stated and span.precision in HALF_PRECISIONS,
    )


def _bounds(span: Span, edits: Hypothesis) -> Iterator[Miss]:
    noise = span.steady_noise(edits)
    if span.precision in HALF_PRECISIONS:  # where noise is wide, a fitted number can bring any error near it
        allowed = noise.l2 / (FITTED_MARGIN if any(edit.is_fitted for edit in edits) else 1)
        noise = noise._replace(l2=max(allowed, min(span.half_noise, span.before.l2 / 50)))
    yield noise
    if all(_is_round(edit.change.number or 0.0) for edit in edits):
        yield approximation_bound(span.before)
    if all(edit.change.name == "approximate" for edit in edits):  # who approximates GELU approximates its tanh too
        yield Miss(min(FAST_TANH, span.before.l2 / APPROXIMATE_GAIN), math.inf)


def counts(span: Span, edits: Hypothesis, after: Miss, subtle: bool, is_doubtful: bool) -> bool:
    """Whether edits that settle it are no other fault in disguise, and no rounding."""
    if any(_is_disguise(span, edit) for edit in edits):
        return False
    if span.precision in HALF_PRECISIONS and _is_lost_in_noise(span, after):
        return False
    may_be_rounding = is_doubtful or (len(edits) > 1 and span.precision in HALF_PRECISIONS)
    if may_be_rounding and _only_tips(span, edits, after):
        return False
    return not is_doubtful or span.before.l2 > span.noise().l2 or _outweighs_noise(span, edits, after, subtle)


def _is_lost_in_noise(span: Span, after: Miss) -> bool:
    """Where the values are little but rounding, as a mean of centred ones is, only a near copy of them is proof."""
    return after.l2 > span.before.l2 / NEARLY_ALL and span.steady_noise(()).l2 > max(MOST_LEFT, span.before.l2)


def _outweighs_noise(span: Span, edits: Hypothesis, after: Miss, subtle: bool) -> bool:
    """An error that noise could have made is a fault only if a setting or a telling number explains it."""
    others = [edit for edit in edits if edit.cause is not Cause.ATTRIBUTE]
    if not subtle and after.l2 <= min(span.before.l2 / NEARLY_ALL, APPROXIMATION.l2):
        return not others
    if span.precision not in WIDE:  # an attribute that removes most of the rounding was no rounding
        return all(_is_plain_swap(span, edit) or is_telling(edit) for edit in others)
    if all(edit.change.name == "approximate" for edit in edits):  # for small values, a tanh GELU is this near
        return span.before.l2 > quiet("fp32")
    return after.l2 <= span.noise().l2 / span.arithmetic.growth and all(
        (value := edit.change.number) is not None and ((edit.stated and edit not in others) or _is_decade(value))
        for edit in edits
    )


def _is_guess(edit: Edit) -> bool:
    """Runtimes seldom mistake one operator for another, while on poor data many operators agree."""
    return isinstance(edit.change, ReplaceOperator) and not edit.stated


def unlikeliness(edits: Hypothesis) -> tuple[int, int, int]:
    """Ranks explanations that fit alike. People choose round numbers, faults are few, and most leave something out."""
    ranks = (0 if isinstance(edit.change, OMISSIONS) or edit.stated else 2 if _is_guess(edit) else 1 for edit in edits)
    return sum(map(_is_odd, edits)), len(edits), sum(ranks)


def _only_tips(span: Span, edits: Hypothesis, after: Miss) -> bool:
    """Whether the guessed edits help only by tipping decisions further on, which rounding does as well."""
    rest = tuple(edit for edit in edits if edit.stated or edit.node.outputs[-1] in span.decisions)
    if not span.decisions or len(rest) == len(edits):
        return False
    return span.miss(span.replay(rest, span.decided(edits)[1].get)).l2 <= LEAST_GAIN * after.l2


def _is_disguise(span: Span, edit: Edit) -> bool:
    """A fitted number that mimics another fault: any factor before a normalisation is also an odd epsilon."""
    if (value := edit.change.number) is None or edit.stated:
        return False
    if edit.node.op_type == "Div" and value == 0:
        return True
    if span.precision in HALF_PRECISIONS and len(span.core) > 1 and edit.cause is Cause.ATTRIBUTE:
        return not _is_customary(edit)  # a slope can stand in for a gain at any node near it
    is_unseen = not edit.inner and not span.given.keys() >= set(span.network.data(edit.node))
    # In half precision one digit is all that any fit has.
    is_round = float(f"{value:.1g}") == value if span.precision in WIDE else _is_power(value)
    return _is_epsilon(edit) and is_unseen and not is_round


def _is_customary(edit: Edit) -> bool:
    """Whether the values allow a number that people choose: a power of ten for an epsilon, else one digit or 1/n."""
    value = edit.change.number or 0.0
    if _is_epsilon(edit):
        return _is_power(value)
    low, high = (isinstance(edit.change, Setting) and edit.change.allowed) or (value, value)
    return float(f"{value:.1g}") == value or any(low <= 1 / parts <= high for parts in range(2, 9))


def _is_plain_swap(span: Span, edit: Edit) -> bool:
    """Another operator, with no weights whose rounding it could bring along."""
    return edit.cause is Cause.OPERATOR and span.network.fixed.isdisjoint(edit.node.reads)


def may_be_epsilon(value: Plain) -> bool:
    return isinstance(value, float) and 0 < value < EPSILON_BELOW


def _is_epsilon(edit: Edit) -> bool:
    is_small = isinstance(edit.change, Setting) and may_be_epsilon(edit.change.ours)
    return edit.change.name == "epsilon" or (edit.node.op_type == "Add" and is_small)


def is_telling(edit: Edit) -> bool:
    """Rounding can pass for some other weight or number, but not for a setting or for an epsilon that people choose."""
    if (value := edit.change.number) is None:
        return edit.cause is Cause.ATTRIBUTE
    return _is_epsilon(edit) and _is_decade(value)


def _is_odd(edit: Edit) -> bool:
    """Whether it sets a number that nobody would have chosen, outright or as a multiple of the model's."""
    change = edit.change
    if not isinstance(change, Setting) or (value := change.number) is None:
        return False
    if not isinstance(change.ours, int | float) or not change.ours:
        return not _is_round(value)
    ratio = value / change.ours
    is_erasing = ratio == 0 and edit.node.op_type in ("Mul", "Div")
    return ratio < 0 or is_erasing or not (_is_round(value) or _is_round(float(f"{ratio:.5g}")))


def _is_round(value: float) -> bool:
    return float(f"{value:.2g}") == value


def _is_decade(value: float) -> bool:
    return value < DECADES_BELOW and _is_power(value)


def _is_power(value: float) -> bool:
    """Of ten; zero counts as one."""
    return value == 0 or f"{value:e}".startswith("1.000000")
