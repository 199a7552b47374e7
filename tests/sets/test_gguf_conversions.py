"""A Hugging Face checkpoint against a GGUF file."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

import compare_tensors as ct
from compare_tensors.core.gather import gather
from compare_tensors.readers import open_side
from tests.sets.decoders import KEY_HEADS, converted, decoder, exceptions, permuted, write_gguf

WEIGHTS = decoder()
KEYS = "model.layers.1.self_attn.k_proj.weight"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_1"])
def test_a_right_conversion_matches_and_says_by_which_rules(path, kind):
    write_gguf(path, converted(WEIGHTS), kind=kind)
    report = ct.compare(WEIGHTS, path)
    assert report.ok and len(report.to_dict()["tensors"]) == len(WEIGHTS)
    assert "6 permuted for rotary embeddings, in heads of 16 rows" in str(report)
    assert ct.compare(path, WEIGHTS).ok and ct.compare(WEIGHTS, path, names="auto").ok


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (permuted(WEIGHTS[KEYS], 1), "in heads of 32 rows; by the rule"),
        (WEIGHTS[KEYS], "It is unchanged"),
        (permuted(WEIGHTS[KEYS.replace("1", "2")], KEY_HEADS), "holds the reference's model.layers.2.self_attn.k_proj"),
        (np.zeros_like(WEIGHTS[KEYS]), ""),
    ],
)
def test_only_the_exception_is_listed(path, stored, cause):
    write_gguf(path, converted(WEIGHTS) | {"blk.1.attn_k.weight": stored}, kind="Q4_0")
    found = exceptions(ct.compare(WEIGHTS, path))
    assert list(found) == [KEYS] and cause in found[KEYS]


@pytest.mark.parametrize(("architecture", "is_permuted"), [("llama", True), ("qwen2", False)])
def test_the_architecture_says_whether_rows_are_permuted(path, architecture, is_permuted):
    assert ct.compare(WEIGHTS, write_gguf(path, converted(WEIGHTS, is_permuted), architecture)).ok
    report = ct.compare(WEIGHTS, write_gguf(path, converted(WEIGHTS, not is_permuted), architecture))
    assert len(exceptions(report)) == 6 and "6 tensors, reordered" in str(report)


def test_an_unknown_converter_gets_the_benefit_of_the_doubt_only_for_whole_families(path):
    tensors = converted(WEIGHTS)
    assert ct.compare(WEIGHTS, write_gguf(path, tensors, "baichuan")).verdict == "incomplete"
    assert ct.compare(WEIGHTS, path, names="auto").ok
    tensors["blk.2.ffn_up.weight"] = -tensors["blk.2.ffn_up.weight"]
    assert ct.compare(WEIGHTS, write_gguf(path, tensors, "baichuan")).verdict == "differ"


def test_tied_weights_may_be_stored_once_on_either_side(path):
    tied = WEIGHTS | {"lm_head.weight": WEIGHTS["model.embed_tokens.weight"]}
    headless = {name: values for name, values in WEIGHTS.items() if name != "lm_head.weight"}
    write_gguf(path, converted(headless))
    assert ct.compare(tied, path).ok
    assert list(exceptions(ct.compare(WEIGHTS, path))) == ["lm_head.weight"]
    assert ct.compare(headless, write_gguf(path, converted(tied))).ok
    assert ct.compare(headless, write_gguf(path, converted(WEIGHTS))).verdict == "differ"


def test_gemma_stores_its_norms_plus_one(path):
    weights = WEIGHTS | {"lm_head.weight": WEIGHTS["model.embed_tokens.weight"]}
    tensors = {name: values + (values.ndim == 1) for name, values in converted(weights, False).items()}
    del tensors["output.weight"]
    assert ct.compare(weights, write_gguf(path, tensors, "gemma")).ok
    tensors["output_norm.weight"] = weights["model.norm.weight"]
    assert "1 + w" in exceptions(ct.compare(weights, write_gguf(path, tensors, "gemma")))["model.norm.weight"]


def test_experts_are_stacked_in_order(path):
    experts = np.random.default_rng(0).standard_normal((3, 8, 32), np.float32)
    weights = {f"model.layers.0.block_sparse_moe.experts.{at}.w1.weight": each for at, each in enumerate(experts)}
    for stack, verdict in ((experts, "match"), (experts[[0, 2, 1]], "differ"), (experts[[0, 1, 2, 2]], "differ")):
        write_gguf(path, {"blk.0.ffn_gate_exps.weight": stack}, kind="Q8_0")
        assert ct.compare(weights, path).verdict == verdict


def test_gpt2_stores_its_matrices_transposed(path):
    weight = WEIGHTS["model.layers.0.self_attn.o_proj.weight"]
    weights = {"h.0.attn.c_proj.weight": weight, "h.0.attn.bias": np.tril(np.ones((1, 1, 4, 4), "f"))}
    assert ct.compare(weights, write_gguf(path, {"blk.0.attn_output.weight": weight.T}, "gpt2", "Q4_0")).ok
    report = ct.compare(weights, write_gguf(path, {"blk.0.attn_output.weight": weight}, "gpt2", "Q4_0"))
    assert "should be transposed" in str(report)


def test_falcon_keeps_each_key_and_value_head_with_its_queries(path):
    q0, q1, q2, q3, k0, k1, v0, v1 = heads = np.random.default_rng(0).standard_normal((8, 16, 32), np.float32)
    weights = {"transformer.h.0.self_attention.query_key_value.weight": np.vstack([q0, q1, k0, v0, q2, q3, k1, v1])}
    assert ct.compare(weights, write_gguf(path, {"blk.0.attn_qkv.weight": np.vstack(heads)}, "falcon")).ok


def test_roberta_loses_the_positions_of_its_padding(path):
    weights = {"roberta.embeddings.position_embeddings.weight": (table := WEIGHTS["lm_head.weight"])}
    assert ct.compare(weights, write_gguf(path, {"position_embd.weight": table[2:]}, "bert")).ok
    assert not ct.compare(weights, write_gguf(path, {"position_embd.weight": table[:-2]}, "bert")).ok


def test_a_lost_layer_is_named(path):
    report = ct.compare(WEIGHTS, write_gguf(path, converted(decoder(layers=2)))).to_dict()
    assert report["verdict"] == "differ" and len(report["only_reference"]) == 9


def test_the_configuration_is_compared(path, tmp_path):
    (folder := tmp_path / "hf").mkdir()
    save_file(WEIGHTS, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"rope_parameters": {"rope_theta": 1e5}, "num_attention_heads": 4}))
    (folder / "eval_results.json").write_text('{"loss": 1.5, "epoch": 2}')
    save_file({"layers.0.attention.wq.weight": WEIGHTS[KEYS]}, folder / "consolidated.safetensors")
    assert ct.compare(folder, write_gguf(path, converted(WEIGHTS), rope_base=1e5)).ok
    report = ct.compare(folder, write_gguf(path, converted(WEIGHTS), rope_base=1e4))
    assert list(exceptions(report)) == ["config.json:rope_theta"]
    report.save_html(tmp_path / "report.html")


def test_scattered_values_of_a_quantised_tensor(path):
    values = WEIGHTS["model.layers.0.mlp.down_proj.weight"]
    kind = gguf.GGMLQuantizationType.Q5_1
    points = tuple(np.random.default_rng(0).integers(0, length, 5000) for length in values.shape)
    tensor = open_side(write_gguf(path, {"w": values}, kind=kind.name))["w"]
    assert np.array_equal(gather(tensor, points), gguf.dequantize(gguf.quantize(values, kind), kind)[points])
