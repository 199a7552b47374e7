"""The README.txt of a folder that --repro wrote."""

from compare_tensors.core.wording import listed, printable
from compare_tensors.report.findings import worded
from compare_tensors.results.graph import Repro


def write_readme(repro: Repro) -> None:
    ours, theirs = repro.roles
    nodes = listed([f"{name} ({op_type})" for name, op_type in repro.nodes])
    lines = [
        f"{nodes} gives different values of {repro.tensor}.",
        *(f"Cause: {worded(finding).summary}" for finding in repro.findings if finding.verified),
        "",
        "model.onnx     the node, or the nodes between the tensors that both sides have",
        "inputs.npz     its inputs",
        f"{ours}.npz  those, and its output in onnxruntime {repro.version}",
        f"{theirs}.npz  those, and the {theirs}'s output",
        "",
        "To see the fault again:",
        f"    {repro.command}",
    ]
    (repro.folder / "README.txt").write_text("".join(f"{printable(line)}\n" for line in lines), encoding="utf-8")
