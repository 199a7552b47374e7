"""`conform`: the cases that a request calls for, each on the runtime."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from compare_tensors.backends.runtime import Runtime, Values
from compare_tensors.backends.runtimes import open_runner, open_runtime
from compare_tensors.conformance import hard_cases, node_tests, trial
from compare_tensors.conformance.case import Case
from compare_tensors.conformance.model_cases import ModelCases
from compare_tensors.conformance.oracle import NoOracle, Oracle
from compare_tensors.core import progress
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import atomic
from compare_tensors.core.wording import counted, listed
from compare_tensors.locate.graph import jobs
from compare_tensors.locate.graph.repro import check_folder
from compare_tensors.model.model import load_model
from compare_tensors.noise.distance import HALF_PRECISIONS
from compare_tensors.options import Options
from compare_tensors.results import Unchecked
from compare_tensors.results.conformance import CaseResult, Conformance

RUNTIME_OPTIONS = ("runtime", "runtime_option", "runtime_command", "runtime_timeout")
MODEL_OPTIONS = ("inputs", "dims", "seed", "custom_ops")
OPTIONS = (*RUNTIME_OPTIONS, *MODEL_OPTIONS, "only", "exclude", "precision", "diagnose", "repro")
SECONDS = 10  # for a case of the suite, which are all small, on a runtime that has only its CPU to prepare

Batch = Callable[[], Iterable[Case | Unchecked]]


def conform(model: Any, options: Options) -> Conformance:
    _check(model, options)
    is_quick = model is None and isinstance(options.runtime, str) and not options.runtime_option
    seconds = options.runtime_timeout or (SECONDS if is_quick else None)
    with open_runner(replace(options, runtime_timeout=seconds)) as runner, ExitStack() as stack:
        yardstick = open_runtime(options, "reference")
        label, batches, notes = _suite(options, yardstick) if model is None else _of_model(model, options)
        version = runner.version
        precision = options.precision or trial.precision_of(runner, yardstick)
        folder = None if options.repro is None else stack.enter_context(atomic(options.repro))
        if folder is not None:
            folder.mkdir()
        results, left_out, unchecked = list[CaseResult](), list[Unchecked](), list[Unchecked]()
        for case in _each(batches):
            if isinstance(case, Unchecked):
                (left_out if model is None else unchecked).append(case)
                continue
            try:
                oracle = Oracle(case, yardstick)
            except NoOracle as error:
                left_out.append(Unchecked(case.name, str(error)))
                unchecked += [Unchecked(name, str(error)) for name in case.nodes if case.plain is None]
                continue
            result, actual = trial.tried(oracle, runner, precision, options.diagnose)
            results.append(result)
            if folder is not None and result.verdict in ("differ", "crash"):
                _save(folder, oracle, actual)
        if not results and not unchecked:
            raise UsageError("there is no case to try for these operators; choose others with --only")
    found = tuple(results), tuple(left_out), tuple(unchecked), tuple(notes)
    return Conformance(runner.name, version, options.runtime_option, precision, label, *found, not options.precision)


def _check(model: Any, options: Options) -> None:
    if not options.has_runtime:
        raise UsageError("conform needs a runtime; give --runtime NAME or --runtime-command")
    defaults = Options()
    for name in (each.name for each in fields(Options)):
        value, flag = getattr(options, name), "--" + name.replace("_", "-").replace("dims", "dim")
        if value is not getattr(defaults, name) and not (isinstance(value, tuple | dict | int) and not value):
            if name not in OPTIONS:
                raise UsageError(f"conform takes no {flag}; leave it out")
            if name in MODEL_OPTIONS and model is None:
                raise UsageError(f"{flag} is for a model; give one, or leave it out")
    if options.precision not in (None, "fp32", *HALF_PRECISIONS):
        raise UsageError(f"conform's --precision must be one of fp32, {', '.join(HALF_PRECISIONS)}")
    check_folder(options.repro)


def _suite(options: Options, yardstick: Runtime) -> tuple[None, list[Batch], list[str]]:
    op_types = _chosen({schema.name for schema in onnx.defs.get_all_schemas()}, options, "ONNX")
    tests = node_tests.by_operator(op_types)
    return None, [partial(_of_operator, op_type, tests[op_type], yardstick) for op_type in op_types], []


def _of_operator(op_type: str, tests: list[Case | Unchecked], yardstick: Runtime) -> list[Case | Unchecked]:
    settled = (node_tests.in_settled_opset(test, yardstick) if isinstance(test, Case) else test for test in tests)
    return [*settled, *hard_cases.cases(op_type)]


def _of_model(model: Any, options: Options) -> tuple[str, list[Batch], list[str]]:
    backend = jobs.open_model(load_model(model), options, "reference")
    network = backend.network
    op_types = _chosen({node.op_type for node in network.nodes}, options, network.label)
    (inputs, notes), *more = jobs.input_sets(backend, options)
    if more:
        raise UsageError(f"conform takes one set of inputs, but --inputs holds {len(more) + 1}; give one")
    found = ModelCases(backend, inputs, op_types.__contains__)
    covered = sum(map(len, found.kinds))
    if idle := sum(node.op_type in op_types for node in network.nodes) - covered:
        notes = [*notes, f"Not tried: {counted(idle, 'node')} on weights and lengths alone, which runtimes fold."]
    return network.label, [partial(found.cases, alike) for alike in found.kinds], notes


def _chosen(op_types: Collection[str], options: Options, owner: str) -> list[str]:
    def matching(pattern: str) -> set[str]:
        return {op_type for op_type in op_types if fnmatchcase(op_type.lower(), pattern.strip().lower())}

    only, exclude = ([part for each in given for part in each.split(",")] for given in (options.only, options.exclude))
    for pattern in only:
        if not matching(pattern):
            nearest = listed(difflib.get_close_matches(pattern, op_types))
            advice = f"; did you mean {nearest}?" if nearest else ""
            raise UsageError(f"--only {pattern!r} matches no operator of {owner}{advice}")
    chosen = set().union(*map(matching, only or ["*"])).difference(*map(matching, exclude))
    if exclude and not chosen:
        raise UsageError("--exclude leaves no operator to try")
    return sorted(chosen)


def _each(batches: list[Batch]) -> Iterator[Case | Unchecked]:
    with progress.track("Trying operators", len(batches)) as advance:
        for batch in batches:
            yield from batch()
            advance(1)


def _save(home: Path, oracle: Oracle, actual: Values) -> None:
    case = oracle.case
    stem = re.sub(r"[^\w.]+", "_", case.name).strip("_.")[-100:] or "node"
    folder = next(
        each for at in range(1, 1 << 30) if not (each := home / (f"{stem}_{at}" if at > 1 else stem)).exists()
    )
    folder.mkdir()
    (folder / "model.onnx").write_bytes(case.model(oracle.expected).SerializeToString())
    for kind, tensors in (("inputs", case.feeds), ("expected", oracle.expected), ("actual", actual)):
        if tensors:
            texts = {name: each.astype(str) for name, each in tensors.items() if each.dtype.kind == "O"}
            np.savez(folder / f"{kind}.npz", **(tensors | texts))
