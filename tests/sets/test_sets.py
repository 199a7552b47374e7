import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import compare_tensors as ct
from compare_tensors.match.names import natural, pair_names


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape or (4, 5), "f4")


def folder(path, tensors):
    path.mkdir()
    for name, values in tensors.items():
        np.save(path / f"{name}.npy", values)
    return path


@pytest.mark.parametrize(
    ("here", "there"),
    [
        (["/conv/Conv_output_0", "onnx::Add_7"], ["_conv_Conv_output_0", "onnx__Add_7"]),
        (["dense/kernel:0", "dense/bias:0"], ["dense/kernel", "dense_bias"]),
        (["x:0"], ["x_0"]),
        (["a.w", "a.b", "c.w"], ["module.a.w", "module.a.b", "module.c.w"]),
        (["bert.a.w", "bert.b.w", "cls.w"], ["a.w", "b.w", "cls.w"]),
        (["model.a", "model.b"], ["net/a:0", "net/b:0"]),
        (["logits"], ["model.logits"]),
        (["module.0", "module.1"], ["0", "1"]),
    ],
)
def test_spellings_that_pair(here, there):
    assert pair_names(here, there[::-1]) == dict(zip(here, there, strict=True))


@pytest.mark.parametrize(
    ("here", "there", "pairs"),
    [
        (["a.w", "b.w"], ["a.w", "c.w"], {"a.w": "a.w"}),
        (["a/b", "a.b"], ["a_b"], {}),
        (["input_0", "input_1"], ["output_0", "output_1"], {}),
        (["layer.1.0"], ["layer.10"], {}),
        (["输入"], ["输出"], {}),
        (["encoder.w"], ["decoder.w"], {}),
    ],
)
def test_lookalikes_that_do_not(here, there, pairs):
    assert pair_names(here, there) == pairs


def test_natural_order():
    assert sorted(["l10", "l2", "l1.b", "k", "9" * 5000], key=natural) == ["9" * 5000, "k", "l1.b", "l2", "l10"]


def test_a_respelled_pair_is_said():
    report = ct.compare({"a/b:0": noise(0)}, {"a_b": noise(0)})
    assert report.ok and "a/b:0 = a_b" in str(report)


def test_a_lost_weight_cannot_pass():
    both, lost = {"w": noise(0), "b": noise(1)}, {"w": noise(0)}
    data = ct.compare(both, lost).to_dict()
    assert (data["verdict"], data["only_reference"], data["only_candidate"]) == ("differ", ["b"], [])
    assert not ct.compare(lost, both).ok
    for narrowing in ({"common": True}, {"only": "w"}, {"exclude": "b*"}):
        assert ct.compare(both, lost, **narrowing).ok


@pytest.mark.parametrize("options", [{}, {"common": True}])
def test_nothing_paired_is_an_error_with_advice(options):
    with pytest.raises(ct.UsageError, match=r"nothing to pair.*--names logits=out1"):
        ct.compare({"logits": noise(0)}, {"out0": noise(1), "out1": noise(0)}, **options)


@pytest.mark.parametrize("options", [{"only": ["w", "typo"]}, {"exclude": "*"}, {"names": {"typo": "w"}}])
def test_choosing_what_is_not_there_is_an_error(options):
    with pytest.raises(ct.UsageError):
        ct.compare({"w": noise(0)}, {"w": noise(0)}, **options)


def test_a_name_map(tmp_path):
    (tmp_path / "map.json").write_text(json.dumps({"logits": "out"}), encoding="utf-16")
    for names in ({"logits": "out"}, ["logits=out"], tmp_path / "map.json"):
        assert ct.compare({"logits": noise(0)}, {"out": noise(0)}, names=names).ok


def test_swapped_outputs_are_pointed_out():
    report = ct.compare({"a": noise(0), "b": noise(1, 7)}, {"a": noise(1, 7), "b": noise(0)})
    assert not report.ok and "Swapped" in str(report)
    assert "Swapped" not in str(ct.compare({"a": noise(0), "b": noise(1)}, {"a": noise(2), "b": noise(3)}))


