"""Kernels whose very rounding is the fault. No replay gives their digits, so the form of the error is tested."""

import math

import numpy as np

from compare_tensors.backends.runtime import is_float
from compare_tensors.causes.fits import scatter, unexplained
from compare_tensors.causes.verification import WIDE
from compare_tensors.core.grid import thinned
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import epsilon
from compare_tensors.noise.propagation import APPROXIMATION
from compare_tensors.replay.span import Span
from compare_tensors.results.findings import Finding
from compare_tensors.results.node_findings import ApproximateKernel, ExpOutOfRange, OnePassVariance

NORMS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization", "MeanVarianceNormalization")
SHORTEST_ROW = 8  # values; two numbers are fitted to each row
FEWEST_ROWS = 2
CANCELLING = 100  # the least E[x^2] over the variance, from which a variance in one pass loses much
LEFT_IN_ROWS = 0.01  # of the error, once each row has its own mean and variance
TRANSCENDENTAL = operators.named("Exp Log Sqrt Reciprocal Sigmoid Tanh Erf Gelu Softplus Mish Elu Selu Celu Sin Cos")
ROUGHEST = 2e-3  # relative to the result, or to one; the nearest other activations are ten times as far apart
PREDICTED = 0.1  # the share of the error's variance that the input value may leave unexplained
EXPONENTS = {"Softplus": 1, "Mish": 1, "Sigmoid": 1, "Tanh": 2, "LogSoftmax": -1}  # times the input; or the result
EXP_EDGE = (85, 105)  # exp overflows at 88.7, is subnormal from -87.3, and is zero from -104
SAMPLED = 1 << 16  # values


def explain(span: Span, role: str) -> list[Finding]:
    node, calm = span.core[-1], span.baseline
    source = span.operand(node, 0)
    if len(span.core) > 1 or calm is None or not is_float(source) or not is_float(calm) or span.skip is not None:
        return []
    if not source.size or source.shape != span.wanted.shape or source.shape != calm.shape:
        return []
    with np.errstate(all="ignore"):
        if node.op_type in NORMS and (ratio := _cancellation(span, node, source.astype(np.float64))):
            return [OnePassVariance(role, ratio)]
        if _leaves_range(span, node, source, calm):
            return [ExpOutOfRange(role, is_underflow=node.op_type == "LogSoftmax")]
        if node.op_type in TRANSCENDENTAL and (largest := _approximation(span, source, calm)):
            return [ApproximateKernel(role, node.op_type, largest)]
    return []


def _leaves_range(span: Span, node: Node, source: np.ndarray, calm: np.ndarray) -> bool:
    """Whether it is wrong just where an exp inside would leave float32. Kernels differ in where exactly that is."""
    if node.op_type not in EXPONENTS:
        return False
    exponent = EXPONENTS[node.op_type] * (calm if node.op_type == "LogSoftmax" else source)
    is_wrong, is_lost = ~np.isclose(span.wanted, calm, *APPROXIMATION[::-1]), ~np.isfinite(span.wanted)
    return bool(
        is_lost.any() and exponent[is_wrong].min(initial=np.inf) > EXP_EDGE[0] and is_lost[exponent > EXP_EDGE[1]].all()
    )


def _cancellation(span: Span, node: Node, source: np.ndarray) -> float | None:
    """The largest mean over spread, if each row is right but for a variance that is off by the rounding of E[x^2]."""
    x, normal = _rows(span, node, source)
    if x.shape[1] < SHORTEST_ROW or len(x) < FEWEST_ROWS:
        return None
    centred, squares = x - x.mean(1, keepdims=True), (x * x).mean(1)
    variance = (centred * centred).mean(1) + (span.network.attributes(node.proto).get("epsilon") or 0.0)
    # A sum of n terms in order is off by about sqrt(n) roundings; the mean's error counts twice in its square.
    reach = 3 * math.sqrt(x.shape[1]) * epsilon(span.precision) * squares
    is_lost = ~np.isfinite(normal).all(1)  # the variance came out negative
    gain = (normal * centred).sum(1) / (centred * centred).sum(1)
    shifts = normal.mean(1) / gain
    left = normal - gain[:, None] * (centred + shifts[:, None])
    error = normal - centred / np.sqrt(variance)[:, None]
    slip = np.where(is_lost, -variance, 1 / gain**2 - variance)
    kept = ~is_lost
    holds = (
        (squares / variance).max() > CANCELLING
        and (np.abs(slip) <= reach).all()
        and (np.abs(shifts[kept]) <= (reach / np.sqrt(squares))[kept]).all()
        and np.linalg.norm(left[kept]) <= LEFT_IN_ROWS * np.linalg.norm(error[kept])
        and (is_lost.any() or slip.std() > np.abs(slip).mean() / 10)  # one slip in all rows is another epsilon
    )
    return float(np.sqrt(squares / variance).max()) if holds else None


def _rows(span: Span, node: Node, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The input, and the other side's output without the gain and bias, with a row for each variance."""
    attributes = span.network.attributes(node.proto)
    if node.op_type == "MeanVarianceNormalization":
        axes = attributes["axes"]
        count = source.size // math.prod(source.shape[axis] for axis in axes)
        x, y = (np.moveaxis(each, axes, range(-len(axes), 0)).reshape(count, -1) for each in (source, span.wanted))
        return x, y.astype(np.float64)
    gain, bias = span.operand(node, 1), span.operand(node, 2)
    bias = np.zeros_like(gain) if bias is None else bias
    if node.op_type == "LayerNormalization":
        count = math.prod(source.shape[: attributes["axis"] % source.ndim])
    else:
        count = len(source) * (attributes.get("num_groups") or source.shape[1])
        along = (-1,) + (1,) * (source.ndim - 2)
        gain, bias = (np.repeat(each, source.shape[1] // gain.size).reshape(along) for each in (gain, bias))
    return source.reshape(count, -1), ((span.wanted.astype(np.float64) - bias) / gain).reshape(count, -1)


def _approximation(span: Span, source: np.ndarray, calm: np.ndarray) -> float | None:
    """The largest error, if it is slight, follows from the input value, and is no straight line through the result."""
    error = span.wanted.astype(np.float64) - calm
    if span.precision not in WIDE or not (np.abs(error) <= ROUGHEST * np.maximum(np.abs(calm), 1)).all():
        return None
    x, result, some = (thinned(each.ravel(), SAMPLED).astype(np.float64) for each in (source, calm, error))
    is_curve = scatter(x, some) <= PREDICTED < unexplained(result, some)
    return float(np.abs(error).max()) if is_curve else None
