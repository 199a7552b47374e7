"""Which of the module's arguments and results are which of the model's inputs and outputs."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import torch

from compare_tensors.backends.pytorch.nesting import Path, as_onnx_array, subscripted
from compare_tensors.backends.runtime import Values, is_array
from compare_tensors.core.dtypes import is_integral
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.core.wording import bracketed, listed, printable
from compare_tensors.match.index import ValueIndex
from compare_tensors.model.network import Declared, Network
from compare_tensors.noise.distance import miss
from compare_tensors.noise.likeness import SAME_OUTPUT, is_within

ORIGINAL_NAME = "pkg.torch.onnx.original_node_name"  # what an input was called before `input_names`
_BY_POSITION = re.compile(r"onnx::\w+_(\d+)")  # the older exporter's name for its n-th flattened argument

Leaves = Mapping[Path, torch.Tensor | float]


def bind_inputs(network: Network, leaves: Leaves, unused: Collection[Path]) -> dict[str, Path]:
    """Input name -> argument. By name where there is one; else in order, past what an exporter may have dropped."""
    paths, arrays = list(leaves), {path: as_onnx_array(leaf) for path, leaf in leaves.items()}
    bound = _named_inputs(network, arrays)
    names = [name for name in network.inputs if name not in bound]
    rest = [path for path in paths if path not in bound.values()]
    used = [path for path in rest if path not in unused]
    rest = used if len(used) == len(names) else rest
    for name in names:
        wanted = network.inputs[name]
        fitting = [path for path in rest if _fits(wanted, arrays[path])]
        if not fitting:
            given = [f"{spelled(path)} {arrays[path].dtype}{bracketed(arrays[path].shape)}" for path in paths]
            raise UsageError(
                f"{network.label}: no argument fits its input {printable(name)}, {described(wanted)}; "
                f"the module was given {listed(given) or 'no tensor'}"
            )
        bound[name] = next((path for path in fitting if wanted.admits(arrays[path].shape)), fitting[0])
        rest.remove(bound[name])
    return {name: bound[name] for name in network.inputs}


def _named_inputs(network: Network, arrays: Mapping[Path, np.ndarray]) -> dict[str, Path]:
    paths = list(arrays)
    spellings = {_spelling("_".join(map(str, path))): path for path in paths}
    bound: dict[str, Path] = {}
    for value in network.model.proto.graph.input:
        original = next((entry.value for entry in value.metadata_props if entry.key == ORIGINAL_NAME), value.name)
        path = spellings.get(_spelling(original), spellings.get(_spelling(value.name)))
        if (numbered := _BY_POSITION.fullmatch(original)) and int(numbered[1]) < len(paths):
            path = paths[int(numbered[1])]
        if value.name in network.inputs and path is not None and _fits(network.inputs[value.name], arrays[path]):
            bound[value.name] = path
    return bound


def feeds(network: Network, bound: Mapping[str, Path], leaves: Leaves) -> dict[str, np.ndarray]:
    if missing := [spelled(path) for path in bound.values() if path not in leaves]:
        raise UsageError(f"one set of inputs lacks {listed(missing)}; give each set in the same form as the first")
    cast = {}
    for name, path in bound.items():
        array, declared = as_onnx_array(leaves[path]), network.inputs[name]
        cast[name] = np.array(array, declared.dtype, order="C")
        if is_integral(cast[name].dtype) and not np.array_equal(cast[name], array):
            raise UsageError(
                f"{network.label}: its input {printable(name)} is {declared.dtype}, which cannot hold the values of "
                f"{spelled(path)}; export the module with an input of {array.dtype}"
            )
    return cast


def bind_outputs(network: Network, results: Leaves, run: Callable[[], Values]) -> dict[Path, str]:
    """Result -> output name. As the names or the order suggest, unless the values of `run` say otherwise."""
    names = _output_names(network)
    if placed := _expected(names, results):
        shapes = {name: as_onnx_array(results[path]).shape for path, name in placed.items()}
        fit = all(network.declared(name).admits(shape) for name, shape in shapes.items())
        is_plain = len(placed) == 1 or (fit and len(set(shapes.values())) == len(placed))
        return placed if is_plain else _reordered(placed, results, run())
    own, arrays = run(), {path: as_onnx_array(result) for path, result in results.items()}
    bound: dict[Path, str] = {}
    for name in filter(lambda name: is_array(own.get(name)), names):
        if fitting := [path for path in results if path not in bound and arrays[path].shape == own[name].shape]:
            bound[min(fitting, key=lambda path: miss(arrays[path], own[name]).l2)] = name
    return bound or dict(zip(results, names, strict=False))


def moved_outputs(network: Network, results: Collection[Path], bound: Mapping[Path, str]) -> list[str]:
    """In words, each result that the model gives at another position, or under another name."""
    names = _output_names(network)
    moved = (path for path, name in _expected(names, results).items() if bound[path] != name)
    told = {name: printable(name) if _by_name(names, results) else at for at, name in enumerate(names)}
    return [f"torch's {subscripted('output', path)} is the model's output {told[bound[path]]}" for path in moved]


def _expected(names: Sequence[str], results: Collection[Path]) -> dict[Path, str]:
    """By name if every name is there, else in order if there are as many."""
    return _by_name(names, results) or dict(zip(results, names, strict=True) if len(names) == len(results) else ())


def _output_names(network: Network) -> list[str]:
    return [value.name for value in network.model.proto.graph.output]


def _by_name(names: Sequence[str], results: Collection[Path]) -> dict[Path, str]:
    """A position is no name: the older exporter calls its tensors 1, 2, 3."""
    keyed = {path[-1]: path for path in results if path and isinstance(path[-1], str)}
    if len(keyed) == len(results) and (set(names) <= set(keyed) or set(keyed) <= set(names)):
        return {keyed[name]: name for name in names if name in keyed}
    return {}


def _reordered(placed: Mapping[Path, str], results: Leaves, own: Values) -> dict[Path, str]:
    """A result that is not at its own position changes places with the output that has its values."""
    ours = {path: as_onnx_array(results[path]) for path in placed}
    theirs = {name: array for name, array in own.items() if is_array(array)}
    astray = {
        name: path
        for path, name in placed.items()
        if name not in theirs or not is_within(ours[path], theirs[name], SAME_OUTPUT)
    }
    shapes = {name: theirs[name].shape for name in astray if name in theirs}
    index, bound, taken = ValueIndex(shapes, lambda name: ArrayTensor(theirs[name])), dict(placed), set[str]()
    for path in list(astray.values()):
        if (name := index.find(ours[path], SAME_OUTPUT, taken)) is not None:
            holder, vacated = astray[name], bound[path]
            bound[holder], astray[vacated] = vacated, holder
            bound[path] = name
            taken.add(name)
    return bound


def spelled(path: Path) -> str:
    return subscripted(str(path[0]), path[1:])


def described(declared: Declared) -> str:
    lengths = [length if length == 0 else length or "any" for length in declared.shape or ()]
    return f"{declared.dtype or 'a tensor'}{'' if declared.shape is None else bracketed(lengths)}"


def _spelling(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", name.lower())


def _fits(declared: Declared, array: np.ndarray) -> bool:
    """In rank and kind. A length that does not fit is a finding, and a float of another width is cast."""
    kinds_agree = declared.dtype is None or is_integral(declared.dtype) == is_integral(array.dtype)
    return kinds_agree and (declared.shape is None or len(declared.shape) == array.ndim)
