"""`explain`: does a stated ONNX Resize reproduce an output and, if not, which change to it does?"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ..api import plan_call
from ..engine import apply
from ..errors import ResizeError
from ..frameworks import FRAMEWORKS
from ..plan import Plan
from ..taps import plan_taps
from .catalogue import NEAREST_MODES, CallRequest
from .causes import AxisNotCopied, Departure, LengthOffByOne, MovedTie, ResizeCause, TiesMoved
from .families import FamilyFilter
from .hypotheses import Hypothesis, hypotheses
from .integers import ExtraDepartures, integer_rounding
from .measurement import fit_of
from .naming import name_resize
from .pair import ResizePair, readings
from .precisions import in_each_precision
from .records import Identification, Match, ResizeFinding
from .shapes import shape_hypotheses
from .statement import StatedResize
from .tolerances import LEVELS_IN_FAULTS
from .verification import Verifier
from .wording import notes
from .wording.findings import finding_of
from .wording.plans import describe

_COST_OF_ARITHMETIC = 0.5
"""Of a departure that correct runtimes have too: more than none, and less than any cause."""
_MOST_TIMES_THE_OUTPUT, _ALWAYS_AFFORDABLE = 8, 2**20
"""In values: how large a stated resize's result may be, and still be worked out."""


@dataclass(frozen=True)
class _Reproduction:
    """A plan that reproduces the output, and how it departs from the statement."""

    plan: Plan
    pair: ResizePair
    departures: tuple[Departure, ...] = ()
    cost: float = 0.0
    call: Match | None = None


def explain(
    x: ArrayLike,
    y: ArrayLike,
    *,
    scales: object = None,
    sizes: object = None,
    roi: object = None,
    free: Collection[str] = (),
    runtime: str | None = None,
    **attributes: object,
) -> Identification:
    """Is `y` this Resize of `x`? If not, the findings say what the runtime did; each reproduces `y`.

    Without `mode`, any kernel may do. Attributes named in `free` may take any value unless they are given.
    The arithmetic of both the specification and onnxruntime counts as right, unless `runtime` names one.
    """
    pairs = readings(x, y)
    given = pairs[0]
    if runtime:
        pairs = [given]
    statement = StatedResize.read(given, {"scales": scales, "sizes": sizes, "roi": roi, **attributes}, free, runtime)
    stated_scales = {along.axis: float(f"{1 / along.geometry.step:.7g}") for along in statement.plan().axes}
    likely = [CallRequest(given.x.shape, given.y.shape, stated_scales)] if statement.by_scales and stated_scales else []
    as_stated = next((found for pair in pairs for found in _as_stated(statement, pair)), None)
    named = name_resize(pairs, likely, thorough=as_stated is None)
    reproductions = [as_stated] if as_stated else _cheapest(statement, pairs, named)
    if reproductions:
        return _explained(statement, given, named, reproductions)
    return _unexplained(statement, given, named)


def _as_stated(statement: StatedResize, pair: ResizePair) -> Iterator[_Reproduction]:
    verifier = Verifier(pair)
    for kwargs, runtime in product(statement.calls(), statement.runtimes):
        try:
            plan = plan_call(runtime, pair.x.shape, pair.x.dtype, **kwargs)
        except ResizeError:  # Not every free value goes with what is stated, nor with onnxruntime.
            continue
        truncates = pair.is_integer and plan.rounding == "truncate" and len(statement.runtimes) > 1
        if plan.output_shape == pair.y.shape and not truncates and (error := verifier.verify(plan)) is not None:
            code = FRAMEWORKS[runtime].spell(kwargs, pair.source)
            yield _Reproduction(plan, pair, call=Match(runtime, kwargs, error, code, 0, describe(plan)))


def _cheapest(statement: StatedResize, pairs: list[ResizePair], named: Identification) -> list[_Reproduction]:
    """Those with the fewest causes, one for each set of causes."""
    shapings = [shaping for pair in pairs for shaping in shape_hypotheses(statement, pair)]
    trials = [trial for shaping in shapings for trial in hypotheses(statement, shaping, named)]
    verifiers = cache(Verifier)
    filters = cache(lambda pair, geometries: FamilyFilter(pair, dict(geometries), LEVELS_IN_FAULTS))
    best: dict[frozenset[ResizeCause], _Reproduction] = {}
    least = math.inf
    for trial in sorted(trials, key=lambda trial: trial.cost):
        if trial.cost > least:
            break
        plan, pair = trial.plan(), trial.shaping.pair
        families = filters(pair, tuple((along.axis, along.geometry) for along in plan.axes))
        if families.admits_plan(plan) and (found := _verified(statement, trial, verifiers(pair))):
            least = min(least, found.cost)
            causes = frozenset(departure.cause for departure in found.departures)
            if causes not in best or found.cost < best[causes].cost:
                best[causes] = found
            if not causes:
                break
    # Runtimes often lack antialias, and without it a kernel on whole coordinates is any other kernel.
    ranked = sorted(best, key=lambda causes: ResizeCause.ANTIALIAS not in causes)
    return [best[causes] for causes in ranked if best[causes].cost == least]


