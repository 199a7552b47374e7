"""`--mode M` alone: our engine against the real onnxruntime and torch, on inputs that tell the modes apart."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import resize_impl as ri
from compare_tensors.graph.running.runtime import VERSION, RunError
from compare_tensors.resizing import catalogue, node
from compare_tensors.resizing.neighbours import Separation, separation
from compare_tensors.resizing.quirks import quirks_behind
from compare_tensors.results import Comparison, Finding
from compare_tensors.results.resize import ResizeResult, Table
from compare_tensors.wording import counted, number
from resize_impl.coordinates import COORDINATE_MODES

AGREEMENT = 1e-4  # inputs lie in [-1, 1]
KERNELS = ("nearest", "linear", "cubic")
_NEEDS: dict[str, dict[str, Any]] = {
    "tf_crop_and_resize": {"roi": [0, 0, 0.13, -0.21, 1, 1, 0.92, 1.17]},
    "tf_half_pixel_for_nn": {"opset": 11},
}
_TORCH_NEAREST = {"asymmetric": "nearest", "tf_half_pixel_for_nn": "nearest-exact"}
_TORCH_CORNERS = {"half_pixel": False, "pytorch_half_pixel": False, "align_corners": True}


@dataclass(frozen=True)
class Probe:
    label: str
    lengths: tuple[int, int]
    sizes: tuple[int, int] | None = None
    scales: tuple[float, float] | None = None

    @property
    def spelled(self) -> str:
        target = "to {}x{}".format(*self.sizes) if self.sizes else "by {}, {}".format(*self.scales or ())
        return "{}x{} ".format(*self.lengths) + target


PROBES = (
    Probe("enlarging", (4, 6), sizes=(8, 24)),
    Probe("shrinking", (12, 16), sizes=(3, 8)),
    Probe("odd sizes", (7, 5), sizes=(11, 3)),
    Probe("fractional scales", (7, 9), scales=(1.65, 0.65)),  # with no nearest tie in any mode
    Probe("length one", (5, 6), sizes=(1, 4)),
    Probe("length kept", (4, 4), scales=(1.2, 1.2)),
)


@dataclass(frozen=True)
class Trial:
    probe: str
    kernel: str
    peer: str
    outcome: str  # "agrees", "known" (the peer leaves the mode in a way that we know of) or "unknown"
    max_abs: float | None  # None if the shapes differ or the peer refused
    reason: str = ""


def check_mode(mode: str, interp: str | None = None, provider: str | None = None, torch: bool = True) -> Comparison:
    kernels = (interp,) if interp else KERNELS
    peers = [f"onnxruntime {VERSION}"]
    trials = [_against_onnxruntime(mode, kernel, probe, provider) for probe in PROBES for kernel in kernels]
    torch_calls = {kernel: call for kernel in kernels if (call := _torch_call(mode, kernel))}
    notes = []
    if not torch_calls:
        notes.append(f"torch has no {interp + ' ' if interp else ''}call in this mode, so it was not run.")
    elif torch:
        try:
            version, interpolate = _torch()
        except (ImportError, OSError) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == "torch"
            notes.append(f"torch {'is not installed' if missing else f'does not load ({error})'}, so it was not run.")
        else:
            peers.append(f"torch {version}")
            trials += [
                _against_torch(mode, kernel, probe, call, interpolate)
                for probe in PROBES
                for kernel, call in torch_calls.items()
            ]
    return _report(mode, peers, trials, separation(mode), notes)


def _input(probe: Probe) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (1, 2, *probe.lengths)).astype(np.float32)


def _onnx_call(mode: str, kernel: str, probe: Probe) -> dict[str, Any]:
    call: dict[str, Any] = {"mode": kernel, "coordinate_transformation_mode": mode}
    call |= {"sizes": [1, 2, *probe.sizes]} if probe.sizes else {"scales": [1, 1, *(probe.scales or ())]}
    if kernel == "nearest" and mode in _TORCH_NEAREST:
        call["nearest_mode"] = "floor"
    return call | _NEEDS.get(mode, {})


def _distance(ours: np.ndarray, theirs: np.ndarray) -> float | None:
    return float(np.abs(ours - theirs).max()) if ours.shape == theirs.shape else None


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    distance = _distance(ours, theirs)
    return distance is not None and distance <= AGREEMENT


def _judged(trial: Trial, specified: np.ndarray, real: np.ndarray, quirk: str) -> Trial:
    """`quirk` names a known one that reproduces the peer's result, if there is one."""
    trial = replace(trial, max_abs=_distance(specified, real))
    if _agree(specified, real):
        return replace(trial, outcome="agrees")
    return replace(trial, outcome="known", reason=quirk) if quirk else trial


def _against_onnxruntime(mode: str, kernel: str, probe: Probe, provider: str | None) -> Trial:
    x, call = _input(probe), _onnx_call(mode, kernel, probe)
    trial = Trial(probe.label, kernel, "onnxruntime", "unknown", None)
    try:
        real = node.run_in_onnxruntime(x, call, provider)
    except RunError as error:
        return replace(trial, reason=f"it refuses: {error}")
    labels = dict.fromkeys(quirk.params["quirk"] for quirk in quirks_behind(x, real, call, AGREEMENT))
    return _judged(trial, ri.resize(x, **call), real, ", ".join(labels))


