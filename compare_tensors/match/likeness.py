"""Guessing partners by shape and values. A guess is only ever advice: it pairs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.blocks import sample
from compare_tensors.core.dtypes import wide
from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Shape, TensorSet

MOST = 200  # names looked at on each side
ALIKE = 0.05  # relative L2, on a sample


@dataclass(frozen=True)
class Guess:
    reference: str
    candidate: str
    by_values: bool  # or else it is the only one of its shape


def likely_pairs(reference: TensorSet, here: Sequence[str], candidate: TensorSet, there: Sequence[str]) -> list[Guess]:
    if not (here and there):
        return []
    ours, theirs = _samples_by_shape(reference, here), _samples_by_shape(candidate, there)
    guesses = []
    for shape in [shape for shape in ours if shape in theirs]:
        names, rows = list(theirs[shape]), np.array(list(theirs[shape].values()))
        for name, values in ours[shape].items():
            distances = np.linalg.norm(rows - values, axis=1)
            if distances.min() <= ALIKE * np.linalg.norm(values):
                guesses.append(Guess(name, names[distances.argmin()], by_values=True))
                rows[distances.argmin()] = 1e150  # taken
            elif len(names) == len(ours[shape]) == 1:
                guesses.append(Guess(name, names[0], by_values=False))
    return sorted(guesses, key=lambda guess: not guess.by_values)


def _samples_by_shape(side: TensorSet, names: Sequence[str]) -> dict[Shape, dict[str, np.ndarray]]:
    samples: dict[Shape, dict[str, np.ndarray]] = {}
    for name in names[:MOST]:
        try:
            tensor = side[name]
            (values,) = sample(tensor, count=256)
        except ReadError:
            continue
        samples.setdefault(tensor.shape, {})[name] = np.nan_to_num(wide(values).real).clip(-1e100, 1e100)
    return samples