def _verified(statement: StatedResize, trial: Hypothesis, verifier: Verifier) -> _Reproduction | None:
    pair = verifier.pair
    stated = statement.runtime_plan(pair.x.dtype) if pair.is_integer else None
    rule = stated.rounding if stated else "half_even"
    for plan, moves_ties in in_each_precision(trial.plan()):
        if pair.is_integer and plan.blends:
            extra = integer_rounding(rule, plan, verifier, alone=trial.cost == 0)
        else:
            extra = None if verifier.verify(plan) is None else ExtraDepartures()
        if extra is None:
            continue
        departures = trial.departures() + extra.departures
        if not departures and (departure := _arithmetic_departure(statement, plan, moves_ties)):
            return _Reproduction(plan, pair, (departure,), _COST_OF_ARITHMETIC)
        return _Reproduction(plan, pair, departures, trial.cost + extra.cost)
    return None


def _arithmetic_departure(statement: StatedResize, plan: Plan, moves_ties: bool) -> Departure | None:
    """Why the stated call does not reproduce the output, though this plan of the same convention does."""
    names_a_runtime = len(statement.runtimes) == 1
    if plan.axes and not plan.blends and (moves_ties or names_a_runtime):
        return _axis_not_copied(statement, plan) or TiesMoved(_first_moved_tie(statement, plan))
    return _axis_not_copied(statement, plan) if names_a_runtime else None


def _axis_not_copied(statement: StatedResize, plan: Plan) -> AxisNotCopied | None:
    """onnxruntime copies some axes that keep their length, where the specification and the output resample them."""
    stated = statement.runtime_plan()
    for along in plan.axes:
        if stated and along.axis not in stated.by_axis:
            return AxisNotCopied(along.axis, 1 / along.geometry.step, statement.runtimes[0])
    return None


def _first_moved_tie(statement: StatedResize, plan: Plan) -> MovedTie | None:
    rule = plan.axes[0].convention.nearest
    free_rule = {"nearest_mode": rule} if "nearest_mode" in statement.free and rule in NEAREST_MODES else {}
    stated = statement.runtime_plan(np.float32, mode="nearest", **free_rule) or plan
    for along in reversed(plan.axes):
        actual = plan_taps(along).first
        expected = plan_taps(stated.by_axis.get(along.axis, along)).first
        if actual.shape == expected.shape and (moved := np.flatnonzero(actual != expected)).size:
            i = int(moved[0])
            coordinate = float(along.coordinates()[i])
            return MovedTie(along.axis, i, coordinate, int(actual[i]), int(expected[i]), len(moved), len(actual))
    return None


def _unexplained(statement: StatedResize, given: ResizePair, named: Identification) -> Identification:
    expected = statement.expected_plan(given.x.dtype, {})
    said = [*named.notes, *_length_notes(statement)]
    if given.y.shape not in statement.output_shapes().values():
        said.insert(0, notes.other_shape(expected.output_shape, given.y.shape))
    return _with_expected(replace(named, ok=False, notes=tuple(said)), expected, given)


def _explained(
    statement: StatedResize, given: ResizePair, named: Identification, reproductions: list[_Reproduction]
) -> Identification:
    best = reproductions[0]
    reads_input_as_given = best.plan.input_shape == given.x.shape
    pair = best.pair if reads_input_as_given else given
    findings = _findings(reproductions)
    said = list(named.notes) if named.ok else []
    if pair.note and pair.note not in said:
        said.append(pair.note)
    if length_notes := _length_notes(statement):
        said += length_notes
        shapes = statement.output_shapes()
        if findings and given.y.shape == pair.y.shape == shapes["onnx"]:
            # The resize is wrong either way, and the length is not the one that the written scale leads one to expect.
            findings.insert(0, finding_of(LengthOffByOne(statement.plan(), shapes["onnxruntime"])))
    elif best.call and best.call.framework != statement.runtimes[0]:
        said.append(notes.ONNXRUNTIME_ONLY)
    attributes = statement.free_values(best.plan)
    report = replace(named, ok=not findings, findings=tuple(findings), notes=tuple(said), attributes=attributes)
    expected = statement.expected_plan(pair.x.dtype, attributes) if findings else best.plan
    report = _with_expected(report, expected, pair)
    if not reads_input_as_given:
        return report
    if best.call and not named.matches and not named.rearranged:
        report = replace(report, matches=(best.call,))
    axes = tuple(sorted(best.plan.by_axis))
    return replace(report, axes=axes, fit=fit_of(best.plan), convention=describe(best.plan))


def _findings(reproductions: list[_Reproduction]) -> list[ResizeFinding]:
    """Those of the first, then the other causes of the rest, as alternatives."""
    best, *others = reproductions
    findings = [finding_of(departure) for departure in best.departures]
    for other in others:
        listed = {finding.departure.cause for finding in findings}
        findings += [finding_of(each, is_alternative=True) for each in other.departures if each.cause not in listed]
    return findings


def _length_notes(statement: StatedResize) -> list[str]:
    shapes = statement.output_shapes()
    if len(set(shapes.values())) == 1:
        return []
    return [notes.length_depends_on_rounding(shapes["onnx"], shapes["onnxruntime"])]


def _with_expected(report: Identification, plan: Plan, pair: ResizePair) -> Identification:
    if math.prod(plan.output_shape) > _MOST_TIMES_THE_OUTPUT * pair.y.size + _ALWAYS_AFFORDABLE:
        return report
    if pair.x.dtype.kind == "b" and plan.blends:  # No runtime blends booleans; a mask gets the nearer of its values.
        expected = apply(plan, pair.x.view(np.uint8)).astype(bool)
    else:
        expected = apply(plan, pair.x)
    coordinates = {along.axis: along.coordinates().astype(np.float64) for along in plan.axes}
    return replace(report, expected=expected, expected_coordinates=coordinates)
