"""A dump as the other side: which of its tensors is which of the model's, and the inputs that it holds."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from compare_tensors.backends.backend import Backend, DumpBackend, Recording
from compare_tensors.backends.inputs import fitted
from compare_tensors.backends.runtime import Values
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.tensor import Origin, Side, Tensor, TensorSet
from compare_tensors.core.wording import bracketed, listed, printable
from compare_tensors.match.layout import CHANNELS_FIRST, IMAGE_RANK
from compare_tensors.match.name_map import checked_name_map
from compare_tensors.match.names import pair_names, spelling_note
from compare_tensors.match.other_side import OtherSide
from compare_tensors.model.network import Declared, Network
from compare_tensors.model.precision import dump_precision, model_precision
from compare_tensors.options import Options

NUMBERED = re.compile(r"(?:.*/)?(in|out)(?:put)?s?_?(\d*)", re.IGNORECASE)
SAMPLED_TENSORS = 24  # for telling the precision


def opened_dump(network: Network, dump: Side, label: str) -> DumpBackend:
    """A lone tensor takes the name of the model's tensor that it stands for."""
    if isinstance(dump, TensorSet):
        return DumpBackend(label, dump)
    name = _lone_name(network, dump, label)
    origin = Origin(notes=(f"{label} was taken for the model's {printable(name)}.",))
    return DumpBackend(label, TensorSet({name: lambda: dump}, origin))


def named_side(
    network: Network, other: Backend, recording: Recording, options: Options, is_reference: bool
) -> OtherSide:
    """A side without nodes of its own: its tensors pair by their names, and the rest later by their values."""
    notes = list(recording.notes)
    pairs = _pairs(network, recording.tensors, options, is_reference, notes)
    taken = set(pairs.values())
    spare = [key for key in recording.tensors if key not in taken]
    other_side = OtherSide(other, recording, pairs, spare=spare, is_reference=is_reference, notes=notes)
    if options.precision is not None:
        other_side.precision = options.precision
    elif model_precision(network) in ("fp32", "int8"):
        other_side.precision = dump_precision(_spread(network, other_side))
    return other_side


def transposed(dump: Side, axes: Sequence[int]) -> Side:
    """--transpose, applied to each tensor that has as many axes."""
    if sorted(axis % len(axes) for axis in axes) != list(range(len(axes))):
        raise UsageError(f"--transpose must name each axis once, not {bracketed(axes)}")

    def turned(tensor: Tensor) -> Tensor:
        return tensor.transposed([axis % len(axes) for axis in axes]) if tensor.ndim == len(axes) else tensor

    if isinstance(dump, Tensor):
        return turned(dump)
    openers = {key: partial(lambda key: turned(dump[key]), key) for key in dump}
    return TensorSet(openers, dump.origin, dump.ordered, dump.aliases)


def dumped_inputs(network: Network, other_side: OtherSide, given: Values) -> Values:
    """Those that were not given. The walk notes a channels-last one."""

    def channels_first(tensor: Tensor, declared: Declared) -> Tensor:
        turned = tensor.transposed(CHANNELS_FIRST) if tensor.ndim == IMAGE_RANK else tensor
        return turned if not declared.admits(tensor.shape) and declared.admits(turned.shape) else tensor

    return {
        name: fitted(
            channels_first(other_side.tensors[other_side.pairs[name]], declared), name, declared, other_side.label
        )
        for name, declared in network.inputs.items()
        if name in other_side.pairs and name not in given
    }


def stated_pairs(
    options: Options, ours: Mapping[str, object], theirs: Mapping[str, object], flipped: bool
) -> dict[str, str]:
    """--names, from the model's names to the other side's."""
    if flipped:
        return {name: key for key, name in checked_name_map(options.names, theirs, ours).items()}
    return checked_name_map(options.names, ours, theirs)


