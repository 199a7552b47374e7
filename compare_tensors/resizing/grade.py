"""`grade`: a runtime's outputs for the conformance cases, with the failures grouped by cause."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import resize_impl as ri
from compare_tensors import readers
from compare_tensors.core import progress
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.tensor import ArrayTensor, Tensor, TensorSet
from compare_tensors.core.wording import bracketed, counted, listed
from compare_tensors.graph.running.model import load_model
from compare_tensors.graph.running.runtime import VERSION, RunError, Runtime
from compare_tensors.resizing import judging
from compare_tensors.resizing.cases import DATA_SET, EXPECTED, read_manifest
from compare_tensors.resizing.quirks import REFUSES, quirks, quirks_behind
from compare_tensors.resizing.sides import TensorFile, values_of
from compare_tensors.results import Comparison, Finding, TensorResult, Unchecked
from compare_tensors.results.resize import ResizeResult, Table

PREFIX = "test_resize_"
UNEXPLAINED = "unexplained"
CASES_SHOWN = 4
OUTPUT_FILE = re.compile(r"(actual|output|out|result|y)(_\w+)?(\.(?!log$)\w+)?")
Fetch = Callable[[str], Tensor | None]
"""A case's output by the case's name; None if there is none."""


@dataclass(frozen=True)
class Mark:
    name: str
    verdict: str  # "pass", "fail", "missing" or "unreadable"
    reasons: Mapping[str, str] = field(default_factory=dict)  # a sentence for each cause; "" names none


def grade(
    folder: str, outputs: str | None = None, onnxruntime: bool = False, provider: str | None = None
) -> Comparison:
    """Outputs are in each case's folder, or in the set `outputs` by case name, or come from the real onnxruntime."""
    calls = read_manifest(folder)
    fetch: Fetch = partial(_saved, folder)
    if onnxruntime:
        fetch = partial(_run, folder, Runtime(provider))
    elif outputs is not None:
        fetch = partial(_member, _opened_set(outputs))
    marks, tensors = [], []
    with progress.track("Grading", len(calls)) as advance:
        for name, call in calls.items():
            mark, result = _marked(folder, name, call, fetch, onnxruntime)
            marks.append(mark)
            tensors += [result] if result else []
            advance(1)
    place = f"in {outputs} under its case's name" if outputs else "in its case's folder as actual.npy"
    return replace(
        _report(marks, tensors, f"Save each output {place}, or in any other format."),
        reference="the specification",
        candidate=f"onnxruntime {VERSION}" if onnxruntime else outputs or folder,
        sources=(folder, outputs) if outputs else (folder,),
    )


def _saved(folder: str, name: str) -> Tensor | None:
    homes = [home for home in (Path(folder, name), Path(folder, name, DATA_SET)) if home.is_dir()]
    files = [
        file
        for home in homes
        for file in sorted(home.iterdir())
        if OUTPUT_FILE.fullmatch(file.name.lower()) and file.parts[-2:] != (DATA_SET, EXPECTED) and file.is_file()
    ]
    files = [file for file in files if file.name.lower().startswith("actual")] or files
    if len(files) > 1:
        raise ReadError(f"it has several outputs, {listed([file.name for file in files])}; keep one")
    return TensorFile(str(files[0])).open() if files else None


def _opened_set(path: str) -> TensorSet:
    side = readers.open_side(path)
    if not isinstance(side, TensorSet):
        raise UsageError(f"{path}: holds one tensor; --outputs takes a folder or set with a tensor named for each case")
    return side


def _member(outputs: TensorSet, name: str) -> Tensor | None:
    spellings = name, name.removeprefix(PREFIX)
    found = [key for key in outputs if {key, outputs.aliases.get(key), os.path.dirname(key)} & {*spellings}]
    if any(os.path.basename(key).startswith("input_0") for key in found):  # a copy of the suite
        leaves = {key: os.path.basename(key).lower() for key in found}
        found = [key for key, leaf in leaves.items() if leaf.startswith("actual") or not os.path.dirname(key)] or [
            key for key, leaf in leaves.items() if OUTPUT_FILE.fullmatch(leaf) and leaf != "output_shape"
        ]
    if len(found) > 1:
        raise ReadError(f"it has several outputs, {listed(found)}; keep one")
    return outputs[found[0]] if found else None


def _run(folder: str, runtime: Runtime, name: str) -> Tensor:
    model = load_model(Path(folder, name, "model.onnx")).proto
    feeds = {value.name: _input(folder, name, at) for at, value in enumerate(model.graph.input)}
    return ArrayTensor(runtime.session(model).run(feeds)["Y"])


