"""A few nodes, the values that the other side fed them, and what it got: replayed as they are, or edited."""

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from compare_tensors.backends.onnx_model import OnnxBackend, last_uses
from compare_tensors.backends.runtime import RunError, Value, Values, is_float
from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.tensor import Origin
from compare_tensors.model import operators
from compare_tensors.model.network import SMALL_WEIGHT, Node
from compare_tensors.noise.bound import Bound, bound_of
from compare_tensors.noise.distance import HALF_PRECISIONS, Miss, miss
from compare_tensors.noise.propagation import Arithmetic, Disturbance
from compare_tensors.replay.edits import Edit, Hypothesis, edited, reading
from compare_tensors.replay.simulation import Rounding, simulated, terms
from compare_tensors.results.run_findings import Scope

KEPT_BYTES = 128 << 20  # of a span's inner values, so that an edit reruns only what follows it
LOOP_SECONDS = 0.25  # for a node with a body, on top of twenty times what it took unedited
RUN_COST = 30_000  # what starting a node costs, in values computed
DRAWS = 3  # simulated runs behind a bound

Runner = Callable[[Node, onnx.NodeProto, Sequence[Value], float | None], list[Value]]


class Span:
    def __init__(
        self,
        backend: OnnxBackend,
        nodes: Sequence[Node],
        given: Values,
        target: str,
        wanted: np.ndarray,
        precision: str = "fp32",
        origins: Mapping[str, Origin] | None = None,
        rounding: Rounding | None = None,
    ) -> None:
        self.backend, self.network = backend, backend.network
        self.nodes, self.given, self.target, self.wanted = nodes, given, target, wanted
        self.precision, self.origins, self.rounding = precision, origins or {}, rounding or Rounding(precision)
        self.core = [node for node in nodes if not self.network.is_fixed(node)] or list(nodes)
        self.skip: np.ndarray | None = None  # positions of the target that prove nothing
        self.work = 0  # values computed so far
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.dtypes: dict[str, np.dtype] = {}
        self._noise: Miss | None = None
        self._lenient_noise: Miss | None = None
        self._steady_noise: Miss | None = None
        self._spent = last_uses(nodes)
        self._kept: Values = {}
        self._kept_bytes = 0
        self._patience: dict[Node, float] = {}  # seconds
        self.baseline = self.replay(watch=self._keep)
        self.before = self.miss(self.baseline)

    def replay(
        self, edits: Hypothesis = (), watch: Disturbance | None = None, run: Runner | None = None
    ) -> np.ndarray | None:
        """The target, or None if the edited nodes will not run.

        `watch` sees, and may replace, every value. `run` runs each node in the backend's place.
        """
        values = {name: _watched(watch, name, value) for name, value in self.given.items()}
        by_node: dict[Node, list[Edit]] = {}
        for edit in edits:
            by_node.setdefault(edit.node, []).append(edit)
        changed: set[str] = set()
        needed = {self.target, *(name for edit in edits for name in edit.reads)}
        for node in self.nodes:
            is_changed = bool(watch or run) or node in by_node or not changed.isdisjoint(node.reads)
            if not is_changed and all(name in self._kept for name in node.outputs):
                outputs = [self._kept[name] for name in node.outputs]
            elif (computed := self._run(node, by_node.get(node, ()), values, run)) is None:
                return None
            else:
                outputs = computed
            changed.update(node.outputs if is_changed else ())
            values |= {name: _watched(watch, name, value) for name, value in zip(node.outputs, outputs, strict=False)}
            for name in self._spent[node.index]:
                if name not in needed:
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

    def ignoring(self, positions: np.ndarray | None) -> "Span":
        """The same span, in which these positions of the target do not count."""
        if positions is None:
            return self
        span = copy.copy(self)
        span.skip, span._noise, span._lenient_noise, span._steady_noise = positions, None, None, None
        span.before = span.miss(span.baseline)
        return span

    def in_own_types(self, node: Node, arguments: Sequence[Value]) -> list[Value]:
        """Arguments that were widened, as the model has them."""
        dtypes = (self.dtypes.get(name) or getattr(self.value(name), "dtype", None) for name in node.reads)
        return [
            value.astype(dtype) if is_float(value) and dtype is not None else value
            for value, dtype in zip(arguments, dtypes, strict=False)
        ]

    @cached_property
    def centre(self) -> np.ndarray | None:
        """The target without the model's own half-precision roundings."""
        is_narrow = any(kind_of(dtype) == "f" and dtype.itemsize < 4 for dtype in self.dtypes.values())
        widened = simulated(self, None) if is_narrow else None
        return self.baseline if widened is None else widened

    def bound(self, is_lenient: bool = False, draws: int = DRAWS) -> Bound:
        """What the run's rounding can do to a float target; leniently, even if all its kernels are narrow inside."""
        rounding = replace(self.rounding, scope=Scope.ALL, is_lenient=True) if is_lenient else self.rounding
        assert self.centre is not None
        bound = self._bound(self.centre, rounding, draws)
        self._lenient_noise = bound.limit if is_lenient and draws == DRAWS else self._lenient_noise
        return bound

    def noise(self) -> Miss:
        """The most that arithmetic alone can put between a replay and the other side."""
        if not is_float(self.baseline):
            return Miss(0.0, 0.0)
        if self._noise is None:
            assert self.centre is not None
            limit = self._bound(self.centre, self.rounding, self._draws).limit
            self._noise = self._with_own_rounding(limit)
        return self._noise

    def steady_noise(self, edits: Hypothesis) -> Miss:
        """The same, if rounding tips no decision. One that it tips moves the target so far that anything would fit."""
        if edits and self.before.l2 == math.inf:
            return self._steady(edits)
        if not self.decisions:
            return self.noise()
        self._steady_noise = self._steady_noise or self._steady(())
        return self._steady_noise

    @property
    def is_quiet(self) -> bool:
        return self.before.l2 <= self.arithmetic.one_rounding(self.noise())

    @property
    def half_noise(self) -> float:
        if not is_float(self.baseline):
            return 0.0
        return self._with_own_rounding(self._lenient_noise or self.bound(is_lenient=True).limit).l2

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

    @property
    def _draws(self) -> int:
        return DRAWS if self.precision in HALF_PRECISIONS else 1  # float32's margin is wide enough for one

    def _steady(self, edits: Hypothesis) -> Miss:
        calm, decided = self.decided(edits)
        if calm is None or not is_float(calm):
            return Miss(0.0, 0.0)
        return self._bound(calm, self.rounding, self._draws, edits, decided).limit

    def _bound(
        self, centre: np.ndarray, rounding: Rounding, draws: int, edits: Hypothesis = (), decided: Values | None = None
    ) -> Bound:
        runs = (simulated(self, rounding, draw, edits, decided) for draw in range(draws))
        arithmetic = self.arithmetic if rounding.scope is Scope.ALL else replace(self.arithmetic, precision="fp32")
        skip = self.skip if centre.shape == self.wanted.shape else None
        masks = self.target in self.network.masks
        return bound_of(centre, runs, self.arithmetic.margin, arithmetic.least, masks, skip, self.arithmetic.least_gain)

    def _with_own_rounding(self, limit: Miss) -> Miss:
        if self.centre is None or self.centre is self.baseline:
            return limit
        own = miss(self.baseline, self.centre, self.target in self.network.masks)
        return limit if own.l2 == math.inf else Miss(math.hypot(limit.l2, own.l2), limit.peak + own.peak)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        axes = [1]
        for node in self.core:
            if node.op_type in operators.SAMPLERS:
                axes += (*(self.shape(node.reads[0]) or ())[-3:], *(self.shape(node.outputs[0]) or ())[-3:])
        saturating = {node.outputs[0] for node in self.core if node.op_type in operators.SATURATING}
        longest = max((terms(self, node) for node in self.core), default=1), max(axes)
        return Arithmetic(self.precision, self._exact(), saturating, self.network.masks, self.origins, *longest)

    @cached_property
    def coordinates(self) -> set[str]:
        """Scales and sizes, which no runtime rounds."""
        return {name for node in self.nodes if node.op_type in ("Resize", "Upsample") for name in node.reads[1:]}

    def _exact(self) -> set[str]:
        names = {name for node in self.nodes for name in (*node.reads, *node.outputs)}
        exact = (names & self.network.fixed) | (names & self.network.measures) | self.coordinates
        if self.precision in ("fp32", "fp64"):  # both sides took a step from the very same value
            stepped = [node for node in self.core if self._steps_exactly(node)]
            exact |= {name for node in stepped for name in node.reads if name in self.given}
        return exact

    def _steps_exactly(self, node: Node) -> bool:
        """A quantiser first divides, or multiplies by the reciprocal, which is exact only for a power of two."""
        if node.op_type == "QuantizeLinear":
            scale = self.operand(node, 1)
            return is_float(scale) and bool((np.frexp(scale.astype(np.float32))[0] == 0.5).all())
        return node.op_type in operators.STEPPED and "Quant" not in node.op_type

    def _keep(self, name: str, values: np.ndarray) -> np.ndarray:
        self.shapes[name], self.dtypes[name] = values.shape, values.dtype
        if name not in self.given and (values.size <= SMALL_WEIGHT or self._kept_bytes + values.nbytes <= KEPT_BYTES):
            self._kept[name] = values
            self._kept_bytes += values.nbytes
        return values

    def _run(self, node: Node, edits: Sequence[Edit], values: Values, run: Runner | None) -> list[Value] | None:
        if (arguments := self.backend.arguments(reading(node, edits), values)) is None:
            return None
        start, seconds = time.perf_counter(), self._patience.get(node)
        function = next((edit.function for edit in reversed(edits) if edit.function), None)
        try:
            with np.errstate(all="ignore"):
                proto, arguments = edited(node.proto, arguments, edits)
                if function:
                    outputs = [np.asarray(function(arguments))]
                else:
                    outputs = (
                        run(node, proto, arguments, seconds) if run else self.backend.run(proto, arguments, seconds)
                    )
        except (RunError, ValueError):  # an edit that does not suit these shapes
            outputs = None
        if seconds is None and node.op_type in operators.CONTROL_FLOW:  # an edit can make a Loop endless
            self._patience[node] = LOOP_SECONDS + 20 * (time.perf_counter() - start)
        self.work += RUN_COST + sum(value.size for value in (*arguments, *(outputs or ())) if hasattr(value, "size"))
        return outputs


def _watched(watch: Disturbance | None, name: str, value: Value) -> Value:
    return watch(name, value) if watch is not None and isinstance(value, np.ndarray) else value
