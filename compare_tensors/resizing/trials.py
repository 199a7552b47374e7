"""One coordinate mode in our engine against the real onnxruntime and torch, on inputs that tell the modes apart."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

import resize_impl as ri
from compare_tensors.backends.runtime import RunError
from compare_tensors.resizing import node
from compare_tensors.resizing.quirks import quirks_behind
from resize_impl.frameworks.framework import Kwargs
from resize_impl.frameworks.onnx import GRID
from resize_impl.identification.tolerances import relative_tolerance

AGREEMENT = relative_tolerance(np.dtype(np.float32))  # inputs lie in [-1, 1]
_NEEDS: dict[str, Kwargs] = {
    "tf_crop_and_resize": {"roi": [0, 0, 0.13, -0.21, 1, 1, 0.92, 1.17]},
    "tf_half_pixel_for_nn": {"opset": 11},
}
_TORCH_NEAREST = {"asymmetric": "nearest", "tf_half_pixel_for_nn": "nearest-exact"}
_TORCH_CORNERS = {"half_pixel": False, "pytorch_half_pixel": False, "align_corners": True}


@dataclass(frozen=True)
class TrialInput:
    label: str
    lengths: tuple[int, int]
    sizes: tuple[int, int] | None = None
    scales: tuple[float, float] | None = None

    @property
    def spelled(self) -> str:
        target = "to {}x{}".format(*self.sizes) if self.sizes else "by {}, {}".format(*self.scales or ())
        return "{}x{} ".format(*self.lengths) + target


INPUTS = (
    TrialInput("enlarging", (4, 6), sizes=(8, 24)),
    TrialInput("shrinking", (12, 16), sizes=(3, 8)),
    TrialInput("odd sizes", (7, 5), sizes=(11, 3)),
    TrialInput("fractional scales", (7, 9), scales=(1.65, 0.65)),  # with no nearest tie in any mode
    TrialInput("length one", (5, 6), sizes=(1, 4)),
    TrialInput("length kept", (4, 4), scales=(1.2, 1.2)),
)


@dataclass(frozen=True)
class PeerTrial:
    probe: str
    kernel: str
    peer: str
    outcome: Literal["agrees", "known", "unknown"]  # "known": the peer leaves the mode in a way that we know of
    max_abs: float | None  # None if the shapes differ or the peer refused
    reason: str = ""


def _input(probe: TrialInput) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (1, 2, *probe.lengths)).astype(np.float32)


def _onnx_call(mode: str, kernel: str, probe: TrialInput) -> Kwargs:
    call: Kwargs = {"mode": kernel, GRID: mode}
    call |= {"sizes": [1, 2, *probe.sizes]} if probe.sizes else {"scales": [1, 1, *(probe.scales or ())]}
    if kernel == "nearest" and mode in _TORCH_NEAREST:
        call["nearest_mode"] = "floor"
    return call | _NEEDS.get(mode, {})


def _distance(ours: np.ndarray, theirs: np.ndarray) -> float | None:
    return float(np.abs(ours - theirs).max()) if ours.shape == theirs.shape else None


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    distance = _distance(ours, theirs)
    return distance is not None and distance <= AGREEMENT


def _judged(trial: PeerTrial, specified: np.ndarray, real: np.ndarray, quirk: str) -> PeerTrial:
    """`quirk` names a known one that reproduces the peer's result, if there is one."""
    trial = replace(trial, max_abs=_distance(specified, real))
    if _agree(specified, real):
        return replace(trial, outcome="agrees")
    return replace(trial, outcome="known", reason=quirk) if quirk else trial


def against_onnxruntime(mode: str, kernel: str, probe: TrialInput, provider: str | None) -> PeerTrial:
    x, call = _input(probe), _onnx_call(mode, kernel, probe)
    trial = PeerTrial(probe.label, kernel, "onnxruntime", "unknown", None)
    try:
        real = node.run_in_onnxruntime(x, call, provider)
    except RunError as error:
        return replace(trial, reason=f"it refuses: {error}")
    labels = dict.fromkeys(str(known.quirk) for known in quirks_behind(x, real, call, AGREEMENT))
    return _judged(trial, ri.resize(x, **call), real, ", ".join(labels))


def torch_call(mode: str, kernel: str) -> Kwargs | None:
    if kernel == "nearest":
        return {"mode": _TORCH_NEAREST[mode]} if mode in _TORCH_NEAREST else None
    return {"mode": f"bi{kernel}", "align_corners": _TORCH_CORNERS[mode]} if mode in _TORCH_CORNERS else None


def load_torch() -> tuple[str, Callable[..., np.ndarray]]:
    import torch

    def interpolate(x: np.ndarray, **call: object) -> np.ndarray:
        return torch.nn.functional.interpolate(torch.from_numpy(x), **call).numpy()

    return torch.__version__.partition("+")[0], interpolate


def against_torch(
    mode: str, kernel: str, probe: TrialInput, call: Kwargs, interpolate: Callable[..., np.ndarray]
) -> PeerTrial:
    x = _input(probe)
    call = call | ({"size": probe.sizes} if probe.sizes else {"scale_factor": probe.scales})
    specified = ri.resize(x, **_onnx_call(mode, kernel, probe))
    reason = ""
    if specified.shape == x.shape:
        reason = "copies an unchanged length"
    elif 1 in specified.shape[2:] and mode == "pytorch_half_pixel":
        reason = "samples the centre"
    trial = PeerTrial(probe.label, kernel, "torch", "unknown", None)
    real = interpolate(x, **call)
    return _judged(trial, specified, real, reason if _agree(ri.emulate("torch", x, **call), real) else "")
