"""`conform`, on runtimes with planted faults. They run in this process, but where the command is tested."""

import json
from contextlib import nullcontext

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import compare_tensors as ct
from compare_tensors.backends.runtimes.driver import Crashed
from compare_tensors.conformance import jobs
from tests.runtimes.fakes import LocalRunner, slipping, sound


@pytest.fixture
def conform(monkeypatch):
    monkeypatch.setattr(jobs, "open_runner", lambda options: nullcontext(LocalRunner(options.runtime)))

    def tried(runtime, model=None, **options):
        report = ct.conform(runtime, model, **options)
        return json.loads(json.dumps(report.to_dict(), allow_nan=False)) | {"text": str(report)}

    return tried


def failures(said, verdict="differ"):
    return [case for case in said["cases"] if case["verdict"] == verdict]


def replacing(op_type, formula):
    """`formula` takes the node's inputs and attributes."""

    def runtime(model, feeds):
        (node,) = model.graph.node
        if node.op_type != op_type:
            return sound(model, feeds)
        values = feeds | {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        with np.errstate(all="ignore"):
            return {node.output[0]: formula(*(values[name] for name in node.input), **attributes)}

    return runtime


def dropping(attribute):
    def runtime(model, feeds):
        node = model.graph.node[0]
        kept = [each for each in node.attribute if each.name != attribute]
        del node.attribute[:]
        node.attribute.extend(kept)
        return sound(model, feeds)

    return runtime


def in_bf16(runtime):
    def rounded(values):
        return values.astype(ml_dtypes.bfloat16).astype(values.dtype) if values.dtype == np.float32 else values

    def narrow(model, feeds):
        outputs = runtime(model, {name: rounded(values) for name, values in feeds.items()})
        return {name: rounded(values) for name, values in outputs.items()}

    return narrow


def parsed(body, inputs="float[1,8,64] x"):
    return onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 19]> g ({inputs}) => (float[1,8,64] y)
        <float[1] three = {{3}}, float[64] ones = {{{",".join("1" * 64)}}}> {{ {body} }}""")


def test_a_sound_runtime_matches(conform):
    said = conform(sound, only=["Celu", "argm*", "Softplus,Floor"])
    assert said["verdict"] == "match" and said["precision"] == "fp32" and said["text"].startswith("MATCH")
    assert {case["op_type"] for case in said["cases"]} == {"Celu", "ArgMax", "ArgMin", "Softplus", "Floor"}
    assert {"test_celu", "hard_argmax_select_last_index_1_ties"} <= {case["name"] for case in said["cases"]}


@pytest.mark.parametrize(
    ("op_type", "attribute"),
    [("ArgMax", "select_last_index"), ("Selu", "gamma"), ("RNN", "clip"), ("CumSum", "exclusive"), ("Elu", "alpha")],
)
def test_an_ignored_attribute_is_named(conform, op_type, attribute):
    said = conform(dropping(attribute), only=[op_type, "Relu"])
    assert failures(said) and f"ignores `{attribute}`" in said["text"]
    for case in failures(said):
        (finding,) = case["findings"]
        assert case["op_type"] == op_type and finding["verified"] and finding["params"]["name"] == attribute


@pytest.mark.parametrize(
    ("op_type", "formula", "values"),
    [
        ("Softplus", lambda x: np.log1p(np.exp(x)), "exponents"),
        ("Neg", lambda x: (-x).astype(np.int32).astype(x.dtype) if x.dtype == np.int64 else -x, "wide_integers"),
        ("Floor", lambda x: np.where(x < 0, np.trunc(x) - 1, np.trunc(x)), "ties"),
    ],
)
def test_hard_values_show_what_plain_ones_do_not(conform, op_type, formula, values):
    said = conform(replacing(op_type, formula), only=op_type)
    assert [case["values"] for case in failures(said)] == [values]


def test_unsupported_and_crashed_are_not_wrong(conform):
    def runtime(model, feeds):
        if model.graph.node[0].op_type == "Abs":
            raise Crashed("SIGSEGV")
        if model.graph.node[0].op_type == "Neg":
            raise NotImplementedError("no such layer")
        return sound(model, feeds)

    said = conform(runtime, only=["Abs", "Neg", "Relu"])
    verdicts = {(case["op_type"], case["verdict"]) for case in said["cases"]}
    assert verdicts == {("Abs", "crash"), ("Neg", "unsupported"), ("Relu", "match")}
    assert said["verdict"] == "incomplete" and "SIGSEGV" in said["text"] and "Wrong" not in said["text"]


def test_a_narrow_runtime_is_judged_at_its_precision(conform):
    said = conform(in_bf16(slipping), only=["Celu", "Floor", "ArgMax", "LogSoftmax", "InstanceNormalization", "Tan"])
    assert said["precision"] == "bf16" and {case["op_type"] for case in failures(said)} == {"Celu"}
    assert failures(conform(in_bf16(sound), only="Tan", precision="fp32", diagnose=False))


def test_a_slight_fault_is_not_taken_for_a_precision(conform):
    said = conform(
        replacing("MatMul", lambda a, b: np.asarray(a @ b * 1.005)),
        parsed("y = MatMul(x, w)", "float[1,8,64] x, float[64,64] w"),
    )
    assert said["precision"] == "fp32" and said["verdict"] == "differ"


def test_a_model_is_asked_only_about_its_own_attributes(conform):
    assert conform(slipping, parsed("t = Celu(x) y = Neg(t)"))["verdict"] == "match"
    said = conform(slipping, parsed("[a] s = Celu <alpha = 2.0> (x) [b] t = Celu <alpha = 2.0> (s) y = Celu(t)"))
    assert {tuple(case["nodes"]) for case in failures(said)} == {("a", "b")} and "ignores `alpha`" in said["text"]


def test_a_model_is_tried_on_values_that_its_inputs_do_not_reach(conform):
    def one_pass(x, scale):
        mean = x.mean(-1, keepdims=True)
        return scale * (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + np.float32(1e-5))

    said = conform(replacing("LayerNormalization", one_pass), parsed("y = LayerNormalization(x, ones)"))
    (case,) = failures(said)
    assert "loses the variance" in said["text"]
    assert case["values"] == "offset" and case["findings"][0]["params"]["mechanism"] == "one-pass variance"


def test_a_node_that_cannot_be_judged_is_no_match(conform):
    said = conform(sound, parsed("[dice] t = RandomNormalLike(x) y = Neg(t)"))
    assert said["verdict"] == "incomplete" and [each["name"] for each in said["unchecked"]] == ["dice"]


def test_repro_saves_each_failure(conform, tmp_path):
    said = conform(slipping, only="Celu", repro=tmp_path / "cases")
    assert {each.name for each in (tmp_path / "cases").iterdir()} == {case["name"] for case in failures(said)}
    folder = tmp_path / "cases" / "hard_celu_alpha_2.0"
    outputs = slipping(onnx.load(folder / "model.onnx"), dict(np.load(folder / "inputs.npz")))
    assert ct.compare(folder / "actual.npz", outputs).ok and not ct.compare(folder / "expected.npz", outputs).ok


def test_it_leaves_numpys_random_state_alone(conform):
    np.random.seed(5)
    conform(sound, only="Mish")
    assert np.random.rand() == np.random.RandomState(5).rand()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "Argmx"}, "did you mean ArgMax"),
        ({"only": "RandomNormal"}, "no case to try"),
        ({"atol": 0.0}, "takes no --atol"),
        ({"dims": {"n": 2}}, "is for a model"),
        ({"only": "Abs", "exclude": "A*"}, "leaves no operator"),
        ({"precision": "int8"}, "must be one of"),
    ],
)
def test_bad_requests(conform, options, message):
    with pytest.raises(ct.UsageError, match=message):
        conform(sound, **options)


def test_the_command(run):
    said = json.loads(run("compare-tensors", "conform", "--runtime", "onnxruntime", "--only", "Elu", "--json").stdout)
    assert said["verdict"] == "match" and said["counts"]["match"] == len(said["cases"]) > 3
    assert "needs a runtime" in run("compare-tensors", "conform", "--only", "Elu", code=2).stderr
