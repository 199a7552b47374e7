"""The cause `quantized`: one side lies on an even lattice, each value within a step of the other side's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.lattice import is_informative, or_allowed, rounding_manner
from compare_tensors.causes.tensors.sample import ROLES, Sample
from compare_tensors.causes.tensors.views import everywhere, replaced
from compare_tensors.core.grid import by_index
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.noise.masks import MASKED
from compare_tensors.results.tensor_findings import (
    Affine,
    CutToIntegers,
    Manner,
    Quantized,
    Role,
    TensorFinding,
    opposite,
)

_OFF_LATTICE = 0.02  # of a step: what drift may have added after the rounding
_MOST_CHANNELS = 1 << 16
_MANY_CHANNELS = 4096  # beyond these, a look at each takes hundreds of megabytes


@dataclass(frozen=True)
class Lattice:
    """origin + step * k, for each row. The step is NaN where a row holds only one value."""

    step: np.ndarray
    origin: np.ndarray
    levels: np.ndarray

    @classmethod
    def through(cls, coarse: np.ndarray, fine: np.ndarray) -> "Lattice | None":
        """For arrays of [rows, values], NaN where a value does not count."""
        error = np.fmax.reduce(np.abs(coarse - fine), 1, keepdims=True, initial=0)
        values = np.sort(coarse, 1)
        origin, size = values[:, :1], np.fmax.reduce(np.abs(values), 1, keepdims=True, initial=0)
        gaps = values[:, 1:] - values[:, :-1]
        gaps = np.where(gaps > error / 8 + 1e-5 * size, gaps, 0)
        least = gaps.min(1, keepdims=True, where=gaps > 0, initial=np.inf)
        if (least < 0.9 * error).any():
            return None
        step = np.full(origin.shape, np.nan)
        for parts in range(1, 257):  # few values may leave no two on neighbouring levels
            rows = np.flatnonzero(np.isnan(step) & np.isfinite(least) & (least / parts >= 0.9 * error))
            if not rows.size or (parts > 8 and rows.size > np.count_nonzero(np.isfinite(step))):
                break
            unit = least[rows] / parts
            near = np.where(gaps[rows] < max(20, parts + 1) * unit, gaps[rows], 0)
            unit = near.sum(1, keepdims=True) / np.rint(near / unit).sum(1, keepdims=True)
            span = np.fmax.reduce(values[rows], 1, keepdims=True) - origin[rows]
            unit = span / np.rint(gaps[rows] / unit).sum(1, keepdims=True)
            codes = (values[rows] - origin[rows]) / unit
            fits = ~(np.abs(codes - np.rint(codes)) > _OFF_LATTICE).any(1)
            step[rows[fits]] = unit[fits]
        if (np.isnan(step) & np.isfinite(least)).any() or np.isnan(step).all():
            return None
        return cls(step, np.nan_to_num(origin), (gaps > 0).sum(1) + 1)


def rows_of(sample: Sample, role: Role, axis: int | None) -> tuple[np.ndarray, np.ndarray]:
    def rows(values: np.ndarray) -> np.ndarray:
        values = values if sample.is_plain else np.where(sample.usable, values, np.nan)
        return values.reshape(1, -1) if axis is None else by_index(values, axis)

    return rows(sample.of(role)), rows(sample.of(opposite(role)))


def _most_channels_move(sample: Sample, axis: int) -> bool:
    return 2 * by_index(sample.failing, axis).any(1).sum() > sample.shape[axis]


def quantized(case: Case) -> Iterator[TensorFinding]:
    sample = case.sample
    if case.is_complex or sample.misfit > 0.7 or sample.fails_nonfinite or sample.usable.sum() < 12:
        return
    size = case.pair.reference.size
    channels = [axis for axis, n in enumerate(case.shape) if 1 < n <= min(size // 8, _MOST_CHANNELS)]
    for role in ROLES:
        for axis in (None, *channels):
            source = sample
            if axis is not None:
                # The grid holds few values of each channel, so a fuller look at some channels decides.
                if Lattice.through(*(rows[:4, :256] for rows in rows_of(sample, role, axis))) is None:
                    continue
                if case.shape[axis] > _MANY_CHANNELS and not _most_channels_move(sample, axis):
                    continue
                each = min(8192, max(256, 2**20 // case.shape[axis]))
                source = case.draw(case.mismatches, each, axis)
            lattice = Lattice.through(*rows_of(source, role, axis))
            if lattice and (finding := _verified(case, source, role, axis, lattice)):
                yield finding
                return


def _verified(case: Case, source: Sample, role: Role, axis: int | None, lattice: Lattice) -> TensorFinding | None:
    known = np.isfinite(lattice.step)
    step = np.where(known, lattice.step, np.median(lattice.step[known]))
    if np.median(lattice.levels[known.ravel()]) < 3 or source.usable.sum() < 8 * step.size + 4:
        return None
    shape = (1,) * len(case.shape) if axis is None else replaced((1,) * len(case.shape), axis, step.size)
    step, origin = step.reshape(shape), lattice.origin.reshape(shape)
    sample = case.sample
    steps = np.broadcast_to(step if axis is None else step.take(sample.grid[axis], axis), sample.shape)
    coarse, fine = sample.sides(role)
    manner = rounding_manner(role, coarse, fine, sample.flat(steps))
    if not (manner and is_informative(sample, steps)):
        return None
    dtype = working_dtype(case.pair.reference.dtype, case.pair.candidate.dtype)

    def holds(coarse: np.ndarray, fine: np.ndarray, step: np.ndarray, origin: np.ndarray) -> np.ndarray:
        coarse, fine = coarse.astype(dtype, copy=False), fine.astype(dtype, copy=False)
        codes = (coarse - origin) / step
        near = (np.abs(codes - np.rint(codes)) <= 3 * _OFF_LATTICE) & (np.abs(coarse - fine) <= 1.02 * step)
        if not near.all():  # a mask or a NaN that both sides hold lies on no lattice
            near |= ~(coarse > MASKED) & or_allowed(np.zeros_like(near), case, role, coarse, fine)
            near |= np.isinf(coarse) & (coarse == fine)
        return near

    constants = [ArrayTensor(values.astype(dtype)) for values in (step, origin)]
    if not everywhere(holds, case.pair.mask, case.tensor(role), case.tensor(opposite(role)), *constants):
        return None
    return _quantization(source, role, axis, step, origin, manner)


def _quantization(
    source: Sample, role: Role, axis: int | None, step: np.ndarray, origin: np.ndarray, manner: Manner
) -> TensorFinding:
    values = rows_of(source, role, axis)[0]
    steps, origins = step.reshape(-1, 1), origin.reshape(-1, 1)
    zero = -origins / steps  # the code of zero, if the lowest value has the code 0
    on_zero = np.abs(zero - np.rint(zero)) < 0.05
    zero = np.where(on_zero, np.rint(zero), zero) + 0.0
    top = np.rint(np.fmax.reduce((values - origins) / steps, 1, keepdims=True, initial=0))
    bits = max(1, math.ceil(math.log2(top.max() + 1)))
    # The values fix the zero point only up to the codes left unused: it is 0 if that fits, signed or not.
    reach = 2 ** (8 * math.ceil(bits / 8))
    plain = on_zero & (((zero <= reach / 2) & (top - zero < reach / 2)) | ((zero <= 0) & (top - zero < reach)))
    zero_point = np.zeros_like(zero) if plain.all() else zero
    if axis is not None:
        return Quantized(role, manner, bits, axis, tuple(steps.ravel().tolist()), tuple(zero_point.ravel().tolist()))
    scale, point = float(f"{step.item():.7g}"), zero_point.item()
    if scale == 1 and on_zero.all() and manner in ("truncated", "down", "up"):
        return CutToIntegers(role, manner)
    return Quantized(role, manner, bits, None, (scale,), (int(point) if on_zero.all() else point,))


def as_codes(line: TensorFinding, lattice: TensorFinding) -> Quantized | None:
    """A scale followed by rounding to integers is one cause: that side holds the codes, not the values."""
    match line, lattice:
        case Affine(axes=(), constant=None, scale=(slope,), offset=(offset,)), Quantized(
            axis=None, scale=(1,)
        ) as codes:
            scale, point = (1 / slope, offset) if codes.side == "candidate" else (slope, -offset / slope)
            point = round(point) if abs(point - round(point)) < 0.1 else point
            return replace(codes, scale=(scale,), zero_point=(point,), holds_codes=True)
    return None
