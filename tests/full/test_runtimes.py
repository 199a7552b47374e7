"""Each runtime's real library: correct models, faults that nobody planted, converted files and bug reports."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

import compare_tensors as ct
from tests.full import deployed
from tests.runtimes.fakes import parsed

FILES = Path(__file__).with_name("converted")
GATED = FILES / "gated17.onnx"
IN_FLOAT32 = {"openvino": {"INFERENCE_PRECISION_HINT": "f32"}, "ncnn": {"fp16": 0}}
X = np.random.default_rng(0).standard_normal((1, 8, 64), "f4")
CONVERT = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules.update(dict.fromkeys(["openvino_telemetry", "MNN.tools"]))
import _tools, onnxruntime, openvino
openvino.save_model(openvino.Core().read_model("m.onnx"), "m.xml", compress_to_fp16=False)
_tools.mnnconvert(["", "-f", "ONNX", "--modelFile", "m.onnx", "--MNNModel", "m.mnn"])
settings = onnxruntime.SessionOptions()
settings.optimized_model_filepath = "m.ort"
onnxruntime.InferenceSession("m.onnx", settings)
"""


def blamed(said):
    return [culprit["nodes"] for culprit in said["culprits"]]


def around(node):
    kind, ones = "float[1,8,64]", ",".join("1" * 64)
    body = f"[a] n = Neg(x) [guilty] t = {node} [b] y = Neg(t)"
    return parsed(body, f"{kind} x", f"{kind} y", f"float[1] three = {{3}}, float[64] ones = {{{ones}}}")


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino", "tract", "opencv", "mnn", "ncnn"])
def test_a_correct_model_matches(runtime):
    x = np.random.default_rng(0).standard_normal((1, 3, 12, 16), "f4")
    before = set(FILES.iterdir())
    said = ct.compare(GATED, runtime=runtime, runtime_option=IN_FLOAT32.get(runtime), inputs=x).to_dict()
    use = said["graph"]["runtime"]
    assert said["verdict"] == "match" and said["graph"]["checked"] == 7
    assert use["compilations"] <= 4 and use["version"] in said["candidate"] and set(FILES.iterdir()) == before


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino", "tract", "opencv", "mnn", "ncnn"])
def test_an_option_that_it_lacks_is_refused(runtime):
    with pytest.raises(ct.UsageError, match="--runtime-option"):
        ct.compare(GATED, runtime=runtime, runtime_option="no_such_option=1")


def test_the_precision_of_its_defaults_is_found():
    said = ct.compare(GATED, runtime="ncnn").to_dict()
    assert not said["culprits"] and said["findings"][0]["params"]["precision"] == "fp16"


