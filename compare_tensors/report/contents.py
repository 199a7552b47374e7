"""What one file holds, for `show`: each tensor's shape, type and range, as data and as text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors import readers
from compare_tensors.core import progress
from compare_tensors.core.blocks import boxes, map_boxes
from compare_tensors.core.dtypes import kind_of, wide
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.tensor import Shape, Side, Tensor, TensorSet
from compare_tensors.core.wording import bracketed, counted, cut_apart, listed, number, printable
from compare_tensors.match.names import natural, selected
from compare_tensors.options import Options
from compare_tensors.report.data import plain

SCREEN_ROWS, SCREEN_NOTES = 14, 4
NAME_WIDTH, COLUMN_WIDTH = 44, 60
_FEW_VALUES = 8


@dataclass(frozen=True)
class TensorSummary:
    """The range and mean are of the finite values, and of magnitudes for a complex tensor."""

    name: str
    shape: Shape = ()
    dtype: str = ""
    count: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    nan: int = 0
    posinf: int = 0
    neginf: int = 0
    notes: tuple[str, ...] = ()
    error: str | None = None

    @property
    def has_problem(self) -> bool:
        return bool(self.error or self.nan or self.posinf or self.neginf)


@dataclass(frozen=True)
class Contents:
    path: str
    format: str
    tensors: tuple[TensorSummary, ...]
    notes: tuple[str, ...] = ()
    is_set: bool = False
    first_values: tuple[complex, ...] = ()


def survey(path: str, side: Side, options: Options) -> Contents:
    if isinstance(side, Tensor):
        tensor = readers.visible(side)
        first = tensor.read(_row_start(tensor)).ravel().tolist() if tensor.size else []
        return Contents(path, tensor.origin.format, (_entry(path, tensor),), first_values=tuple(first))
    names = list(side) if side.ordered else sorted(side, key=natural)
    chosen = [name for name in names if selected(name, options, side.aliases.get(name, name))]
    if not chosen:
        raise UsageError(f"{path}: --only and --exclude leave nothing; its names are {listed(names)}")
    entries = []
    with progress.track("Reading", len(chosen)) as advance:
        for name in chosen:
            entries.append(_member(side, name))
            advance(1)
    notes = tuple(note.removeprefix(f"{path}: ") for note in side.origin.notes)
    return Contents(path, side.origin.format, tuple(entries), notes, is_set=True)


def _row_start(tensor: Tensor) -> tuple[slice, ...]:
    """The first few values in row-major order."""
    lengths, room = [], _FEW_VALUES
    for length in reversed(tensor.shape):
        lengths.append(min(length, room))
        room = max(1, room // length)
    return tuple(slice(0, length) for length in reversed(lengths))


def _member(tensors: TensorSet, name: str) -> TensorSummary:
    try:
        return _entry(name, readers.visible(tensors[name]))
    except ReadError as error:
        return TensorSummary(name, error=str(error))


def _entry(name: str, tensor: Tensor) -> TensorSummary:
    parts = list(map_boxes(lambda box: _measured(tensor.read(box)), boxes(tensor.shape, tensor.order)))
    ranged = [part for part in parts if part.count]
    origin, finite = tensor.origin, sum(part.count for part in parts)
    facts = {
        "records no dtype": not origin.typed,
        "records no shape": not origin.shaped,
        "its NaNs are nulls, which may have been infinities": origin.nulls,
        f"rounded to {origin.significant} digits": origin.significant,
        f"rounded to {origin.decimals} decimals": origin.decimals,
    }
    return TensorSummary(
        name,
        tensor.shape,
        tensor.dtype.name,
        tensor.size,
        min((part.min for part in ranged if part.min is not None), default=None),
        max((part.max for part in ranged if part.max is not None), default=None),
        math.fsum((part.mean or 0) * (part.count / finite) for part in ranged) if finite else None,
        sum(part.nan for part in parts),
        sum(part.posinf for part in parts),
        sum(part.neginf for part in parts),
        (*origin.notes, *(fact for fact, holds in facts.items() if holds)),
    )


def _measured(values: np.ndarray) -> TensorSummary:
    """One box; `count` is of its finite values."""
    kind, part = kind_of(values.dtype), TensorSummary("")
    with np.errstate(all="ignore"):
        if kind == "c":
            values = np.abs(wide(values))
        elif values.itemsize < np.float32().itemsize and values.dtype.kind not in "iu":
            values = values.astype(np.float32 if kind == "f" else np.int16)
        low, high = values.min().item(), values.max().item()
        if not (math.isfinite(low) and math.isfinite(high)):
            nan, posinf, neginf = (int(np.count_nonzero(test(values))) for test in (np.isnan, np.isposinf, np.isneginf))
            part, values = TensorSummary("", nan=nan, posinf=posinf, neginf=neginf), values[np.isfinite(values)]
            if not values.size:
                return part
            low, high = values.min().item(), values.max().item()
        mean = float(values.mean(dtype=np.float64))
        if not math.isfinite(mean):  # the sum overflowed
            mean = float((values / values.size).sum())
    return replace(part, count=values.size, min=low, max=high, mean=mean)


def to_dict(contents: Contents) -> dict[str, object]:
    tensors = [{"name": entry.name, "error": entry.error} if entry.error else entry for entry in contents.tensors]
    data = {"path": printable(contents.path), "format": contents.format, "tensors": tensors, "notes": contents.notes}
    return {"schema": 1, **plain(data)}


def lines(contents: Contents, everything: bool = False) -> list[str]:
    if not contents.is_set:
        return _lone_lines(contents)
    entries = contents.tensors
    shown = entries if everything else _one_screen(entries)
    told = [f"{contents.path}: {contents.format}, {_totals(entries)}", *_table(shown, everything)]
    if len(shown) < len(entries):
        told.append(f"  ... and {len(entries) - len(shown):,} more; see --all, or --only GLOB")
    notes = list(dict.fromkeys([*contents.notes, *(note for entry in entries for note in entry.notes)]))
    return told + [f"  note: {_with_owners(note, entries)}" for note in (notes if everything else notes[:SCREEN_NOTES])]


def _lone_lines(contents: Contents) -> list[str]:
    (entry,) = contents.tensors
    head = f"{contents.path}: {contents.format}, {entry.dtype} {bracketed(entry.shape)}"
    told = [counted(entry.count, "value")]
    if entry.count:
        first = ", ".join(number(value, 6) for value in contents.first_values)
        told[0] += f", {_values(entry)}"
        told.append(f"{first}, ..." if entry.count > len(contents.first_values) else first)
    told += [f"note: {note}" for note in entry.notes]
    return [head, *(f"  {line}" for line in told)]


def _with_owners(note: str, entries: Sequence[TensorSummary]) -> str:
    owners = [entry.name for entry in entries if note in entry.notes]
    return f"{listed(owners, 2)}: {note}" if 0 < len(owners) < len(entries) else note


def _one_screen(entries: Sequence[TensorSummary]) -> list[TensorSummary]:
    """The first few, and the first of those with something wrong, wherever they are."""
    problems = [place for place, entry in enumerate(entries) if entry.has_problem][: SCREEN_ROWS // 2]
    places = list(dict.fromkeys([*problems, *range(min(SCREEN_ROWS, len(entries)))]))[:SCREEN_ROWS]
    return [entries[place] for place in sorted(places)]


def _totals(entries: Sequence[TensorSummary]) -> str:
    unreadable = sum(entry.error is not None for entry in entries)
    nonfinite = sum(entry.has_problem for entry in entries) - unreadable
    totals = [counted(len(entries), "tensor"), counted(sum(entry.count for entry in entries), "value")]
    problems = {"with NaN or inf": nonfinite, "unreadable": unreadable}
    totals += [f"{count:,} {problem}" for problem, count in problems.items() if count]
    return ", ".join(totals)


def _table(entries: Sequence[TensorSummary], whole_names: bool) -> list[str]:
    cuts = {} if whole_names else cut_apart((entry.name for entry in entries), NAME_WIDTH)
    names = [printable(cuts.get(entry.name, entry.name)) for entry in entries]
    kinds = [f"{entry.dtype} {bracketed(entry.shape)}" if not entry.error else "unreadable" for entry in entries]
    name_width, kind_width = (min(COLUMN_WIDTH, max(map(len, column))) for column in (names, kinds))
    return [
        f"  {name:{name_width}}  {kind:{kind_width}}  {entry.error or _values(entry)}".rstrip()
        for name, kind, entry in zip(names, kinds, entries, strict=True)
    ]


def _values(entry: TensorSummary) -> str:
    counts = {"NaN": entry.nan, "inf": entry.posinf, "-inf": entry.neginf}
    facts = [f"{count:,} {word}" for word, count in counts.items() if count]
    if entry.min is None or entry.max is None or entry.mean is None:
        return ", ".join(facts)
    span = f"{number(entry.min)} to {number(entry.max)}, mean {number(entry.mean)}"
    if entry.min == entry.max:
        span = ("all " if entry.count > 1 and not facts else "") + number(entry.min)
    return ", ".join([("magnitude " if "complex" in entry.dtype else "") + span, *facts])