def _input(folder: str, name: str, position: int) -> np.ndarray:
    return values_of(TensorFile(os.path.join(folder, name, DATA_SET, f"input_{position}.pb")).open())


def _marked(
    folder: str, name: str, call: Mapping[str, Any], fetch: Fetch, is_onnxruntime: bool
) -> tuple[Mark, TensorResult | None]:
    try:
        if (output := fetch(name)) is None:
            return Mark(name, "missing"), None
        x = _input(folder, name, 0)
        expected = ri.resize(x, **call)  # not output_0.pb, which a runner may have written over
        y = values_of(readers.reconcile(ArrayTensor(expected), output)[1], x.dtype)
    except RunError as error:
        x = _input(folder, name, 0)
        known = [quirk.summary for quirk in quirks(x.shape, x.dtype, call) if quirk.cause == REFUSES]
        return Mark(name, "fail", {REFUSES: known[0] if known else str(error)}), None
    except (ReadError, ri.ResizeError, OSError) as error:
        return Mark(name, "unreadable", {"": str(error)}), None
    allowed = judging.allowance(x, expected)
    result = judging.compared(expected, y, allowed, name)
    if result.ok:
        return Mark(name, "pass"), result
    findings = (quirks_behind(x, y, call, allowed) if is_onnxruntime else []) or _explained(x, y, call)
    result = judging.diagnosed(result, findings)
    result = replace(result, findings=(*findings, *result.findings))
    causes = [one for one in result.findings if one.verified and not one.params.get("alternative")]
    return Mark(name, "fail", {one.cause: one.summary for one in causes} or {UNEXPLAINED: _symptom(result, y)}), result


def _explained(x: np.ndarray, y: np.ndarray, call: Mapping[str, Any]) -> list[Finding]:
    try:
        return list(judging.findings_of(ri.explain(x, y, runtime="onnx", **{"mode": "nearest", **call})))
    except ri.ResizeError:  # another rank, no values, or nothing but NaN
        return []


def _symptom(result: TensorResult, y: np.ndarray) -> str:
    if result.stats is None:
        return f"Its shape is {bracketed(result.shape_candidate)}, not {bracketed(result.shape_reference)}."
    if not np.isfinite(y).any():
        return "It holds nothing but NaN or infinity."
    return f"{result.stats.mismatched:,} of {counted(result.stats.count, 'value')} differ. {result.pattern}".strip()


def _report(marks: list[Mark], tensors: list[TensorResult], advice: str) -> Comparison:
    passed, failed, missing, unreadable = (
        [mark for mark in marks if mark.verdict == verdict] for verdict in ("pass", "fail", "missing", "unreadable")
    )
    groups: dict[str, list[Mark]] = {}
    for mark in failed:
        for cause in mark.reasons:
            groups.setdefault(cause, []).append(mark)
    ranked = sorted(groups.items(), key=lambda item: (item[0] == UNEXPLAINED, -len(item[1])))
    findings = tuple(
        Finding(cause, cause != UNEXPLAINED, group[0].reasons[cause], {"cases": [mark.name for mark in group]})
        for cause, group in ranked
    )
    tables = [_table(cause, group, cause) for cause, group in ranked]
    tables += [_table(title, group) for title, group in (("Unreadable", unreadable), ("No output", missing)) if group]
    counts = [f"{len(passed)} of {counted(len(marks), 'case')} pass"]
    counts += [f"{len(failed)} failed ({', '.join(cause for cause, _ in ranked)})"] * bool(failed)
    counts += [f"{len(missing)} without an output"] * bool(missing) + [f"{len(unreadable)} unreadable"] * bool(
        unreadable
    )
    return Comparison(
        "differ" if failed or missing else "incomplete" if unreadable else "match",
        tuple(tensors),
        only_reference=tuple(mark.name for mark in missing),
        unchecked=tuple(Unchecked(mark.name, mark.reasons[""]) for mark in unreadable),
        notes=(advice,) * bool(missing),
        resize=ResizeResult("; ".join(counts), findings, tuple(tables), data={"cases": marks}, tabulates_findings=True),
    )


def _table(title: str, marks: list[Mark], cause: str = "") -> Table:
    rows = tuple((mark.name, mark.reasons.get(cause, "")) for mark in marks)
    return Table(
        f"{title}: {counted(len(rows), 'case')}", (), rows, CASES_SHOWN if len(rows) > CASES_SHOWN + 1 else None
    )
