"""`conform` on tract, beside a bare loop that only collects ONNX's node tests and runs them there."""

import subprocess
from collections.abc import Iterator

from benchmarks.timing import Row, command, fastest

# tract aborts on some of these operators' tests, which would end the bare loop.
BARE_LOOP = """
import contextlib, tempfile, warnings
import numpy, tract
from onnx.backend.test.case.node import collect_testcases

warnings.simplefilter("ignore")
with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
    for test in collect_testcases():
        if "_expanded" not in test.name and test.model.graph.node[0].op_type not in (
            "GatherND", "OneHot", "Pad", "ScatterND"
        ):
            with open(file.name, "wb") as model, contextlib.suppress(Exception):
                model.write(test.model.SerializeToString())
                model.flush()
                inputs, outputs = test.data_sets[0]
                given = tract.onnx().load(file.name).into_model().into_runnable().run([*map(numpy.asarray, inputs)])
                [numpy.allclose(ours.to_numpy(), theirs, test.rtol, test.atol) for ours, theirs in zip(given, outputs)]
"""


def rows() -> Iterator[Row]:
    def ours() -> None:
        done = subprocess.run(command("compare-tensors", "conform", "--runtime", "tract"), capture_output=True)
        assert done.returncode == 1, done.stderr

    def peer() -> None:
        subprocess.run(command("python", "-c", BARE_LOOP), capture_output=True, check=True)

    seconds, peer_seconds = fastest(ours, peer, repeats=1)
    note = "ours adds the hard cases, the causes, and the operators on which tract aborts"
    yield Row("`conform` on tract", seconds, "a bare loop over the node tests", peer_seconds, note)
