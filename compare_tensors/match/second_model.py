"""A second model as the other side: its inputs and outputs paired with the first's, and its tensors from one run."""

from collections.abc import Mapping

from compare_tensors.backends.inputs import fitted
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Values, is_array
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.core.wording import listed, printable
from compare_tensors.match import structure
from compare_tensors.match.dumps import stated_pairs
from compare_tensors.match.names import pair_names
from compare_tensors.match.other_side import OtherSide
from compare_tensors.model.network import Network
from compare_tensors.model.precision import model_precision
from compare_tensors.options import Options


def paired_ends(ours: Network, theirs: Network, options: Options, flipped: bool) -> tuple[dict[str, str], list[str]]:
    """Inputs and outputs by name, and those left by position; with notes on what was assumed."""
    stated = stated_pairs(options, {**ours.inputs, **ours.producer}, {**theirs.inputs, **theirs.producer}, flipped)
    ends = dict(stated)
    by_position: dict[str, str] = {}
    for here, there in ((list(ours.inputs), list(theirs.inputs)), (ours.outputs, theirs.outputs)):
        here, there = (
            [name for name in here if name not in stated],
            [key for key in there if key not in stated.values()],
        )
        ends |= pair_names(here, there)
        left, right = [name for name in here if name not in ends], [key for key in there if key not in ends.values()]
        if len(left) == len(right):
            by_position |= dict(zip(left, right, strict=True))
    if not any(name in ends or name in by_position for name in ours.outputs):
        raise UsageError(
            f"nothing to pair: {ours.label} gives {listed(ours.outputs)} and {theirs.label} gives "
            f"{listed(theirs.outputs)}; pair them with --names REFERENCE=CANDIDATE"
        )
    spelled = [printable(" = ".join(pair[:: -1 if flipped else 1])) for pair in by_position.items()]
    return ends | by_position, [f"Paired by position: {listed(spelled)}."] if spelled else []


def their_inputs(theirs: Network, ends: Mapping[str, str], inputs: Values) -> Values:
    names = {key: name for name, key in ends.items()}
    if missing := [key for key in theirs.inputs if names.get(key, key) not in inputs]:
        raise UsageError(f"{theirs.label}: only this model has the input {listed(missing)}; give it with --inputs")
    return {
        key: fitted(ArrayTensor(value), key, declared, theirs.label) if is_array(value) else value
        for key, declared in theirs.inputs.items()
        for value in [inputs[names.get(key, key)]]
    }


def model_side(
    ours: OnnxBackend,
    theirs: OnnxBackend,
    ends: Mapping[str, str],
    inputs: Values,
    options: Options,
    is_reference: bool,
) -> OtherSide:
    """`inputs` has the other model's names."""
    pairs, guessed = structure.align(ours, theirs, ends)
    recording = theirs.record(inputs)
    other_side = OtherSide(theirs, recording, {}, is_reference=is_reference, notes=list(recording.notes))
    other_side.precision = options.precision or model_precision(theirs.network)
    take_pairs(other_side, pairs, guessed)
    other_side.spare = [key for key in recording.tensors if key not in inputs]
    return other_side


def take_pairs(other_side: OtherSide, pairs: Mapping[str, str], guessed: set[str]) -> None:
    other_side.pairs = {name: key for name, key in pairs.items() if key in other_side.tensors}
    other_side.guessed = guessed
