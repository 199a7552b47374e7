"""The cause `rounding`, after other steps: two images that are at most one level of a byte apart."""

from collections.abc import Iterator

import numpy as np

from compare_tensors.causes.tensors.chain import Chain
from compare_tensors.causes.tensors.lattice import is_informative
from compare_tensors.causes.tensors.quantized import Lattice, rows_of
from compare_tensors.causes.tensors.sample import COLOURS, ROLES, real
from compare_tensors.causes.tensors.views import everywhere, replaced
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.results.findings import Cause
from compare_tensors.results.tensor_findings import Affine, WithinALevel

_BYTE = 255  # steps from the darkest to the brightest
_FEWEST_LEVELS = 32  # with fewer, a level is much of the picture
_A_LEVEL = 1.1  # steps; a normalisation that was fitted through the rounding is a little off


def within_a_level(chain: Chain) -> Iterator[WithinALevel]:
    """Two decoders or two resizers round differently. Alone that is only a hint, since any faint noise looks so."""
    case, sample = chain.case, chain.case.sample
    # A line through rounded values proves little, unless its numbers are known ones.
    is_only_fitted = all(isinstance(step.finding, Affine) and not step.finding.constant for step in chain.steps)
    if is_only_fitted or Cause.ACTIVATION in chain.causes or case.is_complex or sample.fails_nonfinite:
        return
    colours = [axis for axis, length in enumerate(case.shape) if length == COLOURS]
    for role, axis in ((role, axis) for role in ROLES for axis in (None, *colours)):
        values = rows_of(sample, role, axis)[0]
        lattice = Lattice.through(values, values)
        if lattice is None or lattice.levels.min() < _FEWEST_LEVELS:
            continue
        if (np.nanmax(values, 1, keepdims=True) - lattice.origin > (_BYTE + 0.5) * lattice.step).any():
            continue
        unit = (1,) * len(case.shape)
        step = lattice.step.reshape(unit if axis is None else replaced(unit, axis, COLOURS))
        if (np.abs(sample.error) > _A_LEVEL * step).any() or not is_informative(sample, step + 0 * sample.error):
            continue
        sides = case.pair.reference, case.pair.candidate
        if chain.is_credible() and everywhere(_is_near, case.pair.mask, *sides, ArrayTensor(step)):
            yield WithinALevel(role, share=np.count_nonzero(np.abs(sample.error) > step / 2) / sample.usable.sum())
            return


def _is_near(reference: np.ndarray, candidate: np.ndarray, step: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(real(candidate) - real(reference)) <= _A_LEVEL * step)
