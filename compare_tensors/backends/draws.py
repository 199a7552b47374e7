"""Further random inputs, each of a kind that the first draw is not, since a fault may need just that to show."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from compare_tensors.backends import random_inputs
from compare_tensors.backends.runtime import Value, Values, is_array, is_float
from compare_tensors.model.network import Declared, Network
from compare_tensors.options import Options

LARGE = 30  # times the usual spread: beyond a ReLU6's bound, and now and then beyond exp's range
FEW = 4  # values; an input of no more is a setting, such as a scale or a count, and stays as it is
IMAGE_RANK = 4
# What is added to the first free length, and more to each further one. A network with strides may need the second.
STRETCHES = (3, 32)
LONGEST_BAKED = 513  # a draw beyond this length could cost far more than the comparison itself


@dataclass(frozen=True)
class Draw:
    kind: str
    tries: Sequence[Values]  # the first on which the model runs is meant


def further_draws(
    network: Network,
    first: Values,
    given: Values,
    options: Options,
    hints: Mapping[str, Declared] | None = None,
    has_any_range: bool = True,
    ends: Sequence[int] = (),
) -> Iterator[Draw]:
    """What is `given` stays. A model in half precision or a calibrated one does not take `any range` of values.

    `ends` are those of Slices, at which a length may have been baked in.
    """
    if lengths := _other_lengths(network, first, given, options, hints):
        yield Draw("other lengths", lengths)
    if lengths := _beyond_ends(network, first, given, options, hints, ends):
        yield Draw("a length beyond the end of a Slice", lengths)
    invented = {name: value for name, value in first.items() if name not in given and is_array(value)}
    masks = {name for name, value in invented.items() if value.ndim and random_inputs.is_mask(network, name, value)}
    floats = {name for name, value in invented.items() if is_float(value) and value.size > FEW} - masks
    signed = {name for name in floats if not random_inputs.must_be_positive(network, name)}
    kinds: list[tuple[str, set[str], Callable[[np.ndarray], Value]]] = [
        ("padding on the left", masks, _left_padded),
        ("negative regions", signed if has_any_range else set(), _with_negative_region),
        ("ties", signed, lambda values: np.rint(2 * values) / 2),
        ("large values", floats if has_any_range else set(), lambda values: LARGE * values),
    ]
    for kind, names, change in kinds:
        if names:
            yield Draw(kind, [first | {name: np.asarray(change(first[name]), first[name].dtype) for name in names}])


def _other_lengths(
    network: Network, first: Values, given: Values, options: Options, hints: Mapping[str, Declared] | None
) -> list[Values]:
    """Every free axis is longer than one and unlike the others; failing that, only the batch is."""
    places = random_inputs.open_axes(network, given, options, hints)
    usual, stretched = _free_lengths(places, first)
    batches = {key: 2 for key, length in usual.items() if length == 1}
    # Axes without names may have to agree from one input to the next, so those go by their place.
    order = list(dict.fromkeys(places[key][1] if ":" in key else key for key in stretched))
    turn = {key: 1 + order.index(places[key][1] if ":" in key else key) for key in stretched}
    choices = [{key: usual[key] + step * turn[key] for key in stretched} for step in STRETCHES if stretched]
    choices = [*(batches | choice for choice in choices), *([batches, *choices] if batches else ())]
    defaults = random_inputs.FREE_LENGTHS[0]
    return [random_inputs.drawn(network, given, options, hints, defaults, usual | choice) for choice in choices]


def _beyond_ends(
    network: Network,
    first: Values,
    given: Values,
    options: Options,
    hints: Mapping[str, Declared] | None,
    ends: Sequence[int],
) -> list[Values]:
    """The longest first, since it passes the other ends too."""
    usual, stretched = _free_lengths(random_inputs.open_axes(network, given, options, hints), first)
    shortest = min((usual[key] for key in stretched), default=LONGEST_BAKED)
    unreached = sorted((end for end in ends if shortest <= end < LONGEST_BAKED), reverse=True)[: len(STRETCHES)]
    choices = (dict.fromkeys(stretched, end + step) for end in unreached for step in STRETCHES)
    defaults = random_inputs.FREE_LENGTHS[0]
    return [random_inputs.drawn(network, given, options, hints, defaults, usual | choice) for choice in choices]


def _free_lengths(places: Mapping[str, tuple[str, int]], first: Values) -> tuple[dict[str, int], list[str]]:
    """Those of the first draw, and which of them are neither a batch nor channels."""
    usual = {
        key: first[name].shape[axis] for key, (name, axis) in places.items() if "+" not in key and is_array(first[name])
    }
    channels = {key for key, (name, axis) in places.items() if axis == 1 and np.ndim(first[name]) >= IMAGE_RANK}
    return usual, [key for key, length in usual.items() if length != 1 and key not in channels]


def _left_padded(mask: np.ndarray) -> np.ndarray:
    padded = np.ones_like(mask)
    padded[..., : mask.shape[-1] // 4] = 0
    return padded


def _with_negative_region(values: np.ndarray) -> np.ndarray:
    """Half of the rows, and nearly flat, so that whole windows are negative further on too."""
    shifted = values.copy()
    rows = np.moveaxis(shifted, -min(values.ndim, 2), 0)
    half = max(len(rows) // 2, 1)
    rows[:half] = rows[:half] / 8 - 2
    return shifted
