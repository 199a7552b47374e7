"""Signals, crashes in native code, threads and forks. Each needs a process of its own."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import onnx
import onnx.parser
import pytest

ENDLESS = """(float[4] x) => (float[4] y) <bool go = {1}, int64 trips = {9223372036854775807}> {
    y = Loop(trips, go, x) <body = trip (int64 i, bool on, float[4] v) => (bool again, float[4] w) {
        again = Identity(on)
        w = Neg(v)
    }>
}"""
# The command, with `before` run in place of each call to onnxruntime.
PATCHED = """
import ctypes, os, sys, threading, onnxruntime
from compare_tensors.cli import compare_tensors
real = onnxruntime.InferenceSession.run
def run(session, outputs, *rest):
    {before}
    return real(session, outputs, *rest)
onnxruntime.InferenceSession.run = run
compare_tensors()
"""


def save(path, graph):
    onnx.save(onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 20]> model ' + graph), path)


def start(folder, before, *arguments, ignored=()):
    def set_signals():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)

    (folder / "tmp").mkdir()
    return subprocess.Popen(
        [sys.executable, "-c", PATCHED.format(before=before), *arguments],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp"), "ORT_DISABLE_TELEMETRY": "1"},
        preexec_fn=set_signals,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def ended(process):
    try:
        return *process.communicate(timeout=120), process.returncode
    finally:
        process.kill()


def python(folder, code):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], cwd=folder, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("number", "arguments"),
    [
        (signal.SIGINT, ["m.onnx", "m.onnx"]),
        (signal.SIGTERM, ["dump", "m.onnx", "-o", "out"]),
        (signal.SIGHUP, ["m.onnx", "m.onnx", "--candidate-optimization", "all"]),
    ],
)
def test_a_signal_ends_an_endless_loop_and_leaves_no_file(tmp_path, number, arguments):
    save(tmp_path / "m.onnx", ENDLESS)
    process = start(tmp_path, "outputs == ['y'] or print(flush=True)", *arguments)
    process.stdout.readline()
    time.sleep(0.2)
    process.send_signal(number)
    _, error, code = ended(process)
    assert (error.strip(), code) == ("Error: interrupted", 130)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["m.onnx", "tmp"]


def test_a_signal_ends_a_kernel_that_cannot_be_stopped(tmp_path):
    save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Neg(x) }")
    lock_twice = (
        "print(flush=True); lock = ctypes.c_buffer(64); [ctypes.CDLL(None).pthread_mutex_lock(lock) for _ in 'ab']"
    )
    process = start(tmp_path, lock_twice, "dump", "m.onnx", "-o", "out")
    process.stdout.readline()
    time.sleep(0.2)
    process.terminate()
    assert ended(process)[2] == 130
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["m.onnx", "tmp"]


def test_under_nohup_a_closed_terminal_changes_nothing(tmp_path):
    save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Neg(x) }")
    assert ended(start(tmp_path, "os.kill(os.getpid(), 1)", "m.onnx", "m.onnx", ignored=[signal.SIGHUP]))[2] == 0


@pytest.mark.parametrize(
    ("crashes", "said"),
    [
        ("rest[0].get('<input 1>') is not None", "ran the Div node share of m.onnx"),
        ("outputs == ['y']", "ran m.onnx whole"),
        ("outputs == ['y'] or rest[0].get('<input 1>') is not None", "ran the Div node share of m.onnx"),
    ],
    ids=["a node", "only the whole model", "both"],
)
def test_a_crash_is_exit_2_and_says_where(tmp_path, crashes, said):
    save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { a = Neg(x)\n [share] y = Div(a, x) }")
    np.save(tmp_path / "x.npy", np.ones(4, np.float32))
    read_from_nowhere = f"({crashes}) and ctypes.CDLL(None).strlen(None)"
    out, error, code = ended(start(tmp_path, read_from_nowhere, "m.onnx", "m.onnx", "--inputs", "x.npy"))
    assert (out, code) == ("", 2)
    assert "SIGSEGV" in error and said in error and error.count("\n") == 1


def test_a_crash_leaves_no_partial_output(tmp_path):
    save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Neg(x) }")
    assert ended(start(tmp_path, "os.abort()", "dump", "m.onnx", "-o", "out"))[2] == 2
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["m.onnx", "tmp"]


def test_every_kind_of_first_use_at_once(tmp_path):
    save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Neg(x) }")
    python(
        tmp_path,
        """
        import sys, threading
        import compare_tensors as ct

        def drawn(name):
            ct.compare([[1.5, 2.5]], [[1.5, 9.5]]).save_heatmap(name)

        jobs = [
            lambda: ct.compare("m.onnx", "m.onnx").to_dict(),
            lambda: [ct.assert_close([1.5], [1.5]) for _ in range(200)],
            lambda: str(ct.compare({"a": [1.5, 2.5]}, {"a": [2.5, 1.5]})),
            lambda: ct.compare([1.5, 2.5], [3.0, 5.0]).save_html("page.html"),
            lambda: drawn("one.png"),
            lambda: drawn("two.png"),
        ]
        sys.setswitchinterval(1e-4)
        threads = [threading.Thread(target=job) for job in jobs]
        for method in ("start", "join"):
            for thread in threads:
                getattr(thread, method)()
        """,
    )
    assert (tmp_path / "one.png").read_bytes() == (tmp_path / "two.png").read_bytes()


@pytest.mark.parametrize(
    "is_moment",
    [
        "frame.f_code.co_name == '<module>' and frame.f_globals['__name__'] == 'compare_tensors.causes.tensors'",
        "frame.f_back.f_code.co_name == '__get__' and frame.f_back.f_globals['__name__'] == 'functools'",
    ],
    ids=["in an import", "in a cached property"],
)
def test_a_child_compares_although_another_thread_was_comparing_at_the_fork(tmp_path, is_moment):
    python(
        tmp_path,
        f"""
        import os, signal, sys, threading, warnings
        import compare_tensors as ct

        warnings.simplefilter("ignore", DeprecationWarning)
        reached, forked = threading.Event(), threading.Event()

        def pause(frame, event, _):
            if event == "call" and not reached.is_set() and {is_moment}:
                reached.set()
                forked.wait(0.5)

        def work():
            assert ct.compare([1.5, 2.5, 4.5], [3.0, 5.0, 9.0]).verdict == "differ"

        threading.setprofile(pause)
        threading.Thread(target=work).start()
        assert reached.wait(60)
        if not (child := os.fork()):
            signal.alarm(30)
            work()
            os._exit(0)
        forked.set()
        assert os.waitpid(child, 0)[1] == 0
        """,
    )
