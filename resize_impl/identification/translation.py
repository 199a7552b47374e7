"""`translate`: one framework's call in another's words, checked on probes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..engine import apply
from ..errors import ResizeError
from ..frameworks import find_framework
from ..geometry import f32
from ..plan import AxisPlan, Plan
from ..taps import plan_taps
from .catalogue import CUBIC_AS, Candidate, Request, candidates, rearranging_view
from .evidence import largest_error, relative_tolerance
from .layouts import Shape, View, find_layout
from .naming import noise_probe
from .records import Translation
from .screen import effect_of, moves
from .search import levels_allowed
from .wording import BY_CELLS, describe, kernel_text, leading_axis, line_of, line_text, widens

_LARGEST_PROBE = 2**28
_AMPLE_PROBE = 2**18
_REPLAYED = 8


def translate(
    framework: str, input_shape: Sequence[int], to: str, *, dtype: DTypeLike = "float32", **kwargs: Any
) -> Translation:
    """The call of `to` that gives the same values on inputs of this shape and type; failing that, the closest."""
    source, target = find_framework(framework), find_framework(to)
    plan = source.plan(input_shape, dtype, kwargs)
    shape, kind = plan.input_shape, np.dtype(dtype)
    if 0 in (*shape, *plan.output_shape):
        raise ResizeError(f"{list(shape)} to {list(plan.output_shape)} has no values to check a translation on.")
    resized = {along.axis for along in plan.axes}
    if max(math.prod(side[axis] for axis in resized) for side in (shape, plan.output_shape)) > _LARGEST_PROBE:
        raise ResizeError(
            f"A translation is checked on probes of up to {_LARGEST_PROBE:,} values a channel, and {list(shape)} to"
            f" {list(plan.output_shape)} has more."
        )
    options = list(_options(target.name, plan, kind))
    if not options:
        moved = sorted(along.axis for along in plan.axes if moves(along))
        raise ResizeError(
            f"{target.name} has no call that resizes axes {moved} of {kind} {list(shape)} to"
            f" {list(plan.output_shape)}; it takes {target.layout}."
        )
    source_call = Candidate(source.name, kwargs, View.as_given(len(shape)), plan, kind)
    probe_shape, result = _probe_shape([plan, *(candidate.plan for candidate in options)]), plan.dtype or kind
    probes = [noise_probe(probe_shape, kind, seed) for seed in range(1 if math.prod(probe_shape) > 2**12 else 3)]
    wanted = [_run(source_call, probe) for probe in probes]
    tolerance = relative_tolerance(result) * (255 if kind.kind in "iu" else 1)
    tried: list[tuple[float, Candidate]] = []
    for candidate in _likeliest(options, plan):
        errors = (largest_error(_run(candidate, x), y)[0] for x, y in zip(probes, wanted, strict=True))
        tried.append((max(errors), candidate))
        if tried[-1][0] <= tolerance:
            break
    error, best = min(tried, key=lambda entry: entry[0])
    levels = max(levels_allowed(best, kind), levels_allowed(source_call, kind))
    exact = error <= (tolerance or levels)
    notes = []
    if best.view.moves:
        notes.append(
            f"{target.name} takes {target.layout}, so the result is {list(best.view.shape(plan.output_shape))}."
        )
    if levels and exact:
        notes.append("The same to within one level: OpenCV's 8-bit arithmetic varies with its build.")
    if (best.plan.dtype or kind) != result:
        notes.append(f"{target.name} returns {best.plan.dtype or kind}, {source.name} {result}.")
    reason = "" if exact else _reason(source.name, plan, target.name, best.plan, result)
    code, seen_shape = best.code(), best.view.shape(shape)
    return Translation(
        exact, target.name, best.kwargs, code, seen_shape, source_call.code(), error, reason, tuple(notes)
    )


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


def _run(call: Candidate, probe: np.ndarray) -> np.ndarray:
    """As planned for the whole shape, since some frameworks choose their arithmetic by the channel count."""
    if probe.shape == call.plan.input_shape:
        return call.replay(probe)
    return apply(replace(call.plan, input_shape=probe.shape), probe)


def _requests(plan: Plan, moved: list[AxisPlan]) -> Iterator[Request]:
    """By sizes, then by the source's scales, then by scales a hair off, which tip nearest's ties."""
    cubic_as = tuple(dict.fromkeys([*(float(f"{a.convention.cubic_a:.7g}") for a in moved), *CUBIC_AS[:2]]))
    yield Request(plan.input_shape, plan.output_shape, {}, cubic_as)
    steps = {along.axis: along.geometry.step for along in moved if along.geometry.step > 0}
    if steps:
        simple = {axis: float(f"{1 / step:.6g}") for axis, step in steps.items()}
        scales = {a: simple[a] if abs(simple[a] * step - 1) < 1e-7 else 1 / step for a, step in steps.items()}
        yield Request(plan.input_shape, plan.output_shape, scales, cubic_as)
        if moved[0].convention.kernel == "nearest":
            for nudge in (1 + 2**-22, 1 - 2**-22):
                nudged = {axis: f32(scale * nudge) for axis, scale in scales.items()}
                yield Request(plan.input_shape, plan.output_shape, nudged, kernel="nearest")


def _options(to: str, plan: Plan, dtype: np.dtype) -> Iterator[Candidate]:
    shape = plan.input_shape
    moved = [along for along in plan.axes if moves(along)]
    layout = find_layout(shape, plan.output_shape)
    spatial = tuple(sorted({*layout.spatial, *(along.axis for along in moved)}))
    for view in filter(None, (View.as_given(len(shape)), rearranging_view(to, shape, spatial))):
        for request in _requests(plan, moved):
            yield from candidates(to, request, dtype, view)
    if to.startswith("onnx") and any(along.convention.coordinates == "tf_crop_and_resize" for along in moved):
        yield from _crops(to, plan, dtype)


def _crops(to: str, plan: Plan, dtype: np.dtype) -> Iterator[Candidate]:
    """A roi carries over only between the two ONNX rows."""
    rank = len(plan.input_shape)
    rois = {along.axis: along.geometry.roi for along in plan.axes}
    crop = {
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "roi": [rois.get(axis, (0.0, 1.0))[end] for end in (0, 1) for axis in range(rank)],
        "extrapolation_value": plan.fill,
    }
    request = Request(plan.input_shape, plan.output_shape, {}, (plan.axes[0].convention.cubic_a,))
    for candidate in candidates(to, request, dtype, View.as_given(rank)):
        if candidate.kwargs.get("coordinate_transformation_mode") == "half_pixel":
            kwargs = candidate.kwargs | crop
            yield Candidate(to, kwargs, candidate.view, find_framework(to).plan(plan.input_shape, dtype, kwargs), dtype)


def _likeliest(options: list[Candidate], plan: Plan) -> Iterator[Candidate]:
    """Those whose weights agree with the plan's, the usual first; if there are none, the closest."""
    effect = effect_of(plan)
    kernels = {along.convention.kernel for along in plan.axes}

    def has_other_kernel(candidate: Candidate) -> bool:
        if not candidate.plan.axes:
            return not any(kernel in str(candidate.kwargs).lower() for kernel in kernels)
        return {along.convention.kernel for along in candidate.plan.axes} != kernels

    def distance(candidate: Candidate) -> float:
        pairs = zip(effect, effect_of(candidate.plan), strict=True)
        apart = sum(float(np.linalg.norm(a - b)) / math.sqrt(len(a)) for a, b in pairs)
        # Where no call is right, one with the same kernel is of more use than a blur that is closer on average.
        return round(apart * (3 if has_other_kernel(candidate) else 1), 3)

    options = sorted(options, key=lambda c: (has_other_kernel(c), c.plan.summation != plan.summation, c.is_quirk))
    agreeing = (candidate for candidate in options if distance(candidate) == 0)
    yield next(agreeing, None) or min(options, key=distance)
    yield from islice(agreeing, _REPLAYED - 1)


