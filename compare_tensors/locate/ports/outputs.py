"""Which output of one module is which of another's, and the verdict on each."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from compare_tensors.backends.pytorch.nesting import as_array
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.locate.single import judged
from compare_tensors.options import Options
from compare_tensors.results import TensorResult


def paired(ours: Mapping[str, torch.Tensor], theirs: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """By name; then by size and the nearest values; and the last two that are left, whatever they hold."""
    pairs = {name: name for name in ours if name in theirs}
    free = [name for name in theirs if name not in pairs]
    distances = [
        (_distance(ours[name], theirs[other]), position, name, other)
        for position, name in enumerate(ours)
        for other in free
        if name not in pairs and ours[name].numel() == theirs[other].numel()
    ]
    for *_, name, other in sorted(distances):
        if name not in pairs and other in free:
            pairs[name] = other
            free.remove(other)
    rest = [name for name in ours if name not in pairs]
    if rest and free and (not pairs or len(rest) == len(free) == 1):
        pairs[rest[0]] = free[0]
    return {name: pairs[name] for name in ours if name in pairs}


def _distance(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    a, b = (each.flatten().cpu().to(torch.complex64) for each in (ours, theirs))
    return float(((a - b).norm() / (a.norm() + b.norm())).nan_to_num(0.0))


def is_optional(name: str, theirs: Mapping[str, object]) -> bool:
    """A port that returns one tensor, or keeps its cache to itself, does not lack the reference's other outputs."""
    return len(theirs) == 1 or any(word in name.lower() for word in ("cache", "past_key_values"))


def compared(
    name: str, reference: torch.Tensor | np.ndarray, candidate: torch.Tensor | np.ndarray, other: str, options: Options
) -> TensorResult:
    sides = [ArrayTensor(each if isinstance(each, np.ndarray) else as_array(each)) for each in (reference, candidate)]
    return replace(judged(Pair(*sides), options, name), name_candidate=None if other == name else other)
