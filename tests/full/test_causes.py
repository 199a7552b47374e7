"""Planted causes in real data: activations and logits of ResNet-50 and MiniLM, and photographs.

The reference is a float64 run and the fault is planted in a float32 run, so the drift between them is real.
"""

import copy
from functools import cache

import cv2
import ml_dtypes
import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

from tests.diagnose.planted import (
    FAULTS,
    MEAN,
    STD,
    causes,
    diagnosed,
    found_as_planted,
    lattice,
    put,
    softmax,
    through,
)
from tests.full import pretrained

LAYERS = {
    "resnet": (
        "model.resnet.embedder.embedder.convolution",
        "model.resnet.encoder.stages.1",
        "model.resnet.encoder.stages.2",
    ),
    "minilm": ("model.encoder.layer.0.attention.self.query", "model.encoder.layer.3.intermediate"),
}


def photographs():
    crops = [picture[40:264, 100:324] for picture in (skimage.data.astronaut(), skimage.data.chelsea())]
    return np.stack(crops).transpose(0, 3, 1, 2) / np.float32(255)


@cache
def runs(name):
    """Layer -> (its output in float64, stored as float32; its output in float32)."""
    inputs = (
        {"pixel_values": torch.from_numpy((photographs() - MEAN) / STD)}
        if name == "resnet"
        else pretrained.inputs(name)
    )
    outputs = {}
    for dtype in (torch.float64, torch.float32):
        module = copy.deepcopy(pretrained.module(name)).to(dtype)
        for layer in (*LAYERS[name], ""):

            def keep(_, __, output, layer=layer):
                outputs.setdefault(layer or "output", []).append(output.float().contiguous().numpy().copy())

            module.get_submodule(layer).register_forward_hook(keep)
        with torch.no_grad():
            module(**{key: value.to(dtype) if value.is_floating_point() else value for key, value in inputs.items()})
    return outputs


def tensors():
    for layer in LAYERS["resnet"]:
        yield layer, *runs("resnet")[layer]
    for layer in (*LAYERS["minilm"], "output"):  # as [batch, head, token, feature]
        yield layer, *(np.ascontiguousarray(x.reshape(1, 128, 12, -1).swapaxes(1, 2)) for x in runs("minilm")[layer])
    yield "photographs", photographs(), photographs()


@pytest.mark.parametrize("fault", FAULTS)
def test_activations(fault):
    expected, plant = FAULTS[fault]
    missed = {}
    for layer, reference, candidate in tensors():
        with np.errstate(all="ignore"):
            result = diagnosed(reference, np.ascontiguousarray(plant(candidate)))
        is_feature = fault == "last column" and reference.shape[-1] != reference.shape[-2]  # and so no edge of an image
        if not found_as_planted(result, "slice" if is_feature else expected):
            missed[layer] = [(finding.verified, finding.summary) for finding in result.findings]
    assert not missed


LOGIT_FAULTS = {
    "softmax": ("activation", softmax),
    "log-softmax": ("activation", lambda x: np.log(softmax(x))),
    "softmax in bf16": ("activation precision", lambda x: through(softmax(x), ml_dtypes.bfloat16)),
    "temperature": ("affine activation", lambda x: softmax(x / 2)),
    "clip": ("activation", lambda x: x.clip(-9, 6)),
    "a background class": ("shifted", lambda x: np.pad(x, [(0, 0), (1, 0)])[:, :-1]),
    "batch order": ("reordered", lambda x: x[::-1]),
    "second item never written": ("unwritten", lambda x: put(x, 1, 0)),
    "int8": ("quantized", lattice),
    "bf16": ("precision", lambda x: through(x, ml_dtypes.bfloat16)),
    "byte order": ("wrong-dtype", lambda x: x.byteswap()),
}


@pytest.mark.parametrize("fault", LOGIT_FAULTS)
def test_logits(fault):
    reference, candidate = runs("resnet")["output"]
    expected, plant = LOGIT_FAULTS[fault]
    for pair in ((reference, plant(candidate)), (plant(candidate), reference)):
        assert found_as_planted(diagnosed(*pair), expected)


def test_real_drift_and_other_inputs_have_no_cause():
    for layer, reference, candidate in tensors():
        assert diagnosed(reference, candidate).ok, layer
        assert not causes(diagnosed(reference, candidate, exact=True)), layer
        assert not causes(diagnosed(reference[0, :2], candidate[-1, -2:])), layer
    logits = runs("resnet")["output"][0]
    assert not causes(diagnosed(logits[0], softmax(logits[1])))


def test_a_run_in_bf16_gets_a_hint():
    reference = runs("minilm")["output"][0]
    with torch.no_grad():
        candidate = copy.deepcopy(pretrained.module("minilm")).bfloat16()(**pretrained.inputs("minilm")).float().numpy()
    (hint,) = diagnosed(reference, candidate).findings
    assert (hint.cause, hint.verified, hint.fix.split()[:2]) == ("precision", False, ["--precision", "bf16"])


@pytest.mark.parametrize(
    ("framework", "resize"),
    [
        ("opencv", lambda x: cv2.resize(x, (111, 90))),
        ("opencv", lambda x: cv2.resize(x, (111, 90), interpolation=cv2.INTER_AREA)),
        ("pillow", lambda x: np.asarray(Image.fromarray(x).resize((300, 280), Image.Resampling.LANCZOS))),
    ],
)
def test_a_photograph_resized_by_a_real_library(framework, resize):
    photograph = skimage.data.astronaut()[:200, :260]
    (finding,) = diagnosed(photograph, resize(photograph)).findings
    assert (finding.cause, finding.verified, finding.params["framework"]) == ("resized", True, framework)
