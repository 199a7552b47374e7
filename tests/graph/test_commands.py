"""The commands as a user runs them: dump, the report on screen, --repro, inputs, and bad input."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import compare_tensors as ct
from compare_tensors.locate.graph import jobs
from compare_tensors.options import Options
from tests.graph.networks import Builder, blamed, changed, compared, convnet, copied, dumped, normal, transformer

ROOT = Path(__file__).parents[2]


def test_the_deeplab_example(run, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / "deeplab.py", tmp_path], check=True)
    report = json.loads(run("compare-tensors", "deeplab.onnx", "rten-dump", "--json", code=1).stdout)
    assert blamed(report) == {"up1": ["inverted-scale"], "up2": ["inverted-scale"]}


@pytest.mark.parametrize("output", ["run", "run.npz"])
def test_a_dump_keeps_true_names_in_order_and_matches_its_model(output, run, tmp_path):
    net = Builder(**{"in/put:0": normal(2, 3)})
    x = "in/put:0"
    for name in ("../up", "A", "a", "con", "层" * 200):
        x = net.Sin(name, x)
    onnx.save(net.model(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", net.inputs["in/put:0"])
    run("compare-tensors", "dump", "m.onnx", "-o", output, "--inputs", "x.npy", code=0)
    dump, expected = ct.load(tmp_path / output), dumped(net.model(), net.inputs)
    assert list(dump) == list(expected)
    assert all(np.allclose(dump[name], expected[name], atol=1e-6) for name in expected)
    assert compared(tmp_path / "m.onnx", tmp_path / output, exact=True)["verdict"] == "match"
    assert "exists" in run("compare-tensors", "dump", "m.onnx", "-o", output, code=2).stderr


def test_the_commonest_first_command(run, tmp_path):
    model, inputs = convnet()
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "in.npy", inputs["image"])
    np.save(tmp_path / "out.npy", dumped(model, inputs)["classes_out"])
    assert run("compare-tensors", "model.onnx", "out.npy", "--inputs", "in.npy", code=0).stdout.startswith("MATCH")
    np.save(tmp_path / "out.npy", dumped(changed(model, b0b_bn_w1=lambda gain: gain[::-1]), inputs)["classes_out"])
    assert (
        "To narrow it down, dump b"
        in run("compare-tensors", "model.onnx", "out.npy", "--inputs", "in.npy", code=1).stdout
    )


def test_the_same_fault_in_twelve_layers_is_one_entry():
    model, inputs = transformer(layers=12)
    report = ct.compare(model, dumped(changed(model, **{f"softmax{n}": {"axis": 2} for n in range(12)}), inputs))
    text = str(report)
    assert len(report.to_dict()["culprits"]) == 12 and text.startswith("DIFFER: 12 of ")
    assert text.count("axis is 2") == 1 and "11 more nodes" in text


def test_many_different_faults_still_fit_one_screen():
    def build(step):
        net, x = Builder(x=normal(3, 40)), "x"
        for n in range(60):
            x = net.Sin(f"sin{n}", net.LeakyRelu(f"leak{n}", x, alpha=0.9 + step * (n + 1)))
        return net.model()

    report = ct.compare(build(0), build(0.01))
    assert len(str(report).splitlines()) <= 40 and "more faults" in str(report)
    assert all(f"leak{n} " in report.text(everything=True) for n in range(60))


@pytest.mark.parametrize("dump_first", [False, True])
def test_a_repro_is_a_valid_model_that_shows_the_fault_again(dump_first, tmp_path, monkeypatch):
    model, inputs = convnet()
    faults = {"neck": {"pads": [0, 0, 2, 2]}, "up": {"coordinate_transformation_mode": "asymmetric"}}
    sides = [model, dumped(changed(model, **faults), inputs)][:: -1 if dump_first else 1]
    found = blamed(compared(*sides, repro=tmp_path / "bugs"))
    folders = sorted((tmp_path / "bugs").iterdir())
    assert [folder.name for folder in folders] == ["01-neck", "02-up"]
    for folder, name in zip(folders, faults, strict=True):
        monkeypatch.chdir(folder)
        onnx.checker.check_model("model.onnx", full_check=True)
        assert len(onnx.load("model.onnx").graph.node) == 1
        command = shlex.split(Path("README.txt").read_text().splitlines()[-1])
        assert blamed(compared(*command[1:])) == {name: found[name]}
        assert not ct.compare("reference.npz", "candidate.npz").ok
    with pytest.raises(ValueError, match="already exists"):
        compared(*sides, repro=tmp_path / "bugs")


def dynamic(model, **axes):
    model = copied(model)
    for value in model.graph.input:
        for name, axis in axes.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def test_random_inputs_are_seeded_and_valid():
    def inputs(model, **options):
        parsed = Options.parse(**options)
        return jobs.input_sets(jobs.open_model(model, parsed, "reference"), parsed)[0][0]

    model, _ = transformer()
    first = inputs(model)
    assert 0 <= first["input_ids"].min() < 100 < first["input_ids"].max() < 500
    assert first["attention_mask"].tolist() == [[1] * 11 + [0]]
    assert (inputs(model)["input_ids"] == first["input_ids"]).all()
    assert (inputs(model, seed=1)["input_ids"] != first["input_ids"]).any()
    free = dynamic(convnet()[0], batch=0, height=2)
    assert inputs(free)["image"].shape == (1, 3, 64, 26)
    assert inputs(free, dims={"batch": 3, "height": 9})["image"].shape == (3, 3, 9, 26)
    with pytest.raises(ValueError, match=r"heigth.*batch, height"):
        inputs(free, dims={"heigth": 9})
    with pytest.raises(ValueError, match="does not run on random inputs"):
        inputs(dynamic(model, length=1))


def test_inputs_by_name_from_several_files(tmp_path):
    model, inputs = transformer()
    np.save(tmp_path / "ids.npy", inputs["input_ids"].astype("i4"))
    inputs["attention_mask"].tofile(tmp_path / "mask.bin")
    output = dumped(model, inputs)["norm1b_shift_out"]
    given = (f"input_ids={tmp_path / 'ids.npy'}", f"attention_mask={tmp_path / 'mask.bin'}")
    assert compared(model, output, inputs=given)["verdict"] == "match"
    with pytest.raises(ValueError, match="say which input"):
        compared(model, output, inputs=tmp_path / "ids.npy")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"imgae": normal(1, 3, 21, 26)}, "no input called imgae; its inputs are image"),
        (normal(1, 21, 26, 3), r"image has the shape \[1, 3, 21, 26\], not \[1, 21, 26, 3\]; it looks channels-last"),
        (np.ones((1, 3, 21, 26), "u1"), "image is float32, not uint8"),
        (np.full((1, 3, 21, 26), 0.1), "image is float32, not float64"),
    ],
)
def test_a_wrong_input_is_named(inputs, message):
    model, _ = convnet()
    with pytest.raises(ValueError, match=message):
        compared(model, model, inputs=inputs)


def test_bad_files_and_options_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, inputs = convnet()
    onnx.save(model, "good.onnx")
    Path("cut.onnx").write_bytes(Path("good.onnx").read_bytes()[:3000])
    for name in ("gone", "short"):
        onnx.save(copied(model), f"{name}.onnx", save_as_external_data=True, location=f"{name}.data", size_threshold=0)
    Path("gone.data").unlink()
    Path("short.data").write_bytes(b"\0" * 100)
    onnx.save(changed(model, leak={"inputs": ["nowhere"]}), "loose.onnx")
    onnx.save(changed(model, leak={"inputs": ["up_out"]}), "cycle.onnx")
    np.savez("other.npz", **inputs, foo=normal(3), bar=normal(4))
    for candidate, options, message in [
        ("cut.onnx", {}, "cut.onnx: not an ONNX model"),
        ("gone.onnx", {}, "gone.data is missing"),
        ("short.onnx", {}, "short.data is cut short"),
        ("loose.onnx", {}, "no node makes the tensor nowhere"),
        ("cycle.onnx", {}, "cycle"),
        ("other.npz", {}, "other.npz shares no tensor with good.onnx"),
        ("good.onnx", {"candidate_provider": "abacus"}, "no provider 'abacus'"),
        ("good.onnx", {"custom_ops": "other.npz"}, "other.npz: not a custom-operator library"),
        ("good.onnx", {"only": "nothing*"}, "matches no tensor"),
        ("good.onnx", {"graph": "good.onnx"}, "--graph names the model behind two dumps"),
    ]:
        with pytest.raises(ValueError, match=message):
            compared("good.onnx", candidate, **options)


def test_a_model_whose_path_is_not_unicode_is_still_run_whole(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / "deeplab.py", tmp_path], check=True)
    (tmp_path / "caf\udce9").mkdir()
    moved = (tmp_path / "deeplab.onnx").rename(tmp_path / "caf\udce9" / "caf\udce9.onnx")
    report = ct.compare(moved, tmp_path / "rten-dump").to_dict()
    assert (report["graph"]["unrunnable"], report["notes"]) == ("", [])
    assert blamed(report) == {"up1": ["inverted-scale"], "up2": ["inverted-scale"]}
