"""The loops take other paths on other processors, so their tests are repeated with numba told to assume less."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from resize_impl.loops.machine import FEATURES

AVX2 = {"sse4.2", "avx", "avx2", "fma", "f16c"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512vl", "avx512dq"}


@pytest.mark.parametrize("wanted", [set(), AVX2, AVX512], ids=["baseline", "avx2", "avx512 without byte permutes"])
def test_the_loops_with_fewer_instructions(wanted, tmp_path):
    environment = os.environ | {
        "NUMBA_CPU_NAME": "x86-64" if platform.machine() in ("x86_64", "AMD64") else "generic",
        "NUMBA_CPU_FEATURES": ",".join(f"+{feature}" for feature in sorted(wanted & FEATURES)),
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    tests = [Path(__file__).parents[1] / "resize" / name for name in ("test_loops.py", "test_methods.py")]
    argv = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(argv, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
