"""The cause `overflow`: one side goes wrong just where the other exceeds a narrower type."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.causes.fits import all_whole
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Proposal
from compare_tensors.causes.tensors.clip import cuts_enough
from compare_tensors.causes.tensors.sample import ROLES
from compare_tensors.causes.tensors.views import apply
from compare_tensors.core.dtypes import is_integral
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.noise.formats import FORMATS
from compare_tensors.results.tensor_findings import Overflowed, OverflowKind, Role, opposite

_NEARLY = 0.999  # of a limit
_BEYOND = 1.08  # times a limit; up to half of fp8's last step, a value still rounds down to it


@dataclass(frozen=True)
class _Range:
    name: str
    low: float
    high: float
    integral: bool

    def overflowed(self, how: OverflowKind, true: np.ndarray, stored: np.ndarray) -> np.ndarray:
        """Where `stored` is what this type makes of a `true` value that it cannot hold."""
        if how == "wraps":
            span = self.high - self.low + 1
            return ((true < self.low) | (true > self.high)) & (np.abs((true - self.low) % span + self.low - stored) < 1)
        # Drift can take a value at the very limit either way.
        beyond = (true < self.low * _NEARLY) | (true > self.high * _NEARLY)
        if how == "saturates":
            return beyond & (stored == np.where(true > 0, self.high, self.low))
        return beyond & np.isfinite(true) & (np.isnan(stored) | (stored == np.copysign(np.inf, true)))


_FLOATS = [
    _Range(form.name, -form.largest, form.largest, False)
    for form in FORMATS.values()
    if form.precision in ("fp32", "fp16", "fp8")
]
_RANGES = sorted(_FLOATS, key=lambda r: -r.high) + [
    _Range(name, np.iinfo(name).min, np.iinfo(name).max, True)
    for name in ("int32", "uint32", "int16", "uint16", "int8", "uint8")
]


def overflow(case: Case) -> Iterator[Proposal]:
    if case.is_complex:
        return
    sample = case.sample
    if sample.is_plain and all(-128 <= side.min() <= side.max() <= 127 for side in sample.sides()):
        return
    for role in ROLES:
        true, stored = sample.of(opposite(role))[sample.counted], sample.of(role)[sample.counted]
        finite, kept = true[np.isfinite(true)], stored[np.isfinite(stored)]
        if not (finite.size and kept.size):
            continue
        lowest, highest, stray = finite.min(), finite.max(), ~np.isfinite(stored) & np.isfinite(true)
        least, most = kept.min(), kept.max()
        for limits in _RANGES:
            if limits.low <= lowest <= highest <= limits.high or not limits.low <= least <= most <= limits.high:
                continue
            outside = np.isfinite(true) & ((true > limits.high * _BEYOND) | (true < limits.low * _BEYOND))
            kinds: tuple[OverflowKind, ...] = "saturates", "wraps" if limits.integral else "non-finite"
            for how in kinds:
                found = limits.overflowed(how, true, stored)
                if found.any() and found[outside].all() and found[stray].all() and _telling(limits, how, true, stored):
                    yield _step(case, role, limits, how)
                    return


def _telling(limits: _Range, how: OverflowKind, true: np.ndarray, stored: np.ndarray) -> bool:
    if how == "saturates" and not cuts_enough(true, stored, true.clip(limits.low, limits.high)):
        return False
    if limits.integral:  # zero for every negative value is a ReLU
        return (how == "wraps" or limits.low < 0 or true.max() > limits.high) and all_whole(stored)
    if how == "saturates":
        return True
    # A stray infinity at the largest value would fit some small type or other; fp8 must show in the rest too.
    form = FORMATS[limits.name]
    # So must any type, if the other side holds float32's limit: a runtime may have clamped an infinity to that.
    is_clamped = (np.abs(true[np.isinf(stored)]) == np.finfo(np.float32).max).all() and np.isinf(stored).any()
    return not (form.precision == "fp8" or is_clamped) or bool(form.holds(stored).all())


def _step(case: Case, role: Role, limits: _Range, how: OverflowKind) -> Proposal:
    source, narrow = case.tensor(opposite(role)), case.tensor(role)
    dtype = working_dtype(source.dtype, narrow.dtype)

    def counted(true: np.ndarray, stored: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
        return mask & ~limits.overflowed(how, true.astype(dtype, copy=False), stored.astype(dtype, copy=False))

    mask = apply(counted, np.dtype(bool), source, narrow, *([case.pair.mask] if case.pair.mask else []))
    finding = Overflowed(role, limits.name, limits.low, limits.high, how, is_integral(source.dtype))
    return Proposal(finding, case.with_pair(replace(case.pair, mask=mask)), repairs=0)
