"""Threads, forks, memory and start-up."""

import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import resize_impl as ri
from resize_impl.compiler import needing_numba


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, timeout=120, check=False)
    assert done.returncode == 0


def traced(call):
    """Its result, and the most memory that it held."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def doubled(value):
    return ri.emulate("torch", np.full((1, 8, 128, 128), value, np.float32), scale_factor=2, mode="bilinear")


def test_calls_from_several_threads_keep_to_their_own_outputs():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda value: (doubled(value) == value).all(), range(200)))


def test_a_buffer_is_not_reused_while_any_view_of_it_lives():
    corner = doubled(1)[0, 0, :2, :2]
    for value in range(2, 6):
        doubled(value)
    assert (corner == 1).all()


def test_a_volume_needs_little_beyond_its_output():
    x = np.ones((1, 2, 50, 60, 70), np.float32)
    ri.emulate("torch", x[:, :1], scale_factor=2, mode="trilinear")
    y, peak = traced(lambda: ri.emulate("torch", x, scale_factor=2, mode="trilinear"))
    assert peak < 1.25 * y.nbytes


def test_a_crop_with_its_channels_reversed_is_not_copied():
    crop = np.ones((2, 3, 500, 600), np.float32)[:, ::-1, 50:450, 100:500]
    ri.emulate("torch", crop, size=40, mode="bilinear")
    assert traced(lambda: ri.emulate("torch", crop, size=40, mode="bilinear"))[1] < crop.nbytes / 10


def test_a_long_signal_needs_a_few_times_its_output():
    x = np.ones((1, 1, 900_001), np.float32)
    ri.emulate("torch", x, size=1_000_000, mode="linear")
    y, peak = traced(lambda: ri.emulate("torch", x, size=3_000_000, mode="linear"))
    assert peak < 5 * y.nbytes


def test_a_forked_child_can_resize():
    python("""
import os, numpy as np, resize_impl as ri
works = lambda: (ri.resize(np.ones((900, 900), "f4"), scales=[2, 2]) == 1).all()
assert works()
if os.fork() == 0:
    os._exit(0 if works() else 1)
assert os.wait()[1] == 0
""")


def test_a_child_forked_while_another_thread_compiles_can_resize():
    python("""
import os, signal, threading, time, numpy as np, resize_impl as ri
from numba.core.compiler_lock import global_compiler_lock
ri.resize([1, 2], scales=[2])
held = threading.Event()
def compiling():
    with global_compiler_lock:
        held.set()
        time.sleep(0.2)
threading.Thread(target=compiling).start()
held.wait()
if os.fork() == 0:
    signal.alarm(100)
    os._exit(int(ri.resize(np.ones(2, "f4"), scales=[2]).sum() != 4))
assert os.wait()[1] == 0
""")


def test_a_cache_file_cut_short_is_replaced(tmp_path):
    code = "import numpy as np; from resize_impl.loops.alpha import divided; assert divided(np.ones(2, 'u1'))[0] == 255"
    python(code, NUMBA_CACHE_DIR=str(tmp_path))
    (kept,) = tmp_path.rglob("*.nbc")
    kept.write_bytes(kept.read_bytes()[:100])
    python(code, NUMBA_CACHE_DIR=str(tmp_path))
    assert kept.stat().st_size > 100


def test_a_switched_off_compiler_is_named():
    code = (
        "import pytest, resize_impl as ri; pytest.raises(ri.ResizeError, ri.resize, [1], scales=[2]).match('DISABLE')"
    )
    python(code, NUMBA_DISABLE_JIT="1")


@pytest.mark.parametrize(
    "private",
    [
        "numba.core.codegen.get_host_cpu_features",
        "numba.core.compiler_lock.global_compiler_lock",
        "numba.core.dispatcher.Dispatcher.enable_caching",
        "numba.core.cgutils.get_or_insert_function",
    ],
)
def test_a_private_part_that_numba_has_dropped_is_named(private, tmp_path):
    owner, _, name = private.rpartition(".")
    python(
        f"""
import numba, numpy as np, pytest, resize_impl as ri
numba.njit(lambda: 0)()  # numba sets itself up with the part that is about to go.
del {owner}.{name}
with pytest.raises(ri.ResizeError, match="installed numba lacks .*{name}.*pip install"):
    ri.resize(np.ones(2, "f4"), scales=[2], mode="linear")
assert ri.output_shape("onnx", (2,), scales=[2]) == (4,)
""",
        NUMBA_CACHE_DIR=str(tmp_path),
    )


def test_an_error_of_our_own_is_not_laid_on_numba():
    with pytest.raises(AttributeError), needing_numba():
        ri.Plan.misspelt  # noqa: B018


def test_a_shape_needs_no_compiler():
    python(
        "import sys, resize_impl as ri; ri.output_shape('torch', (1, 1, 4), size=8); assert 'numba' not in sys.modules"
    )


def test_an_install_with_nowhere_to_cache_still_works(tmp_path):
    package = shutil.copytree(Path(ri.__file__).parent, tmp_path / "resize_impl", ignore=lambda *_: ["__pycache__"])
    # Files where the folders would go stop even root from writing.
    (package / "loops" / "__pycache__").touch()
    (tmp_path / "home").touch()
    python(f"""
import os, sys
os.environ.pop("NUMBA_CACHE_DIR", None)
os.environ["HOME"] = os.environ["XDG_CACHE_HOME"] = {str(tmp_path / "home")!r}
sys.path.insert(0, {str(tmp_path)!r})
import resize_impl as ri
assert ri.__file__.startswith(sys.path[0]) and ri.resize([1, 2], scales=[2]).tolist() == [1, 1, 2, 2]
""")
