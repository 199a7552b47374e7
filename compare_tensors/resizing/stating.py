"""What a resize stated on the command line means, where the user left parts of it out."""

import numpy as np

import resize_impl as ri
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import bracketed, number
from resize_impl.frameworks.framework import IMAGE_RANK, Kwargs
from resize_impl.frameworks.onnx import GRID
from resize_impl.identification import ResizeCause
from resize_impl.identification.records import Identification


def stated_shape(stated: Kwargs, before: Shape) -> Shape | None:
    """The output's shape, if the statement settles it without a guess at the layout."""
    sizing = {name: stated[name] for name in ("scales", "sizes", "axes") if name in stated}
    values = sizing.get("scales") or sizing.get("sizes")
    is_settled = values and len(values) == len(sizing.get("axes", before))
    return ri.output_shape("onnx", before, **sizing) if is_settled else None


def completed(stated: Kwargs, before: Shape, after: Shape, notes: list[str]) -> Kwargs:
    """People leave out the mode, and give scales for the spatial axes alone, or one for them all."""
    stated = dict(stated)
    if stated and GRID not in stated:
        stated[GRID] = "half_pixel"
        notes.append("Without --mode, the mode is ONNX's default, half_pixel.")
    if "roi" in stated and stated[GRID] != "tf_crop_and_resize":
        notes.append("--roi has no effect, as in ONNX: only --mode tf_crop_and_resize reads it.")
    for name in ("scales", "sizes"):
        values = list(stated.get(name, ()))
        if values and "axes" not in stated and len(values) < len(before):
            axes = _spatial_axes(len(values), before, after)
            if axes:
                stated |= {"axes": axes, name: values * (len(axes) // len(values))}
                notes.append(f"--{name} was applied to axes {bracketed(axes)}; --axes names others.")
    return stated


def _spatial_axes(count: int, before: Shape, after: Shape) -> list[int]:
    """The axes that `count` values are for. An output that resized the wrong ones must not get to choose them."""
    rank = len(before)
    changed = [axis for axis, (n, m) in enumerate(zip(before, after, strict=False)) if n != m]
    if rank >= IMAGE_RANK and count in (1, rank - 2):
        layouts = list(range(2, rank)), list(range(1, rank - 1))
        return min(layouts, key=lambda axes: len({*changed} - {*axes}))
    if changed and count in (1, len(changed)):
        return changed
    return list(range(rank - count, rank)) if count > 1 or not changed else []


def explained(x: np.ndarray, y: np.ndarray, stated: Kwargs, notes: list[str]) -> Identification:
    """Shapes only bound a scale. If none was stated, one that gives OUTPUT's shape and values is no fault."""
    found = ri.explain(x, y, **stated)
    causes = {finding.departure.cause for finding in found.findings}
    if causes != {ResizeCause.SCALE_FROM_SIZES} or stated.keys() & {"scales", "sizes", "axes"}:
        return found
    recovered = (match.kwargs.get("scales") for match in found.matches if match.framework in ("onnx", "onnxruntime"))
    scales = next(filter(None, recovered), None)
    if scales is None or not (again := ri.explain(x, y, scales=scales, **stated)).ok:
        return found
    text = ",".join(number(scale, 7) for scale in scales)
    notes.append(f"The step comes from scales of {text}, not from the sizes. --scales or --sizes holds it to yours.")
    return again
