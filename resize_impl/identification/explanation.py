"""`explain`: does a stated ONNX Resize reproduce an output and, if not, which change to it does?"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..api import plan_call
from ..engine import apply
from ..errors import ResizeError
from ..plan import Plan
from ..taps import plan_taps
from .catalogue import CUBIC_AS, NEAREST_MODES, Candidate, Kwargs, Request
from .evidence import Evidence, largest_error, readings
from .hypotheses import Hypothesis, hypotheses
from .layouts import View
from .measurement import fit_of
from .naming import name_resize
from .precisions import arithmetics
from .records import Finding, Identification, Match
from .rounding import integer_rounding
from .screen import Screen
from .sieve import Sieve
from .statement import Statement, shapings, size_rounding
from .wording import blends, describe, leading_axis, widens

_FREE_VALUES: dict[str, tuple[Any, ...]] = {
    "nearest_mode": NEAREST_MODES,
    "cubic_coeff_a": CUBIC_AS,
    "antialias": (0, 1),
    "exclude_outside": (0, 1),
}
_LEVELS_OFF = 2.25
"""The most that `integer_rounding` accepts: rounding after each pass, and one level more."""
_ATTRIBUTES_OF = {
    "nearest": ("nearest_mode",),
    "linear": ("antialias", "exclude_outside"),
    "cubic": ("cubic_coeff_a", "antialias", "exclude_outside"),
}


@dataclass(frozen=True)
class _Account:
    """A plan that reproduces the output, and how it departs from the statement."""

    plan: Plan
    evidence: Evidence
    findings: tuple[Finding, ...] = ()
    cost: float = 0.0
    call: Match | None = None


def explain(
    x: ArrayLike,
    y: ArrayLike,
    *,
    scales: Any = None,
    sizes: Any = None,
    roi: Any = None,
    free: Collection[str] = (),
    runtime: str | None = None,
    **attributes: Any,
) -> Identification:
    """Is `y` this Resize of `x`? If not, the findings say what the runtime did; each reproduces `y`.

    Without `mode`, any kernel may do. Attributes named in `free` may take any value unless they are given.
    The arithmetic of both the specification and onnxruntime counts as right, unless `runtime` names one.
    """
    ways = readings(x, y)[: 1 if runtime else None]
    given = ways[0]
    statement = Statement.read(given, {"scales": scales, "sizes": sizes, "roi": roi, **attributes}, free, runtime)
    stated_scales = {along.axis: float(f"{1 / along.geometry.step:.7g}") for along in statement.plan().axes}
    likely = [Request(given.x.shape, given.y.shape, stated_scales)] if statement.by_scales and stated_scales else []
    met = next((account for evidence in ways for account in _as_stated(statement, evidence)), None)
    named = name_resize(ways, likely, thorough=met is None)
    accounts = [met] if met else _departures(statement, ways, named)
    return _report(statement, given, named, accounts)


def _free_calls(statement: Statement) -> Iterator[Kwargs]:
    for mode in _ATTRIBUTES_OF if "mode" in statement.free else [statement.kwargs["mode"]]:
        names = [name for name in _ATTRIBUTES_OF[mode] if name in statement.free]
        for values in product(*(_FREE_VALUES[name] for name in names)):
            chosen = {name: value for name, value in zip(names, values, strict=True) if value}
            yield {"mode": mode} | statement.kwargs | chosen


def _as_stated(statement: Statement, evidence: Evidence) -> Iterator[_Account]:
    x, screen = evidence.x, Screen(evidence)
    for kwargs, runtime in product(_free_calls(statement), statement.runtimes):
        try:
            plan = plan_call(runtime, x.shape, x.dtype, **kwargs)
        except ResizeError:  # Not every free value goes with what is stated, nor with onnxruntime.
            continue
        truncates = evidence.is_integer and plan.rounding == "truncate" and len(statement.runtimes) > 1
        if plan.output_shape == evidence.y.shape and not truncates and screen.admits(plan):
            error = largest_error(apply(plan, x), evidence.y, evidence.tolerance)[0]
            if error <= evidence.tolerance:
                code = Candidate(runtime, kwargs, View.as_given(x.ndim), plan, x.dtype).code(evidence.source)
                yield _Account(plan, evidence, call=Match(runtime, kwargs, error, code, 0, describe(plan)))


def _departures(statement: Statement, ways: list[Evidence], named: Identification) -> list[_Account]:
    """The accounts with the fewest causes, one for each set of causes."""
    trials = [h for evidence in ways for s in shapings(statement, evidence) for h in hypotheses(statement, s, named)]
    screens = cache(Screen)
    sieves = cache(lambda evidence, geometries: Sieve(evidence, dict(geometries), _LEVELS_OFF))
    best: dict[frozenset[str], _Account] = {}
    for trial in sorted(trials, key=lambda trial: trial.cost):
        if best and trial.cost > min(account.cost for account in best.values()):
            break
        plan, evidence = trial.plan(), trial.shaping.evidence
        sieve = sieves(evidence, tuple((along.axis, along.geometry) for along in plan.axes))
        if sieve.admits_plan(plan) and (account := _verified(statement, trial, screens(evidence))):
            causes = frozenset(finding.cause for finding in account.findings)
            if causes not in best or account.cost < best[causes].cost:
                best[causes] = account
            if not causes:
                break
    least = min((account.cost for account in best.values()), default=0)
    return [account for account in best.values() if account.cost == least]


def _verified(statement: Statement, trial: Hypothesis, screen: Screen) -> _Account | None:
    evidence = screen.evidence
    stated = statement.runtime_plan(evidence.x.dtype) if evidence.is_integer else None
    rule = stated.rounding if stated else "half_even"
    for same_resize, plan in arithmetics(trial.plan()):
        rounding: tuple[list[Finding], float] | None = [], 0.0
        if evidence.is_integer and blends(plan):
            rounding = integer_rounding(rule, plan, screen, alone=trial.cost == 0)
        elif not screen.admits(plan):
            continue
        else:
            error, position = largest_error(apply(plan, evidence.x), evidence.y, evidence.tolerance)
            if error > evidence.tolerance:
                screen.learn(position)
                continue
        if rounding is None:
            continue
        findings, cost = [*trial.findings(), *rounding[0]], trial.cost + rounding[1]
        if not findings and not blends(plan) and plan.axes and (not same_resize or len(statement.runtimes) == 1):
            findings, cost = [_ties(statement, plan)], 0.5
        elif not findings and len(statement.runtimes) == 1 and (skipped := _skipped_axes(statement, plan)):
            findings, cost = [skipped], 0.5
        return _Account(plan, evidence, tuple(findings), cost)
    return None


def _skipped_axes(statement: Statement, plan: Plan) -> Finding | None:
    """onnxruntime copies some axes that keep their length, where the specification and the output resample them."""
    stated = statement.runtime_plan()
    skipped = [a for a in plan.axes if stated and a.axis not in [along.axis for along in stated.axes]]
    if not skipped:
        return None
    axis, scale = skipped[0].axis, 1 / skipped[0].geometry.step
    summary = f"axis {axis} is resampled at the scale {scale:.6g}, should be copied,"
    summary += f" as {statement.runtimes[0]} does since it keeps its length"
    return Finding("scale-from-sizes", True, summary, {"axis": axis, "actual": scale, "expected": 1.0})


def _ties(statement: Statement, plan: Plan) -> Finding:
    if skipped := _skipped_axes(statement, plan):
        return skipped
    rule = plan.axes[0].convention.nearest
    changes = {"mode": "nearest"} | (
        {"nearest_mode": rule} if "nearest_mode" in statement.free and rule in NEAREST_MODES else {}
    )
    stated = statement.runtime_plan(**changes)
    by_axis = {along.axis: along for along in stated.axes} if stated else {}
    for along in plan.axes[::-1]:
        actual = plan_taps(along).first
        expected = plan_taps(by_axis.get(along.axis, along)).first
        if actual.shape == expected.shape and (moved := np.flatnonzero(actual != expected)).size:
            i = int(moved[0])
            summary = (
                f"float rounding breaks nearest's ties the other way at {len(moved)} of {len(actual)} outputs of axis"
                f" {along.axis}: output {i}, at {along.coordinates()[i]:.6g},"
                f" takes pixel {actual[i]}, should take {expected[i]}"
            )
            params = {
                "axis": along.axis,
                "index": i,
                "actual": int(actual[i]),
                "expected": int(expected[i]),
                "ties": True,
            }
            return Finding("nearest-rule", True, summary, params)
    return Finding("nearest-rule", True, "float rounding breaks nearest's ties the other way", {"ties": True})


def _found_attributes(statement: Statement, plan: Plan) -> dict[str, Any]:
    along = leading_axis(plan)
    if along is None:
        return {}
    convention = along.convention
    values = {
        "mode": convention.kernel,
        "nearest_mode": convention.nearest,
        "cubic_coeff_a": round(convention.cubic_a, 6),
        "antialias": int(widens(plan)),
        "exclude_outside": int(convention.border == "renormalise"),
    }
    return {
        name: values[name] for name in ("mode", *_ATTRIBUTES_OF.get(convention.kernel, ())) if name in statement.free
    }


def _expected(statement: Statement, evidence: Evidence, attributes: dict[str, Any]) -> Plan:
    """The stated resize, with the free attributes as they were found."""
    known = (
        attributes.get("mode", "linear") in _ATTRIBUTES_OF and attributes.get("nearest_mode", "floor") in NEAREST_MODES
    )
    return (
        statement.runtime_plan(evidence.x.dtype, **attributes if known else {})
        or statement.runtime_plan(evidence.x.dtype)
        or statement.plan()
    )


def _result(plan: Plan, x: np.ndarray) -> np.ndarray:
    """No runtime blends booleans; a mask is given the nearer of its two values."""
    return apply(plan, x.view(np.uint8)).astype(bool) if x.dtype.kind == "b" and blends(plan) else apply(plan, x)


def _report(statement: Statement, given: Evidence, named: Identification, accounts: list[_Account]) -> Identification:
    account = accounts[0] if accounts else None
    evidence = account.evidence if account and account.evidence.x.shape == given.x.shape else given
    met = account is not None and not account.findings
    attributes = _found_attributes(statement, account.plan) if account else {}
    plan = account.plan if account and met else _expected(statement, evidence, attributes)
    affordable = math.prod(plan.output_shape) <= 8 * given.y.size + 2**20
    findings = list(account.findings) if account else []
    for other in accounts[1:]:
        findings += [
            replace(finding, summary=f"or, equally: {finding.summary}", params=finding.params | {"alternative": True})
            for finding in other.findings
            if finding.cause not in [listed.cause for listed in findings]
        ]
    notes = list(named.notes if named.ok or not account else ())
    if evidence.note and evidence.note not in notes:
        notes.append(evidence.note)
    shapes = statement.output_shapes()
    if len(set(shapes.values())) > 1:
        if findings and given.y.shape == shapes["onnx"] and evidence.y.shape == shapes["onnx"]:
            # The resize is wrong either way, and the length is not the one that the written scale leads one to expect.
            findings.insert(0, size_rounding(statement.plan(), shapes["onnxruntime"]))
        notes.append(
            f"The length depends on float rounding: the specification gives {list(shapes['onnx'])} and onnxruntime"
            f" {list(shapes['onnxruntime'])}. State sizes to be safe."
        )
    elif account and account.call and account.call.framework != statement.runtimes[0]:
        notes.append("This is onnxruntime's result; the specification's arithmetic gives other values here.")
    if not account and given.y.shape not in shapes.values():
        notes.insert(0, f"The stated resize gives {list(plan.output_shape)}, but the output is {list(given.y.shape)}.")
    report = replace(
        named,
        ok=met,
        findings=tuple(findings),
        notes=tuple(notes),
        attributes=attributes,
        expected=_result(plan, evidence.x) if affordable else None,
        expected_coordinates={along.axis: along.coordinates().astype(np.float64) for along in plan.axes if affordable},
    )
    if account is None or account.plan.input_shape != given.x.shape:
        return report
    matches = named.matches or ((account.call,) if account.call and not named.rearranged else ())
    axes = tuple(sorted(along.axis for along in account.plan.axes))
    return replace(report, matches=matches, axes=axes, fit=fit_of(account.plan), convention=describe(account.plan))
