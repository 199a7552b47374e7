"""Causes of a whole run, and what is asked of a model's outputs. The other side is a network written in numpy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import compare_tensors as ct
from tests.graph.networks import Builder, blamed, changed, compared, convnet, dumped, halved, normal, transformer

LAYERS = 5
WEIGHTS = [normal(48, 48, seed=10 + at) / 5 for at in range(LAYERS)]
X = normal(16, 48)


def network():
    net, x = Builder(x=X), "x"
    for at, weight in enumerate(WEIGHTS):
        x = net.Tanh(f"act{at}", net.MatMul(f"dense{at}", x, weight))
    return net.model(x)


def through(dtype):
    return lambda values: values.astype(dtype).astype("f4")


def truncated(values):
    return (values.view("u4") & 0xFFFFE000).view("f4")


def run(data=np.asarray, weight=np.asarray, stored=np.asarray, gains=(), x=X):
    tensors = {}
    for at, values in enumerate(WEIGHTS):
        product = tensors[f"dense{at}_out"] = stored(data(x) @ weight(values) * np.float32(dict(gains).get(at, 1)))
        x = tensors[f"act{at}_out"] = stored(np.tanh(product))
    return tensors


def causes(report):
    return [(each["cause"], each["params"].get("precision")) for each in report["findings"] if each["verified"]]


ROUNDINGS = {
    "bf16": {"data": through(bfloat16), "weight": through(bfloat16)},
    "fp16": {"weight": through(np.float16)},
    "tf32": {"data": truncated, "weight": truncated},
}


@pytest.mark.parametrize("precision", ROUNDINGS)
@pytest.mark.parametrize("evidence", ["all", "output", "renamed"])
def test_a_hidden_precision_is_said_once_and_its_advice_cures(precision, evidence):
    dump = run(**ROUNDINGS[precision])
    if evidence == "output":
        dump = dump["act4_out"]
    elif evidence == "renamed":
        dump = {str(at): values for at, values in enumerate(dump.values())}
    report = compared(network(), dump, inputs=X)
    assert (report["verdict"], report["culprits"], causes(report)) == ("differ", [], [("precision", precision)])
    assert report["graph"]["checked"] == 2 * LAYERS and f"--precision {precision}" in report["findings"][0]["fix"]
    assert compared(network(), dump, inputs=X, precision=precision)["verdict"] == "match"


def test_a_fault_beneath_a_hidden_precision_is_named():
    report = compared(network(), run(**ROUNDINGS["bf16"], gains={2: 1.03}), inputs=X)
    assert list(blamed(report)) == ["dense2"] and causes(report) == [("precision", "bf16")]
    assert not report["findings"][0]["fix"]


def test_other_weights_of_that_size_are_not_taken_for_a_precision():
    random = np.random.default_rng(0)
    tuned = run(weight=lambda values: values * (1 + 2e-3 * random.standard_normal(values.shape, "f4")))
    report = compared(network(), tuned, inputs=X)
    assert len(report["culprits"]) == LAYERS and not causes(report)


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.sampled_from([np.float16, bfloat16]), st.integers(0, LAYERS - 1))
def test_a_half_run_passes_and_a_gain_of_a_few_steps_does_not(seed, dtype, layer):
    x, narrow = through(dtype)(normal(16, 48, seed=seed)), through(dtype)
    gain = 1 + (0.02 if dtype is np.float16 else 0.08)
    right, wrong = (run(narrow, narrow, narrow, gains, x)["act4_out"].astype(dtype) for gains in ({}, {layer: gain}))
    assert compared(network(), right, inputs=x)["verdict"] == "match"
    assert any(f"dense{layer}" in each["nodes"] for each in compared(network(), wrong, inputs=x)["culprits"])


def test_an_input_that_was_fed_in_another_layout():
    model, inputs = convnet()
    image = inputs["image"]
    fed = {"image": np.ascontiguousarray(image.transpose(0, 2, 3, 1)).reshape(image.shape)}
    report = compared(model, dumped(model, fed)["classes_out"], inputs=inputs)
    assert (report["verdict"], report["culprits"]) == ("differ", [])
    assert [each["params"]["slips"] for each in report["findings"]] == [["channels-last"]]


def test_small_errors_are_said_to_add_up_only_where_they_do():
    """Each step of the logistic map doubles an error, and this side multiplies in another order."""
    net, x = Builder(x=np.linspace(0.1, 0.9, 300, dtype="f4")), "x"
    values, dump = net.inputs["x"], dict(net.inputs)
    for at in range(24):
        x = net.Mul(f"step{at}", net.Mul(f"rate{at}", x, np.float32(3.9)), net.Sub(f"rest{at}", np.float32(1), x))
        values = dump[x] = values * (1 - values) * np.float32(3.9)
    report = ct.compare(net.model(x), dump)
    assert causes(report.to_dict()) == [("drift", None)] and "small errors add up" in str(report).splitlines()[0]


def test_a_mask_that_changes_a_softmax_is_no_drift():
    """In a row that is all masked, the scores survive beside -1e4 and vanish beside float32's lowest."""
    net = Builder(scores=3 * normal(6, 6), hidden=np.float32(np.tri(6, k=-1) == 0))
    masked = net.Add("masked", "scores", net.Mul("mask", "hidden", np.finfo("f4").min))
    model = net.model(net.Softmax("soft", masked))
    report = ct.compare(model, dumped(changed(model, mask_w1=-1e4), net.inputs))
    assert "add up" not in str(report) and "fully masked" in str(report)


