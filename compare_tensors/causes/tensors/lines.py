"""Fitting candidate = scale * reference + offset by least squares: overall, or for each channel or row."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from compare_tensors.causes.fits import dot
from compare_tensors.causes.tensors.case import LARGE, Case
from compare_tensors.causes.tensors.constants import familiar_scale, simplest, simplest_scale
from compare_tensors.causes.tensors.sample import FEW, real
from compare_tensors.causes.tensors.views import replaced
from compare_tensors.core.blocks import boxes, map_boxes
from compare_tensors.core.dtypes import float_limits, kind_of
from compare_tensors.core.tensor import Box, Shape
from compare_tensors.noise.formats import BF16
from compare_tensors.noise.masks import MASKED
from compare_tensors.results.tensor_findings import LineForm

_MOST_GROUPS = 1 << 20
_FORMS: tuple[LineForm, ...] = ("scale", "offset", "both")
_ENOUGH = 1 << 14  # values to settle a group's parameters; the verification sees them all


@dataclass(frozen=True)
class Line:
    """A fit for each group. The arrays broadcast against the sample, or the tensor."""

    varies: Shape  # the axes along which the parameters do
    form: LineForm
    scale: np.ndarray
    offset: np.ndarray
    residual: float = 0.0  # the weighted squared error that is left on the sample
    spread: float = 1.0  # the same, of the candidate around each group's mean

    @property
    def parameters(self) -> int:
        """How many of them change something."""
        return int(np.count_nonzero(self.changed)) * (2 if self.form == "both" else 1)

    @cached_property
    def changed(self) -> np.ndarray:
        gain, offset = np.abs(self.scale - 1), np.abs(self.offset)
        return (gain > 1e-4 + 0.02 * gain.max()) | (offset > 0.02 * offset.max())


def best_line(case: Case) -> Line | None:
    """The fit with the fewest parameters among those that are about as close as any, if it halves the error."""
    sample = case.sample
    if not sample.typical:
        return None
    terms = _terms(sample.reference, sample.candidate, sample.usable, sample.typical)
    groupings = _groupings(case.shape)
    sums: dict[Shape, np.ndarray] = {}
    for varies in sorted(groupings, key=len, reverse=True):
        wider = next((known for axes, known in reversed(sums.items()) if set(varies) < set(axes)), terms)
        sums[varies] = _summed(wider, varies)
    # Every grouping is fitted in one go, end to end.
    groups = np.array([sums[varies][0].size for varies in groupings])
    starts = groups.cumsum() - groups
    scales, offsets, residuals = _fitted(np.concatenate([sums[varies].reshape(6, -1) for varies in groupings], 1))
    residuals = np.maximum(np.add.reduceat(residuals, starts, 1), 0)
    before = dot(terms[0].ravel(), np.square(sample.error).ravel())

    # A background that most values share, as after a ReLU, constrains a fit no more than one value does.
    values = np.sort(sample.flat(sample.reference))
    count = np.count_nonzero(values != values[values.size // 2]) + 1
    parameters = np.outer([1, 1, 2], groups)
    # Parameters absorb some of any noise; and errors of a few units in the last place are no reason for more.
    left = np.where(3 * parameters <= count, residuals / (1 - parameters / count), np.nan)
    enough = 2 * np.fmin.reduce(left, None) + (_epsilon(case) / 4) ** 2 * sums[()][5].item()
    ranks = np.where(left <= enough, parameters + left / (2 * enough + 1e-300), np.inf)
    form, grouping = np.unravel_index(ranks.argmin(), ranks.shape)
    if not left[form, grouping] < 0.5 * before:
        return None
    varies, span = groupings[grouping], slice(starts[grouping], starts[grouping] + groups[grouping])
    w, _, y, _, _, yy = sums[varies]
    scale, offset = (fitted[form, span].reshape(w.shape) for fitted in (scales, offsets))
    line = Line(varies, _FORMS[form], scale, offset, residuals[form, grouping], yy.sum() - np.nansum(y * y / w))
    distinct = int(np.count_nonzero(values[1:] != values[:-1])) + 1
    if distinct < 4 * FEW and np.array_equal(BF16.nearest(sample.reference), BF16.nearest(sample.candidate)):
        return None  # the rounding of a few close values can lie on a line
    if not line.residual < 0.5 * line.spread:
        return None
    is_rough = line.residual > 0.03 * line.spread or line.residual > 0.25 * before
    if is_rough and varies and case.pair.reference.size > LARGE:
        return None  # at most a hint, which is not worth a pass over a large tensor
    return line if varies else _tidied(line, sums[()].ravel(), distinct, case)


def _epsilon(case: Case) -> float:
    """Of the coarser side, fp8 aside, and no less than float32 drifts."""
    dtypes = [side.dtype for side in (case.pair.reference, case.pair.candidate) if side.dtype.itemsize > 1]
    return max([4e-5] + [float_limits(dtype).epsilon for dtype in dtypes if kind_of(dtype) == "f"])


@lru_cache(maxsize=32)
def _groupings(shape: Shape) -> list[Shape]:
    """Overall, along each axis, for each row along the last axis or the channels, and for each item's channels."""
    long = tuple(axis for axis, length in enumerate(shape) if length > 1)
    found = [(), *((axis,) for axis in long), *(long[:count] for count in range(2, len(long)))]
    found += [tuple(axis for axis in long if axis != row) for row in long[:2]] + [long[:1] + long[-1:]]
    groups = {axes: math.prod(shape[axis] for axis in axes) for axes in found}
    return [axes for axes, count in groups.items() if not axes or count <= min(_MOST_GROUPS, math.prod(shape) // 4)]


def weights(x: np.ndarray, typical: float) -> np.ndarray:
    """Of errors at these values of the reference. Large values weigh less, as they do in the tolerance."""
    return typical / (np.abs(x) + typical)


def _terms(x: np.ndarray, y: np.ndarray, usable: np.ndarray, typical: float) -> np.ndarray:
    """What weighted least squares sums: 1, x, y, xx, xy and yy."""
    terms = np.empty((6, *x.shape))
    x, y = np.where(usable, x, 0), np.where(usable, y, 0)
    np.square(weights(x, typical) * usable, out=terms[0])
    for row, (earlier, factor) in enumerate(((0, x), (0, y), (1, x), (1, y), (2, y)), start=1):
        np.multiply(terms[earlier], factor, out=terms[row])
    return terms


def _summed(terms: np.ndarray, varies: Shape) -> np.ndarray:
    kept = [0, *(axis + 1 for axis in varies)]
    shape = [length if axis in kept else 1 for axis, length in enumerate(terms.shape)]
    return np.einsum(terms, range(terms.ndim), kept).reshape(shape)  # type: ignore[call-overload]


def _fitted(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scales, offsets and residuals, each with a first axis for the forms."""
    w, x, y, xx, xy, yy = sums
    w = np.where(w > 0, w, 1)
    spread, scales = xx - x * x / w, np.ones((len(_FORMS), *w.shape))
    np.divide(xy, xx, out=scales[0], where=xx > 0)
    np.divide(xy - x * y / w, spread, out=scales[2], where=spread > 1e-12 * xx)
    offsets = (y - scales * x) / w
    offsets[0] = 0
    return scales, offsets, yy - scales * (2 * xy - scales * xx) - offsets * offsets * w


def for_every_group(case: Case, line: Line) -> Line:
    """The same form, fitted also for the groups that the sample left out."""
    pair, sample, varies = case.pair, case.sample, line.varies
    sums = np.zeros((6, *(length if axis in varies else 1 for axis, length in enumerate(case.shape))))
    shape, blanks = case.shape, sample.blanked.any()
    for axis in (axis for axis in range(len(shape)) if axis not in varies):
        surplus = math.prod(shape) // sums[0].size // _ENOUGH
        if surplus > 1 and sample.novel.mean() > 0.2:
            shape = replaced(shape, axis, max(1, shape[axis] // surplus))

    def sums_in(box: Box) -> np.ndarray:
        with np.errstate(all="ignore"):
            x, y = real(pair.reference.read(box)), real(pair.candidate.read(box))
            usable = np.isfinite(x) & np.isfinite(y)
            if pair.mask is not None:
                usable &= pair.mask.read(box)
            if blanks:
                usable &= (x > MASKED) | (y > MASKED)
            return _summed(_terms(x, y, usable, sample.typical), varies)

    parts = boxes(shape, pair.reference.order, pair.candidate.order, budget=1 << 16)
    for box, part in zip(parts, map_boxes(sums_in, parts), strict=True):
        sums[(slice(None), *(span if axis in varies else slice(None) for axis, span in enumerate(box)))] += part
    scale, offset, _ = (fitted[_FORMS.index(line.form)] for fitted in _fitted(sums))
    return replace(line, scale=scale, offset=offset)


def _tidied(line: Line, sums: np.ndarray, distinct: int, case: Case) -> Line:
    """With familiar or short numbers, where the data cannot tell them from the fitted ones."""
    w, x, y, xx = sums[:4]
    scale, noise, rounding = line.scale.item(), 4 * math.sqrt(line.residual / distinct), 2e-7
    if case.is_double:  # the residual is then only the sums' own rounding
        noise, rounding = 0.0, 1e-13
    if line.form != "offset":
        slack = noise / np.sqrt(xx - x * x / w * (line.form == "both")) + rounding * abs(scale)
        familiar = familiar_scale(scale, slack, case.shape)
        scale = familiar[0] if familiar else simplest_scale(scale, min(slack, 2e-3 * abs(scale)))
    offset = 0.0 if line.form == "scale" else float((y - scale * x) / w)
    offset = simplest(offset, noise / math.sqrt(w) + rounding * abs(offset))
    return replace(line, scale=np.full_like(line.scale, scale), offset=np.full_like(line.offset, offset))
