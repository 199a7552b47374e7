"""The cause `resized`. Resizing loads a compiler, so a cheap test of likeness comes first."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from compare_tensors.causes.fits import correlation
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Proposal
from compare_tensors.causes.tensors.channels import arrangements
from compare_tensors.causes.tensors.sample import COLOURS, ROLES, real
from compare_tensors.core.grid import choose_grid
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.core.tensor import ArrayTensor, Box, Shape, whole
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.results.tensor_findings import Resized, Role, opposite

if TYPE_CHECKING:
    from resize_impl.identification.records import Match

_THOROUGH = 1 << 22  # values up to which a fractional scale is searched for; a search that fails is slow
_TAIL = 0.01  # of the values, at each end
_NO_MISFIT = 1e-9  # what float32 leaves; among resizes that are all so close, the commonest is named
_GRIDS = (
    lambda i, n, m: (i + 0.5) * m / n,
    lambda i, n, m: i * m / n + 0.49,
    lambda i, n, m: i * (m - 1) / max(n - 1, 1) + 0.5,
)
# With another cause on top, nothing can be identified outright; these are tried, in ONNX's words.
_COMMON: tuple[dict[str, object], ...] = (
    {"mode": "linear", "coordinate_transformation_mode": "half_pixel"},
    {"mode": "linear", "coordinate_transformation_mode": "half_pixel", "antialias": 1, "exclude_outside": 1},
    {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    {"mode": "linear", "coordinate_transformation_mode": "asymmetric"},
    {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    {"mode": "nearest", "coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"},
    {"mode": "cubic", "coordinate_transformation_mode": "half_pixel"},
    {"mode": "cubic", "coordinate_transformation_mode": "align_corners"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1},  # Pillow's
)


def resized(case: Case) -> Iterator[Proposal]:
    """Of the candidate as it is; then with its channels moved or reversed, if that makes the sides more alike."""
    reference, candidate = case.pair.reference, case.pair.candidate
    if case.is_complex or not (isinstance(reference, ArrayTensor) and isinstance(candidate, ArrayTensor)):
        return
    if case.aligned:
        return
    if plain := _likeness(reference.values, candidate.values):
        yield from _resizes(case, reference.values, candidate.values)
    ways = arrangements(reference.shape, candidate.shape)
    likeness = {way: _likeness(reference.values, way.of(candidate.values)) for way in ways}
    if max(likeness.values(), default=0) > plain:
        way = max(likeness, key=likeness.__getitem__)
        first = way.steps(case, candidate.values)
        for step in _resizes(first[-1].result, reference.values, way.of(candidate.values)):
            yield replace(step, after=first)


def _resizes(case: Case, reference: np.ndarray, candidate: np.ndarray) -> Iterator[Proposal]:
    """The resize that is identified; failing that, the closest common one, for other causes to build on."""
    axes, large = _changed_axes(reference, candidate), max(candidate, reference, key=np.size)
    arrays: dict[Role, np.ndarray] = {"reference": _native(reference), "candidate": _native(candidate)}
    few = _few_planes(large.shape, axes)
    planes = {role: values[few] for role, values in arrays.items()}
    misfits = {
        (role, i): _misfit(_common(planes[opposite(role)], planes[role].shape, kwargs), planes[role], axes)
        for role in ROLES
        for i, kwargs in enumerate(_COMMON)
    }
    role, i = min(misfits, key=lambda key: max(misfits[key], _NO_MISFIT))
    x, y = (real(plane[np.ix_(*choose_grid(plane.shape))]) for plane in planes.values())
    if not abs(x.mean() - y.mean()) > max(x.std(), y.std()) + 0.5 * (arrays[role].dtype.kind in "iu"):
        reverse = min(misfit for (side, _), misfit in misfits.items() if side != role)
        is_either = reverse < 10 * misfits[role, i] or x.size + y.size < 1024
        for side in (role, opposite(role)) if is_either else (role,):
            yield from _identified(
                case, side, arrays[opposite(side)], arrays[side], side == role and large.size <= _THOROUGH
            )
    values = _common(arrays[opposite(role)], arrays[role].shape, _COMMON[i])
    yield from _of_bytes(case, role, values, whole(values.shape))
    yield _step(case, role, values, "onnx", {**_COMMON[i], "sizes": list(values.shape)})


def closest_resizes(
    case: Case, role: Role, axes: Shape, windows: list[tuple[Shape, Box]]
) -> Iterator[tuple[int, Proposal]]:
    """Among these shapes, each with a window, and the common resizes: the one whose window is most like this side."""
    if not windows:
        return
    source, wanted = (_native(case.tensor(side).array()) for side in (opposite(role), role))
    few = tuple(slice(None) if axis in axes else slice(1) for axis in range(source.ndim))

    def misfit(choice: tuple[int, dict[str, object]]) -> float:
        (shape, box), kwargs = windows[choice[0]], choice[1]
        plane = _common(source[few], tuple(n if axis in axes else 1 for axis, n in enumerate(shape)), kwargs)
        return max(_misfit(plane[box], wanted[few], axes), _NO_MISFIT)

    which, kwargs = min(itertools.product(range(len(windows)), _COMMON), key=misfit)
    shape, box = windows[which]
    values = _common(source, shape, kwargs)
    for step in _of_bytes(case, role, values, box):
        yield which, step
    yield which, _step(case, role, values, "onnx", {**kwargs, "sizes": list(shape)})


def _of_bytes(case: Case, role: Role, common: np.ndarray, box: Box) -> Iterator[Proposal]:
    """An image library's own resize of bytes, if one is more like this side than the common one in floats is."""
    import resize_impl

    source, wanted = case.tensor(opposite(role)).array(), case.tensor(role).array()
    if source.dtype != np.uint8 or source.shape[2:] not in ((), (COLOURS,)) or source.shape[2:] != common.shape[2:]:
        return
    size = common.shape[1::-1]
    calls: list[tuple[str, dict[str, object]]] = []
    calls += [("pillow", {"size": size, "resample": name}) for name in ("BILINEAR", "BICUBIC", "LANCZOS")]
    calls += [("opencv", {"dsize": size, "interpolation": name}) for name in ("INTER_LINEAR", "INTER_AREA")]
    results = [resize_impl.emulate(framework, source, **kwargs) for framework, kwargs in calls]
    misfits = [_misfit(values[box], wanted, (0, 1)) for values in results]
    best = int(np.argmin(misfits))
    if misfits[best] < _misfit(common[box], wanted, (0, 1)):
        yield _step(case, role, results[best], *calls[best])


