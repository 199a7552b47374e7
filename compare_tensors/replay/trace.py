"""What a walk leaves behind: the tensors that both sides have, their errors, and the spans between them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Value, Values, is_float
from compare_tensors.backends.store import LARGE, Store
from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.gather import sampled
from compare_tensors.core.tensor import ArrayTensor, Pair, Tensor
from compare_tensors.match.index import Sketch
from compare_tensors.match.layout import Reading
from compare_tensors.match.other_side import DEQUANTIZED, OtherSide
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.model.precision import is_double, model_precision, precision_of
from compare_tensors.noise import judge
from compare_tensors.noise.distance import coarsest, stored_precision
from compare_tensors.noise.masks import HUGE, MASKED
from compare_tensors.noise.precision import FP32, PRECISIONS
from compare_tensors.noise.precision import stored_precision as precision_of_values
from compare_tensors.options import Options
from compare_tensors.replay.simulation import Rounding
from compare_tensors.replay.span import Span
from compare_tensors.results import TensorResult, Unchecked

QUANTIZATION_FAULT = PRECISIONS["int8"].network  # relative L2; rounding to eight bits adds a tenth of it
WITH_CONSTANTS = ("Gelu", "HardSwish", "MeanVarianceNormalization")  # their bodies hold float32 numbers


@dataclass(frozen=True)
class PairedTensor:
    """A tensor that both sides have."""

    name: str
    key: str
    tensor: Tensor  # the other side's, in the model's layout
    values: Callable[[], np.ndarray]  # the same, as the model's nodes take it
    dtype: np.dtype  # of those
    added: TensorResult | None = None  # against the replay; None if there was none, or it is not to be judged
    accumulated: TensorResult | None = None  # against the model's own run
    precision: str = "fp32"
    reshaped: bool = False  # its shape is not the one in the model's own run
    overflow: float | None = None  # the largest value, if one side's float16 could not hold it
    unchecked: Unchecked | None = None
    allowed: float | None = None  # the error that its span's own noise allows, where the default is too wide

    @property
    def exceeds_tolerance(self) -> bool:
        """Whether the ordinary comparison condemns it. Under quantisation, its own steps must do so too."""
        added = self.added
        if added is None or added.ok:
            return False
        if self.precision != "int8" or self.allowed is not None:
            return True
        return added.tolerance.basis == "stated" or added.severity > QUANTIZATION_FAULT


@dataclass
class Trace:
    backend: OnnxBackend
    other_side: OtherSide
    options: Options
    inputs: Values
    paired_tensors: dict[str, PairedTensor] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)  # key -> the name that last took it
    unreadable: dict[str, str] = field(default_factory=dict)  # name -> reason
    covered: set[Node] = field(default_factory=set)  # nodes that some replayed tensor vouches for
    unpaired: dict[str, Sketch] = field(default_factory=dict)
    unreached: dict[str, str] = field(default_factory=dict)  # name -> why the model's own run stops before it
    outputs: Values = field(default_factory=dict)  # of the model's own run
    ties: dict[Node, None] = field(default_factory=dict)  # nodes at which the other side chose another of equals
    left_out: list[str] = field(default_factory=list)  # tensors that add error, and that the user did not choose
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.network, self.spilled = self.backend.network, Store()
        self.network_precision = model_precision(self.network)
        makers = (self.network.producer.get(name) for name in self.other_side.pairs)
        self.shares_integers = any(
            node and operators.is_quantized(node.op_type) and node.op_type != "DequantizeLinear" for node in makers
        )
        self._at = {each: replace(self.options, precision=self.options.precision or each) for each in PRECISIONS}
        self.is_double = is_double(self.network)
        if self.is_double:  # each pair's own values say whether float32 came into it
            self._at["fp32"] = self.options

    def judge(self, ours: np.ndarray, theirs: Tensor, name: str, precision: str) -> TensorResult:
        return self._judge(ours, theirs, name, self._at[precision])

    def judge_in_passing(self, ours: np.ndarray, theirs: Tensor, name: str, precision: str) -> TensorResult:
        """Outputs and culprits are judged again, in full."""
        return self._judge(ours, theirs, name, self._at[precision], brief=True)

    def kept(self, result: TensorResult) -> TensorResult:
        """With its large values moved out of memory, where a picture can still get them."""
        if result.reopen is None:
            return result
        pair = result.reopen()
        sides = [
            self.spilled.add(result.name, side.values, side.origin)
            if isinstance(side, ArrayTensor) and side.values.nbytes >= LARGE
            else side
            for side in (pair.reference, pair.candidate)
        ]
        moved = Pair(sides[0], sides[1], pair.mask)
        return replace(result, reopen=lambda: moved)

    def judge_replay(self, ours: np.ndarray, paired_tensor: PairedTensor) -> TensorResult:
        name, precision = paired_tensor.name, paired_tensor.precision
        if paired_tensor.allowed is None:
            return self.judge(ours, paired_tensor.tensor, name, precision)
        result = self._judge(ours, paired_tensor.tensor, name, self.replay_options(paired_tensor))
        return replace(result, tolerance=replace(result.tolerance, basis=f"{precision} noise of these nodes"))

    def replay_options(self, paired_tensor: PairedTensor) -> Options:
        if paired_tensor.allowed is None:
            return self.options
        rtol = FP32.rtol if paired_tensor.precision == "fp32" else 0.0  # there, `allowed` is for the small values
        return replace(self._at[paired_tensor.precision], atol=paired_tensor.allowed, rtol=rtol)

    def _judge(
        self, ours: np.ndarray, theirs: Tensor, name: str, options: Options, brief: bool = False
    ) -> TensorResult:
        if name in self.network.masks:  # whoever reads an output may tell -1e4 from infinity
            ours, theirs = _unmasked(ours, theirs, -HUGE if name in self.network.outputs else MASKED)
        if options.precision == "int8":
            ours = as_quantizer_keeps(self.backend, name, ours, theirs)
        return judge(Pair(*self.other_side.roles(ArrayTensor(ours), theirs)), options, name, brief=brief)

    def span(self, name: str, through: Callable[[str], bool] = lambda _: False) -> tuple[list[Node], list[str]]:
        """The nodes between a tensor and the last ones that both sides have, and those."""
        fixed = self.network.fixed
        return self.network.upstream(
            [name], lambda read: read in self.paired_tensors and (read in fixed or not through(read))
        )

    def their_span(self, key: str) -> tuple[list[Node], list[str]]:
        """The same in the other side's model, if it has one."""
        return self.other_side.backend.span(key, self.names.__contains__)

    def replayable(self, name: str, through: Callable[[str], bool] = lambda _: False, precision: str = "") -> Span:
        nodes, frontier = self.span(name, through)
        paired_tensor = self.paired_tensors[name]
        seen = [self.paired_tensors[read] for read in (*frontier, name) if read in self.paired_tensors]
        precision = precision or paired_tensor.precision
        given = {read: self.given(read) for read in frontier}
        origins = {each.name: each.tensor.origin for each in seen}
        wanted = paired_tensor.values()
        wanted = paired_tensor.tensor.array() if is_float(wanted) else wanted
        if self.is_double and precision == "fp32" and self.options.precision in (None, "fp64"):
            is_exact = all(map(holds_doubles, seen)) and not any(map(self._has_short_number, nodes))
            precision = "fp64" if is_exact else precision
        narrow = self.other_side.narrow
        is_found = narrow is not None and narrow.precision == precision
        rounding = Rounding(precision, narrow.scope, truncates=narrow.truncates) if narrow and is_found else None
        return Span(self.backend, nodes, given, name, wanted, precision, origins, rounding)

    def _has_short_number(self, node: Node) -> bool:
        """An attribute is a float32 even in a float64 model, where the other side may have all of its digits."""
        numbers = (each for each in self.network.attributes(node.proto).values() if isinstance(each, float))
        is_computed_with = node.op_type in self.backend.by_specification  # onnx's evaluator does that in float32
        if node.op_type in self.backend.narrowed or node.op_type in WITH_CONSTANTS:
            return True
        return any(is_computed_with or float(np.float32(number)) != number for number in numbers)

    def cover(self, name: str) -> None:
        """Marks the nodes that this tensor vouches for. Shape reads no values, so it vouches for none before it."""
        covered, producer, seen = self.covered, self.network.producer, self.paired_tensors
        pending = [producer[name]] if name in producer else []
        while pending:
            if (node := pending.pop()) not in covered:
                covered.add(node)
                if node.op_type not in ("Shape", "Size"):
                    pending += [producer[read] for read in node.reads if read in producer and read not in seen]

    def given_by_user(self, name: str) -> np.ndarray:
        return self.inputs[name] if name in self.inputs else self.network.weight(name)

    def given(self, name: str) -> Value:
        """A tensor at the start of a span."""
        return self.paired_tensors[name].values() if name in self.paired_tensors else self.inputs[name]


