"""The parts of the reference that can be restored one by one, and what each costs."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnx import helper

from compare_tensors.model import operators
from compare_tensors.model.model import stored_tensors, subgraphs
from compare_tensors.model.network import Network, Node
from compare_tensors.repairing import forms
from compare_tensors.repairing.alignment import Alignment
from compare_tensors.replay.downstream import KeptRun
from compare_tensors.results.repair import Cost


@dataclass(frozen=True, eq=False)
class Unit:
    """The nodes between some paired tensors and the last ones before them."""

    tensors: tuple[str, ...]  # the outputs of one node
    nodes: tuple[Node, ...]
    reads: tuple[str, ...]  # paired tensors
    weights: Mapping[str, int]  # the bytes of each
    multiplications: int
    precision: str  # in the candidate
    error: float  # from exact inputs, in relative L2

    @property
    def main(self) -> Node:
        """The node that it is known by."""
        return next((node for node in self.nodes if node.op_type in operators.HEAVY), self.nodes[-1])


def lossy_units(kept: KeptRun, alignment: Alignment, culprits: Collection[str] = ()) -> list[Unit]:
    """Those that the candidate computes otherwise or more coarsely, and these nodes; in the graph's order."""
    network, made = kept.network, defaultdict(list)
    for name in alignment.roots:
        if name in network.producer:
            made[network.producer[name]].append(name)
    units = []
    for last, tensors in sorted(made.items()):
        error = max(alignment.errors[name] for name in tensors)
        precision = forms.coarsest(*(alignment.precisions[name] for name in tensors))
        is_exact = not error and precision == forms.HALVES.get(kept.kinds[tensors[0]][0].name, "fp32")
        if is_exact and last.name not in culprits:
            continue
        behind = network.upstream(tensors, lambda name: name in alignment.roots or name in network.measures)[0]
        nodes = tuple(node for node in behind if not network.is_fixed(node)) or (last,)
        reads = dict.fromkeys(name for node in nodes for name in node.reads if name in alignment.roots)
        multiplications = sum(kept.multiplications[node] for node in nodes)
        weights = _weights(network, behind)
        units.append(Unit(tuple(tensors), nodes, tuple(reads), weights, multiplications, precision, error))
    return units


def _weights(network: Network, nodes: Sequence[Node]) -> dict[str, int]:
    tensors = {name: network.weights[name] for node in nodes for name in node.reads if name in network.weights}
    bodies = (body for node in nodes for body in subgraphs(node.proto))
    tensors |= {tensor.name: tensor for body in bodies for tensor in stored_tensors(body)}
    return {
        name: math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for name, tensor in tensors.items()
    }


def cost_of(units: Collection[Unit]) -> Cost:
    weights = {name: size for unit in units for name, size in unit.weights.items()}
    nodes = {node for unit in units for node in unit.nodes}
    return Cost(len(nodes), sum(weights.values()), sum(unit.multiplications for unit in units))


def relative_costs(units: Collection[Unit]) -> dict[Unit, float]:
    """Its share of the bytes plus its share of the multiplications."""
    total = cost_of(units)
    return {
        unit: sum(unit.weights.values()) / (total.bytes or 1) + (unit.multiplications + 1) / (total.multiplications + 1)
        for unit in units
    }


def with_enclosed(chosen: Iterable[Unit], units: Sequence[Unit], outputs: Collection[str]) -> frozenset[Unit]:
    """Also the light nodes that lie between restored ones only. They cost less than converting there and back."""
    restored = frozenset(chosen)
    maker = {name: unit for unit in units for name in unit.tensors}
    readers: dict[Unit, list[Unit]] = defaultdict(list)
    between: dict[Unit, None] = {}
    for unit in units:
        sources = [maker[name] for name in unit.reads if name in maker]
        for source in sources:
            readers[source].append(unit)
        is_light = unit.main.op_type not in operators.HEAVY and not any(name in outputs for name in unit.tensors)
        if is_light and sources and all(source in restored or source in between for source in sources):
            between[unit] = None
    enclosed = set(restored)
    for unit in reversed(between):
        if readers[unit] and enclosed.issuperset(readers[unit]):
            enclosed.add(unit)
    for unit in between:  # a source that was left out has an outside reader, and so ends the enclosure
        if unit not in restored and not enclosed.issuperset(maker[name] for name in unit.reads if name in maker):
            enclosed.discard(unit)
    return frozenset(enclosed)
