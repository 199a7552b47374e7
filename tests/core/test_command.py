"""`compare-tensors` on two tensors, as a process."""

import ctypes
import json
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

COMMAND = str(Path(sys.executable).with_name("compare-tensors"))


@pytest.fixture(autouse=True)
def files(tmp_path):
    a = np.random.default_rng(0).standard_normal((1, 3, 8, 9), "f4")
    b = a.copy()
    b[0, 2, 5, 7] += 4
    for name, values in {"a": a, "b": b, "close": a * np.float32(1 + 1e-6)}.items():
        np.save(tmp_path / name, values)


def test_a_match_is_one_line_that_says_how_close(run):
    (same,) = run("compare-tensors", "a.npy", "a.npy", code=0).stdout.splitlines()
    (close,) = run("compare-tensors", "a.npy", "close.npy", code=0).stdout.splitlines()
    assert same.startswith("MATCH: identical") and close.startswith("MATCH: within fp32 rounding")
    run("compare-tensors", "a.npy", "close.npy", "--exact", code=1)


def test_a_difference_leads_with_how_many_and_where(run):
    lines = run("compare-tensors", "a.npy", "b.npy", code=1).stdout.splitlines()
    assert lines[0] == "DIFFER: 1 of 216 values (0.46%); worst 4 at [0, 2, 5, 7], which stands out from fp32 rounding"
    assert len(lines) <= 16 and "NaN" not in "".join(lines) and "\x1b" not in "".join(lines)


def test_the_flags_that_it_offers_pass(run):
    text = run("compare-tensors", "a.npy", "b.npy", code=1).stdout
    run("compare-tensors", "a.npy", "b.npy", *text.split("it would take ")[1].splitlines()[0].split(), code=0)


def test_json_is_strict(run, tmp_path):
    np.save(tmp_path / "r", [np.inf, 0.0])
    np.save(tmp_path / "c", [np.nan, 1.0])
    text = run("compare-tensors", "r.npy", "c.npy", "--json", code=1).stdout
    (tensor,) = json.loads(text, parse_constant=pytest.fail)["tensors"]
    assert tensor["worst"][0] == {"index": [0], "reference": "inf", "candidate": "nan", "error": "inf"}


def test_errors_are_candidate_minus_reference(run, tmp_path):
    np.save(tmp_path / "r", np.float32([[1, np.inf], [3e38, np.nan]]))
    np.save(tmp_path / "c", np.float32([[0.5, np.inf], [-3e38, 2]]))
    run("compare-tensors", "r.npy", "c.npy", "--errors", "e.npy", code=1)
    np.testing.assert_allclose(np.load(tmp_path / "e.npy"), [[-0.5, 0], [-6e38, np.nan]], rtol=1e-6)


@pytest.mark.parametrize("flag", ["--errors", "--heatmap", "--html"])
@pytest.mark.parametrize("target", ["b.npy", "./b.npy", "soft", "hard"])
def test_an_output_never_replaces_an_input(run, tmp_path, flag, target):
    before = (tmp_path / "b.npy").read_bytes()
    (tmp_path / "soft").symlink_to("b.npy")
    (tmp_path / "hard").hardlink_to(tmp_path / "b.npy")
    assert "would replace" in run("compare-tensors", "a.npy", "b.npy", flag, target, code=2).stderr
    assert (tmp_path / "b.npy").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--atol -1", "--atol"),
        ("--rtol nan", "--rtol"),
        ("--exact --atol 1", "--exact"),
        ("--precision fp17", "fp16"),
        ("--shape 1,a", "--shape"),
        ("--dtype flaot32", "float32"),
        ("--transpose 0,1", "4 axes"),
        ("--class-axis 7", "[1, 3, 8, 9]"),
        ("--slice 5:", "leaves nothing"),
        ("--inputs a.npy", "for models"),
        ("--heatmap nowhere/h.png", "does not exist"),
        ("--bogus", "--bogus"),
    ],
)
def test_bad_usage_is_named(run, flags, words):
    done = run("compare-tensors", "a.npy", "b.npy", *flags.split(), code=2)
    assert words in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("fault", "code"), [("ZeroDivisionError", 2), ("EOFError", 2), ("OSError(32, '')", 2), ("KeyboardInterrupt", 130)]
)
def test_a_crash_is_never_a_verdict(run, fault, code):
    script = (
        "from compare_tensors import api, cli\n"
        f"def crash(*_, **__): raise {fault}\n"
        "api.compare = crash; cli.compare_tensors()"
    )
    run("python", "-c", script, "a.npy", "a.npy", code=code)


