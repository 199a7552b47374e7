import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests import onnxruntime themselves

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def run(tmp_path):
    """Run an installed command in the test's folder: run("compare-tensors", "a.npy", "b.npy", code=1)."""

    def run_command(name, *arguments, code=None, **options):
        argv = [str(Path(sys.executable).with_name(name)), *map(str, arguments)]
        done = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path, timeout=300, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, done.stdout + done.stderr
        return done

    return run_command
