"""The script in a bug report. It needs numpy and the runtime, and nothing of ours."""

import os
import shlex
from collections.abc import Sequence

from compare_tensors.backends.runtimes.driver import typed
from compare_tensors.options import Options

FRAME = '''"""Runs model.onnx on inputs.npz, and exits 1 unless that gives reference.npz."""

import os
import sys

import numpy as np

os.chdir(os.path.dirname(os.path.abspath(__file__)))
with np.load("inputs.npz") as saved:
    feeds = {{name: saved[name] for name in {inputs!r}}}
names = {outputs!r}
settings = {settings!r}
{body}
is_right = True
for name, got in zip(names, outputs):
    wanted = np.load("reference.npz")[name].astype(np.float64)
    got = np.asarray(got, np.float64)
    print(name, "should be", wanted.shape, wanted.ravel()[:8], "and is", got.shape, got.ravel()[:8], sep="\\n    ")
    allowed = {tolerance:.2g} * np.linalg.norm(wanted[np.isfinite(wanted)]) / np.sqrt(max(wanted.size, 1))
    is_right &= got.squeeze().shape == wanted.squeeze().shape and np.allclose(
        got.squeeze(), wanted.squeeze(), rtol=0, atol=allowed, equal_nan=True
    )
print("right" if is_right else "WRONG")
sys.exit(not is_right)
'''
BODIES = {
    "onnxruntime": """
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

options = ort.SessionOptions()
level = settings.pop("optimization", "all")
level = "ORT_DISABLE_ALL" if level == "none" else f"ORT_ENABLE_{level.upper()}"
options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
for key in [key for key in settings if "." in key]:
    options.add_session_config_entry(key, settings.pop(key))
start = settings.pop("provider", "cpu").lower()
provider = next(each for each in ort.get_available_providers() if each.lower().startswith(start))
outputs = ort.InferenceSession("model.onnx", options, [(provider, settings)]).run(names, feeds)
""",
    "openvino": """
sys.modules["openvino_telemetry"] = None  # send no usage data
import openvino

compiled = openvino.Core().compile_model("model.onnx", settings.pop("device", "CPU"), settings)
outputs = compiled(list(feeds.values())).to_tuple()
""",
    "tract": """
import tract

model = tract.onnx().load("model.onnx").into_model()
if "transform" in settings:
    model.transform(settings["transform"])
    for name, fact in zip(list(feeds), model.input_facts()):
        if str(fact).lower().endswith("f16"):
            feeds[name] = feeds[name].astype(np.float16)
if "runtime" in settings:
    runnable = tract.runtime_for_name(settings["runtime"]).prepare(model)
else:
    runnable = model.into_runnable()
outputs = [each.to_numpy() for each in runnable.run(list(feeds.values()))]
""",
    "opencv": """
import cv2


def constant(prefix, key, default):
    return getattr(cv2.dnn, prefix + settings.get(key, default).upper().removeprefix(prefix))


net = cv2.dnn.readNetFromONNX("model.onnx", constant("ENGINE_", "engine", "auto"))
if settings.keys() & {"backend", "target"}:
    net.setPreferableBackend(constant("DNN_BACKEND_", "backend", "default"))
    net.setPreferableTarget(constant("DNN_TARGET_", "target", "cpu"))
for name, values in feeds.items():
    net.setInput(cv2.Mat(values, wrap_channels=False), name)
outputs = net.forward(names)
""",
    "mnn": """
import _tools  # MNN's converter, without the wrapper that uploads usage data
import MNN
from MNN import expr

flags = []
for key, value in settings.items():
    if key.startswith("--"):
        flags += [key] if value is True else [key, str(value)]
_tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn", *flags])
modes = {"thread_num": settings.get("threads", 1)}
for key, kind in {"backend": expr.Backend, "precision": expr.PrecisionMode, "memory": expr.MemoryMode}.items():
    for member in dir(kind):
        if member.lower() == settings.get(key, "").lower():
            modes[key if key == "backend" else key + "_mode"] = getattr(kind, member)
module = MNN.nn.load_module_from_file("model.mnn", list(feeds), names, **modes)
variables = []
for values in feeds.values():
    dtype, kind = (np.float32, expr.float) if values.dtype.kind == "f" else (np.int32, expr.int)
    variables.append(expr.const(np.ascontiguousarray(values, dtype), list(values.shape), expr.NCHW, kind))
outputs = [np.array(expr.convert(each, expr.NCHW).read()) for each in module.forward(variables)]
""",
    "ncnn": """
import importlib.util
import re
import subprocess

import ncnn

pnnx = os.path.join(os.path.dirname(importlib.util.find_spec("pnnx").origin), "pnnx")
flags = [f"{key}={int(settings.pop(key))}" for key in ("fp16", "optlevel") if key in settings]
subprocess.run([pnnx, "model.onnx", *flags], check=True, capture_output=True)
with open("model_ncnn.py") as file:
    axes = {blob: int(axis) for blob, axis in re.findall(r"(\\w+)\\.numpy\\((?:\\), )?batch_index=(\\d+)", file.read())}
net = ncnn.Net()
for key, value in settings.items():
    setattr(net.opt, key, value)
if net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin"):
    raise SystemExit("ncnn does not load what pnnx made of model.onnx")
with net.create_extractor() as extractor:
    for at, values in enumerate(feeds.values()):
        values = np.ascontiguousarray(values, np.int32 if values.dtype.kind in "iu" else np.float32)
        extractor.input(f"in{at}", ncnn.Mat(values, batch_index=axes[f"in{at}"]).clone())
    blobs = [f"out{at}" for at in range(len(names))]
    outputs = [np.array(extractor.extract(blob)[1].numpy(batch_index=axes[blob])) for blob in blobs]
""",
    "command": """
import glob
import subprocess
import tempfile

with tempfile.TemporaryDirectory() as inputs, tempfile.TemporaryDirectory() as results:
    for at, values in enumerate(feeds.values()):
        np.save(f"{inputs}/input_{at}.npy", values)
    words = settings["command"]
    for place, path in {"{model}": "model.onnx", "{inputs}": inputs, "{outputs}": results}.items():
        words = [word.replace(place, path) for word in words]
    subprocess.run(words, check=True)
    outputs = []
    for at, name in enumerate(names):
        (path,) = glob.glob(f"{results}/output_{at}*")
        like = np.load("reference.npz")[name]
        outputs.append(np.load(path) if path.endswith(".npy") else np.fromfile(path, like.dtype).reshape(like.shape))
""",
}
TAKE_TEXT = ("onnxruntime", "openvino", "opencv")


def script(options: Options, inputs: Sequence[str], outputs: Sequence[str], tolerance: float) -> str | None:
    """None for a Python function. `tolerance` is relative to the RMS of an output."""
    if callable(options.runtime):
        return None
    name = "command" if options.runtime_command is not None else (options.runtime or "onnxruntime").lower()
    settings = {key: str(value) if name in TAKE_TEXT else typed(value) for key, value in options.runtime_option.items()}
    for flag in ("provider", "optimization"):
        if (value := getattr(options, f"candidate_{flag}")) is not None:
            settings[flag] = value
    if options.runtime_command is not None:
        settings["command"] = anywhere(options.runtime_command)
    return FRAME.format(
        inputs=list(inputs), outputs=list(outputs), settings=settings, body=BODIES[name], tolerance=tolerance
    )


def anywhere(command: str | Sequence[str]) -> list[str]:
    """The words of a command, with its files named so that it runs from any folder."""
    words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    return [os.path.abspath(word) if os.path.isfile(word) else word for word in words]
