"""A graph that computes some tensors as the reference does and the rest as the candidate does.

It is built backwards from the outputs, so it holds no node, cast or weight that nothing reads.
"""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from compare_tensors.backends.runtime import Value, Values, element_type, is_float
from compare_tensors.model.network import Network
from compare_tensors.repairing import forms
from compare_tensors.repairing.alignment import Alignment
from compare_tensors.replay.downstream import KeptRun


class Side(IntEnum):
    REFERENCE = 0
    CANDIDATE = 1
    BRIDGE = 2  # a conversion from one to the other


class Key(NamedTuple):
    side: Side
    name: str


@dataclass(frozen=True, eq=False)
class Step:
    side: Side
    proto: onnx.NodeProto
    names: tuple[str, ...]  # what it reads, in its own model
    reads: tuple[Key, ...]
    outputs: tuple[Key, ...]


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    outputs: Mapping[str, Key]


class Mixer:
    def __init__(self, reference: KeptRun, candidate: Network, alignment: Alignment, ends: Mapping[str, str]) -> None:
        self.networks = reference.network, candidate
        self._forms, self._roots, self._ends = alignment.forms, alignment.roots, ends
        self._dtypes = {name: reference.kinds[name][0] for name in alignment.roots}
        self._bridges: dict[Key, Step] = {}
        self._keys = [Key(Side.REFERENCE, node.outputs[0]) for node in reference.network.nodes]
        self._constants = [key for key in self._keys if _is_length(key.name, reference)]
        self._constants += [Key(Side.REFERENCE, name) for name in reference.network.fixed]
        self._decoded = {name: self._decoding(name) for name in alignment.roots}

    def restoring(self, tensors: Container[str]) -> Plan:
        """The candidate, with these tensors computed as in the reference. The outputs have the candidate's names."""
        outputs = {name: self._for_candidate(name, tensors, True) for name in self.networks[1].outputs}
        return Plan(self._steps(outputs.values(), tensors), outputs)

    def spoiling(self, tensors: Collection[str]) -> Plan:
        """The reference, with only these tensors computed as in the candidate; the outputs are named as above.

        It is only for `run`, since it leaves out what a kept run has: the lengths, and all before those tensors.
        """
        ours, exact = self.networks[0], self._roots.keys() - tensors
        outputs = {self._ends[name]: self._for_reference(name, exact) for name in ours.outputs if name in self._ends}
        first = min(ours.producer[name].index for name in tensors)
        return Plan(self._steps(outputs.values(), exact, [*self._keys[:first], *self._constants]), outputs)

    def _steps(self, outputs: Iterable[Key], restored: Container[str], known: Iterable[Key] = ()) -> list[Step]:
        """Depth first, without recursion."""
        steps: list[Step] = []
        seen = set(known)
        pending: list[Key | Step] = [*reversed(list(outputs))]
        while pending:
            if isinstance(item := pending.pop(), Step):
                steps.append(item)
            elif item not in seen and (step := self._maker(item, restored)):
                seen.update(step.outputs)
                pending += [step, *step.reads[::-1]]
        return steps

    def _maker(self, key: Key, restored: Container[str]) -> Step | None:
        if key.side is Side.BRIDGE:
            return self._bridges[key]
        if (node := self.networks[key.side].producer.get(key.name)) is None:
            return None
        resolve = self._for_reference if key.side is Side.REFERENCE else self._for_candidate
        if node.op_type in ("Shape", "Size") and (uncast := self._in_any_form(key.side, node.reads[0], restored)):
            reads: tuple[Key, ...] = (uncast,)
        else:
            reads = tuple([resolve(name, restored) for name in node.reads])
        return Step(key.side, node.proto, node.reads, reads, tuple([Key(key.side, name) for name in node.outputs]))

    def _in_any_form(self, side: Side, name: str, restored: Container[str]) -> Key | None:
        """A tensor of the other side that has this one's shape, if this side would need a conversion to get it."""
        if side is Side.REFERENCE:
            return Key(Side.CANDIDATE, self._roots[name]) if name in self._roots and name not in restored else None
        form = self._forms.get(name)
        return Key(Side.REFERENCE, form.tensor) if form and form.tensor in restored else None

    def _for_reference(self, name: str, restored: Container[str]) -> Key:
        return self._decoded[name] if name in self._roots and name not in restored else Key(Side.REFERENCE, name)

    def _for_candidate(self, name: str, restored: Container[str], is_output: bool = False) -> Key:
        form = self._forms.get(name)
        if form is None or form.tensor not in restored or (form.was_quantized and (form.grid or not is_output)):
            return Key(Side.CANDIDATE, name)
        exact, dtype = Key(Side.REFERENCE, form.tensor), self._dtypes[form.tensor]
        if form.grid is None:
            return self._cast(exact, dtype, form.dtype)
        return self._bridge("QuantizeLinear", self._cast(exact, dtype, form.grid.scale.dtype), form.grid.names)

    def _decoding(self, tensor: str) -> Key:
        """The candidate's tensor in the reference's type, by the candidate's own conversions as far as they go."""
        theirs, name, wanted = self.networks[1], self._roots[tensor], self._dtypes[tensor]
        # Reading past its QuantizeLinear would make a runtime run the node before in float.
        if name in theirs.producer and (quantizer := forms.only_quantizer(theirs, name)):
            name = quantizer.outputs[0] if quantizer.outputs[0] in self._forms else name
        form = self._forms[name]
        is_quantized = form.grid is not None or form.was_quantized
        for node in theirs.consumers[name] if is_quantized or form.dtype != wanted else ():
            converted = self._forms.get(node.outputs[0])
            is_same = converted is not None and converted.tensor == tensor and converted.dtype == wanted
            if is_same and node.op_type == ("DequantizeLinear" if is_quantized else "Cast"):
                return Key(Side.CANDIDATE, node.outputs[0])
        if form.grid is None:
            root = self._roots[tensor]
            return self._cast(Key(Side.CANDIDATE, root), self._forms[root].dtype, wanted)
        floats = self._bridge("DequantizeLinear", Key(Side.CANDIDATE, name), form.grid.names)
        return self._cast(floats, form.grid.scale.dtype, wanted)

    def _cast(self, source: Key, dtype: np.dtype, wanted: np.dtype) -> Key:
        return source if dtype == wanted else self._bridge("Cast", source, (), wanted.name, to=element_type(wanted))

    def _bridge(self, op_type: str, source: Key, weights: Sequence[str], label: str = "", **attributes: int) -> Key:
        key = Key(Side.BRIDGE, f"{source.name}_{source.side.name[:3].lower()}_{label or op_type}")
        if key not in self._bridges:
            names = (source.name, *weights)
            proto = helper.make_node(op_type, names, [key.name], key.name)
            proto.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
            reads = (source, *(Key(Side.CANDIDATE, name) for name in weights))
            self._bridges[key] = Step(Side.BRIDGE, proto, names, reads, (key,))
        return self._bridges[key].outputs[0]


