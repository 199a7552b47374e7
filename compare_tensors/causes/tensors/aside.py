"""Values that are set aside so that the cause of the rest can show: a few strays, or the end of a short buffer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Chain
from compare_tensors.causes.tensors.faulty import holds
from compare_tensors.causes.tensors.packing import packed, packed_sizes
from compare_tensors.causes.tensors.sample import FEW, ROLES, real
from compare_tensors.causes.tensors.unwritten import start_of_tail
from compare_tensors.core.gather import gather_flat
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.core.tensor import ArrayTensor, Shape, Tensor
from compare_tensors.results.findings import Cause
from compare_tensors.results.tensor_findings import CutShort, InBlocks, Role, Strays, Unwritten, opposite

LARGEST = 1 << 22  # values; the search keeps several arrays of flags and errors as large as the tensor
_MOST_STRAYS, _MOST_STRAY_SHARE = 256, 0.01  # more than these are a fault of their own, whose cause should be found
_STANDS_OUT = 8  # times the error that nearly all other values stay under; the tail of noise never gets there
_LEAST_TAIL = 0.01  # of the values; a ReLU leaves shorter runs of zeros by chance
_LEAST_HEAD = 0.1  # of the values, for the buffer to be the same tensor
_CHAINS = 3  # that are looked at again
_OF_VALUES = {Cause.AFFINE, Cause.ACTIVATION, Cause.PRECISION, Cause.OVERFLOW}


def closest(chains: list[Chain]) -> list[Chain]:
    """By most of their values, so that the strays have no say."""

    def distance(chain: Chain) -> tuple[float, float]:
        sample = chain.case.sample
        errors = np.abs(sample.flat(sample.error))
        level = np.quantile(errors, 1 - _MOST_STRAY_SHARE) / (sample.typical or 1) if errors.size else np.inf
        return float(f"{level:.1g}"), len(chain.steps)

    usable = [chain for chain in chains if chain.case.aligned and chain.case.pair.reference.size <= LARGEST]
    return sorted(usable, key=distance)[:_CHAINS]


def strays_in(case: Case) -> Iterator[np.ndarray]:
    """Flags for a few values that are not finite, or are far more wrong than the rest, or are wrong alone."""
    sample, stats = case.sample, case.stats
    bulk = np.quantile(np.abs(sample.error), 1 - _MOST_STRAY_SHARE)
    if not (stats.mismatched_nonfinite or (stats.max_abs or 0) > _STANDS_OUT * bulk or sample.failing_share < 1 / 2):
        return  # as for any noise, which this spares several passes
    reference, candidate = (side.array() for side in (case.pair.reference, case.pair.candidate))
    wrong = ~case.tolerance.allows(reference, candidate) & _counted(case)
    errors = np.abs(real(candidate) - real(reference))
    nonfinite = wrong & ~np.isfinite(errors)
    most, counts = min(_MOST_STRAYS, _MOST_STRAY_SHARE * wrong.size), {0}
    far_out = errors > _STANDS_OUT * np.maximum(bulk, case.tolerance.atol)
    for flags in (nonfinite, nonfinite | (wrong & far_out), nonfinite | _alone(wrong, errors)):
        if (count := int(np.count_nonzero(flags))) <= most and count not in counts:
            counts.add(count)
            yield flags


def _alone(wrong: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Wrong, and far more so than any neighbour."""
    around = np.zeros_like(errors)
    for axis in range(wrong.ndim):
        ours, theirs = np.moveaxis(around, axis, 0), np.moveaxis(errors, axis, 0)
        if len(ours) > FEW / 4:  # along colours or a small batch, the next value is no neighbour
            np.fmax(ours[1:], theirs[:-1], out=ours[1:])
            np.fmax(ours[:-1], theirs[1:], out=ours[:-1])
    return np.asarray(wrong & (errors > _STANDS_OUT**2 * around))


def _counted(case: Case) -> np.ndarray | np.bool_:
    return np.True_ if case.pair.mask is None else case.pair.mask.array()


def without(chain: Chain, flags: np.ndarray) -> Chain:
    """Its steps up to the first that changes values, with the flagged values left out from there on."""
    steps = list(chain.steps)
    while steps and steps[-1].finding.cause in _OF_VALUES:
        steps.pop()
    case = Chain(chain.start, tuple(steps)).case
    masked = replace(
        case, pair=replace(case.pair, mask=ArrayTensor(~flags & _counted(case))), measured=None, witnesses=()
    )
    if not steps:
        return Chain(masked)
    return Chain(chain.start, (*steps[:-1], replace(steps[-1], result=masked)))


def as_strays(case: Case, flags: np.ndarray) -> Strays:
    sides = (real(side.array()[flags]) for side in (case.pair.reference, case.pair.candidate))
    nonfinite = int(np.count_nonzero(~np.isfinite(sum(sides))))
    return Strays(tuple(tuple(index) for index in np.argwhere(flags).tolist()), nonfinite)


def shortened(case: Case) -> Iterator[tuple[Case, CutShort | Unwritten]]:
    """With NaN for what one side's buffer lacks, in whichever layout it is; and the finding that says so."""
    if case.is_complex or max(case.pair.reference.size, case.pair.candidate.size) > LARGEST:
        return
    for role in ROLES:
        tensor, other = case.tensor(role), case.tensor(opposite(role))
        if not _LEAST_HEAD * other.size <= tensor.size or not np.isfinite(tensor.array()).all():
            continue
        value = float(real(gather_flat(tensor, np.array([tensor.size - 1])))[0]) + 0.0
        start = start_of_tail(tensor, value)
        has_tail = _LEAST_HEAD * tensor.size <= start <= tensor.size - max(FEW, _LEAST_TAIL * tensor.size)
        if has_tail and not holds(real(other.array().ravel()[start - tensor.size :]), value).all():
            yield _blanked(case, role, start, tensor.shape), Unwritten(role, tensor.shape, None, start, value)
        if tensor.size < other.size and _is_flat(tensor.shape) and not _is_flat(other.shape):
            yield _blanked(case, role, tensor.size, other.shape), CutShort(role, tensor.size, other.shape)
        for size in packed_sizes(other.shape) if tensor.size <= other.size else ():
            padded = _blanked(case, role, tensor.size, (size,))
            if any(isinstance(step.finding, InBlocks) for step in packed(padded)):
                yield padded, CutShort(role, tensor.size, (size,))


def _is_flat(shape: Shape) -> bool:
    return sum(length > 1 for length in shape) == 1


def _blanked(case: Case, role: Role, start: int, shape: Shape) -> Case:
    tensor: Tensor = case.tensor(role)
    values = np.full(shape, np.nan, working_dtype(tensor.dtype))
    values.reshape(-1)[:start] = tensor.array().reshape(-1)[:start]
    return case.with_pair(replace(case.pair, **{role: ArrayTensor(values, tensor.origin)}))


def blanks_in(case: Case, role: Role) -> np.ndarray:
    return np.asarray(np.isnan(real(case.tensor(role).array())))
