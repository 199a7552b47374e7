"""Tensors inside caches and other objects, and torch files that change."""

import os
from collections import deque
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch import nn

import compare_tensors as ct
from compare_tensors.readers import open_side

X = torch.arange(48.0).reshape(1, 2, 3, 8)
CONFIG = transformers.LlamaConfig(
    vocab_size=16, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
)


def dynamic(values):
    cache = transformers.DynamicCache()
    cache.update(X, values, 0)
    return cache


def static(values):
    cache = transformers.StaticCache(CONFIG, max_cache_len=4)
    cache.update(X, values, 0)
    return cache


def encoder_decoder(values):
    return transformers.EncoderDecoderCache(dynamic(X), dynamic(values))


def namespace(values):
    return SimpleNamespace(values=values, name="state")


class Returning(nn.Module):
    def __init__(self, wrap=None, offset=0):
        super().__init__()
        self.wrap, self.offset = wrap, offset

    def forward(self, x):
        return (x.relu(), self.wrap(x + self.offset)) if self.wrap else x.relu()


def recorded(module, folder):
    with ct.record(module, folder):
        module(X)
    return folder


def verdict(report):
    return report.to_dict()["verdict"]


@pytest.mark.parametrize("wrap", [dynamic, static, encoder_decoder])
def test_a_cache_is_compared(wrap):
    ct.assert_close(wrap(X), wrap(X))
    assert verdict(ct.compare(wrap(X), wrap(X + 100))) == "differ"
    assert verdict(ct.compare({"logits": X, "cache": wrap(X)}, {"logits": X, "cache": wrap(X + 100)})) == "differ"


@pytest.mark.parametrize("wrap", [dynamic, encoder_decoder, namespace, torch.Tensor.numpy])
def test_what_an_object_holds_is_recorded(wrap, tmp_path):
    first, same, other = (recorded(Returning(wrap, n), tmp_path / str(at)) for at, n in enumerate((0, 0, 100)))
    assert ct.compare(first, same).ok
    assert verdict(ct.compare(first, other)) == "differ"


def test_a_compiled_model_records_its_cache(tmp_path):
    model = transformers.LlamaForCausalLM(CONFIG).eval()
    for name, module in (("eager", model), ("compiled", torch.compile(model, backend="eager", fullgraph=True))):
        with ct.record(module, tmp_path / name), torch.no_grad():
            module(torch.tensor([[1, 2, 3]]))
    assert any(name.endswith("[layers][0][keys]") for name in ct.load(tmp_path / "compiled"))
    assert ct.compare(tmp_path / "eager", tmp_path / "compiled").ok


def test_an_opaque_result_is_unchecked(tmp_path):
    module = Returning(lambda values: iter([values])).eval()
    folder = recorded(module, tmp_path / "run")
    export = torch.onnx.export(Returning().eval(), (X,), verbose=False)
    for report in (ct.compare(folder, folder).to_dict(), ct.verify_export(module, (X,), export).to_dict()):
        assert (report["verdict"], [each["name"] for each in report["unchecked"]]) == ("incomplete", ["output[1]"])


def test_an_export_is_held_to_what_an_object_holds():
    export = torch.onnx.export(Returning(lambda values: values, 1).eval(), (X,), verbose=False)
    assert ct.verify_export(Returning(namespace, 1).eval(), (X,), export).ok
    assert verdict(ct.verify_export(Returning(namespace, 100).eval(), (X,), export)) == "differ"
    without = torch.onnx.export(Returning().eval(), (X,), verbose=False)
    report = ct.verify_export(Returning(dynamic).eval(), (X,), without).to_dict()
    assert "output[1][layers][0][values]" in report["only_reference"]


def test_a_stock_decoder_is_exported_with_its_cache():
    sizes = {"vocab_size": 16, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.MistralConfig(num_hidden_layers=1, num_key_value_heads=1, sliding_window=8, **sizes)
    model = transformers.MistralForCausalLM(config).eval()
    with torch.no_grad():
        _, (name, cache) = model(torch.tensor([[1, 2, 3]])).items()  # its name depends on the version
    report = ct.verify_export(model, {"input_ids": torch.tensor([[4]]), name: cache})
    assert report.ok, str(report)
    shapes = {each["name"]: each["shape_reference"] for each in report.to_dict()["tensors"]}
    assert shapes[f"output.{name}.layers.0.keys"] == [1, 1, 4, 8]
    assert cache.get_seq_length() == 3


def test_views_in_a_torch_file(tmp_path):
    views = {"turned": X.transpose(1, 3), "cut": X[0, 1, 1:, ::3], "wide": X[0, 0, 0].expand(5, 8), "one": X.max()}
    views |= {"half": X.bfloat16(), "none": X[:0].clone(), "sparse": X.to_sparse(), "flags": X > 3}
    torch.save(views, path := tmp_path / "x.pt")
    assert ct.compare(views, path, exact=True).ok


@pytest.mark.parametrize("length", [10, 100_000])
def test_a_torch_file_that_is_rewritten(tmp_path, length):
    torch.save(torch.zeros(100_000), path := tmp_path / "x.pt")
    os.utime(path, (0, 0))
    side = open_side(path)
    torch.save(torch.ones(length), path)
    with pytest.raises(ct.ReadError, match="while it was read"):
        ct.compare(torch.ones(100_000), side)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_checkpoint_with_a_version_a_window_of_losses_and_a_range(tmp_path, protocol):
    def saved(name, loss=0.5, epochs=9):
        extras = {"torch": torch.__version__, "losses": deque([1.0, loss], 20), "epochs": range(epochs)}
        torch.save({"x": X, "part": slice(2), **extras}, tmp_path / name, pickle_protocol=protocol)
        return tmp_path / name

    assert verdict(ct.compare(saved("a.pt"), saved("b.pt"))) == "match"
    assert verdict(ct.compare(saved("a.pt"), saved("b.pt", loss=0.6))) == "differ"
    assert verdict(ct.compare(saved("a.pt"), saved("b.pt", epochs=8))) == "differ"
