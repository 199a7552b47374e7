"""Readers against files that torch and Polygraphy wrote."""

import numpy as np
import pytest
import torch
from polygraphy.comparator import IterationResult, RunResults
from polygraphy.json import save_json
from safetensors.torch import save_file

import compare_tensors as ct
from compare_tensors import readers
from compare_tensors.readers.memory import as_side

X = torch.tensor([[0.5, 2, 0], [4, 1, 8]])
TYPES = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float64]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("zipped", [True, False])
def test_every_type_by_every_route(tmp_path, dtype, zipped):
    view = X.to(dtype).t()[1:]
    save_file({"x": view.contiguous()}, tmp_path / "a.safetensors")
    torch.save(
        {"x": view if zipped or dtype.itemsize > 1 else X.t()[1:]},
        tmp_path / "a.bin",
        _use_new_zipfile_serialization=zipped,
    )
    assert ct.load(tmp_path / "a.bin")["x"].astype("f4").tolist() == [[2, 1], [0, 8]]
    for values in (as_side(view).array(), ct.load(tmp_path / "a.safetensors")["x"]):
        assert f"torch.{values.dtype}" == str(dtype)
        assert values.astype("f4").tolist() == [[2, 1], [0, 8]]


@pytest.mark.filterwarnings("ignore")
def test_unusual_tensors():
    quantized = torch.quantize_per_tensor(X, 0.5, 0, torch.quint8)
    for tensor in (torch.nn.Parameter(X) * 1, X.to_sparse(), X.to_sparse_csr(), quantized, (X * -1j).conj().imag):
        assert as_side(tensor).array().tolist() == X.tolist()
    assert as_side((X * 1j).conj()).array()[0, 1] == -2j
    assert as_side(X[0, 0].bfloat16()).array() == 0.5
    assert np.shares_memory(as_side(X).array(), X.numpy())
    assert list(as_side(torch.nested.nested_tensor([X[0], X[1, :2]]))) == ["0", "1"]
    with pytest.raises(ct.UsageError, match="meta"):
        as_side(X.to("meta"))


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_content_decides(tmp_path, name):
    torch.save(torch.arange(3), tmp_path / name)
    np.testing.assert_array_equal(ct.load(tmp_path / name), np.arange(3), strict=True)


def test_nested_containers(tmp_path):
    torch.save({"model": {"w": X}, "hidden": (X, X.to_sparse()), "epoch": 3, "by": "me"}, path := tmp_path / "a.pt")
    assert list(ct.load(path)) == ["model.w", "hidden.0", "hidden.1", "epoch"]
    assert ct.load(path)["hidden.1"].tolist() == X.tolist()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_never_run(tmp_path, zipped):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"x": X, "y": Touch()}, path := tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ct.ReadError, match="never loaded"):
        ct.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_program_is_told_from_a_checkpoint(tmp_path):
    torch.export.save(torch.export.export(torch.nn.Linear(3, 1), (X,)), tmp_path / "a.pt2")
    torch.save(X, tmp_path / "b.pt")
    assert readers.model_kind((tmp_path / "a.pt2").rename(tmp_path / "a")) == "pt2"
    assert readers.model_kind(tmp_path / "b.pt") is None


def test_polygraphy(tmp_path):
    results = RunResults()
    results.append(("first-12:00", [IterationResult({"y": X.numpy() * k}) for k in (1, 2)]))
    results.append(("second-12:00", [IterationResult({"y": X * 3})]))
    results.save(str(tmp_path / "out.json"))
    found = {name: values[1, 1] for name, values in ct.load(tmp_path / "out.json").items()}
    assert found == {"y": 1, "iteration1/y": 2, "runner1/y": 3}
    save_json([{"a": X, "b": X.numpy()}], str(tmp_path / "in.json"))
    assert ct.compare(tmp_path / "in.json", {"a": X, "b": X}, exact=True).ok
