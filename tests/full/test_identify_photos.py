"""scikit-image's photographs, resized by the real Pillow, OpenCV and torch. The code of a match is run by them too."""

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

import resize_impl as ri

PHOTOS = ["astronaut", "chelsea", "camera"]
SIZES = [(224, 200), (701, 613)]


def pasted(match, x):
    return np.asarray(eval(match.code, {"x": x, "cv2": cv2, "Image": Image, "torch": torch}))


def best(x, y, framework):
    report = ri.identify(x, y)
    return next(m for m in report.matches + report.rearranged if m.framework == framework and m.group == 0)


def as_batch(name):
    return np.ascontiguousarray(np.atleast_3d(getattr(skimage.data, name)()).transpose(2, 0, 1)[None])


@pytest.mark.parametrize("name", PHOTOS)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("resample", ["NEAREST", "BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS"])
def test_pillow(name, size, resample):
    x = getattr(skimage.data, name)()
    y = np.asarray(Image.fromarray(x).resize(size, Image.Resampling[resample]))
    assert np.array_equal(pasted(best(x, y, "pillow"), x), y)


@pytest.mark.parametrize("name", PHOTOS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("size", [{"dsize": SIZES[0]}, {"dsize": SIZES[1]}, {"dsize": None, "fx": 0.373, "fy": 0.61}])
@pytest.mark.parametrize("kernel", ["NEAREST", "LINEAR", "CUBIC", "AREA", "LANCZOS4"])
def test_opencv(name, dtype, size, kernel):
    x = getattr(skimage.data, name)().astype(dtype)
    y = cv2.resize(x, interpolation=getattr(cv2, f"INTER_{kernel}"), **size)
    match = best(x, y, "opencv")
    assert match.kwargs["interpolation"] == f"INTER_{kernel}"
    assert np.array_equal(pasted(match, x), y)


@pytest.mark.parametrize("name", PHOTOS)
@pytest.mark.parametrize("size", [{"size": SIZES[0]}, {"scale_factor": 0.437}, {"scale_factor": (1.3, 1.27)}])
@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest"},
        {"mode": "nearest-exact"},
        {"mode": "area"},
        {"mode": "bilinear"},
        {"mode": "bilinear", "align_corners": True},
        {"mode": "bicubic"},
        {"mode": "bicubic", "antialias": True},
    ],
    ids=str,
)
def test_torch(name, size, options):
    x = as_batch(name) / np.float32(255)
    y = torch.nn.functional.interpolate(torch.from_numpy(x), **size, **options).numpy()
    match = best(x, y, "torch")
    assert match.kwargs["mode"] == options["mode"]
    assert np.abs(pasted(match, torch.from_numpy(x)) - y).max() <= 1e-4


def test_torch_on_bytes_stored_with_the_channels_last():
    batch = torch.nn.functional.interpolate(torch.from_numpy(as_batch("chelsea")), (224, 200), mode="bicubic")
    x, y = skimage.data.chelsea(), batch[0].permute(1, 2, 0).numpy()
    assert np.array_equal(pasted(best(x, y, "torch"), x), batch.numpy())


def test_a_resize_and_centre_crop_is_measured():
    x = skimage.data.astronaut()
    y = np.asarray(Image.fromarray(x).resize((256, 256), Image.Resampling.BILINEAR))[16:240, 16:240]
    report = ri.identify(x, y)
    assert not report.ok
    assert np.allclose([(fit.slope, fit.offset, fit.width) for fit in report.fit], (2, 32.5, 4), atol=0.02)


@pytest.mark.parametrize("other", ["chelsea", "coffee"])
def test_another_photograph_is_no_resize(other):
    report = ri.identify(skimage.data.astronaut(), cv2.resize(getattr(skimage.data, other)(), (224, 224)))
    assert (report.ok, report.fit) == (False, ())
