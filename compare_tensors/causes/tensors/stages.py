"""Which causes are proposed for a case, and in which order: shape, order, value, and last a lattice or a region."""

from collections.abc import Callable, Iterator

from compare_tensors.causes.tensors.activation import activation
from compare_tensors.causes.tensors.affine import affine, mostly_scaled
from compare_tensors.causes.tensors.axes import axis_order, reshaped
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Chain, Proposal
from compare_tensors.causes.tensors.clip import clipped
from compare_tensors.causes.tensors.levels import within_a_level
from compare_tensors.causes.tensors.overflow import overflow
from compare_tensors.causes.tensors.packing import packed
from compare_tensors.causes.tensors.precision import precision
from compare_tensors.causes.tensors.probe import RELATED, SCALED
from compare_tensors.causes.tensors.quantized import quantized
from compare_tensors.causes.tensors.regions import regions
from compare_tensors.causes.tensors.reinterpret import wrong_dtype
from compare_tensors.causes.tensors.reorder import permuted, reordered, sorted_values
from compare_tensors.causes.tensors.rounding import rounding
from compare_tensors.causes.tensors.shift import shifted
from compare_tensors.results.findings import Cause
from compare_tensors.results.tensor_findings import TensorFinding

Proposer = Callable[[Case], Iterator[Proposal]]
Form = Callable[[Chain], Iterator[TensorFinding]]

_NEARLY_ALL = 0.9  # of the values
_NOTHING_LEFT = 1e-4  # a misfit

# Within a stage, the more specific cause comes first.
SHAPE: tuple[Proposer, ...] = (reshaped, packed, axis_order, wrong_dtype)
ORDER: tuple[Proposer, ...] = (reordered, sorted_values, shifted, permuted)
VALUE: dict[Proposer, Cause] = {
    overflow: Cause.OVERFLOW,
    activation: Cause.ACTIVATION,
    clipped: Cause.ACTIVATION,
    affine: Cause.AFFINE,
    mostly_scaled: Cause.AFFINE,
}


def _if_credible(find: Callable[[Case], Iterator[TensorFinding]]) -> Form:
    return lambda chain: (finding for finding in find(chain.case) if chain.is_credible())


# A chain ends when the ordinary comparison passes, or in one of these.
FORMS: tuple[Form, ...] = (*map(_if_credible, (precision, quantized, rounding)), within_a_level, regions)


def extensions(chain: Chain) -> Iterator[Chain]:
    case, is_settled = chain.case, False
    for propose in _proposers(chain):
        for step in () if is_settled and propose not in VALUE else propose(case):
            if not case.aligned or not step.repairs or case.sample.faults >= step.repairs:
                yield Chain(chain.start, (*chain.steps, *step.after, step))
                # This leaves no room for another layout.
                is_settled |= propose is activation and step.result.sample.misfit < _NOTHING_LEFT


def _proposers(chain: Chain) -> list[Proposer]:
    case, causes = chain.case, chain.causes
    proposers: list[Proposer] = []
    if not chain.steps:
        proposers += [wrong_dtype] if case.is_in_place else SHAPE
    if causes <= {Cause.RESHAPED, Cause.PACKED, Cause.AXIS_ORDER} and not chain.drops_data and not case.is_in_place:
        proposers += ORDER if case.aligned else [shifted]
    if causes == {Cause.WRONG_DTYPE}:
        proposers += [axis_order]
    if not case.aligned or causes & {Cause.AFFINE, Cause.PRECISION}:
        return proposers
    changes = [propose for propose, cause in VALUE.items() if cause not in causes]
    # Between equal shapes, the likeliest go first. If the sides rise and fall together, that is a change of value.
    early: list[Proposer] = []
    if len(proposers) > 1 and case.sample.failing_share > _NEARLY_ALL and case.score > RELATED:
        early = [wrong_dtype, *changes] if case.score > SCALED else [activation]
    proposers.sort(key=lambda propose: propose in (packed, wrong_dtype))
    return sorted(proposers + changes, key=lambda propose: propose not in early)
