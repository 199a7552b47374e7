"""A file that changes once it is open is never read as a mix of two versions."""

import os

import numpy as np
import pytest
from safetensors.numpy import save_file

import compare_tensors as ct
from compare_tensors.readers import open_side

X = np.arange(100_000, dtype=np.float32)
WRITERS = {
    "x.npy": np.save,
    "x.npz": lambda path, values: np.savez(path, x=values),
    "deflated.npz": lambda path, values: np.savez_compressed(path, x=values),
    "x.safetensors": lambda path, values: save_file({"x": values}, path),
    "x.output.100000.fp32.raw": lambda path, values: values.tofile(path),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_changed_file_is_reported(tmp_path, name, in_place, in_folder):
    (folder := tmp_path / "run").mkdir()
    WRITERS[name](path := folder / name, X + 1)
    os.utime(path, (0, 0))  # or the clock may not tick before the next write
    side = open_side(folder if in_folder else path)
    WRITERS[name](new := path if in_place else tmp_path / name, X)
    os.replace(new, path)
    with pytest.raises(ct.ReadError, match=f"{name}.*while it was read"):
        ct.compare(X, side)


def test_views_of_a_file_notice_too(tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    view = open_side(path).reshaped((100, 1000)).transposed((1, 0)).sliced((slice(0, 5), slice(0, 5)))
    np.save(tmp_path / "new.npy", X)
    os.replace(tmp_path / "new.npy", path)
    with pytest.raises(ct.ReadError, match="replaced or rewritten"):
        view.array()
