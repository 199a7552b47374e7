"""The Python API, and the choice of which kind of comparison two sides call for."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from compare_tensors import readers
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike, check_outputs, is_path
from compare_tensors.core.tensor import Pair, Tensor
from compare_tensors.locate.sides import compare_sides
from compare_tensors.locate.window import resolved
from compare_tensors.noise import plainly_matches
from compare_tensors.options import FILE_OPTIONS, MODEL_OPTIONS, Options
from compare_tensors.readers import load
from compare_tensors.readers.converted import runtime_of
from compare_tensors.readers.memory import as_side, is_array
from compare_tensors.report import Report
from compare_tensors.results import Comparison

if TYPE_CHECKING:
    from compare_tensors.report.conformance_text import ConformanceReport
    from compare_tensors.report.repair import RepairReport

__all__ = [
    "Report",
    "assert_close",
    "compare",
    "conform",
    "dump",
    "load",
    "record",
    "repair",
    "verify_decoder",
    "verify_export",
]

_PLAIN_OPTIONS = {"atol", "rtol", "exact", "precision", "drift", "diagnose"}


def compare(reference: Any, candidate: Any = None, **options: Any) -> Report:
    """Compare two arrays, torch tensors, containers of them, ONNX models, torch modules, functions or paths.

    The options are the command's, with underscores: `atol=1e-5`, `only=["logits"]`, `class_axis=-1`.
    Raises ReadError for a file that cannot be read, and UsageError for a request that cannot be met.
    """
    parsed = Options.parse(**options)
    if candidate is None and parsed.has_runtime:
        candidate = reference
    sources = sources_of(reference, candidate, options)
    if parsed.repro is not None:
        check_outputs([parsed.repro], sources)
    comparison = _compare(reference, candidate, resolved(parsed))
    return Report(replace(comparison, sources=sources) if sources else comparison)


def assert_close(actual: Any, expected: Any, **options: Any) -> None:
    """Raise AssertionError, with the report as its message, unless `actual` matches `expected`."""
    __tracebackhide__ = True
    if _plainly_close(expected, actual, options):
        return
    report = compare(expected, actual, **options)
    if not report.ok:
        raise AssertionError(report.text())


def _plainly_close(reference: Any, candidate: Any, options: dict[str, Any]) -> bool:
    """Two arrays that pass need no statistics, since nobody will read them."""
    if not (is_array(reference) and is_array(candidate) and options.keys() <= _PLAIN_OPTIONS):
        return False
    pair = Pair(cast(Tensor, as_side(reference)), cast(Tensor, as_side(candidate)))
    return plainly_matches(pair, Options.parse(**options))


def verify_export(
    module: Any, args: Any, model: Any = None, *, kwargs: Mapping[str, Any] | None = None, **options: Any
) -> Report:
    """Compare a torch module with its ONNX export, made here if it is not given, at every tensor that they share."""
    parsed = resolved(Options.parse(**options))
    with _needing_torch():
        from compare_tensors.locate import pytorch

        job = pytorch.verify_export
        if _drives_runtime(parsed, model):
            from compare_tensors.locate.runtimes.pytorch import verify_export as job
        comparison = _along_model(partial(job, module, args, model, kwargs), parsed)
    return Report(replace(comparison, sources=sources_of(model, None, options)))


def verify_decoder(
    module: Any, input_ids: Any, model: Any = None, *, steps: int = 4, padded: bool = True, **options: Any
) -> Report:
    """Compare a Hugging Face decoder with its export at the prefill and at `steps` steps with the cache.

    With `padded`, the same is then done for a left-padded batch. The export is made here if it is not given.
    """
    parsed = resolved(Options.parse(**options))
    with _needing_torch():
        from compare_tensors.locate import pytorch

        comparison = _along_model(partial(pytorch.verify_decoder, module, input_ids, model, steps, padded), parsed)
    return Report(replace(comparison, sources=sources_of(model, None, options)))


def conform(runtime: Any = None, model: Any = None, **options: Any) -> "ConformanceReport":
    """Try a runtime, by name or as a function, on one node at a time: all of ONNX's operators, or a model's nodes.

    The options are the command's, with underscores: `only=["ArgMax"]`, `runtime_option={...}`.
    """
    from compare_tensors.conformance import jobs
    from compare_tensors.report.conformance_text import ConformanceReport

    parsed = Options.parse(runtime=runtime, **options)
    check_outputs([parsed.repro], sources_of(model, None, options))
    return ConformanceReport(jobs.conform(model, parsed))


def record(module: Any, folder: PathLike) -> AbstractContextManager[Any]:
    """Within the `with` block, dump each submodule's output to `folder`, in call order."""
    with _needing_torch():
        from compare_tensors.locate import pytorch

        return pytorch.record(module, folder)


def dump(folder: PathLike, name: str, tensor: Any) -> Any:
    """Add one numpy, JAX, MLX or torch tensor to the dump in `folder`, and return it."""
    from compare_tensors.readers import dumping

    dumping.add(folder, name, tensor)
    return tensor


