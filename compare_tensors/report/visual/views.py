"""What is shown: the headline, which tensors deserve a picture, and the panels that each one gets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Pair
from compare_tensors.core.wording import bracketed, number
from compare_tensors.preview import Limits, Preview, preview, shades
from compare_tensors.preview.landmarks import Kind, Landmark
from compare_tensors.preview.layout import PlaneLayout
from compare_tensors.preview.planes import Grid, Plane
from compare_tensors.preview.shades import Scale
from compare_tensors.report.text import lines
from compare_tensors.results import Comparison, TensorResult
from compare_tensors.results.graph import Culprit

CLOSE_MATCHES = 5  # how many of the tensors that match are shown
CHANGED = "Its values have changed since they were compared; compare them again."


class NoPicture(Exception):
    """There are no values to show. The message says why, in a sentence."""


@dataclass(frozen=True)
class Subject:
    result: TensorResult
    culprit: Culprit | None = None  # whose replay this is


@dataclass(frozen=True)
class TensorView:
    roles: tuple[str, ...]  # of its panels: "reference", "candidate", "error"
    preview: Preview
    is_subtle: bool = False  # it is no match, although each value is within the tolerance


@dataclass(frozen=True)
class Panel:
    role: str
    title: str
    plane: Plane
    values: np.ndarray
    palette: str  # "value", or "error", which sets those within the tolerance apart
    shades: np.ndarray
    scale: Scale | None  # of the values, or of the errors outside the tolerance
    ends: tuple[str, str]  # what to write under the colour bar


def verdict_and_headline(comparison: Comparison) -> tuple[str, str]:
    """The terminal's first line, so that its verdict can be set in colour. A job that judges nothing has none."""
    first, word = lines(comparison)[0], comparison.verdict.upper()
    return (word, first.removeprefix(f"{word}: ")) if first.startswith(f"{word}: ") else ("", first)


def subjects(comparison: Comparison) -> list[Subject]:
    """The most telling first: culprits' replays, then the tensors, of which those that match come last."""
    culprits = comparison.graph.culprits if comparison.graph else ()
    replays = [Subject(culprit.replay, culprit) for culprit in culprits if culprit.replay]
    replays.sort(key=lambda subject: subject.result.ok)  # a fault within the tolerance makes a faint picture
    tensors = _unmatched(comparison) + _farthest_matches(comparison.tensors)
    found = [*replays, *map(Subject, tensors)]
    return sorted(found, key=lambda each: (each.result.ok and not each.culprit, each.result.reopen is None))


def _unmatched(comparison: Comparison) -> list[TensorResult]:
    """The first that differs, outputs that differ, the others from the worst, then the incomplete ones."""
    outputs = set(comparison.graph.outputs if comparison.graph else ())

    def importance(result: TensorResult) -> tuple[bool, float]:
        return result.name not in outputs, -result.severity

    differing = [result for result in comparison.tensors if result.verdict == "differ"]
    incomplete = [result for result in comparison.tensors if result.verdict == "incomplete"]
    return differing[:1] + sorted(differing[1:], key=importance) + sorted(incomplete, key=importance)


def _farthest_matches(tensors: Sequence[TensorResult]) -> list[TensorResult]:
    worth_seeing = [each for each in tensors if each.ok and each.reopen and (len(tensors) == 1 or not each.identical)]
    return sorted(worth_seeing, key=lambda result: -result.severity)[:CLOSE_MATCHES]


def is_vector(result: TensorResult) -> bool:
    return all(PlaneLayout.of(shape).down is None for shape in (result.shape_reference, result.shape_candidate))


