"""--names auto, and wildcards in --names."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compare_tensors as ct
from compare_tensors.match.names import pair_names
from tests.sets.decoders import converted, decoder, exceptions, permuted, ported, write_gguf

WEIGHTS = decoder()
PORT = ported(WEIGHTS)


def auto(reference, candidate, **options):
    return ct.compare(reference, candidate, names="auto", **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_renamed_transposed_fused_and_split(dtype):
    port = {name: values.astype(dtype) for name, values in PORT.items()}
    report = auto(WEIGHTS, port)
    assert report.ok, str(report)
    assert "9 fused: model.layers.*.self_attn.k_proj.weight = blocks.*.qkv.kernel[64:96]" in str(report)
    assert "9 transposed" in str(report)
    assert auto(port, WEIGHTS).ok and "9 split" in str(auto(port, WEIGHTS))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(WEIGHTS)), st.sampled_from([1.001, -1, 0]), st.booleans())
def test_any_one_wrong_tensor_is_the_only_one_named(name, factor, is_reversed):
    port = ported(WEIGHTS | {name: WEIGHTS[name] * np.float32(factor)})
    report = auto(port, WEIGHTS, diagnose=False) if is_reversed else auto(WEIGHTS, port, diagnose=False)
    said, key = report.to_dict(), "name_candidate" if is_reversed else "name"
    assert [tensor[key] for tensor in said["tensors"] if tensor["verdict"] != "match"] == [name]
    assert not said["only_reference"] and not said["only_candidate"]


@pytest.mark.parametrize(("part", "name"), [("out", "self_attn.o_proj"), ("w1", "mlp.gate_proj")])
def test_a_tensor_that_breaks_its_rule_differs(part, name):
    found = exceptions(auto(WEIGHTS, PORT | {f"blocks.2.{part}.kernel": PORT[f"blocks.2.{part}.kernel"].T}))
    assert list(found) == [f"model.layers.1.{name}.weight"] and "transposed" in str(found)


def head_by_head(fused):
    """Two groups, each of two query heads, a key head and a value head."""
    q, k, v = np.split(fused, [64, 96])
    return np.concatenate([q[:32], k[:16], v[:16], q[32:], k[16:], v[16:]])


@pytest.mark.parametrize("layout", [np.asarray, np.transpose])
def test_query_key_and_value_that_take_turns_head_by_head(layout):
    port = PORT | {name: layout(head_by_head(values)) for name, values in PORT.items() if "qkv" in name}
    report = auto(WEIGHTS, port)
    assert report.ok and "32:48 in each of 2 groups]" in str(report)
    assert auto(port, WEIGHTS).ok
    found = exceptions(auto(WEIGHTS, port | {"blocks.2.qkv.kernel": layout(PORT["blocks.2.qkv.kernel"])}))
    assert sorted(found) == [f"model.layers.1.self_attn.{part}_proj.weight" for part in "kqv"]


def attention(layers):
    """With biases; the port fuses query, key and value, and transposes every matrix."""
    rng, original, port = np.random.default_rng(0), {}, {}
    for at in range(layers):
        weights, biases = rng.standard_normal((4, 32, 32), np.float32), rng.standard_normal((4, 32), np.float32)
        for name, weight, bias in zip("qkvo", weights, biases, strict=True):
            original |= {f"layers.{at}.{name}.weight": weight, f"layers.{at}.{name}.bias": bias}
        port |= {f"h.{at}.attn.w": np.vstack(weights[:3]).T, f"h.{at}.attn.b": biases[:3].ravel()}
        port |= {f"h.{at}.proj.w": weights[3].T, f"h.{at}.proj.b": biases[3]}
    return original, port


def keys_last(fused):
    return fused[..., np.r_[:32, 64:96, 32:64]]


def test_biases_that_are_fused_in_another_order_than_their_weights_differ():
    original, port = attention(2)
    assert auto(original, port).ok
    port |= {name: keys_last(values) for name, values in port.items() if name.endswith("attn.b")}
    assert set(exceptions(auto(original, port))) == {f"layers.{at}.{name}.bias" for at in (0, 1) for name in "kv"}
    assert not auto(port, original).ok


def test_a_bias_is_permuted_as_its_weight_is():
    original = attention(2)[0]
    port = {f"m.{name}": permuted(values, 2) if ".q." in name else values for name, values in original.items()}
    assert auto(original, port).ok
    port |= {f"m.{name}": values for name, values in original.items() if "bias" in name}
    assert set(exceptions(auto(original, port))) == {"layers.0.q.bias", "layers.1.q.bias"}


@pytest.mark.parametrize("at", [0, 1])
@pytest.mark.parametrize(("part", "slip", "names"), [("proj", np.transpose, "o"), ("attn", keys_last, "kv")])
def test_of_two_layers_the_unusual_one_is_blamed(at, part, slip, names):
    original, port = attention(2)
    report = auto(original, port | {f"h.{at}.{part}.w": slip(port[f"h.{at}.{part}.w"])})
    assert set(exceptions(report)) == {f"layers.{at}.{name}.weight" for name in names}
    assert "as many layers follow one rule as another" in str(report)


def test_a_head_that_was_dropped_is_not_said_to_hold_anything(tmp_path):
    tensors = {name: values for name, values in converted(WEIGHTS).items() if name != "output.weight"}
    found = exceptions(ct.compare(WEIGHTS, write_gguf(tmp_path / "model.gguf", tensors)))
    assert list(found) == ["lm_head.weight"] and "no such tensor" in found["lm_head.weight"]


def test_layers_keep_their_order():
    first, second = "blocks.1.w3.kernel", "blocks.3.w3.kernel"
    found = exceptions(auto(WEIGHTS, PORT | {first: PORT[second], second: PORT[first]}))
    assert len(found) == 2 and "holds the reference's model.layers.2.mlp.up_proj" in str(found)


def test_parts_keep_their_order():
    rows = [*range(64), *range(96, 128), *range(64, 96)]
    found = exceptions(auto(WEIGHTS, PORT | {"blocks.2.qkv.kernel": PORT["blocks.2.qkv.kernel"][rows]}))
    assert list(found) == [f"model.layers.1.self_attn.{name}_proj.weight" for name in "kv"]


def test_equal_names_are_not_second_guessed():
    swapped = {name.replace("gate", "_").replace("up_", "gate_").replace("__", "up_"): v for name, v in WEIGHTS.items()}
    assert len(exceptions(auto(WEIGHTS, swapped))) == 6


def test_what_only_one_side_holds_is_named():
    padded = PORT | {"tokens": np.pad(PORT["tokens"], ((0, 8), (0, 0)))}
    assert auto(WEIGHTS, padded).to_dict()["only_candidate"] == ["tokens[40:48]"]
    lacking = {name: values for name, values in PORT.items() if name != "blocks.2.out.kernel"}
    report = auto(WEIGHTS, lacking)
    assert report.to_dict()["only_reference"] == ["model.layers.1.self_attn.o_proj.weight"] and not exceptions(report)
    longer = PORT | {"blocks.4.out.kernel": PORT["blocks.3.out.kernel"]}
    assert auto(WEIGHTS, longer).to_dict()["only_candidate"] == ["blocks.4.out.kernel"]


def test_tied_weights():
    tied = WEIGHTS | {"lm_head.weight": WEIGHTS["model.embed_tokens.weight"]}
    headless = {name: values for name, values in ported(tied).items() if name != "head.kernel"}
    assert auto(tied, ported(tied)).ok and auto(tied, headless).ok and auto(headless, tied).ok
    assert not auto(WEIGHTS, headless).ok


def test_an_untrained_model_with_zero_biases_and_unit_gains():
    weights = {name: np.ones_like(values) if values.ndim == 1 else values for name, values in WEIGHTS.items()}
    port = ported(weights)
    weights |= {n.replace("weight", "bias"): np.zeros(len(v), "f") for n, v in weights.items() if "self_attn" in n}
    port |= {n.replace("kernel", "bias"): np.zeros(len(v), "f") for n, v in port.items() if "qkv" in n or "out" in n}
    assert auto(weights, port).ok and auto(port, weights).ok
    del port["blocks.2.out.bias"]
    assert auto(weights, port).to_dict()["only_reference"] == ["model.layers.1.self_attn.o_proj.bias"]


def test_kernels_may_change_layout_but_not_be_mirrored_or_reshaped():
    kernel = np.random.default_rng(0).standard_normal((8, 4, 3, 3), np.float32)
    assert auto({"conv.weight": kernel}, {"c/kernel": kernel.transpose(2, 3, 1, 0)}).ok
    assert auto({"conv.weight": kernel}, {"c/kernel": kernel.reshape(8, 36)}).ok
    for wrong in (kernel.T, kernel.reshape(3, 3, 4, 8)):
        pair = {"conv.weight": kernel, "a": kernel[0] + 1}, {"c/kernel": wrong, "a": kernel[0] + 1}
        assert not auto(*pair).ok


def test_stacked_layers_keep_their_order():
    layers = np.random.default_rng(0).standard_normal((4, 8, 8), np.float32)
    weights = {f"layers.{at}.weight": each for at, each in enumerate(layers)}
    assert auto(weights, {"scanned": layers}).ok
    assert list(exceptions(auto(weights, {"scanned": layers[[0, 2, 1, 3]]}))) == ["layers.1.weight", "layers.2.weight"]


def test_a_port_against_a_quantised_and_permuted_conversion(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", converted(WEIGHTS), kind="Q4_0")
    assert auto(PORT, path).ok and auto(path, PORT).ok


def test_only_takes_the_name_of_a_fused_tensor():
    assert len(auto(WEIGHTS, PORT, only="blocks.1.qkv.kernel").to_dict()["tensors"]) == 3


def test_wildcards():
    port = {name.replace("model.layers", "h").replace("mlp.", "ffn_"): values for name, values in WEIGHTS.items()}
    assert ct.compare(WEIGHTS, port, names=["model.layers.*.mlp.*=h.*.ffn_*", "model.layers.*=h.*"]).ok
    for pattern, message in (("layers.*=h.*", "reference has no"), ("*=h.*", "candidate has no"), ("*=h", "as many")):
        with pytest.raises(ct.UsageError, match=message):
            ct.compare(WEIGHTS, port, names=pattern)


def test_the_counters_of_dumpers():
    names = ["/a/Relu", "b", "b_1"]
    for files in (["0000__a_Relu", "0001_b", "0002_b_1"], ["_a_Relu_0", "b_0", "b_1_0"]):
        assert pair_names(names, files) == dict(zip(names, files, strict=True))
    assert pair_names(["a", "b", "c"], ["a", "b", "c_0"]) == {"a": "a", "b": "b"}