def test_a_lone_tensor_finds_its_partner(tmp_path):
    members = {"a": noise(0), "b": noise(1), "c": noise(2, 9)}
    assert ct.compare(members, noise(2, 9)).ok and ct.compare(noise(2, 9), members).ok
    assert not ct.compare(members, noise(3, 9)).ok
    with pytest.raises(ct.UsageError, match="by its values it is b"):
        ct.compare(members, noise(1))
    assert ct.compare(members, noise(1), only="b").ok
    np.save(tmp_path / "b.npy", noise(1))
    assert ct.compare(members, tmp_path / "b.npy").ok


def test_an_unreadable_member_is_never_a_match(tmp_path, run):
    tensors = {"a": noise(0), "b": noise(1)}
    folder(tmp_path / "r", tensors)
    cut = folder(tmp_path / "c", tensors) / "b.npy"
    cut.write_bytes(cut.read_bytes()[:-5])
    data = json.loads(run("compare-tensors", "r", "c", "--json", code=2).stdout)
    assert (data["verdict"], [entry["name"] for entry in data["unchecked"]]) == ("incomplete", ["b"])


def test_hundreds_of_differences_fit_one_screen_and_are_grouped(monkeypatch):
    monkeypatch.setattr("compare_tensors.locate.sets.MOST_GROUPED", 10)
    reference = {f"layer{i}": noise(i, 8, 16) for i in range(300)}
    candidate = {name: values * (1 if i < 20 else i) for i, (name, values) in enumerate(reference.items())}
    report = ct.compare(reference, candidate, explain="layer100")
    lines = str(report).splitlines()
    assert lines[0] == "DIFFER: 280 of 300 tensors differ" and "layer20 " in lines[1] and len(lines) < 24
    assert "candidate / 100" in str(report)
    diagnosed = {int(tensor["name"][5:]) for tensor in report.to_dict()["tensors"] if tensor["findings"]}
    assert diagnosed == {*range(20, 30), 100, *range(295, 300)}
    assert "16 tensors, affine: layer*" in str(report)
    assert len(report.text(everything=True).splitlines()) > 300


def test_an_odd_fault_is_not_lost_among_many_of_one_cause():
    reference = {f"layer{i}": noise(i, 8, 16) for i in range(60)}
    candidate = {name: values[::-1] for name, values in reference.items()}
    candidate["layer41"] = reference["layer41"] + noise(99, 8, 16) / 100
    text = str(ct.compare(reference, candidate))
    assert "59 tensors, reordered: layer*" in text and "layer41" in text


def test_errors_of_a_set(tmp_path):
    ct.compare({"a/b": [1], "c": [5]}, {"a/b": [3], "c": [5]}).save_errors(tmp_path / "e.npz")
    assert {name: values.tolist() for name, values in np.load(tmp_path / "e.npz").items()} == {"a/b": [2], "c": [0]}


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_while_writing_leaves_nothing(tmp_path, sign):
    np.save(tmp_path / "a", noise(0))
    script = (
        "import time; from compare_tensors import cli; from compare_tensors.report import error_file\n"
        "def slowly(file, pair): file.write(b'half'); print(flush=True); time.sleep(60)\n"
        "error_file._write = slowly; cli.compare_tensors()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, "a.npy", "a.npy", "--errors", "e.npy"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(sign)
        assert process.wait(20) == 130
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]


def test_the_command_shares_many_members_among_processes_and_reports_the_same(run, tmp_path):
    reference = {f"m{k}": noise(k) for k in range(900)}
    np.savez_compressed(tmp_path / "r.npz", **reference)
    candidate = folder(tmp_path / "c", reference | {name: reference[name] * 2 for name in ("m3", "m450", "m899")})
    (candidate / "m700.npy").write_bytes(b"\x93NUMPY")
    report = json.loads(run("compare-tensors", tmp_path / "r.npz", candidate, "--json", code=1).stdout)
    assert [tensor["name"] for tensor in report["tensors"] if tensor["verdict"] == "differ"] == ["m3", "m450", "m899"]
    assert [entry["name"] for entry in report["unchecked"]] == ["m700"]
    assert report == ct.compare(tmp_path / "r.npz", candidate).to_dict()
