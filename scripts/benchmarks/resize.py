"""`emulate` beside the fastest of torch, onnxruntime, OpenCV and, for bytes, Pillow, all on the same threads.

A peer is given its input ready in its own form, and is timed only where it does the same work.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial

import cv2
import numpy as np
import onnxruntime
import torch
from onnx import helper
from PIL import Image

import resize_impl as ri
from resize_impl.loops.machine import HAS_AVX512
from resize_impl.threads import thread_limit

from .timing import Row

Contender = Callable[[], object]
_BURST_SECONDS = 0.04
_ROUNDS = 3


@dataclass(frozen=True)
class Case:
    kernel: str
    shape: tuple[int, ...]
    """N, C, then the spatial axes, wherever the channels are stored."""
    size: tuple[int, ...]
    channels_last: bool = False
    antialias: bool = False
    dtype: str = "float32"
    gradient: bool = False

    def __str__(self) -> str:
        flags = {"antialias": self.antialias, "channels last": self.channels_last, "gradient": self.gradient}
        lengths = " to ".join("x".join(map(str, lengths)) for lengths in (self.shape, self.size))
        return ", ".join([f"{self.kernel} {lengths}", self.dtype, *(name for name, holds in flags.items() if holds)])

    def stored(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], *shape[2:], shape[1]) if self.channels_last else shape

    def first(self, x: np.ndarray) -> np.ndarray:
        return np.moveaxis(x, -1, 1) if self.channels_last else x

    @property
    def torch_arguments(self) -> dict[str, object]:
        linear = ("linear", "bilinear", "trilinear")[len(self.size) - 1]
        mode = {"linear": linear, "cubic": "bicubic"}.get(self.kernel, self.kernel)
        return {"size": self.size, "mode": mode, "antialias": self.antialias}


LAST = {"channels_last": True}
BYTES = {"channels_last": True, "dtype": "uint8"}
CASES = (
    Case("linear", (8, 80, 3000), (4410,)),
    Case("linear", (1, 2, 480000), (160000,)),
    Case("nearest", (4, 256, 500), (2000,)),
    Case("nearest", (1, 192, 48, 48), (96, 96)),
    Case("nearest", (1, 3, 900, 1600), (300, 500)),
    Case("nearest", (1, 768, 24, 24), (48, 48), **LAST),
    Case("linear", (1, 3, 24, 24), (40, 40)),
    Case("linear", (1, 19, 97, 97), (769, 769)),
    Case("linear", (2, 128, 56, 56), (112, 112)),
    Case("linear", (1, 1024, 10, 10), (19, 19)),
    Case("linear", (1, 3, 1200, 1600), (480, 640)),
    Case("linear", (1, 3, 600, 800), (900, 1200), **LAST),
    Case("linear", (1, 768, 32, 32), (56, 56), **LAST),
    Case("linear", (1, 3, 1200, 1600), (256, 256), antialias=True),
    Case("linear", (1, 3, 1200, 1600), (256, 256), antialias=True, **LAST),
    Case("cubic", (1, 3, 300, 300), (900, 900)),
    Case("cubic", (1, 768, 37, 37), (20, 20)),
    Case("cubic", (1, 768, 16, 16), (40, 40), **LAST),
    Case("cubic", (4, 3, 640, 480), (384, 288), antialias=True),
    Case("lanczos", (1, 3, 768, 1024), (300, 400), antialias=True),
    Case("area", (1, 3, 1200, 1600), (300, 400), **LAST),
    Case("nearest", (1, 16, 24, 40, 40), (48, 80, 80)),
    Case("linear", (1, 8, 40, 48, 48), (80, 96, 96)),
    Case("linear", (1, 1, 160, 192, 192), (96, 112, 112)),
    Case("linear", (1, 32, 16, 24, 24), (32, 48, 48), **LAST),
    Case("nearest", (1, 3, 600, 800), (1200, 1600), **BYTES),
    Case("linear", (1, 3, 1200, 1600), (384, 512), **BYTES),
    Case("linear", (1, 3, 600, 800), (1050, 1400), **BYTES),
    Case("linear", (1, 1, 1200, 1600), (700, 900), **BYTES),
    Case("cubic", (1, 3, 400, 600), (1000, 1500), **BYTES),
    Case("area", (1, 3, 1200, 1600), (360, 480), **BYTES),
    Case("linear", (1, 3, 1200, 1600), (256, 256), antialias=True, **BYTES),
    Case("cubic", (1, 3, 768, 1024), (336, 336), antialias=True, **BYTES),
    Case("lanczos", (1, 3, 768, 1024), (480, 640), antialias=True, **BYTES),
    Case("linear", (2, 64, 48, 48), (96, 96), gradient=True),
    Case("cubic", (1, 3, 512, 512), (200, 200), antialias=True, gradient=True),
    Case("nearest", (2, 64, 48, 48), (96, 96), gradient=True),
    Case("linear", (1, 3, 1080, 1920), (224, 224), **LAST),
    Case("linear", (1, 3, 1080, 1920), (540, 960), **BYTES),
    Case("linear", (1, 3, 500, 700), (333, 444), dtype="float16"),
    Case("linear", (1, 3, 4320, 7680), (1700, 3000), **BYTES),
    Case("cubic", (1, 3, 3000, 4000), (224, 224), antialias=True, **BYTES),
    Case("cubic", (32, 3, 224, 224), (384, 384)),
    Case("linear", (1, 1, 3_000_001), (8_000_000,)),
)
AVX2_CASES = (
    Case("linear", (1, 3, 1080, 1920), (540, 960), **BYTES),
    Case("linear", (1, 3, 600, 800), (1050, 1400), **BYTES),
    Case("cubic", (1, 3, 768, 1024), (336, 336), antialias=True, **BYTES),
    Case("linear", (2, 128, 56, 56), (112, 112)),
)
_AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+sse4.2,+avx,+avx2,+fma,+f16c,+bmi,+bmi2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "OPENCV_CPU_DISABLE": "AVX512F,AVX512CD,AVX512BW,AVX512DQ,AVX512VL,AVX512-SKX",
    "OPENCV_IPP": "avx2",
}
_OPENCV = {"nearest": "INTER_NEAREST", "linear": "INTER_LINEAR", "cubic": "INTER_CUBIC", "area": "INTER_AREA"}
_PILLOW = {"nearest": "NEAREST", "linear": "BILINEAR", "cubic": "BICUBIC", "lanczos": "LANCZOS"}


def _ours(case: Case, x: np.ndarray) -> Contender:
    if case.dtype == "uint8" and case.antialias:
        return partial(ri.emulate, "pillow", x[0], size=case.size[::-1], resample=_PILLOW[case.kernel])
    if case.dtype == "uint8":
        return partial(ri.emulate, "opencv", x[0], dsize=case.size[::-1], interpolation=_OPENCV[case.kernel])
    return partial(ri.emulate, "torch", case.first(x), **case.torch_arguments)


def _torch(case: Case, x: np.ndarray) -> Contender | None:
    if case.dtype == "uint8" and case.kernel == "area":
        return None
    return partial(torch.nn.functional.interpolate, torch.from_numpy(case.first(x)), **case.torch_arguments)


def _onnxruntime(case: Case, x: np.ndarray) -> Contender | None:
    sizes = case.stored((*case.shape[:2], *case.size))
    attributes = {"mode": case.kernel, "antialias": int(case.antialias)}
    if case.kernel == "nearest":
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    try:
        ri.plan_call("onnxruntime", x.shape, x.dtype, sizes=sizes, **attributes)
    except ri.ResizeError:
        return None
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], **attributes)],
        "resize",
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, sizes)],
        [helper.make_tensor("sizes", helper.TensorProto.INT64, [x.ndim], sizes)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_limit()
    return partial(onnxruntime.InferenceSession(model.SerializeToString(), options).run, None, {"x": x})


def _opencv(case: Case, x: np.ndarray) -> Contender | None:
    if len(case.size) != 2 or case.antialias or case.dtype == "float16" or (case.channels_last and case.shape[1] > 4):
        return None
    images = x if case.channels_last else x.reshape(-1, *x.shape[2:])
    resize = partial(cv2.resize, dsize=case.size[::-1], interpolation=getattr(cv2, _OPENCV[case.kernel]))

    def run() -> None:
        y = np.empty((len(images), *case.size, *images.shape[3:]), x.dtype)
        for image, resized in zip(images, y, strict=True):
            resize(image, dst=resized)

    return run


def _pillow(case: Case, x: np.ndarray) -> Contender | None:
    enlarges = all(m >= n for m, n in zip(case.size, case.shape[2:], strict=True))
    if case.dtype != "uint8" or not (case.antialias or enlarges):
        return None
    return partial(Image.fromarray(x.squeeze()).resize, case.size[::-1], Image.Resampling[_PILLOW[case.kernel]])


def contenders(case: Case) -> dict[str, Contender]:
    rng = np.random.default_rng(0)
    x = (rng.random(case.stored(case.shape), np.float32) * 256).astype(case.dtype)
    if case.gradient:
        leaf = torch.from_numpy(x).requires_grad_()
        y = torch.nn.functional.interpolate(leaf, **case.torch_arguments)
        gradient = torch.rand_like(y)
        return {
            "ours": partial(ri.emulate_grad, "torch", gradient.numpy(), x.shape, **case.torch_arguments),
            "torch": partial(y.grad_fn, gradient),
        }
    makers = {"ours": _ours, "torch": _torch, "onnxruntime": _onnxruntime, "OpenCV": _opencv, "Pillow": _pillow}
    return {name: contender for name, make in makers.items() if (contender := make(case, x))}


def burst(contender: Contender) -> float:
    """The best of a run of calls, begun once the last contender's threads have stopped spinning."""
    for _ in range(50):
        busy = time.process_time()
        time.sleep(0.005)
        if time.process_time() - busy < 0.001:
            break
    best, until = float("inf"), time.perf_counter() + _BURST_SECONDS
    while (start := time.perf_counter()) < until:
        contender()
        best = min(best, time.perf_counter() - start)
    return best


