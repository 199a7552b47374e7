"""Whether a difference changes the prediction: agreement of the top classes, margins and KL divergence."""

import math
from dataclasses import dataclass

import numpy as np

from compare_tensors.causes.tensors.views import replaced
from compare_tensors.core.blocks import boxes, map_boxes
from compare_tensors.core.errors import UsageError
from compare_tensors.core.grid import by_index
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.core.tensor import Box, Pair, Tensor
from compare_tensors.core.wording import bracketed
from compare_tensors.results.prediction import Disagreement, Prediction

_TOP = 5
_LISTED = 10


@dataclass(frozen=True)
class _Tally:
    rows: int
    same: int
    near: int
    overlap: float
    kl_sum: float
    kl_max: float
    disagreements: list[Disagreement]


def predict(pair: Pair, axis: int) -> Prediction:
    """A side whose rows are non-negative and sum to one is read as probabilities, and any other as logits."""
    shape = pair.reference.shape
    if shape != pair.candidate.shape:
        raise UsageError(
            f"--class-axis needs equal shapes, not {bracketed(shape)} and {bracketed(pair.candidate.shape)}"
        )
    if not -len(shape) <= axis < len(shape):
        raise UsageError(f"--class-axis {axis} is not an axis of the shape {bracketed(shape)}")
    axis %= len(shape)
    parts = _row_boxes(pair.reference, axis) if pair.reference.size else []
    kinds = _kind(pair.reference, axis, parts), _kind(pair.candidate, axis, parts)
    tallies = list(map_boxes(lambda box: _tally(pair, box, axis, kinds), parts))
    rows = sum(tally.rows for tally in tallies)
    if not rows:
        return Prediction(axis, 0, 1.0, 1.0, 0.0, 0.0)
    same, near = sum(tally.same for tally in tallies), sum(tally.near for tally in tallies)
    kl_mean, kl_max = sum(tally.kl_sum for tally in tallies) / rows, max(tally.kl_max for tally in tallies)
    surest = _surest([row for tally in tallies for row in tally.disagreements])
    overlap = sum(tally.overlap for tally in tallies) / rows
    return Prediction(axis, rows, same / rows, near / rows, kl_mean, kl_max, overlap, rows - same, tuple(surest), kinds)


def _row_boxes(tensor: Tensor, axis: int) -> list[Box]:
    """Blocks that hold whole rows along `axis`."""
    shape = tensor.shape
    rows = boxes(replaced(shape, axis, 1), tensor.order, budget=max(1, 2**16 // shape[axis]))
    return [replaced(box, axis, slice(0, shape[axis])) for box in rows]


def _rows(tensor: Tensor, box: Box, axis: int) -> np.ndarray:
    """As [classes, rows], in the layout in which numpy reduces fastest: short rows lie across memory."""
    values = by_index(tensor.read(box), axis)
    return values.astype(working_dtype(values.dtype), "C" if len(values) < 128 else "F", copy=False).real


def _kind(tensor: Tensor, axis: int, parts: list[Box]) -> str:
    def sums_to_one(box: Box) -> bool:
        with np.errstate(all="ignore"):
            rows = _rows(tensor, box, axis)
            return not ((rows < 0).any() or (rows > 1.02).any() or (np.abs(rows.sum(0) - 1) > 0.02).any())

    return "probabilities" if all(map_boxes(sums_to_one, parts)) else "logits"


def _logits(scores: np.ndarray, kind: str) -> np.ndarray:
    # A probability that underflowed to zero in float32 is not an infinite surprise.
    return np.log(np.maximum(scores, 1e-45, dtype=np.float64)) if kind == "probabilities" else scores


def _divergence(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """KL between the softmaxes of these logits, for each row."""
    moved = []
    for logits in (ours, theirs):
        top = logits.max(0)
        moved.append(np.subtract(logits, top, dtype=np.float64))
        if not np.isfinite(top).all():
            moved[-1][logits == top] = 0
    p, q = moved
    weights = np.exp(p)
    p -= q
    total, gain = weights.sum(0), np.einsum("ij,ij->j", weights, p)
    if not np.isfinite(gain).all():  # a class that the reference rules out does not count
        gain = np.where(weights > 0, weights * p, 0).sum(0)
    return np.asarray(np.maximum(gain / total + np.log(np.exp(q, out=q).sum(0) / total), 0))


def _tally(pair: Pair, box: Box, axis: int, kinds: tuple[str, str]) -> _Tally:
    with np.errstate(all="ignore"):
        reference, candidate = (_rows(tensor, box, axis) for tensor in (pair.reference, pair.candidate))
        p, q, kept = _logits(reference, kinds[0]), _logits(candidate, kinds[1]), np.arange(reference.shape[1])
        if pair.mask is not None:  # a class that is masked out cannot be chosen
            mask = by_index(pair.mask.read(box), axis)
            kept = np.flatnonzero(mask.any(0))
            reference, candidate, p, q = (np.where(mask, v, -np.inf)[:, kept] for v in (reference, candidate, p, q))
        row, ours, theirs = np.arange(len(kept)), reference.argmax(0), candidate.argmax(0)
        broken = np.isnan(reference[ours, row]), np.isnan(candidate[theirs, row])  # argmax stops at a NaN
        comparable = broken[0] == broken[1]
        kl = np.where(broken[0] | broken[1], np.where(comparable, 0, np.inf), _divergence(p, q))
        same = (ours == theirs) & comparable
        tops = _top(reference), _top(candidate)
        margins = (
            np.subtract(reference[ours, row], reference[theirs, row], dtype=np.float64),
            np.subtract(candidate[theirs, row], candidate[ours, row], dtype=np.float64),
        )
    lengths = [part.stop - part.start for other, part in enumerate(box) if other != axis]
    corner = [part.start for other, part in enumerate(box) if other != axis]
    changed = np.flatnonzero(~same)
    disagreements = [
        Disagreement(
            tuple(int(start + i) for start, i in zip(corner, np.unravel_index(kept[at], lengths), strict=True)),
            int(ours[at]),
            int(theirs[at]),
            float(margins[0][at]),
            float(margins[1][at]),
        )
        for at in changed[np.argsort(-margins[0][changed], kind="stable")[:_LISTED]]
    ]
    return _Tally(
        rows=len(kept),
        same=int(same.sum()),
        near=int(((tops[1][ours, row] | same) & comparable).sum()),
        overlap=int(np.count_nonzero(tops[0] & tops[1] & comparable)) / min(_TOP, len(reference)),
        kl_sum=float(kl.sum()),
        kl_max=float(kl.max(initial=0)),
        disagreements=disagreements,
    )


def _top(scores: np.ndarray) -> np.ndarray:
    """Flags on the highest classes of each row. Ties go to the lower class, as in argmax."""
    if len(scores) <= _TOP:
        return np.ones(scores.shape, bool)
    least = np.partition(scores.T.copy(), -_TOP)[:, -_TOP]  # NaN sorts last
    scores, least = np.fmin(scores, np.inf), np.fmin(least, np.inf)
    above, tied = scores > least, scores == least
    return np.asarray(above | (tied & (tied.cumsum(0, np.int32) <= _TOP - above.sum(0))))


def _surest(rows: list[Disagreement]) -> list[Disagreement]:
    rows = sorted(rows, key=lambda row: math.inf if math.isnan(row.reference_margin) else -row.reference_margin)
    return rows[:_LISTED]
