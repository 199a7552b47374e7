"""`translate`: one framework's call in another's words, checked on probes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import DTypeLike

from ..engine import apply
from ..errors import ResizeError
from ..frameworks import find_framework
from ..frameworks.onnx import GRID
from ..geometry import f32
from ..plan import AxisPlan, Plan, Shape
from .catalogue import CUBIC_AS, CallRequest, CandidateCall, candidates, rearranging_view
from .layouts import AxisView, find_layout
from .naming import noise_probe
from .records import Translation
from .sampling import effect_of, moved_axes
from .tolerances import BYTE_MAX, FLOAT32_EPSILON, relative_tolerance
from .verification import largest_error
from .wording import notes
from .wording.differences import difference

_LARGEST_PROBE = 2**28
_AMPLE_PROBE = 2**18
_SMALL_PROBE, _SMALL_PROBE_COUNT = 2**12, 3
"""So few values may agree by chance, and several probes are used."""
_REPLAYED = 8
_TWO_FLOAT32_STEPS = 2**-22
_OTHER_KERNEL_PENALTY = 3
"""Where no call is right, one with the same kernel is of more use than a blur that is closer on average."""


def translate(
    framework: str, input_shape: Sequence[int], to: str, *, dtype: DTypeLike = "float32", **kwargs: object
) -> Translation:
    """The call of `to` that gives the same values on inputs of this shape and type; failing that, the closest."""
    source, target = find_framework(framework), find_framework(to)
    plan = source.plan(input_shape, dtype, kwargs)
    shape, kind = plan.input_shape, np.dtype(dtype)
    _require_probes(plan)
    options = list(_options(target.name, plan, kind))
    if not options:
        moved = sorted(along.axis for along in moved_axes(plan))
        raise ResizeError(
            f"{target.name} has no call that resizes axes {moved} of {kind} {list(shape)} to"
            f" {list(plan.output_shape)}; it takes {target.layout}."
        )
    source_call = CandidateCall(source.name, kwargs, AxisView.as_given(len(shape)), plan, kind)
    result = plan.dtype or kind
    tolerance = relative_tolerance(result) * (BYTE_MAX if kind.kind in "iu" else 1)
    error, best = _closest(source_call, options, tolerance)
    levels = max(best.levels_allowed, source_call.levels_allowed)
    exact = error <= (tolerance or levels)
    said = []
    if best.view.moves:
        said.append(notes.other_layout(target.name, target.layout, best.view.shape(plan.output_shape)))
    if levels and exact:
        said.append(notes.SAME_TO_ONE_LEVEL)
    if (best.plan.dtype or kind) != result:
        said.append(notes.other_type(target.name, best.plan.dtype or kind, source.name, result))
    return Translation(
        exact=exact,
        framework=target.name,
        kwargs=best.kwargs,
        code=best.code(),
        input_shape=best.view.shape(shape),
        source_code=source_call.code(),
        max_abs=error,
        reason="" if exact else difference(source.name, plan, target.name, best.plan, result),
        notes=tuple(said),
    )


def _require_probes(plan: Plan) -> None:
    shapes = plan.input_shape, plan.output_shape
    resize = f"{list(shapes[0])} to {list(shapes[1])}"
    if any(0 in shape for shape in shapes):
        raise ResizeError(f"{resize} has no values to check a translation on.")
    if max(math.prod(shape[axis] for axis in plan.by_axis) for shape in shapes) > _LARGEST_PROBE:
        raise ResizeError(
            f"A translation is checked on probes of up to {_LARGEST_PROBE:,} values a channel, and {resize} has more."
        )


def _closest(source: CandidateCall, options: list[CandidateCall], tolerance: float) -> tuple[float, CandidateCall]:
    """The first likely option that is within the tolerance on the probes, or else the best of them, with its error."""
    shape = _probe_shape([source.plan, *(candidate.plan for candidate in options)])
    count = 1 if math.prod(shape) > _SMALL_PROBE else _SMALL_PROBE_COUNT
    probes = [noise_probe(shape, source.dtype, seed) for seed in range(count)]
    wanted = [_run(source, probe) for probe in probes]
    tried = []
    for candidate in _likeliest(options, source.plan):
        error = max(largest_error(_run(candidate, x), y)[0] for x, y in zip(probes, wanted, strict=True))
        tried.append((error, candidate))
        if error <= tolerance:
            break
    return min(tried, key=lambda entry: entry[0])


def _probe_shape(plans: list[Plan]) -> Shape:
    """Batch items and channels are all resized alike, so a large probe needs few of them."""
    shape, resized = list(plans[0].input_shape), {along.axis for plan in plans for along in plan.axes}
    if any(plan.premultiplies_alpha for plan in plans):
        return tuple(shape)
    room = _AMPLE_PROBE // math.prod(max(shape[axis], plans[0].output_shape[axis]) for axis in resized)
    for axis in sorted(set(range(len(shape))) - resized, reverse=True):
        shape[axis] = min(shape[axis], max(room, 1))
        room //= shape[axis]
    return tuple(shape)


def _run(call: CandidateCall, probe: np.ndarray) -> np.ndarray:
    """As planned for the whole shape, since some frameworks choose their arithmetic by the channel count."""
    if probe.shape == call.plan.input_shape:
        return call.replay(probe)
    return apply(replace(call.plan, input_shape=probe.shape), probe)


def _requests(plan: Plan, moved: tuple[AxisPlan, ...]) -> Iterator[CallRequest]:
    """By sizes, then by the source's scales, then by scales a hair off, which tip nearest's ties."""
    cubic_as = tuple(dict.fromkeys([*(float(f"{a.convention.cubic_a:.7g}") for a in moved), *CUBIC_AS[:2]]))
    yield CallRequest(plan.input_shape, plan.output_shape, {}, cubic_as)
    steps = {along.axis: along.geometry.step for along in moved if along.geometry.step > 0}
    if steps:
        simple = {axis: float(f"{1 / step:.6g}") for axis, step in steps.items()}
        scales = {
            a: simple[a] if abs(simple[a] * step - 1) < FLOAT32_EPSILON else 1 / step for a, step in steps.items()
        }
        yield CallRequest(plan.input_shape, plan.output_shape, scales, cubic_as)
        if moved[0].convention.kernel == "nearest":
            for nudge in (1 + _TWO_FLOAT32_STEPS, 1 - _TWO_FLOAT32_STEPS):
                nudged = {axis: f32(scale * nudge) for axis, scale in scales.items()}
                yield CallRequest(plan.input_shape, plan.output_shape, nudged, kernel="nearest")


def _options(to: str, plan: Plan, dtype: np.dtype) -> Iterator[CandidateCall]:
    shape = plan.input_shape
    moved = moved_axes(plan)
    layout = find_layout(shape, plan.output_shape)
    spatial = tuple(sorted({*layout.spatial, *(along.axis for along in moved)}))
    for view in filter(None, (AxisView.as_given(len(shape)), rearranging_view(to, shape, spatial))):
        for request in _requests(plan, moved):
            yield from candidates(to, request, dtype, view)
    if to in ("onnx", "onnxruntime") and any(along.convention.coordinates == "tf_crop_and_resize" for along in moved):
        yield from _crops(to, plan, dtype)


def _crops(to: str, plan: Plan, dtype: np.dtype) -> Iterator[CandidateCall]:
    """A roi carries over only between the two ONNX rows."""
    rank = len(plan.input_shape)
    rois = {along.axis: along.geometry.roi for along in plan.axes}
    crop = {
        GRID: "tf_crop_and_resize",
        "roi": [rois.get(axis, (0.0, 1.0))[end] for end in (0, 1) for axis in range(rank)],
        "extrapolation_value": plan.fill,
    }
    request = CallRequest(plan.input_shape, plan.output_shape, {}, (plan.axes[0].convention.cubic_a,))
    for candidate in candidates(to, request, dtype, AxisView.as_given(rank)):
        if candidate.kwargs.get(GRID) == "half_pixel":
            kwargs = candidate.kwargs | crop
            yield CandidateCall(
                to, kwargs, candidate.view, find_framework(to).plan(plan.input_shape, dtype, kwargs), dtype
            )


def _likeliest(options: list[CandidateCall], plan: Plan) -> Iterator[CandidateCall]:
    """Those whose weights agree with the plan's, the usual first; if there are none, the closest."""
    effect = effect_of(plan)
    kernels = {along.convention.kernel for along in plan.axes}

    def has_other_kernel(candidate: CandidateCall) -> bool:
        if not candidate.plan.axes:  # A copy has no kernel but the one that its arguments name.
            return not any(kernel in str(candidate.kwargs).lower() for kernel in kernels)
        return {along.convention.kernel for along in candidate.plan.axes} != kernels

    def distance(candidate: CandidateCall) -> float:
        pairs = zip(effect, effect_of(candidate.plan), strict=True)
        apart = sum(float(np.linalg.norm(a - b)) / math.sqrt(len(a)) for a, b in pairs)
        return round(apart * (_OTHER_KERNEL_PENALTY if has_other_kernel(candidate) else 1), 3)

    options = sorted(options, key=lambda c: (has_other_kernel(c), c.plan.summation != plan.summation, c.is_quirk))
    agreeing = (candidate for candidate in options if distance(candidate) == 0)
    yield next(agreeing, None) or min(options, key=distance)
    yield from islice(agreeing, _REPLAYED - 1)
