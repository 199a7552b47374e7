"""What an error at one node does to the outputs: the rest of the model is replayed from the tensors of one kept run."""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import TypeVar

import numpy as np

from compare_tensors.backends.onnx_model import OnnxBackend, last_uses
from compare_tensors.backends.runtime import RunError, Value, Values, is_array, is_float
from compare_tensors.backends.store import Store
from compare_tensors.core import progress
from compare_tensors.model.network import Network, Node

Item = TypeVar("Item")

NODE_WORK = 1e6  # multiplications that take as long as starting one node
RANKING_WORK = 1e11  # multiplications that a comparison spends on its ranking: a second or two
RANKING_REPLAYS = (8, 256)  # the fewest and the most


class KeptRun:
    """Every tensor of one run. Raises RunError.

    Tensors and weights stay in memory until they fill `room` bytes. An `earlier` run of the model lends its weights.
    """

    def __init__(self, backend: OnnxBackend, inputs: Values, room: int = 0, earlier: "KeptRun | None" = None) -> None:
        self.backend, self.network, self.room, self._earlier = backend, backend.network, room, earlier
        self.multiplications: dict[Node, int] = {}
        self.kinds: dict[str, tuple[np.dtype, tuple[int, ...]]] = {}  # the dtype and shape of each array
        self._held: Values = {}
        self._store = Store()
        for name, value in inputs.items():
            self._keep(name, value)
        for node in self.network.nodes:
            if earlier is not None and self.network.is_fixed(node):
                continue
            arguments = [self.value(name) for name in node.reads]
            outputs = backend.run(node.proto, arguments)
            for name, value in zip(node.outputs, outputs, strict=True):
                self._keep(name, value)
            self.multiplications[node] = _multiplications(node, arguments, outputs[0])
        self._spent = last_uses(self.network.nodes)

    @property
    def work(self) -> float:
        """Of one run, in multiplications."""
        return sum(self.multiplications.values()) + NODE_WORK * (len(self.network.nodes) + 1)

    def value(self, name: str) -> Value:
        if name in self._held or not name:
            return self._held.get(name)
        if name in self._store:
            return self._store[name].array()
        if self._earlier is not None:
            return self._earlier.value(name)
        weight = self.network.weight(name)
        if weight.nbytes <= self.room:
            self._keep(name, weight)
        return weight

    def outputs_with(self, changes: Mapping[str, Callable[[Value], Value]]) -> Values:
        """The outputs that differ once each of these tensors is changed as it is made. Raises RunError."""
        changed: Values = {}
        outputs: Values = {}
        for node in self.network.nodes[min(self.network.producer[name].index for name in changes) :]:
            if node.outputs[0] not in self.network.measures and not changed.keys().isdisjoint(node.reads):
                arguments = [changed[name] if name in changed else self.value(name) for name in node.reads]
                changed.update(zip(node.outputs, self.backend.run(node.proto, arguments), strict=True))
            for name in node.outputs:
                if name in changes:
                    changed[name] = changes[name](changed[name] if name in changed else self.value(name))
                if name in changed and name in self.network.outputs:
                    outputs[name] = changed[name]
            for name in self._spent[node.index]:
                changed.pop(name, None)
        return outputs

    def _keep(self, name: str, value: Value) -> None:
        if is_array(value):
            self.kinds[name] = value.dtype, value.shape
            if value.nbytes > self.room:
                self._store.add(name, value)
                return
            self.room -= value.nbytes
        self._held[name] = value


def _multiplications(node: Node, arguments: Sequence[Value], output: Value) -> int:
    """A node that is no product counts one for each value that it makes."""
    if not is_array(output):
        return 0
    match node.op_type.removeprefix("Fused"):
        case "MatMul":
            return output.size * arguments[0].shape[-1]
        case "Gemm":
            return arguments[0].size * output.shape[1]
        case "Conv":
            return output.size * math.prod(arguments[1].shape[1:])
        case "ConvTranspose":
            return arguments[0].size * math.prod(arguments[1].shape[1:])
        case "LSTM" | "GRU" | "RNN":
            return math.prod(arguments[0].shape[:2]) * (arguments[1].size + arguments[2].size)
    return output.size


def relative_error(right: Value, got: Value) -> float:
    """In L2. Infinite for another shape, or for a non-finite value that only one side has."""
    if not (is_array(right) and is_array(got)) or right.shape != got.shape:
        return math.inf
    with np.errstate(all="ignore"):
        ours, theirs = np.asarray(right, np.float64).ravel(), np.asarray(got, np.float64).ravel()
        error = theirs - ours
        if not math.isfinite(squares := error @ error):
            alike = ~np.isfinite(ours) & ((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))
            ours, error = ours[~alike], error[~alike]
            squares = error @ error
        if not math.isfinite(squares):
            return math.inf
        return math.sqrt(squares / (ours @ ours or ours.size)) if squares else 0.0


@dataclass(frozen=True)
class Effect:
    """Of one item's error, with everything else exact."""

    power: float  # the square of the error at the outputs; those of independent errors add up
    is_measured: bool = True  # or else it is its part of a group's


