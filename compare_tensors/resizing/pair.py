"""`INPUT OUTPUT`: which resize turned one into the other, or whether the stated one did and, if not, what did."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import resize_impl as ri
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import check_outputs
from compare_tensors.core.wording import bracketed, number
from compare_tensors.resizing import judging, model_input, stating, storing
from compare_tensors.resizing.pair_files import Request, read_pair
from compare_tensors.results import Comparison, Finding
from compare_tensors.results.resize import Coordinates, ResizeResult, Table
from resize_impl.identification.records import AxisFit, Identification, Match, Undone
from resize_impl.identification.rescaling import identify_preprocessing
from resize_impl.identification.wording import line_text

CALLS_SHOWN = 6


def check_pair(request: Request) -> Comparison:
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
    findings, tensors = judging.findings_of(found), []
    if found.expected is not None:
        allowed = judging.allowance(x, y) if request.atol is None else request.atol
        result = judging.compared(found.expected, y, allowed, sources[1], stated=request.atol is not None)
        if request.atol is not None:
            found = replace(found, ok=result.ok, notes=() if result.ok and not found.ok else found.notes)
            notes += [f"Within --atol, but: {one.summary}" for one in findings if result.ok and one.verified]
            findings = () if result.ok else findings
        result = judging.diagnosed(result, findings)
        if ordinary := tuple(finding for finding in result.findings if finding.verified):
            findings, found = findings + ordinary, replace(found, notes=found.notes if found.fit else ())
        tensors.append(replace(result, findings=(), pattern="" if findings else result.pattern))
    headline = _headline(found, findings, stated)
    tables = (*_call_tables(found), *(() if found.ok else _fit_table(found.fit)))
    if found.undone:
        tables = tuple(_call_tables(_innermost(found), "Calls that give the output once that is undone"))
    details = {key: value for key, value in found.to_dict().items() if key not in ("verdict", "findings", "notes")}
    shapes = f"{bracketed(x.shape)} to {bracketed(y.shape)} {found.layout}".rstrip()
    resize = ResizeResult(f"{headline}; {shapes}", findings, tables, _coordinates(found), details)
    return Comparison(
        "match" if found.ok else "differ",
        tuple(tensors),
        reference=f"{sources[0]}, resized",
        candidate=sources[1],
        sources=sources,
        lone=bool(tensors),
        notes=(*notes, *found.notes, *_probe_notes(found, request.probe)),
        resize=resize,
    )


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


def _innermost(found: Identification) -> Identification:
    return _innermost(found.undone.resize) if found.undone else found


def _headline(found: Identification, findings: tuple[Finding, ...], stated: Mapping[str, Any]) -> str:
    if not stated:
        if found.ok:
            return found.convention + ", among others" * found.ambiguous
        if found.padded:
            inner = found.padded.resize
            return (
                f"padding was added, and {_headline(inner, (), {})}"
                if inner.undone
                else f"padding was added after a resize that is {_headline(inner, (), {})}"
            )
        if undone := found.undone:
            change = "the values were rescaled" if found.rescaled else f"the channels were {undone.order}"
            return f"{change} after a resize that is {_headline(undone.resize, (), {})}"
        return "no known resize gives this output" if found.fit else "the output is no resize of the input"
    if not found.ok:
        causes = {one.cause: one.params.get("alternative") for one in findings if one.verified}
        needed = " and ".join(cause for cause, is_alternative in causes.items() if not is_alternative)
        why = ", or ".join([needed or "unexplained", *filter(causes.get, causes)])
        return (
            f"the output is not the {' '.join(filter(None, (stated[stating.GRID], stated.get('mode'))))} resize ({why})"
        )
    free = {name: value for name, value in found.attributes.items() if value and name not in stated}
    claim = " ".join(filter(None, (stated[stating.GRID], stated.get("mode") or free.pop("mode", ""))))
    return f"the output is the {claim} resize" + "".join(f", {name}={value}" for name, value in free.items())


def _call_tables(found: Identification, title: str = "Calls that give this output") -> Iterator[Table]:
    """Every call of the most familiar convention, then one for each other that the input cannot tell from it."""
    matches = sorted((*found.matches, *found.rearranged), key=lambda match: match.group)
    groups = [list(group) for _, group in itertools.groupby(matches, lambda match: match.group)]
    if not groups:
        return
    frameworks: dict[str, list[str]] = {}
    for match in groups[0]:
        frameworks.setdefault(_pasteable(match), []).append(match.framework)
    rows = tuple((", ".join(names), code) for code, names in frameworks.items())
    if not found.ok:
        yield Table(f"The output is {groups[0][0].convention}, as from", (), rows, 3)
        return
    yield Table(title, (), rows, CALLS_SHOWN)
    if others := tuple((first.framework, _pasteable(first)) for first, *_ in groups[1:]):
        yield Table("Other conventions that give it on this input", (), others, CALLS_SHOWN)


def _pasteable(match: Match) -> str:
    return match.code + f"  # {match.note}" * bool(match.note)


def _fit_table(fits: tuple[AxisFit, ...]) -> Iterator[Table]:
    rows = tuple(
        (
            str(fit.axis),
            line_text(fit.slope, fit.offset),
            fit.kernel if fit.exact else f"closest: {fit.kernel}",
            number(fit.width),
            fit.border or "not reached",
        )
        for fit in fits
    )
    if rows:
        yield Table("Measured from the data", ("axis", "source coordinate", "kernel", "width", "border"), rows)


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