def _misfit(x: np.ndarray, y: np.ndarray, axes: Shape) -> float:
    """One minus the correlation within each plane of `axes`; two if there is none."""
    points = np.ix_(*choose_grid(x.shape))
    a, b = real(x[points]), real(y[points])
    finite = np.isfinite(a) & np.isfinite(b)

    def standardised(values: np.ndarray) -> np.ndarray:
        values = np.where(finite, values, 0)
        low, high = np.quantile(values, (_TAIL, 1 - _TAIL))
        values = values.clip(2 * low - high, 2 * high - low) if high > low else values  # so that strays do not count
        deviation = values.std(axes, keepdims=True)
        return np.where(deviation > 0, (values - values.mean(axes, keepdims=True)) / deviation, 0).ravel()

    likeness = correlation(standardised(a), standardised(b))
    return 1 - likeness if math.isfinite(likeness) else 2.0


def _changed_axes(x: np.ndarray, y: np.ndarray) -> Shape:
    return tuple(axis for axis, (n, m) in enumerate(zip(x.shape, y.shape, strict=True)) if n != m)


def _likeness(x: np.ndarray, y: np.ndarray) -> float:
    """How far the values at corresponding places rise and fall together, on one of the common grids; 0 if by chance."""
    if x.ndim != y.ndim or not 1 <= len(axes := _changed_axes(x, y)) <= 3:
        return 0.0
    small, large = sorted((x, y), key=np.size)
    grid = choose_grid(small.shape, size=4096)
    ours = small[np.ix_(*grid)]
    # An average over k independent values keeps 1/sqrt(k) of its correlation with each.
    least = max(0.3 * math.sqrt(small.size / large.size), min(0.5, 3.5 / math.sqrt(ours.size)))
    for rule in _GRIDS:
        lengths = zip(grid, small.shape, large.shape, strict=True)
        places = (rule(i, n, m).astype(np.intp).clip(0, m - 1) for i, n, m in lengths)
        if (likeness := 1 - _misfit(ours, large[np.ix_(*places)], axes)) > least:
            return likeness
    return 0.0


def _native(values: np.ndarray) -> np.ndarray:
    known = values.dtype.isnative and values.dtype.isbuiltin == 1 and values.dtype.kind != "b"
    return values if known else values.astype(working_dtype(values.dtype))


def _few_planes(shape: Shape, axes: Shape) -> Box:
    """All planes are resized alike, so some 2**16 values of them show how."""
    kept, room = [slice(None)] * len(shape), 2**16 // math.prod(shape[axis] for axis in axes)
    for axis in (axis for axis in reversed(range(len(shape))) if axis not in axes):
        length = min(shape[axis], max(1, room))
        kept[axis], room = slice(0, length), room // length
    return tuple(kept)


def _common(x: np.ndarray, shape: Shape, kwargs: dict[str, object]) -> np.ndarray:
    import resize_impl

    return resize_impl.emulate("onnx", x.astype(working_dtype(x.dtype), copy=False), sizes=list(shape), **kwargs)


def _identified(case: Case, role: Role, x: np.ndarray, y: np.ndarray, thorough: bool) -> Iterator[Proposal]:
    """`role` is the side that was resized."""
    import resize_impl
    from resize_impl.identification.naming import name_resize
    from resize_impl.identification.pair import readings

    try:
        found = name_resize(readings(x, y), thorough=thorough)
    except resize_impl.ResizeError:
        return
    for match in (*found.matches, *(match for match in found.rearranged if match.view))[:1]:
        view = match.view
        values = resize_impl.emulate(match.framework, view.of(x) if view else x, **match.kwargs)
        yield _step(case, role, view.undone(values) if view else values, match.framework, match.kwargs, match)


def _step(
    case: Case, role: Role, values: np.ndarray, framework: str, kwargs: dict[str, object], match: "Match | None" = None
) -> Proposal:
    source = case.tensor(opposite(role))
    widened_to = str(values.dtype) if values.dtype != source.dtype else None
    is_loose = framework == "opencv" and source.dtype == np.uint8 and bool(match and match.max_abs)  # as its builds are
    finding = Resized(role, source.shape, values.shape, framework, kwargs, widened_to, match, is_loose)
    result = case.changed(opposite(role), ArrayTensor(values, source.origin))
    return Proposal(finding, replace(result, tolerance=Tolerance(1.0, 0.0)) if is_loose else result, bits=10)
