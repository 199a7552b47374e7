"""For each culprit, a bug report that a runtime's maintainers can run: the smallest model that fails, and a script."""

import math
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from compare_tensors.backends.runtime import RunError, Values
from compare_tensors.backends.runtimes import scripts
from compare_tensors.backends.runtimes.driver import RunFailure, save_model
from compare_tensors.backends.runtimes.onnxruntime import VERSION
from compare_tensors.core.files import PathLike, atomic
from compare_tensors.core.wording import counted
from compare_tensors.locate.graph.repro import MOST, folder_name, without_traces
from compare_tensors.locate.runtimes.confirm import shows
from compare_tensors.locate.runtimes.pieces import Cutter, Piece, computing, named
from compare_tensors.locate.runtimes.search import Outcome
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import miss
from compare_tensors.options import Options
from compare_tensors.readers.dump_folder import writer
from compare_tensors.results import Finding
from compare_tensors.results.graph import Repro

MOST_TRIALS = 24  # compilations, to shrink one model
FEWEST_VALUES = 4  # in the output: fewer could be far off by rounding alone
SHORT = 2  # no axis is cut below this


@dataclass(frozen=True)
class _Case:
    cutter: Cutter
    nodes: Sequence[Node]
    piece: Piece
    findings: tuple[Finding, ...]
    error: float = math.inf  # relative L2
    kind: str = ""  # of the failure, if it does not run


def write(outcomes: Sequence[Outcome], folder: PathLike, options: Options) -> tuple[str, tuple[Repro, ...]]:
    """Returns a note for the report, and the folders, to each of which the report adds a README."""
    cases: dict[object, _Case] = {}
    for case in (case for outcome in outcomes for case in _cases(outcome)):
        cases.setdefault(tuple(map(case.cutter.signature, case.nodes)), case)
    if not cases:
        return f"No node that can be cut out is at fault, so {folder} was not written.", ()
    written = []
    with atomic(folder) as staging:
        staging.mkdir()
        for number, case in enumerate(list(cases.values())[:MOST], 1):
            name = folder_name(number, case.nodes[-1])
            _write_case(staging / name, case, options)
            runtime, output = case.cutter.runner.label, next(iter(case.piece.like))
            roles = "reference", runtime
            written.append(
                Repro(Path(folder, name), named(case.nodes), output, case.findings, roles, VERSION, _again(options))
            )
    return f"{folder} holds {counted(len(written), 'minimal model')}, each with a README.txt.", tuple(written)


def _cases(outcome: Outcome) -> Iterator[_Case]:
    cutter = outcome.cutter
    for fault in outcome.run.faults:
        if (trace := fault.trace) is not None and fault.tensor in cutter.own:
            nodes = computing(cutter.network, sorted({*fault.nodes, *trace.span(fault.tensor)[0]}))
            piece = cutter.cut(nodes, [fault.tensor], trace.other_side.tensors)
            yield _Case(cutter, nodes, piece, fault.findings, fault.replay.severity)
    for failure in outcome.failures:
        if failure.nodes:
            piece = cutter.cut(failure.nodes, cutter.sinks(failure.nodes))
            yield _Case(cutter, failure.nodes, piece, (failure.finding,), kind=failure.finding.kind)


def _write_case(folder: Path, case: _Case, options: Options) -> None:
    folder.mkdir()
    piece = case.piece if case.kind == "hang" else shrunk(case.piece, case.cutter, partial(_still_fails, case))
    without_traces(piece.model)
    save_model(piece.model, folder / "model.onnx")
    files = {"inputs": piece.feeds}
    try:
        files["reference"] = case.cutter.expected(piece)
        files |= {} if case.kind else {"candidate": case.cutter.run(piece)}
    except (RunError, RunFailure):
        pass
    for name, values in files.items():
        with writer(folder / f"{name}.npz") as add:
            for tensor, each in values.items():
                add(tensor, each)
    error = max(
        (miss(each, files["reference"][name]).l2 for name, each in files.get("candidate", {}).items()), default=1
    )
    if script := scripts.script(options, list(piece.feeds), list(piece.like), min(error, 1) / 10):
        (folder / "run.py").write_text(script, encoding="utf-8")


