"""What runtimes really do wrong is named as such, lookalikes are not, and a named formula can be written into a model.

The other side's values come from numpy.
"""

import ml_dtypes
import numpy as np
import onnx
import pytest

import compare_tensors as ct
from tests.graph.networks import Builder, compared, copied, dumped, halved, normal, quantized, session_dump
from tests.graph.test_edits import repaired

X = normal(3, 6, 8, 8)
WIDE = 40 * normal(8, 32)
IDS = np.random.default_rng(2).integers(2**32, 2**40, (4, 16))
BYTES = np.random.default_rng(2).integers(0, 256, (8, 64), dtype="u1")
SIGNED = np.random.default_rng(3).integers(-127, 128, (64, 16), dtype="i1")
GAIN = 1 + 0.1 * normal(8)


def one(op_type, x, *operands, opset=21, **attributes):
    net = Builder(opset, x=x)
    return net.model(getattr(net, op_type)("node", "x", *operands, **attributes))


def said(report):
    return [each["summary"] for culprit in report["culprits"] for each in culprit["findings"] if each["verified"]]


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def windows(x, size, stride, before, after, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), (before, after), (before, after)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def saturated_product(x, weight):
    pairs = (x.astype("i4")[:, :, None] * weight).reshape(len(x), -1, 2, weight.shape[1]).sum(2)
    return pairs.clip(-32768, 32767).sum(1).astype("i4")


def requantized(sums):
    return (np.rint(sums / 1000) + 128).clip(0, 255).astype("u1")


def rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


