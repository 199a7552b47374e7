"""The statistics of one box of a pair. Only a box that fails pays for the detail."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from compare_tensors.core.dtypes import difference, exceeds_float64, float_limits, wide
from compare_tensors.core.stats.arithmetic import (
    BOOL,
    BYTE,
    Scratch,
    cosine,
    fold_rows,
    mean,
    rms,
    widened,
    working_dtype,
    zeroed,
)
from compare_tensors.core.stats.records import WORST, NonFinite, Stats, ValuePair, severest_first
from compare_tensors.core.tensor import ArrayTensor, Box, Pair, Shape, Tensor, extent
from compare_tensors.core.tolerance import Tolerance

MOST_TIES = 4096
SPARSE = 64  # where one value in this many exceeds atol, looking at those alone beats another pass
SURELY_LESS = 1 - 1e-6


class Leaders:
    """The largest errors that a pair's boxes have met. A box with only smaller ones need not locate its own."""

    largest = 0.0
    last_worst = 0.0


class Errors(NamedTuple):
    """One box, flat in `order`, with zeros where a value is not finite or does not count. The arrays are lent."""

    box: Box
    order: Shape
    reference: np.ndarray
    error: np.ndarray  # absolute
    scratch: Scratch


class Block:
    """Both sides of a box, flat, in the order in which the reference is stored."""

    def __init__(self, pair: Pair, box: Box, order: Shape, scratch: Scratch, leaders: Leaders) -> None:
        self.pair, self.box, self.order, self.scratch, self.leaders = pair, box, order, scratch, leaders
        self.lengths = tuple([box[axis].stop - box[axis].start for axis in order])
        self.size = math.prod(self.lengths)
        self.stored_r, self.stored_c = self._flat(pair.reference, "r"), self._flat(pair.candidate, "c")
        self.counted = None if pair.mask is None else self._flat(pair.mask, "mask")
        self.facts: dict[str, Any] = {}
        self.strays: np.ndarray | None = None  # where a non-finite value is not matched

    def _flat(self, tensor: Tensor, name: str) -> np.ndarray:
        in_memory = isinstance(tensor, ArrayTensor)
        buffer = None if in_memory else self.scratch.get(f"read {name}", self.size * tensor.dtype.itemsize, BYTE)
        values = tensor.read(self.box, buffer).transpose(self.order)
        if values.flags.c_contiguous:
            return values.reshape(-1)
        flat = self.scratch.get(f"flat {name}", self.size, values.dtype)
        np.copyto(flat.reshape(self.lengths), values)
        return flat

    def _buffer(self, name: str, dtype: np.dtype) -> np.ndarray:
        return self.scratch.get(name, self.size, dtype)

    def measure(self, tolerance: Tolerance, look: Callable[[Errors], None] | None = None) -> Stats:
        count = self.size if self.counted is None else int(np.count_nonzero(self.counted))
        if self.counted is None and look is None and self._same_bytes():
            size = rms(widened(self.stored_r, working_dtype(self.stored_r.dtype), self.scratch, "wide r"), count)
            if size < math.inf:
                corner = tuple(part.start for part in self.box)
                errors: Any = {"max_abs": 0.0, "mean_abs": 0.0, "rmse": 0.0, "cosine": 1.0 if size else None}
                return Stats(count, count, max_abs_index=corner, reference_rms=size, candidate_rms=size, **errors)
        r, c, error, largest, keep = self._compared()
        finite = count if keep is self.counted else int(np.count_nonzero(keep))
        if finite:
            self._summarise(r, c, error, largest, keep, finite)
        if look is not None:
            look(Errors(self.box, self.order, r, error, self.scratch))
        self._describe_mismatches(self._outside(r, error, largest, tolerance), error, largest)
        return Stats(count, finite, **self.facts)

    def passes(self, tolerance: Tolerance) -> bool:
        if self._same_bytes():
            return True
        r, _, error, largest, _ = self._compared()
        return self.strays is None and self._outside(r, error, largest, tolerance) is None

    def _compared(self, dtype: np.dtype | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, Any]:
        """Both sides, their error, its largest, and the places that count (None for all); the rest hold zeros."""
        dtype = dtype or working_dtype(self.stored_r.dtype, self.stored_c.dtype)
        r = widened(self.stored_r, dtype, self.scratch, "wide r")
        c = widened(self.stored_c, dtype, self.scratch, "wide c")
        keep = self.counted
        if keep is not None:
            r, c = self._only(r, c, keep)
        error = self._error(r, c, keep)
        largest = float(error[error.argmax()])
        if not largest < math.inf:
            keep = self._set_aside_nonfinite(r, c)
            r, c = self._only(r, c, keep)
            error = self._error(r, c, keep)
            largest = float(error[error.argmax()])
            if largest == math.inf and dtype == np.float32:
                return self._compared(np.dtype(np.float64))
        return r, c, error, largest, keep

    def _same_bytes(self) -> bool:
        r, c = self.stored_r, self.stored_c
        if r.dtype != c.dtype or r[:64].tobytes() != c[:64].tobytes():
            return False
        word = np.uint64 if r.nbytes % 8 == 0 else np.uint8
        r, c = r.view(word), c.view(word)
        return bool(np.equal(r, c, out=self.scratch.get("flags", r.size, BOOL)).all())

    def _only(self, r: np.ndarray, c: np.ndarray, keep: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return zeroed(r, keep, self._buffer("wide r", r.dtype)), zeroed(c, keep, self._buffer("wide c", c.dtype))

    def _error(self, r: np.ndarray, c: np.ndarray, keep: np.ndarray | None) -> np.ndarray:
        if exceeds_float64(self.stored_r) or exceeds_float64(self.stored_c):
            error = np.abs(difference(self.stored_r, self.stored_c))
            return error if keep is None else zeroed(error, keep, error)
        error = np.subtract(c, r, out=self._buffer("error", r.dtype))
        return np.abs(error) if r.dtype.kind == "c" else np.abs(error, out=error)

    def _set_aside_nonfinite(self, r: np.ndarray, c: np.ndarray) -> np.ndarray:
        """Count and judge the non-finite values; return where both sides are finite."""
        r_finite, c_finite = np.isfinite(r), np.isfinite(c)
        keep = r_finite & c_finite
        agreed = keep | self.pair.agree_nonfinite(r, c)
        self.strays = None if agreed.all() else ~agreed
        self.facts["reference_nonfinite"] = _census(r, r_finite)
        alike = self.strays is None and not (self.pair.reference.origin.nulls or self.pair.candidate.origin.nulls)
        self.facts["candidate_nonfinite"] = self.facts["reference_nonfinite"] if alike else _census(c, c_finite)
        return keep if self.counted is None else keep & self.counted

    def _summarise(
        self, r: np.ndarray, c: np.ndarray, error: np.ndarray, largest: float, keep: np.ndarray | None, finite: int
    ) -> None:
        r_rms, c_rms, rmse = rms(r, finite), rms(c, finite), rms(error, finite)
        self.facts.update(
            max_abs=largest,
            mean_abs=mean(error, finite),
            rmse=rmse,
            reference_rms=r_rms,
            candidate_rms=c_rms,
            cosine=cosine(r, c, r_rms, c_rms, rmse, finite),
        )
        if largest < self.leaders.largest * SURELY_LESS:
            return
        self.leaders.largest = max(self.leaders.largest, largest)
        ties = np.equal(error, largest, out=self._buffer("flags", BOOL))
        if keep is not None:
            ties &= keep
        if largest and 1 < np.count_nonzero(ties) <= MOST_TIES:
            places = np.flatnonzero(ties)  # float32 may have rounded different errors alike
            exact = np.abs(difference(self.stored_r[places], self.stored_c[places]))
            ties[places] = exact == exact.max()
        top = self._element(self._first(ties))
        self.facts.update(max_abs=top.error, max_abs_index=top.index)

    def _outside(self, r: np.ndarray, error: np.ndarray, largest: float, tolerance: Tolerance) -> np.ndarray | None:
        """Where finite values break the rule. Those within rounding of the limit are judged again in float64."""
        atol, rtol, limits = tolerance.atol, tolerance.rtol, float_limits(error.dtype)
        doubt = 4 * limits.epsilon  # as a share of each term: values near zero may be as sure as large ones
        margin = doubt * atol + (limits.smallest if atol or rtol else 0)
        if not largest or largest <= atol - margin:
            return None
        if rtol and self.size > SPARSE**2 and largest < SPARSE * atol:
            over = np.greater(error, atol - margin, out=self._buffer("flags", BOOL))
            if np.count_nonzero(over) * SPARSE < self.size:
                places = np.flatnonzero(over)
                if (error[places] - rtol * (1 - doubt) * np.abs(r[places]) <= atol - margin).all():
                    return None
        excess, largest_excess = error, largest
        if rtol:
            excess = np.abs(r, out=self._buffer("excess", error.dtype))
            excess *= rtol * (1 - doubt)
            np.subtract(error, excess, out=excess)
            largest_excess = float(excess[excess.argmax()])
            if largest_excess <= atol - margin:
                return None
        surely: Any = atol + margin + (2 * doubt * largest if rtol else 0)
        if rtol and surely > 1.1 * atol:  # one bound for the whole box would leave too many small values in doubt
            surely = np.multiply(error, 2 * doubt, out=self._buffer("surely", error.dtype))
            surely += atol + margin
        outside = np.greater(excess, surely, out=self._buffer("outside", BOOL))
        if margin:
            unsure = np.less_equal(excess, atol - margin, out=self._buffer("flags", BOOL))
            np.equal(unsure, outside, out=unsure)  # neither surely within nor surely outside
            if unsure.any():
                places = np.flatnonzero(unsure if atol > margin else unsure & (error > 0))
                outside[places] = ~tolerance.allows(self.stored_r[places], self.stored_c[places])
        if not outside.any():
            return None
        self.facts["passing_atol"] = largest_excess * (1 + doubt) + (limits.smallest if rtol else 0)
        return outside

    def _describe_mismatches(self, outside: np.ndarray | None, error: np.ndarray, largest: float) -> None:
        places: list[int] = []
        if self.strays is not None:
            self.facts["mismatched_nonfinite"] = int(np.count_nonzero(self.strays))
            places += np.flatnonzero(self.strays)[:WORST].tolist()
        if outside is not None and largest >= self.leaders.last_worst * SURELY_LESS:
            ranked = zeroed(error, outside, error)
            while len(places) < WORST and ranked[place := int(ranked.argmax())]:
                places.append(place)
                least, ranked[place] = float(ranked[place]), 0
                if len(places) == WORST:
                    self.leaders.last_worst = max(self.leaders.last_worst, least)
        wrong = self.strays if outside is None else outside if self.strays is None else outside | self.strays
        if wrong is not None:
            self.facts.update(
                mismatched=int(np.count_nonzero(wrong)),
                worst=tuple(sorted(map(self._element, places), key=severest_first)),
                bounds=self._bounds(wrong),
            )

    def _first(self, flags: np.ndarray) -> int:
        """The flag that comes first in row-major order, so that ties do not depend on how a tensor is stored."""
        if self.order == tuple(range(len(self.order))) or np.count_nonzero(flags) == 1:
            return int(flags.argmax())
        index = np.unravel_index(
            flags.reshape(self.lengths).transpose(np.argsort(self.order)).argmax(), extent(self.box)
        )
        return int(np.ravel_multi_index([index[axis] for axis in self.order], self.lengths))

    def _element(self, place: int) -> ValuePair:
        r, c = _number(self.stored_r[place : place + 1]), _number(self.stored_c[place : place + 1])
        if type(r) is type(c) and self.stored_r.itemsize <= 8 >= self.stored_c.itemsize:
            error = math.hypot((c - r).real, (c - r).imag)
        else:
            error = float(np.abs(difference(self.stored_r[place : place + 1], self.stored_c[place : place + 1]))[0])
        index = [0] * len(self.order)
        for axis, length in zip(reversed(self.order), reversed(self.lengths), strict=True):
            place, offset = divmod(place, length)
            index[axis] = self.box[axis].start + offset
        return ValuePair(tuple(index), r, c, math.inf if math.isnan(error) else error)

    def _bounds(self, wrong: np.ndarray) -> tuple[tuple[int, int], ...]:
        bounds = [(0, 0)] * len(self.order)
        for axis, length in zip(self.order, self.lengths, strict=True):
            inner, flags, start = wrong.size // length, wrong.tobytes(), self.box[axis].start
            bounds[axis] = start + flags.find(1) // inner, start + flags.rfind(1) // inner
            wrong = fold_rows(np.logical_or, wrong.reshape(length, inner))
        return tuple(bounds)


def _number(one: np.ndarray) -> Any:
    value = one.item()
    return value if type(value) in (float, int, bool, complex) else wide(one).item()  # a long double stays numpy's


def _census(values: np.ndarray, finite: np.ndarray) -> NonFinite:
    nan = np.isnan(values)
    nans = int(np.count_nonzero(nan))
    infinite = values.size - int(np.count_nonzero(finite)) - nans
    negative = int(np.count_nonzero((values.real == -np.inf) & ~nan)) if infinite else 0
    return NonFinite(nans, infinite - negative, negative)
