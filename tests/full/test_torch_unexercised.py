"""A module and its export that agree on the example, and would not on other inputs."""

import pytest
import torch
from torch import nn

import compare_tensors as ct

X = torch.linspace(-1, 1, 48).reshape(1, 3, 16)


def exported(module, folder):
    path = folder / "model.onnx"
    torch.onnx.export(module.eval(), (X,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    return path


@pytest.mark.parametrize("ours", [nn.ReLU, nn.ReLU6])
@pytest.mark.parametrize("theirs", [nn.ReLU, nn.ReLU6])
def test_a_bound_that_only_one_side_has_gets_a_note(ours, theirs, tmp_path):
    report = ct.verify_export(ours().eval(), X, exported(theirs(), tmp_path))
    assert report.ok and ("clips at 6" in str(report)) == (ours is not theirs)
    assert ("torch clips at 6" in str(report)) == (ours is nn.ReLU6 and theirs is nn.ReLU)


class Flat(nn.Module):
    def __init__(self, is_baked):
        super().__init__()
        self.is_baked, self.bias = is_baked, nn.Parameter(torch.ones(48))

    def forward(self, x):
        rows = int(x.shape[0]) if self.is_baked else x.shape[0]
        return x.reshape(rows, -1) + self.bias.reshape(1, -1)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("is_baked", [False, True])
def test_a_baked_batch_gets_a_note(is_baked, tmp_path):
    module = Flat(is_baked)
    report = ct.verify_export(module, X, exported(module, tmp_path))
    assert report.ok and ("baked batch size" in str(report)) == is_baked