def run(plan: Plan, kept: tuple[KeptRun, KeptRun]) -> Values:
    """Node by node, so in true half precision. What a kept run has already computed is taken from it."""
    changed: dict[Key, Value] = {}
    last_reader: dict[Key, Step | None] = {key: step for step in plan.steps for key in step.reads}
    last_reader |= dict.fromkeys(plan.outputs.values())

    def value(key: Key) -> Value:
        return changed[key] if key in changed else kept[key.side].value(key.name)

    for step in plan.steps:
        if step.side is Side.BRIDGE or _is_changed(step, changed, kept[step.side]):
            backend = kept[min(step.side, Side.CANDIDATE)].backend
            changed.update(zip(step.outputs, backend.run(step.proto, list(map(value, step.reads))), strict=True))
        for key in step.reads:
            if last_reader.get(key) is step:
                changed.pop(key, None)
    return {name: value(key) for name, key in plan.outputs.items()}


def _is_changed(step: Step, changed: Container[Key], kept: KeptRun) -> bool:
    reads = zip(step.reads, step.names, strict=True)
    return any(key in changed or key != (step.side, name) for key, name in reads) and not _is_length(
        step.outputs[0].name, kept
    )


def _is_length(name: str, kept: KeptRun) -> bool:
    """These stay what they were in the kept run."""
    return name in kept.network.measures and not is_float(kept.value(name))
