"""The arithmetic behind a tensor: its precision, and where it first gives NaN, infinity or an overflow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from compare_tensors.graph import operators
from compare_tensors.graph.evidence import DEQUANTIZED
from compare_tensors.graph.executor import Executor, Values, is_float
from compare_tensors.graph.network import Network, Node
from compare_tensors.graph.noise import coarsest, stored_precision
from compare_tensors.graph.runtime import RunError, Value
from compare_tensors.results import TensorResult
from compare_tensors.tensor import Tensor
from compare_tensors.wording import listed, printable

if TYPE_CHECKING:
    from compare_tensors.graph.adoption import Reading
    from compare_tensors.graph.walk import Trace

HALF_TYPES: dict[int, str] = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}
FP16_LARGEST = 65504.0
LATTICE_WITNESSES = 8  # tensors


def precision_of(network: Network, nodes: Iterable[Node]) -> str:
    """The coarsest float type that these nodes' weights and casts name."""
    types = set()
    for node in nodes:
        types |= {network.weights[name].data_type for name in node.reads if name in network.weights}
        if node.op_type == "Cast":
            types |= {attribute.i for attribute in node.proto.attribute if attribute.name == "to"}
    return coarsest(HALF_TYPES[kind] for kind in types if kind in HALF_TYPES)


def model_precision(network: Network) -> str:
    if any(operators.is_quantized(node.op_type) for node in network.nodes):
        return "int8"
    inputs = [stored_precision(value.dtype) for value in network.inputs.values() if value.dtype is not None]
    return coarsest((precision_of(network, network.nodes), *inputs))


def precision_at(trace: Trace, name: str, reading: Reading) -> str:
    """The coarsest arithmetic that either side used since the last tensors that both have."""
    evidence = trace.evidence
    if trace.options.precision is not None:
        return coarsest([trace.options.precision])
    found = [stored_precision(reading.tensor.dtype), stored_precision(reading.values.dtype)]
    if reading.tensor.origin.format == DEQUANTIZED:
        return "int8"
    if evidence.executor is None:
        found.append(evidence.precision)
    if trace.network_precision == evidence.precision == "fp32":
        return coarsest(found)
    (ours, frontier), (theirs, _) = trace.span(name), trace.their_span(reading.key)
    found += [stored_precision(trace.sightings[read].tensor.dtype) for read in frontier if read in trace.sightings]
    found.append(precision_of(trace.network, ours))
    quantizers = {node.op_type for node in ours if operators.is_quantized(node.op_type)}
    if evidence.executor is not None:
        found.append(precision_of(evidence.executor.network, theirs))
        if quantizers != {node.op_type for node in theirs if operators.is_quantized(node.op_type)}:
            found.append("int8")
    elif quantizers and not trace.shares_integers:  # the dump may be of the float model
        found.append("int8")
    if "QuantizeLinear" in quantizers and len(quantizers) > 1 and is_float(reading.values):
        found.append("int8")
    return coarsest(found)


def as_quantizer_keeps(executor: Executor, name: str, ours: np.ndarray, theirs: Tensor) -> np.ndarray:
    """Cut off as the quantiser that alone reads it will, if the other side is too: it absorbs a Relu or Clip."""
    network = executor.network
    readers = network.consumers[name]
    if [node.op_type for node in readers] != ["QuantizeLinear"] or name in network.outputs or not is_float(ours):
        return ours
    settings = readers[0].reads[1:]
    if len(settings) != 2 or not network.fixed >= set(settings) or ours.shape != theirs.shape or not ours.size:
        return ours
    scale, zero = map(executor.constant, settings)
    if scale.size != 1 or zero.dtype.kind not in "iu":
        return ours
    limits, values = np.iinfo(zero.dtype), theirs.array()
    low, high = ((limit - zero.item()) * scale.item() for limit in (limits.min, limits.max))
    return np.clip(ours, min(low, values.min()), max(high, values.max())).astype(ours.dtype)


