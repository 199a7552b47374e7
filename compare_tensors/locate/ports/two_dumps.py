"""Two dumps with no model: the first tensor that differs, as a function of those before it. Needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compare_tensors.causes.ports.known import Shared, slips
from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Pair
from compare_tensors.noise.copies import is_parameter
from compare_tensors.noise.distance import coarsest, stored_precision
from compare_tensors.noise.ports import Rounding, grain_of
from compare_tensors.results import TensorResult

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
        except ReadError:
            continue
    return tuple(found)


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