@pytest.mark.parametrize("limit", [{"atol": 0.2}, {"rtol": 0.1, "atol": 0.1}, {"min_cosine": 0.99}])
def test_a_limit_is_asked_of_the_outputs_alone(limit):
    net = Builder(x=normal(8, 32))
    model = net.model(net.Div("small", net.Mul("large", "x", np.float32(1000)), np.float32(1000)))
    off = dumped(changed(model, large_w1=1010), net.inputs)
    assert list(blamed(compared(model, off))) == ["large"]
    assert compared(model, off, **limit)["verdict"] == "match"
    assert list(blamed(compared(model, off, atol=1e-3))) == ["large"]


def test_a_mask_or_a_slice_leaves_padding_out():
    right = run()["act4_out"]
    padded = np.where(np.arange(16)[:, None] < 12, right, 0)
    assert compared(network(), padded, inputs=X)["verdict"] == "differ"
    assert compared(network(), padded, inputs=X, mask=np.arange(16) < 12)["verdict"] == "match"
    assert compared(network(), padded, inputs=X, slice=":12")["verdict"] == "match"
    assert compared(network(), padded, inputs=X, mask=np.arange(16) < 13)["verdict"] == "differ"


def test_a_chosen_tensor_that_inherits_an_error_is_no_match():
    report = ct.compare(network(), run(gains={0: 2}), inputs=X, only="act2_out")
    assert report.verdict == "differ" and "inherit an error from dense0_out" in str(report).splitlines()[0]


def test_a_renamed_tensor_that_is_slightly_wrong_is_paired_and_named():
    """The softmax after it is so sharp that nothing later shows the error."""
    net = Builder(x=normal(8, 32) + 200 * np.eye(8, 32, dtype="f4"))
    model = net.model(net.Neg("end", net.Softmax("soft", net.Mul("scale", "x", np.float32(0.5)))))
    tensors = dumped(changed(model, scale_w1=0.53), net.inputs)
    dump = {f"blob{at}": values for at, values in enumerate(tensors.values())}
    assert list(blamed(compared(model, dump, inputs=net.inputs))) == ["scale"]


def test_signals_pair_with_their_channels_last():
    net = Builder(x=normal(1, 4, 30))
    model = net.model(net.Tanh("end", net.Conv("conv", net.Elu("act", "x"), normal(6, 4, 3))))
    dump = {f"t{at}": values.transpose(0, 2, 1) for at, values in enumerate(dumped(model, net.inputs).values())}
    report = compared(model, dump, inputs=net.inputs)
    assert (report["verdict"], report["graph"]["checked"]) == ("match", 3)