def _reason(source: str, plan: Plan, target: str, closest: Plan, dtype: np.dtype) -> str:
    ours, theirs = leading_axis(plan), leading_axis(closest)
    effects = list(zip(effect_of(plan), effect_of(closest), strict=True))
    apart = [float(np.abs(a - b).max()) for a, b in effects]
    resampled = {along.axis for along in (*plan.axes, *closest.axes)}
    axis = max(range(len(apart)), key=lambda axis: (apart[axis] > 1e-3, axis in resampled, axis))
    if max(apart) <= 1e-3 and (dtype.kind in "iu" or plan.dtype != closest.dtype):
        return f"the weights agree, but {source} and {target} round the sums to integers differently"
    if ours and theirs and kernel_text(ours.convention) != kernel_text(theirs.convention):
        return f"{source} uses {describe(plan)}; the closest in {target} is {describe(closest)}"
    if widens(plan) != widens(closest):
        return f"{source if widens(plan) else target} antialiases, and {target if widens(plan) else source} does not"
    ours, theirs = (next((along for along in each.axes if along.axis == axis), None) for each in (plan, closest))
    imprecise = (
        f"the convention is the same, but {source} and {target} compute coordinates or weights at other precisions"
    )
    if ours is None or theirs is None:
        if apart[axis] <= 1e-3:
            return imprecise
        copier, other = (source, target) if ours is None else (target, source)
        return f"{copier} copies axis {axis}, whose length does not change, while {other} resamples it"
    if ours.convention.kernel == "nearest":
        a, b = plan_taps(ours).first, plan_taps(theirs).first
        differing = np.flatnonzero(a != b)
        if (
            differing.size
            and np.abs(2 * (source_at := ours.coordinates()[differing]) - np.rint(2 * source_at)).max() < 1e-3
        ):
            count = f"{len(differing)} of {len(a)} outputs of axis {axis}"
            return f"ties in nearest fall differently: {count} take a neighbour"
    lines = line_of(ours), line_of(theirs)
    has_lines = ours.convention.kernel not in BY_CELLS
    if has_lines and np.abs(ours.coordinates() - theirs.coordinates()).max() > 1e-3:
        return f"on axis {axis}, {source} samples at {line_text(*lines[0])} and {target} at {line_text(*lines[1])}"
    if ours.convention.border != theirs.convention.border and max(apart) > 1e-3:
        edges = {"clamp": "repeats the edge pixels", "renormalise": "drops the taps outside and rescales the rest"}
        return f"{source} {edges[ours.convention.border]}, while {target} {edges[theirs.convention.border]}"
    if max(apart) > 1e-2:
        return f"{source} uses {describe(plan)}; the closest in {target} is {describe(closest)}"
    return imprecise
