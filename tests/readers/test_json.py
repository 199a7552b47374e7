import base64
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import compare_tensors as ct
from compare_tensors import readers

NAN, INF = np.nan, np.inf


def check(got, want):
    np.testing.assert_array_equal(got, np.asarray(want), strict=True)


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("2.5", 2.5),
        ("[[], []]", np.empty((2, 0))),
        ("[NaN, -Infinity, null, 1]", [NAN, -INF, NAN, 1]),
        ('["NaN", "-Infinity", 1.5]', [NAN, -INF, 1.5]),
        ("[9007199254740993, -1]", [2**53 + 1, -1]),
        ("[18446744073709551615, 1]", np.uint64([2**64 - 1, 1])),
        ("[100000000000000000000, 0.5]", [1e20, 0.5]),
        ("[true, false]", [True, False]),
        ("[True, False]", [True, False]),
        ('[["1", "-2"], ["9007199254740993", 4]]', [[1, -2], [2**53 + 1, 4]]),
        ('{"shape": ["2"], "data": ["1.5", "NaN"], "labels": ["a", "b"]}', [1.5, NAN]),
        ('{"v": 1, "dim": [2, 1], "data": [1.5, 2]}', [[1.5], [2]]),
        ('{"shape": [], "data": [3.5]}', 3.5),
        ('{"shape": [1, 2, 2], "data": [[1, 2], [3, 4]], "name": "a]{\\""}', [[[1, 2], [3, 4]]]),
        ('{"shape": [1], "data": [0.1], "dtype": "torch.float32"}', np.float32([0.1])),
        ('{"value": [1.5], "shape": [1]}', [1.5]),
        ('{"bytes": [0, 0, 128, 63], "shape": [1], "dtype": "F32"}', np.float32([1])),
        ('{"bytes": [1, 0], "shape": [2], "dtype": {"Bool": "Native"}}', [True, False]),
        ('{"0": 1, "1": null, "2": 2.5}', [1, NAN, 2.5]),
        ('{"cpuData": {"0": "9007199254740993"}, "type": "int64", "dims": [1], "size": 1}', [2**53 + 1]),
        ('{"cpuData": {"0": 15360, "1": 49152}, "type": "float16", "dims": [2]}', np.float16([1, -2])),
        ('{"cpuData": {"0": 1, "1": 3}, "type": "float16", "dims": [2]}', np.float16([1, 3])),
        ('{"cpuData": {}, "type": "float32", "dims": [0, 2]}', np.empty((0, 2), "f4")),
        ('{"ort_tensor": {"cpuData": {"0": 1, "1": 0}, "type": "bool", "dims": [2]}}', [True, False]),
    ],
)
def test_one_tensor(saved, text, want):
    check(ct.load(saved(text, "a.json")), want)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[1, 2], [3], [4, 5, 6]]", "ragged"),
        ("[[1], []]", "ragged"),
        ("[1, [2]]", "ragged"),
        ("[[1, 2], 3]", "ragged"),
        ('[1, "cat"]', "'cat' is not a number"),
        ('["1.5", "2,5"]', "'2,5' is not a number"),
        ('[["1"], ["2],[3"]]', "not a number"),
        ('["1""2"]', "not a number"),
        ('[1, "", 2]', "missing"),
        ("[TRUE, NaN]", "mixes"),
        ("[true, null]", "mixes"),
        ("[1, true]", "mixes"),
        ('{"\\u0000": 0}', "NUL"),
        ('{"a": [1}]', "not valid JSON"),
        ("[1, 2}", "not valid JSON"),
        ("[1_0]", "not a number"),
        ("[1,, 2]", "missing"),
        ("[9007199254740993, 0.5]", "would be rounded"),
        ("[18446744073709551617]", "would be rounded"),
        ('{"shape": [2, 3], "data": [1, 2, 3', "cut off"),
        ('{"shape": [2, 3], "data": [1, 2, 3]}', "3 values, but its shape"),
        ('{"shape": [2, 3], "data": [[1, 2], [3, 4], [5, 6]]}', "nested as"),
        ('{"shape": [-1], "data": [1]}', "not a list of lengths"),
        ('{"shape": [1], "data": [300], "dtype": "uint8"}', "no uint8 value"),
        ('{"shape": [1], "data": [-1], "dtype": "uint64"}', "no uint64 value"),
        ('{"shape": [1], "data": [1.5], "dtype": "int32"}', "no int32 value"),
        ('{"shape": [2, 2], "strides": [1, 2], "data": [1, 2, 3, 4]}', "strides"),
        ('{"bytes": [1], "shape": [1], "dtype": {"QFloat": {}}}', "QFloat"),
        ('{"0": 1, "2": 2}', "count up"),
        ('{"a": [1], "a": [2]}', "twice"),
        ("[1]\n[2]\n", "more follows"),
        ('{"error": "model not ready"}', "model not ready"),
        ('{"model": "resnet"}', "no tensors"),
        ("[" * 33 + "1" + "]" * 33, "limit of 32"),
        pytest.param("[" * 100_000, "limit of 64", id="deep lists"),
        pytest.param('{"a":' * 100_000, "limit of 64", id="deep objects"),
    ],
)
def test_refusals(saved, refused, text, words):
    refused(saved(text, "a.json"), words)


