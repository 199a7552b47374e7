"""The cause `wrong-dtype`: the same bytes, read as another type or in another byte order."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from compare_tensors.causes.fits import all_whole
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Proposal
from compare_tensors.causes.tensors.sample import ROLES, real
from compare_tensors.causes.tensors.views import both, flat_part, reshape
from compare_tensors.core.dtypes import ML_NAMES, kind_of, parse_dtype
from compare_tensors.core.gather import Derived, Points, gather_flat, read_flat
from compare_tensors.core.tensor import Box, Tensor
from compare_tensors.noise.formats import BF16, FP16, FP32, holding
from compare_tensors.results.tensor_findings import Role, WrongDtype, opposite

_RUN = 64  # values in each of the runs on which a reading is tried
_INTEGERS = {name: np.iinfo(name) for name in ("uint8", "int8", "int16", "uint16", "int32", "uint32", "int64")}
_FLOATS = {FP32: "float32", FP16: "float16", BF16: "bfloat16"}


@dataclass(frozen=True)
class _Reading:
    """Values that were read as `taken` are really bytes of the type `true`."""

    taken: np.dtype
    true: np.dtype
    swapped: bool

    def undo(self, values: np.ndarray) -> np.ndarray:
        data = np.ascontiguousarray(values.astype(self.taken, copy=False)).view(self.true)
        return data.byteswap() if self.swapped else data

    def tensor(self, source: Tensor, count: int) -> Tensor:
        """The first `count` true values, as a line."""
        unit = max(self.taken.itemsize, self.true.itemsize)
        taken, true = unit // self.taken.itemsize, unit // self.true.itemsize

        def read(box: Box) -> np.ndarray:
            first, stop = box[0].start // true, -(-box[0].stop // true)
            values = self.undo(read_flat(source, first * taken, stop * taken))
            return values[box[0].start - first * true : box[0].stop - first * true]

        def at(points: Points) -> np.ndarray:
            units, within = np.divmod(points[0].ravel(), true)
            values = self.undo(gather_flat(source, units[:, None] * taken + np.arange(taken)))
            return values[np.arange(units.size), within].reshape(points[0].shape)

        return Derived(source, (count,), read, at, self.true, order=(0,))


def wrong_dtype(case: Case) -> Iterator[Proposal]:
    # Of all misreadings, only that of an integer's sign leaves most values right or nearly so.
    if case.is_complex or (case.is_in_place and not all_whole(case.sample.reference)):
        return
    near = int(np.ravel_multi_index(case.mismatches[0], case.shape)) if case.aligned and case.mismatches else 0
    runs = {
        role: real(gather_flat(case.tensor(role), _positions(case.tensor(role).size, near))).ravel() for role in ROLES
    }
    types = {role: _types(runs[role], case.tensor(role).dtype) for role in ROLES}
    found = []
    for role in ROLES:
        garbled, sound = case.tensor(role), case.tensor(opposite(role))
        sizes, dtypes = (garbled.size, sound.size), (garbled.dtype, sound.dtype)
        for reading, count in _readings(sizes, dtypes, types[role], types[opposite(role)]):
            if score := _agreement(reading, garbled, sound, count, near):
                found.append((score - 0.1 * reading.swapped, role, reading, count))
    if not found:
        return
    wild = {role: _wildness(values) for role, values in runs.items()}
    if all(kind_of(case.tensor(role).dtype) == "f" for role in ROLES):
        # Among garbage of every magnitude, a tolerance means nothing.
        found = [entry for entry in found if wild[opposite(entry[1])] <= wild[entry[1]] + 16]
    # A reinterpretation is its own inverse, so the candidate is blamed unless the reference looks far less like data.
    found.sort(key=lambda entry: (-round(entry[0], 1), -wild[entry[1]] - 8 * (entry[1] == "candidate")))
    for _, role, reading, count in found[:2]:
        yield _step(case, role, reading, count)


@lru_cache(maxsize=64)
def _readings(
    sizes: tuple[int, int], dtypes: tuple[np.dtype, np.dtype], takens: tuple[str, ...], trues: tuple[str, ...]
) -> list[tuple[_Reading, int]]:
    """Those that give about as many values as there should be, each with that count. The garbled side comes first."""
    (garbled, sound), width = sizes, dtypes[0].itemsize
    # The true type may be narrower than the other side's, as when bf16 bits are read as fp16.
    if any(_width(name) == 2 for name in takens) or garbled * width == 2 * sound:
        trues += ("float16", "bfloat16")
    if width == 1 and dtypes[1].kind == "f":
        trues += ("float8_e4m3fn", "float8_e5m2")
    readings = []
    for taken, true in itertools.product(takens, dict.fromkeys([*trues, "float64"])):
        count = garbled * _width(taken) // _width(true)
        if count == sound or (garbled == sound and sound <= 4 * count <= 16 * sound):
            is_possible = {False: taken != true, True: _width(taken) == _width(true) > 1}
            for swapped in filter(is_possible.get, is_possible):
                readings.append((_Reading(parse_dtype(taken), parse_dtype(true), swapped), min(count, sound)))
    return readings


def _width(name: str) -> int:
    return parse_dtype(name).itemsize


def _positions(count: int, near: int) -> np.ndarray:
    """A few runs of values: the first, one around `near`, and the rest spread out."""
    run = min(_RUN, count)
    starts = {part * (count - run) // 3 for part in range(4)} | {min(max(near - run // 2, 0), count - run)}
    return np.array(sorted(starts))[:, None] + np.arange(run)


def _types(values: np.ndarray, dtype: np.dtype) -> tuple[str, ...]:
    """The types in which these values may have been before something converted them."""
    names = [dtype.name] if kind_of(dtype) != "b" else []
    if all_whole(values):
        lowest, highest = values.min(), values.max()
        names += [name for name, limits in _INTEGERS.items() if limits.min <= lowest and highest <= limits.max]
    if kind_of(dtype) == "f":
        names += [_FLOATS[form] for form in holding(values) if form in _FLOATS][::-1]
    return tuple(dict.fromkeys(names))


def _agreement(reading: _Reading, garbled: Tensor, sound: Tensor, count: int, near: int) -> float:
    """The share of the telling values that come out nearly right; zero unless it is most of them."""
    count -= count % max(1, reading.taken.itemsize // reading.true.itemsize)
    if not count:
        return 0.0
    positions = _positions(count, near)
    got, wanted = (real(gather_flat(side, positions)) for side in (reading.tensor(garbled, count), sound))
    telling = (wanted != 0) | (got != 0)
    slack = 0.13 if reading.true.type.__name__ in ML_NAMES else 0.01
    close = int(np.count_nonzero(telling & (np.abs(got - wanted) <= slack * np.abs(wanted))))
    total = int(np.count_nonzero(telling & np.isfinite(wanted)))
    return close / total if total and close >= 0.9 * total else 0.0


def _wildness(values: np.ndarray) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.nan_to_num(np.abs(np.log2(sizes)), nan=128, posinf=128).mean()) if sizes.size else 0.0


def _step(case: Case, role: Role, reading: _Reading, count: int) -> Proposal:
    garbled, sound = case.tensor(role), case.tensor(opposite(role))
    line = reading.tensor(garbled, count)
    if count == sound.size:
        pair = replace(case.pair, **{role: reshape(line, sound.shape)})
    else:  # as many values were read as there are, so only the first part of the bytes
        pair = replace(both(case.pair, lambda tensor: flat_part(tensor, 0, count)), **{role: line})
    finding = WrongDtype(
        role,
        reading.true.name,
        reading.taken.name,
        reading.swapped,
        was_converted=reading.taken != garbled.dtype,
        count=count,
        has_surplus=garbled.size * reading.taken.itemsize > count * reading.true.itemsize,
        shape=sound.shape,
        given=garbled.shape,
    )
    return Proposal(finding, case.with_pair(pair).rejudged(), bits=6)
