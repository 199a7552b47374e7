"""Quantised kernels: a quantiser's rounding and range, and products that saturate.

x86's VPMADDUBSW adds two products of a uint8 and an int8 in an int16. The zero points are accounted for afterwards.
The sums here are in float64, where they are exact, since the integer kernels of this very machine may saturate.
"""

import math
from collections.abc import Iterator

import numpy as np

from compare_tensors.backends.runtime import is_array
from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Formula

INT16 = np.iinfo(np.int16)
MOST_PAIRS = 1 << 25  # of products, that are held at once
WEIGHT_AT = {"MatMulInteger": 1, "ConvInteger": 1, "QLinearMatMul": 3, "QLinearConv": 3}


def proposals(site: Site) -> Iterator[Edit]:
    if site.op_type == "QuantizeLinear" and is_array(scale := site.operand(1)) and scale.size == 1:
        yield from _quantizers(site)
    elif site.op_type in WEIGHT_AT:
        weight, result = site.shape(WEIGHT_AT[site.op_type]) or (), site.span.shape(site.node.outputs[0]) or ()
        is_conv = "Conv" in site.op_type
        is_plain = site.attributes.get("group", 1) == 1 and site.attributes.get("auto_pad", "NOTSET") == "NOTSET"
        if min(site.rank, len(weight)) > 1 and is_plain:
            terms = math.prod(weight[1:]) if is_conv else weight[-2]
            if max(math.prod(result), terms) * terms <= 2 * MOST_PAIRS:
                yield site.overflow(Formula.INT16_PAIRS, lambda *inputs: _saturating(site, weight, *inputs))


def _quantizers(site: Site) -> Iterator[Edit]:
    def halves_away(x: Term, scale: Term, zero: Term | None = None) -> Term:
        whole = x.op("Sign") * ((x / scale).op("Abs") + 0.5).op("Floor")
        return x.writer.like(site.node.proto, whole, 1, zero)

    def wrapping(x: Term, scale: Term, zero: Term | None = None) -> Term:
        whole = (x / scale).op("Round").cast(np.int32)
        return whole + zero.cast(np.int32) if zero else whole

    yield site.formula(Formula.HALVES_AWAY_FROM_ZERO, halves_away)
    yield site.overflow(Formula.QUANTIZER_WRAPS, wrapping)


def _saturating(site: Site, shape: tuple[int, ...], *inputs: Term) -> Term:
    is_conv, is_scaled = "Conv" in site.op_type, site.op_type.startswith("QLinear")
    given = [*inputs, None, None]
    a, b, a_zero, b_zero = (given[at] for at in ((0, 3, 2, 5) if is_scaled else (0, 1, 2, 3)))
    assert a is not None and b is not None
    a, b = a.cast(np.float64), b.cast(np.float64)
    a_zero, b_zero = (
        zero.cast(np.float64) if zero else a.writer.op("Identity", np.zeros(())) for zero in (a_zero, b_zero)
    )
    if is_conv:
        a, b = _patches(site, a - a_zero, shape) + a_zero, _columns(b, shape)
        shape = math.prod(shape[1:]), shape[0]
    sums = (a - a_zero).op("MatMul", b - b_zero) + _lost(a, b, site.rank, shape)
    if is_scaled:
        sums = sums + inputs[8].cast(np.float64) if len(inputs) > 8 and inputs[8] else sums
        sums = (sums.cast(np.float32) * (inputs[1] * inputs[4])).op("QuantizeLinear", inputs[6], inputs[7])
    return sums.op("Transpose", perm=[0, site.rank - 1, *range(1, site.rank - 1)]) if is_conv else sums


def _lost(a: Term, b: Term, rank: int, shape: tuple[int, ...]) -> Term:
    """What saturation takes from each sum of `a @ b`."""
    rows = a.cast(np.float32).along("Unsqueeze", [rank])
    columns = b.cast(np.float32).along("Unsqueeze", [len(shape) - 2])
    even = np.arange(shape[-2] // 2) * 2
    first, second = (rows.take(each, -2) * columns.take(each, -2) for each in (even, even + 1))
    pairs = first + second
    excess = pairs.op("Max", np.array(INT16.min, np.float32)).op("Min", np.array(INT16.max, np.float32)) - pairs
    return excess.along("ReduceSum", [-2]).take(np.array(0), -2).cast(np.float64)


def _patches(site: Site, x: Term, shape: tuple[int, ...]) -> Term:
    """What the kernel sees at each position, on the last axis, with the channels innermost as onnxruntime has them."""
    count, last = math.prod(shape[1:]), len(shape) - 1
    filters = np.moveaxis(np.eye(count, dtype=np.float32).reshape(count, *shape[2:], shape[1]), -1, 1)
    settings = {name: site.attributes[name] for name in ("strides", "pads", "dilations")}
    seen = x.cast(np.float32).op("Conv", np.ascontiguousarray(filters), **settings)
    return seen.op("Transpose", perm=[0, *range(2, last + 1), 1]).cast(np.float64)


def _columns(weight: Term, shape: tuple[int, ...]) -> Term:
    return weight.op("Transpose", perm=[*range(2, len(shape)), 1, 0]).op("Reshape", np.array([-1, shape[0]]))
