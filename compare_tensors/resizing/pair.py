"""`INPUT OUTPUT`: which resize turned one into the other, or whether the stated one did and, if not, what did."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import resize_impl as ri
from compare_tensors.errors import UsageError
from compare_tensors.files import check_outputs
from compare_tensors.options import parse_integers
from compare_tensors.resizing import judging, model_input, stating, storing
from compare_tensors.resizing.sides import TensorFile, values_of
from compare_tensors.results import Comparison, Finding
from compare_tensors.results.resize import Coordinates, ResizeResult, Table
from compare_tensors.tensor import Tensor
from compare_tensors.wording import bracketed, number
from resize_impl.identification.records import AxisFit, Identification, Match
from resize_impl.identification.rescaling import Rescaled, identify_rescaled
from resize_impl.identification.wording import line_text

CALLS_SHOWN = 6


@dataclass(frozen=True)
class Request:
    input: TensorFile
    output: TensorFile
    stated: Mapping[str, Any]  # arguments of `ri.explain`; none to identify
    dtype: str | None = None  # for whichever file records none
    shape: str | None = None
    atol: float | None = None  # judges a stated resize instead of the usual tolerance
    probe: str | None = None  # where to save an input that tells the matching conventions apart


def check_pair(request: Request) -> Comparison:
    sources = request.input.path, request.output.path
    if request.probe is not None:
        storing.check_suffix(request.probe)
        check_outputs([request.probe], sources)
    if request.atol is not None and not request.stated:
        raise UsageError("--atol judges a stated resize; give --mode too, or leave it out")
    x, y, notes = _read(request)
    stated = stating.completed(request.stated, x.shape, y.shape, notes)
    try:
        found, rescaled = (stating.explained(x, y, stated, notes), None) if stated else _identified(x, y, notes)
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
    details = {key: value for key, value in found.to_dict().items() if key not in ("verdict", "findings", "notes")}
    if rescaled:
        headline = f"the values were rescaled after a resize that is {_headline(rescaled.resize, (), {})}"
        tables = tuple(_call_tables(rescaled.resize, "Calls that give the output once that is undone"))
        details["rescaled"] = vars(rescaled) | {"resize": rescaled.resize.to_dict()}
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


def _identified(x: np.ndarray, y: np.ndarray, notes: list[str]) -> tuple[Identification, Rescaled | None]:
    """The resize, with a model's input put back in the image's layout; failing that, one that rescaling hides."""
    lined_up, moved = model_input.lined_up(x, y)
    found = ri.identify(x, lined_up)
    rescaled = None if found.ok else identify_rescaled(x, lined_up)
    if moved:
        if not (found.ok or rescaled) and x.ndim == y.ndim and (as_given := ri.identify(x, y)).ok:
            return as_given, None
        notes.append(f"The output has {moved}, so it was read as {bracketed(lined_up.shape)}, HWC like the input.")
        found = replace(found, layout="", matches=(), rearranged=found.matches + found.rearranged)
    if rescaled:
        notes.append(f"The output is more than a resize: {model_input.change_text(rescaled)}.")
        found = replace(found, fit=rescaled.resize.fit, axes=rescaled.resize.axes, notes=())
    return found, rescaled


def _read(request: Request) -> tuple[np.ndarray, np.ndarray, list[str]]:
    files = [request.input, request.output]
    tensors = [file.open() for file in files]
    shapeless = [at for at, tensor in enumerate(tensors) if not tensor.origin.shaped and files[at].shape is None]
    untyped = [at for at, tensor in enumerate(tensors) if not tensor.origin.typed]
    if request.shape is not None:
        if shapeless:
            files[shapeless[0]] = replace(files[shapeless[0]], shape=request.shape)
        elif parse_integers(request.shape, "--shape", -1) not in [tensor.shape for tensor in tensors]:
            raise UsageError(
                "both files record another shape than --shape; --input-shape or --output-shape reshapes one"
            )
    if request.dtype is not None:
        for at in untyped or (0, 1):
            if untyped or tensors[at].origin.format != "rten":
                files[at] = replace(files[at], dtype=request.dtype)
    notes = []
    source = tensors[0] if files[0] == request.input else files[0].open()
    if source.origin.raw and tensors[1].origin.typed:
        source = replace(files[0], dtype=tensors[1].dtype.name).open()
        notes.append(f"{files[0].path} was read as raw {source.dtype}, like the output.")
    x = values_of(_shaped(source, files[0], tensors[1].ndim if tensors[1].origin.shaped else None))
    if tensors[1].origin.raw and files[1].dtype is None:
        files[1] = replace(files[1], dtype=x.dtype.name)
        notes.append(f"{files[1].path} was read as raw {x.dtype}, like the input.")
    result = tensors[1] if files[1] == request.output else files[1].open()
    shape = None if result.origin.shaped else stating.stated_shape(request.stated, x.shape)
    if shape and math.prod(shape) == result.size:
        result = result.reshaped(shape).noting(shaped=True)
        notes.append(f"{files[1].path} records no shape, and took the stated one, {bracketed(shape)}.")
    y = values_of(_shaped(result, files[1], x.ndim), x.dtype)
    opened = zip(files, (source, result), strict=True)
    return x, y, [f"{file.path}: {note}" for file, tensor in opened for note in tensor.origin.notes] + notes


def _shaped(tensor: Tensor, file: TensorFile, rank: int | None) -> Tensor:
    """A table's rows and columns may stand for a shape; a run of raw values may not."""
    is_plausible = "raw" not in tensor.origin.format and rank in (None, tensor.ndim)
    if tensor.origin.shaped or is_plausible or tensor.origin.raw:
        return tensor
    raise UsageError(f"{file.path}: records no shape for its {tensor.size:,} values; give {file.flag_prefix}shape")


def _headline(found: Identification, findings: tuple[Finding, ...], stated: Mapping[str, Any]) -> str:
    if not stated:
        if found.ok:
            return found.convention + ", among others" * found.ambiguous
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
