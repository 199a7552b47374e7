"""Scoring many layouts at once, on a few hundred values, in a way that survives a scale, an offset or an activation."""

from collections.abc import Callable

import numpy as np

from compare_tensors.causes.fits import median
from compare_tensors.causes.tensors.sample import real
from compare_tensors.core.gather import gather, gather_flat, on_grid
from compare_tensors.core.grid import choose_grid, scrambled, thinned
from compare_tensors.core.tensor import ArrayTensor, Tensor, row_major_strides
from compare_tensors.core.tolerance import Tolerance

# (which layouts [L], indices into the probed tensor [rank, P]) -> flat positions in the other [L, P]; -1 is outside
Locate = Callable[[np.ndarray, np.ndarray], np.ndarray]

PROMISING = 0.42  # unrelated values score 0 with a deviation of about 0.1
RELATED = 0.7  # the sides rise and fall together
SCALED = 1.1  # and in proportion: the right layout scores 1.2 under any scale
PERFECT = 1.7
MARGIN = 1e-3  # by which a score must beat another
_PAIRS = 128


class Probe:
    """Pairs of positions in one tensor. In the right layout, the other tensor rises and falls where this one does."""

    def __init__(self, tensor: Tensor, mask: Tensor | None, tolerance: Tolerance, planes: int | None = None) -> None:
        """No pair crosses the axis `planes`, so that each of its planes may have its own scale and offset."""
        self._strides = np.array(row_major_strides(tensor.shape))
        indices = _pairs(tensor, mask, planes)
        values = real(gather(tensor, tuple(indices)))
        kept = values[:, 0] != values[:, 1]
        if mask is not None:
            kept &= gather(mask, tuple(indices[..., 1]))
        self.indices, values = indices[:, kept].reshape(tensor.ndim, -1), values[kept]
        self.rises, self._firsts = values[:, 1] - values[:, 0], values[:, 0]
        self._allowed = tolerance.atol + tolerance.rtol * np.abs(self._firsts)

    def flat(self, indices: np.ndarray) -> np.ndarray:
        return self._strides @ indices

    def score_in_order(self, other: Tensor) -> float:
        """The score of the layout in which both tensors hold their values in the same order."""
        return float(self._score(other, self.flat(self.indices)[None])[0]) if self.rises.size else 0.0

    def best(
        self, other: Tensor, count: int, locate: Locate, keep: int = 2, floor: float = PROMISING
    ) -> list[tuple[int, float]]:
        """The layouts out of `count` that score highest, and above `floor`; ties go to the earlier one."""
        alive, scores = np.arange(count), np.zeros(count)
        for pairs, survivors in ((12, max(256, count // 32)), (32, 16), (_PAIRS, keep)):
            if self.rises.size and alive.size and (alive.size > 2 * survivors or survivors == keep):
                parts = (alive[start : start + 4096] for start in range(0, alive.size, 4096))
                indices = self.indices[:, : 2 * pairs]
                scores = np.concatenate([self._score(other, locate(part, indices)) for part in parts])
                order = np.lexsort((alive, -scores.round(4)))[:survivors]
                alive, scores = alive[order], scores[order]
        return [(i, score) for i, score in zip(alive[:keep].tolist(), scores.tolist(), strict=False) if score > floor]

    def _score(self, other: Tensor, positions: np.ndarray) -> np.ndarray:
        """Up to 1 for rising together, 0.5 for being equal, and 0.2 for rising in proportion."""
        count, inside = positions.shape[1] // 2, positions >= 0
        values = real(gather_flat(other, positions * inside))
        firsts, ours = values[:, ::2], self.rises[:count]
        theirs = values[:, 1::2] - firsts
        equal = np.abs(firsts - self._firsts[:count]) <= self._allowed[:count]
        paired = inside[:, ::2] & inside[:, 1::2]
        if paired.all() and np.isfinite(theirs.sum() + ours.sum()):
            concordance, agreement = np.sign(theirs) @ np.sign(ours) / count, equal.sum(1) / count
        else:
            signs = np.sign(ours) * np.sign(theirs)
            paired &= ~np.isnan(signs)
            concordance = signs.sum(1, where=paired) / np.maximum(paired.sum(1), count / 4)
            agreement = (equal & inside[:, ::2]).sum(1) / np.maximum(inside[:, ::2].sum(1), count / 4)
            paired &= np.isfinite(ours + theirs)
            ours, theirs = np.where(paired, ours, 0), np.where(paired, theirs, 0)
        cosine = np.abs(np.vecdot(ours, theirs)) / np.sqrt(np.vecdot(ours, ours) * np.vecdot(theirs, theirs))
        return np.asarray(np.abs(concordance) + 0.5 * agreement + 0.2 * np.where(cosine <= 1.001, cosine, 0))


def _pairs(tensor: Tensor, mask: Tensor | None, planes: int | None) -> np.ndarray:
    """Indices [rank, pair, 2]. The first of each pair stands out from the background."""
    grid = choose_grid(tensor.shape, size=4096 if isinstance(tensor, ArrayTensor) else 2048)
    values = real(on_grid(tensor, grid))
    usable = np.isfinite(values) if mask is None else np.isfinite(values) & on_grid(mask, grid)
    telling = usable & (values != median(thinned(values[usable], 256))) & (values != 0)
    places = np.flatnonzero(telling if telling.any() else usable)
    axes = np.array([axis for axis, length in enumerate(tensor.shape) if length > 1 and axis != planes])
    if not (places.size and axes.size):
        return np.zeros((tensor.ndim, 0, 2), np.intp)
    in_grid = np.unravel_index(places[(scrambled(_PAIRS) * places.size).astype(np.intp)], values.shape)
    indices = np.array([kept[i] for kept, i in zip(grid, in_grid, strict=True)])[..., None].repeat(2, -1)
    # The partner lies along one axis: next door, which tells small shifts apart, or anywhere.
    pair = np.arange(_PAIRS)
    axis = axes[pair % axes.size]
    length = np.array(tensor.shape)[axis]
    distance = 1 + (scrambled(_PAIRS, 1) >= 0.5) * (scrambled(_PAIRS, 2) * (length - 1)).astype(np.intp)
    indices[axis, pair, 1] = (indices[axis, pair, 0] + distance) % length
    return indices
