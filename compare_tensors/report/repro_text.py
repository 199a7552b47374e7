"""The README.txt of a folder that --repro wrote."""

from compare_tensors.core.wording import printable
from compare_tensors.report.findings import worded
from compare_tensors.report.findings.runtimes import spelled
from compare_tensors.results.graph import Repro
from compare_tensors.results.runtimes import DoesNotRun


def write_readme(repro: Repro) -> None:
    ours, theirs = repro.roles
    is_driven = theirs not in ("reference", "candidate")  # it names a runtime
    files = {
        "model.onnx": "the node, or the nodes between the tensors that both sides have",
        "inputs.npz": "its inputs",
        f"{ours}.npz": f"those, and its output in onnxruntime {repro.version}",
        f"{theirs}.npz": f"those, and the {theirs}'s output",
    }
    if is_driven:
        files |= {
            "model.onnx": "the fewest nodes that show it, with the shortest axes found",
            "reference.npz": f"its output in onnxruntime {repro.version}",
            "candidate.npz": f"its output in {theirs}",
            "run.py": f"runs it and compares; it needs only numpy and {theirs}",
        }
    runs = not any(isinstance(finding, DoesNotRun) for finding in repro.findings)
    deed = f"gives different values of {repro.tensor}" if runs else "does not run"
    lines = [
        f"{spelled(repro.nodes)} {deed}{f' on {theirs}' * is_driven}.",
        *(f"Cause: {worded(finding).summary}" for finding in repro.findings if finding.verified),
        "",
        *(f"{name:<14} {what}" for name, what in files.items() if (repro.folder / name).exists()),
        "",
        "To see the fault again:",
        f"    {repro.command}",
    ]
    (repro.folder / "README.txt").write_text("".join(f"{printable(line)}\n" for line in lines), encoding="utf-8")
