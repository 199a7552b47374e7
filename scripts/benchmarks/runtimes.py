"""The whole job on another runtime, beside that runtime's own load and run of the model."""

import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from benchmarks.timing import Row, command, fastest, process

sys.path.insert(0, str(Path(__file__).parents[2]))  # the test suite builds the models

START = "import sys, numpy; path, feeds = sys.argv[1], dict(numpy.load(sys.argv[2]))\n"
ALONE = {
    "openvino": """sys.modules["openvino_telemetry"] = None
import openvino
openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feeds)""",
    "tract": """import tract
model = tract.onnx().load(path)
model_inputs = [feeds[model.input_name(at)] for at in range(model.input_count())]
model.into_model().into_runnable().run(model_inputs)""",
}
OPTIONS = {"openvino": ["--runtime-option", "INFERENCE_PRECISION_HINT=f32"], "tract": []}


def rows() -> Iterator[Row]:
    from tests.full import deployed

    with tempfile.TemporaryDirectory() as scratch:
        models = {"ResNet-18": deployed.resnet18(Path(scratch)), "MiniLM": deployed.minilm(Path(scratch))}
        for (title, (path, inputs)), runtime in product(models.items(), ALONE):
            ours = command("compare-tensors", path, "--runtime", runtime, "--inputs", inputs, *OPTIONS[runtime])
            alone = command("python", "-c", START + ALONE[runtime], path, inputs)
            seconds = fastest(process(ours), process(alone), repeats=2)
            yield Row(f"{title} on {runtime}", seconds[0], "one load and run", seconds[1], "every node is checked")