def _still_fails(case: _Case, piece: Piece) -> bool:
    try:
        theirs = case.cutter.run(piece)
    except RunFailure as failure:
        return failure.kind == case.kind
    errors = dict.fromkeys(piece.like, case.error)
    return not case.kind and shows(theirs, piece.like, errors, case.cutter.network.masks)


def shrunk(piece: Piece, cutter: Cutter, still_fails: Callable[[Piece], bool]) -> Piece:
    """Axes are cropped while the model stays valid and the runtime stays wrong. `like` becomes the true outputs."""
    trials, refused = 0, set()
    while trials < MOST_TRIALS:
        for crop in (crop for crop in _crops(piece) if crop not in refused):
            refused.add(crop)
            smaller = _cropped(piece, crop)
            try:
                smaller = replace(smaller, like=cutter.expected(smaller))
            except RunError:
                continue
            if all(each.size >= min(FEWEST_VALUES, piece.like[name].size) for name, each in smaller.like.items()):
                trials += 1
                piece = smaller if still_fails(smaller) else piece
                break
        else:
            break
    return piece


Crop = tuple[tuple[tuple[str, int], ...], int]  # axes of one length, each a tensor and a position; their new length


def _crops(piece: Piece) -> Iterator[Crop]:
    """The longest axes first. Those of one length are often one dimension, such as channels, so they go together."""
    shapes = {name: values.shape for name, values in piece.feeds.items()}
    shapes |= {w.name: tuple(w.dims) for w in piece.model.graph.initializer if w.data_type != onnx.TensorProto.INT64}
    for length in sorted({length for shape in shapes.values() for length in shape if length > SHORT}, reverse=True):
        axes = tuple((name, at) for name, shape in shapes.items() for at, each in enumerate(shape) if each == length)
        groups = [axes, *((axis,) for axis in axes if len(axes) > 1 and axis[0] in piece.feeds)]
        for group in groups:
            parity = length % 2  # pools and strides go wrong by it
            shorter = sorted({size + parity for size in (SHORT, 2 * SHORT, 4 * SHORT, length // 4 * 2)})
            yield from ((group, size) for size in shorter if SHORT <= size < length)


def _cropped(piece: Piece, crop: Crop) -> Piece:
    axes, length = crop

    def cut(name: str, values: np.ndarray) -> np.ndarray:
        box = tuple(slice(length if (name, at) in axes else None) for at in range(values.ndim))
        return np.array(values[box], order="C")

    model = onnx.ModelProto()
    model.CopyFrom(piece.model)
    feeds: Values = {name: cut(name, values) for name, values in piece.feeds.items()}
    for value in model.graph.input:
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, feeds[value.name].shape))
    for weight in model.graph.initializer:
        if any(name == weight.name for name, _ in axes):
            weight.CopyFrom(numpy_helper.from_array(cut(weight.name, numpy_helper.to_array(weight)), weight.name))
    return Piece(model, feeds, piece.like)


def _unquoted(command: str) -> str:
    return re.sub(r"'(\{\w+\})'", r"\1", command)


def _again(options: Options) -> str:
    if callable(options.runtime):
        return 'compare_tensors.compare("model.onnx", runtime=your_function, inputs="inputs.npz")'
    words = ["compare-tensors", "model.onnx", "--inputs", "inputs.npz"]
    if (command := options.runtime_command) is not None:
        return shlex.join([*words, "--runtime-command", _unquoted(shlex.join(scripts.anywhere(command)))])
    words += ["--runtime", options.runtime or "onnxruntime"]
    for flag in ("candidate_provider", "candidate_optimization", "precision", "atol", "rtol"):
        if (value := getattr(options, flag)) is not None:
            words += [f"--{flag.replace('_', '-')}", str(value)]
    words += [word for key, value in options.runtime_option.items() for word in ("--runtime-option", f"{key}={value}")]
    return shlex.join(words)
