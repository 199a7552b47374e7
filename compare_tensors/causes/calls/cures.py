"""Other ways to write a torch call whose export is wrong. Each is tried before it is offered."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import resize_impl
from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.exporting import export
from compare_tensors.backends.pytorch.nesting import as_onnx_array
from compare_tensors.backends.pytorch.trace import Call
from compare_tensors.backends.runtimes.onnxruntime import OnnxRuntime
from compare_tensors.core.errors import UsageError
from compare_tensors.noise.distance import miss
from compare_tensors.noise.likeness import same_values
from compare_tensors.results.call_findings import Cure, GatherPixels, OtherInterpolate, OtherResizeNode, Rescale

AGREES = 1e-4  # relative L2; float32 coordinates along long axes come near it
NEAR_WHOLE = 1e-6  # relative; a new length so near a whole number is floored differently in float32
NUDGE = 3e-7  # relative; a few float32 steps

Keywords = dict[str, Any]  # of F.interpolate


def cures(call: Call) -> tuple[Cure, ...]:
    if "upsample_" in call.name:
        return tuple(_resize_cures(call))
    if call.name.startswith("avg_pool") and call.arguments()["divisor_override"]:
        return _divisor_cure(call)
    return ()


def _divisor_cure(call: Call) -> tuple[Cure, ...]:
    arguments = call.arguments()
    kernel = arguments["kernel_size"]
    area = int(np.prod(kernel)) if len(kernel) > 1 else kernel[0] ** int(call.name[-2])
    divisor = arguments["divisor_override"]
    plain = call.operator(**arguments | {"divisor_override": None, "count_include_pad": True})
    if not same_values(as_onnx_array(call.operator(**arguments)), as_onnx_array(plain * (area / divisor))):
        return ()  # with ceil_mode, the last windows are smaller
    return (Rescale(area, divisor, arguments["count_include_pad"]),)


def interpolate_keywords(call: Call) -> Keywords:
    """The arguments of F.interpolate that come to this operator."""
    arguments = call.arguments()
    kernel = call.name.partition("upsample_")[2]
    mode = "nearest-exact" if "exact" in kernel else kernel.removesuffix("_aa")[:-2]
    scales = tuple(value for key, value in arguments.items() if key.startswith("scales"))
    keywords = {"scale_factor": scales} if all(scales) else {"size": tuple(arguments["output_size"])}
    flags = {"align_corners": arguments.get("align_corners"), "antialias": kernel.endswith("_aa")}
    return {**keywords, "mode": mode, **{key: True for key, value in flags.items() if value}}


def _resize_cures(call: Call) -> Iterator[Cure]:
    keywords, image = interpolate_keywords(call), call.arguments()["self"]
    if other := _other_call(image[:1, :4].float().cpu(), keywords):
        yield other
    if keywords["mode"] == "nearest" and _is_whole_number_gather(image[:1, :4], keywords):
        yield GatherPixels()
    with suppress(resize_impl.ResizeError):
        translation = resize_impl.translate("torch", (1, 1, *image.shape[2:]), "onnxruntime", **keywords)
        if translation.exact and (other is None or other.moved):
            node = dict(translation.kwargs)
            node |= {"sizes": [*image.shape[:2], *node["sizes"][2:]]} if "sizes" in node else {}
            yield OtherResizeNode(node)


def _is_whole_number_gather(image: torch.Tensor, keywords: Keywords) -> bool:
    wanted = functional.interpolate(image, **keywords)
    for axis, (old, new) in enumerate(zip(image.shape, wanted.shape, strict=True)):
        image = image.index_select(axis, torch.arange(new, device=image.device) * old // new)
    return torch.equal(image, wanted)


def _other_call(image: torch.Tensor, keywords: Keywords) -> OtherInterpolate | None:
    """One that onnxruntime has an exact equivalent of, and whose real export finds it. nearest-exact is gathered."""
    wanted = as_onnx_array(functional.interpolate(image, **keywords))
    for rewritten in _rewritings(keywords, tuple(image.shape[2:]), wanted.shape[2:]):
        with suppress(UsageError, resize_impl.ResizeError):
            is_gathered = rewritten["mode"] == "nearest-exact"
            shape = (1, 1, *image.shape[2:])
            if not is_gathered and not resize_impl.translate("torch", shape, "onnxruntime", **rewritten).exact:
                continue
            result = as_onnx_array(functional.interpolate(image, **rewritten))
            if miss(_exported(image, rewritten), result).l2 <= AGREES:
                return OtherInterpolate(rewritten, miss(result, wanted).l2)
    return None


def _rewritings(keywords: Keywords, lengths: tuple[int, ...], size: tuple[int, ...]) -> Iterator[Keywords]:
    """The smallest change first."""
    sized = {"size": size} | {key: value for key, value in keywords.items() if key != "scale_factor"}
    if scales := keywords.get("scale_factor"):
        if np.any(np.floor(np.array(lengths, np.float32) * np.array(scales, np.float32)) != size):
            yield keywords | {"scale_factor": tuple(map(_off_the_edge, scales, lengths, size))}
        yield sized
    if keywords["mode"] == "nearest":
        yield sized | {"mode": "nearest-exact"}
    if keywords.get("antialias") and keywords.get("align_corners"):
        yield {key: value for key, value in sized.items() if key != "align_corners"}


def _off_the_edge(scale: float, length: int, new_length: int) -> float:
    """A scale a hair away, so that the new length is torch's whether it is floored in float32 or in float64."""
    edge = round(length * scale)
    if abs(length * scale - edge) > NEAR_WHOLE * edge or float(np.float32(scale)) == scale:
        return scale
    return float(f"{scale * (1 + NUDGE if new_length == edge else 1 - NUDGE):.8g}")


class _Interpolate(torch.nn.Module):
    def __init__(self, keywords: Keywords) -> None:
        super().__init__()
        self.keywords = keywords

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(x, **self.keywords)


def _exported(image: torch.Tensor, keywords: Keywords) -> np.ndarray:
    model = export(_Interpolate(keywords).eval(), [Example((image,))]).model_proto
    (result,) = OnnxRuntime().load(model)({"x": as_onnx_array(image)}).values()
    return result
