import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.diagnose.planted import MEAN, STD, causes, diagnosed, drift, fixed, noise, smooth

image = smooth(1, 3, 40, 48)


def linear(x, lengths, source):
    """Interpolate each axis in `lengths` at source(output index, input length, output length)."""
    for axis, m in lengths.items():
        n = x.shape[axis]
        x = np.apply_along_axis(lambda row, n=n, m=m: np.interp(source(np.arange(m), n, m), np.arange(n), row), axis, x)
    return x.astype("f4")


def half_pixel(i, n, m):
    return (i + 0.5) * n / m - 0.5


def corners(i, n, m):
    return i * (n - 1) / (m - 1)


RESIZES = {
    "half size": (image, lambda x: linear(x, {2: 20, 3: 24}, half_pixel)),
    "noise, enlarged by its corners": (noise(2, 3, 9, 11), lambda x: linear(x, {2: 23, 3: 30}, corners)),
    "noise, shrunk": (noise(1, 2, 50, 60), lambda x: linear(x, {2: 13, 3: 17}, half_pixel)),
    "nearest": (noise(1, 3, 8, 9), lambda x: x.repeat(2, 2).repeat(2, 3)),
    "every other pixel": (noise(1, 3, 16, 18), lambda x: x[..., ::2, ::2]),
    "block means": (noise(1, 3, 32, 48), lambda x: x.reshape(1, 3, 8, 4, 12, 4).mean((3, 5))),
    "channels last": (image.transpose(0, 2, 3, 1), lambda x: linear(x, {1: 55, 2: 61}, half_pixel)),
    "one plane": (image[0, 0], lambda x: linear(x, {0: 30, 1: 36}, corners)),
    "a signal": (noise(2, 4, 50), lambda x: linear(x, {2: 80}, half_pixel)),
    "one pixel larger": (image, lambda x: linear(x, {2: 41, 3: 49}, half_pixel)),
    "a volume": (noise(1, 2, 5, 6, 7), lambda x: linear(x, {2: 10, 3: 9, 4: 12}, half_pixel)),
    "bytes": ((image * 255).astype("u1"), lambda x: x.repeat(3, 2).repeat(3, 3)),
}


@pytest.mark.parametrize("name", RESIZES)
def test_named_and_replayed(name):
    x, resize = RESIZES[name]
    y = resize(drift(x))
    for pair in ((x, y), (y, x)):
        result = diagnosed(*pair)
        assert causes(result) == ["resized"]
        assert diagnosed(*fixed(*pair, result.findings)).ok


def test_resized_and_normalised():
    y = (linear(image, {2: 30, 3: 31}, half_pixel) - MEAN) / STD
    result = diagnosed(image, y)
    assert causes(result) == ["resized", "affine"]
    assert result.findings[1].params["constant"] == "ImageNet"
    assert diagnosed(*fixed(image, y, result.findings)).ok


def test_a_resize_with_noise_is_not_verified():
    assert not causes(diagnosed(image, linear(image, {2: 20, 3: 24}, half_pixel) + noise(1, 3, 20, 24) / 50))


def test_what_is_plainly_no_resize_loads_no_compiler():
    script = (
        "import sys, numpy as np, compare_tensors as ct; x = np.random.default_rng(0).random((2, 3, 40, 48), 'f4');"
        "ct.compare(x[0], x[1, :, :20, :24]); ct.compare(x, x[..., 1:-1]); ct.compare(x, x.swapaxes(2, 3) * 2);"
        "assert not {'numba', 'resize_impl', 'ml_dtypes'} & set(sys.modules), sorted(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


photo = (smooth(3, 45, 52) * 255).astype("u1").transpose(1, 2, 0)
thumbnail = np.asarray(Image.fromarray(photo).resize((31, 28), Image.Resampling.LANCZOS))
shrunk = linear(image, {2: 30, 3: 31}, half_pixel)
REARRANGED = {
    "BGR": (image, shrunk[:, ::-1], ["reordered", "resized"]),
    "NHWC": (image, shrunk.transpose(0, 2, 3, 1), ["axis-order", "resized"]),
    "no batch": (image, shrunk[0], ["reshaped", "resized"]),
    "a blob": (photo, thumbnail[..., ::-1].transpose(2, 0, 1)[None], ["axis-order", "reordered", "resized"]),
    "normalised": (image, ((shrunk - MEAN) / STD)[0].transpose(1, 2, 0), ["axis-order", "resized", "affine"]),
    "Pillow, channels first": (photo.transpose(2, 0, 1)[None], thumbnail.transpose(2, 0, 1)[None], ["resized"]),
}


@pytest.mark.parametrize("name", REARRANGED)
def test_with_the_channels_elsewhere(name):
    x, y, expected = REARRANGED[name]
    for pair in ((x, y), (y, x)):
        result = diagnosed(*pair)
        assert causes(result) == expected
        assert diagnosed(*fixed(*pair, result.findings)).ok
