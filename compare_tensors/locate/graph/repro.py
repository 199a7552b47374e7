"""For each culprit, a folder to attach to a bug report: a minimal model, its inputs and both outputs."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from compare_tensors.backends.onnx_model import value_info
from compare_tensors.backends.runtimes.onnxruntime import VERSION
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike, atomic
from compare_tensors.core.wording import counted
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.model import operators
from compare_tensors.model.model import all_graphs, stored_tensors
from compare_tensors.model.network import Node
from compare_tensors.readers.dump_folder import writer
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import Trace
from compare_tensors.results.graph import Repro

MOST = 100  # folders
INLINE_WEIGHTS = 1 << 30  # bytes


def check_folder(folder: PathLike | None) -> None:
    if folder is not None and os.path.exists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise UsageError(f"{folder}: already exists, and --repro replaces nothing; remove it or choose another path")


def write(runs: Sequence[Run], folder: PathLike) -> tuple[str, tuple[Repro, ...]]:
    """Returns a note for the report, and the folders, to each of which the report adds a README."""
    check_folder(folder)
    cases: dict[object, tuple[Trace, Fault]] = {}
    for run in runs:
        for fault in run.faults:
            if fault.trace is not None:
                cases.setdefault(fault.nodes, (fault.trace, fault))
    if not cases:
        return f"No node that can be replayed is at fault, so {folder} was not written.", ()
    written = []
    with atomic(folder) as staging:
        staging.mkdir()
        for number, (trace, fault) in enumerate(list(cases.values())[:MOST], 1):
            name = folder_name(number, fault.nodes[-1])
            _write_case(staging / name, trace, fault)
            written.append(_described(Path(folder, name), trace, fault))
    rest = f" (the first {MOST} culprits)" if len(cases) > MOST else ""
    return f"{folder} holds {counted(len(written), 'minimal model')}{rest}, each with a README.txt.", tuple(written)


def folder_name(number: int, node: Node) -> str:
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", node.name)[-60:].strip("_") or "node"
    return f"{number:02}-{stem}"


def without_traces(model: onnx.ModelProto) -> None:
    """The exporter's stack traces hold the user's paths."""
    for node in (node for graph in all_graphs(model.graph) for node in graph.node):
        node.ClearField("metadata_props")
        node.ClearField("doc_string")


def _write_case(folder: Path, trace: Trace, fault: Fault) -> None:
    span, other_side = trace.replayable(fault.tensor), trace.other_side
    assert span.baseline is not None
    folder.mkdir()
    model = _model(span, span.baseline)
    is_large = sum(len(weight.raw_data) for weight in model.graph.initializer) > INLINE_WEIGHTS
    onnx.save(model, folder / "model.onnx", save_as_external_data=is_large, location="model.onnx.data")
    reference, candidate = other_side.roles({span.target: span.baseline}, {span.target: span.wanted})
    for name, extra in {"inputs": {}, "reference": reference, "candidate": candidate}.items():
        with writer(folder / f"{name}.npz") as add:
            for tensor, values in (span.given | extra).items():
                add(tensor, values)


def _described(folder: Path, trace: Trace, fault: Fault) -> Repro:
    options, other_side, precision = trace.options, trace.other_side, trace.paired_tensors[fault.tensor].precision
    command = ["compare-tensors", *other_side.roles("model.onnx", f"{other_side.role}.npz")]
    command += [] if precision == "fp32" else [f"--precision {precision}"]
    command += [f"--{flag} {value!r}" for flag in ("atol", "rtol") if (value := getattr(options, flag)) is not None]
    command += [f"--custom-ops {shlex.quote(os.path.basename(library))}" for library in options.custom_ops]
    nodes, roles = tuple((node.name, node.op_type) for node in fault.nodes), other_side.roles("reference", "candidate")
    return Repro(folder, nodes, fault.tensor, fault.findings, roles, VERSION, " ".join(command))


def _model(span: Span, output: np.ndarray) -> onnx.ModelProto:
    network = span.network
    model = network.model.empty_copy("repro")
    graph, model.producer_name = model.graph, "compare-tensors"
    if {node.op_type for node in span.nodes}.isdisjoint(
        (*operators.CONTROL_FLOW, *(each.name for each in model.functions))
    ):
        model.ClearField("functions")
    names = Counter(node.name for node in span.nodes)
    for node in span.nodes:
        copy = graph.node.add()
        copy.CopyFrom(node.proto)
        copy.name = node.name if names[node.name] == 1 else node.outputs[0]
    without_traces(model)
    for tensor in stored_tensors(graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(onnx.numpy_helper.from_array(network.model.values(tensor), tensor.name))
    for name in dict.fromkeys(name for node in span.nodes for name in node.reads if name in network.weights):
        graph.initializer.append(onnx.numpy_helper.from_array(network.weight(name), name))
    graph.input.extend(value_info(name, values) for name, values in span.given.items())
    graph.output.append(value_info(span.target, output))
    return model
