"""The suite that `resize-check cases` wrote, on a runtime that we drive."""

from dataclasses import replace

import numpy as np
import onnx

from compare_tensors.backends.runtime import Values
from compare_tensors.backends.runtimes import open_runner
from compare_tensors.backends.runtimes.driver import RunFailure
from compare_tensors.backends.runtimes.onnxruntime import OnnxRuntime
from compare_tensors.conformance import trial
from compare_tensors.options import Options
from compare_tensors.resizing import grade as grading
from compare_tensors.results import Comparison


def grade(folder: str, worded: grading.Wording, options: Options) -> Comparison:
    with open_runner(options) as runner:

        def run(model: onnx.ModelProto, feeds: Values, like: np.ndarray) -> np.ndarray:
            try:
                return trial.outputs_of(runner, model, feeds, {"Y": like})["Y"]
            except RunFailure as failure:
                raise grading.NotRun(trial.verdict_of(failure), str(failure)) from None

        has_known_quirks = options.runtime == "onnxruntime"
        graded = grading.grade(folder, worded, onnxruntime=has_known_quirks, driven=grading.Driven(runner.label, run))
        if graded.verdict != "differ" or (precision := trial.precision_of(runner, OnnxRuntime())) == "fp32":
            return graded
    note = (
        f"{runner.name} computes in {precision}, and a grade demands float32's digits; --runtime-option may set that."
    )
    return replace(graded, notes=(*graded.notes, note))
