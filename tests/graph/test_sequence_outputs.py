"""Outputs that are sequences, maps or optional."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import compare_tensors as ct

X = np.random.default_rng(0).standard_normal((4, 8), np.float32)


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 1]> {text}')


def classifier(labels="0, 1", intercept=0.0):
    return model(f"""g (float[4,8] x) => (int64[4] label, seq(map(int64, float)) p) {{
        label, s = ai.onnx.ml.LinearClassifier <coefficients = [1.,2.,0.,0.,0.,0.,0.,0.,-1.,0.,0.,0.,0.,0.,0.,3.],
            intercepts = [{intercept},0.], classlabels_ints = [0,1], post_transform = "SOFTMAX"> (x)
        p = ai.onnx.ml.ZipMap <classlabels_int64s = [{labels}]> (s)}}""")


SPLITTER = model("g (float[4,8] x) => (float[4,8] y, seq(float) s) {y = Relu(x) s = SplitToSequence(x)}")
Y = np.maximum(X, 0)


def verdict(*sides, **options):
    return ct.compare(*sides, inputs=X, **options).to_dict()["verdict"]


def as_folder(items, folder):
    (folder / "s").mkdir(parents=True)
    np.save(folder / "y.npy", Y)
    for at, item in enumerate(items):
        np.save(folder / "s" / f"{at}.npy", item)
    return folder


FORMS = {
    "by name": lambda items, _: {"y": Y, "s": items},
    "alone": lambda items, _: {"s": items},
    "by position": lambda items, _: [Y, items],
    "stacked": lambda items, _: {"y": Y, "s": np.stack(items)},
    "numbered": lambda items, _: {"y": Y} | {f"s_{at}": item for at, item in enumerate(items)},
    "folder": as_folder,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("items", "expected"), [(np.split(X, 4), "match"), (np.split(X + 1, 4), "differ"), (np.split(X, 4)[:3], "differ")]
)
def test_a_sequence_in_a_dump(form, items, expected, tmp_path):
    dump = FORMS[form](items, tmp_path)
    assert verdict(SPLITTER, dump) == verdict(dump, SPLITTER) == expected


@pytest.mark.parametrize("labels", ["0, 1", "7, 30"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_maps_in_a_dump(labels, on_disk, tmp_path):
    net = classifier(labels)
    label, right = onnxruntime.InferenceSession(net.SerializeToString()).run(None, {"x": X})
    wrong = [{key: 1 - value for key, value in row.items()} for row in right]
    renamed = [{key + 1: value for key, value in row.items()} for row in right]
    for rows, expected in ((right, "match"), (wrong, "differ"), (renamed, "differ")):
        dump = {"label": label.tolist(), "p": rows}
        (path := tmp_path / "dump.json").write_text(json.dumps(dump))
        assert verdict(net, path if on_disk else dump) == expected


@pytest.mark.parametrize("rest", [{"pieces": np.split(X + 1, 4)}, {"s": {"first": X}}, {"s": iter([X])}])
def test_a_sequence_that_cannot_be_made_out_is_unchecked(rest):
    report = ct.compare(SPLITTER, {"y": Y, **rest}, inputs=X).to_dict()
    assert (report["verdict"], [each["name"] for each in report["unchecked"]]) == ("incomplete", ["s"])


def test_a_dump_may_leave_a_sequence_out():
    assert verdict(SPLITTER, {"y": Y}) == "match"


def test_sequences_in_two_dumps():
    right, wrong = ({"y": Y, "s": np.split(values, 4)} for values in (X, X + 1))
    assert verdict(wrong, wrong, graph=SPLITTER) == "match"
    assert verdict(right, wrong, graph=SPLITTER) == "differ"
    assert verdict(right, {"y": Y}, graph=SPLITTER) == "incomplete"


def test_maps_of_two_models():
    assert verdict(classifier(), classifier()) == "match"
    assert verdict(classifier(), classifier("0, 2")) == "differ"
    assert verdict(classifier(), classifier(intercept=0.01)) == "differ"


def test_an_optional_output():
    text = "g (float[4,8] x) => (float[4,8] y, optional(float[4,8]) o) {y = Relu(x) o = Optional %s}"
    empty, full = model(text % "<type: type_proto = float[4,8]> ()"), model(text % "(x)")
    assert verdict(empty, empty) == verdict(full, full) == verdict(full, {"y": Y, "o": X}) == "match"
    assert verdict(empty, full) == verdict(full, empty) == verdict(empty, {"y": Y, "o": X}) == "differ"
