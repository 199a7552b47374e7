"""With two dumps and no model: is the first bad tensor a known function of the last good ones, on each side?"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from compare_tensors.causes.ports import functions
from compare_tensors.causes.ports.fitting import AS_GOOD, fit
from compare_tensors.causes.ports.functions import ACTIVATIONS, EPSILONS, HALVES, INTERLEAVED, NORMS, POOLINGS
from compare_tensors.causes.verification import is_verified
from compare_tensors.core.grid import thinned
from compare_tensors.core.wording import number
from compare_tensors.noise.distance import Miss
from compare_tensors.noise.ports import is_within, row_miss
from compare_tensors.results.ports import Slip, Slipped

SAMPLED = 1024  # values that choose among the activations
LEAST_ROWS = 8  # from which a gain and a bias for each channel are fitted
MOST_ROWS = 512
HEAD_SIZES = (256, 128, 96, 80, 64, 48, 32, 16, 8)  # that are tried where the heads are not an axis of their own
EXACT_POSITIONS = 64  # beyond these, rounding the angles in float32 adds to the noise


class Shared(NamedTuple):
    name: str
    reference: np.ndarray
    candidate: np.ndarray


@dataclass(frozen=True)
class Reading:
    """One side's function, and what may be said of it."""

    compute: Callable[..., np.ndarray]
    facts: dict[Slip, str | float]
    fitted: int = 0
    slack: float = 1.0  # times the usual noise


Reader = Callable[[Sequence[np.ndarray], np.ndarray, Reading | None], Reading | None]


def slips(good: Sequence[Shared], bad: Shared, noise: Miss) -> list[Slipped]:
    """`good` has the latest first."""
    if bad.reference.dtype.kind in "iu":
        return [Slipped(slip=Slip.TIE, subject=each.name) for each in good if _is_tie(each, bad)][:1]
    alike = [each for each in good if each.reference.shape == bad.reference.shape]
    trials: list[tuple[Reader, Sequence[Shared]]] = [
        *((read, [each]) for each in alike for read in (_activation, _norm)),
        *((_rotary, [each]) for each in good if each.reference.size == bad.reference.size),
        *((_pooling, [each]) for each in good if functions.pools(each.reference.shape, bad.reference.shape)),
        *((_gate, pair) for pair in itertools.combinations(alike[:3], 2)),
    ]
    return next(filter(None, (_tested(read, inputs, bad, noise) for read, inputs in trials)), [])


def _tested(read: Reader, inputs: Sequence[Shared], bad: Shared, noise: Miss) -> list[Slipped]:
    ours, theirs = [each.reference for each in inputs], [each.candidate for each in inputs]

    def missed(reading: Reading, given: Sequence[np.ndarray], wanted: np.ndarray) -> Miss:
        return row_miss(reading.compute(*given).reshape(wanted.shape), wanted)

    if (expected := read(ours, bad.reference, None)) is None:
        return []
    bound = Miss(noise.l2 * expected.slack, noise.peak * expected.slack)
    if not is_within(missed(expected, ours, bad.reference), bound) or not (
        found := read(theirs, bad.candidate, expected)
    ):
        return []
    before, after = missed(expected, theirs, bad.candidate), missed(found, theirs, bad.candidate)
    if not is_verified(bad.candidate, before, after, [bound], fitted=found.fitted + 1):
        return []
    finding = partial(Slipped, subject=inputs[0].name, before=before.l2, after=after.l2)
    return [
        finding(slip=slip, expected=expected.facts[slip], found=fact)
        for slip, fact in found.facts.items()
        if fact != expected.facts[slip]
    ]


def _nearest(options: dict[str, np.ndarray], wanted: np.ndarray) -> str:
    return min(options, key=lambda name: float(np.nan_to_num(np.abs(options[name] - wanted), nan=np.inf).sum()))


def _sample(values: np.ndarray) -> np.ndarray:
    return thinned(values.ravel(), SAMPLED)


def _activation(inputs: Sequence[np.ndarray], wanted: np.ndarray, like: Reading | None) -> Reading:
    name = _nearest({name: function(_sample(inputs[0])) for name, function in ACTIVATIONS.items()}, _sample(wanted))
    return Reading(ACTIVATIONS[name], {Slip.ACTIVATION: name})


def _gate(inputs: Sequence[np.ndarray], wanted: np.ndarray, like: Reading | None) -> Reading:
    def gated(name: str, gate: int, *both: np.ndarray) -> np.ndarray:
        return ACTIVATIONS[name](both[gate]) * both[1 - gate]

    ways = {f"{gate}{name}": (name, gate) for name in ACTIVATIONS for gate in (0, 1)}
    name, gate = ways[_nearest({key: gated(*way, *map(_sample, inputs)) for key, way in ways.items()}, _sample(wanted))]
    return Reading(partial(gated, name, gate), {Slip.SWAP: ("the later", "the earlier")[gate], Slip.ACTIVATION: name})


def _pooling(inputs: Sequence[np.ndarray], wanted: np.ndarray, like: Reading | None) -> Reading:
    name = _nearest({name: pool(inputs[0]).reshape(wanted.shape) for name, pool in POOLINGS.items()}, wanted)
    return Reading(POOLINGS[name], {Slip.POOLING: name})


@dataclass(frozen=True)
class _Norm:
    kind: str
    epsilon: float
    gain: np.ndarray
    bias: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return NORMS[self.kind](x, self.epsilon) * self.gain + self.bias