def test_nested_names_keep_their_order_and_say_what_is_left_out(saved):
    text = '{"z": [1], "by": "me", "a": {"b": 2, "c": [{"name": "n", "shape": [1], "data": [3]}]}, "a.b": [4]}'
    tensors = readers.open_side(saved(text))
    assert {name: tensors[name].array().tolist() for name in tensors} == {"z": [1], "a.b": 2, "n": [3], "a.b#2": [4]}
    assert list(tensors) == ["z", "a.b", "n", "a.b#2"]
    assert tensors.origin.notes == (f"{tensors.origin.path}: left out, as not numbers: by",)


@pytest.mark.parametrize(
    ("beside", "verdict"),
    [('"scale": %d', "differ"), ('"quantization": {"zeroPoint": %d}', "differ"), ('"milliseconds": %d', "match")],
)
def test_quantised_data_with_another_scale_differs(tmp_path, beside, verdict):
    for number in 1, 2:
        (tmp_path / f"{number}.json").write_text('{"shape": [2], "data": [5, 7], ' + beside % number + "}")
    assert ct.compare(tmp_path / "1.json", tmp_path / "2.json").verdict == verdict


@pytest.mark.parametrize("beside", ["[%d]", '{"w": [%d]}', '[{"w": [%d]}]'])
def test_an_array_beside_a_record_is_not_dropped(saved, beside):
    record = '{"shape": [1], "data": [1], "grad": ' + beside + "}"
    assert not ct.compare(saved(record % 1, "a.json"), saved(record % 2, "b.json")).ok


def test_a_bad_member_spares_the_others(saved):
    path = saved('{"good": [1, 2], "bad": [[1], [2, 3]]}')
    report = ct.compare(path, path).to_dict()
    assert (report["verdict"], [entry["name"] for entry in report["unchecked"]]) == ("incomplete", ["bad"])


def test_trtexec(saved):
    tensors = readers.open_side(
        saved("""[ { "name" : "a" , "dimensions" : "2x2" , "values" : [ nan, -nan, -inf, 1.23457e+06 ] }
        , { "name" : "s" , "dimensions" : "" , "values" : [ 7 ] }
        , { "name" : "d" , "dimensions" : "-1x2"
          , "values" : [ Final shape is 1x2 reported by the output allocator.\n 1.5, 2 ] } ]""")
    )
    check(tensors["a"].array(), [[NAN, NAN], [-INF, 1234570]])
    check(tensors["s"].array(), 7)
    check(tensors["d"].array(), [[1.5, 2]])
    assert (tensors["a"].origin.significant, tensors["s"].origin.significant) == (6, None)


def test_triton_with_binary_data(saved, refused):
    outputs = [
        {"name": "b", "datatype": "FP16", "shape": [2], "parameters": {"binary_data_size": 4}},
        {"name": "j", "datatype": "INT32", "shape": [1, 2], "data": [[1, 2]]},
    ]
    body = json.dumps({"model_name": "m", "outputs": outputs}).encode() + np.float16([1, -2]).tobytes()
    found = ct.load(saved(body))
    check(found["b"], np.float16([1, -2]))
    check(found["j"], np.int32([[1, 2]]))
    refused(saved(body[:-1]), "cut off")
    refused(saved(body + b"\0"), "more follows")


def test_polygraphy_iterations_hide_nothing(saved):
    def encoded(values):
        np.save(buffer := io.BytesIO(), values)
        return {"x": {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}}

    found = ct.load(saved(json.dumps([encoded([1.0]), encoded([2.0])])))
    assert {name: values.tolist() for name, values in found.items()} == {"x": [1], "iteration1/x": [2]}


def test_a_users_program_is_never_forked(saved):
    script = (
        "import os, sys, compare_tensors as ct; os.register_at_fork(before=lambda: print('forked'));"
        "print(ct.load(sys.argv[1]).size)"
    )
    argv = [sys.executable, "-c", script, saved(f"[{'0.1234567,' * 1_000_000}1]")]
    assert subprocess.check_output(argv, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}).split() == [b"1000001"]


def test_large_text_read_by_several_processes(saved, run):
    values = np.arange(1_200_000) / 4 + 10**5
    text = json.dumps(values.tolist())
    np.save(saved("", "a.npy"), values)
    run("compare-tensors", "a.npy", saved(text, "b.json"), "--exact", code=0)
    faulty = saved(text[:-1] + ", oops]", "c.json")
    assert "c.json: 'oops' is not a number" in run("compare-tensors", "a.npy", faulty, code=2).stderr


@pytest.mark.parametrize("tail", [1, 0.5, 2**63])
def test_long_lists_whose_values_change_in_width_and_kind(saved, tail):
    values = [10**15] * 40_000 + [1] * 400_000 + [tail]
    assert ct.load(saved(json.dumps(values))).tolist() == values
