"""ct.record: every submodule's output, in call order, eager or compiled."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import compare_tensors as ct
from tests.full.torch_networks import noise


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.act = nn.ReLU(inplace=True)
        self.rnn = nn.LSTM(4, 4)
        self.body = nn.Sequential(nn.Linear(4, 4))

    def forward(self, x):
        x = self.act(self.body(x))
        return {"logits": self.act(self.rnn(x)[0] - 0.1) + 1}


NAMES = ["body.0", "body", "act", "rnn[0]", "rnn[1][0]", "rnn[1][1]", "act#2", "output[logits]"]


def test_outputs_in_call_order(tmp_path):
    module, x = Twice(), noise(3, 4)
    with ct.record(module, tmp_path / "run"):
        logits = module(x)["logits"]
    dump = ct.load(tmp_path / "run")
    assert list(dump) == NAMES and logits.requires_grad
    linear = module.body[0]
    before_relu = x.numpy() @ linear.weight.detach().numpy().T + linear.bias.detach().numpy()
    assert before_relu.min() < 0
    np.testing.assert_allclose(dump["body"], before_relu, atol=1e-6)
    np.testing.assert_array_equal(dump["output[logits]"], logits.detach())
    assert not any(part._forward_hooks for part in module.modules())


def test_two_runs_part_at_the_changed_layer(tmp_path, run):
    first, x = Twice(), noise(3, 4)
    second = copy.deepcopy(first)
    second.rnn.bias_hh_l0.data += 1
    for name, module in (("a", first), ("b", second)):
        with ct.record(module, tmp_path / name):
            module(x)
    verdicts = {
        each["name"]: each["verdict"] for each in ct.compare(tmp_path / "a", tmp_path / "b").to_dict()["tensors"]
    }
    assert [verdicts[name] for name in NAMES[:4]] == ["match", "match", "match", "differ"]
    assert "rnn[0]" in run("compare-tensors", "a", "b", code=1).stdout


@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiled_against_eager(tmp_path, fullgraph):
    act, x, graphs = nn.ReLU(inplace=True), noise(3, 4), []
    module = nn.Sequential(nn.Linear(4, 4), act, nn.Linear(4, 4), act).eval()

    def backend(graph, inputs):
        graphs.append(graph)
        return lambda *args: tuple(output + 1e-7 for output in graph(*args))

    compiled = torch.compile(module, backend=backend, fullgraph=fullgraph)
    compiled(x)  # before there is any hook
    for name, target, call in (("eager", module, module), ("wrapper", compiled, compiled), ("inner", module, compiled)):
        with ct.record(target, tmp_path / name):
            call(x)
        assert list(ct.load(tmp_path / name)) == ["0", "1", "2", "1#2", "output"]
    report = ct.compare(tmp_path / "eager", tmp_path / "wrapper")
    assert report.ok and not any(each["identical"] for each in report.to_dict()["tensors"])
    assert len(graphs) == 3


def test_bfloat16_into_one_file(tmp_path):
    module = nn.Sequential(nn.Linear(4, 4)).bfloat16()
    with ct.record(module, tmp_path / "run.npz"):
        y = module(noise(2, 4).bfloat16())
    saved = ct.load(tmp_path / "run.npz")["0"]
    assert saved.dtype.name == "bfloat16" and saved.astype(np.float32).tolist() == y.tolist()


def test_nothing_is_left_or_replaced(tmp_path):
    module = Twice()
    with pytest.raises(RuntimeError), ct.record(module, tmp_path / "run"):
        module(noise(3, 5))
    with pytest.raises(ct.UsageError, match="nothing was recorded"), ct.record(module, tmp_path / "run"):
        pass
    assert not list(tmp_path.iterdir()) and not any(part._forward_hooks for part in module.modules())
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ct.UsageError, match="already exists"), ct.record(module, tmp_path):
        module(noise(3, 4))


def test_a_copy_made_in_the_block_works_after_it(tmp_path):
    module, x = Twice(), noise(3, 4)
    with ct.record(module, tmp_path / "run"):
        logits, twin = module(x)["logits"], copy.deepcopy(module)
    assert torch.equal(twin(x)["logits"], logits) and list(ct.load(tmp_path / "run")) == NAMES


def test_a_run_that_returns_no_tensor_leaves_no_folder(tmp_path):
    with (
        pytest.raises(ct.UsageError, match="nothing was recorded"),
        ct.record(module := nn.Identity(), tmp_path / "run"),
    ):
        module("text")
    assert not list(tmp_path.iterdir())


def test_channels_last_outputs(tmp_path):
    image = noise(2, 3, 4, 5).to(memory_format=torch.channels_last)
    with ct.record(module := nn.Identity(), tmp_path / "run"):
        module(image)
    np.testing.assert_array_equal(ct.load(tmp_path / "run")["output"], image)


def test_an_error_in_the_block_is_the_users_own(tmp_path):
    with pytest.raises(FileNotFoundError), ct.record(Twice(), tmp_path / "run"):
        (tmp_path / "absent").read_text()
