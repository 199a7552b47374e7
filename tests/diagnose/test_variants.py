"""Each cause in the forms that users meet, with its parameters."""

import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compare_tensors as ct
from tests.diagnose.planted import (
    MEAN,
    STD,
    blocked,
    causes,
    diagnosed,
    drift,
    fixed,
    framed,
    lattice,
    moved,
    noise,
    put,
    sigmoid,
    smooth,
    softmax,
    through,
)

BF16, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e5m2
rng = np.random.default_rng(0)
image, maps, logits, batch = smooth(1, 3, 40, 48), noise(2, 6, 20, 24), noise(4, 100) * 3, noise(8, 10, 6, 6)
pixels = (image * 255).round().astype("u1")
hwc = np.ascontiguousarray(pixels[0].transpose(1, 2, 0))
nhwc, tokens, ids = noise(2, 20, 24, 6), noise(1, 4, 12, 16), rng.integers(0, 30000, (4, 64))
classes, blobs, boxes = rng.integers(0, 21, (40, 48), "i4"), smooth(64, 64) > 0.5, rng.random((5000, 4), "f4")
causal, scores = np.tri(32, dtype=bool), noise(4, 32, 32)
masked, masked_1e4 = np.where(causal, scores, np.float32(-np.inf)), np.where(causal, scores, np.float32(-1e4))
counts, half, weights = (maps * 60).astype("i4"), maps.astype("f2"), noise(32, 27) * noise(32, 1)
patch = put(np.zeros((300, 300), "f4"), np.s_[40:50, 60:70], noise(10, 10))
rank8, doubles = noise(2, 3, 4, 2, 3, 4, 2, 3), rng.standard_normal(999)
clip_mean, clip_std = (
    np.reshape([0.48145466, 0.4578275, 0.40821073], (3, 1, 1)),
    np.reshape([0.26862954, 0.26130258, 0.27577711], (3, 1, 1)),
)
complex_maps = (maps + 1j * noise(*maps.shape, seed=4)).astype("c8")
row_steps = np.abs(weights).max(1, keepdims=True) / 127


def variant(name, expected, reference, candidate, options=None, **params):
    return pytest.param(expected.split(), reference, np.ascontiguousarray(candidate), options or {}, params, id=name)


