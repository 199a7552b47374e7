"""Threads, forks, memory and start-up."""

import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import resize_impl as ri


def python(code):
    assert subprocess.run([sys.executable, "-c", code], timeout=120, check=False).returncode == 0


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
    tracemalloc.start()
    y = ri.emulate("torch", x, scale_factor=2, mode="trilinear")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * y.nbytes


def test_a_forked_child_can_resize():
    python("""
import os, numpy as np, resize_impl as ri
works = lambda: (ri.resize(np.ones((900, 900), "f4"), scales=[2, 2]) == 1).all()
assert works()
if os.fork() == 0:
    os._exit(0 if works() else 1)
assert os.wait()[1] == 0
""")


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
