"""Which tensors deserve a picture, and the panels that each one gets."""

from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Pair
from compare_tensors.core.wording import bracketed, number
from compare_tensors.preview import Limits, Preview, preview, shades
from compare_tensors.preview.layout import Layout
from compare_tensors.preview.planes import Grid, Plane
from compare_tensors.preview.shades import Scale
from compare_tensors.results import Comparison, TensorResult

CLOSE_MATCHES = 5  # how many tensors are shown of a set in which none differs
CHANGED = "Its values have changed since they were compared; compare them again."


class NoPicture(Exception):
    """There are no values to show. The message says why, in a sentence."""


@dataclass(frozen=True)
class Subject:
    result: TensorResult
    replay_of: int | None = None  # the position of the culprit whose replay this is


@dataclass(frozen=True)
class View:
    roles: tuple[str, ...]  # of its panels: "reference", "candidate", "error"
    preview: Preview


@dataclass(frozen=True)
class Panel:
    role: str
    title: str
    shades: np.ndarray
    scale: Scale | None  # of the values, or of the errors outside the tolerance
    ends: tuple[str, str]  # what to write under the colour bar


def subjects(comparison: Comparison) -> list[Subject]:
    """The most telling first: culprits' replays, the first that differs, outputs, then the rest from the worst."""
    graph = comparison.graph
    replays = [Subject(one.replay, at) for at, one in enumerate(graph.culprits if graph else ()) if one.replay]
    replays.sort(key=lambda subject: subject.result.ok)  # a fault within the tolerance makes a faint picture
    outputs = set(graph.outputs if graph else ())
    differing = [result for result in comparison.tensors if not result.ok]
    differing[1:] = sorted(differing[1:], key=lambda result: (result.name not in outputs, -result.severity))
    matching = [result for result in comparison.tensors if result.ok and result.reopen]
    if len(comparison.tensors) > 1:
        matching = [] if differing else [result for result in matching if not result.identical]
    matching.sort(key=lambda result: -result.severity)
    found = replays + [Subject(result) for result in differing + matching[:CLOSE_MATCHES]]
    return sorted(found, key=lambda subject: subject.result.reopen is None)


def is_vector(result: TensorResult) -> bool:
    return all(Layout.of(shape).down is None for shape in (result.shape_reference, result.shape_candidate))


def views(result: TensorResult, limits: Limits) -> list[View]:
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
            worst = stats.worst[0].index if stats.worst else stats.max_abs_index
            found = preview(pair, result.tolerance, limits, worst)
            if found.survey.histogram.mismatched != stats.mismatched:
                raise NoPicture(CHANGED)
            return [View((*sides, "error"), found)]
        half = replace(limits, cells=limits.cells // 2)
        alone = {role: Pair(side, side) for role, side in sides.items() if side.size}
        return [View((role,), preview(each, result.tolerance, half)) for role, each in alone.items()]
    except ReadError as error:
        raise NoPicture(f"Its values could not be read again: {error}") from error


def panels(view: View, plane: Plane) -> list[Panel]:
    # A close-up shares the colours of its plane, whose cells alone would be no fair sample of the values.
    cut = (view.preview.planes[0], view.preview.close_up) if view.preview.close_up else ()
    scales = shades.value_scales(*(cut if any(plane is each for each in cut) else (plane,)))
    found = []
    for role, values, scale in zip(view.roles, (plane.reference, plane.candidate), scales, strict=False):
        remarks = ", magnitude" * (kind_of(values.dtype) == "c") + ", on its own scale" * (scales[0] != scales[1])
        painted = shades.value_shades(values, plane.masked, scale)
        found.append(Panel(role, role.title() + remarks, painted, scale, _ends(scale)))
    if "error" in view.roles:
        errors = view.preview.error_scale
        ends = _ends(errors.failing) if errors.failing else ("", number(errors.passing) if errors.passing else "")
        found.append(Panel("error", "Absolute error", shades.error_shades(plane, errors), errors.failing, ends))
    return found


def _ends(scale: Scale) -> tuple[str, str]:
    digits = next((n for n in range(3, 10) if number(scale.low, n) != number(scale.high, n)), 3)
    return "≤ " * scale.clipped_low + number(scale.low, digits), "≥ " * scale.clipped_high + number(scale.high, digits)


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


def spelled(value: np.generic) -> str:
    """A stored value, in as few digits as tell it from its neighbours."""
    kind = kind_of(value.dtype)
    if kind in "iu":
        return str(int(value))
    return str(value).lower().replace("nan", "NaN").strip("()")