# `params` are those of the last finding.
VARIANTS = [
    variant("scalar", "reshaped", np.float32(3), np.float32([3]), shape=[]),
    variant("toy", "axis-order", np.arange(6).reshape(2, 3), np.arange(6).reshape(2, 3).T, transpose=[1, 0]),
    variant("square", "axis-order", blobs, blobs.T, transpose=[1, 0]),
    variant("heads", "axis-order", tokens, tokens.transpose(0, 2, 1, 3).reshape(1, 12, 64), axes=[0, 2, 1, 3]),
    variant(
        "rank 8",
        "axis-order",
        rank8,
        rank8.transpose(3, 0, 6, 1, 7, 2, 5, 4).reshape(rank8.shape),
        axes=[3, 0, 6, 1, 7, 2, 5, 4],
    ),
    variant("rank 12", "axis-order", noise(*[2] * 12), noise(*[2] * 12).T),
    variant("masked transpose", "axis-order", masked, masked.transpose(0, 2, 1)),
    variant("complex", "axis-order", complex_maps, complex_maps.swapaxes(1, 3)),
    variant("quarter turn", "axis-order reordered", scores, np.rot90(scores, axes=(1, 2))),
    variant("BGR bytes", "reordered", hwc, hwc[..., ::-1], axis=2, kind="reversed"),
    variant("x for y", "reordered", boxes, boxes[:, [1, 0, 3, 2]], order=[1, 0, 3, 2]),
    variant("sorted boxes", "reordered", boxes[:900], drift(boxes[:900])[np.argsort(boxes[:900, 0])], axis=0),
    variant(
        "two of many channels",
        "reordered",
        wide := noise(1, 512, 7, 7),
        put(wide, np.s_[:, [7, 300]], wide[:, [300, 7]]),
        moved=2,
    ),
    variant("rotary", "reordered", tokens, tokens[..., np.arange(16).reshape(2, 8).T.ravel()], axis=3, groups=2),
    variant("tokens late", "shifted", ids, moved(ids, 1, 1), offsets=[0, 1]),
    variant(
        "a slow wave", "shifted", wave := np.sin(np.arange(50000, dtype="f4") / 30), moved(wave, 0, -2), offsets=[-2]
    ),
    variant(
        "NC4HW4 in the same shape",
        "packed",
        eight := noise(1, 8, 5, 7),
        blocked(eight, 4).reshape(eight.shape),
        block=4,
    ),
    variant("NC4HW4 against NHWC", "packed", nhwc, blocked(nhwc.transpose(0, 3, 1, 2), 4).ravel(), axis=3, block=4),
    variant(
        "ignored stride",
        "packed",
        odd := noise(30, 21),
        np.pad(odd, [(0, 0), (0, 3)]).ravel()[:630].reshape(30, 21),
        stored_shape=[26, 24],
    ),
    variant("ImageNet", "affine", image, (image - MEAN) / STD, constant="ImageNet", axis=1),
    variant("CLIP from bytes", "affine", pixels, ((pixels / 255 - clip_mean) / clip_std).astype("f4"), constant="CLIP"),
    variant("bytes to floats", "affine", pixels, drift(pixels / np.float32(127.5) - 1), scale=1 / 127.5, offset=-1),
    variant("exactly", "affine", image, image * 255, {"exact": True}, scale=255, constant="the range of a byte"),
    variant(
        "head size", "affine", masked_1e4, np.where(causal, scores / np.float32(48**0.5), masked_1e4), scale=48**-0.5
    ),
    variant("a mask of 255", "affine", blobs.astype("u1"), blobs.astype("u1") * 255, scale=255),
    variant("a ramp is no shift", "affine", np.arange(64), np.arange(64) + 1, scale=1, offset=1),
    variant("doubles", "affine", doubles, doubles * 1.2345678912345 + 0.1, offset=0.1),
    variant(
        "layer norm",
        "affine",
        tokens,
        (tokens - tokens.mean(-1, keepdims=True)) / tokens.std(-1, keepdims=True),
        axes=[1, 2],
    ),
    variant("a bias", "affine", logits, logits + noise(100), axis=1),
    variant(
        "Caffe",
        "reordered affine",
        hwc.astype("f4"),
        hwc[..., ::-1] - np.float32([103.939, 116.779, 123.68]),
        constant="Caffe",
    ),
    variant(
        "all of preprocessing",
        "axis-order reordered affine",
        hwc,
        (pixels[0, ::-1] / np.float32(255) - MEAN) / STD,
        constant="ImageNet",
    ),
    variant("three classes", "activation", few := noise(1, 3), softmax(few), function="softmax", side="candidate"),
    variant("masked softmax", "activation", masked, softmax(drift(masked)), axis=2),
    variant("saturated softmax", "activation", logits * 30, softmax(logits * 30), function="softmax"),
    variant("long rows", "activation", vocabulary := noise(4, 30000) * 3, softmax(vocabulary), axis=1),
    variant("ReLU", "activation", maps, np.maximum(drift(maps), 0), function="relu"),
    variant("ReLU6", "activation", logits, drift(logits).clip(0, 6), min=0, max=6),
    variant("a rare clip", "activation", large := noise(500, 500), large.clip(-4, 4), min=-4, max=4),
    variant("attention scale", "affine activation", masked, softmax(masked / 8), function="softmax"),
    variant("no sigmoid, and bf16", "activation precision", sigmoid(logits), through(logits, BF16), format="bf16"),
    variant("no softmax, and bf16", "activation precision", softmax(logits), through(logits, BF16), format="bf16"),
    variant(
        "L2 norm in bf16",
        "activation precision",
        logits,
        through(logits / np.linalg.norm(logits, axis=1, keepdims=True), BF16),
    ),
    variant("fp16", "precision", maps, through(maps, "f2"), {"atol": 1e-6}, format="fp16", rounding="nearest"),
    variant("fp16 subnormals", "precision", maps / 1e6, through(maps / 1e6, "f2"), format="fp16"),
    variant(
        "tf32",
        "precision",
        maps * 1e5,
        (((maps * 1e5).view("u4") + 0x1000) & np.uint32(0xFFFFE000)).view("f4"),
        {"rtol": 1e-5},
        format="tf32",
    ),
    variant("masked bf16", "precision", masked, through(masked, BF16), format="bf16"),
    variant(
        "fp16 overflow", "overflow precision", maps * 3e4, through(maps * 3e4, "f2"), type="fp16", how="non-finite"
    ),
    variant("one overflow", "overflow", put(maps, (0, 1, 2, 3), 1e5), put(maps, (0, 1, 2, 3), np.inf), limit=65504),
    variant(
        "a mask overflows",
        "overflow precision",
        deep := np.where(causal, scores, np.float32(-1e9)),
        through(deep, "f2"),
    ),
    variant(
        "fp8 overflow",
        "overflow precision",
        maps * 200,
        through(maps * 200, ml_dtypes.float8_e4m3fn),
        format="fp8 (e4m3)",
    ),
    variant("int8 saturates", "overflow", counts, counts.clip(-128, 127), type="int8", how="saturates"),
    variant("int8 wraps", "overflow", counts, counts.astype("i1"), type="int8", how="wraps"),
    variant(
        "a zero point",
        "quantized",
        (shifted := noise(9000).clip(-1, 3)),
        lattice(shifted, 255),
        scale=4 / 255,
        zero_point=64,
    ),
    variant("drift on both sides", "quantized", maps, drift(lattice(drift(maps, 1e-4))), axis=None),
    variant(
        "few weights a row",
        "quantized",
        weights,
        np.rint(weights / row_steps) * row_steps,
        axis=0,
        scale=row_steps.ravel().tolist(),
    ),
    variant("codes", "quantized", maps, (np.rint(maps / 0.037) + 128).astype("u1"), scale=0.037, zero_point=128),
    variant(
        "calibrated too tightly",
        "activation quantized",
        maps,
        np.rint(maps / 0.02).clip(-128, 127) * np.float32(0.02),
        scale=0.02,
    ),
    variant("bytes", "rounding", pixels, (image * 255).astype("u1"), side="candidate", rounding="truncated"),
    variant("floor", "rounding", np.rint(maps * 40).astype("i4"), np.floor(maps * 40).astype("i4"), rounding="down"),
    variant("a cast", "rounding", maps * 40, (maps * 40).astype("i4"), rounding="truncated"),
    variant(
        "int32 as float", "wrong-dtype", classes.astype("f4"), classes.view("f4"), dtype="int32", read_as="float32"
    ),
    variant("int64 as int32", "wrong-dtype", ids, ids.view("i4").ravel()[: ids.size].reshape(ids.shape), dtype="int64"),
    variant("uint8 as int8", "wrong-dtype", pixels.astype("f4"), pixels.view("i1").astype("f4"), read_as="int8"),
    variant("fp16 bits", "wrong-dtype", maps, half.view("u2"), dtype="float16", read_as="uint16"),
    variant("bf16 as fp16", "wrong-dtype", maps, maps.astype(BF16).view("f2"), dtype="bfloat16"),
    variant("fp8 bits", "wrong-dtype", through(maps, E5M2), maps.astype(E5M2).view("u1"), dtype="float8_e5m2"),
    variant("float64 as float32", "wrong-dtype", maps, maps.astype("f8").view("f4"), dtype="float64"),
    variant("byte order of a patch", "wrong-dtype", patch, patch.byteswap(), byteswapped=True),
    variant("last item", "unwritten", batch, put(batch, 7, 0), index=[7, 0, 0, 0], value=0),
    variant("a constant", "unwritten", batch, put(batch, np.s_[1:], 0.5), start=360, value=0.5),
    variant("last channels", "unwritten", batch, put(batch, np.s_[:, 8:], 0), axis=1, start=8),
    variant(
        "NHWC frame", "border", nhwc, framed(nhwc.transpose(0, 3, 1, 2), 1, maps).transpose(0, 2, 3, 1), axes=[1, 2]
    ),
    variant("top row", "border", maps, put(maps, np.s_[:, :, 0], 0), axes=[2], widths=[[1, 0]]),
    variant(
        "ends of a signal",
        "border",
        signal := noise(2, 8, 100),
        put(signal, np.s_[..., [0, 1, -1]], 1),
        widths=[[2, 1]],
    ),
    variant("scale and frame", "affine border", maps, framed(maps * 2, 1, maps * 0), width=1),
    variant("two channels", "slice", maps, put(maps, np.s_[:, [0, 5]], noise(2, 2, 20, 24)), axis=1, indices=[0, 5]),
    variant("one plane", "slice", maps, put(maps, (1, 2), noise(20, 24)), within={"axis": 1, "indices": [2]}),
    variant("an item in the middle", "slice", batch, put(batch, 3, 0), axis=0, indices=[3]),
    variant("a masked head", "slice", masked, put(masked, 2, masked[1]), indices=[2]),
    variant("NHWC and a channel", "axis-order slice", maps, put(maps, np.s_[:, 2], 0).transpose(0, 2, 3, 1), axis=1),
]