@pytest.mark.parametrize(("scale", "names"), [(1.0, []), (1.1, ["dense1"])])
def test_a_quantised_node_is_held_to_its_own_step(scale, names, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(changed(network(), dense1_w1=lambda values: values * scale), tmp_path / "int8.onnx")
    assert list(blamed(compared(network(), tmp_path / "int8.onnx", inputs=X))) == names


def test_a_variance_is_not_paired_with_its_sum_with_epsilon():
    model, inputs = transformer(layers=1)
    tensors = dumped(model, inputs)
    kept = ["embed_out", "embed_norm_eps_out", "embed_norm_div_out", model.graph.output[0].name]
    assert (
        compared(model, {f"b{at}": tensors[name] for at, name in enumerate(kept)}, inputs=inputs)["verdict"] == "match"
    )


@pytest.mark.parametrize("seed", range(12))
def test_slight_gains_of_a_few_channels_are_not_taken_for_rounded_weights(seed):
    gains, x = 1 + normal(3, 1, seed=seed) / 9, normal(3, 400)
    net = Builder(x=x)
    off = x * gains * (1 + 2e-3 * normal(3, 1, seed=100 + seed))
    assert not causes(compared(net.model(net.Mul("scale", "x", gains)), off, inputs=x))


def test_bf16_by_truncation_is_found_and_accepted():
    def cut(values):
        return (values.view("u4") & 0xFFFF0000).view("f4")

    report = compared(network(), run(cut, cut), inputs=X)
    assert (report["culprits"], causes(report)) == ([], [("precision", "bf16")])
    assert compared(network(), run(cut, cut), inputs=X, precision="bf16")["culprits"] == []


def test_a_gain_after_a_long_sum_is_no_rounding():
    net = Builder(x=np.abs(normal(1, 12, 16, 16)))
    model, means = net.model(net.GlobalAveragePool("pool", "x")), net.inputs["x"].mean((2, 3), keepdims=True)
    assert list(blamed(compared(model, means * 1.03, inputs=net.inputs, precision="bf16"))) == ["pool"]


def test_a_limit_does_not_excuse_a_fault_before_an_output_that_was_not_given():
    net = Builder(x=normal(8, 32))
    model = net.model(net.Neg("y", net.Elu("act", "x")), net.Abs("z", "x"))
    dump = dumped(changed(model, act={"alpha": 2.0}), net.inputs)
    del dump["y_out"]
    assert list(blamed(compared(model, dump, atol=1e-5))) == ["act"]


def test_a_mask_that_fits_no_output_is_refused():
    net = Builder(x=normal(8, 32))
    model = net.model(net.Neg("y", "x"), net.Abs("z", "x"))
    with pytest.raises(ct.UsageError, match="does not fit"):
        compared(model, model, mask=np.ones(7))


def test_a_raw_opencv_image_is_recognised_from_a_dump_without_its_input():
    model, inputs = convnet(1)
    image = inputs["image"]
    dump = dumped(model, {"image": np.ascontiguousarray(image[:, ::-1].transpose(0, 2, 3, 1)).reshape(image.shape)})
    del dump["image"]
    report = compared(model, dump, inputs=inputs)
    assert not report["culprits"] and report["findings"][0]["params"]["slips"] == ["channels-last", "reversed-channels"]


def test_attention_scores_that_overflow_float16_are_no_mask():
    net = Builder(x=40 * normal(4, 64))
    scores = net.MatMul("scores", "x", net.Transpose("keys", "x"))
    model = net.model(net.Softmax("soft", net.Div("scale", scores, np.float32(4e4))))
    assert blamed(compared(model, halved(model), inputs=net.inputs)) == {"scores": ["overflow"]}


@pytest.mark.parametrize(("gain", "names"), [(1.0, []), (1.03, ["dense2"])])
def test_a_second_model_whose_weights_went_through_bf16(gain, names):
    weights = {f"dense{at}_w1": through(bfloat16)(each * (gain if at == 2 else 1)) for at, each in enumerate(WEIGHTS)}
    report = compared(network(), changed(network(), **weights), inputs=X)
    assert (list(blamed(report)), causes(report)) == (names, [("precision", "bf16")])


def test_weights_that_were_rounded_after_a_batch_norm_was_folded_in():
    weight, scale, zeros = normal(16, 8, 1, 1), np.linspace(0.6, 1.7, 16, dtype="f4"), np.zeros(16, "f4")
    net = Builder(x=normal(1, 8, 9, 9, seed=3))
    model = net.model(net.BatchNormalization("norm", net.Conv("conv", "x", weight), scale, zeros, zeros, zeros + 1))
    folded = through(np.float16)(weight[..., 0, 0] * (scale / np.sqrt(np.float32(1 + 1e-5)))[:, None])
    report = compared(model, np.einsum("oc,nchw->nohw", folded, net.inputs["x"]), inputs=net.inputs)
    assert (report["culprits"], causes(report)) == ([], [("precision", "fp16")])


@pytest.mark.parametrize("gain", [0.9993, 0.994])
def test_a_slight_loss_of_gain_is_not_taken_for_truncation(gain):
    report = compared(network(), run(gains=dict.fromkeys(range(LAYERS), gain))["act4_out"], inputs=X)
    assert report["culprits"] and not causes(report)
