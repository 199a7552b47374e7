"""Real pretrained networks for tests and benchmarks: each module, its inputs, and its ONNX export, cached on disk.

The weights come from Hugging Face by name; each keeps its publisher's licence.
"""

import os
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from compare_tensors.core.files import atomic

REPOSITORIES = {
    "resnet": "microsoft/resnet-50",
    "dinov2": "facebook/dinov2-small",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "gpt2": "openai-community/gpt2",
}
TEXT = (
    "The model was exported on Tuesday, and by Wednesday its answers had begun to drift. Nobody had changed a weight. "
    "We dumped every layer from both runtimes, laid the numbers side by side, and looked for the place where they part."
)


class Vision(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        return self.model(pixel_values=pixel_values)[0]


class Text(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False)[0]


@cache
def module(name):
    """The network in evaluation mode. It takes `inputs(name)` by position or keyword and returns one tensor."""
    import transformers

    loaders = {"resnet": transformers.AutoModelForImageClassification, "gpt2": transformers.AutoModelForCausalLM}
    model = loaders.get(name, transformers.AutoModel).from_pretrained(REPOSITORIES[name])
    return (Vision if name in ("resnet", "dinov2") else Text)(model).eval()


def inputs(name):
    """Input name -> tensor, in the order of the module's arguments."""
    if name in ("resnet", "dinov2"):
        generator = torch.Generator().manual_seed(0)
        blobs = torch.nn.functional.interpolate(torch.randn(1, 3, 14, 14, generator=generator), 224, mode="bicubic")
        return {"pixel_values": blobs + 0.1 * torch.randn(blobs.shape, generator=generator)}
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORIES[name])
    padding = {"padding": "max_length", "max_length": 128} if name == "minilm" else {}
    tokens = tokenizer(TEXT, return_tensors="pt", **padding)
    return {"input_ids": tokens["input_ids"], "attention_mask": tokens["attention_mask"]}


def export(name):
    """A fresh ONNXProgram from the dynamo exporter."""
    return torch.onnx.export(module(name), tuple(inputs(name).values()), dynamo=True, verbose=False)


def onnx_path(name):
    """The export as one file, made on first use."""
    path = _folder() / f"{name}.onnx"
    if not path.exists():
        with atomic(path) as partial:
            export(name).save(partial, external_data=False)
    return path


def inputs_path(name):
    """The inputs as .npz, under the names that the export gives them."""
    path = _folder() / f"{name}.inputs.npz"
    if not path.exists():
        with atomic(path) as partial:
            np.savez(partial, **{key: value.numpy() for key, value in inputs(name).items()})
    return path


def _folder():
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = home / "compare-tensors-tests" / "-".join(map(version, ("torch", "onnxscript", "transformers")))
    folder.mkdir(parents=True, exist_ok=True)
    return folder
