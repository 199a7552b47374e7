"""In words: the right values in other places, and the places where values are wrong."""

import math
from fractions import Fraction

import numpy as np

from compare_tensors.core.dtypes import ML_NAMES
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import bracketed, counted, listed, number, share
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.report.findings.tensors import LISTED, shown, subscript
from compare_tensors.results import tensor_findings as found
from compare_tensors.results.findings import Worded
from compare_tensors.results.tensor_findings import opposite

_IN_A_SENTENCE, _IN_CODE = 8, 32  # the most indices that are spelled out
_WIDEST_WINDOW = 13  # of a pooling, whose divisor a ratio at the border may be
_ROLES: tuple[found.Role, found.Role] = ("reference", "candidate")
_LAYOUTS: dict[Shape, str] = {
    (0, 2, 3, 1): "NHWC for NCHW",
    (0, 3, 1, 2): "NCHW for NHWC",
    (0, 2, 3, 4, 1): "NDHWC for NCDHW",
    (0, 4, 1, 2, 3): "NCDHW for NDHWC",
    (1, 2, 0): "HWC for CHW",
    (2, 0, 1): "CHW for HWC",
    (2, 3, 1, 0): "HWIO for OIHW",
    (3, 2, 0, 1): "OIHW for HWIO",
    (1, 0): "transposed, or in Fortran order",
}


def _inverse(order: Shape) -> Shape:
    return tuple(np.argsort(order).tolist())


def _order(axes: Shape) -> str:
    name = _LAYOUTS.get(axes) or ("Fortran order" if axes == tuple(range(len(axes)))[::-1] else "")
    return f"axes in the order {bracketed(axes)}" + (f" ({name})" if name else "")


def _batch(given: Shape, shape: Shape) -> str:
    return "has a batch axis" if len(given) > len(shape) else "has no batch axis"


@worded.register
def _reshaped(it: found.Reshaped) -> Worded:
    summary = f"The values are in the same order, with the shape {bracketed(it.given)} for {bracketed(it.shape)}."
    summary = f"The candidate {_batch(it.given, it.shape)}." if it.is_batch_axis else summary
    return shown(it, summary, f"candidate = candidate.reshape({it.shape})", shape=it.shape)


@worded.register
def _candidate_transposed(it: found.CandidateTransposed) -> Worded:
    summary, back = f"The candidate has the reference's {_order(it.axes)}", _inverse(it.axes)
    fix = f"candidate = candidate.transpose({back})  # or --transpose {','.join(map(str, it.flag))}"
    if it.stored != it.given:
        summary += f", although its shape says {bracketed(it.given)}"
        fix = f"candidate = candidate.reshape({it.stored}).transpose({back})"
    return shown(it, summary + ".", fix, axes=it.axes, transpose=back, stored_shape=it.stored)


@worded.register
def _reference_transposed(it: found.ReferenceTransposed) -> Worded:
    summary = f"The reference has the candidate's {_order(it.axes)}, although its shape says {bracketed(it.given)}."
    if it.undone_on == "candidate":
        fix = f"candidate = candidate.transpose({it.axes}).reshape({it.given})"
        return shown(it, summary, fix, transpose=it.axes, reshape=it.given)
    fix = f"reference = reference.reshape({it.stored}).transpose({_inverse(it.axes)})"
    return shown(it, summary, fix, side="reference", transpose=_inverse(it.axes), stored_shape=it.stored)


@worded.register
def _channels_moved(it: found.ChannelsTransposed) -> Worded:
    summary = f"The candidate has its channels {'last' if it.are_last else 'first'}"
    fix = f"candidate = candidate.transpose({it.order})"
    if len(it.order) != len(it.shape):
        summary, fix = f"{summary}, and {_batch(it.order, it.shape)}", f"{fix}.reshape({it.shape})"
    return shown(it, summary + ".", fix, transpose=it.order, reshape=it.shape)


@worded.register
def _flipped(it: found.Flipped) -> Worded:
    axis, *more = it.axes
    summary = f"Channels on axis {axis} are reversed (BGR)." if it.length == len("BGR") else f"Axis {axis} is reversed."
    summary = f"Axes {' and '.join(map(str, it.axes))} are reversed." if more else summary
    summary = f"{summary[:-1]}, which with that order of axes is a quarter turn {it.turn}." if it.turn else summary
    fix = f"{it.undone_on} = np.flip({it.undone_on}, axis={it.axes if more else axis})"
    return shown(it, summary, fix, axis=axis, kind="reversed", axes=it.axes)


