import io
import os
import sys
import threading

import numpy as np
import onnx
import pytest

import compare_tensors as ct
from compare_tensors.readers import limits

X = np.random.default_rng(0).standard_normal((90, 70), "f4")


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    return path


def written(write, *values):
    write(file := io.BytesIO(), *values)
    return file.getvalue()


def paste(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize(
    "data",
    [written(np.save, X), written(np.savez, X), written(np.savetxt, X), X.tobytes(), repr(X).encode()],
    ids=["npy", "npz", "text", "raw", "printout"],
)
def test_any_format_comes_through_standard_input(monkeypatch, data):
    for reference, is_same in ((X, True), (X + 1, False)):
        paste(monkeypatch, data)
        assert ct.compare(reference, "-").ok == is_same


def test_a_pipe_is_read_anew_each_time(pipe):
    for values in (X, -X):
        writer = threading.Thread(target=pipe.write_bytes, args=[written(np.save, values)])
        writer.start()
        assert np.array_equal(ct.load(pipe), values)
        writer.join()


def test_a_pipe_is_not_waited_on_for_ever(pipe, monkeypatch, refused):
    monkeypatch.setattr(limits, "WRITER_SECONDS", 0)
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0)
    refused(pipe, "nothing writes")
    with open(pipe, "r+b", buffering=0):
        refused(pipe, "sent nothing")


def test_a_pipe_in_a_folder_is_unchecked(pipe):
    np.save(pipe.parent / "x.npy", X)
    assert ct.compare(pipe.parent, pipe.parent).to_dict()["verdict"] == "incomplete"


def test_a_pipe_in_place_of_a_converted_models_weights(saved, tmp_path):
    os.mkfifo(tmp_path / "net.bin")
    with pytest.raises(ct.ReadError, match=r"net\.bin: not a regular file"):
        ct.compare(X, saved("7767517\n", "net.param"))


def test_refusals(monkeypatch, refused):
    paste(monkeypatch, b"")
    refused("-", "nothing came")
    paste(monkeypatch, b"tensor([1., 2.")
    refused("-", "never closed")
    graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(X, "x")])
    paste(monkeypatch, onnx.helper.make_model(graph).SerializeToString())
    refused("-", "a model cannot")
    monkeypatch.setattr(limits, "STREAM_BYTES", 100)
    paste(monkeypatch, X.tobytes())
    refused("-", "only up to")
