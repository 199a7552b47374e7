"""The table of docs/repair.md: `python -m tests.full.repair_table [MODEL ...]`."""

import logging
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

import compare_tensors as ct
from compare_tensors.core.files import atomic
from tests.full import pretrained
from tests.graph.networks import copied
from tests.repair.converters import four_bits, quantised

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def minilm():
    return pretrained.onnx_path("minilm"), dict(np.load(pretrained.inputs_path("minilm")))


def resnet():
    from skimage import data, transform

    photo = (transform.resize(data.chelsea()[:, 75:375], (224, 224)) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pretrained.onnx_path("resnet"), {"pixel_values": photo.transpose(2, 0, 1)[None].astype("f4")}


def smollm2():
    import torch
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(pretrained.TEXT, return_tensors="pt")
    inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    path = pretrained.onnx_path("minilm").with_name("smollm2.onnx")
    if not path.exists():
        module = pretrained.Text(transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)).eval()
        with atomic(path) as partial:
            torch.onnx.export(module, tuple(inputs.values()), dynamo=True).save(partial, external_data=False)
    return path, {name: values.numpy() for name, values in inputs.items()}


def lossy(name, kind, model, inputs):
    if kind == "fp16":
        return convert_float_to_float16(copied(model), keep_io_types=True)
    if name == "ResNet-50":
        return quantised(model, inputs, "QDQ", weight_type="QInt8" if kind == "int8" else "QInt4", per_channel=True)
    if kind == "int8":
        return quantised(model, inputs, "dynamic", weight_type="QInt8", op_types_to_quantize=["MatMul"])
    return four_bits(model)


MODELS = {"MiniLM": minilm, "ResNet-50": resnet, "SmolLM2": smollm2}
BUDGETS = {
    "MiniLM": {"fp16": 0.001, "int8": 0.1, "4 bits": 0.1},
    "ResNet-50": {"fp16": 0.0005, "int8": 0.02, "4 bits": 0.1},
    "SmolLM2": {"fp16": 0.01, "int8": 0.2, "4 bits": 0.1},
}


def row(name, kind, report):
    (output,), cost, whole = report["outputs"], report["cost"], report["lossy"]
    before, after = (
        "NaN" if each["candidate_nonfinite"]["nan"] else f"{each['relative_l2']:.2g}"
        for each in (output["before"], output["after"])
    )
    kinds = ", ".join(
        f"{count} {op_type}"
        for op_type, count in Counter(each["op_type"] for each in report["restored"]).most_common(4)
    )
    shares = (f"{round(100 * cost[key] / whole[key], 3):.2g}%" for key in ("bytes", "multiplications"))
    cells = name, kind, BUDGETS[name][kind], before, after, f"{cost['nodes']} of {whole['nodes']}", *shares, kinds
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or MODELS:
            path, inputs = MODELS[name]()
            for kind, budget in BUDGETS[name].items():
                onnx.save(lossy(name, kind, onnx.load(path), inputs), candidate := Path(scratch, "candidate.onnx"))
                print(
                    row(name, kind, ct.repair(path, candidate, inputs=inputs, max_relative_l2=budget).to_dict()),
                    flush=True,
                )