@worded.register
def _interleaved(it: found.Interleaved) -> Worded:
    rows = it.length // it.groups
    first = np.arange(it.length).reshape(it.groups, rows).T.ravel()[:4]
    summary = f"Axis {it.axis} is interleaved, in the order {', '.join(map(str, first))}"
    summary += ", ..." if it.length > len(first) else ""
    summary += " (the two layouts of rotary embeddings)." if 2 in (it.groups, rows) else ""
    indices = f"np.arange({it.length}).reshape({rows}, {it.groups}).T.ravel()"
    fix = f"candidate = np.take(candidate, {indices}, axis={it.axis})"
    return shown(it, summary, fix, axis=it.axis, kind="interleaved", groups=it.groups)


@worded.register
def _permuted(it: found.Permuted) -> Worded:
    order, length = it.order, len(it.order)
    moved = [place for place, source in enumerate(order) if place != source]
    fix = f"candidate = np.take(candidate, order, axis={it.axis})  # order is in params" if length <= LISTED else ""
    fix = f"candidate = np.take(candidate, {list(order)}, axis={it.axis})" if length <= _IN_CODE else fix
    if (np.diff(order) % length == 1).all():
        how = "has its halves swapped" if 2 * order[0] == length else f"is rotated by {order[0]}"
        fix = f"candidate = np.roll(candidate, {-order[0]}, axis={it.axis})"
    elif order in ((2, 1, 0), (2, 1, 0, 3)):
        how = "has red and blue swapped (BGR)"
    elif len(moved) == 2:
        how = f"has entries {moved[0]} and {moved[1]} swapped"
    elif length <= _IN_A_SENTENCE:
        how = f"is in the order {bracketed(_inverse(order))}"
    else:
        how = f"is in another order: {len(moved):,} of its {counted(length, 'entry', 'entries')} have moved"
    params = {"order": order} if length <= LISTED else {}
    return shown(it, f"Axis {it.axis} {how}.", fix, "", axis=it.axis, kind="permuted", moved=len(moved), **params)


@worded.register
def _sorted(it: found.SortedAlong) -> Worded:
    call = f"np.sort({opposite(it.side)}, axis={it.axis})"
    fix = f"{opposite(it.side)} = " + (f"np.flip({call}, axis={it.axis})" if it.descending else call)
    summary = f"The {it.side} is sorted along axis {it.axis}{', largest first' if it.descending else ''}."
    return shown(it, summary, fix, axis=it.axis, kind="sorted", side=it.side, descending=it.descending)


@worded.register
def _same_values(it: found.SameValues) -> Worded:
    summary = "The two sides hold the same values, in an order that follows no pattern known here."
    return shown(it, summary, evidence="Sorting both removes all of the error.")


@worded.register
def _shifted(it: found.Shifted) -> Worded:
    moves = {axis: offset for axis, offset in enumerate(it.offsets) if offset}
    moved = "moved by " + " and ".join(f"{offset:+d} along axis {axis}" for axis, offset in moves.items())
    if it.overlap is None:
        fix = f"candidate = np.roll(candidate, {tuple(-offset for offset in moves.values())}, axis={tuple(moves)})"
        return shown(it, f"The candidate is {moved}, and wraps around.", fix, offsets=it.offsets, wraps=True)
    ours, theirs = (f"{'.ravel()' if it.is_flat else ''}{subscript(margins)}" for margins in it.overlap)
    fix = f"reference, candidate = reference{ours}, candidate{theirs}"
    if it.is_flat:
        when = f"{counted(abs(moves[0]), 'place')} {'late' if moves[0] > 0 else 'early'}"
        return shown(it, f"The candidate's values come {when} in memory.", fix, flat_offset=moves[0], wraps=False)
    summary = f"The candidate is {'cropped or padded, and so ' if it.is_cropped else ''}{moved}."
    cut = [(role, margins) for role, margins in zip(_ROLES, it.overlap, strict=True) if any(map(any, margins))]
    if it.is_cropped and len(cut) == 1:
        ((role, margins),) = cut
        centre = ", the centre" if all(abs(first - last) <= 1 for first, last in margins) else ""
        summary = f"The {opposite(role)} is cropped: it is {subscript(margins)} of the {role}{centre}."
    return shown(it, summary, fix, offsets=it.offsets, wraps=False)


def _packed(it: found.Packed, summary: str, fix: str, **params: object) -> Worded:
    padding = {"padding": it.padding} if it.padding else {}
    return shown(it, summary, fix, "", side=it.side, **params, stored_shape=it.stored, **padding)


