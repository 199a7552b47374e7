"""The cause `shifted`, where one side is a crop of the other: as it is, or once that has been resized."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Proposal
from compare_tensors.causes.tensors.channels import arrangements
from compare_tensors.causes.tensors.faulty import spatial_axes
from compare_tensors.causes.tensors.reorder import reversed_axis
from compare_tensors.causes.tensors.resized import closest_resizes
from compare_tensors.causes.tensors.sample import COLOURS, ROLES, real
from compare_tensors.causes.tensors.shift import overlapping
from compare_tensors.core.grid import choose_grid
from compare_tensors.core.tensor import ArrayTensor, Box, Shape
from compare_tensors.results.tensor_findings import Role, opposite

_LARGEST_PLANE = 1 << 24  # values, of which Fourier transforms are taken
_ALIKE = 0.98  # the correlation of a crop with its source, through rounding and a few stray values
_ALIKE_RESIZED = 0.5  # and with the nearest pixels of a source that was shrunk, which keep its grain
_SMALLEST_IMAGE = 16  # pixels a side
_MOST_ZOOM = 1.35  # by which classifiers resize beyond their crop: 256 for 224 is 1.14, and 40 for 32 is 1.25
_POINTS = 1024
_RESIZED_IN_FULL = 4  # the likeliest sizes; a pixel more or less changes the nearest pixels little
_CHOICE_BITS = 16  # what choosing a size and a place could buy by chance


class _Frame(NamedTuple):
    """The source is resized to `lengths`, and the crop starts at `starts`."""

    lengths: Shape
    starts: Shape


def cropped(case: Case) -> Iterator[Proposal]:
    for first, arrays in _arranged(case):
        yield from _crops(case, first, arrays)


def mirrored_and_cropped(case: Case) -> Iterator[Proposal]:
    """As training takes a photograph, and inference does when it is left with the transforms of training."""
    for first, arrays in _arranged(case):
        if (axes := _image_axes(arrays["reference"].shape, arrays["candidate"].shape)) is not None:
            width = axes[1]
            mirror = reversed_axis(first[-1].result if first else case, width)
            yield from _crops(case, (*first, mirror), {**arrays, "candidate": np.flip(arrays["candidate"], width)})


def _crops(case: Case, first: tuple[Proposal, ...], arrays: dict[Role, np.ndarray]) -> Iterator[Proposal]:
    """`arrays` are the two sides after the `first` steps."""
    for source in ROLES:
        large, small = arrays[source], arrays[opposite(source)]
        axes = tuple(axis for axis in range(large.ndim) if large.shape[axis] != small.shape[axis])
        is_within = all(n >= m for n, m in zip(large.shape, small.shape, strict=True))
        if is_within and 0 < len(axes) <= 2 and (starts := _found_in(large, small, axes)) is not None:
            yield replace(_crop(first[-1].result if first else case, source, axes, starts), after=first)


def resized_and_cropped(case: Case) -> Iterator[Proposal]:
    """As classifiers take a photograph: its shorter side or both are resized, and the centre is kept."""
    for first, arrays in _arranged(case):
        source = max(ROLES, key=lambda role: _is_photograph(arrays[role], arrays[opposite(role)]))
        whole, part = arrays[source], arrays[opposite(source)]
        if (axes := _image_axes(whole.shape, part.shape)) is None:
            continue
        frames = _likeliest_frames(_plane(whole, axes), _plane(part, axes))
        windows = [(_with(whole.shape, axes, frame.lengths), _box(part.shape, axes, frame.starts)) for frame in frames]
        for which, resize in closest_resizes(first[-1].result if first else case, opposite(source), axes, windows):
            if not resize.result.aligned:
                yield replace(_crop(resize.result, source, axes, frames[which].starts), after=(*first, resize))


def _is_photograph(image: np.ndarray, other: np.ndarray) -> tuple[bool, int]:
    """To rank the sides: a model's input is square, and most often the smaller."""
    axes = _image_axes(image.shape, other.shape) or ()
    return len({image.shape[axis] for axis in axes}) > 1, image.size


def _arranged(case: Case) -> Iterator[tuple[tuple[Proposal, ...], dict[Role, np.ndarray]]]:
    """The two arrays as they are, and after each way to move or reverse the candidate's channels."""
    reference, candidate = case.pair.reference, case.pair.candidate
    if (
        case.aligned
        or case.is_complex
        or not (isinstance(reference, ArrayTensor) and isinstance(candidate, ArrayTensor))
    ):
        return
    if reference.ndim == candidate.ndim:
        yield (), {"reference": reference.values, "candidate": candidate.values}
    for way in arrangements(reference.shape, candidate.shape):
        if reference.shape[way.axis] <= COLOURS + 1:
            yield (
                way.steps(case, candidate.values),
                {"reference": reference.values, "candidate": way.of(candidate.values)},
            )


def _crop(case: Case, source: Role, axes: Shape, starts: Shape) -> Proposal:
    sign = -1 if source == "reference" else 1
    offsets = _with((0,) * len(case.shape), axes, tuple(sign * start for start in starts))
    return overlapping(case, offsets, _CHOICE_BITS)