@pytest.mark.parametrize(("expected", "reference", "candidate", "options", "params"), VARIANTS)
def test_variant(expected, reference, candidate, options, params):
    result = diagnosed(reference, candidate, **options)
    assert causes(result) == expected
    for name, value in params.items():
        found = next(each.params[name] for each in reversed(result.findings) if name in each.params)
        assert found == value or (name in ("scale", "offset") and found == pytest.approx(value, rel=1e-3))
    assert causes(diagnosed(candidate, reference, **options)) == expected
    fixes = [finding.fix for finding in result.findings]
    if all(fixes) and not any(fix.startswith("--") for fix in fixes):
        mended = diagnosed(*fixed(reference, candidate, result.findings), **options)
        # A lattice's line can take a value near a tie the other way, and dequantized codes stay on their lattice.
        assert mended.ok or (
            expected[-1] == "quantized"
            and (params.get("zero_point") == 128 or mended.stats.mismatched < 0.01 * reference.size)
        )


@pytest.mark.parametrize(
    ("expected", "candidate"),
    [
        ("affine", maps * 2),
        ("activation", sigmoid(maps)),
        ("precision", through(maps, BF16)),
        ("quantized", lattice(maps)),
        ("slice", put(maps, np.s_[:, 2], 0)),
    ],
)
def test_what_the_users_mask_hides_does_not_count(expected, candidate):
    mask = noise(*maps.shape, seed=5) > 0
    candidate = np.where(mask, candidate, noise(*maps.shape, seed=6))
    assert causes(diagnosed(maps, candidate, mask)) == [expected]
    assert not causes(diagnosed(maps, candidate))


