"""An ONNX model on a runtime. It runs one node at a time, so that nothing is fused and each tensor is freed early."""

import copy
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from compare_tensors.backends import recording, specification
from compare_tensors.backends.backend import Backend, Recording
from compare_tensors.backends.runtime import THREADS, RunError, Runtime, Session, Value, Values, element_type
from compare_tensors.core import native
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import printable
from compare_tensors.model import operators
from compare_tensors.model.model import captured, load_model
from compare_tensors.model.network import Network, Node

THREADED_FROM = 1 << 16  # values read by a heavy operator
KEPT_SESSIONS = {False: 2048, True: 32}  # without and with a pool of threads
YARDSTICK = "onnxruntime"


class OnnxBackend(Backend):
    """Weights are fed like any input, so that all nodes of one operator and attributes share a session."""

    def __init__(self, network: Network, runtime: Runtime, seed: int = 0) -> None:
        self.network, self.runtime, self.label, self.seed = network, runtime, network.label, seed
        self.narrowed: set[str] = set()  # operators that had to run in float32
        self.by_specification: set[str] = set()  # operators that the runtime would not run
        # These get a session for each shape: a Scan in a body, or the making of a body, needs to know them.
        self._shaped = set(operators.CONTROL_FLOW) | {function.name for function in network.model.proto.functions}
        self._sessions: dict[bool, OrderedDict[object, Session | RunError]] = {
            False: OrderedDict(),
            True: OrderedDict(),
        }

    def record(self, inputs: Values) -> Recording:
        return recording.recorded(self, inputs)

    @property
    def replayer(self) -> "OnnxBackend":
        return self

    def span(self, name: str, stop: Callable[[str], bool]) -> tuple[list[Node], list[str]]:
        return self.network.upstream([name], stop)

    def notes(self) -> list[str]:
        return self.runtime.notes(self.label)

    def arguments(self, node: Node, values: Mapping[str, Value]) -> list[Value] | None:
        """What the node reads, or None if some of it is not known."""
        found = []
        for name in node.reads:
            if name in values or not name:
                found.append(values.get(name))
            elif name in self.network.weights:
                found.append(self.network.weight(name))
            else:
                return None
        return found

    @cached_property
    def specified(self) -> "OnnxBackend":
        """The same model, run as the specification has it."""
        return OnnxBackend(self.network, specification.Specification(), self.seed)

    def run(self, proto: onnx.NodeProto, arguments: Sequence[Value], seconds: float | None = None) -> list[Value]:
        """The outputs that have a name. Raises RunError, also if a Loop goes on for more than `seconds`."""
        if proto.op_type in specification.UNTYPED:
            return specification.through_optional(proto.op_type, arguments)
        name = proto.name or next(filter(None, proto.output), "")
        try:
            with native.doing(f"{self.runtime.name} ran the {proto.op_type} node {name} of {self.label}"):
                return self._run(proto, arguments, seconds)
        except RunError as error:
            if proto.op_type not in self._shaped and operators.is_composed(proto, self.network.opsets):
                self._shaped.add(proto.op_type)
                return self.run(proto, arguments, seconds)
            if seconds is not None and not error.lacks_kernel:
                raise
            for stand_in in (self._widened, self._by_specification, self._narrowed):
                with suppress(RunError):
                    if (outputs := stand_in(proto, arguments, error)) is not None:
                        return outputs
            raise

    def _widened(self, proto: onnx.NodeProto, arguments: Sequence[Value], error: RunError) -> list[Value] | None:
        return self._in_float32(proto, arguments, "bfloat16") if error.lacks_kernel else None

    def _narrowed(self, proto: onnx.NodeProto, arguments: Sequence[Value], error: RunError) -> list[Value] | None:
        return self._in_float32(proto, arguments, "float64") if error.lacks_kernel else None

    def _is_own(self, proto: onnx.NodeProto) -> bool:
        node = self.network.producer.get(next(filter(None, proto.output), ""))
        return node is not None and node.proto is proto

    def _in_float32(self, proto: onnx.NodeProto, arguments: Sequence[Value], dtype: str) -> list[Value] | None:
        lacking = [value.dtype for value in arguments if _dtype_name(value) == dtype]
        if not lacking:
            return None
        fed = [value.astype(np.float32) if _dtype_name(value) == dtype else value for value in arguments]
        outputs = self._run(proto, fed, None)
        if self._is_own(proto):
            self.narrowed.add(proto.op_type)
        return [value.astype(lacking[0]) if _dtype_name(value) == "float32" else value for value in outputs]

    def _by_specification(self, proto: onnx.NodeProto, arguments: Sequence[Value], _: RunError) -> list[Value] | None:
        """Only for the yardstick. An edited node that is refused is most likely invalid, so it is not tried."""
        if self.runtime.name != YARDSTICK or not (self._is_own(proto) or proto.op_type in self.by_specification):
            return None
        outputs = self.specified.run(proto, arguments)
        self.by_specification.add(proto.op_type)
        return outputs

    def stepwise(
        self, inputs: Mapping[str, Value], recover: Callable[[Node, list[Value], RunError], Values]
    ) -> Iterator[tuple[Node, Values]]:
        """Each node with its outputs. `recover` gives those of a node that will not run, or as many as it can."""
        values, spent = dict(inputs), last_uses(self.network.nodes)
        for node in self.network.nodes:
            outputs: Values = {}
            if (arguments := self.arguments(node, values)) is not None:
                try:
                    outputs = dict(zip(node.outputs, self.run(node.proto, arguments), strict=True))
                except RunError as error:
                    outputs = recover(node, arguments, error)
            values |= outputs
            for name in spent[node.index]:
                values.pop(name, None)
            yield node, outputs

    def constant(self, name: str) -> Value:
        """A weight, or a tensor made of weights. Raises RunError."""
        if name in self.network.weights:
            return self.network.weight(name)
        values: Values = {}
        for node in self.network.upstream([name], lambda _: False)[0]:
            values.update(zip(node.outputs, self.run(node.proto, self.arguments(node, values) or []), strict=True))
        return values[name]

    def untouched(self, inputs: Mapping[str, Value], optimization: str | None) -> Values:
        """The outputs of the whole model, run as its users run it. Raises RunError."""
        with _as_run_error(), native.doing(f"{self.runtime.name} ran {self.label} whole"):
            return self.runtime.load_whole(self.network.original, optimization)(inputs)

    @contextmanager
    def optimized(self, level: str | None) -> Iterator["OnnxBackend"]:
        """The graph that really runs at this level. Exposing the original's tensors would undo the fusions."""
        if level is None or level == "none":
            yield self
            return
        with tempfile.TemporaryDirectory(prefix="compare-tensors-") as folder:
            path = Path(folder, "optimized.onnx")
            with native.doing(f"{self.runtime.name} optimised {self.label}"):
                is_saved = self.runtime.save_optimized(self.network.original, level, path)
            if is_saved:
                yield OnnxBackend(Network(replace(load_model(path), label=self.label)), self.runtime, self.seed)
            else:  # the untouched run still tells
                yield self

    def why_not_run(self, node: Node, error: RunError) -> str:
        operator = printable(f"{node.proto.domain}.{node.op_type}".lstrip("."))
        if error.lacks_operator:
            return f"{self.runtime.name} has no operator {operator}{self.runtime.operator_advice}"
        return f"{self.runtime.name} cannot run this {operator} ({error})"

    def _run(self, proto: onnx.NodeProto, arguments: Sequence[Value], seconds: float | None) -> list[Value]:
        op_type = proto.op_type
        threaded = op_type in operators.HEAVY and sum(map(_size, arguments)) >= THREADED_FROM
        key = (
            op_type,
            proto.domain,
            proto.overload,
            *[attribute.SerializeToString() for attribute in proto.attribute],
            tuple(map(_type_key, arguments)),
            tuple(map(bool, proto.output)),
            (op_type in self._shaped or self.runtime.is_on_device)
            and tuple(getattr(value, "shape", None) for value in arguments),
        )
        sessions = self._sessions[threaded]
        if (session := sessions.get(key)) is None:
            session = sessions[key] = self._session(proto, arguments, THREADS if threaded else 1)
            if len(sessions) > KEPT_SESSIONS[threaded]:
                sessions.popitem(last=False)
        sessions.move_to_end(key)
        if isinstance(session, RunError):
            raise copy.copy(session)  # a traceback on the one that is kept would hold these arguments
        feeds = {name: value for name, value in zip(_names(proto), arguments, strict=True) if value is not None}
        with _as_run_error():
            return list(session(feeds, seconds).values())

    def _session(self, proto: onnx.NodeProto, arguments: Sequence[Value], threads: int) -> Session | RunError:
        """For this node alone; or why there is none."""
        try:
            model = self._alone(proto, arguments)
            with _as_run_error():
                return self.runtime.load(model, self.network.model.folder, threads)
        except RunError as error:
            return copy.copy(error)

    def _alone(self, proto: onnx.NodeProto, arguments: Sequence[Value]) -> onnx.ModelProto:
        model = self.network.model.empty_copy("node")
        node = model.graph.node.add()
        node.CopyFrom(proto)
        node.name = proto.op_type
        given = [name if value is not None else "" for name, value in zip(_names(proto), arguments, strict=True)]
        node.input[:] = given[: len(proto.input)]
        node.output[:] = [name and f"<output {position}>" for position, name in enumerate(proto.output)]
        shaped = proto.op_type in self._shaped or self.runtime.is_on_device
        model.graph.input.extend(
            value_info(name, value, shaped) for name, value in zip(given, arguments, strict=True) if name
        )
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        return model


