"""The texts that numpy does not make here were printed by the library named, or follow its source."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compare_tensors as ct

M = np.float32([[1.5, -2], [0.25, 4]])
X = np.random.default_rng(0).standard_normal((40, 30), "f4")
quick = settings(max_examples=40, deadline=None, derandomize=True)

LONE = {
    "torch": ("tensor([[ 1.5000, -2.0000],\n        [ 0.2500,  4.0000]], device='cuda:0', grad_fn=<MulBackward0>)", M),
    "torch half": ("Parameter containing:\ntensor([1., 2.], dtype=torch.float16, requires_grad=True)", np.half([1, 2])),
    "torch scalar": ("tensor(1.5000)", np.float32(1.5)),
    "torch ids": ("tensor([[ 101, 7592]])", np.int64([[101, 7592]])),
    "torch bool": ("tensor([ True, False])", np.array([True, False])),
    "torch empty": ("tensor([], size=(0, 3))", np.empty((0, 3))),
    "torch complex": ("tensor([1.5000-2.j, 0.0000+4.j])", np.complex64([1.5 - 2j, 4j])),
    "torch, in a session": (
        ">>> print(y[0, :2])\ny[0]: torch.Size([2]) tensor([nan, -2.5000])",
        np.float32([np.nan, -2.5]),
    ),
    "numpy": ("[[ 1.5  -2.  ]\n [ 0.25  4.  ]]", M.astype(float)),
    "numpy complex": ("[1. -2.j 0.5+4.j]", np.array([1 - 2j, 0.5 + 4j])),
    "numpy scalars": ("[np.float32(1.5), np.float32(-inf)]", np.array([1.5, -np.inf])),
    "onnxruntime": ("[array([[ 1.5 , -2.  ],\n       [ 0.25,  4.  ]], dtype=float32)]", M),
    "jax": ("Array([[1.5, -2],\n       [0.25, 4]], dtype=bfloat16)", M.astype(ml_dtypes.bfloat16)),
    "mlx": ("array([1e-09, 1e+09, nan], dtype=float32)", np.float32([1e-9, 1e9, np.nan])),
    "tensorflow": ("tf.Tensor(\n[[ 1.5  -2.  ]\n [ 0.25  4.  ]], shape=(2, 2), dtype=float32)", M),
    "tensorflow repr": ("<tf.Tensor: shape=(2,), dtype=int32, numpy=array([1, 2], dtype=int32)>", np.int32([1, 2])),
    "tensorflow scalar": ("<tf.Variable 'v:0' shape=() dtype=float32, numpy=1.5>", np.float32(1.5)),
    "rust": ("[src/main.rs:4:5] v = [\n    1.5,\n    NaN,\n]", np.array([1.5, np.nan])),
    "ndarray": (
        "[[1.5, -2.0],\n [0.25, 4.0]], shape=[2, 2], strides=[2, 1], layout=Cc (0x5), const ndim=2",
        M.astype(float),
    ),
    "candle": ("[[ 1.5000, -2.0000],\n [ 0.2500,  4.0000]]\nTensor[[2, 2], f32, cuda:0]", M),
    "candle debug": ("Tensor[1, 2; u32]", np.uint32([1, 2])),
    "burn": ('Tensor {\n  data:\n[[1.5, -2.0],\n [0.25, 4.0]],\n  shape:  [2, 2],\n  dtype:  "f32",\n}', M),
    "burn's data": ("Data { value: [1.5, -2.0, 0.25, 4.0], shape: Shape { dims: [2, 2] } }", M.astype(float)),
    "burn debug": (
        "Tensor { primitive: Float(NdArrayTensor { array: [1.5, 2.0], shape=[2], strides=[1], dynamic ndim=1 }) }",
        np.array([1.5, 2]),
    ),
    "mindspore": ("Tensor(shape=[2], dtype=Float32, value= [1.5, 2.0])", np.float32([1.5, 2])),
    "glog": ("I0501 10:11:12.123456 140 run.py:33] out: [1.5 2. ]", np.array([1.5, 2])),
    "after a warning": ("/a/b.py:12: UserWarning: it is old\n  warnings.warn(\n[1.5 2. ]", np.array([1.5, 2])),
    "torchrun": ("[rank0]: tensor([[1.5000, -2.0000],\n[rank0]:   [0.2500, 4.0000]])", M),
    "quoted": ("> tensor([[1.5000, -2.0000],\n>   [0.2500, 4.0000]])", M),
    "C, in a section": ('const float x[2][2] __attribute__((section(".x"))) = {1.5, -2, 0.25, 4};', M),
    "C, a macro": ("#define WEIGHTS {1, -2, \\\n 3}\n", np.int64([1, -2, 3])),
    "C++, no equals sign": ("const std::vector<float> x{1.5f, 2.f};", np.float32([1.5, 2])),
    "node": ("BigInt64Array(2) [ \x1b[33m1n\x1b[39m, 9007199254740993n ]", np.int64([1, 2**53 + 1])),
    "onnxruntime-web": (
        "Tensor {\n  cpuData: Float32Array(4) [ 1.5, -2, 0.25, 4 ],\n  dims: [ 2, 2 ],\n  size: 4\n}",
        M,
    ),
    "browser": ("Uint8Array(2) [1, 2, buffer: ArrayBuffer(2), byteLength: 2, length: 2]", np.uint8([1, 2])),
    "a log": ("[2024-05-01 12:00:00.123] [INFO] shape: [2]\n[0] out: [1.5 2. ]", np.array([1.5, 2])),
    "C": ("#define N 2\n/* x[] = {1}; */\nalignas(16) const float x[N][2] = {1.5f, -2, // a\n .25F, 0x1p2f,};", M),
    "C, nested": ("static float x[][2] __attribute__((aligned(4))) = {{1.5, -2.}, {2.5e-1, (float)4}};", M),
    "C++": ("const std::vector<int8_t> x = {0xff, 010, -3};", np.int8([-1, 8, -3])),
    "xxd": ("unsigned char a_bin[] = {\n  0x01, 0xfe\n};\nunsigned int a_bin_len = 2;\n", np.uint8([1, 254])),
}


def verdict(reference, candidate, **options):
    return ct.compare(reference, candidate, **options).to_dict()["verdict"]


@pytest.mark.parametrize(("text", "want"), LONE.values(), ids=LONE)
def test_values_shape_and_dtype_in_any_encoding_and_line_end(saved, text, want):
    spaced = "\n\n  " + text.replace(", ", " ,\t") + " \n"
    for data in (
        text,
        text.replace("\n", "\r\n").encode("utf-16"),
        text.replace("\n", "\r").encode("utf-8-sig"),
        spaced,
    ):
        np.testing.assert_array_equal(ct.load(saved(data, "a.txt")), want, strict=True)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("{'a': tensor([1.]), 'b': (tensor([2.]), None, tensor([3.])), 'loss': 0.5}", ["a", "b.0", "b.2", "loss"]),
        ("Output(logits=tensor([1.], grad_fn=<A>), state=None, h=tensor([2.]))", ["logits", "h"]),
        ("{'data': tensor([1.]), 'shape': (1,), 'mask': tensor([2.])}", ["data", "mask"]),
        ("[array([1.]), array([[2.]])]", ["0", "1"]),
        ("layer.0/out:\n[1. 2.]\nlogits = tensor([3.])\n[4. 5.]", ["layer.0/out", "logits", "2"]),
        ('float a[] = {1};\nconst char *s[] = {"x"};\nint b[2] = {1, 2};', ["a", "b"]),
    ],
)
def test_several_tensors_are_named(saved, text, names):
    assert list(ct.load(saved(text, "a.txt"))) == names


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tensor([[1., 2.],\n [3.]])", "differ in length"),
        ("tensor([[1., 2.],\n [3.,", "never closed"),
        ("x [3., 4.]])", "closes nothing"),
        ("[1.5 oops 2.5]", "'oops' is not"),
        ("[1,5 2,5]", "one separator"),
        ("array([1., 2.], shape=(3,))", "not the shape"),
        ("Float32Array(3) [ 1, 2 ]", "2 values of 3"),
        ("[ [ [ [Array] ] ] ]", "console.dir"),
        ("scores [1, 2]\ncat 0.1\ndog 0.9", "no list or table"),
        ("float x[3] = {1, 2};", "declared as"),
        ("float x[] = {1.5, PI};", "'PI' is not"),
        (str(X), "shows only 36 values"),
    ],
)
def test_refusals(saved, refused, text, words):
    refused(saved(text, "a.txt"), words)


@quick
@given(st.integers(0, 999), st.sampled_from([(3,), (2, 5), (2, 30, 20)]), st.integers(-6, 6), st.integers(3, 8))
def test_numpy_at_any_scale_and_precision(tmp_path_factory, seed, shape, power, digits):
    values = (np.random.default_rng(seed).standard_normal(shape) * 10.0**power).astype("f4")
    path = tmp_path_factory.mktemp("printed") / "a.txt"
    with np.printoptions(precision=digits):
        path.write_text((str, repr)[seed % 2](values))
    assert verdict(values, path) != "differ"
    assert verdict(values * 1.3, path) != "match"


@pytest.mark.parametrize("show", [str, repr])
def test_only_what_is_shown_is_compared_and_the_report_says_so(saved, show):
    path, hidden, corner = saved(show(X), "a.txt"), X.copy(), X.copy()
    hidden[20, 15] += 1
    corner[-1, -2] += 0.01
    report = ct.compare(hidden, path)
    assert report.ok and "36 values of 1,200 (3%)" in str(report)
    assert verdict(corner, path) == verdict(path, saved(show(corner), "b.txt")) == "differ"
    shown = X[np.ix_([0, 1, 2, -3, -2, -1], [0, 1, 2, -3, -2, -1])]
    assert verdict(shown, path) == verdict(X.ravel(), path) == "differ"
    assert ct.compare(X[None], path).to_dict()["tensors"][0]["findings"][0]["cause"] == "reshaped"


def test_printouts_that_show_different_amounts(saved):
    with np.printoptions(edgeitems=5):
        longer = saved(str(X), "a.txt")
    assert ct.compare(longer, saved(repr(X), "b.txt")).to_dict()["tensors"][0]["count"] == 36
    assert verdict(longer, saved(repr(X), "b.txt")) == "match"
    head = saved(f"Float32Array(1200) [ {X[0, 0]}, {X[0, 1]}, ... 1198 more items ]", "c.txt")
    assert (verdict(X, head), verdict(X[1:], head)) == ("match", "differ")


def test_a_models_output_against_a_printout(saved):
    header = '<ir_version: 9, opset_import: ["": 17]> g (float[40,30] x) => (float[40,30] y)'
    model, path = onnx.parser.parse_model(header + "{y = Tanh(x)}"), saved(str(np.tanh(X)), "a.txt")
    assert (verdict(model, path, inputs=X), verdict(path, model, inputs=X * 2)) == ("match", "differ")
    assert verdict(model, path, inputs=X * 1.01, max_relative_l2=0.1) == "match"
    with pytest.raises(ct.UsageError, match="--inputs"):
        ct.compare(model, path)


def test_the_ends_of_an_axis_are_no_border(saved):
    wrong = X.copy()
    wrong[:, -1] = wrong[0] = wrong[-1] = wrong[:, 0] = 0
    assert not ct.compare(X, saved(str(wrong), "a.txt")).to_dict()["tensors"][0]["findings"]


@pytest.mark.parametrize("digits", ["%.1f", "%.2f"])
def test_few_decimals_are_rounding_only_where_the_errors_look_like_it(tmp_path, digits):
    np.savetxt(path := tmp_path / "a.txt", X, digits)
    assert (verdict(X, path), verdict(X * 1.05, path)) == ("match", "differ")
    tenths = np.arange(1, 41) / 10
    np.savetxt(path, tenths, "%.1f")
    for wrong in (
        tenths + 0.03,
        tenths * 1.01,
        np.where(tenths == 2, 2.04, tenths),
        np.where(tenths == 2, 2.1, tenths),
    ):
        assert verdict(wrong, path) == "differ"


def test_torch_pads_its_numbers_and_numpy_does_not(saved):
    values = np.float32([0.153, -0.581, 0.021])
    assert verdict(values, saved("tensor([ 0.15, -0.58,  0.02])", "a.txt")) == "match"
    assert verdict(values, saved("array([ 0.15, -0.58,  0.02], dtype=float32)", "b.txt")) == "incomplete"


@pytest.mark.parametrize("values", [X * 1e-5, X[:2, :3] * 1e-4, np.float32([1e-6, 0.9996, 2e-5]), np.half([0.0904])])
def test_numpy_drops_the_zeros_that_show_rounding(saved, values):
    with np.printoptions(precision=3, suppress=True):
        path = saved(repr(values), "a.txt")
    assert verdict(values, path) == verdict(path, values) == "incomplete"
    assert "print more digits" in str(ct.compare(values, path))
    assert verdict(values + 0.01, path) == verdict(values, path, atol=1e-9, rtol=0) == "differ"


def test_zeros_that_torch_prints_are_exact(saved):
    assert verdict(np.float32([1e-4, -2e-4]), saved("tensor([0., 0.])", "a.txt")) == "differ"


def test_too_few_digits_decide_nothing(tmp_path):
    np.savetxt(path := tmp_path / "a.txt", X * 3e-5, "%.4f")
    report = ct.compare(X * 3e-5, path)
    assert report.to_dict()["verdict"] == "incomplete" and "4 decimals" in str(report)


def node_text(name, values, only_shown=False):
    """As common/debug.cpp of llama.cpp prints it; before August 2025 the sum was of the printed values."""
    values = values.reshape((1,) * (4 - values.ndim) + values.shape)
    shown = []

    def ends(parts, show):
        if len(parts) <= 6:
            return [*map(show, parts)]
        return [*map(show, parts[:3]), "...", *map(show, parts[-3:])]

    def nested(part):
        if part.ndim:
            return "[" + (",\n" if part.ndim > 1 else ", ").join(ends(part, nested)) + "  ]"
        shown.append(part)
        return f"{part:12.4f}"

    lengths = ", ".join(map(str, values.shape[::-1]))
    text = f"common_debug_cb_eval: {name:>24} = (f32)        ADD(a{{{lengths}}}, }}) = {{{lengths}}}\n"
    for block in values:
        text += f"    {nested(block)}\n    sum = {np.cumsum(shown if only_shown else values, dtype='f4')[-1]:f}\n"
    return text


@pytest.mark.parametrize("only_shown", [False, True])
def test_eval_callback_log(saved, only_shown):
    rng = np.random.default_rng(1)
    shapes = {"embd": (1, 9, 64), "q (view)": (2, 8, 7, 16), "few": (3,), "positive": (500, 400)}
    tensors = {name: rng.standard_normal(shape, "f4") for name, shape in shapes.items()}
    tensors["positive"] = np.full(shapes["positive"], 0.1, "f4")  # whose float32 sum drifts far
    preamble = "llama_model_loader: - kv 0: tokens arr[str,3] = [1, 2, ...\n" * 100
    quantised = "ggml_debug: w = (q4_0) VIEW(a{32, 1, 1, 1}, }) = {32, 1, 1, 1}\n"

    def log(name):
        nodes = (node_text(*each, only_shown) for each in tensors.items())
        return saved(preamble + quantised + "".join(nodes) + "llama_perf: 1.5 ms\n", name)

    path = log("a.log")
    assert verdict(tensors, path) == verdict(path, path) == "match"
    tensors["embd"][0, 4, 10:50] += 1
    for reference in (tensors, log("b.log")):
        report = ct.compare(reference, path)
        assert report.ok == only_shown and (only_shown or "sum of all" in str(report))
    tensors["embd"][0, 4, 10] = np.nan
    assert ct.compare(tensors, path).ok == only_shown


def test_a_log_that_is_cut_off(saved):
    path = saved(node_text("a", X) + node_text("b", X)[:300], "a.log")
    assert verdict({"a": X, "b": X}, path) == "incomplete"


def test_code_in_a_folder_is_no_printout(saved):
    saved("x = [1.5, 2.5]\n", "set/make.py")
    assert list(ct.load(saved(repr(M), "set/y.txt").parent)) == ["y"]