# Seen in tract 0.23.9, OpenCV 5.1, MNN 3.6.1 and OpenVINO 2026.5. A release that mends one fails its test.
@pytest.mark.parametrize(
    ("runtime", "node", "x"),
    [
        ("tract", "Celu <alpha = 2.0> (n)", X),
        ("opencv", "LayerNormalization(n, ones)", X + 300),
        ("mnn", "Mod <fmod = 1> (n, three)", X * 5),
    ],
)
def test_a_real_fault_gets_a_bug_report_that_runs(runtime, node, x, tmp_path):
    said = ct.compare(around(node), runtime=runtime, inputs=x, repro=tmp_path / "bug").to_dict()
    assert blamed(said) == [["guilty"]] and said["culprits"][0]["wrong_side"] == "candidate"
    folder = tmp_path / "bug/01-guilty"
    assert np.load(folder / "inputs.npz")["n"].size < x.size / 2
    assert "compare_tensors" not in (folder / "run.py").read_text()
    done = subprocess.run([sys.executable, folder / "run.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "WRONG" in done.stdout, done.stderr


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino", "ncnn"])
def test_the_script_passes_a_runtime_that_is_right(runtime, tmp_path):
    from compare_tensors.backends.runtimes.scripts import script
    from compare_tensors.options import Options

    onnx.save(around("Relu(n)"), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=X)
    np.savez(tmp_path / "reference.npz", y=np.minimum(X, 0))
    (tmp_path / "run.py").write_text(script(Options(runtime=runtime), ["x"], ["y"], 1e-3))
    done = subprocess.run([sys.executable, tmp_path / "run.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_operator_that_it_lacks_is_named():
    said = ct.compare(around("Hardmax(n)"), runtime="mnn", inputs=X).to_dict()
    assert said["verdict"] == "incomplete" and said["findings"][0]["params"]["nodes"] == ["guilty"]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    (folder / "m.onnx").write_bytes(GATED.read_bytes())
    pnnx = Path(find_spec("pnnx").origin).with_name("pnnx")
    for command in ([sys.executable, "-c", CONVERT], [pnnx, "m.onnx", "fp16=0"]):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("name", ["m.xml", "m.mnn", "m.ncnn.param", "m.ort"])
def test_a_converted_file_matches_its_model_and_no_other(converted, name):
    options = {"runtime_option": IN_FLOAT32["openvino"]} if name == "m.xml" else {}
    assert ct.compare(GATED, converted / name, **options).ok
    other = onnx.load(GATED)
    (relu,) = (node for node in other.graph.node if node.op_type == "Relu")
    relu.op_type = "Abs"
    (nodes,) = blamed(ct.compare(other, converted / name, **options).to_dict())
    assert relu.name in nodes


def test_what_a_converter_lost_is_found_in_a_tflite():
    assert ct.compare(GATED, FILES / "gated17.tflite").ok
    (culprit,) = ct.compare(FILES / "gated18.onnx", FILES / "gated18.tflite").to_dict()["culprits"]
    assert culprit["nodes"] == ["up"] and culprit["findings"][0]["verified"]


def quantized_tflite(path):
    """y = sigmoid(a - b) in int8, channels last, with its inputs nameless and in the other order."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def made(kind, **fields):
        record = getattr(schema, f"{kind}T")()
        vars(record).update(fields)
        return record

    steps = {"arg0": (1 / 32, 0), "arg1": (1 / 32, 3), "difference": (1 / 16, 0), "result": (1 / 256, -128)}
    tensors = [
        made("Tensor", name=name, shape=[1, 6, 6, 6], type=schema.TensorType.INT8, quantization=quantization)
        for name, (scale, zero) in steps.items()
        for quantization in [made("QuantizationParameters", scale=[scale], zeroPoint=[zero])]
    ]
    codes = [schema.BuiltinOperator.SUB, schema.BuiltinOperator.LOGISTIC]
    operators = [made("Operator", inputs=[1, 0], outputs=[2]), made("Operator", opcodeIndex=1, inputs=[2], outputs=[3])]
    model = made(
        "Model",
        version=3,
        buffers=[made("Buffer")],
        operatorCodes=[made("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code) for code in codes],
        subgraphs=[made("SubGraph", tensors=tensors, inputs=[0, 1], outputs=[3], operators=operators)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())
    return path


@pytest.mark.parametrize(("activation", "verdict"), [("Sigmoid", "match"), ("Tanh", "differ")])
def test_quantised_and_reordered_inputs_are_mapped(activation, verdict, tmp_path):
    kind = "float[1,6,6,6]"
    model = parsed(f"[sub] d = Sub(a, b) [act] y = {activation}(d)", f"{kind} a, {kind} b", f"{kind} y")
    report = ct.compare(model, quantized_tflite(tmp_path / "q.tflite"))
    assert report.verdict == verdict, str(report)
    assert "b = arg0, a = arg1" in str(report) and not report.to_dict()["findings"]


def test_two_converted_files_are_compared_by_their_outputs():
    x = np.random.default_rng(0).standard_normal((1, 12, 16, 3), "f4")
    assert ct.compare(FILES / "gated17.tflite", FILES / "gated18.tflite", inputs=x).verdict == "differ"


@pytest.mark.parametrize("name", ["m.tflite", "m.mnn", "m.param", "m.ort", "m.xml"])
def test_a_damaged_file_is_a_read_error(name, tmp_path):
    (tmp_path / name).write_bytes(b"<net" + bytes(range(200)))
    with pytest.raises(ct.ReadError, match="cannot load it"):
        ct.compare(GATED, tmp_path / name)


@pytest.mark.parametrize(
    ("model", "runtime"),
    [("resnet18", "openvino"), ("resnet18", "mnn"), ("resnet18", "opencv"), ("minilm", "tract"), ("minilm", "opencv")],
)
def test_pretrained_models_give_no_culprit(model, runtime, tmp_path):
    path, inputs = getattr(deployed, model)(tmp_path)
    said = ct.compare(path, runtime=runtime, inputs=inputs).to_dict()
    assert not said["culprits"] and said["graph"]["runtime"]["compilations"] <= 4
    assert said["verdict"] == "match" or said["findings"][0]["cause"] == "precision"


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_module_is_followed_from_its_line_to_the_runtime(is_saved, tmp_path):
    import torch

    class Net(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.celu(x * 2, alpha=2.0) + 1

    x = torch.from_numpy(X)
    if is_saved:
        torch.export.save(torch.export.export(Net(), (x,)), tmp_path / "net.pt2")
        report = ct.compare(tmp_path / "net.pt2", runtime="tract")
    else:
        report = ct.compare(Net().eval(), runtime="tract", inputs=(x,))
    (culprit,) = report.to_dict()["culprits"]
    assert culprit["op_type"] == "Celu" and Path(culprit["source"]["file"]).name == Path(__file__).name


def test_integers_that_ncnn_only_moves_are_read_as_integers():
    model = parsed("y = Transpose <perm = [0, 2, 1]> (x)", "int64[1,4,5] x", "int64[1,5,4] y")
    assert ct.compare(model, runtime="ncnn", inputs=np.arange(-3, 17).reshape(1, 4, 5)).ok


def test_what_pnnx_numbered_is_not_reordered_to_fit(tmp_path):
    def model(body):
        return parsed(body, "float[1,8,64] a, float[1,8,64] b", "float[1,8,64] y, float[1,8,64] z")

    onnx.save(model("d = Sub(a, b) y = Relu(d) z = Sigmoid(d)"), tmp_path / "m.onnx")
    pnnx = Path(find_spec("pnnx").origin).with_name("pnnx")
    subprocess.run([pnnx, "m.onnx"], cwd=tmp_path, check=True, capture_output=True)
    assert ct.compare(tmp_path / "m.onnx", tmp_path / "m.ncnn.param").ok
    for body in ("d = Sub(b, a) y = Relu(d) z = Sigmoid(d)", "d = Sub(a, b) z = Relu(d) y = Sigmoid(d)"):
        assert ct.compare(model(body), tmp_path / "m.ncnn.param").verdict == "differ"


def test_a_converted_file_gets_further_draws(tmp_path):
    """MNN's Softplus stops at 87."""
    onnx.save(around("Softplus(n)"), tmp_path / "m.onnx")
    subprocess.run([sys.executable, "-c", CONVERT], cwd=tmp_path, check=True, capture_output=True)
    assert ct.compare(tmp_path / "m.onnx", tmp_path / "m.mnn", inputs=X).ok
    report = ct.compare(tmp_path / "m.onnx", tmp_path / "m.mnn")
    assert blamed(report.to_dict()) == [["guilty"]] and "with large values" in str(report)


def test_the_script_of_a_refusal_stops_at_the_refusal(tmp_path):
    ct.compare(parsed("[guilty] y = Hardmax(x)"), runtime="ncnn", repro=tmp_path / "bug")
    done = subprocess.run([sys.executable, tmp_path / "bug/01-guilty/run.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "does not load" in done.stderr and "Traceback" not in done.stderr
