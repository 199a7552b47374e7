"""A runtime is one class and one line. The toy here is onnx's own evaluator, with a Celu that ignores its alpha."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import compare_tensors as ct
from compare_tensors.backends.runtime import Runtime
from compare_tensors.backends.runtimes import RUNTIMES

X = np.random.default_rng(0).standard_normal((8, 16), "f4")


class Toy(Runtime):
    name = "toy"

    def load(self, model, folder=None, threads=1):
        model = onnx.ModelProto.FromString(model.SerializeToString())
        for node in model.graph.node:
            if node.op_type == "Softsign":
                raise NotImplementedError("not written yet")
            if node.op_type == "Celu":
                del node.attribute[:]
        evaluator = ReferenceEvaluator(model)
        return lambda feeds, seconds=None: dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(RUNTIMES, "toy", f"{__name__}:Toy")


def model(middle):
    body = f"g (float[8,16] x) => (float[8,16] y) {{ [a] s = Sin(x)  [b] h = {middle} (s)  [c] y = Exp(h) }}"
    return onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 17]>' + body)


def test_a_correct_runtime_matches():
    report = ct.compare(model("Tanh"), runtime="toy", inputs=X)
    assert report.ok and report.to_dict()["candidate"] == "candidate on toy"


def test_options_that_it_would_ignore_are_refused():
    with pytest.raises(ct.UsageError, match="toy takes no --candidate-optimization"):
        ct.compare(model("Tanh"), runtime="toy", candidate_optimization="all")


def test_the_node_that_it_gets_wrong_is_named_with_its_cause():
    (culprit,) = ct.compare(model("Celu <alpha = 2.0>"), runtime="toy", inputs=X).to_dict()["culprits"]
    assert culprit["nodes"] == ["b"]
    assert (culprit["findings"][0]["params"]["name"], culprit["findings"][0]["params"]["candidate"]) == ("alpha", 1)


def test_a_node_that_it_refuses_is_no_match():
    report = ct.compare(model("Softsign"), runtime="toy", inputs=X)
    assert report.verdict == "incomplete" and "toy cannot run this Softsign" in str(report)


def test_the_command_needs_a_known_runtime_and_no_other_side(run, tmp_path):
    onnx.save(model("Tanh"), tmp_path / "m.onnx")
    np.savez(tmp_path / "dump.npz", x=X, s=np.sin(X))
    run("compare-tensors", "m.onnx", "--runtime", "onnxruntime", code=0)
    assert "one of onnxruntime" in run("compare-tensors", "m.onnx", "--runtime", "other", code=2).stderr
    assert "--runtime" in run("compare-tensors", "m.onnx", "dump.npz", "--runtime", "onnxruntime", code=2).stderr
    assert "CANDIDATE" in run("compare-tensors", "m.onnx", code=2).stderr
