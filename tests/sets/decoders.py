"""A small decoder's weights under Hugging Face's names, and conversions of them that are written out by hand."""

import gguf
import numpy as np

HEADS, KEY_HEADS, WIDTH = 4, 2, 64
GGUF_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
SHAPES = [(64,), (64,), (64, 64), (32, 64), (32, 64), (64, 64), (96, 64), (96, 64), (64, 96)]


def decoder(layers=3, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"model.embed_tokens": (40, WIDTH), "model.norm": (WIDTH,), "lm_head": (40, WIDTH)}
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in zip(GGUF_NAMES, SHAPES, strict=True)}
    return {
        f"{name}.weight": np.float32(len(shape) == 1) + rng.standard_normal(shape, np.float32) / 10
        for name, shape in shapes.items()
    }


def permuted(weight, heads):
    """Row 2i of a head is its row i, and row 2i + 1 is the row half a head later."""
    size, result = len(weight) // heads, np.empty_like(weight)
    for start in range(0, len(weight), size):
        result[start : start + size : 2] = weight[start : start + size // 2]
        result[start + 1 : start + size : 2] = weight[start + size // 2 : start + size]
    return result


def converted(weights, permute=True):
    ends = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
    result = {}
    for name, weight in weights.items():
        name = name.removesuffix(".weight")
        if permute and name.endswith(("q_proj", "k_proj")):
            weight = permuted(weight, HEADS if "q_proj" in name else KEY_HEADS)
        _, _, layer, part = [*name.split(".", 3), "", "", ""][:4]
        result[f"{ends.get(name) or f'blk.{layer}.{GGUF_NAMES[part]}'}.weight"] = weight
    return result


def write_gguf(path, tensors, architecture="llama", kind="F16", rope_base=10000.0):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_rope_freq_base(rope_base)
    for name, values in tensors.items():
        stored = gguf.GGMLQuantizationType[kind if values.ndim > 1 else "F32"]
        writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(values), stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def ported(weights):
    """Other names, one matrix for query, key and value, and a transposed feed-forward."""
    port = {"tokens": weights["model.embed_tokens.weight"], "last.gain": weights["model.norm.weight"]}
    port["head.kernel"] = weights["lm_head.weight"]
    for layer in range(len(weights) // len(SHAPES)):
        first, second, q, k, v, out, *dense = (weights[f"model.layers.{layer}.{name}.weight"] for name in GGUF_NAMES)
        block = {"ln_1.gain": first, "ln_2.gain": second, "qkv.kernel": np.concatenate([q, k, v]), "out.kernel": out}
        block |= {f"w{at}.kernel": weight.T for at, weight in zip((1, 3, 2), dense, strict=True)}
        port |= {f"blocks.{layer + 1}.{name}": weight for name, weight in block.items()}
    return port


def exceptions(report):
    """Each tensor that does not match, with its verified causes."""
    return {
        tensor["name"]: " ".join(finding["summary"] for finding in tensor["findings"] if finding["verified"])
        for tensor in report.to_dict()["tensors"]
        if tensor["verdict"] != "match"
    }
