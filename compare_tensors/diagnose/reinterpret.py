"""The cause `wrong-dtype`: the same bytes, read as another type or in another byte order."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.diagnose.case import Case, Step
from compare_tensors.diagnose.formats import BF16, FP16, FP32
from compare_tensors.diagnose.sample import ROLES, Role, all_whole, opposite, real
from compare_tensors.diagnose.views import Derived, Points, both, flat_part, gather_flat, read_flat, reshape
from compare_tensors.dtypes import ML_NAMES, kind_of, parse_dtype
from compare_tensors.tensor import Box, Tensor

_RUN = 64  # values in each of the runs on which a reading is tried
_INTEGERS = {name: np.iinfo(name) for name in ("uint8", "int8", "int16", "uint16", "int32", "uint32", "int64")}
_WIDTHS = {name: limits.bits // 8 for name, limits in _INTEGERS.items()}
_WIDTHS |= {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "float8_e4m3fn": 1, "float8_e5m2": 1}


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


def wrong_dtype(case: Case) -> Iterator[Step]:
    if case.is_complex:
        return
    near = int(np.ravel_multi_index(case.mismatches[0], case.shape)) if case.aligned and case.mismatches else 0
    runs = {role: real(gather_flat(case.tensor(role), _positions(case.tensor(role).size, near))) for role in ROLES}
    types = {role: _types(runs[role], case.tensor(role).dtype) for role in ROLES}
    found = []
    for role in ROLES:
        garbled, sound = case.tensor(role), case.tensor(opposite(role))
        floats = kind_of(garbled.dtype) == kind_of(sound.dtype) == "f"
        if floats and _wildness(runs[opposite(role)]) > _wildness(runs[role]) + 16:
            continue  # among garbage of every magnitude, a tolerance means nothing
        # The true type may be narrower than the other side's, as when bf16 bits are read as fp16.
        halves = (
            any(_WIDTHS.get(name) == 2 for name in types[role])
            or garbled.size * garbled.dtype.itemsize == 2 * sound.size
        )
        narrow = ["float16", "bfloat16"] if halves else []
        narrow += ["float8_e4m3fn", "float8_e5m2"] if garbled.dtype.itemsize == 1 and sound.dtype.kind == "f" else []
        for taken, true in itertools.product(types[role], dict.fromkeys([*types[opposite(role)], *narrow, "float64"])):
            widths = [_WIDTHS.get(name) or parse_dtype(name).itemsize for name in (taken, true)]
            count = garbled.size * widths[0] // widths[1]
            if count != sound.size and (garbled.size != sound.size or count * 4 < sound.size or count > 4 * sound.size):
                continue
            for swapped in (False, True)[taken == true : 1 + (widths[1] > 1 and widths[0] == widths[1])]:
                reading = _Reading(parse_dtype(taken), parse_dtype(true), swapped)
                if score := _agreement(reading, garbled, sound, min(count, sound.size), near):
                    found.append((score - 0.1 * swapped, role, reading, min(count, sound.size)))
    # A reinterpretation is its own inverse, so the candidate is blamed unless the reference looks far less like data.
    found.sort(key=lambda entry: (-round(entry[0], 1), -_wildness(runs[entry[1]]) - 8 * (entry[1] == "candidate")))
    for _, role, reading, count in found[:2]:
        yield _step(case, role, reading, count)


def _positions(count: int, near: int) -> np.ndarray:
    """A few runs of values: one around `near`, and the rest spread out."""
    run = min(_RUN, count)
    starts = np.append(np.arange(4) * (count - run) // 3, min(max(near - run // 2, 0), count - run))
    return np.unique(starts)[:, None] + np.arange(run)


def _types(values: np.ndarray, dtype: np.dtype) -> list[str]:
    """The types in which these values may have been before something converted them."""
    names = [dtype.name] if kind_of(dtype) != "b" else []
    lowest, highest = values.min(), values.max()
    if np.isfinite(values).all() and all_whole(values):
        names += [name for name, limits in _INTEGERS.items() if limits.min <= lowest and highest <= limits.max]
    if kind_of(dtype) == "f":
        names += [
            name
            for name, form in (("float32", FP32), ("float16", FP16), ("bfloat16", BF16))
            if form.holds(values).all()
        ]
    return list(dict.fromkeys(names))


def _agreement(reading: _Reading, garbled: Tensor, sound: Tensor, count: int, near: int) -> float:
    """The share of the telling values that come out nearly right; zero unless it is most of them."""
    count -= count % max(1, reading.taken.itemsize // reading.true.itemsize)
    if not count:
        return 0.0
    positions = _positions(count, near)
    wanted, got = real(gather_flat(sound, positions)), real(gather_flat(reading.tensor(garbled, count), positions))
    telling = (wanted != 0) | (got != 0)
    slack = 0.13 if reading.true.name in ML_NAMES else 0.01
    close = np.count_nonzero(telling & (np.abs(got - wanted) <= slack * np.abs(wanted)))
    total = np.count_nonzero(telling & np.isfinite(wanted))
    return close / total if total and close >= 0.9 * total else 0.0


def _wildness(values: np.ndarray) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.nan_to_num(np.abs(np.log2(sizes)), nan=128, posinf=128).mean()) if sizes.size else 0.0


def _step(case: Case, role: Role, reading: _Reading, count: int) -> Step:
    garbled, sound = case.tensor(role), case.tensor(opposite(role))
    taken, true = (f"{'ml_dtypes' if t.name in ML_NAMES else 'np'}.{t.name}" for t in (reading.taken, reading.true))
    code = f"{role}.ravel()" + f".astype({taken})" * (reading.taken != garbled.dtype)
    code += f".view({true})" * (reading.taken != reading.true) + ".byteswap()" * reading.swapped
    line = reading.tensor(garbled, count)
    if count == sound.size:
        cut = f"[:{count}]" * (garbled.size * reading.taken.itemsize > count * reading.true.itemsize)
        same = garbled.shape == sound.shape and not cut
        fix = f"{role} = " + (code.replace(".ravel()", "") if same else f"{code}{cut}.reshape({sound.shape})")
        pair = replace(case.pair, **{role: reshape(line, sound.shape)})
    else:  # as many values were read as there are, so only the first part of the bytes
        fix = f"{role}, {opposite(role)} = {code}, {opposite(role)}.ravel()[:{count}]"
        pair = replace(both(case.pair, lambda tensor: flat_part(tensor, 0, count)), **{role: line})
    if reading.taken == reading.true:
        summary = f"The {role}'s {reading.true.name} values are in the other byte order."
    else:
        order = ", in the other byte order" * reading.swapped
        summary = f"The {role} holds {reading.true.name} bytes that were read as {reading.taken.name}{order}."
    params = {"side": role, "dtype": reading.true.name, "read_as": reading.taken.name, "byteswapped": reading.swapped}
    return Step("wrong-dtype", summary, params, fix, case.with_pair(pair).rejudged(), bits=6)
