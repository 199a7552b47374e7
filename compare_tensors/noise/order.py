"""Tensors in order of execution: error that grows slowly is drift, and a jump is a fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from compare_tensors.noise.precision import PRECISIONS, Precision
from compare_tensors.results import TensorResult
from compare_tensors.results.noise import Form, Noise, Structure, Yardstick

SLOW = 3  # times the largest error before it; between this and a jump, the order decides nothing
JUMP = 6
TREND = 3  # inexact tensors before a jump; fewer may be the ends of a network whose middle was not dumped
ORDINARY = 16  # roundings that one float32 sum may leave
MARGINAL_SLICE = 3  # times its limit
MARGINAL_BIAS = 1.5


@dataclass(frozen=True)
class _Rise:
    """A tensor's error, beside that of the tensors before it."""

    at: int
    noise: Noise
    before: float  # their largest
    inexact: int  # how many of them have any

    @property
    def precision(self) -> Precision:
        return PRECISIONS[self.noise.precision]

    @property
    def growth(self) -> float:
        ordinary = min(self.precision.kernel / 2, ORDINARY * self.precision.roundoff)
        return self.noise.level / max(self.before, ordinary)


def in_order(results: Sequence[TensorResult]) -> list[TensorResult]:
    """Up to the first fault, each result with what the ones before it say of its error."""
    judged, before, inexact = list(results), 0.0, 0
    rises: list[_Rise] = []
    for at, result in enumerate(results):
        noise = result.noise
        if noise is None or noise.yardstick not in (Yardstick.KERNEL, Yardstick.NETWORK) or _has_stray(result):
            if result.differs:
                break
            continue
        rises.append(rise := _Rise(at, noise, before, inexact))
        if rise.precision.kernel < rise.precision.network:
            judged[at] = _after(result, rise)
        if judged[at].differs:
            if entry := _earlier_entry(rises):
                judged[entry.at] = _jumped(results[entry.at], entry)
            break
        before, inexact = max(before, noise.level), inexact + bool(noise.level)
    return judged


def _has_stray(result: TensorResult) -> bool:
    return result.stats is not None and result.stats.mismatched_nonfinite > 0


def _after(result: TensorResult, rise: _Rise) -> TensorResult:
    if rise.growth > JUMP and rise.inexact >= TREND and not result.differs:
        return _jumped(result, rise)
    if result.ok or rise.growth > SLOW or not rise.inexact:
        return result
    if result.differs:
        if not _is_marginal(rise):
            return result
        if rise.noise.yardstick is Yardstick.KERNEL:
            return replace(result, verdict="incomplete")
    elif rise.noise.level > (rise.inexact + 1) * rise.precision.kernel:  # more than a kernel's worth at each step
        return result
    return replace(result.passed(), noise=replace(rise.noise, yardstick=Yardstick.ORDER, structure=None))


def _is_marginal(rise: _Rise) -> bool:
    """Among the million slices of a network's layers, a few stand out. So may a bias, once there is drift."""
    structure = rise.noise.structure
    is_local = structure is not None and structure.indices is not None and structure.form is not Form.WHOLE_NUMBERS
    if is_local:
        return rise.noise.excess < MARGINAL_SLICE
    return rise.noise.excess < MARGINAL_BIAS and rise.before > rise.precision.kernel


def _jumped(result: TensorResult, rise: _Rise) -> TensorResult:
    assert result.stats is not None
    jump = Structure(Form.JUMP, rise.noise.level, result.stats.reference_rms or 0.0, rise.before)
    return replace(result, verdict="differ", noise=replace(rise.noise, structure=jump))


def _earlier_entry(rises: list[_Rise]) -> _Rise | None:
    """The last of these differs. If its error grew slowly, the fault entered below every limit, at the last jump."""
    if rises[-1].growth > JUMP:
        return None
    return next((rise for rise in reversed(rises[1:-1]) if rise.growth > JUMP), None)
