"""The cause `precision`: one side fits a narrower float format, each value within a step of the other side's."""

from collections.abc import Iterator

import numpy as np

from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.lattice import is_informative, or_allowed, rounding_manner
from compare_tensors.causes.tensors.sample import ROLES
from compare_tensors.causes.tensors.views import everywhere
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.noise.formats import FloatFormat, holding
from compare_tensors.results.tensor_findings import Role, RoundedTo, opposite

_DRIFT = 2e-5  # of a typical value: what float32 arithmetic may have added before the rounding


def precision(case: Case) -> Iterator[RoundedTo]:
    sample = case.sample
    if case.is_complex or sample.fails_nonfinite or not sample.usable.any():
        return
    if (np.abs(sample.error) > 0.26 * np.abs(sample.reference) + 2**-9 + sample.allowed).any():
        return
    drift = _DRIFT * sample.typical
    for role in ROLES:
        coarse, fine = sample.sides(role)
        for form in holding(coarse):
            step = form.step(fine)
            clear = step > (10 * drift if form.fraction_bits < 20 else 0)
            manner = rounding_manner(role, coarse[clear], fine[clear], step[clear])
            if manner and is_informative(sample, form.step(sample.reference)) and _all_rounded(case, role, form, drift):
                yield RoundedTo(role, form.name, manner)
                return


def _all_rounded(case: Case, role: Role, form: FloatFormat, drift: float) -> bool:
    dtype = working_dtype(case.pair.reference.dtype, case.pair.candidate.dtype)

    def holds(coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
        coarse, fine = coarse.astype(dtype, copy=False), fine.astype(dtype, copy=False)
        near = (np.abs(coarse - fine) <= 1.05 * form.step(fine) + drift) & np.isfinite(fine)
        return form.holds(coarse) & or_allowed(near, case, role, coarse, fine)

    return everywhere(holds, case.pair.mask, case.tensor(role), case.tensor(opposite(role)))