@worded.register
def _in_blocks(it: found.InBlocks) -> Worded:
    length, block = it.shape[it.axis], it.stored[-1]
    padded = tuple(n + -n % block if axis == it.axis else n for axis, n in enumerate(it.shape))
    summary = f"The {it.side} stores axis {it.axis} in blocks of {block}"
    summary += f" (NC{block}HW{block})" if len(it.shape) == len("NCHW") and it.order[it.axis] == 1 else ""
    fix = f"{it.side} = {it.side}.reshape({it.stored}).transpose({it.order}).reshape({padded})"
    if padded != it.shape:
        summary, fix = f"{summary}, padded from {length} to {padded[it.axis]}", f"{fix}[{':, ' * it.axis}:{length}]"
    return _packed(it, summary + ".", fix, axis=it.axis, block=block)


@worded.register
def _padded_rows(it: found.PaddedRows) -> Worded:
    lengths = list(zip(it.rows, it.stored, strict=True))
    what = " and ".join(f"axis {axis} from {n} to {m}" for axis, (n, m) in enumerate(lengths) if n != m)
    fix = f"{it.side} = {it.side}" + ("" if it.given == it.stored else f".reshape({it.stored})")
    fix += bracketed([":" if n == m else f":{n}" for n, m in lengths])
    if it.rows != it.shape:
        what, fix = f"each run of {it.rows[1]} values to {it.stored[1]}", f"{fix}.reshape({it.shape})"
    summary = f"The {it.side} pads {what}{', and holds other values there' if it.padding == 'values' else ''}."
    return _packed(it, summary, fix, rows=it.rows)


@worded.register
def _skewed_rows(it: found.SkewedRows) -> Worded:
    (rows, length), pitch, other = it.shape, it.stored[1], opposite(it.side)
    fix = f"{it.side}, {other} = {it.side}.ravel()[:{rows * pitch}].reshape(-1, {pitch})[:, :{length}], "
    summary = f"The {it.side}'s rows of {length} values lie {pitch} apart, but were read as if unpadded."
    return _packed(it, summary, fix + f"{other}.reshape(-1, {length})[:{rows}]", rows=it.shape)


@worded.register
def _wrong_dtype(it: found.WrongDtype) -> Worded:
    taken, true = (f"{'ml_dtypes' if name in ML_NAMES else 'np'}.{name}" for name in (it.read_as, it.dtype))
    calls = {f".astype({taken})": it.was_converted, f".view({true})": taken != true, ".byteswap()": it.byteswapped}
    side, other, code = it.side, opposite(it.side), "".join(call for call, is_needed in calls.items() if is_needed)
    if it.count < math.prod(it.shape):
        fix = f"{side}, {other} = {side}.ravel(){code}, {other}.ravel()[:{it.count}]"
    elif it.has_surplus or it.given != it.shape:
        fix = f"{side} = {side}.ravel(){code}{f'[:{it.count}]' if it.has_surplus else ''}.reshape({it.shape})"
    else:
        fix = f"{side} = {side}{code}"
    summary = f"The {side} holds {it.dtype} bytes that were read as {it.read_as}"
    summary += ", in the other byte order." if it.byteswapped else "."
    summary = f"The {side}'s {it.dtype} values are in the other byte order." if taken == true else summary
    return shown(it, summary, fix, side=side, dtype=it.dtype, read_as=it.read_as, byteswapped=it.byteswapped)


@worded.register
def _resized(it: found.Resized) -> Worded:
    other, view = opposite(it.side), it.match and it.match.view
    if it.match:
        how = f"({it.match.convention}), as by {it.match.code}"
        how += ", to within the one level by which OpenCV's builds differ" if it.is_one_level_off else ""
    else:
        words = [value for value in it.kwargs.values() if isinstance(value, str)]
        words += [f"a = {it.kwargs['cubic_coeff_a']}"] if "cubic_coeff_a" in it.kwargs else []
        words = words if it.framework == "onnx" else [f"{it.framework}'s {words[0]}"]
        how = f"({', '.join(words)}{', antialiased' if 'antialias' in it.kwargs else ''})"
    source = (view.code(other) if view else other) + (f".astype(np.{it.widened_to})" if it.widened_to else "")
    arguments = "".join(f", {name}={value!r}" for name, value in it.kwargs.items())
    fix = f"{other} = resize_impl.emulate({it.framework!r}, {source}{arguments})"
    if view:
        fix += f".transpose({_inverse(tuple(axis or 0 for axis in view.axes))}).reshape({it.shape})"
    summary = f"The {it.side} is the {other} resized from {bracketed(it.source_shape)} to {bracketed(it.shape)} {how}."
    return shown(it, summary, fix, side=it.side, framework=it.framework, kwargs=it.kwargs)