def holds_doubles(paired_tensor: PairedTensor) -> bool:
    tensor = paired_tensor.tensor
    return kind_of(tensor.dtype) != "f" or precision_of_values(tensor, sampled(tensor)).name == "fp64"


def _unmasked(ours: np.ndarray, theirs: Tensor, level: float) -> tuple[np.ndarray, Tensor]:
    """Zeros where both sides mask a score: the masks' sizes mean nothing, and would drown every other error."""
    with np.errstate(all="ignore"):
        if ours.shape != theirs.shape or not is_float(ours) or not ours.size or ours.min() > level:
            return ours, theirs
        values = theirs.array()
        both = (ours <= level) & (values <= level)
        return np.where(both, ours.dtype.type(0), ours), ArrayTensor(
            np.where(both, values.dtype.type(0), values), theirs.origin
        )


def precision_at(trace: Trace, name: str, reading: Reading) -> str:
    """The coarsest arithmetic that either side used since the last tensors that both have."""
    other_side = trace.other_side
    if trace.options.precision is not None:
        return coarsest([trace.options.precision])
    found = [stored_precision(reading.tensor.dtype), stored_precision(reading.values.dtype)]
    if reading.tensor.origin.format == DEQUANTIZED:
        return "int8"
    if not other_side.has_nodes or other_side.narrow:
        found.append(other_side.precision)
    if trace.network_precision == other_side.precision == "fp32" and is_float(reading.values):
        return coarsest(found)
    (ours, frontier), (theirs, _) = trace.span(name), trace.their_span(reading.key)
    starts = [trace.paired_tensors[read] for read in frontier if read in trace.paired_tensors]
    found += [stored_precision(dtype) for each in starts for dtype in (each.tensor.dtype, each.dtype)]
    found.append(precision_of(trace.network, ours))
    quantizers = _quantizers(ours)
    if other := other_side.replayer:
        found.append(precision_of(other.network, theirs))
        if quantizers != _quantizers(theirs):
            found.append("int8")
    elif quantizers and not trace.shares_integers:  # the dump may be of the float model
        found.append("int8")
    if "QuantizeLinear" in quantizers and len(quantizers) > 1 and is_float(reading.values):
        found.append("int8")
    return coarsest(found)


def _quantizers(nodes: list[Node]) -> set[str]:
    return {node.op_type for node in nodes if operators.is_quantized(node.op_type)}


def as_quantizer_keeps(backend: OnnxBackend, name: str, ours: np.ndarray, theirs: Tensor) -> np.ndarray:
    """Cut off as the quantiser that alone reads it will, if the other side is too: it absorbs a Relu or Clip."""
    network = backend.network
    readers = network.consumers[name]
    if [node.op_type for node in readers] != ["QuantizeLinear"] or name in network.outputs or not is_float(ours):
        return ours
    settings = readers[0].reads[1:]
    if len(settings) != 2 or not network.fixed >= set(settings) or ours.shape != theirs.shape or not ours.size:
        return ours
    scale, zero = map(backend.constant, settings)
    if scale.size != 1 or zero.dtype.kind not in "iu":
        return ours
    limits, values = np.iinfo(zero.dtype), theirs.array()
    low, high = ((limit - zero.item()) * scale.item() for limit in (limits.min, limits.max))
    return np.clip(ours, min(low, values.min()), max(high, values.max())).astype(ours.dtype)