def measure(cases: Iterable[Case]) -> Iterator[Row]:
    torch.set_num_threads(thread_limit())
    cv2.setNumThreads(thread_limit())
    for case in cases:
        field = contenders(case)
        for contender in field.values():
            contender()
        best = dict.fromkeys(field, float("inf"))
        for _ in range(_ROUNDS):
            best = {name: min(best[name], burst(contender)) for name, contender in field.items()}
        ours = best.pop("ours")
        peer = min(best, key=best.__getitem__)
        yield Row(str(case), ours, peer, best[peer])


def first_calls(work: str, cases: list[Case]) -> Row:
    """Each shape is new and is resized once, so that planning counts. The median leaves out compiling."""
    times = defaultdict(list)
    for case in cases:
        for name, contender in contenders(case).items():
            start = time.perf_counter()
            contender()
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    ours = medians.pop("ours")
    peer = min(medians, key=medians.__getitem__)
    return Row(work, ours, peer, medians[peer], f"median of {len(cases)} new shapes")


def rows() -> Iterator[Row]:
    yield from measure(CASES)
    shapes = np.random.default_rng(0).integers(300, 700, (100, 2)).tolist()
    photos = [Case("cubic", (1, 3, *shape), (224, 224), antialias=True, **BYTES) for shape in shapes]
    yield first_calls("cubic photos of 300 to 700 pixels to 224x224, uint8, antialias, first call", photos)
    signals = [Case("linear", (1, 1, 3_000_001), (length,)) for length in (7_900_000, 7_900_001, 7_900_002)]
    yield first_calls("linear 1x1x3000001 to 7900000, first call", signals)
    if HAS_AVX512:
        argv = [sys.executable, "-m", __name__]
        for line in subprocess.check_output(argv, env=os.environ | _AVX2_ONLY, text=True).splitlines():
            yield replace(Row(*json.loads(line)), note="ours, torch and OpenCV held to AVX2")


if __name__ == "__main__":
    for row in measure(AVX2_CASES):
        print(json.dumps(astuple(row)))
