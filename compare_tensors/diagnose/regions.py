"""The causes `unwritten`, `border` and `slice`: the mismatches fill a region of that form, and a real rest passes."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from compare_tensors.blocks import boxes, map_boxes
from compare_tensors.diagnose.case import Case
from compare_tensors.diagnose.evidence import LEAST_BITS
from compare_tensors.diagnose.fits import dot, rms
from compare_tensors.diagnose.grid import choose_grid, other_axes
from compare_tensors.diagnose.sample import ROLES, Role, Sample, opposite, real
from compare_tensors.diagnose.shift import spelled
from compare_tensors.diagnose.views import (
    both,
    everywhere,
    flat_part,
    gather_flat,
    read_flat,
    replaced,
    window,
)
from compare_tensors.results import Finding
from compare_tensors.stats import within
from compare_tensors.stats.arithmetic import working_dtype
from compare_tensors.tensor import Box, Pair, Shape, Tensor, extent, whole
from compare_tensors.wording import bracketed, counted, listed, number, share

_LONGEST = 1 << 22  # axis along which mismatches are counted


def regions(case: Case) -> Iterator[Finding]:
    sample = case.sample
    if np.count_nonzero(sample.failing) > 0.995 * np.count_nonzero(sample.counted):
        return
    yield from _unwritten_tail(case)
    if _scattered(sample):
        return
    counts = _mismatches_by_index(case)
    if counts is None:
        return
    border, part = _border(case, counts), _slice(case, counts)
    tail = None if border and border.params["width"] <= 2 else _unwritten_along(case, counts)
    yield from filter(None, (tail, border, part))


def _scattered(sample: Sample) -> bool:
    """Mismatches in the core of the sample, at nearly every index: no region has that form, so no pass is needed."""
    failing = sample.failing
    touched = (failing.any(other_axes(failing.ndim, axis)).mean() for axis in range(failing.ndim))
    core = tuple(slice(n // 3, n - n // 3) if n > 3 else slice(None) for n in failing.shape)
    return all(share == 1 for share in touched) and bool(failing[core].any())


def _mismatches_by_index(case: Case) -> list[np.ndarray] | None:
    pair, tolerance, bounds = case.pair, case.tolerance, case.stats.bounds
    if bounds is None or case.stats.mismatched < 4 or max(case.shape) > _LONGEST:
        return None
    dtype = working_dtype(pair.reference.dtype, pair.candidate.dtype)

    def counts_in(box: Box) -> list[np.ndarray]:
        reference, candidate = pair.reference.read(box), pair.candidate.read(box)
        with np.errstate(all="ignore"):
            if tolerance.atol or tolerance.rtol:
                r, c = reference.astype(dtype, copy=False), candidate.astype(dtype, copy=False)
                error = np.abs(c - r)
                wrong = error > tolerance.atol + tolerance.rtol * np.abs(r)
            if not (tolerance.atol or tolerance.rtol) or not np.isfinite(error.max()):
                wrong = ~tolerance.allows(reference, candidate)
        left = (wrong if pair.mask is None else wrong & pair.mask.read(box)).view(np.uint8)
        counts = []
        for length in extent(box):
            left = left.reshape(length, -1)
            counts.append(left.sum(1, np.int32))
            left = left.sum(0, np.int32) if length > 1 else left[0]
        return counts

    totals = [np.zeros(length, np.int64) for length in case.shape]
    parts = [
        tuple(slice(part.start + first, part.stop + first) for part, (first, _) in zip(box, bounds, strict=True))
        for box in boxes([last - first + 1 for first, last in bounds], pair.reference.order, pair.candidate.order)
    ]
    for box, counts in zip(parts, map_boxes(counts_in, parts), strict=True):
        for total, part, count in zip(totals, box, counts, strict=True):
            total[part] += count
    return totals


def _draw(case: Case, pair: Pair) -> Sample:
    return Sample.draw(pair, choose_grid(pair.reference.shape), case.tolerance)


def _stands_out(sample: Sample, inside: np.ndarray, bits: float = 0.0) -> bool:
    """The rest must hold real data, and be right by a margin: noise also fails first where the values are largest."""
    if not sample.is_telling(bits, ~inside) or (sample.novel & ~inside).sum() < 4:
        return False
    if (sample.failing & inside & ~sample.usable).any():
        return True
    errors = [np.abs(sample.error[sample.usable & where]) for where in (inside, ~inside)]
    sizes = [np.abs(sample.reference[sample.usable & where]) for where in (inside, ~inside)]
    if not (errors[0].size and errors[1].size):
        return False
    there, elsewhere = map(rms, errors)
    return bool(there > 5 * elsewhere and there * sizes[1].mean() >= 5 * elsewhere * sizes[0].mean())


def _on_grid(sample: Sample, axis: int, flags: np.ndarray) -> np.ndarray:
    return flags[sample.grid[axis]].reshape(replaced((1,) * len(sample.grid), axis, -1))


def _rest_passes(region: float) -> str:
    return f"The other {share(1 - region, 1)} of the values pass."


def _constant(tensor: Tensor, value: float) -> bool:
    return everywhere(lambda values: _is(real(values), value), None, tensor)


def _is(values: np.ndarray, value: float) -> np.ndarray:
    return np.isnan(values) if math.isnan(value) else values == value


def _filler(value: float) -> str:
    return "zeros" if value == 0 else "NaN" if math.isnan(value) else f"the constant {number(value, 6)}"


def _unwritten_tail(case: Case) -> Iterator[Finding]:
    """Right up to some place in memory."""
    size = case.pair.reference.size
    for role in ROLES:
        tensor = case.tensor(role)
        last = real(gather_flat(tensor, np.arange(max(0, size - 3), size)))
        value = float(last[-1]) + 0.0
        if not _is(last, value).all() or not _is(case.sample.of(role)[case.sample.failing], value).all():
            continue
        start = size
        while start:
            first = max(0, start - (1 << 18))
            written = np.flatnonzero(~_is(real(read_flat(tensor, first, start)), value))
            start = first + int(written[-1]) + 1 if written.size else first
            if written.size:
                break
        if start < max(0.005 * size, min(32, size / 4)):
            continue
        head = both(case.pair, partial(flat_part, start=0, stop=start))
        tail = _draw(case, both(case.pair, partial(flat_part, start=start, stop=size)))
        lost = tail.of(opposite(role))[tail.failing]
        if lost.size < (3 if value == 0 else 4) or (value != 0 and np.unique(lost).size < 2):
            continue
        if _draw(case, head).is_telling() and within(head, case.tolerance):
            index = [int(i) for i in np.unravel_index(start, case.shape)]
            yield Finding(
                "unwritten",
                True,
                f"The {role} is right up to {bracketed(index)}, and holds {_filler(value)} from there on.",
                {"side": role, "start": start, "index": index, "value": value},
                f"The first {counted(start, 'value')} ({share(start, size)}) pass.",
            )


def _unwritten_along(case: Case, counts: list[np.ndarray]) -> Finding | None:
    """Right up to some index of one axis."""
    sample = case.sample
    for role, (axis, count) in itertools.product(ROLES, enumerate(counts)):
        start, value = int(np.flatnonzero(count)[0]), float(sample.of(role)[sample.failing][0])
        if not start or len(count) - start < 2 or count.sum() < 8:
            continue
        inside = np.broadcast_to(_on_grid(sample, axis, np.arange(len(count)) >= start), sample.shape)
        if not (_is(sample.of(role)[inside], value).all() and _stands_out(sample, inside)):
            continue
        if _constant(window(case.tensor(role), replaced(whole(case.shape), axis, slice(start, len(count)))), value):
            return Finding(
                "unwritten",
                True,
                f"The {role} is right up to index {start} of axis {axis}, and holds {_filler(value)} from there on.",
                {"side": role, "axis": axis, "start": start, "value": value},
                _rest_passes(1 - start / len(count)),
            )
    return None


def _spatial(shape: Shape) -> Shape:
    """The axes that look like height and width, whether the channels come first or last."""
    rank = len(shape)
    if rank <= 2:
        return tuple(range(rank)) if max(shape) <= 2 * min(shape) and min(shape) >= 12 else (rank - 1,)
    count = 3 if rank == 5 else 2
    first, last = tuple(range(rank - count, rank)), tuple(range(rank - count - 1, rank - 1))

    def unevenness(axes: Shape) -> float:
        lengths = [shape[axis] for axis in axes]
        return max(lengths) / min(lengths)

    return last if unevenness(last) * (1.3 if unevenness(last) > 1 else 1) < unevenness(first) else first


def _edges(count: np.ndarray) -> tuple[int, int]:
    """How far from each end an axis has clearly more mismatches than in its middle."""
    reach = len(count) // 3
    if len(count) < 4:
        return 0, 0
    middle = count[reach : len(count) - reach]
    raised = count > middle.max() + 0.25 * (count.max() - middle.max())
    if count.max() < 1.3 * middle.max():
        return 0, 0
    raised = count > 0 if not middle.any() else raised
    ends = (raised[:reach], raised[::-1][:reach])
    before, after = (int(np.flatnonzero(end).max(initial=-1)) + 1 if end[0] else 0 for end in ends)
    return before, after


def _border(case: Case, counts: list[np.ndarray]) -> Finding | None:
    shape, rank = case.shape, len(case.shape)
    choices = [_spatial(shape), *(tuple(range(a, a + n)) for n in (2, 3) for a in (rank - n, rank - n - 1) if a >= 0)]
    for axes, extra in itertools.product(dict.fromkeys(choices), (0, 1, 3)):
        widths = {axis: edges for axis in axes if any(edges := _edges(counts[axis]))}
        if not widths or (
            axes != choices[0] and len(widths) == 1 and not (all(*widths.values()) and shape[min(widths)] >= 16)
        ):
            continue
        if (axes != choices[0] and 0 in widths and rank > 3) or (extra and len(widths) == 1):
            continue
        widths = {axis: (a and a + extra, b and b + extra) for axis, (a, b) in widths.items()}
        core = tuple(slice(widths.get(a, (0, 0))[0], n - widths.get(a, (0, 0))[1]) for a, n in enumerate(shape))
        rest = math.prod(max(0, n) for n in extent(core)) / math.prod(shape)
        if rest < 0.2 or not _fills(counts, tuple(widths), 1 - rest, 4 * len(widths), axes):
            continue
        corners = (0,) * rank, tuple(n - 1 for n in shape)
        sample = case.sample if case.sample.shape == shape else case.draw((*corners, *case.mismatches))
        inside = np.zeros(sample.shape, bool)
        for axis in widths:
            index = np.arange(shape[axis])
            inside |= _on_grid(sample, axis, (index < core[axis].start) | (index >= core[axis].stop))
        if (sample.failing & ~inside).any() or not _stands_out(sample, inside):
            continue
        if within(both(case.pair, partial(window, box=core)), case.tolerance):
            ends = (
                " and ".join(f"{word} {n}" for word, n in zip(("first", "last"), edges, strict=True) if n)
                + f" of axis {axis}"
                for axis, edges in widths.items()
            )
            return Finding(
                "border",
                True,
                f"Only the edges are wrong: the {', and the '.join(ends)}.",
                {
                    "axes": list(widths),
                    "widths": [list(edges) for edges in widths.values()],
                    "width": max(map(max, widths.values())),
                },
                f"The other {share(rest, 1)} of the values, {spelled(core, shape)}, pass.",
            )
    return None


def _fills(counts: list[np.ndarray], axes: Shape, region: float, bits: float, spanned: Shape) -> bool:
    """Too many mismatches to lie in that share of the tensor by chance, and spread over the axes that it spans."""
    total, size = int(counts[0].sum()), math.prod(map(len, counts))
    if total * math.log2(1 / region) < LEAST_BITS + bits or total < 0.02 * region * size:
        return False
    return all(np.count_nonzero(counts[axis]) >= len(counts[axis]) / 2 for axis in spanned if axis not in axes)


def _slice(case: Case, counts: list[np.ndarray]) -> Finding | None:
    shape, sample = case.shape, case.sample
    wrong = {
        axis: found
        for axis, count in enumerate(counts)
        if 2 * len(found := np.flatnonzero(count)) <= len(count) + 1 and len(found) < len(count)
    }
    long = [axis for axis, length in enumerate(shape) if length > 1]
    if len(wrong) > 1 and len(shape) > 3:
        wrong = {axis: found for axis, found in wrong.items() if axis not in _spatial(shape)}
    if not wrong or len(wrong) > 2 or len(wrong) == len(long):
        return None
    region = math.prod(len(found) / shape[axis] for axis, found in wrong.items())
    bits = sum(len(found) * math.log2(shape[axis]) for axis, found in wrong.items())
    if not _fills(counts, tuple(wrong), region, bits, tuple(long)):
        return None
    inside = np.ones(sample.shape, bool)
    for axis in wrong:
        inside &= _on_grid(sample, axis, counts[axis] > 0)
    seen = sum(int(np.isin(sample.grid[a], found).sum()) * math.log2(shape[a]) for a, found in wrong.items())
    if not all(_few_and_full(counts[axis], found) for axis, found in wrong.items()) or not _stands_out(
        sample, inside, seen
    ):
        return None
    places = (
        f"{'index' if len(found) == 1 else 'indices'} {listed(list(map(str, found.tolist()[:4096])), 8)} of axis {axis}"
        for axis, found in wrong.items()
    )
    params, *more = ({"axis": axis, "indices": found[:4096].tolist()} for axis, found in wrong.items())
    summary = f"The values are wrong only at {' and '.join(places)}{_what_is_there(sample, inside)}."
    return Finding("slice", True, summary, params | ({"within": more[0]} if more else {}), _rest_passes(region))


def _few_and_full(count: np.ndarray, found: np.ndarray) -> bool:
    """Scattered errors also leave most indices untouched, but they do not fill those that they touch."""
    few = len(found) <= max(16, len(count) // 4) or len(np.unique(np.diff(found))) == 1
    return few and bool(count[found].min() >= max(4, 0.02 * count.max()))


def _what_is_there(sample: Sample, inside: np.ndarray) -> str:
    role: Role
    for role in ROLES:
        values = sample.of(role)[inside & sample.counted]
        if _is(values, float(values[0])).all():
            return f", where the {role} holds {_filler(float(values[0]))}"
    x, y = sample.reference[inside & sample.usable], sample.candidate[inside & sample.usable]
    if np.count_nonzero(x) >= 8:
        scale, offset = float(dot(x, y) / dot(x, x)), float((y - x).mean())
        for fitted, words in ((scale * x, f"times {number(scale, 4)}"), (x + offset, f"offset by {number(offset, 4)}")):
            if np.square(fitted - y).sum() < 1e-6 * np.square(x - y).sum():
                return f", where the candidate is the reference {words}"
    return ""
