"""Other ways to write a torch call whose export is wrong. Each is tried before it is offered."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import resize_impl
from compare_tensors.backends.ort.runtime import Runtime
from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.exporting import export
from compare_tensors.backends.pytorch.nesting import as_onnx_array
from compare_tensors.backends.pytorch.trace import Call
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import number
from compare_tensors.noise.distance import miss
from compare_tensors.noise.likeness import same_values

AGREES = 1e-4  # relative L2


def cure(call: Call) -> str:
    if "upsample_" in call.name:
        return _resize_cure(call)
    if call.name.startswith("avg_pool") and call.arguments()["divisor_override"]:
        return _divisor_cure(call)
    return ""


def _divisor_cure(call: Call) -> str:
    arguments = call.arguments()
    kernel = arguments["kernel_size"]
    area = int(np.prod(kernel)) if len(kernel) > 1 else kernel[0] ** int(call.name[-2])
    divisor = arguments["divisor_override"]
    plain = call.operator(**arguments | {"divisor_override": None, "count_include_pad": True})
    if not same_values(as_onnx_array(call.operator(**arguments)), as_onnx_array(plain * (area / divisor))):
        return ""  # with ceil_mode, the last windows are smaller
    counting = "" if arguments["count_include_pad"] else " and count_include_pad"
    return f"Leave out divisor_override{counting}, and multiply the result by {area} / {divisor}."


def interpolate_keywords(call: Call) -> dict[str, Any]:
    """The arguments of F.interpolate that come to this operator."""
    arguments = call.arguments()
    kernel = call.name.partition("upsample_")[2]
    mode = "nearest-exact" if "exact" in kernel else kernel.removesuffix("_aa")[:-2]
    scales = tuple(value for key, value in arguments.items() if key.startswith("scales"))
    keywords = {"scale_factor": scales} if all(scales) else {"size": tuple(arguments["output_size"])}
    flags = {"align_corners": arguments.get("align_corners"), "antialias": kernel.endswith("_aa")}
    return {**keywords, "mode": mode, **{key: True for key, value in flags.items() if value}}


def _resize_cure(call: Call) -> str:
    keywords, image = interpolate_keywords(call), call.arguments()["self"]
    ways = [_other_call(image[:1, :4].float().cpu(), keywords)]
    if keywords["mode"] == "nearest" and _is_whole_number_gather(image[:1, :4], keywords):
        ways.append("To keep torch's values, write x.index_select(axis, torch.arange(new) * old // new) for each axis.")
    with suppress(resize_impl.ResizeError):
        translation = resize_impl.translate("torch", (1, 1, *image.shape[2:]), "onnxruntime", **keywords)
        if translation.exact and "values stay" not in ways[0]:
            node = dict(translation.kwargs)
            node |= {"sizes": [*image.shape[:2], *node["sizes"][2:]]} if "sizes" in node else {}
            ways.append(f"To keep torch's values, give the Resize node {_spelled(node)}.")
    return " ".join(filter(None, ways))


def _is_whole_number_gather(image: torch.Tensor, keywords: dict[str, Any]) -> bool:
    wanted = functional.interpolate(image, **keywords)
    for axis, (old, new) in enumerate(zip(image.shape, wanted.shape, strict=True)):
        image = image.index_select(axis, torch.arange(new, device=image.device) * old // new)
    return torch.equal(image, wanted)


def _other_call(image: torch.Tensor, keywords: dict[str, Any]) -> str:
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
                moved = miss(result, wanted).l2
                effect = f"torch's values move by {number(moved, 2)} (relative L2)" if moved else "torch's values stay"
                return f"Write F.interpolate(x, {_spelled(rewritten)}): its export agrees with it, and {effect}."
    return ""


def _rewritings(keywords: dict[str, Any], lengths: tuple[int, ...], size: tuple[int, ...]) -> Iterator[dict[str, Any]]:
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
    if abs(length * scale - edge) > 1e-6 * edge or float(np.float32(scale)) == scale:
        return scale
    return float(f"{scale * (1 + 3e-7 if new_length == edge else 1 - 3e-7):.8g}")


class _Interpolate(torch.nn.Module):
    def __init__(self, keywords: dict[str, Any]) -> None:
        super().__init__()
        self.keywords = keywords

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(x, **self.keywords)


def _exported(image: torch.Tensor, keywords: dict[str, Any]) -> np.ndarray:
    model = export(_Interpolate(keywords).eval(), [Example((image,))]).model_proto
    (result,) = Runtime().session(model).run({"x": as_onnx_array(image)}).values()
    return result


def _spelled(keywords: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in keywords.items())
