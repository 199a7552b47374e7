"""What `precision` and `quantized` share: telling values that were rounded from noise around a lattice."""

import math

import numpy as np

from compare_tensors.causes.fits import all_whole
from compare_tensors.causes.proof import is_telling
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.sample import Sample
from compare_tensors.results.tensor_findings import Manner, Role


def rounding_manner(role: Role, coarse: np.ndarray, fine: np.ndarray, step: np.ndarray) -> Manner | None:
    """How `fine` was rounded, if it was. Noise on a lattice stays near it; values before rounding fill the gaps."""
    _, once = np.unique(fine, return_index=True)
    coarse, fine, step = coarse[once], fine[once], step[once]
    inner = coarse != 0  # much data crowds around zero
    errors, signs = ((coarse - fine) / step)[inner], np.sign(fine[inner])
    count = errors.size
    if count < (64 if role == "reference" else 24 if all_whole(coarse) else 8):
        return None
    sizes = np.abs(errors)
    halfway = np.count_nonzero((sizes > 0.4) & (sizes <= 0.53))
    if halfway >= 100 and np.count_nonzero(sizes > 0.53) <= halfway / 100:
        return "nearest"  # however the values crowd, no noise ends so sharply at half a step
    if np.abs(errors - np.rint(errors)).mean() < 0.24 - min(0.1, 0.4 / math.sqrt(count)):
        return None
    tests: dict[Manner, np.ndarray] = {
        "nearest": np.abs(errors) - 0.5,
        "truncated": errors * signs,
        "down": errors,
        "up": -errors,
    }
    for manner, beyond in tests.items():
        if (beyond <= 0.03).mean() >= 0.99 and (manner == "nearest" or count >= 24):
            return manner
    return "noisy" if role == "candidate" and count >= 256 and np.abs(errors).mean() < 0.33 else None


def is_informative(sample: Sample, step: np.ndarray) -> bool:
    """Whether being within a step says anything: on a lattice of two values, it does not."""
    return is_telling(sample.reference, np.maximum(step, sample.allowed), sample.counted, sample.novel)


def or_allowed(near: np.ndarray, case: Case, role: Role, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    if not near.all():
        far = ~near
        near[far] = case.tolerance.allows(
            *((coarse[far], fine[far]) if role == "reference" else (fine[far], coarse[far]))
        )
    return near
