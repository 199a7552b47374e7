"""Slips of transformer ports, found from a layer's output alone, and in torch's own export of a small Llama."""

from unittest import mock

import pytest
import torch
from transformers import LlamaConfig, LlamaModel
from transformers.models.llama import modeling_llama

import compare_tensors as ct
from tests.graph.test_transformer_slips import SLIPS, check_slip

IDS = torch.arange(12)[None] * 7


@pytest.mark.parametrize("words", SLIPS)
def test_a_slip_is_found_from_the_output_alone(words):
    check_slip(words, is_sparse=True)


class Llama(torch.nn.Module):
    def __init__(self, **settings):
        super().__init__()
        torch.manual_seed(0)
        sizes = {"vocab_size": 100, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "attn_implementation": "eager"}
        self.model = LlamaModel(LlamaConfig(**sizes, **heads, initializer_range=0.2, use_cache=False, **settings))

    def forward(self, ids):
        return self.model(ids).last_hidden_state


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "llama.onnx"
    torch.onnx.export(Llama().eval(), (IDS,), path, verbose=False)
    return path


def summaries(module, export):
    culprits = ct.verify_export(module.eval(), (IDS,), export).to_dict()["culprits"]
    return {culprit["findings"][0]["summary"] for culprit in culprits if culprit["findings"]}


def interleaved(q, k, cos, sin):
    cos, sin = (table[..., : table.shape[-1] // 2].repeat_interleave(2, -1).unsqueeze(1) for table in (cos, sin))
    return [x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin for x in (q, k)]


def swapped(mlp, x):
    return mlp.down_proj(mlp.act_fn(mlp.up_proj(x)) * mlp.gate_proj(x))


@pytest.mark.parametrize(
    ("owner", "name", "slip", "words"),
    [
        (modeling_llama, "apply_rotary_pos_emb", interleaved, "rotary pairs interleaved"),
        (modeling_llama, "repeat_kv", lambda heads, count: heads.repeat(1, count, 1, 1), "heads tiled"),
        (modeling_llama.LlamaMLP, "forward", swapped, "gate and up"),
    ],
)
def test_a_slip_in_the_code(export, owner, name, slip, words):
    with mock.patch.object(owner, name, slip):
        (summary,) = summaries(Llama(), export)
    assert words in summary


@pytest.mark.parametrize(
    ("setting", "words"),
    [({"rope_theta": 5e5}, "500000 in the reference"), ({"rms_norm_eps": 1e-5}, "1e-5 in the reference")],
)
def test_a_slip_in_the_configuration(export, setting, words):
    (summary,) = summaries(Llama(**setting), export)
    assert words in summary


def test_a_row_that_was_trained_since_the_export(export):
    module = Llama()
    module.model.embed_tokens.weight.data[99] += 1
    (summary,) = summaries(module, export)
    assert "all in row 99" in summary