def _with(shape: Shape, axes: Shape, lengths: Shape) -> Shape:
    changed = dict(zip(axes, lengths, strict=True))
    return tuple(changed.get(axis, length) for axis, length in enumerate(shape))


def _box(shape: Shape, axes: Shape, starts: Shape) -> Box:
    corner = _with((0,) * len(shape), axes, starts)
    return tuple(slice(start, start + length) for start, length in zip(corner, shape, strict=True))


def _image_axes(shape: Shape, other: Shape) -> Shape | None:
    """Height and width, if nothing else differs between the two shapes."""
    changed = {axis for axis in range(len(shape)) if shape[axis] != other[axis]}
    axes = tuple(sorted(changed)) if len(changed) == 2 else spatial_axes(shape)
    is_image = len(axes) == 2 and changed <= set(axes)
    return axes if is_image and all(min(shape[axis], other[axis]) >= _SMALLEST_IMAGE for axis in axes) else None


def _plane(values: np.ndarray, axes: Shape) -> np.ndarray:
    """The first along all other axes."""
    return _standard(real(values[tuple(slice(None) if axis in axes else 0 for axis in range(values.ndim))]))


def _standard(values: np.ndarray) -> np.ndarray:
    """Centred, and with zero for strays and for what is not finite."""
    finite = np.isfinite(values)
    if not finite.any():
        return np.zeros(values.shape)
    low, middle, high = np.quantile(values[finite][:: 1 + values.size // 2**16], (0.01, 0.5, 0.99))
    reach = (high - low) or np.inf
    return np.asarray(np.where((values > low - reach) & (values < high + reach), values - middle, 0))


def _found_in(large: np.ndarray, small: np.ndarray, axes: Shape) -> Shape | None:
    """Where along `axes` the small one correlates best with the large one, if it does so nearly perfectly."""
    if len(axes) == 1:  # a few lines of it may be too short, so the longest other axis comes too
        others = (axis for axis in range(large.ndim) if axis not in axes)
        plane_axes = tuple(sorted({*axes, max(others, key=large.shape.__getitem__, default=axes[0])}))
    else:
        plane_axes = axes
    if math.prod(large.shape[axis] for axis in plane_axes) > _LARGEST_PLANE:
        return None
    scene, patch = _plane(large, plane_axes), _plane(small, plane_axes)
    patch -= patch.mean()
    every = tuple(range(scene.ndim))
    places = tuple(slice(n - m + 1) for n, m in zip(scene.shape, patch.shape, strict=True))

    def slid(values: np.ndarray, over: np.ndarray) -> np.ndarray:
        spectrum = np.fft.rfftn(values) * np.fft.rfftn(over, scene.shape, every).conj()
        return np.fft.irfftn(spectrum, scene.shape, every)[places]

    ones = np.ones(patch.shape)
    spread = slid(scene**2, ones) - slid(scene, ones) ** 2 / patch.size
    is_varied = spread > np.finfo(np.float32).eps * spread.max()
    likeness = np.where(is_varied, slid(scene, patch) / np.sqrt(spread * np.square(patch).sum()), 0)
    best = np.unravel_index(np.nan_to_num(likeness).argmax(), likeness.shape)
    return tuple(int(best[plane_axes.index(axis)]) for axis in axes) if likeness[best] > _ALIKE else None


def _likeliest_frames(whole: np.ndarray, part: np.ndarray) -> list[_Frame]:
    """By how well the pixels at corresponding places correlate. The uncropped size is among those that are tried."""
    rows, columns = choose_grid(part.shape, size=_POINTS)
    wanted = part[np.ix_(rows, columns)].ravel()
    wanted -= wanted.mean()

    def likeness(frame: _Frame) -> float:
        places = zip((rows, columns), frame.starts, whole.shape, frame.lengths, strict=True)
        seen = whole[np.ix_(*(((at + start + 0.5) * n / m).astype(np.intp) for at, start, n, m in places))].ravel()
        seen = seen - seen.mean()
        return float(np.nan_to_num(seen @ wanted / np.linalg.norm(seen) / np.linalg.norm(wanted)))

    scores = {frame: likeness(frame) for frame in _centred_frames(whole.shape, part.shape)}
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:_RESIZED_IN_FULL]
    return best if best and scores[best[0]] > _ALIKE_RESIZED and best[0].lengths != part.shape else []


def _centred_frames(whole: Shape, part: Shape) -> Iterator[_Frame]:
    """Libraries round the longer side, and an odd margin, either way."""
    tight = max((0, 1), key=lambda axis: part[axis] / whole[axis])
    for length in range(part[tight], int(_MOST_ZOOM * part[tight]) + 1):
        kept = whole[1 - tight] * length / whole[tight]
        for other in {math.floor(kept), math.ceil(kept), part[1 - tight] + length - part[tight]}:
            lengths = (length, other)[:: 1 - 2 * tight]
            margins = [n - m for n, m in zip(lengths, part, strict=True)]
            if min(margins) >= 0 and lengths != whole:
                for starts in itertools.product(*({margin // 2, -(-margin // 2)} for margin in margins)):
                    yield _Frame(lengths, starts)
