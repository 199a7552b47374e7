"""Scoring many layouts at once, on a few hundred values, in a way that survives a scale, an offset or an activation."""

from collections.abc import Callable

import numpy as np

from compare_tensors.diagnose.sample import choose_grid, real, scrambled
from compare_tensors.diagnose.views import gather, gather_flat
from compare_tensors.tensor import ArrayTensor, Tensor, row_major_strides
from compare_tensors.tolerance import Tolerance

# (which layouts [L], indices into the probed tensor [rank, P]) -> flat positions in the other [L, P]; -1 is outside
Locate = Callable[[np.ndarray, np.ndarray], np.ndarray]

PROMISING = 0.35  # unrelated values score 0 with a deviation of about 0.1
_PAIRS = 128
_DRAWS = [scrambled(_PAIRS, seed) for seed in range(4)]


class Probe:
    """Pairs of positions in one tensor. In the right layout, the other tensor rises and falls where this one does."""

    def __init__(self, tensor: Tensor, mask: Tensor | None, tolerance: Tolerance, planes: int | None = None) -> None:
        """No pair crosses the axis `planes`, so that each of its planes may have its own scale and offset."""
        self.shape, self.tolerance = tensor.shape, tolerance
        grid = choose_grid(tensor.shape, size=4096 if isinstance(tensor, ArrayTensor) else 2048)
        values = real(gather(tensor, np.ix_(*grid)))
        usable = np.isfinite(values) if mask is None else np.isfinite(values) & gather(mask, np.ix_(*grid))
        glance = np.sort(values[usable][:: max(1, values.size // 256)])
        telling = usable & (values != glance[glance.size // 2]) & (values != 0) if glance.size else usable
        places = np.flatnonzero(telling if telling.any() else usable)
        axes = np.flatnonzero([length > 1 and axis != planes for axis, length in enumerate(tensor.shape)])
        if not (places.size and axes.size):
            self.indices, self.values = np.zeros((tensor.ndim, 0), np.intp), np.zeros(0)
            return
        in_grid = np.unravel_index(places[(_DRAWS[0] * places.size).astype(np.intp)], values.shape)
        first = np.array([kept[i] for kept, i in zip(grid, in_grid, strict=True)])
        # The partner lies along one axis: next door, which tells small shifts apart, or anywhere.
        pair = np.arange(_PAIRS)
        axis = axes[pair % axes.size]
        length = np.array(tensor.shape)[axis]
        distance = np.where(_DRAWS[1] < 0.5, 1, 1 + (_DRAWS[2] * (length - 1)).astype(np.intp))
        second = first.copy()
        second[axis, pair] = (first[axis, pair] + distance) % length
        indices = np.stack([first, second], -1)
        values = real(gather(tensor, tuple(indices)))
        kept = values[:, 0] != values[:, 1]
        if mask is not None:
            kept &= gather(mask, tuple(second))
        self.indices, self.values = indices[:, kept].reshape(tensor.ndim, -1), values[kept].ravel()

    def flat(self, indices: np.ndarray) -> np.ndarray:
        return np.array(row_major_strides(self.shape)) @ indices

    def score_in_order(self, other: Tensor) -> float:
        """The score of the layout in which both tensors hold their values in the same order."""
        return self.best(other, 1, lambda _, indices: self.flat(indices)[None], floor=-1.0)[0][1]

    def best(
        self, other: Tensor, count: int, locate: Locate, keep: int = 2, floor: float = PROMISING
    ) -> list[tuple[int, float]]:
        """The layouts out of `count` that score highest, and above `floor`; ties go to the earlier one."""
        alive, scores = np.arange(count), np.zeros(count)
        for points, survivors in ((24, max(256, count // 32)), (64, 16), (2 * _PAIRS, keep)):
            if self.values.size and alive.size and (alive.size > 2 * survivors or survivors == keep):
                parts = np.array_split(alive, 1 + alive.size // 4096)
                scores = np.concatenate([self._score(other, locate(part, self.indices[:, :points])) for part in parts])
                order = np.lexsort((alive, -scores.round(4)))[:survivors]
                alive, scores = alive[order], scores[order]
        return [(int(i), float(score)) for i, score in zip(alive[:keep], scores, strict=False) if score > floor]

    def _score(self, other: Tensor, positions: np.ndarray) -> np.ndarray:
        ours, inside = self.values[: positions.shape[1]], positions >= 0
        theirs = real(gather_flat(other, np.maximum(positions, 0)))
        paired = inside[:, ::2] & inside[:, 1::2]
        our_rise, their_rise = ours[1::2] - ours[::2], theirs[:, 1::2] - theirs[:, ::2]
        paired &= ~np.isnan(our_rise) & ~np.isnan(their_rise)
        pairs = np.maximum(paired.sum(1), paired.shape[1] / 4)
        concordance = np.abs(np.where(paired, np.sign(our_rise) * np.sign(their_rise), 0).sum(1)) / pairs
        equal = inside & (np.abs(theirs - ours) <= self.tolerance.atol + self.tolerance.rtol * np.abs(ours))
        paired &= np.isfinite(our_rise) & np.isfinite(their_rise)
        a, b = np.where(paired, our_rise, 0), np.where(paired, their_rise, 0)
        cosine = np.abs((a * b).sum(1)) / np.sqrt((a * a).sum(1) * (b * b).sum(1))
        agreement = equal[:, ::2].sum(1) / np.maximum(inside[:, ::2].sum(1), paired.shape[1] / 4)
        return concordance + 0.5 * agreement + 0.2 * np.where(cosine <= 1.001, cosine, 0)
