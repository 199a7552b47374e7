"""A few nodes, the values that the other side fed them, and what it got: replayed as they are, or edited."""

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from compare_tensors.backends.ort.executor import Executor, Values, is_float, last_uses
from compare_tensors.backends.ort.runtime import RunError, Value
from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.tensor import Origin
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import HALF_PRECISIONS, Miss, disturbed, epsilon, miss, rounding

KEPT_BYTES = 128 << 20  # of a span's inner values, so that an edit reruns only what follows it
LOOP_SECONDS = 0.25  # for a node with a body, on top of twenty times what it took unedited
RUN_COST = 30_000  # what starting a node costs, in values computed
NOISE_MARGIN = Miss(6.0, 16.0)  # times what one rounding error in every value does
# Half-precision kernels work in float32 inside, so their errors are little more than those of storing the values.
HALF_NOISE_MARGIN = Miss(2.0, 16.0)
SUMMING = ("Reduce", "Global", "CumSum", "Softmax", "LogSoftmax")


@dataclass(frozen=True, eq=False)
class Edit:
    """One way in which the other side may have run a node differently."""

    node: Node
    cause: str
    name: str  # the attribute, weight or operator
    ours: Any = None
    theirs: Any = None
    phrase: str = ""  # follows "the candidate", where the two values do not say it
    rewrite: Callable[[onnx.NodeProto], None] | None = None
    # By position in `node.reads`: another value, or a function of the one that is there.
    operands: Mapping[int, Value] = field(default_factory=dict)
    function: Callable[[list[Value]], np.ndarray] | None = None  # in place of the operator
    inner: str = ""  # the node that is meant, if it is in this one's body
    stated: bool = False  # read from the other model rather than inferred

    @property
    def is_fitted(self) -> bool:
        return isinstance(self.theirs, float) and not self.stated


Hypothesis = tuple[Edit, ...]
Disturbance = Callable[[str, np.ndarray], np.ndarray]


