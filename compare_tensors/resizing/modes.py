"""`--mode M` alone: a mode's formula, its `trials`, the calls that use it and its closest neighbour."""

import itertools
from collections.abc import Iterator

from compare_tensors.backends.runtimes.onnxruntime import VERSION
from compare_tensors.core.wording import counted, number
from compare_tensors.resizing import catalogue
from compare_tensors.resizing.findings import JobCause, finding
from compare_tensors.resizing.neighbours import Separation, separation
from compare_tensors.resizing.quirks import KERNELS
from compare_tensors.resizing.trials import (
    INPUTS,
    PeerTrial,
    against_onnxruntime,
    against_torch,
    load_torch,
    torch_call,
)
from compare_tensors.results import Comparison
from compare_tensors.results.resize import ResizeResult, Table
from resize_impl.coordinates import COORDINATE_MODES
from resize_impl.kernels import BY_CELLS


def check_mode(mode: str, interp: str | None = None, provider: str | None = None, torch: bool = True) -> Comparison:
    kernels = (interp,) if interp else KERNELS
    peers = {"onnxruntime": VERSION}
    trials = [against_onnxruntime(mode, kernel, probe, provider) for probe in INPUTS for kernel in kernels]
    torch_calls = {kernel: call for kernel in kernels if (call := torch_call(mode, kernel))}
    notes = []
    if not torch_calls:
        notes.append(f"torch has no {interp + ' ' if interp else ''}call in this mode, so it was not run.")
    elif torch:
        try:
            version, interpolate = load_torch()
        except (ImportError, OSError) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == "torch"
            notes.append(f"torch {'is not installed' if missing else f'does not load ({error})'}, so it was not run.")
        else:
            peers["torch"] = version
            trials += [
                against_torch(mode, kernel, probe, call, interpolate)
                for probe in INPUTS
                for kernel, call in torch_calls.items()
            ]
    return _report(mode, peers, trials, separation(mode), notes)


def _report(
    mode: str, peers: dict[str, str], trials: list[PeerTrial], apart: Separation, notes: list[str]
) -> Comparison:
    unknown = [trial for trial in trials if trial.outcome == "unknown"]
    formula = COORDINATE_MODES[mode].formula
    users = [e for e in catalogue.entries() if e.convention.kernel not in BY_CELLS]
    tables = (
        Table("Output i of m samples an input of length n at", (), ((formula,),)),
        _trial_table(list(peers), trials),
        Table("Calls that use it", (), (*_users(mode, users),)),
        _separation_table(mode, apart),
    )
    findings = tuple(
        finding(JobCause.UNKNOWN_DIFFERENCE, f"{t.peer}, {t.kernel}, {t.probe}: {_cell([t])}.", {}) for t in unknown
    )
    data = {
        "mode": mode,
        "formula": formula,
        "trials": trials,
        "used_by": [
            {"framework": e.framework, "kwargs": e.settings} for e in users if e.convention.coordinates == mode
        ],
        "neighbour": apart,
    }
    result = ResizeResult(
        _headline(mode, peers, trials),
        findings,
        tables,
        data=data,
        verdict="differ" if unknown else "match",
        tabulates_findings=True,
    )
    return Comparison(notes=tuple(notes), resize=result)


def _headline(mode: str, versions: dict[str, str], trials: list[PeerTrial]) -> str:
    def peers_of(these: list[PeerTrial]) -> str:
        return " and ".join(dict.fromkeys(f"{trial.peer} {versions[trial.peer]}" for trial in these))

    if unknown := [trial for trial in trials if trial.outcome == "unknown"]:
        return f"{mode} differs from {peers_of(unknown)} in {len(unknown)} of {len(trials)} trials, for no known reason"
    known = sum(trial.outcome == "known" for trial in trials)
    headline = f"{mode} agrees with {peers_of(trials)} in {len(trials) - known} of {len(trials)} trials"
    return f"{headline}; {counted(known, 'is a known quirk', 'are known quirks')}" if known else headline


def _trial_table(names: list[str], trials: list[PeerTrial]) -> Table:
    kernels = [", ".join(dict.fromkeys(t.kernel for t in trials if t.peer == name)) for name in names]
    rows = tuple(
        (
            probe.label,
            probe.spelled,
            *(_cell([t for t in trials if (t.probe, t.peer) == (probe.label, name)]) for name in names),
        )
        for probe in INPUTS
    )
    header = ("case", "input", *(f"{name} ({which})" for name, which in zip(names, kernels, strict=True)))
    return Table("Largest difference from our engine", header, rows)


def _cell(trials: list[PeerTrial]) -> str:
    """The worst outcome among the kernels."""
    rank = ("agrees", "known", "unknown")
    worst = max(trials, key=lambda trial: (rank.index(trial.outcome), trial.max_abs is None, trial.max_abs))
    size = "" if worst.max_abs is None else number(worst.max_abs, 2)
    if worst.outcome == "unknown":
        return f"{size} UNKNOWN in {worst.kernel}" if size else f"UNKNOWN: {worst.reason or 'another shape'}"
    return f"quirk: {worst.reason} ({size or 'another shape'})" if worst.reason else size


def _users(mode: str, entries: list[catalogue.ConventionEntry]) -> Iterator[tuple[str, str]]:
    yield "onnx", f"coordinate_transformation_mode={mode}" + (", the default" if mode == "half_pixel" else "")
    using = [entry for entry in entries if entry.convention.coordinates == mode]
    for framework, group in itertools.groupby(using, lambda entry: entry.framework):
        for at, text in enumerate(_merged(list(group))):
            yield "" if at else framework, text
    if mode == "pytorch_half_pixel":
        yield "torch", "despite the name, only while no output length is 1: it is half_pixel"


def _merged(entries: list[catalogue.ConventionEntry]) -> list[str]:
    """Calls that differ only in their first setting, the kernel, share a line. Mere refinements are left out."""
    kernels: dict[str, list[str]] = {}
    seen = set()
    for entry in entries:
        (name, kernel), *rest = entry.settings.items() or [("", "")]
        if kernel not in seen:
            seen.add(kernel)
            kernels.setdefault("".join(f", {key}={value}" for key, value in rest), []).append(str(kernel))
    return [f"{name}={'|'.join(choices)}{rest}" if name else "the defaults" for rest, choices in kernels.items()]


def _separation_table(mode: str, apart: Separation) -> Table:
    def spelled(values: tuple[float, ...]) -> str:
        return f"[{', '.join(number(value, 4) for value in values)}]"

    target = f"to length {len(apart.output)}" if apart.scale is None else f"at scale {apart.scale}"
    title = f"The smallest input that separates it from {apart.mode}: {spelled(apart.input)}, linear, {target}"
    return Table(title, (), ((mode, spelled(apart.output)), (apart.mode, spelled(apart.neighbour_output))))
