"""Finding that a side which stores float32 computes in half precision, by rounding the model's nodes the same way."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from compare_tensors.backends.runtime import Runtime, is_float
from compare_tensors.causes.verification import SIGNIFICANT
from compare_tensors.model import operators
from compare_tensors.noise.bound import FEW
from compare_tensors.noise.distance import HALF_PRECISIONS, miss, stored_precision, working
from compare_tensors.noise.formats import FP16
from compare_tensors.noise.masks import MASKED
from compare_tensors.noise.precision import FP32, PRECISIONS
from compare_tensors.replay.own_bound import rounds_in
from compare_tensors.replay.simulation import Rounding, folded_gains, simulated
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import PairedTensor, Trace, holds_doubles
from compare_tensors.results.run_findings import NarrowArithmetic, Scope

TRIED = 6  # spans
AUDIBLE = 2e-5  # relative L2; no half precision leaves less in a product
LEAST_SHARE = 0.5  # of the cosine that the same rounding gives, when other roundings come on top of it
SAME_SIZE = 4.0  # times, between an error and its simulation
REPRODUCED = 30.0  # times less error, which even one weight does not give by chance
MANY = 4  # spans, whose errors are not all of one precision's size by chance
ROUNDINGS = (
    *(Rounding(precision, scope) for precision in ("fp16", "bf16") for scope in Scope),
    Rounding("tf32", Scope.PRODUCTS, truncates=True),
    Rounding("bf16", Scope.PRODUCTS, truncates=True),
    *(
        Rounding(precision, scope, folds=True)
        for precision in ("fp16", "bf16")
        for scope in (Scope.WEIGHTS, Scope.PRODUCTS)
    ),
)


@dataclass(frozen=True)
class _Trial:
    rounding: Rounding
    tensor: str
    error: float  # relative L2: of the other side,
    simulated: float  # of the simulation,
    left: float  # and between the two
    count: int
    has_product: bool
    control: float  # what is left after truncating to another lattice, equally fine

    @property
    def cosine(self) -> float:
        return (self.error**2 + self.simulated**2 - self.left**2) / (2 * self.error * self.simulated)

    @property
    def has_size(self) -> bool:
        return self.error / SAME_SIZE <= self.simulated <= self.error * SAME_SIZE

    @property
    def is_proof(self) -> bool:
        """Rounding errors are as good as random, so only the same rounding gives an error that points the same way."""
        if not self.has_product:  # then a few weights may decide the whole error, and point that way by chance
            return REPRODUCED * self.left <= self.error and self.count >= FEW
        if self.rounding.truncates:  # that is mostly a gain, so any fault that shrinks the values points its way
            return 2 * self.left <= min(self.error, self.control) and self.count >= FEW
        unexplained = math.sqrt(max(1 - self.cosine**2, 1e-12))
        is_significant = self.cosine * math.sqrt(self.count - 1) > SIGNIFICANT * unexplained
        return self.has_size and self.cosine >= LEAST_SHARE and is_significant and self.left < self.error


def find(trace: Trace, tried: set[str]) -> NarrowArithmetic | None:
    """Verified if the same rounding gives the same error; a hint if only the sizes agree, in many places.

    Tensors that were `tried` in an earlier walk are not tried again.
    """
    role, stored = trace.other_side.role, trace.other_side.precision
    stated = trace.options.precision
    if trace.options.tolerance_stated or stated not in (None, *HALF_PRECISIONS):
        return None
    if stated is not None:  # that leaves open whether it truncates
        roundings = [each for each in ROUNDINGS if each.truncates and each.precision == stated]
        beyond = [each for each in _computed(trace) if roundings and each.exceeds_tolerance]
        spans = (trace.replayable(each.name) for each in beyond[:TRIED])
        return _proved(trace, [trial for span in spans for trial in _trials(span, roundings)])
    if stored in HALF_PRECISIONS:
        is_widened = all(stored_precision(each.tensor.dtype) != stored for each in trace.paired_tensors.values())
        is_shown = is_widened and not trace.other_side.has_nodes and any(map(_is_inexact, _computed(trace)))
        return NarrowArithmetic(role, stored, Scope.ALL) if is_shown else None
    if trace.is_double and _is_single(trace):
        return NarrowArithmetic(role, "fp32", Scope.ALL)
    trials: list[_Trial] = []
    for each in _suspects(trace):
        if each.name not in tried and not any(REPRODUCED * trial.left <= trial.error for trial in trials):
            tried.add(each.name)
            trials += _trials(trace.replayable(each.name), _possible(trace))
    if found := _proved(trace, trials):
        return found
    products = [each for each in _computed(trace) if each.added and _has_product(trace, each)] if trials else []
    for precision in ("fp16", "bf16") if 2 * sum(map(_is_inexact, products)) > len(products) else ():
        alike = {trial.tensor for trial in trials if trial.has_size and trial.rounding == Rounding(precision)}
        if len(alike) >= MANY:
            return NarrowArithmetic(role, precision, Scope.ALL, verified=False)
    return None


def _proved(trace: Trace, trials: Sequence[_Trial]) -> NarrowArithmetic | None:
    if not (proofs := [trial for trial in trials if trial.is_proof]):
        return None
    best = min(proofs, key=lambda trial: (round(trial.left / trial.error, 2), ROUNDINGS.index(trial.rounding)))
    role, precision, scope = trace.other_side.role, best.rounding.precision, _widest(trace, best.rounding.scope)
    # TF32 has fp16's digits and float32's range, and is used only for products.
    rival = "tf32" if precision == FP16.name and scope is Scope.PRODUCTS else ""
    return NarrowArithmetic(role, precision, scope, rival, best.tensor, best.error, best.left, best.rounding.truncates)


def _is_single(trace: Trace) -> bool:
    """Whether the float64 tensors that a side has computed for a float64 model all hold float32 values."""
    inexact = [each for each in _computed(trace) if each.added and each.added.severity > PRECISIONS["fp64"].network]
    stored = [each for each in inexact if each.tensor.dtype == np.float64 and each.tensor.origin.typed]
    return bool(stored) and not any(map(holds_doubles, stored)) and sum(each.tensor.size for each in stored) >= FEW


def _widest(trace: Trace, scope: Scope) -> Scope:
    """A runtime gives the tensors that it is asked for before it rounds them, so its products alone mislead."""
    others = [each for each in _computed(trace) if each.added and not each.added.identical]
    others = [each for each in others if not rounds_in(trace, each.name, scope)]
    inexact = sum(map(_is_inexact, others))
    return Scope.ALL if inexact >= MANY and 2 * inexact > len(others) else scope


def _computed(trace: Trace) -> Iterator[PairedTensor]:
    return (each for each in trace.paired_tensors.values() if each.name in trace.network.producer)


def _is_inexact(each: PairedTensor) -> bool:
    return each.added is not None and each.added.severity > AUDIBLE


def _has_product(trace: Trace, each: PairedTensor) -> bool:
    return rounds_in(trace, each.name, Scope.PRODUCTS)


def _suspects(trace: Trace) -> Sequence[PairedTensor]:
    """Some from all along the graph; those with a product first, since every such run rounds those."""
    computed = [each for each in _computed(trace) if each.precision == "fp32" and each.accumulated and each.added]
    if all(each.added.ok and each.accumulated.ok for each in computed if each.added and each.accumulated):
        return []
    most = PRECISIONS["bf16"].network
    inexact = [each for each in computed if each.added and AUDIBLE < each.added.severity <= most]
    chosen = [each for each in inexact if _has_product(trace, each)] or inexact
    return sorted(chosen[:: max(1, len(chosen) // TRIED)][:TRIED], key=lambda each: len(trace.span(each.name)[0]))


def _possible(trace: Trace) -> Sequence[Rounding]:
    """A second model on the same device computes as its nodes say, but its weights may have been through any type."""
    other = trace.other_side.replayer
    is_alike = other is not None and _device(other.runtime) == _device(trace.backend.runtime)
    return [each for each in ROUNDINGS if each.scope is Scope.WEIGHTS or not is_alike]


def _device(runtime: Runtime) -> tuple[str, str]:
    return runtime.name, getattr(runtime, "provider", "")


def _trials(span: Span, roundings: Sequence[Rounding]) -> Iterator[_Trial]:
    if not is_float(span.baseline) or span.before.l2 <= max(span.noise().l2, FP32.roundoff):
        return
    assert span.baseline is not None
    masks, wanted = span.target in span.network.masks, working(span.wanted)
    count = np.unique((wanted - working(span.baseline))[np.isfinite(wanted) & (wanted > MASKED)][:4096]).size
    has_product = any(node.op_type in operators.HEAVY for node in span.core)
    can_fold = any(folded_gains(span, node) is not None for node in span.core)
    for rounding in (each for each in roundings if can_fold or not each.folds):
        rounded = simulated(span, rounding)
        moved = miss(span.baseline, rounded, masks).l2 if rounded is not None else math.inf
        if AUDIBLE / SAME_SIZE < moved < math.inf:
            control = span.miss(simulated(span, rounding, draw=1)).l2 if rounding.truncates else math.inf
            yield _Trial(
                rounding, span.target, span.before.l2, moved, span.miss(rounded).l2, count, has_product, control
            )