def _norm(inputs: Sequence[np.ndarray], wanted: np.ndarray, like: Reading | None) -> Reading | None:
    """The gain and the bias are fitted to the reference, and the candidate must have the same."""
    if wanted.ndim < 2 or math.prod(wanted.shape[:-1]) < LEAST_ROWS or wanted.shape[-1] < 2:
        return None
    x, y = (thinned(each.reshape(-1, each.shape[-1]), MOST_ROWS) for each in (inputs[0], wanted))

    def made(kind: str, more: float, epsilon: float) -> _Norm:
        if like is not None and isinstance(known := like.compute, _Norm):
            return _Norm(kind, epsilon, known.gain + more, known.bias)
        normal = NORMS[kind](x, epsilon)
        centred = normal - normal.mean(axis=0)
        gain = (centred * y).sum(axis=0) / np.square(centred).sum(axis=0)
        return _Norm(kind, epsilon, gain, (y - gain * normal).mean(axis=0))

    def computed(kind: str, more: float, epsilon: float) -> np.ndarray:
        return made(kind, more, epsilon)(x)

    # A fitted gain hides the unbiased variance, so the reference is never said to use it.
    ways = list(itertools.product(NORMS, (0, 1, -1))) if like else [(functions.RMS, 0), (functions.CENTRED, 0)]
    fits = {way: fit(partial(computed, *way), y, EPSILONS) for way in ways}
    (kind, more), best = min(fits.items(), key=lambda item: item[1].miss.l2)
    as_good = [each for each in EPSILONS if row_miss(computed(kind, more, each), y).l2 <= AS_GOOD * best.miss.l2]
    epsilon: str | float = f"at most {number(max(as_good))}" if as_good[1:] else best.number
    if like is not None and isinstance(like.compute, _Norm) and like.compute.epsilon in as_good:
        epsilon = like.facts[Slip.EPSILON]
    gain = {0: "w", 1: "1 + w", -1: "w - 1"}[more]
    return Reading(made(kind, more, best.number), {Slip.NORM: kind, Slip.GAIN: gain, Slip.EPSILON: epsilon}, fitted=1)


def _rotary(inputs: Sequence[np.ndarray], wanted: np.ndarray, like: Reading | None) -> Reading | None:
    """A rotation keeps the length of each pair, which tells the layout. The angles tell the rest."""
    width = wanted.shape[-1] if wanted.ndim > 1 else 1
    sizes = [size for size in (width, *HEAD_SIZES) if width % size == 0 and size % 2 == 0 and size >= 4]
    if not sizes:
        return None

    def pairs(values: np.ndarray, size: int, layout: str) -> np.ndarray:
        return functions.as_pairs(values.reshape(*wanted.shape[:-1], -1, size), layout)

    def stretch(way: tuple[int, str]) -> float:
        return float(np.abs(np.abs(pairs(inputs[0], *way)) - np.abs(pairs(wanted, *way))).sum())

    layout = min(itertools.product(sizes, (HALVES, INTERLEAVED)), key=stretch)[1]
    readings = []
    for size, axis in itertools.product(sizes, (at for at, length in enumerate(wanted.shape[:-1]) if length > 1)):
        turns = np.moveaxis(pairs(wanted, size, layout) * pairs(inputs[0], size, layout).conj(), axis, 0)
        for base, offset in _angles(turns.reshape(len(turns), -1, size // 2).sum(axis=1)):
            positions = (np.arange(len(turns)) + offset).reshape(-1, *[1] * (wanted.ndim - axis))
            by = np.exp(1j * positions * functions.frequencies(base, size // 2))
            compute = partial(
                lambda x, size, by: functions.from_pairs(pairs(x, size, layout) * by, layout), size=size, by=by
            )
            facts: dict[Slip, str | float] = {
                Slip.ROTARY_LAYOUT: layout,
                Slip.ROTARY_BASE: base,
                Slip.ROTARY_OFFSET: offset,
            }
            readings.append(Reading(compute, facts, 2, max(1, positions.max() / EXACT_POSITIONS)))
    return min(
        readings, key=lambda each: row_miss(each.compute(inputs[0]).reshape(wanted.shape), wanted).l2, default=None
    )


def _angles(turns: np.ndarray) -> Iterator[tuple[float, float]]:
    """The base and the first position, from how each pair is turned at each position."""
    rates = np.angle((turns[1:] * turns[:-1].conj()).sum(axis=0))
    quarter = max(len(rates) // 4, 1)  # the slower pairs are lost in half precision
    if 0 < rates[quarter] < 1:
        measured = rates[quarter] ** (-len(rates) / quarter)
        for base in {float(f"{measured:.{digits}g}") for digits in (1, 2, 4)}:
            slowest = np.angle(turns[0, -1]) / functions.frequencies(base, len(rates))[-1]
            yield from ((base, offset) for offset in {0.0, 1.0, float(np.rint(slowest)) + 0.0})


def _is_tie(scores: Shared, indices: Shared) -> bool:
    """Both sides' indices pick the same values, which are the largest or the smallest of their rows."""
    rows = scores.reference.shape[:-1]
    if (
        not scores.reference.size
        or indices.reference.shape[: len(rows)] != rows
        or indices.reference.ndim > len(rows) + 1
    ):
        return False
    picked = []
    for values, places in ((scores.reference, indices.reference), (scores.candidate, indices.candidate)):
        values, places = np.atleast_1d(values), places.reshape(*rows, -1)
        if places.min() < 0 or places.max() >= values.shape[-1] or not np.diff(np.sort(places)).all():
            return False
        picked.append(np.take_along_axis(scores.reference.reshape(values.shape), places, -1))
    ranking, chosen = np.sort(np.atleast_1d(scores.reference)), np.sort(picked[0])
    ends = ranking[..., : chosen.shape[-1]], ranking[..., -chosen.shape[-1] :]
    return np.array_equal(picked[0], picked[1]) and any(np.array_equal(chosen, end) for end in ends)