def _pairs(network: Network, dump: TensorSet, options: Options, is_reference: bool, notes: list[str]) -> dict[str, str]:
    names: dict[str, object] = {**network.inputs, **network.producer, **network.weights}
    stated = stated_pairs(options, names, dump, is_reference)
    stated = _test_data(network, dump, stated) | stated
    taken = set(stated.values())
    pairs = stated | {key: key for key in dump if key in names and key not in stated and key not in taken}

    def free_keys() -> list[str]:
        taken = set(pairs.values())
        return [key for key in dump if key not in taken]

    if keys := free_keys():
        guessed = pair_names(
            [name for name in names if name not in pairs and name not in network.weights], keys, None, dump.aliases
        )
        pairs |= guessed
        # Some runtimes name each file after the node rather than after its output.
        nodes = {node.name: node.outputs[0] for node in network.nodes if node.outputs[0] not in pairs}
        guessed |= {nodes[name]: key for name, key in pair_names(nodes, free_keys(), None, dump.aliases).items()}
        pairs |= guessed
        if guessed:
            notes.append(printable(spelling_note(list(guessed.items()), shown=1)))
        for name, key in _by_position(network, dump, pairs, free_keys()).items():
            pairs[name] = key
            notes.append(f"The dump's {printable(key)} was taken for the model's {printable(name)}.")
    return pairs


def _test_data(network: Network, dump: TensorSet, stated: Mapping[str, str]) -> dict[str, str]:
    """input_N and output_N count from 0, so they go by number even where the model has such names of its own."""
    pairs: dict[str, str] = {}
    for prefix, names in (("input_", list(network.inputs)), ("output_", network.outputs)):
        keys = [f"{prefix}{at}" for at in range(len(names))]
        is_whole = all(key in dump and key not in stated.values() for key in keys)
        if (
            is_whole
            and set(keys) & set(names)
            and (set(keys) != set(names) or dump[keys[0]].origin.format == "ONNX tensor")
        ):
            pairs |= dict(zip(names, keys, strict=True))
    return pairs


def _by_position(network: Network, dump: TensorSet, pairs: Mapping[str, str], keys: list[str]) -> dict[str, str]:
    """input_0 and output_0, as in ONNX's test data; or a last tensor that only an output has the shape for."""
    found = {}
    for key in keys:
        if numbered := NUMBERED.fullmatch(key):
            names = list(network.inputs) if numbered[1].lower() == "in" else network.outputs
            position = int(numbered[2] or 0)
            if position < len(names) and (numbered[2] or len(names) == 1) and names[position] not in pairs:
                found[names[position]] = key
    rest = [key for key in keys if key not in found.values()]
    if len(rest) <= len(network.outputs) and all(name in network.inputs for name in pairs):
        for key in rest:
            with suppress(ReadError):
                fitting = [name for name in _outputs_like(network, dump[key]) if name not in found]
                if len(fitting) == 1:
                    found[fitting[0]] = key
    return found


def _outputs_like(network: Network, tensor: Tensor) -> list[str]:
    def fits(name: str) -> bool:
        declared = network.declared(name)
        if tensor.origin.shaped and not tensor.origin.raw:
            return declared.admits(tensor.shape)
        count = declared.lengths and int(np.prod(declared.lengths))
        return not count or tensor.size in (count * width for width in ((1, 2, 4, 8) if tensor.origin.raw else (1,)))

    return list(filter(fits, network.outputs))


def _lone_name(network: Network, tensor: Tensor, label: str) -> str:
    stem = os.path.splitext(os.path.basename(label))[0]
    if stem in network.outputs or (stem in network.producer and not _outputs_like(network, tensor)):
        return stem
    if stem in network.producer and stem.lower() not in ("out", "output", "y", "result"):
        return stem
    fitting = network.outputs if len(network.outputs) == 1 else _outputs_like(network, tensor)
    if len(fitting) != 1:
        outputs = listed([printable(name) for name in network.outputs])
        raise UsageError(
            f"{label}: a tensor of shape {bracketed(tensor.shape)} fits {'several' if fitting else 'none'} of the "
            f"model's outputs ({outputs}); name the file after the one that it holds"
        )
    return fitting[0]


def _spread(network: Network, other_side: OtherSide) -> Iterator[Tensor]:
    """Computed tensors from all along the graph."""
    keys = [key for name, key in other_side.pairs.items() if name in network.producer and name not in network.fixed]
    keys = keys or other_side.spare
    for key in keys[:: -max(1, len(keys) // SAMPLED_TENSORS)]:
        with suppress(ReadError):
            yield other_side.tensors[key]
