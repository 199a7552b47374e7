"""Every distinct convention of every framework, found by planning each combination of its row's choices."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import resize_impl as ri
from resize_impl.frameworks.arguments import flag
from resize_impl.frameworks.framework import Framework, Kwargs
from resize_impl.identification.tolerances import STEP_ERROR

_FIRST, _LAST, _PLANE = (1, 1, 9, 9), (1, 9, 9, 1), (9, 9)
_SIZED: dict[str, tuple[tuple[int, ...], Kwargs]] = {
    "torch": (_FIRST, {"size": (4, 4)}),
    "opencv": (_PLANE, {"dsize": (4, 4)}),
    "pillow": (_PLANE, {"size": (4, 4)}),
    "tensorflow": (_LAST, {"size": (4, 4), "preserve_aspect_ratio": False}),
    "tensorflow1": (_LAST, {"size": (4, 4)}),
    "jax": (_PLANE, {"shape": (4, 4)}),
    "mxnet": (_FIRST, {"height": 4, "width": 4, "mode": "size"}),
    "oneflow": (_FIRST, {"size": (4, 4)}),
    "tvm": (_FIRST, {"size": (4, 4), "layout": "NCHW"}),
    "axon": (_LAST, {"size": (4, 4), "channels": "last"}),
}
"""An image to shrink in each framework, with the arguments that say nothing of its convention. The two ONNX rows
are left out: their attributes are the convention."""


@dataclass(frozen=True)
class ConventionEntry:
    framework: str
    settings: Kwargs  # the fewest that select the convention
    convention: ri.Convention
    corner_step: bool  # it steps by (n - 1) / (m - 1), though its coordinates are not align_corners

    @property
    def spelled(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items()) or "the defaults"


@cache
def entries() -> tuple[ConventionEntry, ...]:
    """For a 2-D float32 image, the most familiar framework first."""
    return tuple(entry for name, row in ri.FRAMEWORKS.items() if name in _SIZED for entry in _entries_of(row))


def described(convention: ri.Convention) -> str:
    """The kernel and what qualifies it, in a few words."""
    if convention.kernel == "nearest":
        return f"nearest, {'round_prefer_ceil' if convention.nearest == 'add_half' else convention.nearest}"
    kernel = f"cubic (a = {convention.cubic_a:.6g})" if convention.kernel == "cubic" else convention.kernel
    return f"{kernel}, antialiased" if convention.antialias else kernel


def _entries_of(row: Framework) -> Iterator[ConventionEntry]:
    shape, sized = _SIZED[row.name]
    free = [argument for argument in row.arguments if argument.name not in sized]
    options: dict[str, tuple[object, ...]] = {a.name: a.choices for a in free if a.choices}
    options |= {a.name: (None, not a.default) for a in free if a.reader is flag}
    first = next(iter(options))
    options |= {name: (None, *values) for name, values in options.items() if name != first and None not in values}
    seen = set()
    for values in itertools.product(*options.values()):
        settings = {name: value for name, value in zip(options, values, strict=True) if value is not None}
        try:
            along = row.plan(shape, "float32", sized | settings).axes[0]
        except ri.ResizeError:
            continue
        convention, geometry = along.convention, along.geometry
        corner_step = math.isclose(
            geometry.step, (geometry.in_length - 1) / (geometry.out_length - 1), rel_tol=STEP_ERROR
        )
        key = settings.get(first), described(convention), convention.coordinates, convention.border, corner_step
        if key not in seen:
            seen.add(key)
            yield ConventionEntry(row.name, settings, convention, corner_step)
