"""What the default verdict and the budgets found, in words."""

import math

from compare_tensors.core.stats.records import WORST
from compare_tensors.core.wording import number
from compare_tensors.results import TensorResult
from compare_tensors.results.noise import Budget, Form, Measure, Noise, Structure, Yardstick

WAYS_TO_DECIDE = (
    "--baseline FILE  a trusted run at the same precision shows how large its noise is",
    "--drift          if the candidate is the result of many steps, such as a network's output",
    "the ONNX model as one side, which checks each node on its own inputs",
)
LARGE_GAIN = 0.5  # from here on a factor reads better than a percentage
LEAST_PERCENT = 1e-4
_MEASURES = {Measure.COSINE: "cosine", Measure.RELATIVE_L2: "relative L2", Measure.KL: "KL divergence"}


def ways_to_decide(noise: Noise | None) -> tuple[str, ...]:
    if noise is not None and noise.yardstick is Yardstick.BLOCK:
        return ("compare each with the weights that it was quantised from",)
    return WAYS_TO_DECIDE


def percent(share: float) -> str:
    return f"{number(100 * abs(share), 2)}%" if abs(share) >= LEAST_PERCENT else number(abs(share), 2)


def reason(result: TensorResult) -> str:
    """Why the tensor has its verdict; empty where the count of values outside a tolerance says it all."""
    noise, stats = result.noise, result.stats
    if stats is None or stats.identical or stats.mismatched_nonfinite:
        return ""
    if result.budgets:
        missed = [budget for budget in result.budgets if not budget.holds]
        if result.differs and not missed:
            return ""
        figures = ", ".join(map(_budget, missed or result.budgets))
        return f"{'over' if missed else 'within'} the budget ({figures})"
    if noise is None:
        return ""
    if result.ok:
        return _within(noise)
    if noise.structure is None and result.differs:
        return ""
    if noise.structure is None:
        return (
            f"two {noise.precision} copies are {percent(noise.level)} apart, as from another quantiser or other weights"
        )
    if result.differs and stats.worst and _is_about_values(noise.structure, stats.mismatched):
        return ""
    found = _structure(noise.structure)
    if result.differs:
        return f"{found}; {_explains(noise, noise.structure)}"
    return f"{found}: more than one {noise.precision} kernel leaves, but a deep network can drift so far"


def _is_about_values(structure: Structure, mismatched: int) -> bool:
    """A few wrong values are best described by their count and their place."""
    is_few = mismatched <= WORST and structure.form in (Form.SLICE, Form.SMALL_SLICE)
    return is_few or structure.form in (Form.VALUE, Form.SMALL_VALUE)


def _budget(budget: Budget) -> str:
    if math.isnan(budget.value):
        return "no KL divergence without an axis of real scores; see --class-axis"
    digits = next((n for n in range(3, 17) if number(budget.value, n) not in (number(budget.limit, n), "1")), 3)
    bound = "least" if budget.measure is Measure.COSINE else "most"
    return f"{_MEASURES[budget.measure]} {number(budget.value, digits)}, at {bound} {budget.limit:.12g} asked"


def _within(noise: Noise) -> str:
    steps = number(noise.steps, 2)
    steps = f"{steps} of a step" if float(steps) < 1 else "1 step" if steps == "1" else f"{steps} steps"
    match noise.yardstick:
        case Yardstick.COPY:
            return f"a copy within one {noise.precision} rounding"
        case Yardstick.BLOCK:
            return f"within {noise.precision} quantisation ({steps})"
        case Yardstick.BASELINE:
            return f"within the baseline's noise ({percent(noise.level)} of {percent(noise.allowed)}, no structure)"
        case Yardstick.NETWORK | Yardstick.ORDER:
            return f"within {noise.precision} drift ({steps}, nothing stands out)"
    return f"within {noise.precision} rounding ({steps}, nothing stands out)"


def _explains(noise: Noise, structure: Structure) -> str:
    if noise.yardstick is Yardstick.BLOCK:
        return f"{noise.precision} quantisation does not explain that"
    if structure.form is Form.SIZE:
        what = "the baseline" if noise.yardstick is Yardstick.BASELINE else f"{noise.precision} drift"
        return f"{what} explains {percent(noise.explained)}"
    if structure.form is Form.GAIN and abs(structure.amount) < LARGE_GAIN:
        return f"{noise.precision} rounding explains {percent(noise.explained)}"
    if structure.form is Form.OFFSET:
        return f"{noise.precision} rounding explains {number(noise.explained * structure.size, 2)}"
    return f"{noise.precision} rounding does not explain that"


def _structure(structure: Structure) -> str:
    amount, where = structure.amount, _where(structure)
    error = number(abs(amount) * structure.size, 2)
    reach = "everywhere" if structure.is_most_of_error else "on the whole"
    match structure.form:
        case Form.WHOLE_NUMBERS:
            return f"the whole numbers at {where} have changed"
        case Form.GAIN if abs(amount) >= LARGE_GAIN:
            return f"the candidate is {number(1 + amount)} times the reference {reach}"
        case Form.GAIN:
            return f"the candidate is {percent(amount)} too {'large' if amount > 0 else 'small'} {reach}"
        case Form.OFFSET:
            return f"the candidate is {error} too {'high' if amount > 0 else 'low'} {reach}"
        case Form.GAINS:
            return f"each index of axis {structure.axis} has a gain of its own, of about {percent(amount)}"
        case Form.OFFSETS:
            return f"each index of axis {structure.axis} has an offset of its own, of about {error}"
        case Form.PRODUCT:
            return (
                f"the error, {percent(amount)}, is one pattern times a number for each index of axis {structure.axis}"
            )
        case Form.CURVE:
            return _curve(error, structure.is_most_of_error)
        case Form.VALUE | Form.SMALL_VALUE:
            return _value(error, where, structure.size)
        case Form.SMALL_GAIN:
            return f"values as small as {number(structure.size, 2)} are {number(1 + amount)} times the reference"
        case Form.SLICE | Form.SMALL_SLICE if structure.slices > 1:
            return f"{structure.slices:,} slices within {where} stand out, with errors up to {percent(amount)}"
        case Form.SLICE | Form.SMALL_SLICE:
            return f"{where} stands out, with an error of {error} among values of about {number(structure.size, 2)}"
        case Form.SPREAD:
            return "the error is about as large as the differences between the values, or larger"
        case Form.BULK:
            return f"most slices along axis {structure.axis} are off by {percent(amount)} of their own size or more"
        case Form.JUMP:
            return f"the error jumps here to {percent(amount)}, from at most {percent(structure.scatter)} before"
    return f"the error is {percent(amount)} of the values" if math.isfinite(amount) else "the reference is all zeros"


def _curve(error: str, is_most: bool) -> str:
    if is_most:
        return f"the error is a function of the value, and reaches {error}"
    return f"values of some sizes are off by {error}, all the same way"


def _value(error: str, where: str, size: float) -> str:
    place = f" at {where}" if where else ""
    return f"an error of {error} stands out{place}, among values up to {number(size, 2)}"


def _where(structure: Structure) -> str:
    indices = structure.indices
    if indices is None:
        return ""
    if len(indices) == 1:
        return f"index {indices.start} of axis {structure.axis}"
    spelled = f"{indices.start}:{indices.stop}" if indices.step == 1 else f"{indices.start}::{indices.step}"
    return f"[{spelled}] of axis {structure.axis}"
