"""Two dumps with no model: the first tensor that differs, as a function of those before it. Needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compare_tensors.causes.ports.known import Shared, slips
from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Pair
from compare_tensors.match.index import is_uniform
from compare_tensors.noise.copies import is_parameter
from compare_tensors.noise.distance import coarsest, stored_precision
from compare_tensors.noise.ports import Rounding, grain_of, is_within, row_miss
from compare_tensors.results import TensorResult
from compare_tensors.results.ports import Slip, Slipped

LAST_GOOD = 6  # tensors, of those that are at least as large
MOST_VALUES = 1 << 22  # of a tensor, since it is held in float64 several times over
FIRST_BAD = 3  # that are tried where the set has no order


def with_known_functions(results: Sequence[TensorResult], is_ordered: bool) -> tuple[TensorResult, ...]:
    """The results must be able to `reopen`."""
    found = list(results)
    differing = [at for at, result in enumerate(results) if result.differs]
    if not is_ordered:  # errors mostly grow on their way
        differing.sort(key=lambda at: results[at].severity)
    for at in differing[: 1 if is_ordered else FIRST_BAD]:
        places = range(at)[::-1] if is_ordered else np.abs(np.arange(len(results)) - at).argsort().tolist()
        try:
            found[at] = _explained(results[at], [results[each] for each in places if results[each].ok])
            if slip := _first_token(results[at], results):
                found[at] = replace(found[at], findings=(slip, *found[at].findings))
        except ReadError:
            continue
    return tuple(found)


def _first_token(bad: TensorResult, results: Sequence[TensorResult]) -> Slipped | None:
    """Ids or embeddings that are one token apart, where the tensors that follow have the same two lengths."""
    lengths = [_lengths(each) for each in results if each.shape_reference != each.shape_candidate]
    own = _lengths(bad)
    if bad.reopen is None or len(own) != 1 or len(lengths) < 2 or any(each != own for each in lengths):
        return None
    pair, ((ours, theirs),) = bad.reopen(), own
    if abs(ours - theirs) != 1 or not _is_real(pair) or pair.reference.size > MOST_VALUES:
        return None
    shared = _shared(bad.name, pair)
    shorter, longer = sorted((shared.reference, shared.candidate), key=np.size)
    axis = longer.ndim - (2 if longer.dtype.kind == "f" else 1)
    if axis not in (0, 1) or longer.shape[axis] == shorter.shape[axis] or is_parameter(bad.name, pair):
        return None
    precision = coarsest([stored_precision(each.dtype) for each in (pair.reference, pair.candidate)])
    if is_uniform(shorter) or not is_within(row_miss(np.delete(longer, 0, axis), shorter), Rounding(precision).floor()):
        return None
    return Slipped(slip=Slip.FIRST_TOKEN, found="missing" if theirs < ours else "extra")


def _lengths(result: TensorResult) -> set[tuple[int, int]]:
    """Of the axes in which the two sides differ."""
    if len(result.shape_reference) != len(result.shape_candidate):
        return set()
    return {(a, b) for a, b in zip(result.shape_reference, result.shape_candidate, strict=True) if a != b}


def _explained(bad: TensorResult, earlier: Sequence[TensorResult]) -> TensorResult:
    size = math.prod(bad.shape_reference)
    good = [each for each in earlier if size <= math.prod(each.shape_reference) <= MOST_VALUES][:LAST_GOOD]
    if bad.stats is None or bad.reopen is None or not size or not good:
        return bad
    pair = bad.reopen()
    if is_parameter(bad.name, pair) or not _is_real(pair):
        return bad
    shared = _shared(bad.name, pair)
    sides = ((pair.reference, shared.reference), (pair.candidate, shared.candidate))
    precisions = [stored_precision(tensor.dtype) for tensor, _ in sides] + ([bad.noise.precision] if bad.noise else [])
    grain = max(grain_of(values, tensor.origin) for tensor, values in sides)
    noise = Rounding(coarsest(precisions), is_foreign=True).floor(4 * grain)  # the input was rounded too
    opened = ((each.name, each.reopen()) for each in good if each.reopen)
    with np.errstate(all="ignore"):
        findings = slips([_shared(name, each) for name, each in opened if _is_real(each)], shared, noise)
    if not findings:
        return bad
    return replace(bad, findings=(*findings, *(each for each in bad.findings if each.verified)), pattern=None)


def _is_real(pair: Pair) -> bool:
    return kind_of(pair.reference.dtype) in ("f", "i", "u") and kind_of(pair.reference.dtype) == kind_of(
        pair.candidate.dtype
    )


def _shared(name: str, pair: Pair) -> Shared:
    arrays = (side.array() for side in (pair.reference, pair.candidate))
    return Shared(name, *(each.astype(np.float64 if kind_of(each.dtype) == "f" else np.int64) for each in arrays))
