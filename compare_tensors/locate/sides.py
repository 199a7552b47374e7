"""Two sides that are tensors or sets of them: pair the members, compare each, and reach one verdict."""

from dataclasses import replace

from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import Side, Tensor, TensorSet
from compare_tensors.core.wording import bracketed
from compare_tensors.locate.baseline import Baseline
from compare_tensors.locate.single import explain, judged, prepared
from compare_tensors.options import Options
from compare_tensors.results import Comparison


def compare_sides(reference: Side, candidate: Side, labels: tuple[str, str], options: Options) -> Comparison:
    if isinstance(reference, TensorSet) and isinstance(candidate, TensorSet):
        from compare_tensors.locate.sets import compare_sets

        return compare_sets(reference, candidate, labels, options)
    if options.scheduler:
        raise UsageError("--scheduler spreads the members of two sets; leave it out for a single tensor")
    if isinstance(reference, Tensor) and isinstance(candidate, Tensor):
        return _compare_tensors(reference, candidate, labels, "tensor", options)
    from compare_tensors.match.lone import find_partner

    sides = [reference, candidate]
    at = int(isinstance(candidate, TensorSet))
    members, tensor = sides[at], sides[1 - at]
    assert isinstance(members, TensorSet) and isinstance(tensor, Tensor)
    partner = find_partner(tensor, members, labels[at], options)
    member = members[partner.name].noting(f"Paired with {partner.name}, {partner.reason} in {labels[at]}.")
    pair = (tensor, member) if at else (member, tensor)
    comparison = _compare_tensors(*pair, labels, partner.name, options)
    return replace(comparison, unchecked=partner.unreadable, notes=members.origin.notes)


def _compare_tensors(
    reference: Tensor, candidate: Tensor, labels: tuple[str, str], name: str, options: Options
) -> Comparison:
    axis = options.class_axis
    pair = prepared(reference, candidate, options, strict=True)
    if axis is not None and not -pair.reference.ndim <= axis < pair.reference.ndim:
        raise UsageError(f"--class-axis {axis} is not an axis of {bracketed(pair.reference.shape)}")
    baseline = None if options.baseline is None else Baseline(options).pair((name, name), reference, candidate)
    result = explain(judged(pair, options, name, baseline), options)
    return Comparison((result,), *labels, lone=True)
