"""Readers against files that torch and Polygraphy wrote."""

import argparse
from pathlib import Path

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


class Config:
    def __init__(self):
        self.width = 3


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_training_checkpoint(tmp_path, protocol):
    weights = torch.nn.Linear(3, 2).state_dict()
    others = {"t": X.T[1:], "bf": X.bfloat16(), "f8": X.to(torch.float8_e5m2), "p": torch.nn.Parameter(X)}
    plain = {"model": weights, **others, "best": np.float64(0.3), "history": np.float32([[1, 2], [3, 4]]).T}
    args = argparse.Namespace(lr=0.1, data=Path("data"), device=torch.device("cpu"))
    torch.save(plain | {"args": args}, path := tmp_path / "a.pt", pickle_protocol=protocol)
    assert ct.compare(plain | {"args": {"lr": 0.1}}, path, exact=True).ok
    torch.save(plain | {"config": Config()}, path, pickle_protocol=protocol)
    report = ct.compare(path, path).to_dict()
    assert report["verdict"] == "incomplete" and "Config" in report["unchecked"][0]["reason"]


def test_the_old_format_with_a_new_protocol_is_named(tmp_path):
    torch.save(X, path := tmp_path / "a.bin", pickle_protocol=4, _use_new_zipfile_serialization=False)
    with pytest.raises(ct.ReadError, match="protocol"):
        ct.load(path)


def test_a_dtensor_opens_with_no_process_group(tmp_path):
    from torch import distributed
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        torch.save({"w": DTensor.from_local(X, DeviceMesh("cpu", [0, 1]), [Shard(0)])}, path := tmp_path / "a.pt")
    finally:
        distributed.destroy_process_group()
    report = ct.compare({"w": X}, path)
    assert report.ok and "shard" in str(report)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4), (2, 40, 30)])
def test_what_torch_prints(tmp_path, dtype, shape):
    for power in range(-4, 4):
        values = (torch.randn(shape, generator=torch.Generator().manual_seed(power + 4)) * 10.0**power).to(dtype)
        (path := tmp_path / "a.txt").write_text(str(values.requires_grad_() * 1))
        assert ct.compare(values, path).to_dict()["verdict"] != "differ"
        assert not ct.compare(values * -2, path).ok
