"""Which of the module's arguments and results are which of the model's inputs and outputs."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from compare_tensors.dtypes import is_integral
from compare_tensors.errors import UsageError
from compare_tensors.graph.network import Declared, Network
from compare_tensors.pytorch.nesting import Path, as_onnx_array, subscripted
from compare_tensors.wording import bracketed, listed, printable

ORIGINAL_NAME = "pkg.torch.onnx.original_node_name"  # what an input was called before `input_names`
_BY_POSITION = re.compile(r"onnx::\w+_(\d+)")  # the older exporter's name for its n-th flattened argument


def bind_inputs(network: Network, leaves: Mapping[Path, Any], unused: Collection[Path]) -> dict[str, Path]:
    """Input name -> argument. By name where there is one; else in order, past what an exporter may have dropped."""
    paths, arrays = list(leaves), {path: as_onnx_array(leaf) for path, leaf in leaves.items()}
    spellings = {_spelling("_".join(map(str, path))): path for path in paths}
    bound: dict[str, Path] = {}
    for value in network.model.proto.graph.input:
        original = next((entry.value for entry in value.metadata_props if entry.key == ORIGINAL_NAME), value.name)
        path = spellings.get(_spelling(original))
        if (numbered := _BY_POSITION.fullmatch(original)) and int(numbered[1]) < len(paths):
            path = paths[int(numbered[1])]
        if value.name in network.inputs and path is not None and _fits(network.inputs[value.name], arrays[path]):
            bound[value.name] = path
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


def feeds(network: Network, bound: Mapping[str, Path], leaves: Mapping[Path, Any]) -> dict[str, np.ndarray]:
    if missing := [spelled(path) for path in bound.values() if path not in leaves]:
        raise UsageError(f"one set of inputs lacks {listed(missing)}; give each set in the same form as the first")
    arrays = {name: as_onnx_array(leaves[path]) for name, path in bound.items()}
    return {name: np.array(array, network.inputs[name].dtype, order="C") for name, array in arrays.items()}


def bind_outputs(
    network: Network, results: Mapping[Path, Any], run: Callable[[], Mapping[str, Any]]
) -> dict[Path, str]:
    """Result -> output name. By name if every name is there, else in order, else by the values that `run` gives."""
    names = [value.name for value in network.model.proto.graph.output]
    keyed = {str(path[-1]): path for path in results if path}
    if len(keyed) == len(results) and (set(names) <= set(keyed) or set(keyed) <= set(names)):
        return {keyed[name]: name for name in names if name in keyed}
    if len(names) == len(results):
        return dict(zip(results, names, strict=True))
    own = run()
    bound: dict[Path, str] = {}
    for name in names:
        shape = np.shape(own[name]) if isinstance(own.get(name), np.ndarray) else None
        rest = [path for path in results if path not in bound]
        fitting = [path for path in rest if as_onnx_array(results[path]).shape == shape]
        if fitting:
            bound[min(fitting, key=lambda path: _distance(as_onnx_array(results[path]), own[name]))] = name
    return bound or dict(zip(results, names, strict=False))


def spelled(path: Path) -> str:
    return subscripted(str(path[0]), path[1:])


def described(declared: Declared) -> str:
    shape = (
        ""
        if declared.shape is None
        else bracketed([length or "any" if length != 0 else 0 for length in declared.shape])
    )
    return f"{declared.dtype or 'a tensor'}{shape}"


def _spelling(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", name.lower())


def _fits(declared: Declared, array: np.ndarray) -> bool:
    """In rank and kind. A length that does not fit is a finding, and a float of another width is cast."""
    kinds_agree = declared.dtype is None or is_integral(declared.dtype) == is_integral(array.dtype)
    return kinds_agree and (declared.shape is None or len(declared.shape) == array.ndim)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.nansum(np.abs(first.astype(np.float64) - second.astype(np.float64))))
