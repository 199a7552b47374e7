"""`identify` and `explain`, warm. No other tool does this, so the peer is the script that people write instead:
resize the whole input with each of torch's usual settings, and compare. That script finds no scale and no cause.
`audit` is set beside loading the model and inferring its shapes.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnx.parser
import skimage.data
import torch
from PIL import Image

import resize_impl as ri

from .timing import Row, command, fastest, process

_SETTINGS: list[dict[str, Any]] = [
    *({"mode": mode} for mode in ("nearest", "nearest-exact", "area")),
    *(
        {"mode": mode, "align_corners": corners, "antialias": antialias}
        for mode in ("bilinear", "bicubic")
        for corners in (False, True)
        for antialias in (False, True)
    ),
]


def _try_each_setting(x: np.ndarray, y: np.ndarray) -> list[float]:
    source, wanted = (torch.tensor(a if a.ndim == 4 else a.transpose(2, 0, 1)[None]).float() for a in (x, y))
    outputs = (torch.nn.functional.interpolate(source, wanted.shape[2:], **setting) for setting in _SETTINGS)
    return [float((output - wanted).abs().max()) for output in outputs]


def _by_torch(x: np.ndarray, **kwargs: Any) -> np.ndarray:
    return torch.nn.functional.interpolate(torch.from_numpy(x), **kwargs).numpy()


def _chain(count: int) -> onnx.ModelProto:
    """Resizes up and down in turn, each to sizes that are computed from its input's shape."""
    links = "".join(
        f"shape{i} = Shape (y{i})\n sizes{i} = {'Div' if i % 2 else 'Mul'} (shape{i}, twice)\n"
        f'y{i + 1} = Resize <mode = "linear"> (y{i}, , , sizes{i})\n'
        for i in range(count)
    )
    graph = f"g (float[1, 8, 64, 64] y0) => (float[n, c, h, w] y{count}) <int64[4] twice = {{1, 1, 2, 2}}>"
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {graph} {{ {links} }}')


def _commands(folder: Path) -> Iterator[Row]:
    x, y, model = folder / "x.npy", folder / "y.npy", folder / "model.onnx"
    np.save(x, np.random.default_rng(0).random((1, 3, 224, 224), np.float32))
    np.save(y, _by_torch(np.load(x), size=(300, 300), mode="bilinear"))
    onnx.save(_chain(300), model)
    script = (
        "import sys, numpy, torch; x, y = (torch.tensor(numpy.load(path)) for path in sys.argv[1:]);"
        f"print([(torch.nn.functional.interpolate(x, y.shape[2:], **each) - y).abs().max() for each in {_SETTINGS}])"
    )
    infer = "import sys, onnx; onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]), data_prop=True)"
    for work, ours, peer, theirs in (
        ("resize-check INPUT OUTPUT", (x, y), f"{len(_SETTINGS)} torch calls, as a script", (script, x, y)),
        ("resize-check audit, 300 nodes", ("audit", model), "load and infer shapes", (infer, model)),
    ):
        times = fastest(process(command("resize-check", *ours)), process(command("python", "-c", *theirs)), repeats=2)
        yield Row(work, times[0], peer, times[1], "whole process")


def rows() -> Iterator[Row]:
    yield from _in_process()
    with tempfile.TemporaryDirectory() as folder:
        yield from _commands(Path(folder))


def _in_process() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((1, 21, 65, 65), np.float32)
    photo = cv2.resize(skimage.data.coffee(), (1920, 1080), interpolation=cv2.INTER_CUBIC)
    corners = _by_torch(logits, size=520, mode="bilinear", align_corners=True)
    explain = partial(ri.explain, mode="linear")
    large = cv2.resize(skimage.data.astronaut(), (7680, 4320), interpolation=cv2.INTER_CUBIC)
    small, batch = rng.random((1, 3, 21, 17), np.float32), rng.random((64, 3, 224, 224), np.float32)
    shrunk = cv2.resize(photo, (455, 256))
    cases: list[tuple[str, Callable[..., Any], np.ndarray, np.ndarray]] = [
        ("identify 1x3x21x17 to 42x34", ri.identify, small, _by_torch(small, size=(42, 34), mode="bilinear")),
        ("identify 1x21x65x65 to 520", ri.identify, logits, corners),
        ("identify its scale factor", ri.identify, logits, _by_torch(logits, scale_factor=8.0071, mode="bicubic")),
        ("identify noise as no resize", ri.identify, logits, rng.random(corners.shape, np.float32)),
        ("explain its coordinate mode", explain, logits, corners),
        ("identify 64x3x224x224 by 0.713", ri.identify, batch, _by_torch(batch, scale_factor=0.713, mode="bilinear")),
        ("identify 1080p to 224, Pillow", ri.identify, photo, np.asarray(Image.fromarray(photo).resize((224, 224)))),
        ("identify 1080p to 224, OpenCV", ri.identify, photo, cv2.resize(photo, (224, 224))),
        ("identify 8K to 640x360, Pillow", ri.identify, large, np.asarray(Image.fromarray(large).resize((640, 360)))),
        ("measure a 1080p crop", ri.identify, photo, shrunk[16:240, 115:339]),
        ("measure a 1080p crop, off centre", ri.identify, photo, shrunk[3:227, 40:264]),
    ]
    for work, function, x, y in cases:
        ours, theirs = fastest(partial(function, x, y), partial(_try_each_setting, x, y), repeats=3)
        report = function(x, y)
        answer = report.convention or ("a fit" if report.fit else "no resize")
        yield Row(work, ours, f"{len(_SETTINGS)} torch calls", theirs, answer)
