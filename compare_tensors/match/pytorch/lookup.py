"""Finding, among the tensors of a torch run, those that hold given values."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from compare_tensors.backends.pytorch.nesting import as_onnx_array, onnx_shape
from compare_tensors.backends.pytorch.trace import Value
from compare_tensors.core.dtypes import float_limits, kind_of, wide
from compare_tensors.core.stats import passes
from compare_tensors.core.tensor import ArrayTensor, Pair, Shape
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise import choose_tolerance
from compare_tensors.options import Options

PROBES = 48
NOISE_ULPS = 32  # of float32, on average: what one operator's arithmetic may leave between two runtimes
SINGLE = float(np.finfo(np.float32).eps)
STRICTER = 0.1  # no value may be off by more than this share of the default tolerance
MASK = -1e4  # values below it say nothing of the size of the rest
_DEFAULTS = Options()


@dataclass(frozen=True)
class Likeness:
    value: Value
    distance: float  # the mean relative error at the probed places


class Lookup:
    """Each tensor is known by its values at a few places, which are the same for all of one shape."""

    def __init__(self, values: Iterable[Value]) -> None:
        self._by_shape: dict[Shape, list[Value]] = defaultdict(list)
        self._probes: dict[Value, np.ndarray] = {}
        self._by_sum: dict[Shape, tuple[np.ndarray, np.ndarray]] = {}
        for value in filter(is_dense, values):
            self._by_shape[onnx_shape(value.tensor)].append(value)

    def following(self, shape: Shape, position: int, most: int) -> list[Value]:
        """The first values of a shape from that position of the run on."""
        values = self._by_shape[shape]
        start = bisect_left(values, position, key=lambda value: value.position)
        return values[start : start + most]

    def measured(self, array: np.ndarray, values: Sequence[Value]) -> list[Likeness]:
        """The values are of the array's shape."""
        return self._measured(*_probe_and_scale(array), values) if values else []

    def alike(self, array: np.ndarray, limit: float | None = None) -> list[Likeness]:
        """In the order of the run, the values within `limit` of the array; by default, within rounding noise."""
        if not (values := self._by_shape[array.shape]):
            return []
        if limit is None:
            is_float = kind_of(array.dtype) == "f"
            limit = max(NOISE_ULPS * SINGLE, 2 * float_limits(array.dtype).epsilon) if is_float else 0.0
        if array.shape not in self._by_sum:
            sums = np.array([self._probe(value).sum() for value in values])
            self._by_sum[array.shape] = np.sort(sums), np.argsort(sums)
        # Probes that are close have close sums, so only a short run of the sorted sums has to be measured.
        (sums, order), (probe, scale) = self._by_sum[array.shape], _probe_and_scale(array)
        total, reach = probe.sum(), limit * probe.size * scale.max(initial=0)
        run = order[sums.searchsorted(total - reach) : sums.searchsorted(total + reach, "right")]
        close = self._measured(probe, scale, [values[at] for at in sorted(run.tolist())])
        return [each for each in close if each.distance <= limit]

    def _measured(self, probe: np.ndarray, scale: np.ndarray, values: Sequence[Value]) -> list[Likeness]:
        probes = np.array([self._probe(value) for value in values]).reshape(len(values), probe.size)
        distances = (np.abs(probes - probe) / scale).sum(axis=1) / max(probe.size, 1)
        return list(map(Likeness, values, distances.tolist()))

    def _probe(self, value: Value) -> np.ndarray:
        if value not in self._probes:
            self._probes[value] = _probed(as_onnx_array(value.tensor))
        return self._probes[value]


def is_dense(value: Value) -> bool:
    tensor = value.tensor
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)


def same_values(reference: np.ndarray, candidate: np.ndarray) -> bool:
    """Every value, far more strictly than a verdict asks."""
    if reference.shape != candidate.shape:
        return False
    if reference.dtype == candidate.dtype and np.array_equal(reference, candidate):
        return True
    pair = Pair(ArrayTensor(reference), ArrayTensor(candidate))
    default = choose_tolerance(pair, _DEFAULTS)
    return passes(pair, Tolerance(STRICTER * default.atol, STRICTER * default.rtol))


def _probe_and_scale(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The array's probe, and what the error at each place is relative to."""
    probe = _probed(array)
    sizes = np.sort(np.abs(probe[(probe != 0) & (probe > MASK)]))
    return probe, np.abs(probe) + (sizes[sizes.size // 2] if sizes.size else 1e-30)


def _probed(array: np.ndarray) -> np.ndarray:
    """Finite, so that equal values are at no distance. NaN counts as a mask."""
    probe = wide(array.ravel() if array.size <= PROBES else array[_places(array.shape)])
    return np.where(np.isnan(probe), MASK, probe).clip(-3e38, 3e38)


@lru_cache(256)
def _places(shape: Shape) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.random.default_rng(0).integers(math.prod(shape), size=PROBES), shape)