def _filler(value: float) -> str:
    return "zeros" if value == 0 else "NaN" if math.isnan(value) else f"the constant {number(value, 6)}"


@worded.register
def _unwritten(it: found.Unwritten) -> Worded:
    if it.axis is None:
        index = [int(i) for i in np.unravel_index(it.start, it.shape)]
        place, params = bracketed(index), {"start": it.start, "index": index}
        evidence = f"The first {counted(it.start, 'value')} ({share(it.start, math.prod(it.shape))}) pass."
    else:
        place, params = f"index {it.start} of axis {it.axis}", {"axis": it.axis, "start": it.start}
        evidence = f"The other {share(it.start, it.shape[it.axis])} of the values pass."
    summary = f"The {it.side} is right up to {place}, and holds {_filler(it.value)} from there on."
    return shown(it, summary, "", evidence, side=it.side, **params, value=it.value)


@worded.register
def _border(it: found.WrongBorder) -> Worded:
    widths = {axis: list(ends) for axis, ends in enumerate(it.widths) if any(ends)}
    edges = (
        " and ".join(f"{end} {n}" for end, n in zip(("first", "last"), ends, strict=True) if n) + f" of axis {axis}"
        for axis, ends in widths.items()
    )
    summary = f"Only the edges are wrong: the {', and the '.join(edges)}{_at_the_edge(it)}."
    ratio = {} if it.ratio is None else {"ratio": it.ratio}
    evidence = f"The other {share(1 - it.share, 1)} of the values, {subscript(it.widths)}, pass."
    widest = max(map(max, it.widths))
    return shown(it, summary, "", evidence, axes=[*widths], widths=[*widths.values()], width=widest, **ratio)


def _at_the_edge(it: found.WrongBorder) -> str:
    if it.ratio is None:
        return ""
    wrong = "the wrong values there" if max(map(max, it.widths)) == 1 else "the outermost wrong values"
    if it.is_exact and not it.ratio:
        return f"; {wrong} are zeros"
    if not it.is_exact:
        return f"; {wrong} are about {number(it.ratio, 2)} times the reference"
    fraction = Fraction(it.ratio).limit_denominator(_WIDEST_WINDOW)
    named = f" ({fraction})" if fraction.denominator > 1 and math.isclose(fraction, it.ratio, rel_tol=1e-3) else ""
    return f"; {wrong} are {number(it.ratio, 4)}{named} times the reference"


@worded.register
def _cut_short(it: found.CutShort) -> Worded:
    size = math.prod(it.shape)
    summary = f"The {it.side} is cut short: it holds the first {it.count:,} of {counted(size, 'value')}."
    return shown(it, summary, side=it.side, start=it.count, count=size)


@worded.register
def _strays(it: found.Strays) -> Worded:
    count, places = len(it.indices), listed([bracketed(index) for index in it.indices], 3)
    what = counted(count, "non-finite value" if it.nonfinite == count else "stray value")
    summary = f"That leaves out {what}, at {places}."
    return shown(it, summary, count=count, nonfinite=it.nonfinite, indices=[*map(list, it.indices)])


@worded.register
def _slice(it: found.WrongSlice) -> Worded:
    places = " and ".join(
        f"{'index' if len(at) == 1 else 'indices'} {listed([*map(str, at[:LISTED])], _IN_A_SENTENCE)} of axis {axis}"
        for axis, at in it.indices
    )
    params, *within = (dict[str, object](axis=axis, indices=list(at[:LISTED])) for axis, at in it.indices)
    if it.explained is not None:
        evidence = f"It holds about {share(it.explained, 1)} of the squared error."
        return shown(it, f"Most of the error lies at {places}, but the rest does not pass.", "", evidence, **params)
    if (there := it.content) and not there.scale:
        places += f", where the {there.side} holds {_filler(there.offset)}"
    elif there:
        change = f"offset by {number(there.offset, 4)}" if there.offset else f"times {number(there.scale, 4)}"
        places += f", where the candidate is the reference {change}"
    evidence = f"The other {share(1 - it.share, 1)} of the values pass."
    params |= {"within": within[0]} if within else {}
    return shown(it, f"The values are wrong only at {places}.", "", evidence, **params)
