"""What a repair writes, what it keeps, and what it refuses."""

import json

import numpy as np
import onnx
import pytest

import compare_tensors as ct
from compare_tensors.repairing import draft
from tests.graph.networks import Builder, copied, normal, parsed
from tests.repair.converters import error, four_bits, half, output


def saved(folder, convert=four_bits, **external):
    net = Builder(x=normal(4, 256))
    minor = net.MatMul("minor", "x", net.normal(256, 512, scale=0.001))
    model = net.model(net.Add("sum", minor, net.MatMul("major", "x", net.normal(256, 512))))
    lossy = convert(model)
    lossy.doc_string, lossy.model_version = "four bits", 7
    onnx.helper.set_model_props(lossy, {"labels": "cat,dog"})
    for name, proto in (("a", model), ("b", lossy)):
        (folder / name).mkdir()
        onnx.save(copied(proto), folder / name / "m.onnx", location="out.onnx.data", **external)
    np.save(folder / "x.npy", net.inputs["x"])
    return model, lossy, net.inputs


def test_the_command_keeps_the_ends_and_the_metadata(tmp_path, run):
    model, lossy, inputs = saved(tmp_path)
    words = "repair a/m.onnx b/m.onnx --inputs x.npy --max-relative-l2 0.01 -o out.onnx --json"
    report = json.loads(run("compare-tensors", *words.split(), code=0).stdout)
    assert (report["verdict"], report["nodes"], report["written"]) == ("match", ["major"], "out.onnx")
    assert report["cost"] == {"nodes": 1, "bytes": 256 * 512 * 4, "multiplications": 4 * 256 * 512}
    mended = onnx.load(tmp_path / "out.onnx")
    assert report["outputs"][0]["after"]["relative_l2"] == pytest.approx(
        error(output(model, inputs), output(mended, inputs)), 0.01
    )
    assert all(
        getattr(mended, name) == getattr(lossy, name) for name in ("doc_string", "model_version", "metadata_props")
    )
    assert (mended.graph.input, mended.graph.output) == (lossy.graph.input, lossy.graph.output)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "out.onnx", "x.npy"]


def test_a_budget_below_the_rounding_of_the_ends_is_missed_and_nothing_is_written(tmp_path, run):
    saved(tmp_path, lambda model: half(model, keep_ends=False))
    done = run(
        "compare-tensors", *["repair", "a/m.onnx", "b/m.onnx", "--max-relative-l2", "1e-5", "-o", "out.onnx"], code=1
    )
    assert "at its nearest" in done.stdout and "after   relative L2 0.000" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "x.npy"]


@pytest.mark.parametrize("is_external", [True, False])
def test_weights_go_beside_the_model_if_the_candidates_did_or_if_they_are_too_many(tmp_path, monkeypatch, is_external):
    model, _, inputs = saved(tmp_path, save_as_external_data=is_external)
    monkeypatch.setattr(draft, "LARGEST_FILE", 2**31 if is_external else 100_000)
    result = ct.repair(tmp_path / "a/m.onnx", tmp_path / "b/m.onnx", inputs=inputs, max_relative_l2=0.01)
    result.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 2000 < (tmp_path / "out.onnx.data").stat().st_size
    assert all(
        error(output(model, inputs), output(each, inputs)) < 0.01 for each in (tmp_path / "out.onnx", result.model)
    )


@pytest.mark.parametrize("target", ["a/m.onnx", "b/m.onnx", "x.npy", "a/out.onnx", "b/out.onnx.data"])
def test_no_input_is_replaced_nor_its_external_data(tmp_path, target):
    saved(tmp_path, save_as_external_data=True)
    with pytest.raises(ct.UsageError, match="would replace the input"):
        ct.repair(tmp_path / "a/m.onnx", tmp_path / "b/m.onnx", inputs=tmp_path / "x.npy", output=tmp_path / target)


@pytest.mark.parametrize(
    ("candidate", "options", "words"),
    [
        (None, {}, "either a candidate model or --runtime"),
        ("b/m.onnx", {"runtime": "onnxruntime"}, "not both"),
        ("x.npy", {}, "not an ONNX model"),
        ("missing.onnx", {}, "missing.onnx"),
        ("b/m.onnx", {"atol": 0.1}, "takes no --atol"),
        ("b/m.onnx", {"only": "nothing"}, "leave no output"),
    ],
)
def test_refusals(tmp_path, candidate, options, words):
    saved(tmp_path)
    with pytest.raises(ct.UsageError, match=words):
        ct.repair(tmp_path / "a/m.onnx", candidate and tmp_path / candidate, **options)


def test_a_restored_branch_still_finds_what_it_captures():
    model = parsed("""g (float[4] x, bool c) => (float[4] y) {
        t = Tanh(x)
        y = If(c) <then_branch = a () => (float[4] u) { u = Exp(t) }, else_branch = b () => (float[4] v) { v = Neg(t) }>
    }""")
    inputs = {"x": normal(4), "c": np.array(True)}
    mended = ct.repair(model, half(model), inputs=inputs, max_relative_l2=1e-6).model
    for each in (inputs, {**inputs, "c": np.array(False)}):
        assert error(output(model, each), output(mended, each)) < 1e-6


def test_an_output_without_a_rank_is_given_one_for_the_checker(tmp_path):
    model, lossy, inputs = saved(tmp_path)
    lossy.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.checker.check_model(ct.repair(model, lossy, inputs=inputs, max_relative_l2=0.01).model)


def test_the_result_outlives_the_files_that_it_was_made_from(tmp_path):
    model, _, inputs = saved(tmp_path)
    result = ct.repair(tmp_path / "a/m.onnx", tmp_path / "b/m.onnx", inputs=inputs, max_relative_l2=0.01)
    (tmp_path / "a/m.onnx").unlink()
    assert error(output(model, inputs), output(result.model, inputs)) < 0.01
