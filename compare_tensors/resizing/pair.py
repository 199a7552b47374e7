"""`INPUT OUTPUT`: which resize turned one into the other, or whether the stated one did and, if not, what did."""

from dataclasses import replace

import numpy as np

import resize_impl as ri
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import check_outputs
from compare_tensors.core.wording import bracketed
from compare_tensors.resizing import judging, model_input, pair_text, stating, storing
from compare_tensors.resizing.findings import as_findings, sentence
from compare_tensors.resizing.pair_files import PairRequest, read_pair
from compare_tensors.results import Comparison, TensorResult
from compare_tensors.results.findings import Finding
from compare_tensors.results.resize import Coordinates, ResizeResult
from resize_impl.identification.records import Identification, Undone
from resize_impl.identification.rescaling import identify_preprocessing


def check_pair(request: PairRequest) -> Comparison:
    sources = request.input.path, request.output.path
    if request.probe is not None:
        storing.check_suffix(request.probe)
        check_outputs([request.probe], sources)
    if request.atol is not None and not request.stated:
        raise UsageError("--atol judges a stated resize; give --mode too, or leave it out")
    x, y, notes = read_pair(request)
    stated = stating.completed(request.stated, x.shape, y.shape, notes)
    try:
        found = stating.explained(x, y, stated, notes) if stated else _identified(x, y, notes)
    except ri.ResizeError as error:
        raise UsageError(f"{sources[0]} to {sources[1]}: {error}") from error
    ordinary: tuple[Finding, ...] = ()
    tensors = []
    if found.expected is not None:
        allowed = judging.allowance(x, y) if request.atol is None else request.atol
        result = judging.compared(found.expected, y, allowed, sources[1], stated=request.atol is not None)
        if request.atol is not None:
            found = _judged_by_atol(found, result.ok, notes)
        found, ordinary, result = _diagnosed(found, result)
        tensors.append(result)
    elif not (stated or found.ok or found.undone or found.fit) and (ordinary := judging.preprocessing(x, y)):
        found, notes = replace(found, notes=()), []
    headline = pair_text.verdict_on(stated, found, ordinary) if stated else pair_text.identity(found)
    headline = "the output is a crop, and more than a resize of the input" if ordinary and not stated else headline
    findings = as_findings(found.findings) + ordinary
    details = {key: value for key, value in found.to_dict().items() if key not in ("verdict", "findings", "notes")}
    shapes = f"{bracketed(x.shape)} to {bracketed(y.shape)} {found.layout}".rstrip()
    resize = ResizeResult(f"{headline}; {shapes}", findings, pair_text.tables(found), _coordinates(found), details)
    return Comparison(
        tuple(tensors),
        reference=f"{sources[0]}, resized",
        candidate=sources[1],
        sources=sources,
        lone=bool(tensors),
        notes=(*notes, *found.notes, *_probe_notes(found, request.probe)),
        resize=replace(resize, verdict="match" if found.ok else "differ"),
    )


def _judged_by_atol(found: Identification, is_within: bool, notes: list[str]) -> Identification:
    """Within the user's own tolerance, a departure is only a note."""
    if not is_within:
        return replace(found, ok=False)
    notes += [f"Within --atol, but: {sentence(one.summary)}" for one in found.findings]
    return replace(found, ok=True, findings=(), notes=found.notes if found.ok else ())


def _diagnosed(found: Identification, result: TensorResult) -> tuple[Identification, tuple[Finding, ...], TensorResult]:
    """The ordinary causes that hold, with the two records cleared of what those make needless."""
    result = judging.diagnosed(result, has_resize_cause=bool(found.findings))
    ordinary = tuple(one for one in result.findings if one.verified)
    if ordinary and not found.fit:
        found = replace(found, notes=())
    return found, ordinary, replace(result, findings=(), pattern=None if found.findings or ordinary else result.pattern)


def _identified(x: np.ndarray, y: np.ndarray, notes: list[str]) -> Identification:
    """The resize, with a model's input put back in the image's layout; failing that, one that rescaling hides."""
    lined_up, moved = model_input.lined_up(x, y)
    found = identify_preprocessing(x, lined_up)
    if not (found.ok or found.undone):
        found = _letterboxed(x, lined_up) or found
    if moved:
        is_open = not (found.ok or found.undone or found.fit)
        if is_open and x.ndim == y.ndim and (as_given := ri.identify(x, y)).ok:
            return as_given
        notes.append(f"The output has {moved}, so it was read as {bracketed(lined_up.shape)}, HWC like the input.")
        found = replace(found, layout="", matches=(), rearranged=found.matches + found.rearranged)
    if rescaled := (found.padded.resize if found.padded else found).rescaled:
        notes.append(f"The output is more than a resize: {model_input.change_text(rescaled)}.")
    return found


def _letterboxed(x: np.ndarray, y: np.ndarray) -> Identification | None:
    box = model_input.inside_margins(x.shape, y)
    if box is None or not ((inner := identify_preprocessing(x, y[box])).ok or inner.undone):
        return None
    kept = ", ".join(
        ":" if part == slice(0, n) else f"{part.start}:{part.stop}" for part, n in zip(box, y.shape, strict=True)
    )
    note = f"The image is at [{kept}] of the output, and the rest is one colour."
    return Identification(False, (), "", notes=(note, *inner.notes), padded=Undone(inner))


def _coordinates(found: Identification) -> tuple[Coordinates, ...]:
    sides = found.expected_coordinates, {fit.axis: fit.coordinates for fit in found.fit}
    return tuple(
        Coordinates(axis, *(tuple(side[axis].tolist()) if axis in side else None for side in sides))
        for axis in sorted({*sides[0], *sides[1]})
    )


def _probe_notes(found: Identification, path: str | None) -> list[str]:
    if found.probe is None:
        return (
            [] if path is None else [f"No conventions are left for a probe to tell apart, so {path} was not written."]
        )
    if path is None:
        return ["--probe probe.npy saves an input that tells them apart, to run through your own code."]
    storing.save(path, found.probe)
    return [f"Run {path} through your own code, then give it and the result to resize-check."]