def dump_precision(tensors: Iterable[Tensor]) -> str:
    """fp16 or bf16 if every fraction in these tensors fits that type, however it is stored; otherwise fp32."""
    import ml_dtypes

    from compare_tensors.blocks import sample

    fits, witnesses = {"bf16": ml_dtypes.bfloat16, "fp16": np.float16}, 0
    for tensor in tensors:
        if tensor.origin.raw or tensor.dtype.kind != "f":
            continue
        with np.errstate(all="ignore"):
            values = sample(tensor)[0].astype(np.float32)
            # Eighths and the like fit any type, and so prove nothing.
            values = np.unique(values[np.isfinite(values) & (values * 16 % 1 != 0)])
            if values.size >= 8:
                fits = {name: kind for name, kind in fits.items() if np.array_equal(values.astype(kind), values)}
                witnesses += 1
        if not fits or witnesses == LATTICE_WITNESSES:
            break
    return next(iter(fits)) if fits and witnesses else "fp32"


def overflow(result: TensorResult, precision: str) -> float | None:
    """The largest value of the finite side, if the other is not finite wherever that exceeds float16."""
    stats = result.stats
    if stats is None or not stats.mismatched_nonfinite or result.reopen is None:
        return None
    pair = result.reopen()
    with np.errstate(all="ignore"):
        sides = [side.array().astype(np.float32) for side in (pair.reference, pair.candidate)]
        for wide, narrow in (sides, sides[::-1]):
            beyond = np.isfinite(wide) & (np.abs(wide) > FP16_LARGEST * 1.002) & (wide > -1e30)
            fits = (np.abs(narrow[np.isfinite(narrow)]) <= FP16_LARGEST).all()
            is_half = precision == "fp16" or np.array_equal(np.isinf(narrow), ~(np.abs(wide) < 65520))
            if beyond.any() and fits and is_half and not np.isfinite(narrow[beyond]).any():
                return float(np.abs(wide[beyond]).max())
    return None


def is_tainted(value: Value, is_mask: bool) -> bool:
    """Whether it holds NaN or infinity, but for the minus infinity of a mask."""
    if not is_float(value) or not value.size:
        return False
    with np.errstate(all="ignore"):
        return not (value < np.inf if is_mask else np.isfinite(value)).all()


class NonFiniteSources:
    """The nodes of one run that make NaN or infinity out of finite values."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.tainted: set[str] = set()
        self.found: dict[str, list[str]] = {}  # what they do -> their names

    def see(self, node: Node, inputs: Mapping[str, Value], outputs: Values) -> None:
        bad = [name for name, value in outputs.items() if is_tainted(value, name in self.network.masks)]
        self.tainted.update(bad)
        if not bad or self.network.is_fixed(node) or not self.tainted.isdisjoint(self.network.data(node)):
            return
        if any(is_tainted(inputs.get(name), False) for name in node.reads if name in self.network.inputs):
            deed = "reads NaN or infinity from an input"
        elif np.isnan(outputs[bad[0]]).any():
            deed = "makes NaN"
        else:
            deed = "overflows float16" if outputs[bad[0]].dtype == np.float16 else "makes infinity"
        self.found.setdefault(deed, []).append(f"{printable(node.name)} ({node.op_type})")

    def notes(self) -> list[str]:
        return [
            f"In {self.network.label}, the first node that {deed} is {names[0]}"
            + (f"; so do {listed(names[1:])}." if names[1:] else ".")
            for deed, names in self.found.items()
        ]


def why_not_run(node: Node, error: RunError) -> str:
    operator = printable(f"{node.proto.domain}.{node.op_type}".lstrip("."))
    if error.lacks_operator:
        return f"onnxruntime has no operator {operator}; --custom-ops loads a library of them"
    return f"onnxruntime cannot run this {operator} ({error})"


def is_widened(trace: Trace) -> bool:
    """Whether a dump's precision is known only from its values."""
    stored = coarsest(stored_precision(each.tensor.dtype) for each in trace.sightings.values())
    return trace.evidence.precision not in ("fp32", stored)
