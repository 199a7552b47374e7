"""One case on the runtime, and why it fails."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Runtime, Values
from compare_tensors.backends.runtimes.driver import Crashed, Refused, RunFailure
from compare_tensors.backends.runtimes.runner import Runner
from compare_tensors.conformance import hard_cases
from compare_tensors.conformance.oracle import Oracle
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.runtimes.observed import Observed, examined, stored
from compare_tensors.model import operators
from compare_tensors.model.model import Model
from compare_tensors.model.network import Network
from compare_tensors.noise.distance import coarsest, miss
from compare_tensors.options import Options
from compare_tensors.results import Finding
from compare_tensors.results.changes import IgnoreAttribute
from compare_tensors.results.conformance import CaseResult, CaseVerdict, Departure
from compare_tensors.results.node_findings import Edited, Replayed
from compare_tensors.results.run_findings import NarrowArithmetic

PROBES = ("hard_conv_wide", "hard_gemm", "hard_matmul", "hard_add")  # whose error tells the runtime's precision


def outputs_of(runner: Runner, model: onnx.ModelProto, feeds: Values, like: Values) -> Values:
    """All of them, or RunFailure. A crash counts if a new process has it too, and so no earlier case caused it."""
    try:
        given = runner.run(model, feeds, like)
    except Crashed:
        given = runner.run(model, feeds, like)
    for position, name in enumerate(like):
        if not isinstance(given.get(name), np.ndarray):
            raise Refused(f"it does not give output {position}")
    return given


def verdict_of(failure: RunFailure) -> CaseVerdict:
    return "unsupported" if isinstance(failure, Refused) else "crash"


def precision_of(runner: Runner, yardstick: Runtime) -> str:
    """The coarsest whose rounding gives the errors of a plain sum or product. An error of that size proves nothing."""
    found = []
    probes = (case for op_type in ("Conv", "Gemm", "MatMul", "Add") for case in hard_cases.cases(op_type))
    for case in (case for case in probes if case.name in PROBES):
        oracle = Oracle(case, yardstick)
        with suppress(RunFailure):
            actual = outputs_of(runner, case.model(oracle.expected), case.feeds, oracle.expected)
            if oracle.departure(actual, "fp32") is not None:
                findings = _examined(oracle, actual, Options(diagnose=False)).findings
                found += [each.precision for each in findings if isinstance(each, NarrowArithmetic) and each.verified]
    return coarsest(found)


def tried(oracle: Oracle, runner: Runner, precision: str, diagnose: bool) -> tuple[CaseResult, Values]:
    """With the runtime's outputs."""
    case, expected = oracle.case, oracle.expected
    opset = case.opsets.get(operators.domain(case.node.domain), 1)
    result = CaseResult(case.name, case.node.op_type, "match", opset, case.attributes, case.trait, case.nodes)
    try:
        actual = outputs_of(runner, case.model(expected), case.feeds, expected)
    except RunFailure as failure:
        return replace(result, verdict=verdict_of(failure), reason=str(failure)), {}
    if (departure := oracle.departure(actual, precision)) is None:
        return result, actual
    findings: list[Finding] = []
    if diagnose and oracle.authority is not None:
        findings = list(_ignored(oracle, runner, actual, departure, precision)) or _causes(oracle, actual, precision)
    return replace(result, verdict="differ", departure=departure, findings=tuple(findings)), actual


def _ignored(oracle: Oracle, runner: Runner, actual: Values, departure: Departure, precision: str) -> Iterator[Finding]:
    """Attributes without which the specification gives these outputs, and the runtime gives the very same."""
    case, name = oracle.case, oracle.case.outputs[departure.output]
    assert oracle.authority is not None
    for attribute, value in case.attributes.items():
        bare = case.without(attribute)
        specified = oracle.authority.run(bare)
        if specified is None or Oracle(replace(bare, stated=specified), oracle.yardstick.runtime).departure(
            actual, precision
        ):
            continue
        try:
            again = outputs_of(runner, bare.model(specified), bare.feeds, specified)
        except RunFailure:
            continue
        if _is_identical(again, actual):
            default = case.defaults.get(attribute)
            proof = Replayed(*(_error(actual[name], each[name]) for each in (oracle.expected, specified)))
            yield Edited("candidate", name, IgnoreAttribute(attribute, value, default), proof=proof)


def _causes(oracle: Oracle, actual: Values, precision: str) -> list[Finding]:
    run = _examined(oracle, actual, Options(precision=None if precision == "fp32" else precision))
    return [finding for fault in run.faults[:1] for finding in fault.findings]


def _examined(oracle: Oracle, actual: Values, options: Options) -> Run:
    """As any dump is, by a runtime that has this case right."""
    case = oracle.case
    assert oracle.authority is not None
    network = Network(Model(case.model(oracle.expected), case.name))
    observed = Observed("the runtime", network, stored(case.feeds | actual))
    return examined(OnnxBackend(network, oracle.authority.runtime), observed, options)


def _is_identical(ours: Values, theirs: Values) -> bool:
    return all(np.array_equal(each, theirs[name], equal_nan=each.dtype.kind == "f") for name, each in ours.items())


def _error(values: np.ndarray, wanted: np.ndarray) -> float:
    return float(not np.array_equal(values, wanted)) if wanted.dtype.kind == "O" else miss(values, wanted).l2