def test_a_full_disk_leaves_the_old_output(run, tmp_path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    (tmp_path / "e.npy").write_text("old")
    before = set(os.listdir(tmp_path))
    done = run("compare-tensors", "a.npy", "b.npy", "--errors", "e.npy", code=2, preexec_fn=small_disk)
    assert "e.npy: cannot be written" in done.stderr
    assert (tmp_path / "e.npy").read_text() == "old" and set(os.listdir(tmp_path)) == before


def as_a_plain_user():
    drop_capability, override_permissions = 24, 1  # root has it, and for anyone else the call does nothing
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0)


@pytest.mark.parametrize("flag", ["--errors", "--heatmap", "--html"])
@pytest.mark.parametrize("locked", ["out", "out/old.npy"])
def test_what_is_read_only_stays_as_it_is(run, tmp_path, flag, locked):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old.npy").write_text("old")
    (tmp_path / locked).chmod(0o555)
    done = run("compare-tensors", "a.npy", "b.npy", flag, "out/old.npy", code=2, preexec_fn=as_a_plain_user)
    assert "out/old.npy: cannot be written" in done.stderr and "read-only" in done.stderr
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["old"]


def test_inputs_in_a_read_only_folder(run, tmp_path):
    tmp_path.chmod(0o555)
    assert run("compare-tensors", "a.npy", "b.npy", code=1, preexec_fn=as_a_plain_user).stdout.startswith("DIFFER")


@pytest.mark.parametrize(("candidate", "code"), [("a.npy", 0), ("b.npy", 1)])
def test_a_closed_pipe_keeps_the_verdict(tmp_path, candidate, code):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([COMMAND, "a.npy", candidate], stdout=writer, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(writer)
    assert (done.returncode, done.stderr) == (code, b"")


def test_names_stay_text_on_any_console(run, tmp_path):
    name = "输出 [1]\x1b[2J\n"
    np.savez(tmp_path / "r", **{name: [1]})
    np.savez(tmp_path / "c", **{name: [2]})
    text = run("compare-tensors", "r.npz", "c.npz", code=1, env=os.environ | {"PYTHONIOENCODING": "cp1252"}).stdout
    assert r"\u8f93\u51fa [1]\x1b[2J\n" in text


def on_terminal(argv, cwd):
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"}
    subprocess.run(argv, stdout=theirs, stderr=theirs, cwd=cwd, env=environment, timeout=60)
    shown = os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    return shown


def test_colour_and_progress_are_for_terminals(run, tmp_path):
    imports = "from compare_tensors import cli; from compare_tensors.core import progress"
    script = f"{imports}; progress.PATIENCE_SECONDS = 0; cli.compare_tensors()"
    shown = on_terminal([sys.executable, "-c", script, "a.npy", "a.npy"], tmp_path)
    assert b"\x1b[32m" in shown and b"Comparing" in shown
    assert not run("python", "-c", script, "a.npy", "a.npy", code=0).stderr


def test_a_small_match_imports_nothing_heavy(run):
    imported = run("python", "-X", "importtime", COMMAND, "a.npy", "close.npy", code=0).stderr
    heavy = {"numba", "onnx", "onnxruntime", "matplotlib", "rich", "ml_dtypes", "torch", "PIL", "jinja2"}
    assert not heavy & {line.split("|")[-1].strip() for line in imported.splitlines()}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("compare-tensors --heat", "--heatmap"),
        ("compare-tensors sho", "show"),
        ("compare-tensors show x --js", "--json"),
        ("resize-check --mode py", "pytorch_half_pixel"),
        ("resize-check translate 1,3,8,8 --like torch --to op", "opencv"),
    ],
)
def test_shell_completion(run, typed, offered):
    command, *words = typed.split()
    asking = {
        f"_{command.upper().replace('-', '_')}_COMPLETE": "bash_complete",
        "COMP_WORDS": typed,
        "COMP_CWORD": str(len(words)),
    }
    assert offered in run(command, env=os.environ | asking).stdout
