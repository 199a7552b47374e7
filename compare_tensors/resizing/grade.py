"""`grade`: a runtime's outputs for the conformance cases, with the failures grouped by cause."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import onnx

import resize_impl as ri
from compare_tensors import readers
from compare_tensors.backends.runtime import RunError, Values
from compare_tensors.backends.runtimes.onnxruntime import VERSION, OnnxRuntime
from compare_tensors.core import progress
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.tensor import ArrayTensor, Tensor, TensorSet
from compare_tensors.core.wording import bracketed, counted, listed
from compare_tensors.model.model import load_model
from compare_tensors.resizing import judging, omissions
from compare_tensors.resizing.cases import DATA_SET, EXPECTED, read_manifest
from compare_tensors.resizing.findings import JobCause, as_findings, finding
from compare_tensors.resizing.omissions import Account
from compare_tensors.resizing.quirks import quirks, quirks_behind
from compare_tensors.resizing.sides import TensorFile, values_of
from compare_tensors.results import Comparison, TensorResult, Unchecked
from compare_tensors.results.findings import Finding, Worded
from compare_tensors.results.resize import ResizeResult, Table
from resize_impl.frameworks.framework import Kwargs
from resize_impl.identification.wording.findings import finding_of

PREFIX = "test_resize_"
CASES_SHOWN = 4
OUTPUT_FILE = re.compile(r"(actual|output|out|result|y)(_\w+)?(\.(?!log$)\w+)?")
Fetch = Callable[[str], Tensor | None]
"""A case's output by the case's name; None if there is none."""
Wording = Callable[[Finding], Worded]
"""The report's, since a case's reasons are sentences."""


class NotRun(Exception):
    """A runtime gave no output. The arguments are the cause, such as "crash", and the reason."""


@dataclass(frozen=True)
class Driven:
    label: str
    run: Callable[[onnx.ModelProto, Values, np.ndarray], np.ndarray]  # told what output to expect; raises NotRun


@dataclass(frozen=True)
class CaseGrade:
    name: str
    verdict: Literal["pass", "fail", "missing", "unreadable"]
    reasons: Mapping[str, str] = field(default_factory=dict)  # a sentence for each cause; "" names none


@dataclass(frozen=True)
class _Trial:
    grade: CaseGrade
    result: TensorResult | None = None
    accounts: Sequence[Account] = ()  # which do equally well


def grade(
    folder: str,
    worded: Wording,
    outputs: str | None = None,
    onnxruntime: bool = False,
    provider: str | None = None,
    driven: Driven | None = None,
) -> Comparison:
    """Outputs are in each case's folder, or in the set `outputs` by case name, or come from onnxruntime or another."""
    calls = read_manifest(folder)
    fetch: Fetch = partial(_saved, folder)
    if onnxruntime and driven is None:
        runtime = OnnxRuntime(provider)
        driven = Driven(f"onnxruntime {VERSION}", lambda model, feeds, _: runtime.load(model)(feeds)["Y"])
    if driven is not None:
        fetch = partial(_run, folder, calls, driven)
    elif outputs is not None:
        fetch = partial(_member, _opened_set(outputs))
    trials = []
    with progress.track("Grading", len(calls)) as advance:
        for name, call in calls.items():
            trials.append(_tried(folder, name, call, fetch, onnxruntime, worded))
            advance(1)
    accounts = omissions.chosen([trial.accounts for trial in trials])
    grades = [_with_reasons(trial.grade, account) for trial, account in zip(trials, accounts, strict=True)]
    tensors = [
        replace(trial.result, findings=(*account, *_rivals(trial, account), *trial.result.findings))
        for trial, account in zip(trials, accounts, strict=True)
        if trial.result
    ]
    place = f"in {outputs} under its case's name" if outputs else "in its case's folder as actual.npy"
    return replace(
        _report(grades, tensors, f"Save each output {place}, or in any other format."),
        reference="the specification",
        candidate=driven.label if driven else outputs or folder,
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


def _run(folder: str, calls: Mapping[str, Kwargs], driven: Driven, name: str) -> Tensor:
    model = load_model(Path(folder, name, "model.onnx")).proto
    feeds = {value.name: _input(folder, name, at) for at, value in enumerate(model.graph.input)}
    return ArrayTensor(driven.run(model, feeds, ri.resize(_input(folder, name, 0), **calls[name])))


def _input(folder: str, name: str, position: int) -> np.ndarray:
    return values_of(TensorFile(os.path.join(folder, name, DATA_SET, f"input_{position}.pb")).open())


def _tried(folder: str, name: str, call: Kwargs, fetch: Fetch, is_onnxruntime: bool, worded: Wording) -> _Trial:
    try:
        if (output := fetch(name)) is None:
            return _Trial(CaseGrade(name, "missing"))
        x = _input(folder, name, 0)
        expected = ri.resize(x, **call)  # not output_0.pb, which a runner may have written over
        y = values_of(readers.reconcile(ArrayTensor(expected), output)[1], x.dtype)
    except NotRun as error:
        return _Trial(CaseGrade(name, "fail", dict([error.args])))
    except RunError as error:
        x = _input(folder, name, 0)
        refusals = [quirk.summary for quirk in quirks(x.shape, x.dtype, call) if quirk.cause is JobCause.REFUSES]
        return _Trial(CaseGrade(name, "fail", {JobCause.REFUSES.value: refusals[0] if refusals else str(error)}))
    except (ReadError, ri.ResizeError, OSError) as error:
        return _Trial(CaseGrade(name, "unreadable", {"": str(error)}))
    allowed = judging.allowance(x, expected)
    result = judging.compared(expected, y, allowed, name)
    if result.ok:
        return _Trial(CaseGrade(name, "pass"), result)
    known = tuple(quirk.finding() for quirk in (quirks_behind(x, y, call, allowed) if is_onnxruntime else ()))
    accounts = [known] if known else _accounts(x, y, call, allowed)
    result = judging.diagnosed(result, has_resize_cause=bool(accounts))
    reasons = {one.cause: worded(one).summary for one in result.findings if one.verified}
    if not reasons and not accounts:
        reasons = {JobCause.UNEXPLAINED.value: _symptom(result, y, worded)}
    return _Trial(CaseGrade(name, "fail", reasons), result, accounts)


def _with_reasons(grade: CaseGrade, account: Account) -> CaseGrade:
    return replace(grade, reasons={**{one.cause: one.summary for one in account}, **grade.reasons})


def _rivals(trial: _Trial, account: Account) -> list[Worded]:
    named = {one.cause for one in account}
    others = {one.cause: one for other in trial.accounts[::-1] for one in other if one.cause not in named}
    return [
        replace(one, summary=f"Or, equally: {one.summary}", params={**one.params, "alternative": True})
        for one in others.values()
    ]


def _accounts(x: np.ndarray, y: np.ndarray, call: Kwargs, allowed: float) -> list[Account]:
    """An ignored attribute comes first, in the engine's words if the engine has found it too."""
    departures = _departures(x, y, call)
    told = {account[0].cause: account for account in departures if len(account) == 1}
    ignored = omissions.ignored_attributes(x, y, call, allowed)
    return [*(told.get(account[0].cause, account) for account in ignored), *departures]


def _departures(x: np.ndarray, y: np.ndarray, call: Kwargs) -> list[Account]:
    try:
        found = ri.explain(x, y, runtime="onnx", **{"mode": "nearest", **call}).findings
    except ri.ResizeError:  # another rank, no values, or nothing but NaN
        return []
    best = [one for one in found if not one.is_alternative]
    rivals = [[finding_of(one.departure)] for one in found if one.is_alternative and len(best) == 1]
    return [as_findings(account) for account in (best, *rivals) if account]


def _symptom(result: TensorResult, y: np.ndarray, worded: Wording) -> str:
    if result.stats is None:
        return f"Its shape is {bracketed(result.shape_candidate)}, not {bracketed(result.shape_reference)}."
    if not np.isfinite(y).any():
        return "It holds nothing but NaN or infinity."
    pattern = worded(result.pattern).summary if result.pattern else ""
    return f"{result.stats.mismatched:,} of {counted(result.stats.count, 'value')} differ. {pattern}".strip()


def _report(grades: list[CaseGrade], tensors: list[TensorResult], advice: str) -> Comparison:
    by_verdict = defaultdict(list)
    for one in grades:
        by_verdict[one.verdict].append(one)
    passed, failed = by_verdict["pass"], by_verdict["fail"]
    missing, unreadable = by_verdict["missing"], by_verdict["unreadable"]
    ranked = _by_cause(failed)
    findings = tuple(
        finding(cause, group[0].reasons[cause], {"cases": [one.name for one in group]}) for cause, group in ranked
    )
    tables = [_table(cause, group, cause) for cause, group in ranked]
    counts = [f"{len(passed)} of {counted(len(grades), 'case')} pass"]
    if failed:
        counts.append(f"{len(failed)} failed ({', '.join(cause for cause, _ in ranked)})")
    if missing:
        counts.append(f"{len(missing)} without an output")
    if unreadable:
        counts.append(f"{len(unreadable)} unreadable")
        tables.append(_table("Unreadable", unreadable))
    if missing:
        tables.append(_table("No output", missing))
    return Comparison(
        tuple(tensors),
        only_reference=tuple(one.name for one in missing),
        unchecked=tuple(Unchecked(one.name, one.reasons[""]) for one in unreadable),
        notes=(advice,) if missing else (),
        resize=ResizeResult(
            "; ".join(counts),
            findings,
            tuple(tables),
            data={"cases": grades},
            verdict="differ" if failed or missing else "incomplete" if unreadable else "match",
            tabulates_findings=True,
        ),
    )


def _by_cause(failed: list[CaseGrade]) -> list[tuple[str, list[CaseGrade]]]:
    """The commonest first, and the unexplained last."""
    groups = defaultdict(list)
    for one in failed:
        for cause in one.reasons:
            groups[cause].append(one)
    return sorted(groups.items(), key=lambda item: (item[0] == JobCause.UNEXPLAINED, -len(item[1])))


def _table(title: str, grades: list[CaseGrade], cause: str = "") -> Table:
    rows = tuple((one.name, one.reasons.get(cause, "")) for one in grades)
    return Table(
        f"{title}: {counted(len(rows), 'case')}", (), rows, CASES_SHOWN if len(rows) > CASES_SHOWN + 1 else None
    )
