"""Dumps whose names mean nothing, and the index that pairs them."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.match.index import ValueIndex, sketch
from tests.graph.networks import Builder, blamed, changed, compared, convnet, dumped, normal
from tests.graph.random_networks import rounded_run

LAYOUTS = {
    "as it is": lambda values: values,
    "channels-last": lambda values: np.moveaxis(values, 1, 3),
    "channels-last, no batch axis": lambda values: np.moveaxis(values, 1, 3)[0],
}


def index_of(arrays, **options):
    return ValueIndex(
        {key: each.shape for key, each in arrays.items()}, lambda key: ArrayTensor(arrays[key]), **options
    )


def numbered(dump, layout="as it is"):
    return {f"blob{at}": LAYOUTS[layout](values) for at, values in enumerate(dump.values())}


def without_weights():
    net = Builder(x=normal(1, 4, 6, 5))
    leak = net.LeakyRelu("leak", net.Tanh("first", "x"), alpha=0.1)
    return net.model(net.Sigmoid("end", net.Tanh("second", leak))), net.inputs


@given(st.integers(0, 1000), st.sampled_from([0, 1e-5, 1e-2, 0.3]), st.integers(1, 200))
def test_the_index_misses_nothing_within_the_limit(seed, limit, size):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(size)
    arrays = {at: values + at * limit / 5 * rng.standard_normal(size) for at in range(12)}
    expected = [at for at, each in arrays.items() if np.abs(each - values).sum() <= limit * np.abs(values).sum()]
    assert list(index_of(arrays).within(sketch(values), limit)) == expected


def test_every_value_has_to_agree_and_not_only_the_sketch():
    values = normal(300, 300)
    spoilt = values.copy()
    spoilt[7, 11] += 100
    index = index_of({"spoilt": spoilt, "flat": values.ravel()}, any_shape=True)
    assert (index.find(values, 1e-5), index.find(values, 1e-5, {"flat"})) == ("flat", None)


def test_masks_of_any_size_are_equal():
    scores, hidden = normal(40, 40), np.triu(np.ones((40, 40), bool), 1)
    index = index_of({"other": np.where(hidden, -np.inf, scores.T), "same": np.where(hidden, -np.inf, scores)})
    assert index.find(np.where(hidden, -1e9, scores), 1e-5) == "same"


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("build", [convnet, without_weights])
def test_any_layout_and_precision(build, dtype, layout):
    model, inputs = build()

    def report(model_run):
        dump = {name: values.astype(dtype) for name, values in rounded_run(model_run, inputs, dtype).items()}
        return compared(model, numbered(dump, layout), inputs=inputs)

    correct = report(model)
    assert (correct["verdict"], correct["graph"]["checked"]) == ("match", correct["graph"]["nodes"])
    assert list(blamed(report(changed(model, leak={"alpha": 0.3})))) == ["leak"]


def test_a_dump_in_another_order_blames_no_innocent_node():
    model, inputs = without_weights()
    dump = dumped(changed(model, leak={"alpha": 0.3}), inputs)
    report = compared(model, numbered(dict(reversed(dump.items()))), inputs=inputs)
    assert report["verdict"] != "match" and all("leak" in each["nodes"] for each in report["culprits"])


def test_an_output_that_alone_is_channels_last_is_no_match():
    model, inputs = without_weights()
    dump = dumped(model, inputs)
    dump["end_out"] = np.moveaxis(dump["end_out"], 1, 3)
    assert compared(model, numbered(dump), inputs=inputs)["verdict"] == "differ"


def test_the_model_s_own_transpose_is_no_convention_of_the_dump():
    net = Builder(x=normal(1, 4, 6, 5))
    model = net.model(net.Sigmoid("end", net.Transpose("turn", net.Tanh("first", "x"), perm=[0, 2, 3, 1])))
    dump = dumped(model, net.inputs)
    report = compared(model, numbered({name: dump[name] for name in ("turn_out", "end_out")}), inputs=net.inputs)
    assert report["verdict"] == "match" and not any("channels-last" in note for note in report["notes"])


def test_a_nearly_uniform_tensor_is_read_in_the_layout_of_its_shape():
    net = Builder(x=normal(1, 4, 6, 5))
    flat = net.Softmax("flat", net.Mul("small", net.Tanh("first", "x"), np.float32(3e-3)))
    model = net.model(net.Mul("end", flat, "x"))
    report = compared(model, numbered(rounded_run(model, net.inputs, np.float16), "channels-last"), inputs=net.inputs)
    assert not report["culprits"]


def test_a_slight_fault_is_found_although_later_tensors_pair_again():
    net = Builder(x=normal(1, 4, 6, 5))
    small = net.Mul("scale", net.Tanh("first", "x"), np.float32(0.05))
    model = net.model(net.Sigmoid("end", net.Sigmoid("squash", small)))
    dump = rounded_run(changed(model, scale_w1=0.053), net.inputs, np.float16)
    assert list(blamed(compared(model, numbered(dump), inputs=net.inputs, precision="fp16"))) == ["scale"]


def test_the_input_shows_the_layout_before_a_first_transpose():
    net = Builder(x=normal(1, 4, 6, 5))
    model = net.model(net.Tanh("end", net.Transpose("turn", "x", perm=[0, 1, 3, 2])))
    dump = numbered(dumped(model, net.inputs), "channels-last")
    assert compared(model, dump, inputs=net.inputs)["verdict"] == "match"
