"""Finding, among the tensors of a torch run, those that hold given values."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from compare_tensors.dtypes import float_limits, kind_of, wide
from compare_tensors.judge import choose_tolerance
from compare_tensors.options import Options
from compare_tensors.pytorch.nesting import as_onnx_array
from compare_tensors.pytorch.trace import Trace, Value
from compare_tensors.stats import within
from compare_tensors.tensor import ArrayTensor, Pair, Shape
from compare_tensors.tolerance import Tolerance

PROBES = 48
NOISE_ULPS = 32  # of float32, on average: what one operator's arithmetic may leave between two runtimes
SINGLE = float(np.finfo(np.float32).eps)
STRICTER = 0.1  # no value may be off by more than this share of the default tolerance
_DEFAULTS = Options()


@dataclass(frozen=True)
class Likeness:
    value: Value
    distance: float  # the mean relative error at the probed places
    alike: bool  # as far as those show, it is only rounding noise


class Lookup:
    def __init__(self, trace: Trace) -> None:
        self.by_shape: dict[Shape, list[Value]] = defaultdict(list)
        self._probed: dict[Shape, np.ndarray] = {}
        for value in trace.values:
            tensor = value.tensor
            dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)
            if dense and (value.call or value.lineage & trace.inputs):
                self.by_shape[onnx_shape(tensor)].append(value)

    def rank(self, array: np.ndarray) -> list[Likeness]:
        """Every value of the array's shape, in the order of the run."""
        values = self.by_shape.get(array.shape)
        if not values or not array.size:
            return [Likeness(value, 0.0, True) for value in values or ()]
        if array.shape not in self._probed:
            self._probed[array.shape] = np.stack([_probe(as_onnx_array(value.tensor)) for value in values])
        probe = _probe(array)
        sizes = np.abs(probe[(probe != 0) & (probe > -1e4)])  # masks say nothing of the size of the rest
        scale = np.abs(probe) + (np.median(sizes) if sizes.size else 1e-30)
        distances = np.mean(np.abs(self._probed[array.shape] - probe) / scale, axis=1)
        epsilon = float_limits(array.dtype).epsilon if kind_of(array.dtype) == "f" else 0.0
        limit = max(NOISE_ULPS * SINGLE, 2 * epsilon) if epsilon else 0.0
        return [Likeness(*entry, entry[1] <= limit) for entry in zip(values, distances.tolist(), strict=True)]


def same_values(reference: np.ndarray, candidate: np.ndarray) -> bool:
    """Every value, far more strictly than a verdict asks."""
    if reference.shape != candidate.shape:
        return False
    pair = Pair(ArrayTensor(reference), ArrayTensor(candidate))
    default = choose_tolerance(pair, _DEFAULTS)
    return within(pair, Tolerance(STRICTER * default.atol, STRICTER * default.rtol)) is not None


def onnx_shape(tensor: torch.Tensor) -> Shape:
    return (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)


def _probe(array: np.ndarray) -> np.ndarray:
    probed = wide(array.ravel() if array.size <= PROBES else array[_places(array.shape)])
    return np.clip(np.nan_to_num(probed, nan=-12345.0), -3e38, 3e38)


@lru_cache(256)
def _places(shape: Shape) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.random.default_rng(0).integers(math.prod(shape), size=PROBES), shape)