def test_the_flag_builds_on_one_that_was_given():
    stored = maps.transpose(0, 2, 3, 1)
    assert diagnosed(maps, stored).findings[0].fix.endswith("--transpose 0,3,1,2")
    assert (
        diagnosed(maps, stored.transpose(0, 3, 2, 1), transpose="0,3,2,1")
        .findings[0]
        .fix.endswith("--transpose 0,3,1,2")
    )


@settings(max_examples=60)
@given(st.lists(st.integers(1, 5), min_size=2, max_size=7), st.randoms(), st.booleans())
def test_any_order_of_axes_is_undone(lengths, random, keeps_shape):
    x = noise(7, *lengths)
    y = x.transpose(random.sample(range(x.ndim), x.ndim))
    y = y.reshape(x.shape) if keeps_shape else y
    result = diagnosed(x, y)
    assert result.ok or causes(result)
    assert np.array_equal(*fixed(x, y, result.findings))


@settings(max_examples=60)
@given(st.floats(-6, 6), st.sampled_from([1, -1]), st.floats(-3, 3))
def test_any_line_is_recovered(exponent, sign, offset):
    scale = sign * 10**exponent
    result = diagnosed(maps, ((drift(maps) + np.float32(offset)) * scale).astype("f4"))
    if not result.ok:
        (finding,) = result.findings
        assert finding.verified
        assert finding.params["scale"] == pytest.approx(scale, rel=1e-4)
        assert finding.params["offset"] == pytest.approx(offset * scale, abs=1e-4 * abs(scale))


def test_json_nulls_stand_for_a_mask(tmp_path):
    stored = masked.transpose(0, 2, 1) * 8
    data = [float(value) if np.isfinite(value) else None for value in stored.ravel()]
    (tmp_path / "scores.json").write_text(json.dumps({"shape": stored.shape, "data": data}))
    findings = ct.compare(masked, tmp_path / "scores.json").to_dict()["tensors"][0]["findings"]
    assert [(f["cause"], f["verified"]) for f in findings] == [("axis-order", True), ("affine", True)]


def test_a_mask_that_cannot_follow_a_resize_is_dropped():
    assert causes(diagnosed(maps, maps.repeat(2, 2).repeat(2, 3), mask=maps > 0)) == ["resized"]


@pytest.mark.parametrize(
    "move",
    [
        lambda x: np.roll(x, 1, -1),
        lambda x: np.pad(x, ((0, 0), (0, 0), (1, 0), (1, 0)))[..., :-1, :-1],
        lambda x: np.roll(x, 5),
    ],
)
def test_a_shift_of_mostly_background_under_drift(move):
    x = np.maximum(noise(1, 8, 40, 40) - 1.6, 0)
    assert causes(diagnosed(x + noise(1, 8, 40, 40, seed=3) * np.float32(1e-7), move(x))) == ["shifted"]


@pytest.mark.parametrize("seed", (28, 41, 45, 48, 60, 79))
def test_a_few_flat_colours_divided_by_255_in_half_precision(seed):
    rng = np.random.default_rng(seed)
    palette = rng.integers(0, 256, 56) / np.float32(255)
    x = rng.choice(palette, (1, 3, 35, 62), p=rng.dirichlet(np.full(56, 0.1))).astype("f4")
    assert causes(diagnosed(x, (x / 255).astype("f2"))) == ["affine"]
