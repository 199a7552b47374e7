"""A derived tensor gives what numpy gives, by boxes and at points, from memory and from a file."""

import numpy as np
import pytest

from compare_tensors.causes.tensors import views
from compare_tensors.core import gather as reading
from compare_tensors.core.file_tensor import FileTensor
from compare_tensors.core.tensor import ArrayTensor, Origin
from tests.diagnose.planted import noise

VALUES = noise(3, 1500, 40)
ORDER = np.random.default_rng(0).permutation(1500)
VIEWS = {
    "itself": (lambda t: t, VALUES),
    "transposed": (lambda t: views.transpose(t, (2, 0, 1)), VALUES.transpose(2, 0, 1)),
    "a window": (lambda t: views.window(t, np.s_[1:3, 7:900, 39:40]), VALUES[1:3, 7:900, 39:40]),
    "flipped": (lambda t: views.flip(t, 1), VALUES[:, ::-1]),
    "rolled": (lambda t: views.roll(t, 1, -7), np.roll(VALUES, 7, 1)),
    "shuffled": (lambda t: views.take(t, 1, ORDER.__getitem__), VALUES[:, ORDER]),
    "maxima of short rows": (lambda t: views.reduce(np.maximum, t, 0), VALUES.max(0, keepdims=True)),
    "sums across boxes": (lambda t: views.reduce(np.add, t, 1), VALUES.sum(1, "f8", keepdims=True)),
}


@pytest.fixture(params=["memory", "file"])
def tensor(request, tmp_path, monkeypatch):
    monkeypatch.setattr(views, "BUDGET", 10_000)
    if request.param == "memory":
        return ArrayTensor(VALUES)
    (tmp_path / "values").write_bytes(b"header.." + VALUES.tobytes())
    return FileTensor(str(tmp_path / "values"), 8, VALUES.shape, VALUES.dtype, Origin())


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("count", [0, 1, 50, 30_000])
def test_values(tensor, name, count):
    derive, expected = VIEWS[name]
    points = tuple(np.random.default_rng(count).integers(0, expected.shape, (count, 3)).T)
    np.testing.assert_allclose(reading.gather(derive(tensor), points), expected[points], atol=1e-5)
    np.testing.assert_allclose(derive(tensor).array(), expected, atol=1e-5)
