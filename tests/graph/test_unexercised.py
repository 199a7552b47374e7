"""Differences that one plain input does not show: further draws, the weights themselves, and notes on structure."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compare_tensors as ct
from tests.graph.networks import blamed, compared, convnet, fused, halved, normal, parsed, renamed, transformer

ROWS = "(float[N, 64] x) => (float[N, 64] y)"
IMAGE = "(float[1, 2, H, W] x) => (float[1, 2, A, B] y)"
LOOKUP = "(int64[1, 8] x) => (float[1, 8, 16] y)"
TABLE = normal(1000, 16)


def net(signature, body, **weights):
    model = parsed(f"net {signature} {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return model


RELU6 = net(ROWS, "y = Clip(x, low, high)", low=np.float32(0), high=np.float32(6))
MASKING = "(float[1, 16] x, int64[1, 16] mask) => (float[1] y)"
HIDDEN = {
    "baked batch": ("other lengths", *(net(ROWS, "y = Reshape(x, s)", s=[n, 64]) for n in (-1, 1))),
    "mean over the batch": (
        "other lengths",
        *(net(ROWS, "m = ReduceMean(x, a) y = Sub(x, m)", a=axes) for axes in ([1], [0, 1])),
    ),
    "ceil_mode": (
        "other lengths",
        *(net(IMAGE, f"y = MaxPool <kernel_shape=[2,2], strides=[2,2], ceil_mode={m}> (x)") for m in (0, 1)),
    ),
    "relu6": ("large values", RELU6, net(ROWS, "y = Relu(x)")),
    "padding": (
        "negative regions",
        net(IMAGE, "p = Pad(x, w) y = MaxPool <kernel_shape=[13,13], strides=[4,4]> (p)", w=[0, 0, 1, 1] * 2),
        net(IMAGE, "y = MaxPool <kernel_shape=[13,13], strides=[4,4], pads=[1,1,1,1]> (x)"),
    ),
    "comparison": (
        "ties",
        *(net(ROWS, f"b = {op}(x, z) y = Cast <to=1> (b)", z=np.float32(0)) for op in ("Greater", "GreaterOrEqual")),
    ),
    "last token": (
        "padding on the left",
        net(MASKING, "i = ArgMax <axis=1, select_last_index=1, keepdims=0> (mask) y = Cast <to=1> (i)"),
        net(MASKING, "n = ReduceSum <keepdims=0> (mask, one) i = Sub(n, one) y = Cast <to=1> (i)", one=[1]),
    ),
}


@pytest.mark.parametrize("fault", HIDDEN)
def test_a_further_draw_shows_the_fault(fault):
    kind, reference, candidate = HIDDEN[fault]
    report = compared(reference, candidate)
    assert report["verdict"] == "differ" and report["culprits"]
    assert any(f"with {kind}" in note for note in report["notes"])
    assert compared(reference, renamed(reference))["verdict"] == "match"


@pytest.mark.parametrize("make", [convnet, transformer])
def test_right_rewrites_pass_every_draw_without_a_note_on_their_structure(make, tmp_path):
    model, _ = make()
    for other in (fused(model, tmp_path), halved(model)):
        report = ct.compare(model, other)
        assert report.ok and "Further draws" in str(report) and "To make" not in str(report)


@settings(max_examples=8)
@given(st.integers(8, 999), st.sampled_from(["f4", "f2"]))
def test_one_stale_row_of_an_embedding(row, dtype):
    def lookup(table):
        return net(LOOKUP, "[lookup] e = Gather(table, x) y = Cast <to=1> (e)", table=table)

    stale, ids = TABLE.copy(), np.arange(8)[None]
    stale[row] *= 1.05
    assert ct.compare(lookup(TABLE), lookup(TABLE.astype(dtype)), inputs=ids).ok
    report = ct.compare(lookup(TABLE), lookup(stale.astype(dtype)), inputs=ids)
    assert blamed(report.to_dict()) == {"lookup": ["weights"]} and f"all in row {row}," in str(report)


def test_a_stated_tolerance_leaves_an_unreached_weight_to_a_note():
    sides = (net(LOOKUP, "y = Gather(e, x)", e=table) for table in (TABLE, TABLE * (np.arange(1000) < 990)[:, None]))
    report = ct.compare(*sides, inputs=np.arange(8)[None], atol=1e-3)
    assert report.ok and "1 node would be named" in str(report)


def test_a_table_that_lost_its_last_rows():
    sides = (net(LOOKUP, "y = Gather(e, x)", e=table) for table in (TABLE, TABLE[:990]))
    assert blamed(compared(*sides, inputs=np.arange(8)[None])) == {"y": ["weights"]}


@pytest.mark.parametrize("factor", [4, 512**0.5])
def test_a_stale_row_under_a_folded_factor(factor):
    plain = net(LOOKUP, "[lookup] t = Gather(e, x) y = Mul(t, c)", e=TABLE, c=np.float32(factor))
    folded, ids = TABLE * np.float32(factor), np.arange(8)[None]
    right, stale = (net(LOOKUP, "y = Gather(e, x)", e=table) for table in (folded, folded[[*range(999), 0]]))
    assert ct.compare(plain, right, inputs=ids).ok and ct.compare(right, plain, inputs=ids).ok
    for sides in ((plain, stale), (stale, plain)):
        assert "all in row 999," in str(ct.compare(*sides, inputs=ids))


def test_a_draw_goes_beyond_a_baked_end_of_a_slice():
    signature = "(float[1, L, 4] x) => (float[1, M, 4] y)"
    sides = (net(signature, "y = Slice(x, start, end, axis)", start=[0], end=[end], axis=[1]) for end in (2**62, 64))
    assert blamed(compared(*sides)) == {"y": ["weights"]}


def test_integers_that_are_never_negative_here_get_a_note():
    report = ct.compare(*(net("(int64[16] x) => (int64[16] y)", f"y = {op}(x)") for op in ("Abs", "Identity")))
    assert report.ok and "not if fed negative integers" in str(report)


def test_two_spellings_of_no_bound():
    highs = np.float32(np.inf), np.finfo("f4").max
    assert ct.compare(*(net(ROWS, "y = Clip(x, low, high)", low=np.float32(0), high=high) for high in highs)).ok


def test_weights_that_make_up_for_each_other_are_no_fault():
    first, second, scale = normal(64, 64), normal(64, 64, seed=2), np.ones(64, "f4")
    scale[::2] = 4
    body = "h = MatMul(x, a) r = Relu(h) y = MatMul(r, b)"
    assert ct.compare(
        net(ROWS, body, a=first, b=second), net(ROWS, body, a=first * scale, b=second / scale[:, None])
    ).ok


def test_a_branch_that_is_not_taken():
    def branching(op, weight):
        return net(
            "(float[8] x, bool c) => (float[8] y)",
            f"""[branch] y = If(c) <then_branch = t () => (float[8] a) {{ a = Neg(x) }},
                else_branch = e () => (float[8] b) <float w = {{{weight}}}> {{ [inner] b = {op}(x, w) }}>""",
        )

    inputs = {"x": normal(8), "c": np.array(True)}
    assert blamed(compared(branching("Add", 1), branching("Add", 2), inputs=inputs)) == {"branch": ["weights"]}
    report = ct.compare(branching("Add", 1), branching("Sub", 1), inputs=inputs)
    assert report.ok and "differ at inner" in str(report)


@pytest.mark.parametrize(
    ("fault", "words"),
    [("relu6", "large values"), ("baked batch", "another length"), ("mean over the batch", "another length")],
)
def test_with_given_inputs_an_unexercised_change_gets_a_note(fault, words):
    report = ct.compare(*HIDDEN[fault][1:], inputs=normal(1, 64))
    assert report.ok and f"not if fed {words}" in str(report)


def test_a_slice_that_ends_at_a_baked_length_gets_a_note():
    sides = (net(ROWS, "y = Slice(x, start, end)", start=[0], end=[end]) for end in (2**63 - 1, 64))
    assert "the end of a Slice" in str(ct.compare(*sides))


def test_a_length_that_only_the_candidate_fixes_gets_a_note():
    report = ct.compare(net(ROWS, "y = Relu(x)"), net(ROWS.replace("N", "1"), "y = Relu(x)"))
    assert "takes only the length 1 on axis 0 of x" in str(report)


def test_a_mask_that_float16_cannot_hold():
    def attention(code, lowest):
        body = f"""off = Sub(one, keep) bias = Mul(off, lowest) [narrow] m = Cast <to={code}> (bias)
            s = Cast <to={code}> (x) t = Add(s, m) p = Softmax(t) y = Cast <to=1> (p)"""
        return net("(float[6,6] x, float[6,6] keep) => (float[6,6] y)", body, one=np.float32(1), lowest=lowest)

    lowest, causal = np.finfo("f4").min, np.tri(6, dtype="f4")
    sides = attention(1, lowest), attention(10, lowest)
    assert ct.compare(*sides, inputs={"x": normal(6, 6), "keep": causal}).ok
    for pair in (sides, sides[::-1]):
        report = ct.compare(*pair, inputs={"x": normal(6, 6), "keep": causal * (np.arange(6) > 1).astype("f4")})
        assert blamed(report.to_dict()) == {"narrow": ["overflow"]} and "Fix: Mask with -10000" in str(report)


def test_the_size_of_a_mask_matters_only_in_rows_that_are_fully_masked():
    def attention(lowest):
        body = """kept = Cast <to=9> (mask) seen = And(kept, causal) m = Where(seen, zero, lowest) t = Add(x, m)
            [softmax] p = Softmax(t) y = Tanh(p)"""
        signature = "(float[8,8] x, int64[1,8] mask) => (float[8,8] y)"
        return net(signature, body, causal=np.tri(8, dtype=bool), zero=np.float32(0), lowest=np.float32(lowest))

    sides, x = (attention(-3e38), attention(-1e4)), normal(8, 8)
    assert ct.compare(*sides).ok
    report = ct.compare(*sides, inputs={"x": x, "mask": (np.arange(8) > 2).astype("i8")[None]})
    assert list(blamed(report.to_dict())) == ["softmax"] and "masks with -10000, not -3e38" in str(report)


@pytest.mark.parametrize(
    "text",
    [
        "(int4[4, 8] x) => (float[4, 8] y) { y = Cast <to = 1> (x) }",
        "(uint4[4, 8] x) => (float[4, 8] y) { y = Cast <to = 1> (x) }",
        "(string[N] x) => (float[N] y) { y = Cast <to = 1> (x) }",
        "(string[4] x) => (int64[4] n) { y, n = StringSplit(x) }",
        "(seq(float[2, N]) x) => (float[6, N] y) { y = ConcatFromSequence <axis = 0> (x) }",
    ],
)
def test_random_inputs_of_other_types(text):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> net {text}')
    assert ct.compare(model, model).ok
