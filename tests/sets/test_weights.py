"""Weights are copied, not computed: one rounding, or one step of a quantised block, is all that may part them."""

import gguf
import numpy as np
import pytest
from ml_dtypes import bfloat16

import compare_tensors as ct
from compare_tensors.core import blocks

rng = np.random.default_rng(0)
WEIGHT = (rng.standard_normal((64, 512)) * np.exp(rng.standard_normal((64, 1))) / 50).astype("f4")
TUNED = WEIGHT * (1 + rng.standard_normal(WEIGHT.shape, "f4") / 3000)


@pytest.mark.parametrize("name", ["fc.weight", "dense/kernel:0", "lstm.weight_ih_l0", "bn.running_var"])
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_one_rounding_and_no_more(name, dtype):
    assert ct.compare({name: WEIGHT}, {name: WEIGHT.astype(dtype)}).ok
    assert ct.compare({name: WEIGHT.astype("f2")}, {name: WEIGHT.astype(bfloat16)}).ok
    assert ct.compare({name: WEIGHT}, {name: TUNED.astype(dtype)}).verdict == "differ"
    assert ct.compare({name: WEIGHT.astype(dtype)}, {name: TUNED.astype(dtype)}).verdict == "differ"


@pytest.mark.parametrize(
    ("name", "options"), [("attn_weights", {}), ("grad/fc.weight", {}), ("fc.weight", {"drift": True})]
)
def test_what_was_computed_may_hold_noise(name, options):
    assert ct.compare({name: WEIGHT}, {name: TUNED.astype(bfloat16)}, **options).ok


def test_weights_that_went_through_a_narrower_type():
    sides = {"fc.weight": WEIGHT}, {"fc.weight": WEIGHT.astype(bfloat16).astype("f4")}
    assert "--precision bf16" in str(ct.compare(*sides))
    assert not ct.compare(*sides).ok
    assert ct.compare(*sides, precision="bf16").ok


def test_whole_numbers_cast_to_a_stated_precision():
    levels = rng.integers(0, 4096, (64, 64)).astype("f4")
    assert not ct.compare(levels, levels.astype("f2")).ok
    assert ct.compare(levels, levels.astype("f2"), precision="fp16").ok
    assert not ct.compare(levels, (levels + 1).astype("f2"), precision="fp16").ok


def saved(path, values, kind):
    scheme = gguf.GGMLQuantizationType[kind]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("w", gguf.quantize(values, scheme), raw_dtype=scheme)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("kind", ["Q8_0", "Q5_0", "Q5_1", "Q4_0", "Q4_1", "F16"])
@pytest.mark.parametrize("budget", [blocks.BUDGET, 200])
def test_a_quantised_tensor_is_judged_at_its_blocks_step(kind, budget, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BUDGET", budget)
    weight = WEIGHT[:16]
    assert ct.compare({"w": weight}, saved(tmp_path / "right.gguf", weight, kind)).ok
    assert ct.compare(tmp_path / "right.gguf", saved(tmp_path / "fine.gguf", weight, "Q8_0")).ok
    lost_row = weight * (np.arange(16) != np.abs(weight).max(1).argmin())[:, None]
    for at, wrong in enumerate([lost_row, weight * np.float32(1.15), weight[::-1]]):
        path = saved(tmp_path / f"{at}.gguf", wrong, kind)
        assert ct.compare({"w": weight}, path, diagnose=False).verdict == "differ"


def test_eight_bits_do_not_excuse_the_error_of_four(tmp_path):
    four = gguf.GGMLQuantizationType.Q4_0
    coarse = gguf.dequantize(gguf.quantize(WEIGHT, four), four)
    assert not ct.compare({"w": WEIGHT}, saved(tmp_path / "m.gguf", coarse, "Q8_0")).ok


def test_two_copies_in_one_block_type_are_equal_or_undecided(tmp_path):
    first = saved(tmp_path / "a.gguf", WEIGHT, "Q4_0")
    assert ct.compare(first, saved(tmp_path / "b.gguf", WEIGHT, "Q4_0")).ok
    tuned = WEIGHT * (1 + rng.standard_normal(WEIGHT.shape, "f4") / 30)
    report = ct.compare(first, saved(tmp_path / "c.gguf", tuned, "Q4_0"))
    assert report.verdict == "incomplete" and "quantised from" in str(report)
    assert ct.compare({"w": WEIGHT}, saved(tmp_path / "d.gguf", WEIGHT * np.float32(1.05), "Q4_0")).verdict == "differ"


def test_the_flag_offered_for_truncated_weights_passes():
    sides = {"fc.weight": WEIGHT}, {"fc.weight": (WEIGHT.view("u4") & 0xFFFF0000).view("f4").astype(bfloat16)}
    assert "--precision bf16" in str(ct.compare(*sides))
    assert ct.compare(*sides, precision="bf16").ok
