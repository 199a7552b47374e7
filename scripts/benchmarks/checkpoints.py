"""A checkpoint against its conversion, as whole processes, beside a script that is told the names."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

from benchmarks.timing import Row, command, fastest, peak_mib, process

LAYERS, WIDTH, HEADS = 8, 1024, 16
PARTS = {"self_attn.q_proj": 1, "self_attn.k_proj": 1, "self_attn.v_proj": 1, "mlp.up_proj": 4, "mlp.gate_proj": 4}
GGUF_SCRIPT = """
import sys, gguf, numpy as np
from safetensors.numpy import load_file
stored = {each.name: each for each in gguf.GGUFReader(sys.argv[2]).tensors}
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 8)
for name, weight in load_file(sys.argv[1]).items():
    if "q_proj" in name or "k_proj" in name:
        weight = weight.reshape(16, 2, -1, 1024).swapaxes(1, 2).reshape(weight.shape)
    other = stored[names.get_name(name, [".weight"])]
    np.testing.assert_allclose(gguf.dequantize(other.data, other.tensor_type), weight, atol=0.02)
"""
PORT_SCRIPT = """
import sys, numpy as np
from safetensors.numpy import load_file
a, b = map(load_file, sys.argv[1:])
for layer in range(8):
    parts = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.up_proj", "mlp.gate_proj")
    q, k, v, up, gate = (a[f"model.layers.{layer}.{part}.weight"] for part in parts)
    for name, weight in {"qkv": np.vstack([q, k, v]), "up": up.T, "gate": gate.T}.items():
        np.testing.assert_allclose(b[f"h.{layer}.{name}"], weight)
"""


def write_checkpoints(folder: Path) -> None:
    rng, weights, port = np.random.default_rng(0), {}, {}
    names, kind = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS), gguf.GGMLQuantizationType.Q4_0
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_head_count(HEADS)
    for layer in range(LAYERS):
        values = [rng.standard_normal((rows * WIDTH, WIDTH), "f4") / 50 for rows in PARTS.values()]
        port |= {f"h.{layer}.qkv": np.vstack(values[:3]), f"h.{layer}.up": values[3].T.copy()}
        port[f"h.{layer}.gate"] = values[4].T.copy()
        for part, weight in zip(PARTS, values, strict=True):
            weights[name := f"model.layers.{layer}.{part}.weight"] = weight
            if part.endswith(("q_proj", "k_proj")):
                weight = weight.reshape(HEADS, 2, -1, WIDTH).swapaxes(1, 2).reshape(weight.shape)
            writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    save_file(weights, folder / "hf.safetensors")
    save_file(port, folder / "port.safetensors")


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoints(folder := Path(scratch))
        for work, file, flags, script in (
            ("92 M weights against Q4_0 GGUF", "model.gguf", (), GGUF_SCRIPT),
            ("92 M weights, --names auto", "port.safetensors", ("--names", "auto"), PORT_SCRIPT),
        ):
            sides = folder / "hf.safetensors", folder / file
            contenders = command("compare-tensors", *sides, *flags), command("python", "-c", script, *sides)
            ours, theirs = fastest(*map(process, contenders), repeats=2)
            yield Row(work, ours, "load + assert_allclose", theirs, f"{peak_mib(contenders[0]):.0f} MiB")
