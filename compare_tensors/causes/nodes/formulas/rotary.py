"""Slips in a rotary embedding: which features are paired, the base of its frequencies, and its first position."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from compare_tensors.backends.runtime import is_float
from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import epsilon
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Change, Formula, Setting, UseFormula

BASES = (1_000, 10_000, 25_000, 50_000, 100_000, 160_000, 500_000, 1_000_000, 5_000_000, 10_000_000)  # in use
OFFSETS = (1, -1, 2)
SAME_ANGLE = 1e-3  # in a cosine or sine
TURNERS = operators.MOVERS | {"Neg", "Split", "Gather"}  # what swaps each pair and negates one of it
Tables = tuple[np.ndarray, np.ndarray]  # cosines and sines, with one value for each pair of features


@dataclass(frozen=True)
class Rotation:
    """x * cos + turned(x) * sin."""

    reads: tuple[str, str, str]  # x, cos and sin
    nodes: tuple[Node, ...]
    is_interleaved: bool


def proposals(site: Site) -> Iterator[Edit]:
    if site.op_type == "RotaryEmbedding" and not site.node.proto.domain:
        tables = site.operand(1), site.operand(2)
        for change, (cos, sin) in _other_tables(site, tables) if all(map(is_float, tables)) else ():
            yield site.edit(
                change, lambda x, _, __, *rest, new=(cos, sin): x.writer.like(site.node.proto, x, *new, *rest)
            )
    elif site.op_type == "Add" and (rotation := _rotation(site)):
        yield from _spelled_out(site, rotation)


def _pairs(width: int, is_interleaved: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each feature: the number of its pair, its partner, and the sign that the partner gets."""
    features, half = np.arange(width), width // 2
    partners = features ^ 1 if is_interleaved else (features + half) % width
    return features // 2 if is_interleaved else features % half, partners, np.sign(features - partners)


def _rotation(site: Site) -> Rotation | None:
    """Known by its values, since exporters spell the turn in many ways."""
    products = [site.maker(name, "Mul") for name in site.node.reads]
    if products[0] is None or products[1] is None:
        return None
    factors = [[product.reads, product.reads[::-1]] for product in filter(None, products)]
    orders = [(a, b) for first, second in (factors, factors[::-1]) for a in first for b in second]
    for (x, cos), (turned, sin) in orders:
        values = [site.span.value(name) for name in (x, turned, cos, sin)]
        if site.maker(turned, *TURNERS) is None or not all(is_float(each) and each.ndim for each in values):
            continue
        width = values[0].shape[-1]
        for is_interleaved in (False, True) if width % 2 == 0 and values[2].shape[-1] == width else ():
            _, partners, signs = _pairs(width, is_interleaved)
            if np.array_equal(values[0][..., partners] * signs, values[1]):
                turn = site.network.upstream([turned], x.__eq__)[0]
                inner = [node for node in turn if node.outputs[0] not in site.network.measures | site.network.fixed]
                return Rotation((x, cos, sin), (*inner, *filter(None, products), site.node), is_interleaved)
    return None


def _spelled_out(site: Site, rotation: Rotation) -> Iterator[Edit]:
    width = (site.span.shape(rotation.reads[0]) or ())[-1]
    firsts = np.flatnonzero(_pairs(width, rotation.is_interleaved)[2] < 0)

    def edit(change: Change, body: Callable[[Term, Term, Term], Term]) -> Edit:
        return site.edit(change, lambda _, __, *reads: body(*reads), rotation.reads, rotation.nodes)

    def rotated(is_interleaved: bool, sign: int, x: Term, cos: Term, sin: Term) -> Term:
        pairs, partners, signs = _pairs(width, is_interleaved)
        turned = x.take(partners, -1) * (sign * signs).astype(x.writer.dtype)
        return x * cos.take(firsts[pairs], -1) + turned * sin.take(firsts[pairs], -1)

    def with_tables(tables: Tables, x: Term, *_: Term) -> Term:
        pairs = _pairs(width, rotation.is_interleaved)[0]
        cos, sin = (x.writer.op("Identity", table[..., pairs]) for table in tables)
        return rotated(rotation.is_interleaved, 1, x, cos, sin)

    layout = Formula.ROTARY_HALVES if rotation.is_interleaved else Formula.ROTARY_INTERLEAVED
    yield edit(UseFormula("rotary", layout), partial(rotated, not rotation.is_interleaved, 1))
    yield edit(UseFormula("rotary", Formula.ROTARY_BACKWARDS), partial(rotated, rotation.is_interleaved, -1))
    yield edit(UseFormula("rotary", Formula.ROTARY_LEFT_OUT), lambda x, *_: x)
    cos, sin = (site.span.value(name)[..., firsts] for name in rotation.reads[1:])
    for change, tables in _other_tables(site, (cos, sin)):
        yield edit(change, partial(with_tables, tables))


def _other_tables(site: Site, tables: Tables) -> Iterator[tuple[Change, Tables]]:
    """Only if the model's own tables are those of a known base at whole positions."""
    cos, sin = (table.astype(np.float64) for table in tables)
    if cos.shape != sin.shape or cos.shape[-1] < 2:
        return
    exponents = -np.arange(cos.shape[-1]) / cos.shape[-1]
    slowest = np.unwrap(np.arctan2(sin[..., -1], cos[..., -1]).ravel()).reshape(*cos.shape[:-1], 1)

    def made(positions: np.ndarray, base: int) -> Tables:
        angles = positions * float(base) ** exponents
        dtype = np.promote_types(tables[0].dtype, np.float32)
        return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)

    within = max(SAME_ANGLE, epsilon(site.span.precision))
    for ours in BASES:
        positions = np.rint(slowest / float(ours) ** exponents[-1])
        if positions.any() and np.allclose(made(positions, ours), (cos, sin), 0, within):
            for theirs in (base for base in BASES if base != ours):
                yield Setting("rotary base", ours, theirs), made(positions, theirs)
            first = int(positions.min())
            for offset in dict.fromkeys((*OFFSETS, -first or 1)):
                yield Setting("first rotary position", first, first + offset), made(positions + offset, ours)
            return