class Span:
    def __init__(
        self,
        executor: Executor,
        nodes: Sequence[Node],
        given: Values,
        target: str,
        wanted: np.ndarray,
        precision: str = "fp32",
        origins: Mapping[str, Origin] | None = None,
    ) -> None:
        self.executor, self.network = executor, executor.network
        self.nodes, self.given, self.target, self.wanted = nodes, given, target, wanted
        self.precision, self.origins = precision, origins or {}
        self.margin = HALF_NOISE_MARGIN if precision in HALF_PRECISIONS else NOISE_MARGIN
        self.core = [node for node in nodes if not self.network.is_fixed(node)] or list(nodes)
        self.skip: np.ndarray | None = None  # positions of the target that prove nothing
        self.work = 0  # values computed so far
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._spent = last_uses(nodes)
        self._kept: Values = {}
        self._kept_bytes = 0
        self._patience: dict[Node, float] = {}  # seconds
        self.baseline = self.replay(watch=self._keep)
        self.before = self.miss(self.baseline)

    def replay(self, edits: Hypothesis = (), watch: Disturbance | None = None) -> np.ndarray | None:
        """The target, or None if the edited nodes will not run. `watch` sees, and may replace, every value."""
        values = {name: _watched(watch, name, value) for name, value in self.given.items()}
        by_node: dict[Node, list[Edit]] = {}
        for edit in edits:
            by_node.setdefault(edit.node, []).append(edit)
        changed: set[str] = set()
        for node in self.nodes:
            is_changed = watch is not None or node in by_node or not changed.isdisjoint(node.reads)
            if not is_changed and all(name in self._kept for name in node.outputs):
                outputs = [self._kept[name] for name in node.outputs]
            elif (computed := self._run(node, by_node.get(node, ()), values)) is None:
                return None
            else:
                outputs = computed
            changed.update(node.outputs if is_changed else ())
            values |= {name: _watched(watch, name, value) for name, value in zip(node.outputs, outputs, strict=False)}
            for name in self._spent[node.index]:
                if name != self.target:
                    values.pop(name, None)
        return values.get(self.target)

    def miss(self, values: np.ndarray | None) -> Miss:
        return miss(values, self.wanted, self.target in self.network.masks, self.skip)

    def operand(self, node: Node, position: int) -> Value:
        """What the node reads there, if that is at hand; None otherwise."""
        return self.value(node.reads[position] if position < len(node.reads) else "")

    def value(self, name: str) -> Value:
        if name in self.network.weights:
            return self.network.weight(name)
        return self.given.get(name, self._kept.get(name))

    def holds_floats(self, name: str) -> bool:
        weight = self.network.weights.get(name)
        if weight is None:
            return is_float(self.value(name))
        return kind_of(helper.tensor_dtype_to_np_dtype(weight.data_type)) == "f"

    def shape(self, name: str) -> tuple[int, ...] | None:
        weight = self.network.weights.get(name)
        return self.shapes.get(name) if weight is None else tuple(weight.dims)

    def disregard(self, positions: np.ndarray) -> None:
        self.skip = positions
        self.before = self.miss(self.baseline)

    def noise(self) -> Miss:
        """The most that arithmetic alone can explain, found by moving every value by a rounding error."""
        return self._plain_noise

    def steady_noise(self, edits: Hypothesis = ()) -> Miss:
        """The same, if rounding tips no decision. One that it tips moves the target so far that anything would fit."""
        return self._steadied(edits) if edits and self.before.l2 == math.inf else self._steady_noise

    @property
    def is_quiet(self) -> bool:
        """Whether its error is no more than one rounding of every value gives."""
        return self.before.l2 <= self.noise().l2 / self.growth / self.margin.l2

    @property
    def half_noise(self) -> float:
        """The most relative L2 that arithmetic can add, even if the long sums are kept in half precision too."""
        # Hardware that multiplies matrices in bfloat16 or tf32 sums in float32.
        narrow = [node for node in self.core if self.precision == "fp16" or node.op_type not in operators.HEAVY]
        return max(self.noise().l2, 2 * self._growth(narrow) * epsilon(self.precision))

    @cached_property
    def _plain_noise(self) -> Miss:
        return self._noise((), self.baseline, {})

    @cached_property
    def _steady_noise(self) -> Miss:
        return self._steadied(()) if self.decisions else self._plain_noise

    @cached_property
    def decisions(self) -> set[str]:
        """Its tensors that say which value is the largest, passes a threshold, and so on."""
        return {node.outputs[-1] for node in self.core if node.op_type in operators.DECIDERS} - self.network.measures

    def decided(self, edits: Hypothesis, watch: Disturbance | None = None) -> tuple[np.ndarray | None, Values]:
        """The target, and the decisions taken on the way to it."""
        taken: Values = {}

        def note(name: str, values: np.ndarray) -> np.ndarray:
            return taken.setdefault(name, values) if name in self.decisions else _watched(watch, name, values)

        return self.replay(edits, note), taken

    def _steadied(self, edits: Hypothesis) -> Miss:
        return self._noise(edits, *self.decided(edits))

    def _noise(self, edits: Hypothesis, calm: np.ndarray | None, decided: Values) -> Miss:
        if calm is None or not is_float(calm):
            return Miss(0.0, 0.0)
        step, is_mask = epsilon(self.precision), self.target in self.network.masks
        shake = self.shaking(step)
        moved = self.replay(edits, lambda name, values: decided[name] if name in decided else shake(name, values))
        if moved is not None and moved.shape == calm.shape:
            moved = np.where(np.isfinite(moved), moved, calm)
        probe = miss(moved, calm, is_mask, self.skip if calm.shape == self.wanted.shape else None)
        probe = probe if probe.l2 < math.inf else Miss(step, step)
        long_axes = self.growth * epsilon("fp32") / 2
        return Miss(
            self.margin.l2 * max(probe.l2, step / 2, long_axes),
            self.margin.peak * max(probe.peak, step, 4 * long_axes),
        )

    def shaking(self, step: float, salt: int = 0) -> Disturbance:
        """Moves whatever another runtime may have rounded differently; a negative step moves it the other way."""
        names = {name for node in self.nodes for name in (*node.reads, *node.outputs)}
        exact = (names & self.network.fixed) | (names & self.network.measures)
        exact |= {name for node in self.nodes if node.op_type in ("Resize", "Upsample") for name in node.reads[1:]}
        if self.precision == "fp32":  # both sides took a step from the very same value
            stepped = [node for node in self.core if node.op_type in operators.STEPPED and "Quant" not in node.op_type]
            exact |= {name for node in stepped for name in node.reads if name in self.given}
        saturating = {node.outputs[0] for node in self.core if node.op_type in operators.SATURATING}
        below_one = epsilon(self.precision) / 4 if self.precision in HALF_PRECISIONS else 2.0**-24  # a rounding there
        seeds: dict[str, int] = {}

        def shake(name: str, values: np.ndarray) -> np.ndarray:
            if not is_float(values):
                return values
            text = rounding(values, self.origins[name]) if name in self.origins else 0.0
            if not np.any(text) and name not in saturating and (name in exact or is_whole(values)):
                return values
            floor = text + (below_one if name in saturating else 2.0**-24 if self.precision == "fp16" else 0.0)
            return disturbed(
                values,
                step,
                math.copysign(1, step) * floor,
                seeds.setdefault(name, len(seeds)) + salt,
                name in self.network.masks,
            )

        return shake

    @cached_property
    def growth(self) -> float:
        """How many rounding errors pile up along the longest sum, or in the coordinates of the longest axis."""
        return self._growth(self.core)

    def _growth(self, nodes: Sequence[Node]) -> float:
        growth = 1.0
        for node in nodes:
            source, result = (
                self.shape(node.reads[0] if node.reads else "") or (1,),
                self.shape(node.outputs[0]) or (1,),
            )
            if node.op_type in operators.SAMPLERS:
                growth = max(growth, max(*source[-3:], *result[-3:]) / 2)
            elif node.op_type.startswith(SUMMING) or "Normalization" in node.op_type or node.op_type in operators.HEAVY:
                growth = max(growth, math.sqrt(self._terms(node, source, result)) / 4)
        return growth

    def _terms(self, node: Node, source: tuple[int, ...], result: tuple[int, ...]) -> int:
        if "Conv" in node.op_type:
            return math.prod((self.shape(node.reads[1]) or (1,))[1:])
        if node.op_type.startswith(("Instance", "Group", "MeanVariance")):
            return math.prod(source[2:])
        return (
            math.prod(source) // max(math.prod(result), 1)
            if source != result and "Mul" not in node.op_type
            else source[-1]
        )

    def _keep(self, name: str, values: np.ndarray) -> np.ndarray:
        self.shapes[name] = values.shape
        if name not in self.given and (values.size <= 4096 or self._kept_bytes + values.nbytes <= KEPT_BYTES):
            self._kept[name] = values
            self._kept_bytes += values.nbytes
        return values

    def _run(self, node: Node, edits: Sequence[Edit], values: Values) -> list[Value] | None:
        if (arguments := self.executor.arguments(node, values)) is None:
            return None
        start, seconds = time.perf_counter(), self._patience.get(node)
        function = next((edit.function for edit in reversed(edits) if edit.function), None)
        try:
            with np.errstate(all="ignore"):
                proto, arguments = _edited(node.proto, arguments, edits)
                outputs = (
                    [np.asarray(function(arguments))] if function else self.executor.run(proto, arguments, seconds)
                )
        except (RunError, ValueError):  # an edit that does not suit these shapes
            outputs = None
        if seconds is None and node.op_type in operators.CONTROL_FLOW:  # an edit can make a Loop endless
            self._patience[node] = LOOP_SECONDS + 20 * (time.perf_counter() - start)
        self.work += RUN_COST + sum(value.size for value in (*arguments, *(outputs or ())) if hasattr(value, "size"))
        return outputs


def _edited(proto: onnx.NodeProto, arguments: list[Value], edits: Sequence[Edit]) -> tuple[onnx.NodeProto, list[Value]]:
    if any(edit.rewrite for edit in edits):
        proto = copy.deepcopy(proto)
    for edit in edits:
        if edit.rewrite is not None:
            edit.rewrite(proto)
        for position, value in edit.operands.items():
            arguments += [None] * (position + 1 - len(arguments))
            arguments[position] = np.ascontiguousarray(value(arguments[position])) if callable(value) else value
    return proto, arguments


def _watched(watch: Disturbance | None, name: str, value: Value) -> Value:
    return watch(name, value) if watch is not None and isinstance(value, np.ndarray) else value


def is_whole(values: np.ndarray) -> bool:
    head = values.flat[:64]
    with np.errstate(all="ignore"):
        return bool((head == np.rint(head)).all() and (values == np.rint(values)).all())
