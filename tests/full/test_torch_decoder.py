"""A decoder and its export, step by step. The exports are made here, as users make them, with a slip or without."""

import warnings

import pytest
import torch
import transformers
from torch import nn

import compare_tensors as ct

IDS = torch.tensor([[5, 9, 2, 7, 11, 3]])
PARTS = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]


@pytest.fixture(scope="module")
def gpt2():
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_embd": 16, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(initializer_range=0.3, **sizes)).eval()


class Wrapper(nn.Module):
    def __init__(self, model, slip):
        super().__init__()
        self.model, self.slip = model, slip

    def forward(self, ids, mask, positions, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        if self.slip == "counts the padding":
            positions = positions * 0 + torch.arange(mask.shape[1])[-ids.shape[1] :]
        if self.slip == "wraps around":
            positions = positions % 8
        logits = self.model(ids, cache, attention_mask=mask, position_ids=positions).logits
        present = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        return logits, *(present[::-1] if self.slip == "reverses the cache" else present)[: len(past)]


def exported(model, slip=None, parts=PARTS):
    ids, free = IDS.repeat(2, 1), torch.export.Dim.AUTO
    past = [torch.zeros(2, 2, 3, 8) for _ in parts]
    args = ids, torch.ones(2, 9 if parts else 6, dtype=torch.long), ids.clone(), past
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(
            Wrapper(model, slip).eval(),
            args,
            input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{p}" for p in parts)],
            output_names=["logits", *(f"present.{part}" for part in parts)],
            dynamic_shapes=(*[{0: free, 1: free}] * 3, [{0: free, 2: free}] * len(parts)),
            verbose=False,
        )


def test_a_stock_decoder_matches_the_export_that_is_made_for_it():
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_key_value_heads=1, **sizes)
    report = ct.verify_decoder(transformers.LlamaForCausalLM(config).eval(), IDS, steps=2)
    assert report.ok, str(report)
    assert sum(tensor["name"].startswith("logits at") for tensor in report.to_dict()["tensors"]) == 6


def test_an_export_without_a_cache(gpt2):
    report = ct.verify_decoder(gpt2, IDS, exported(gpt2, parts=[]), steps=1)
    assert report.ok, str(report)


@pytest.mark.parametrize(
    ("slip", "place"),
    [
        ("counts the padding", (0, True, 1, 3)),
        ("wraps around", (3, False, 0, 8)),
        ("reverses the cache", (1, False, 0, 6)),
    ],
)
def test_the_step_and_the_token_at_which_they_part(gpt2, slip, place):
    report = ct.verify_decoder(gpt2, IDS, exported(gpt2, slip))
    said = report.to_dict()
    assert said["verdict"] == "differ" and f"at position {place[3]} of row {place[2]}" in str(report)
    assert tuple(said["findings"][0]["params"][key] for key in ("step", "is_padded", "row", "position")) == place


def test_what_is_no_decoder_is_refused(gpt2):
    for module, ids, message in (
        (nn.Identity().eval(), IDS, "fails on these input_ids"),
        (gpt2.transformer, IDS, "does not return logits"),
        (gpt2, IDS.float(), "whole numbers"),
        (nn.Dropout(), IDS, "training mode"),
    ):
        with pytest.raises(ct.UsageError, match=message):
            ct.verify_decoder(module, ids)
