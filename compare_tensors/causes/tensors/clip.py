"""A clip or a ReLU, which are reported as the cause `activation`."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from compare_tensors.causes.proof import LEAST_BITS
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Proposal
from compare_tensors.causes.tensors.curves import activation_step
from compare_tensors.causes.tensors.sample import ROLES
from compare_tensors.causes.tensors.views import mapped
from compare_tensors.core.blocks import boxes, map_boxes
from compare_tensors.core.tensor import Box
from compare_tensors.results.tensor_findings import Clipped, Role, opposite

_FAMILIAR = (0, 1, -1, 6, 255)


def clipped(case: Case) -> Iterator[Proposal]:
    if case.is_complex:
        return
    sample = case.sample
    known = sample.counted & ~np.isnan(sample.reference) & ~np.isnan(sample.candidate)
    reference, candidate = sample.reference[known], sample.candidate[known]
    if reference.size < 4:
        return
    errors = np.fmax(np.abs(candidate - reference), 0)  # the same infinity on both sides is no error
    for role, x, y in zip(ROLES, (reference, candidate), (candidate, reference), strict=True):  # y is clipped
        low, high = y.min(), y.max()
        inner = errors[(y > low) & (y < high)]
        if not (inner.size and errors.max() > 2 * (noise := float(inner.max()))):
            continue
        finite, cut = y[np.isfinite(y)], x.clip(low, high)
        if finite.size < 4 or noise > 0.2 * (span := np.ptp(finite)) or not np.nanmax(np.abs(x - cut)) > 2 * noise:
            continue
        if np.nanmax(np.abs(cut - y)) <= 1.5 * noise + 1e-4 * span and cuts_enough(x, y, cut, noise):
            yield from _with_bounds(case, role, noise)


def cuts_enough(x: np.ndarray, y: np.ndarray, cut: np.ndarray, noise: float = 0.0) -> bool:
    """Data that is saturated already strays beyond its bound through any noise; then only many values will do."""
    beyond = np.abs(x - cut) > noise
    count = np.count_nonzero(beyond)
    return bool(count >= LEAST_BITS or count >= 0.7 * np.count_nonzero(np.isin(y, y[beyond][:20])) > 0)


def _over_boxes(case: Case, role: Role, function: Callable[[np.ndarray], tuple]) -> np.ndarray:
    """Each number that the function gives, for every box of the values that count."""
    tensor, mask = mapped(case.tensor(role), np.asarray), case.pair.mask

    def in_box(box: Box) -> tuple:
        return function(tensor.read(box) if mask is None else tensor.read(box)[mask.read(box)])

    return np.transpose(list(map_boxes(in_box, boxes(tensor.shape, tensor.order))))


def _ends(values: np.ndarray) -> tuple[float, float]:
    return np.fmin.reduce(values, None, initial=np.inf), np.fmax.reduce(values, None, initial=-np.inf)


def _with_bounds(case: Case, role: Role, noise: float) -> Iterator[Proposal]:
    source, tolerance = opposite(role), case.tolerance
    lows, highs = _over_boxes(case, role, _ends)
    low, high = float(lows.min()), float(highs.max())
    under = low - max(noise, tolerance.atol + tolerance.rtol * abs(low))
    over = high + max(noise, tolerance.atol + tolerance.rtol * abs(high))
    below, above = _over_boxes(case, source, lambda v: (np.count_nonzero(v < under), np.count_nonzero(v > over))).sum(1)
    low, high = low if below else -math.inf, high if above else math.inf
    # One value cut short is any outlier. It is a clip if several stop at the same bound, or two at a familiar one.
    if max(below, above) < 3 and not (below + above >= 2 and all(math.isinf(b) or b in _FAMILIAR for b in (low, high))):
        return
    result = case.changed(source, mapped(case.tensor(source), lambda values: values.clip(low, high)))
    yield activation_step(case, Clipped(role, low if below else None, high if above else None), result, 12, 0)
