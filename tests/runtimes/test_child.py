"""The child process: functions and commands in it, and how it ends."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import compare_tensors as ct
from compare_tensors.backends import runtimes
from compare_tensors.backends.runtimes import open_runner
from compare_tensors.backends.runtimes.driver import Crashed, Hung, Refused
from compare_tensors.options import Options
from tests.runtimes.fakes import parsed, residual, slipping

MODEL = parsed("y = Neg(x)")
X = {"x": np.random.default_rng(0).standard_normal((8, 16), "f4")}


def opened(**options):
    return open_runner(Options.parse(**options))


def shell(script):
    return f"sh -c {shlex.quote(script)} {{model}} {{inputs}} {{outputs}}"


def is_gone(pid):
    for _ in range(600):
        if subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout.strip()[:1] in b"Z":
            return True
        time.sleep(0.05)
    return False


def test_a_function_runs_elsewhere_with_its_options():
    def scaled(model, feeds, factor):
        return [feeds["x"] * factor + os.getpid() * (os.getpid() == here)]

    here = os.getpid()
    with opened(runtime=scaled, runtime_option={"factor": -1}) as runner:
        assert np.array_equal(runner.run(MODEL, X)["y"], -X["x"])


def test_it_starts_again_after_a_crash_or_a_hang():
    lock = threading.Lock()  # which cannot be pickled, so the child is a fork

    def moody(model, feeds):
        with lock:
            {"crash": lambda: os.kill(os.getpid(), signal.SIGKILL), "hang": lock.acquire, "g": int}[model.graph.name]()
        return {"y": -feeds["x"]}

    def named(name):
        model = parsed("y = Neg(x)")
        model.graph.name = name
        return model

    with opened(runtime=moody) as runner:
        for name, failure, words in (("crash", Crashed, "SIGKILL"), ("hang", Hung, "0.2 s"), ("else", Refused, "else")):
            with pytest.raises(failure, match=words):
                runner.run(named(name), X, seconds=0.2 if name == "hang" else None)
            assert np.array_equal(runner.run(MODEL, X)["y"], -X["x"])


def test_a_command_gets_no_shell_and_may_write_raw_bytes(tmp_path):
    script = 'test "$3" = "a b;$HOME" && tail -c 512 "$1/input_0.npy" > "$2/output_0.bin"'
    with opened(runtime_command=[*shlex.split(shell(script)), f"a b;{os.environ['HOME']}"]) as runner:
        assert np.array_equal(runner.run(MODEL, X)["y"], X["x"])


def test_how_a_command_ends_tells_a_refusal_from_a_crash(tmp_path):
    with opened(runtime_command=shell(f". {tmp_path}/ending")) as runner:
        for ending, failure, words in (
            ("echo no such operator; exit 3", Refused, "exit code 3: no such operator"),
            ("kill -SEGV $$", Crashed, "SIGSEGV"),
            ("exit 139", Crashed, "139"),
            ("echo Converted; kill -SEGV $$", Crashed, "SIGSEGV$"),
            ("echo panicked at a.rs; echo no such axis; echo aborting; kill -ABRT $$", Crashed, "no such axis$"),
            ("true", Refused, "wrote no output_0"),
            ('echo abc > "$2/output_0.bin"', Refused, "output_0.bin"),
        ):
            (tmp_path / "ending").write_text(ending)
            with pytest.raises(failure, match=words):
                runner.run(MODEL, X)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_command(tmp_path, ending):
    onnx.save(MODEL, tmp_path / "m.onnx")
    (tmp_path / "tmp").mkdir()
    argv = [Path(sys.executable).with_name("compare-tensors"), "m.onnx", "--runtime-command"]
    process = subprocess.Popen(
        [*argv, shell("echo $$ > new; mv new pid; exec sleep 100")],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "pid").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(ending)
    assert process.wait() == (130 if ending == signal.SIGINT else -ending)
    assert is_gone(int((tmp_path / "pid").read_text())) and not os.listdir(tmp_path / "tmp")


def test_the_whole_job_through_a_function(tmp_path):
    report = ct.compare(residual(3, 1), runtime=slipping, repro=tmp_path / "bug")
    assert [culprit["nodes"] for culprit in report.to_dict()["culprits"]] == [["odd"]]
    small = onnx.load(tmp_path / "bug/01-odd/model.onnx")
    (x,) = np.load(tmp_path / "bug/01-odd/inputs.npz").values()
    (y,) = np.load(tmp_path / "bug/01-odd/candidate.npz").values()
    assert [node.op_type for node in small.graph.node] == ["Celu"] and x.size <= 8
    assert np.allclose(y, np.where(x > 0, x, np.expm1(x)), atol=1e-6)


def test_a_reference_of_its_own_is_judged_from_end_to_end():
    reference, model = parsed("[a] s = Sin(x) [b] y = Neg(s)"), parsed("[a] s = Cos(x) [b] y = Neg(s)")
    said = ct.compare(reference, model, runtime="onnxruntime").to_dict()
    assert [culprit["nodes"] for culprit in said["culprits"]] == [["a"]]
    assert [each["verdict"] for each in said["tensors"] if each["name"] == "y"] == ["differ"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"runtime": "other"}, "one of onnxruntime, openvino"),
        ({"runtime": "litert"}, r"\.tflite"),
        ({"runtime": "absent"}, r'pip install "\.\[absent\]"'),
        ({"runtime": "tract", "candidate_optimization": "all"}, "is for onnxruntime"),
        ({"runtime": "onnxruntime", "runtime_option": "x"}, "KEY=VALUE"),
        ({"runtime": slipping, "runtime_option": "x=1"}, "unexpected keyword"),
        ({"runtime_command": "cat {model} {inputs}"}, "lacks {outputs}"),
        ({"runtime_command": "no-such-program {model} {inputs} {outputs}"}, "no program"),
        ({"runtime_command": "cat '{model} {inputs} {outputs}"}, "quotes"),
        ({"runtime": "onnxruntime", "candidate": X}, "no model here"),
    ],
)
def test_bad_requests_are_refused(options, words, monkeypatch):
    monkeypatch.setitem(runtimes.RUNTIMES, "absent", runtimes.Library("", ("no_such_package",)))
    with pytest.raises(ct.UsageError, match=words):
        ct.compare(MODEL, **options)


def test_a_provider_that_takes_no_node_is_no_match():
    """This provider is in every CPU build, and runs none of the standard operators."""
    report = ct.compare(MODEL, MODEL, candidate_provider="azure", inputs=X)
    assert report.verdict == "incomplete" and "left 1 node to the CPU: Neg" in str(report)


def test_a_function_may_give_nested_lists_but_not_text():
    with opened(runtime=lambda model, feeds: {"y": (-feeds["x"]).tolist()}) as runner:
        np.testing.assert_array_equal(runner.run(MODEL, X)["y"], -X["x"], strict=True)
    with opened(runtime=lambda model, feeds: {"y": "ok"}) as runner, pytest.raises(ct.UsageError, match="no numbers"):
        runner.run(MODEL, X)


@pytest.mark.parametrize(("factor", "verdict"), [(-1, "match"), (-1.01, "differ")])
def test_the_rounding_of_a_commands_text_is_no_fault(factor, verdict):
    values = f"{factor} * n.load(sys.argv[2] + '/input_0.npy').ravel()"
    script = f"import sys, numpy as n; n.savetxt(sys.argv[3] + '/output_0.txt', {values}, '%.3f')"
    command = [sys.executable, "-c", script, "{model}", "{inputs}", "{outputs}"]
    assert ct.compare(MODEL, runtime_command=command, inputs=X).verdict == verdict


def test_a_commands_file_gets_no_advice_on_flags():
    command = shell('head -c 256 /dev/zero > "$2/output_0.bin"')
    with opened(runtime_command=command) as runner, pytest.raises(Refused, match=r"write it as \.npy"):
        runner.run(MODEL, X)


@pytest.mark.parametrize(("name", "head"), [("m.tflite", b"\x1c\0\0\0TFL3"), ("m.xml", b"<?xml?><net>")])
def test_a_converted_model_is_no_tensor_file(name, head, tmp_path):
    (tmp_path / name).write_bytes(head + bytes(64))
    with pytest.raises(ct.ReadError, match="a model for"):
        ct.load(tmp_path / name)
