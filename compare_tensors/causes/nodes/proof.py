"""When edits that bring a span nearer to the other side prove a cause, and are no coincidence."""

from compare_tensors.backends.ort.executor import is_float
from compare_tensors.noise.distance import HALF_PRECISIONS, Miss, quiet
from compare_tensors.replay.span import Edit, Hypothesis, Span

LEAST_GAIN = 3.0  # an error that falls by less was noise to begin with
SIGNIFICANT = 10.0  # standard errors
# A runtime's own exp, erf or tanh may be this far off, once the fault itself is a hundred times larger.
APPROXIMATION = 1e-5


def settles(span: Span, edits: Hypothesis, after: Miss) -> bool:
    """Whether the error that the edits leave is noise, and clearly less than before."""
    before = span.before
    if after.l2 > 0.5 or (after.l2 > before.l2 / LEAST_GAIN and not _shows_through_noise(span, edits, after)):
        return False
    if after.l2 == 0:
        return before.l2 > 0
    noise = span.steady_noise(edits)
    allowed = noise.l2
    if span.precision in HALF_PRECISIONS:  # where noise is wide, a fitted number can bring any error near it
        allowed /= 2 if any(edit.is_fitted for edit in edits) else 1
        allowed = max(allowed, min(span.half_noise, before.l2 / 50))
    if after.l2 <= allowed and after.peak <= noise.peak:
        return True
    close = after.l2 <= min(APPROXIMATION, before.l2 / 100) and after.peak <= 30 * APPROXIMATION
    return close and not any(isinstance(edit.theirs, float) and not _is_round(edit.theirs) for edit in edits)


def _shows_through_noise(span: Span, edits: Hypothesis, after: Miss) -> bool:
    """What the other model states needs less proof: over many values, even a change below rounding shows."""
    is_stated = all(edit.stated and (edit.cause == "attribute" or _is_plain_swap(span, edit)) for edit in edits)
    gain = span.wanted.size * (span.before.l2**2 - after.l2**2)
    return span.precision in HALF_PRECISIONS and is_stated and gain >= SIGNIFICANT**2 * after.l2**2


def counts(span: Span, edits: Hypothesis, after: Miss, subtle: bool, is_doubtful: bool) -> bool:
    """An error that noise could have made is a fault only if a telling number explains it."""
    if any(_is_disguise(span, edit) for edit in edits) or _is_roundabout(edits):
        return False
    may_be_rounding = is_doubtful or (len(edits) > 1 and span.precision in HALF_PRECISIONS)
    if _is_vacuous(span, edits) or (may_be_rounding and _only_tips(span, edits, after)):
        return False
    if not is_doubtful or span.before.l2 > span.noise().l2:
        return True
    if not subtle and after.l2 <= min(span.before.l2 / 1000, APPROXIMATION):
        return all(edit.cause == "attribute" for edit in edits)
    if span.precision != "fp32":  # an attribute that removes most of the rounding was no rounding
        return all(edit.cause == "attribute" or _is_plain_swap(span, edit) or is_telling(edit) for edit in edits)
    if all(edit.name == "approximate" for edit in edits):  # a tanh GELU of small values is this near to the exact one
        return span.before.l2 > quiet("fp32")
    tight = after.l2 <= span.noise().l2 / span.growth
    return tight and all(
        isinstance(edit.theirs, float) and ((edit.stated and edit.cause == "attribute") or _is_decade(edit.theirs))
        for edit in edits
    )


def _is_vacuous(span: Span, edits: Hypothesis) -> bool:
    """Many operators give nothing but zeros, so zeros do not say which one ran."""
    is_guess = any(edit.cause == "operator" and not edit.stated for edit in edits)
    return is_guess and is_float(span.wanted) and not span.wanted.any()


def _only_tips(span: Span, edits: Hypothesis, after: Miss) -> bool:
    """Whether the guessed edits help only by tipping decisions further on, which rounding does as well."""
    rest = tuple(edit for edit in edits if edit.stated or edit.node.outputs[-1] in span.decisions)
    if not span.decisions or len(rest) == len(edits):
        return False
    return span.miss(span.replay(rest, span.decided(edits)[1].get)).l2 <= LEAST_GAIN * after.l2


def _is_disguise(span: Span, edit: Edit) -> bool:
    """A fitted number that mimics another fault: any factor before a normalisation is also an odd epsilon."""
    if not edit.is_fitted:
        return False
    if edit.node.op_type == "Div" and edit.theirs == 0:
        return True
    is_unseen = not edit.inner and not span.given.keys() >= set(span.network.data(edit.node))
    # In half precision one digit is all that any fit has.
    is_round = float(f"{edit.theirs:.1g}") == edit.theirs if span.precision == "fp32" else _is_power(edit.theirs)
    return _is_epsilon(edit) and is_unseen and not is_round


def _is_plain_swap(span: Span, edit: Edit) -> bool:
    """Another operator, with no weights whose rounding it could bring along."""
    return edit.cause == "operator" and span.network.fixed.isdisjoint(edit.node.reads)


def _is_roundabout(edits: Hypothesis) -> bool:
    """Dividing by one fitted number is multiplying by another, and subtracting is adding."""
    fitted = {edit.node for edit in edits if edit.is_fitted}
    swaps = ({edit.ours, edit.theirs} for edit in edits if edit.cause == "operator" and edit.node in fitted)
    return any(swap in ({"Mul", "Div"}, {"Add", "Sub"}) for swap in swaps)


def _is_epsilon(edit: Edit) -> bool:
    is_small_term = edit.node.op_type == "Add" and isinstance(edit.ours, float) and 0 < edit.ours < 1e-2
    return edit.name == "epsilon" or is_small_term


def is_telling(edit: Edit) -> bool:
    """Rounding can pass for some other weight or number, but not for a setting or for an epsilon that people choose."""
    if isinstance(edit.theirs, float):
        return _is_epsilon(edit) and _is_decade(edit.theirs)
    return edit.cause == "attribute"


def is_odd(edit: Edit) -> bool:
    """Whether nobody would have chosen this number."""
    ratio = edit.theirs / edit.ours if edit.ours else 1 / 3
    return ratio < 0 or not (_is_round(edit.theirs) or _is_round(float(f"{ratio:.5g}")))


def _is_round(value: float) -> bool:
    return float(f"{value:.2g}") == value


def _is_decade(value: float) -> bool:
    return value < 0.1 and _is_power(value)


def _is_power(value: float) -> bool:
    """Of ten; zero counts as one."""
    return value == 0 or f"{value:e}".startswith("1.000000")