POOL = {"kernel_shape": [3, 3], "strides": [2, 2]}
QUANTIZED = np.float32(0.02), np.uint8(128), np.float32(0.01), np.int8(0), np.float32(0.2), np.uint8(128)
MECHANISMS = {
    "as from opset 13 on": (one("Softmax", X, opset=11, axis=1), X, lambda x: softmax(x, 1)),
    "this axis alone": (one("Hardmax", X, opset=11, axis=1), X, lambda x: (x == x.max(1, keepdims=True)).astype("f4")),
    "ignores the diagonal k": (one("Trilu", X, np.int64(2)), X, np.triu),
    "is 2 in the candidate, 4 in": (one("Pow", X, np.float32(4)), X, np.square),
    "as before opset 13": (one("LogSoftmax", X, axis=2), X, lambda x: np.log(softmax(x, (2, 3)))),
    "whole kernel as the divisor": (
        one("AveragePool", X, **POOL, ceil_mode=1),
        X,
        lambda x: windows(x, 3, 2, 0, 1).mean((-1, -2)),
    ),
    "pads with zeros": (
        one("MaxPool", X - 2, **POOL, pads=[1] * 4),
        X - 2,
        lambda x: windows(x, 3, 2, 1, 1).max((-1, -2)),
    ),
    "takes exp": (one("Softplus", WIDE), WIDE, lambda x: np.log(1 + np.exp(x))),
    "that overflows": (one("Softmax", WIDE), WIDE, lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
    "exp of the input": (one("Tanh", WIDE), WIDE, lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)),
    "as it is": (one("ReduceLogSumExp", WIDE, np.int64([1])), WIDE, lambda x: np.log(np.exp(x).sum(1, keepdims=True))),
    "log of a softmax": (one("LogSoftmax", WIDE), WIDE, lambda x: np.log(softmax(x))),
    "wrap around": (one("Add", IDS, np.int64(7)), IDS, lambda x: (x + 7).astype("i4").astype("i8")),
    "they wrap": (one("Mod", IDS, np.int64(1009)), IDS, lambda x: x.astype("i4").astype("i8") % 1009),
    "as float32": (one("Add", IDS, np.int64(7)), IDS, lambda x: (x.astype("f4") + np.float32(7)).astype("i8")),
    "saturates the values": (one("Cast", IDS % 600, to=2), IDS % 600, lambda x: x.clip(0, 255).astype("u1")),
    "rounds the quotient down": (one("Div", IDS % 99 - 50, np.int64(7)), IDS % 99 - 50, lambda x: x // 7),
    "divisor's sign": (one("Mod", 5 * X, np.float32(3), fmod=1), 5 * X, lambda x: x % np.float32(3)),
    "negative base": (one("Pow", X, np.float32(2)), X, lambda x: np.exp(2 * np.log(x))),
    "slope of 0.2": (one("HardSwish", X), X, lambda x: x * np.clip(0.2 * x + 0.5, 0, 1)),
    "factor alpha": (one("Celu", X, alpha=2.0), X, lambda x: np.where(x > 0, x, np.expm1(x / 2))),
    "number of values": (one("GlobalLpPool", X), X, lambda x: np.sqrt((x * x).sum((2, 3), keepdims=True)) / 64),
    "sign of zero": (one("Sign", np.rint(X)), np.rint(X), lambda x: np.where(x < 0, -1, 1).astype("f4")),
    "negative index for 0": (
        one("Gather", X, SIGNED[0] % 12 - np.int64(6), axis=1),
        X,
        lambda x: x[:, (SIGNED[0] % 12 - 6).clip(0)],
    ),
    "zeros for a negative": (
        one("Gather", X, np.int64([2, -1]), axis=1),
        X,
        lambda x: np.stack([x[:, 2], 0 * x[:, 0]], 1),
    ),
    "symmetric": (
        one("Pad", X, np.int64([0, 0, 2, 1] * 2), mode="reflect"),
        X,
        lambda x: np.pad(x, [(0, 0), (0, 0), (2, 2), (1, 1)], "symmetric"),
    ),
    "does not saturate": (
        one("QuantizeLinear", X, np.float32(2**-6), np.int8(0)),
        X,
        lambda x: np.rint(64 * x).astype("i4").astype("i1"),
    ),
    "scale is 0.125": (
        one("Attention", X, X, X, opset=23),
        X,
        lambda x: softmax(x @ x.swapaxes(2, 3) / np.float32(8)) @ x,
    ),
    "halves away from zero": (
        one("Round", np.rint(4 * X) / 2),
        np.rint(4 * X) / 2,
        lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    ),
    "does not subtract the mean": (one("LayerNormalization", X, GAIN), X, lambda x: rms(x) * GAIN),
    "subtracts the mean": (
        one("RMSNormalization", X, GAIN, opset=23),
        X,
        lambda x: rms(x - x.mean(-1, keepdims=True)) * GAIN,
    ),
    "1 + w": (one("RMSNormalization", X, GAIN, opset=23), X, lambda x: rms(x) * (1 + GAIN)),
    "as if the attribute were ignored": (one("Celu", X, alpha=2.0), X, lambda x: np.where(x > 0, x, np.expm1(x))),
    "ignores the zero point": (
        one("DequantizeLinear", BYTES, np.float32(0.5), np.uint8(128)),
        BYTES,
        lambda x: x * np.float32(0.5),
    ),
}


@pytest.mark.parametrize("words", MECHANISMS)
def test_a_mechanism_is_named_and_can_be_written(words):
    model, x, slip = MECHANISMS[words]
    with np.errstate(all="ignore"):
        dump = {"x": x, "node_out": slip(x)}
    (summary,) = said(compared(model, dump))
    assert words in summary
    assert not compared(model, session_dump(model, {"x": x}))["culprits"]
    cured = repaired(model, dump)
    onnx.checker.check_model(cured, full_check=True)
    np.testing.assert_allclose(session_dump(cured, {"x": x})["node_out"], dump["node_out"], 1e-4, 1e-5)


@pytest.mark.parametrize("op_type", ["MatMulInteger", "QLinearMatMul", "ConvInteger", "QLinearConv"])
def test_products_that_saturate(op_type):
    x, weight, rows, columns = BYTES, SIGNED, BYTES, SIGNED
    if "Conv" in op_type:
        x, weight = BYTES.reshape(1, 16, 8, 4), SIGNED.reshape(16, 16, 2, 2)
        rows, columns = (
            windows(x, 2, 1, 0, 0).transpose(0, 2, 3, 4, 5, 1).reshape(21, 64),
            weight.T.swapaxes(0, 1).reshape(64, 16),
        )
    results = [saturated_product(rows, columns), rows.astype("i4") @ columns]
    if is_scaled := op_type.startswith("QLinear"):
        results = [requantized(each - 128 * columns.sum(0)) for each in results]
    saturated, exact = (each.T.reshape(1, 16, 7, 3) if "Conv" in op_type else each for each in results)
    model = one(op_type, x, *([*QUANTIZED[:2], weight, *QUANTIZED[2:]] if is_scaled else [weight]))
    if np.abs(session_dump(model, {"x": x})["node_out"] - exact.astype("i8")).max() > 1:
        pytest.skip("onnxruntime itself saturates on this CPU")
    assert "without VNNI" in said(compared(model, {"x": x, "node_out": saturated}))[0]


def test_a_running_sum_in_float16():
    x = np.abs(normal(4, 4096))
    y = np.float32([[sum(row.astype("f2"), np.float16(0))] for row in x]) / 4096
    assert "running sum" in said(compared(one("ReduceMean", x, np.int64([1])), {"x": x, "node_out": y}))[0]


def test_repeated_indices_add_up_where_an_old_scatter_overwrites():
    indices, updates = np.random.default_rng(0).integers(0, 8, (20, 32)), normal(20, 32, seed=3)
    summed = WIDE.copy()
    np.add.at(summed, (indices, np.arange(32)), updates)
    report = compared(one("ScatterElements", WIDE, indices, updates, opset=11), {"x": WIDE, "node_out": summed})
    assert "adds the updates" in said(report)[0]


def test_an_ignored_attribute_is_no_fitted_number():
    x, (w, r) = normal(5, 1, 4), normal(2, 1, 16, 4, seed=2)
    report = compared(
        one("LSTM", x, w, r, hidden_size=4, clip=0.5), dumped(one("LSTM", x, w, r, hidden_size=4), {"x": x})
    )
    assert said(report) == ["the candidate ignores clip, which is 0.5 here"]


def test_a_dropped_node_beats_another_operator_that_gives_the_same():
    net = Builder(x=normal(4, 32))
    model = net.model(net.Cast("flag", net.Cast("whole", net.Mul("gain", "x", np.float32(1.5)), to=6), to=9))
    (culprit,) = compared(model, net.inputs | {"flag_out": net.inputs["x"] != 0})["culprits"]
    assert culprit["nodes"] == ["whole"] and "skipping this Cast" in culprit["findings"][0]["summary"]


def test_operators_that_tie_are_named_together():
    x = np.abs(X)
    (summary,) = said(compared(one("ReduceMax", x, np.int64([1])), {"x": x, "node_out": x.sum(1, keepdims=True)}))
    assert "ReduceSum" in summary and "ReduceL1" in summary


@pytest.mark.parametrize("spread", [0.1, 1, 2, 3, 4])
@pytest.mark.parametrize("epsilon", [1e-6, 1e-12])
def test_a_fitted_epsilon_claims_no_more_than_the_values_hold(spread, epsilon):
    x = spread * normal(14, 256)
    wide = x.astype("f8")
    y = ((wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + epsilon)).astype("f4")
    report = compared(one("LayerNormalization", x, np.ones(256, "f4")), {"x": x, "node_out": y})
    assert report["culprits"] or spread > 1
    for finding in (culprit["findings"][0] for culprit in report["culprits"]):
        low, high = finding["params"]["range"]
        assert low <= epsilon <= high
        assert "or less" in finding["summary"] if low == 0 else "1e-6 in the candidate" in finding["summary"]


def test_a_slope_does_not_stand_in_for_the_weights_after_it():
    net, weight = Builder(x=X), normal(8, 8) / 3
    model = net.model(net.MatMul("product", net.HardSigmoid("act", "x"), weight))
    y = (np.clip(0.2 * X + 0.5, 0, 1) @ (1.03 * weight)).astype("f2")
    (culprit,) = compared(model, {"x": X, "product_out": y})["culprits"]
    assert "product" in culprit["nodes"]


def test_antialias_is_no_cause_where_nothing_shrinks():
    sizes, scales = np.int64([3, 6, 8, 16]), np.float32([1, 1, 1.1, 2])
    y = dumped(one("Resize", X, "", "", sizes, mode="linear"), {"x": X})
    model = one("Resize", X, "", scales, mode="linear")
    assert "antialias" not in str(said(compared(model, y)))


def one_pass(x, axes):
    mean, square = (values.mean(axes, keepdims=True, dtype="f4") for values in (x, x * x))
    with np.errstate(all="ignore"):
        return (x - mean) / np.sqrt(square - mean * mean + np.float32(1e-5))


@pytest.mark.parametrize("offset", [300, 4000])
def test_a_variance_in_one_pass(offset):
    x, gain = X + offset, 1 + 0.1 * normal(6)
    models = one("LayerNormalization", x, GAIN), one("InstanceNormalization", x, gain, gain)
    results = one_pass(x, -1) * GAIN, (one_pass(x, (2, 3)) + 1) * gain[:, None, None]
    for model, y in zip(models, results, strict=True):
        assert "cancellation" in said(compared(model, {"x": x, "node_out": y}))[0]


def test_an_exp_that_gives_up_early():
    x = np.linspace(-120, 120, 999, dtype="f4")

    def causes(limit):
        return str(
            said(compared(one("Softplus", x), {"x": x, "node_out": np.where(x > limit, np.inf, np.logaddexp(0, x))}))
        )

    assert "takes exp" in causes(87.5) and "takes exp" not in causes(40)


def test_rows_with_other_gains_are_no_cancellation():
    for offset, spread in ((0, 0.05), (100, 0.2)):
        x = X + offset
        y = one_pass(X, -1) * GAIN * (1 + spread * normal(3, 6, 8, 1))
        assert "cancellation" not in str(said(compared(one("LayerNormalization", x, GAIN), {"x": x, "node_out": y})))


def test_an_approximate_kernel_is_neither_noise_nor_a_gain():
    def causes(y):
        return str(said(compared(one("Tanh", X), {"x": X, "node_out": y.astype("f4")})))

    knots = np.linspace(-6, 6, 129)
    assert "imprecise kernel" in causes(np.interp(X, knots, np.tanh(knots)))
    assert "imprecise" not in causes(np.tanh(X) * 1.001) + causes(np.tanh(X) + 3e-4 * normal(*X.shape, seed=8))


@pytest.mark.parametrize("wobble", [0, 1e-5])
def test_a_fused_gelu_blames_its_pattern(wobble):
    net = Builder(x=2 * X)
    x = net.Add("bias", "x", GAIN)
    gate = net.Add("one", net.Erf("erf", net.Div("root", x, np.float32(2**0.5))), np.float32(1))
    model = net.model(net.Mul("half", net.Mul("gated", x, gate), np.float32(0.5)))
    dump = dumped(model, net.inputs)
    u = dump[x]
    dump["half_out"] = 0.5 * u * (1 + np.tanh(0.7978845608 * (u + 0.044715 * u**3)) + wobble * np.sin(9 * u) / 2)
    report = compared(model, dump)
    assert set(report["culprits"][0]["nodes"]) == {"root", "erf", "one", "gated", "half"}
    assert "tanh approximation of GELU" in said(report)[0]


def test_a_gelu_that_is_approximate_from_its_erf_on_blames_its_pattern():
    net = Builder(x=2 * X)
    gate = net.Add("one", net.Erf("erf", net.Div("root", "x", np.float32(2**0.5))), np.float32(1))
    model = net.model(net.Mul("gated", net.Mul("half", "x", np.float32(0.5)), gate))
    u = net.inputs["x"]
    report = compared(model, {"x": u, "gated_out": 0.5 * u * (1 + np.tanh(0.7978845608 * (u + 0.044715 * u**3)))})
    assert set(report["culprits"][0]["nodes"]) == {"root", "erf", "one", "gated", "half"}


def test_another_exponent_is_not_taken_for_another_norm():
    net = Builder(x=X)
    centred = net.Sub("centre", "x", net.ReduceMean("mean", "x", np.int64([-1])))
    moment = net.ReduceMean("moment", net.Pow("power", centred, np.float32(4)), np.int64([-1]))
    model = net.model(net.Div("divide", centred, net.Sqrt("root", net.Add("epsilon", moment, np.float32(1e-5)))))
    (summary,) = said(compared(model, {"x": X, "divide_out": rms(X - X.mean(-1, keepdims=True))}))
    assert "is 2 in the candidate, 4 in" in summary


def test_a_fitted_number_in_half_precision_does_not_clear_a_node_whose_gain_fits_too():
    x, weight = normal(64, 32).astype("f2"), (normal(32, 32, seed=3) / 6).astype("f2")
    net = Builder(x=x)
    model = net.model(net.Tanh("tanh", net.Mul("scale", net.MatMul("product", "x", weight), np.float16(0.5))))
    y = np.tanh(x @ (weight * np.float16(1.1)) * np.float16(0.5))
    (culprit,) = compared(model, {"x": x, "tanh_out": y})["culprits"]
    assert "product" in culprit["nodes"] and "tanh" not in culprit["nodes"]


def test_the_scale_of_a_quantised_weight_is_named(tmp_path):
    net = Builder(x=X)
    model = net.model(net.Conv("conv", "x", normal(8, 6, 3, 3, seed=4), GAIN))
    other = quantized(model, net.inputs, tmp_path, "QDQ")
    other = other if isinstance(other, onnx.ModelProto) else onnx.load(other)
    assert ct.compare(model, other, inputs=X).ok
    (scale,) = (each for each in other.graph.initializer if each.name == f"{model.graph.node[0].input[1]}_scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(np.asarray(0.9 * onnx.numpy_helper.to_array(scale), "f4"), scale.name))
    assert f"about 0.9 times as large, by its scale {scale.name}" in said(compared(model, other, inputs=X))[0]


def test_a_constant_too_long_to_show_is_not_cut_in_a_number():
    (summary,) = said(compared(one("Add", X, GAIN), one("Add", X, GAIN * np.float32(1.1)), inputs=X))
    assert "has other weights" in summary and "..." not in summary


def test_an_overflow_of_float32_is_not_called_one_of_float16():
    x, weight = 1e30 * normal(4, 64), 1e10 * normal(64, 8, seed=3)
    net = Builder(x=x)
    model = net.model(net.MatMul("product", net.Mul("scale", "x", np.float32(1e-30)), weight))
    with np.errstate(all="ignore"):
        y = (x[:, :, None] * weight).sum(1) * np.float32(1e-30)
    assert "float16" not in str(said(compared(model, {"x": x, "product_out": y})))


def test_a_pad_that_was_folded_into_a_pool():
    net = Builder(x=X)
    padded = net.Pad("pad", "x", np.int64([0, 0, 1, 1] * 2))
    model = net.model(net.AveragePool("pool", padded, kernel_shape=[3, 3]))
    y = np.nanmean(windows(X, 3, 1, 1, 1, np.nan), (-1, -2))
    for dump in (net.inputs, dumped(model, net.inputs)):
        report = compared(model, dump | {"pool_out": y})
        assert set(report["culprits"][0]["nodes"]) == {"pad", "pool"} and "divisor" in said(report)[0]
    cured = repaired(model, net.inputs | {"pool_out": y})
    assert "Pad" not in [node.op_type for node in cured.graph.node]
    np.testing.assert_allclose(session_dump(cured, net.inputs)["pool_out"], y, atol=1e-6)


def test_the_fix_for_an_overflow_cures_it_in_the_converter():
    from onnxruntime.transformers.onnx_model import OnnxModel

    x = normal(4, 64)
    x[0, 7] = 20000
    net = Builder(x=x)
    mean = net.ReduceMean("mean", net.Pow("square", "x", np.float32(2)), np.int64([-1]))
    model = net.model(net.Div("divide", "x", net.Sqrt("root", net.Add("epsilon", mean, np.float32(1e-5)))))
    (culprit,) = compared(model, halved(model), inputs=x)["culprits"]
    kept = culprit["findings"][0]["params"]["keep_in_float32"]
    assert kept == ["square", "mean", "epsilon", "root"]
    cured = OnnxModel(copied(model))
    cured.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True, node_block_list=kept)
    cured.remove_cascaded_cast_nodes()
    assert ct.compare(model, cured.model, inputs=x).ok


def test_the_fix_covers_an_overflow_that_the_first_one_hides():
    def normalised(x, at):
        total = net.ReduceSum(f"sum{at}", net.Mul(f"square{at}", x, x), np.int64([1]))
        return net.Div(f"divide{at}", x, net.Sqrt(f"root{at}", total))

    net = Builder(x=60 * normal(4, 64))
    model = net.model(normalised(net.Mul("scale", normalised("x", 1), np.float32(2000)), 2))
    culprit = compared(model, halved(model), inputs=net.inputs)["culprits"][0]
    assert culprit["findings"][0]["params"]["keep_in_float32"] == ["sum1", "root1", "square2", "sum2", "root2"]


def test_no_fix_is_given_where_an_output_itself_is_too_large():
    net = Builder(x=300 + normal(4, 64))
    model = net.model(net.Mul("square", "x", "x"))
    report = ct.compare(model, halved(model, keep_ends=False), inputs=net.inputs)
    assert "overflows float16" in str(report) and "Fix" not in str(report)


def test_no_cause_is_verified_on_values_that_are_only_rounding():
    def rounded(values):
        return values.astype(ml_dtypes.bfloat16).astype("f4")

    net = Builder(x=rounded(normal(96, 32)))
    last, values, dump = "x", net.inputs["x"], dict(net.inputs)
    for at in range(5):
        mean, residue = net.ReduceMean(f"mean{at}", last, np.int64([-1])), rounded(values.mean(-1, keepdims=True))
        dump |= {mean: residue} if at > 2 else {}
        last, values = net.Sub(f"centre{at}", last, mean), rounded(values - residue)
    assert not said(compared(net.model(last), dump | {last: values}))