def views(result: TensorResult, limits: Limits) -> list[TensorView]:
    """One view of three linked panels or, when the shapes differ, a view of each side."""
    if result.reopen is None:
        raise NoPicture("Its values were not kept.")
    try:
        pair = result.reopen()
        sides = {"reference": pair.reference, "candidate": pair.candidate}
        if not (pair.reference.size or pair.candidate.size):
            raise NoPicture("The tensors are empty.")
        if (pair.reference.shape, pair.candidate.shape) != (result.shape_reference, result.shape_candidate):
            raise NoPicture(CHANGED)
        if stats := result.stats:
            largest = stats.max_abs_index if stats.max_abs else None
            worst = next((each.index for each in stats.worst if each.error < np.inf), largest)
            found = preview(pair, result.tolerance, limits, worst, largest)
            if found.summary.histogram.mismatched != stats.mismatched:
                raise NoPicture(CHANGED)
            return [TensorView((*sides, "error"), found, is_subtle=not (result.ok or stats.mismatched))]
        half = replace(limits, cells=limits.cells // 2)
        alone = {role: Pair(side, side) for role, side in sides.items() if side.size}
        return [TensorView((role,), preview(each, result.tolerance, half)) for role, each in alone.items()]
    except ReadError as error:
        raise NoPicture(f"Its values could not be read again: {error}") from error


def panels(view: TensorView, plane: Plane) -> list[Panel]:
    # A close-up shares the colours of its plane, whose cells alone would be no fair sample of the values.
    held = (*view.preview.planes, *view.preview.close_ups.values())
    scales = shades.value_scales(*(each for each in held if each.number == plane.number))
    found = []
    for role, values, scale in zip(view.roles, (plane.reference, plane.candidate), scales, strict=False):
        title = role.title()
        if kind_of(values.dtype) == "c":
            title += ", magnitude"
        if scales[0] != scales[1]:
            title += ", on its own scale"
        painted = shades.value_shades(values, plane.masked, scale)
        found.append(Panel(role, title, plane, values, "value", painted, scale, _ends(scale)))
    if "error" in view.roles:
        found.append(_error_panel(view, plane))
    return found


def _error_panel(view: TensorView, plane: Plane) -> Panel:
    errors, scale = plane.errors, view.preview.error_scale
    if view.is_subtle and scale.passing:  # in the faint grey of passing errors, it would look like a match
        linear = Scale(0.0, scale.passing)
        painted = shades.value_shades(errors, plane.masked, linear)
        title = "Absolute error, no single value outside"
        return Panel("error", title, plane, errors, "value", painted, linear, _ends(linear))
    ends = _ends(scale.failing) if scale.failing else ("", number(scale.passing) if scale.passing else "")
    painted = shades.error_shades(plane, scale)
    return Panel("error", "Absolute error", plane, errors, "error", painted, scale.failing, ends)


def _ends(scale: Scale) -> tuple[str, str]:
    """In as many digits as tell the two apart."""
    digits = next((n for n in range(3, 10) if number(scale.low, n) != number(scale.high, n)), 3)
    low, high = number(scale.low, digits), number(scale.high, digits)
    return f"≤ {low}" if scale.clipped_low else low, f"≥ {high}" if scale.clipped_high else high


def stored_text(value: np.generic) -> str:
    """A stored value, in as few digits as tell it from its neighbours."""
    return str(value).lower().replace("nan", "NaN").strip("()")


def landmark_name(landmark: Landmark) -> str:
    if landmark.kind is Kind.STRAY:
        return "NaN" if "NaN" in stored_text(landmark.reference) + stored_text(landmark.candidate) else "infinity"
    return {Kind.WORST: "worst", Kind.LARGEST: "largest error", Kind.SHARED: "shared NaN"}[landmark.kind]


def downsampling(grid: Grid, alone: bool) -> str:
    """What a cell stands for, if for more than one value."""
    if grid.exact:
        return ""
    block = " \N{MULTIPLICATION SIGN} ".join(f"{axis.step:,}" for axis in (grid.rows, grid.columns) if axis.stop > 1)
    return f"Downsampled: each cell shows {'one' if alone else 'the worst'} of {block} values."


def described(result: TensorResult) -> str:
    """float32 [1, 3, 8, 8], with each side's where they differ."""
    sides = ((result.dtype_reference, result.shape_reference), (result.dtype_candidate, result.shape_candidate))
    return " against ".join(dict.fromkeys(f"{dtype} {bracketed(shape)}" for dtype, shape in sides))
