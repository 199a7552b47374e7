"""The headline and the tables of `INPUT OUTPUT`."""

import itertools
from collections.abc import Iterator

from compare_tensors.core.wording import number
from compare_tensors.resizing.findings import JobCause
from compare_tensors.results.findings import Finding
from compare_tensors.results.resize import Table
from resize_impl.frameworks.framework import Kwargs
from resize_impl.frameworks.onnx import GRID
from resize_impl.identification.records import AxisFit, Identification, Match
from resize_impl.identification.wording.plans import line_text

CALLS_SHOWN, CALLS_SHOWN_BESIDE_A_FAULT = 6, 3


def identity(found: Identification) -> str:
    """What the output is, where no resize was stated."""
    if found.ok:
        return f"{found.convention}, among others" if found.ambiguous else found.convention
    if found.undone is None:
        return "no known resize gives this output" if found.fit else "the output is no resize of the input"
    inner = found.undone.resize
    if found.padded and inner.undone:
        return f"padding was added, and {identity(inner)}"
    if found.padded:
        change = "padding was added"
    else:
        change = "the values were rescaled" if found.rescaled else f"the channels were {found.undone.order}"
    return f"{change} after a resize that is {identity(inner)}"


def verdict_on(stated: Kwargs, found: Identification, ordinary: tuple[Finding, ...]) -> str:
    """`ordinary` are the verified causes that are not those of a resize."""
    if found.ok:
        free = {name: value for name, value in found.attributes.items() if value and name not in stated}
        claim = _named(stated[GRID], stated.get("mode") or free.pop("mode", None))
        return f"the output is the {claim} resize" + "".join(f", {name}={value}" for name, value in free.items())
    needed = [one.cause for one in found.findings if not one.is_alternative] + [one.cause for one in ordinary]
    alternatives = [one.cause for one in found.findings if one.is_alternative]
    why = ", or ".join([" and ".join(dict.fromkeys(needed)) or JobCause.UNEXPLAINED, *dict.fromkeys(alternatives)])
    return f"the output is not the {_named(stated[GRID], stated.get('mode'))} resize ({why})"


def _named(grid: str, kernel: str | None) -> str:
    return f"{grid} {kernel}" if kernel else grid


def tables(found: Identification) -> tuple[Table, ...]:
    if found.undone:
        while found.undone:
            found = found.undone.resize
        return tuple(_call_tables(found, "Calls that give the output once that is undone"))
    return *_call_tables(found), *_fit_table(() if found.ok else found.fit)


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
        yield Table(f"The output is {groups[0][0].convention}, as from", (), rows, CALLS_SHOWN_BESIDE_A_FAULT)
        return
    yield Table(title, (), rows, CALLS_SHOWN)
    if others := tuple((first.framework, _pasteable(first)) for first, *_ in groups[1:]):
        yield Table("Other conventions that give it on this input", (), others, CALLS_SHOWN)


def _pasteable(match: Match) -> str:
    return f"{match.code}  # {match.note}" if match.note else match.code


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
