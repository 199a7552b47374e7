"""Real networks: correct exports have no culprit, and a fault planted in one is traced to its module."""

import onnx
import pytest
import torch

import compare_tensors as ct
from tests.full import pretrained
from tests.full.torch_networks import causes, culprits, older


def verify(name, model):
    return ct.verify_export(pretrained.module(name), pretrained.inputs(name), model)


@pytest.mark.parametrize("name", pretrained.REPOSITORIES)
def test_a_correct_export(name):
    report = verify(name, pretrained.onnx_path(name))
    assert report.ok and not culprits(report), str(report)
    assert len(report.to_dict()["tensors"]) > 100


@pytest.mark.parametrize("name", ["resnet", "dinov2"])
def test_the_older_exporter(name):
    report = verify(name, older(pretrained.module(name), tuple(pretrained.inputs(name).values())))
    assert report.ok and len(report.to_dict()["tensors"]) > 100, str(report)


def test_a_saved_program(tmp_path):
    program = torch.export.export(pretrained.module("minilm"), tuple(pretrained.inputs("minilm").values()))
    torch.export.save(program, tmp_path / "minilm.pt2")
    report = ct.compare(tmp_path / "minilm.pt2", pretrained.onnx_path("minilm"))
    assert report.ok and len(report.to_dict()["tensors"]) > 100, str(report)


def test_two_planted_faults():
    model = onnx.load(pretrained.onnx_path("minilm"))
    planted = {"Gelu": (1, "approximate", "tanh"), "LayerNormalization": (9, "epsilon", 1e-3)}
    for op_type, (position, name, value) in planted.items():
        node = [node for node in model.graph.node if node.op_type == op_type][position]
        next(each for each in node.attribute if each.name == name).CopyFrom(onnx.helper.make_attribute(name, value))
    found = [(each["source"]["module"], causes(each)[0]) for each in culprits(verify("minilm", model))]
    assert found == [
        ("model.encoder.layer.1.intermediate.intermediate_act_fn", "attribute"),
        ("model.encoder.layer.4.attention.output.LayerNorm", "attribute"),
    ]
