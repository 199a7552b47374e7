"""Other forms of activations, rounding, division and softmax, among them the textbook ones whose exp overflows."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from compare_tensors.backends.non_finite import FP16_LARGEST
from compare_tensors.backends.runtime import Value, is_float
from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.causes.verification import WIDE
from compare_tensors.model.network import Node
from compare_tensors.noise.masks import MASKED
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Formula, Overflow, Setting

GELU_SCALE, GELU_CUBIC, QUICK_GELU = math.sqrt(2 / math.pi), 0.044715, 1.702
SINGLE_AXIS_OPSET = 13  # before it, a softmax covers all axes from the stated one on
LONG_SUM = 256  # terms; a shorter sum in float16 is only as far off as float16 is anyway
EXP_LARGEST = {"fp16": math.log(FP16_LARGEST), "fp32": 88.7}  # arguments


def proposals(site: Site) -> Iterator[Edit]:
    match site.op_type:
        case "Erf":  # in a GELU, which gives it x / sqrt(2)
            root, gelu = math.sqrt(2), _gelu_around(site)
            yield site.edit(Setting("approximate", "none", "tanh"), lambda u: _cubic(u * root).op("Tanh"), (), gelu)
            yield site.formula(Formula.QUICK_GELU, lambda u: 2 * (QUICK_GELU * root * u).op("Sigmoid") - 1, (), gelu)
        case "Tanh" if site.maker(site.node.reads[0], "Mul"):
            yield site.edit(Setting("approximate", "tanh", "none"), _erf_of_root)
        case "Gelu":
            yield site.formula(Formula.QUICK_GELU, lambda x: x * (QUICK_GELU * x).op("Sigmoid"))
            yield site.formula(Formula.SILU, lambda x: x * x.op("Sigmoid"))
        case "Relu":
            yield site.formula(Formula.RELU6, lambda x: x.op("Relu").op("Min", 6))
        case "Round":
            yield site.formula(Formula.HALVES_AWAY_FROM_ZERO, lambda x: x.op("Sign") * (x.op("Abs") + 0.5).op("Floor"))
            yield site.formula(Formula.HALVES_UP, lambda x: (x + 0.5).op("Floor"))
        case "HardSwish":
            yield site.formula(Formula.KERAS_HARD_SIGMOID, lambda x: x * x.op("HardSigmoid"))
        case "Celu":
            alpha = site.attributes["alpha"]
            yield site.formula(Formula.UNSCALED_CELU, lambda x: (x < 0).where((x / alpha).op("Elu"), x))
        case "Sign":
            yield site.formula(Formula.SIGN_OF_ZERO, lambda x: (x < 0).where(-1, 1))
        case "Mod" if is_float(site.operand(0)):
            yield site.formula(Formula.FLOOR_REMAINDER, lambda a, b: a - (a / b).op("Floor") * b)
        case "Pow" if is_float(base := site.operand(0)) and (base < 0).any():
            yield site.formula(Formula.POWER_BY_LOG, lambda x, y: (y.cast(x.writer.dtype) * x.op("Log")).op("Exp"))
            yield site.formula(Formula.POWER_OF_MAGNITUDE, lambda x, y: x.op("Abs").op("Pow", y))
        case "ReduceSum" | "ReduceMean" | "GlobalAveragePool" if is_float(site.operand(0)):
            yield from _half_sum(site)
        case "Softmax" | "LogSoftmax" | "Hardmax" if site.rank:
            yield from _other_opset(site)
        case "Div" if is_float(divisor := site.operand(1)):
            yield site.formula(Formula.FLOOR_DIVISION, lambda a, b: (a / b).op("Floor"))
            if not divisor.all():
                yield site.formula(Formula.ZERO_OVER_ZERO, lambda a, b: (a.op("Abs") > 0).where(a / b, a))
    yield from _overflowing(site)


def _gelu_around(site: Site) -> list[Node]:
    """The nodes that spell out the GELU of this Erf; none if they are not of that form."""
    first, network = site.maker(site.node.reads[0], "Div", "Mul"), site.network
    if first is None or len(source := network.data(first)) != 1:
        return []
    nodes = [first, site.node]
    for op_type in ("Add", "Mul", "Mul"):
        readers = network.consumers[nodes[-1].outputs[0]]
        if len(readers) != 1 or readers[0].op_type != op_type:
            break
        others = [name for name in network.data(readers[0]) if name not in (nodes[-1].outputs[0], *source)]
        halves = [node for name in others if (node := site.maker(name, "Mul")) and network.data(node) == source]
        if len(halves) < len(others):
            break
        nodes += [*halves, readers[0]]
    return nodes if nodes[-1].op_type == "Mul" else []


def softmax_axes(site: Site) -> list[int]:
    axis = site.attributes["axis"] % site.rank
    return [axis] if site.opset >= SINGLE_AXIS_OPSET else list(range(axis, site.rank))


def _other_opset(site: Site) -> Iterator[Edit]:
    def over(axes: list[int], x: Term) -> Term:
        shifted = x - x.along("ReduceMax", axes)
        if site.op_type == "Hardmax":
            return (shifted < 0).where(0, 1)
        return _softmax(site.op_type, axes, shifted, shifted.op("Exp"))

    if (axis := site.attributes["axis"] % site.rank) == site.rank - 1:
        return
    if site.opset < SINGLE_AXIS_OPSET:
        yield site.formula(Formula.SINGLE_AXIS_SOFTMAX, partial(over, [axis]))
    else:
        yield site.formula(Formula.FLAT_SOFTMAX, partial(over, list(range(axis, site.rank))))


def _softmax(op_type: str, axes: list[int], x: Term, powers: Term) -> Term:
    total = powers.along("ReduceSum", axes)
    return powers / total if op_type == "Softmax" else x - total.op("Log")


def _overflowing(site: Site) -> Iterator[Edit]:
    """Only where the input is large enough, since otherwise these are the operator itself."""
    limit = EXP_LARGEST["fp16" if site.span.precision == "fp16" else "fp32"]

    def exp(x: Term) -> Term:
        return (x > limit).where(math.inf, x.op("Exp"))

    def softplus(x: Term) -> Term:
        return (1 + exp(x)).op("Log")

    def softmax(x: Term) -> Term:
        return _softmax(site.op_type, softmax_axes(site), x, exp(x))

    def log_sum(x: Term, *axes: Term | None) -> Term:
        total = x.writer.like(site.node.proto, exp(x), *axes)
        x.writer.nodes[-1].op_type = "ReduceLogSum"
        return total

    bodies = {
        "Softplus": softplus,
        "Mish": lambda x: x * softplus(x).op("Tanh"),
        "Sigmoid": lambda x: exp(x) / (1 + exp(x)),
        "Tanh": lambda x: (exp(2 * x) - 1) / (exp(2 * x) + 1),
        "Softmax": softmax,
        "LogSoftmax": softmax,
        "ReduceLogSumExp": log_sum,
    }
    if site.op_type not in bodies or not is_float(source := site.operand(0)):
        return
    if not site.rank or not (np.abs(source[source > MASKED]) > limit / 2).any():
        return
    yield site.overflow(Formula.PLAIN_EXP, bodies[site.op_type])
    if site.op_type == "LogSoftmax":
        yield site.overflow(Formula.LOG_OF_SOFTMAX, lambda x: x.op("Softmax", axis=site.attributes["axis"]).op("Log"))


def _half_sum(site: Site) -> Iterator[Edit]:
    """Term by term, in the order of memory. No ONNX node is bound to do that."""
    source, result = site.shape() or (), site.span.shape(site.node.outputs[0]) or ()
    stated = site.attributes.get("axes") or site.operand(1)
    axes = list(range(2 * site.op_type.startswith("Global"), site.rank) if stated is None else stated)

    def summed(arguments: list[Value]) -> np.ndarray:
        terms = np.moveaxis(arguments[0], axes, range(-len(axes), 0)).reshape(math.prod(result), -1)
        total = np.cumsum(terms, 1, np.float16)[:, -1].astype(np.float32)
        return (total / (1 if site.op_type == "ReduceSum" else terms.shape[1])).reshape(result).astype(terms.dtype)

    span, is_long = site.span, math.prod(source) >= LONG_SUM * math.prod(result) > 0
    if is_long and (span.precision in WIDE or span.before.l2 > span.half_noise):  # a half-precision run may sum so
        yield Edit(site.node, Overflow(site.op_type, Formula.HALF_SUM), function=summed)


def _cubic(x: Term) -> Term:
    return GELU_SCALE * (x + GELU_CUBIC * x * x * x)


def _erf_of_root(cubic: Term) -> Term:
    """erf(x / sqrt(2)), with x recovered from the cubic by its one real root."""
    reach = 2 / math.sqrt(3 * GELU_CUBIC)
    x = reach * ((3 / (GELU_SCALE * reach) * cubic).op("Asinh") / 3).op("Sinh")
    return (x / math.sqrt(2)).op("Erf")
