"""Checkpoints and many small tensors, as whole processes."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.timing import Row, command, fastest, peak_mib, process

TORCH_SCRIPT = """
import glob, sys, torch
from safetensors.torch import load_file
shards = (glob.glob(side + "/*.safetensors") for side in sys.argv[1:])
a, b = ({k: v for shard in side for k, v in load_file(shard).items()} for side in shards)
torch.testing.assert_close(b, a, rtol=2e-2, atol=1e-2)
"""
NUMPY_SCRIPT = """
import sys, numpy as np
a, b = map(np.load, sys.argv[1:])
for name in a: np.testing.assert_allclose(b[name], a[name], 1e-3, 1e-5)
"""
SHARD = [(16384, 4096), *[(4096, 4096)] * 8, *[(1024, 4096)] * 16, *[(4096,)] * 16]  # 0.5 GiB of bf16


def write_checkpoints(folder: Path, shards: int) -> None:
    """Two sides that are close but not identical, which would be a short cut."""
    values = np.random.default_rng(0).standard_normal(16384 * 4096, "f4") / 50
    for side, gain in (("a", 1), ("b", 1.001)):
        stored, weight_map = (values * gain).astype(ml_dtypes.bfloat16), {}
        (folder / side).mkdir()
        for shard in range(shards):
            tensors = {
                f"layers.{shard}.{at}": stored[: np.prod(shape)].reshape(shape) for at, shape in enumerate(SHARD)
            }
            save_file(tensors, folder / side / f"{shard}.safetensors")
            weight_map |= dict.fromkeys(tensors, f"{shard}.safetensors")
        (folder / side / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def against(script: str, peer: str, work: str, a: Path, b: Path, repeats: int) -> Row:
    contenders = command("compare-tensors", a, b), command("python", "-c", script, a, b)
    ours, theirs = fastest(*map(process, contenders), repeats=repeats)
    return Row(work, ours, peer, theirs, f"{peak_mib(contenders[0]):.0f} MiB")


def rows() -> Iterator[Row]:
    for shards in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_checkpoints(folder, shards)
            os.sync()  # or the first contender competes with the writing
            work = f"bf16 checkpoints, {shards / 2:g} GiB a side"
            yield against(
                TORCH_SCRIPT, "load + torch.testing", work, folder / "a", folder / "b", 3 if shards == 1 else 2
            )
    for count, repeats in (10_000, 3), (100_000, 1):
        with tempfile.TemporaryDirectory() as scratch:
            a, b = Path(scratch, "a.npz"), Path(scratch, "b.npz")
            values = np.random.default_rng(0).standard_normal((count, 8, 32), "f4")
            np.savez(a, *values)
            np.savez(b, *values * np.float32(1 + 1e-6))
            yield against(NUMPY_SCRIPT, "np.load + assert_allclose", f"{count:,} small tensors in .npz", a, b, repeats)
