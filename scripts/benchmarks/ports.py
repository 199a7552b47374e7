"""A pretrained decoder against its port, beside one forward pass of each."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
import transformers

import compare_tensors as ct
from benchmarks.timing import Row, fastest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rows() -> Iterator[Row]:
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, MODEL, dtype=torch.float32)
    original, port = load(attn_implementation="sdpa").eval(), load(attn_implementation="eager").eval()
    ids = torch.randint(3000, (1, 32), generator=torch.Generator().manual_seed(0))
    faulty = copy.deepcopy(port)
    for layer in faulty.model.layers:
        layer.self_attn.scaling = 1.0
    for title, candidate, faults in (("right", port, 0), ("a slip in all 30 layers", faulty, 30)):
        report = ct.compare(original, candidate, inputs=ids)
        if len(report.to_dict()["culprits"]) != faults:
            raise RuntimeError(f"expected {faults} culprits:\n{report}")
        contenders = partial(ct.compare, original, candidate, inputs=ids), partial(_forward, ids, original, candidate)
        seconds, theirs = fastest(*contenders, repeats=2)
        note = f"{seconds / theirs:.1f} forward passes of each"
        yield Row(f"SmolLM2-135M against a port, 32 tokens, {title}", seconds, "one forward pass of each", theirs, note)


@torch.no_grad()
def _forward(ids: torch.Tensor, *models: torch.nn.Module) -> None:
    for model in models:
        model(ids)