def effects(own: Mapping[Item, float], measure: Callable[[Sequence[Item]], float], replays: int) -> dict[Item, Effect]:
    """`own` has each item's error where it arises, in the graph's order; `measure` gives the power of some together.

    Where there are more items than replays, neighbours are measured together and the worst groups are halved.
    """
    position = {item: at for at, item in enumerate(own)}
    found: dict[Item, Effect] = {}
    groups: list[tuple[float, int, Sequence[Item]]] = []  # a heap, by the largest estimate in each

    def take(group: Sequence[Item]) -> None:
        power, total = measure(group), sum(own[item] * own[item] for item in group)
        for item in group:  # any one link of a chain that overflows does all the harm
            part = 1.0 if math.isinf(total) else own[item] ** 2 / total if total else 1 / len(group)
            found[item] = Effect(power * part if part else 0.0, is_measured=len(group) == 1 or not power)
        if len(group) > 1 and power and math.isfinite(total):
            heapq.heappush(groups, (-max(found[item].power for item in group), position[group[0]], group))
        advance(1)

    survey = [[item] for item in own] if len(own) <= replays else _survey(own, replays // 3 + 1)
    with progress.track("Following each error to the outputs", min(len(own), replays)) as advance:
        for each in survey:
            take(each)
        for _ in range((replays - len(survey)) // 2):
            if groups:
                worst = heapq.heappop(groups)[2]
                take(worst[: len(worst) // 2])
                take(worst[len(worst) // 2 :])
    return {item: found[item] for item in own}


def _survey(own: Mapping[Item, float], most: int) -> list[list[Item]]:
    """At most so many groups of neighbours, and as many again of chains that overflow."""
    runs = groupby(own, lambda item: math.isfinite(own[item]))
    chains = [list(run) for is_finite, run in runs if not is_finite]
    others = [[item] for item in own if math.isfinite(own[item])]
    groups = []
    for parts in (chains, others):
        length = math.ceil(len(parts) / most) or 1
        groups += [list(chain(*parts[start : start + length])) for start in range(0, len(parts), length)]
    return groups


def shares(powers: Mapping[Item, float]) -> dict[Item, float]:
    """They sum to one. Items that make an output non-finite divide it all among them."""
    if math.isinf(total := sum(powers.values())):
        return shares({item: float(math.isinf(power)) for item, power in powers.items()})
    return {item: power / total if total else 0.0 for item, power in powers.items()}


def output_effects(
    backend: OnnxBackend, inputs: Values, theirs: Mapping[str, Callable[[], np.ndarray]], added: Mapping[str, float]
) -> dict[str, Effect]:
    """For each tensor in `added`, what the error that the other side adds there does to the model's outputs.

    `theirs` gives the other side's tensors as the model's nodes take them. Empty if the model does not run.
    """
    network = backend.network
    try:
        kept = KeptRun(backend, inputs)
    except RunError:
        return {}

    def with_error(name: str, value: Value) -> Value:
        return _with_error(value, theirs[name](), _replayed(kept, name, theirs))

    def measure(names: Sequence[str]) -> float:
        try:
            outputs = kept.outputs_with({name: partial(with_error, name) for name in names})
        except RunError:  # a wrong index or length
            return math.inf
        return sum(relative_error(kept.value(name), got) ** 2 for name, got in outputs.items() if is_array(got))

    own = {name: added[name] for name in _made(network, added) if added[name] and name in theirs}
    fewest, most = RANKING_REPLAYS
    return effects(own, measure, min(max(int(RANKING_WORK / kept.work), fewest), most))


def _made(network: Network, names: Iterable[str]) -> list[str]:
    return sorted((name for name in names if name in network.producer), key=network.producer.__getitem__)


def _replayed(kept: KeptRun, name: str, theirs: Mapping[str, Callable[[], np.ndarray]]) -> Value:
    """The tensor as the model's nodes make it of the other side's."""
    nodes, frontier = kept.network.upstream([name], lambda each: each in theirs or each in kept.network.fixed)
    values = {each: theirs[each]() for each in frontier if each in theirs}
    for node in nodes:
        arguments = [values[each] if each in values else kept.value(each) for each in node.reads]
        values.update(zip(node.outputs, kept.backend.run(node.proto, arguments), strict=True))
    return values[name]


def _with_error(value: Value, theirs: Value, replayed: Value) -> Value:
    """`value` plus the error of `theirs` against `replayed`."""
    if not is_array(value) or not value.shape == theirs.shape == replayed.shape:
        return value
    if not is_float(value):
        return np.asarray(np.where(theirs == replayed, value, theirs), value.dtype)
    with np.errstate(all="ignore"):
        # In this order, a mask of -3e38 against one of -65504 does not cancel to zero.
        moved = theirs.astype(value.dtype) + (value - replayed)
        is_inherited = (theirs == replayed) | ~np.isfinite(replayed)
        return np.asarray(np.where(is_inherited, value, moved), value.dtype)