def repair(reference: Any, candidate: Any = None, *, output: PathLike | None = None, **options: Any) -> "RepairReport":
    """Change an ONNX candidate as little as meets the budget, or rewrite the reference around a `runtime`'s faults.

    The result has `.ok`, `.model`, `.nodes` and `.save(path)`. With `output`, a repair that succeeds is written there.
    """
    from compare_tensors.repairing import request
    from compare_tensors.report.repair import RepairReport

    sources = sources_of(reference, candidate, options)
    return RepairReport(*request.repair(reference, candidate, Options.parse(**options), output, sources), output)


def sources_of(reference: Any, candidate: Any, options: Mapping[str, Any]) -> tuple[str, ...]:
    """Every path that a request names as an input."""
    named = [reference, candidate]
    for value in (value for key, value in options.items() if key in FILE_OPTIONS):
        for item in value if isinstance(value, list | tuple) else [value]:
            named += item.values() if isinstance(item, Mapping) else [item]
            named += [item.partition("=")[2]] if isinstance(item, str) else []  # NAME=FILE
    return tuple(os.path.abspath(path) for path in named if is_path(path) and path and os.path.exists(path))


def _drives_runtime(options: Options, *sides: object) -> bool:
    """A provider that compiles takes whole graphs with their weights, so it too is driven as another runtime."""
    on_device = not (options.candidate_provider or "cpu").lower().startswith("cpu")
    return options.has_runtime or on_device or any(map(runtime_of, sides))


def _on_runtime(reference: Any, candidate: Any, options: Options) -> Comparison:
    from compare_tensors.locate.runtimes import sides

    torch, kinds = sys.modules.get("torch"), [_model_kind(reference), _model_kind(candidate)]
    if kinds[0] == "pt2" or (torch and isinstance(reference, torch.nn.Module | torch.export.ExportedProgram)):
        with _needing_torch():
            from compare_tensors.locate.runtimes import pytorch

            return _along_model(partial(pytorch.compare, reference, candidate), options)
    if "onnx" not in kinds and (runtime_of(reference) or runtime_of(candidate)):
        return sides.by_outputs(reference, candidate, options)
    return _along_model(partial(sides.compare, reference, candidate), options)


def _compare(reference: Any, candidate: Any, options: Options) -> Comparison:
    if _drives_runtime(options, reference, candidate):
        return _on_runtime(reference, candidate, options)
    if options.runtime_option:
        raise UsageError("--runtime-option is for --runtime or a converted model; give one, or leave it out")
    kinds = [_model_kind(reference), _model_kind(candidate)]
    if not any(kinds) and (callable(reference) or callable(candidate)):
        with _needing_torch():
            from compare_tensors.locate.ports import jobs as ports

            return _along_model(partial(ports.compare, reference, candidate), options)
    if options.backward:
        raise UsageError("backward=True is for two torch modules or functions; leave it out")
    sides = [
        value if kind or is_path(value) or "onnx" in kinds else as_side(value)
        for value, kind in zip((reference, candidate), kinds, strict=True)
    ]
    if any(kinds) or options.graph is not None:
        if options.scheduler:
            raise UsageError("--scheduler spreads the members of two sets; leave it out for a model")
        if "pt2" in kinds:
            with _needing_torch():
                from compare_tensors.locate.pytorch import compare_program

                return _along_model(partial(compare_program, sides[0], sides[1]), options)
        from compare_tensors.locate.graph import jobs

        return _along_model(partial(jobs.compare, sides[0], sides[1]), options)
    for name in MODEL_OPTIONS:
        if getattr(options, name) is not None:
            raise UsageError(f"--{name.replace('_', '-')} is for models; give one as a side or with --graph MODEL.onnx")
    labels = _label(reference, "reference"), _label(candidate, "candidate")
    return compare_sides(*readers.open_pair(sides[0], sides[1], options), labels, options)


def _along_model(job: Callable[[Options], Comparison], options: Options) -> Comparison:
    """Each node is checked on its own inputs, so what adds up between them is drift."""
    from compare_tensors.locate.graph import at_outputs
    from compare_tensors.report.repro_text import write_readme

    if options.baseline is not None:
        raise UsageError("--baseline is for tensors and sets; with a model each node is checked, so leave it out")
    comparison = at_outputs.judged(job, options)
    for repro in comparison.graph.repros if comparison.graph else ():
        write_readme(repro)
    return comparison


def _label(value: Any, role: str) -> str:
    return os.fspath(value) if is_path(value) else role


def _model_kind(value: Any) -> str | None:
    if is_path(value):
        return readers.model_kind(value)
    proto = getattr(sys.modules.get("onnx"), "ModelProto", ())  # another thread may be importing it
    return "onnx" if isinstance(value, proto) else None


@contextmanager
def _needing_torch() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        package = (error.name or "").partition(".")[0]
        if package not in ("torch", "onnxscript", "onnx_ir"):
            raise
        if sys.modules.get(package) is not None:  # we use a few private parts, which a release may drop
            raise UsageError(f"this {package} lacks a part that is needed ({error}); torch 2.13 has it") from None
        raise UsageError(f'this needs {error.name}; in the project\'s folder, run: pip install ".[torch]"') from None