def _torch_call(mode: str, kernel: str) -> dict[str, Any] | None:
    if kernel == "nearest":
        return {"mode": _TORCH_NEAREST[mode]} if mode in _TORCH_NEAREST else None
    return {"mode": f"bi{kernel}", "align_corners": _TORCH_CORNERS[mode]} if mode in _TORCH_CORNERS else None


def _torch() -> tuple[str, Callable[..., np.ndarray]]:
    import torch

    def interpolate(x: np.ndarray, **call: Any) -> np.ndarray:
        return torch.nn.functional.interpolate(torch.from_numpy(x), **call).numpy()

    return torch.__version__.partition("+")[0], interpolate


def _against_torch(
    mode: str, kernel: str, probe: Probe, call: dict[str, Any], interpolate: Callable[..., np.ndarray]
) -> Trial:
    x = _input(probe)
    call = call | ({"size": probe.sizes} if probe.sizes else {"scale_factor": probe.scales})
    specified = ri.resize(x, **_onnx_call(mode, kernel, probe))
    reason = ""
    if specified.shape == x.shape:
        reason = "copies an unchanged length"
    elif 1 in specified.shape[2:] and mode == "pytorch_half_pixel":
        reason = "samples the centre"
    trial = Trial(probe.label, kernel, "torch", "unknown", None)
    real = interpolate(x, **call)
    return _judged(trial, specified, real, reason if _agree(ri.emulate("torch", x, **call), real) else "")


def _report(mode: str, peers: list[str], trials: list[Trial], apart: Separation, notes: list[str]) -> Comparison:
    unknown = [trial for trial in trials if trial.outcome == "unknown"]
    known = sum(trial.outcome == "known" for trial in trials)
    if unknown:
        strangers = " and ".join(peer for peer in peers if peer.split()[0] in {trial.peer for trial in unknown})
        headline = f"{mode} differs from {strangers} in {len(unknown)} of {len(trials)} trials, for no known reason"
    else:
        headline = f"{mode} agrees with {' and '.join(peers)} in {len(trials) - known} of {len(trials)} trials"
        headline += f"; {counted(known, 'is a known quirk', 'are known quirks')}" * bool(known)
    formula = COORDINATE_MODES[mode].formula
    users = [e for e in catalogue.entries() if e.convention.kernel not in catalogue.BY_CELL]
    tables = (
        Table("Output i of m samples an input of length n at", (), ((formula,),)),
        _trial_table(peers, trials),
        Table("Calls that use it", (), (*_users(mode, users),)),
        _separation_table(mode, apart),
    )
    findings = tuple(
        Finding("unknown-difference", False, f"{t.peer}, {t.kernel}, {t.probe}: {_cell([t])}.") for t in unknown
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
    result = ResizeResult(headline, findings, tables, data=data, tabulates_findings=True)
    return Comparison("differ" if unknown else "match", notes=tuple(notes), resize=result)


def _trial_table(peers: list[str], trials: list[Trial]) -> Table:
    names = [peer.split()[0] for peer in peers]
    kernels = [", ".join(dict.fromkeys(t.kernel for t in trials if t.peer == name)) for name in names]
    rows = tuple(
        (
            probe.label,
            probe.spelled,
            *(_cell([t for t in trials if (t.probe, t.peer) == (probe.label, name)]) for name in names),
        )
        for probe in PROBES
    )
    header = ("case", "input", *(f"{name} ({which})" for name, which in zip(names, kernels, strict=True)))
    return Table("Largest difference from our engine", header, rows)


def _cell(trials: list[Trial]) -> str:
    """The worst outcome among the kernels."""
    rank = ("agrees", "known", "unknown")
    worst = max(trials, key=lambda trial: (rank.index(trial.outcome), trial.max_abs is None, trial.max_abs))
    size = "" if worst.max_abs is None else number(worst.max_abs, 2)
    if worst.outcome == "unknown":
        return f"{size} UNKNOWN in {worst.kernel}" if size else f"UNKNOWN: {worst.reason or 'another shape'}"
    return f"quirk: {worst.reason} ({size or 'another shape'})" if worst.reason else size


def _users(mode: str, entries: list[catalogue.Entry]) -> Iterator[tuple[str, str]]:
    yield "onnx", f"coordinate_transformation_mode={mode}" + (", the default" if mode == "half_pixel" else "")
    using = [entry for entry in entries if entry.convention.coordinates == mode]
    for framework, group in itertools.groupby(using, lambda entry: entry.framework):
        for at, text in enumerate(_merged(list(group))):
            yield "" if at else framework, text
    if mode == "pytorch_half_pixel":
        yield "torch", "despite the name, only while no output length is 1: it is half_pixel"


def _merged(entries: list[catalogue.Entry]) -> list[str]:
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