@contextmanager
def _as_run_error() -> Iterator[None]:
    """Whatever a runtime's own code raises is its refusal of that node, and no fault of ours."""
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        raise RunError(f"{type(error).__name__}: {error}"[:300]) from error


def _names(proto: onnx.NodeProto) -> list[str]:
    """Of what a node reads when it runs alone."""
    return [f"<input {position}>" for position in range(len(proto.input))] + captured(proto)


def last_uses(nodes: Sequence[Node]) -> dict[int, list[str]]:
    """For each node's index, the tensors that no later node reads."""
    last = {name: node.index for node in nodes for name in (*node.outputs, *node.reads)}
    spent: dict[int, list[str]] = {node.index: [] for node in nodes}
    for name, index in last.items():
        spent[index].append(name)
    return spent


def value_info(name: str, value: Value, shaped: bool = True) -> onnx.ValueInfoProto:
    if isinstance(value, np.ndarray):
        return helper.make_tensor_value_info(name, element_type(value.dtype), value.shape if shaped else None)
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        element = element_type(value[0].dtype) if value else onnx.TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, element, None)
    raise RunError("it reads a value that is neither a tensor nor a sequence of tensors")


def _type_key(value: Value) -> object:
    if isinstance(value, list):
        return ("sequence", _type_key(value[0]) if value else None)
    return value.dtype.type if isinstance(value, np.ndarray) else type(value)


def _dtype_name(value: Value) -> str:
    return value.dtype.name if isinstance(value, np.ndarray) else ""


def _size(value: Value) -> int:
    return value.size if isinstance(value, np.ndarray) else 0
