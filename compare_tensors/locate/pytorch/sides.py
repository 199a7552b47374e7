"""From what users pass (a module or a .pt2 file, a model, inputs in several forms) to one comparison."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import onnx
import torch

from compare_tensors import readers
from compare_tensors.backends.inputs import Signature, given_inputs
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.pytorch import exporting
from compare_tensors.backends.pytorch.archive import read_archive
from compare_tensors.backends.pytorch.examples import Example, examples_of
from compare_tensors.backends.pytorch.nesting import as_onnx_array
from compare_tensors.backends.pytorch.program import Program
from compare_tensors.backends.pytorch.reference import Reference
from compare_tensors.backends.pytorch.state import preserved
from compare_tensors.backends.runtime import Values
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.files import PathLike, is_path
from compare_tensors.core.tensor import ArrayTensor, Side, TensorSet
from compare_tensors.locate.graph import jobs, repro
from compare_tensors.locate.pytorch.verify import verify
from compare_tensors.locate.sides import compare_sides
from compare_tensors.match.pytorch import boundary
from compare_tensors.model.network import Declared
from compare_tensors.options import Options
from compare_tensors.results import Comparison

ITS_EXAMPLE = "The inputs are those that {} was exported with. --inputs gives others."


def module_against_model(
    module: object, args: object, model: object, kwargs: Mapping[str, Any] | None, options: Options
) -> Comparison:
    module = module.module() if isinstance(module, torch.export.ExportedProgram) else module
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"verify_export needs a torch.nn.Module, not a {type(module).__name__}")
    module = getattr(module, "_orig_mod", module)  # what torch.compile wrapped is what gets exported
    repro.check_folder(options.repro)
    given = options.inputs
    in_files = is_path(given) or (isinstance(given, list | tuple) and any(map(is_path, given)))
    examples = examples_of(module, args, kwargs, None if in_files else given)
    with preserved(module) as snapshot:
        reference = Reference(module, snapshot)
        if model is None:
            evaluating = replace(reference, evaluating=True)
            evaluating.outputs(examples[0])  # wrong arguments fail clearly here
            evaluating.reset()
            model = exporting.export(module, examples)
        with exporting.opened(model) as opened:
            backend = jobs.open_model(opened, options, "candidate")
            if in_files:
                examples += _filled(module, examples[0], backend, given_inputs(Signature.of(backend.network), given))
            return verify(reference, examples, backend, options)


def program_against_other(reference: Any, candidate: Any, options: Options) -> Comparison:
    sides = [reference, candidate]
    kinds = [
        readers.model_kind(side) if is_path(side) else "onnx" * isinstance(side, onnx.ModelProto) for side in sides
    ]
    if options.graph is not None:
        raise UsageError("--graph names the model behind two dumps; leave it out when a side is a .pt2 program")
    at = kinds.index("pt2")
    program = _open_program(sides[at], options)
    if kinds[1 - at] != "onnx":
        return _by_outputs(program, sides, kinds, options)
    repro.check_folder(options.repro)
    backend = jobs.open_model(sides[1 - at], options, jobs.ROLES[1 - at])
    own, label = program.example(), program.archive.label
    if own is not None and options.inputs is None and not options.dims:
        examples, notes = [Example((), own)], [ITS_EXAMPLE.format(label)]
    else:
        sets = jobs.input_sets(backend, options)
        examples = _filled(program, Example((), own or program.blank()), backend, [inputs for inputs, _ in sets])
        notes = sets[0][1]
    with preserved(program) as snapshot:
        comparison = verify(Reference(program, snapshot), examples, backend, options, label, at == 0)
    return replace(comparison, notes=(*comparison.notes, *notes))


def _open_program(path: PathLike, options: Options) -> Program:
    archive = read_archive(path, options.trust)
    try:
        return Program(archive)
    except ReadError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ReadError(f"{archive.label}: its graph is damaged ({error!r:.100}); save it again") from error


def _filled(module: torch.nn.Module, like: Example, backend: OnnxBackend, sets: Sequence[Values]) -> list[Example]:
    """Inputs that come under the model's names, as the module takes them."""
    bound = boundary.bind_inputs(backend.network, like.leaves(module), ())
    return [like.holding(module, {bound[name]: array for name, array in inputs.items()}) for inputs in sets]


def _by_outputs(program: Program, sides: Sequence[Any], kinds: Sequence[str | None], options: Options) -> Comparison:
    """With no ONNX graph to replay, a program is compared with another, or with saved tensors, by its outputs."""
    labels = [os.fspath(side) if is_path(side) else role for side, role in zip(sides, jobs.ROLES, strict=True)]
    own = program.example()
    if options.inputs is not None:
        inputs, notes = _inputs_from_files(program, own or program.blank(), options.inputs), []
    elif own is not None:
        inputs, notes = own, [ITS_EXAMPLE.format(program.archive.label)]
    else:
        raise UsageError(f"{program.archive.label} holds no example inputs that are safe to load; give --inputs")
    opened: list[Any] = list(sides)
    for at, kind in enumerate(kinds):
        if kind == "pt2":
            runner = program if at == kinds.index("pt2") else _open_program(sides[at], options)
            opened[at] = _outputs(runner, list(inputs.values()), named=kinds[1 - at] != "pt2")
    pair = readers.open_pair(opened[0], opened[1], options)
    comparison = compare_sides(*pair, (labels[0], labels[1]), options)
    notes.append("Only outputs were compared. Against an ONNX model, every shared tensor is.")
    return replace(comparison, notes=(*comparison.notes, *notes))


def _inputs_from_files(program: Program, like: Mapping[str, Any], given: object) -> dict[str, Any]:
    arrays = {name: as_onnx_array(value) for name, value in like.items()}
    declared = {name: Declared(array.dtype, (None,) * array.ndim) for name, array in arrays.items()}
    sets = given_inputs(Signature(declared), given)
    if len(sets) != 1 or sets[0].keys() != like.keys():
        raise UsageError(f"{program.archive.label} needs one set of --inputs here, with {', '.join(like)}")
    return dict(Example((), like).holding(program, {(name,): array for name, array in sets[0].items()}).kwargs)


def _outputs(program: Program, inputs: Sequence[Any], named: bool) -> Side:
    names = list(filter(None, program.arguments))
    if len(names) != len(inputs):
        raise UsageError(f"{program.archive.label} takes {len(names)} inputs, and the other program {len(inputs)}")
    with preserved(program) as snapshot:
        reference = Reference(program, snapshot, expected=0 if named else math.inf)
        outputs = reference.outputs(Example((), dict(zip(names, inputs, strict=True))))
    positions = {f"output_{at}": path for at, path in enumerate(outputs)}
    openers = {name: partial(ArrayTensor, as_onnx_array(outputs[path])) for name, path in positions.items()}
    aliases = {name: program.output_names()[int(str(path[0]))] for name, path in positions.items() if named}
    return TensorSet(openers, ordered=True, aliases=aliases)
