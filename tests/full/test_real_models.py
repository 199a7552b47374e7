"""Real exports: correct pairs have no culprit, and planted faults are all found. docs/models.md has the counts."""

import json

import numpy as np
import onnx
import pytest

from compare_tensors.locate.graph.dumping import dump_model
from compare_tensors.options import Options
from tests.full import pretrained
from tests.graph.networks import FLOAT, Builder, blamed, changed, compared, dumped, fused, halved, normal, renamed


@pytest.fixture(scope="module", params=pretrained.REPOSITORIES)
def real(request):
    return onnx.load(pretrained.onnx_path(request.param)), dict(np.load(pretrained.inputs_path(request.param)))


def as_dump(model, inputs, folder):
    dump_model(model, folder / "dump", Options(inputs=inputs))
    return folder / "dump"


FORMS = {
    "model": lambda model, inputs, folder: renamed(model),
    "dump": as_dump,
    "optimised": lambda model, inputs, folder: renamed(fused(model, folder)),
    "fp16": lambda model, inputs, folder: halved(model),
}


def planted(model):
    """Five faults: node name -> (the edit, its cause)."""
    nodes, weights = list(model.graph.node), {weight.name: tuple(weight.dims) for weight in model.graph.initializer}

    def at(share, *op_types, square=False):
        found = [node for node in nodes if node.op_type in op_types]
        found = [node for node in found if not square or len(set(weights.get(node.input[1], (0, 1))[:2])) == 1]
        return found[int(share * len(found))]

    turned = at(0.5, "Conv" if any(node.op_type == "MaxPool" for node in nodes) else "MatMul", "Gemm", square=True)
    faults = {turned.name: ({turned.input[1]: lambda weight: weight.swapaxes(0, 1)}, "weights")}

    def plant(node, cause, **fault):
        faults[node.name] = {node.name: fault}, cause

    if turned.op_type == "Conv":
        plant(at(0, "MaxPool"), "attribute", pads=[0, 0, 1, 1])
        plant(at(0.8, "Conv", square=True), "attribute", pads=[0, 0, 2, 2])
        plant(at(0.2, "Relu"), "operator", op="LeakyRelu")
        plant(at(0, "ReduceMean"), "operator", op="ReduceMax")
    else:
        plant(at(0.1, "LayerNormalization"), "attribute", epsilon=1e-4)
        plant(at(0.3, "Softmax"), "attribute", axis=2)
        plant(at(0.9, "LayerNormalization"), "attribute", epsilon=0.5)
        if any(node.op_type == "Gelu" for node in nodes):
            plant(at(0.7, "Gelu"), "attribute", approximate="tanh")
        else:
            plant(at(0.7, "Tanh", "Erf"), "operator", op="Softsign")
    return faults


@pytest.mark.parametrize("form", FORMS)
def test_a_correct_pair_has_no_culprit(real, form, tmp_path):
    model, inputs = real
    report = compared(model, FORMS[form](model, inputs, tmp_path), inputs=inputs)
    assert (report["verdict"], report["culprits"]) == ("match", [])
    assert report["graph"]["checked"] == report["graph"]["nodes"]


def test_another_runtime_has_no_culprit(real):
    model, inputs = real
    report = compared(model, dumped(model, inputs))
    assert (report["verdict"], report["culprits"]) == ("match", [])


def test_a_model_agrees_with_its_own_full_optimisation_on_random_inputs(real):
    model, _ = real
    assert compared(model, model, candidate_optimization="all")["verdict"] == "match"


@pytest.mark.parametrize("form", FORMS)
def test_planted_faults_are_all_found(real, form, tmp_path):
    model, inputs = real
    faults = planted(model)
    faulty = changed(model, **{name: edit for edits, _ in faults.values() for name, edit in edits.items()})
    culprits = compared(model, FORMS[form](faulty, inputs, tmp_path), inputs=inputs)["culprits"]
    found = {
        " ".join(culprit["nodes"]): [finding["cause"] for finding in culprit["findings"] if finding["verified"]]
        for culprit in culprits
    }
    expected = {name: cause for name, (_, cause) in faults.items()}
    assert len(faults) == 5 and found.keys() == expected.keys()
    assert all(cause in found[name] for name, cause in expected.items())


def test_a_model_over_two_gigabytes(tmp_path, run):
    side, layers = 4096, 34
    net, x = Builder(x=normal(4, side)), "x"
    weight = net.normal(side, side, scale=side**-0.5)
    with open(tmp_path / "weights", "wb") as file:
        for layer in range(layers):
            stored = onnx.TensorProto(name=f"w{layer}", dims=weight.shape, data_type=FLOAT, raw_data=b"")
            onnx.external_data_helper.set_external_data(stored, "weights", file.tell(), weight.nbytes)
            stored.ClearField("raw_data")
            net.weights.append(stored)
            weight.tofile(file)
            x = net.LeakyRelu(f"act{layer}", net.MatMul(f"dense{layer}", x, stored.name), alpha=0.9)
    assert (tmp_path / "weights").stat().st_size > 2**31
    onnx.save(net.model(), tmp_path / "a.onnx")
    onnx.save(changed(net.model(), act20={"alpha": 0.8}), tmp_path / "b.onnx")
    report = json.loads(run("compare-tensors", "a.onnx", "b.onnx", "--json", code=1).stdout)
    (tmp_path / "weights").unlink()
    assert blamed(report) == {"act20": [("alpha", 0.8)]} and not any("whole" in note for note in report["notes"])
