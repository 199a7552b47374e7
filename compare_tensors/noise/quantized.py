"""Weights in ggml's block types, judged in steps of each value's own block.

The limits were measured on ggml 0.12's quantisers, with and without an importance matrix.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from compare_tensors.core.stats import Stats, measure
from compare_tensors.core.stats.block import Errors
from compare_tensors.core.tensor import Pair, Quantization, Tensor, extent
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise.default import Judgement
from compare_tensors.results import Verdict
from compare_tensors.results.noise import Form, Noise, Structure, Yardstick

SMALLEST_STEP = 2.0**-17  # a block's scale is an fp16, and multiplies codes of up to 128
UNRELATED = 0.9  # relative L2; the steps of a one-bit type are so wide that they would allow any values
ANY_ERROR = 1e30  # finite, or the pass judges every value again in float64
SHRINKING = 1.5  # times the squared relative L2: the gain that rounding to so few levels makes
CLIPPED = 0.75  # of a block's largest size: what an importance matrix may take from a value that it does not need


class _Allowance(NamedTuple):
    """As shares of the largest size in a block."""

    step: float
    rms: float
    worst: float
    gain: float  # as a share of the values


def _allowance(scheme: Quantization) -> _Allowance:
    digit = re.search(r"\d", scheme.name)
    bits = int(digit[0]) if digit else 1
    step = 2 / 2**bits
    if scheme.name.startswith("TQ"):  # -1, 0 and 1, however they are packed
        step = 1.0
    elif scheme.name.endswith("FP4"):  # the largest codes are farthest apart, and the scale may clip
        return _Allowance(1 / 4, 0.11, 0.28, gain=0.1)
    if scheme.name.startswith(("IQ1", "IQ2", "IQ3")):  # groups of values are rounded together, to a codebook
        return _Allowance(step, 0.7 * step, 6 * step, step / 8)
    rms = 0.45 * step  # rounding to the nearest code gives 0.29
    if scheme.is_weighted and bits < 8:
        return _Allowance(step, rms, max(6 * step, CLIPPED), step / 8)
    searches_scales = "_K" in scheme.name or scheme.name.startswith("IQ")
    return _Allowance(step, rms, (2 if searches_scales else 1.1) * step, step / 8)


class _BlockErrors:
    """Each error as a share of the largest size in its block, gathered during the one pass."""

    def __init__(self, source: Tensor, block: int, least_size: float) -> None:
        self._source, self._block, self._least_size = source, block, np.float32(least_size)
        self.worst_share = self.worst_error = self.squares = 0.0

    def of_box(self, errors: Errors) -> tuple[float, float, float]:
        *rows, columns = errors.box
        first, stop = columns.start // self._block * self._block, math.ceil(columns.stop / self._block) * self._block
        sizes = np.abs(self._source.read((*rows, slice(first, stop))).astype(np.float32))
        sizes = np.fmax.reduceat(sizes, np.arange(0, sizes.shape[-1], self._block), axis=-1) + self._least_size
        sizes = sizes.repeat(self._block, axis=-1)[..., columns.start - first : columns.stop - first]
        lengths = [extent(errors.box)[axis] for axis in errors.order]
        error = errors.error.reshape(lengths).transpose(np.argsort(errors.order))
        shares = np.nan_to_num(error / sizes, copy=False).ravel()
        at = int(shares.argmax())
        return float(shares[at]), float(error.flat[at]), float(np.einsum("i,i", shares, shares))

    def add(self, answer: tuple[float, float, float]) -> None:
        share, error, squares = answer
        self.worst_share, self.worst_error = max((self.worst_share, self.worst_error), (share, error))
        self.squares += squares


def judge_quantized(pair: Pair) -> Judgement:
    sides = sorted((pair.reference, pair.candidate), key=lambda side: side.origin.quantization is not None)
    schemes = [side.origin.quantization for side in sides if side.origin.quantization is not None]
    name = max(schemes, key=_allowance).name
    step, rms, worst, most_gain = np.sum([_allowance(scheme) for scheme in schemes], axis=0).tolist()
    errors = _BlockErrors(sides[0], max(scheme.block for scheme in schemes), SMALLEST_STEP / step)
    stats = measure(pair, Tolerance(ANY_ERROR, 0.0), errors)
    mean_share = math.sqrt(errors.squares / max(stats.finite, 1))
    level, size = stats.relative_l2 or 0.0, stats.reference_rms or 0.0
    structure, atol = None, min(errors.worst_error / 2, stats.rmse or 0.0)
    if abs(gain := _gain(stats)) > most_gain + SHRINKING * level**2:
        structure = Structure(Form.GAIN, gain, size)
    elif mean_share > rms or level > UNRELATED:
        structure = Structure(Form.SIZE, level, size)
    elif errors.worst_share > worst:
        structure = Structure(Form.VALUE, errors.worst_share, errors.worst_error / errors.worst_share)
        atol = errors.worst_error / 2
    allowed = min(level * rms / mean_share, UNRELATED) if mean_share else 0.0
    noise = Noise(name, Yardstick.BLOCK, level, allowed, mean_share / step, structure)
    if structure is None:
        verdict: Verdict = "differ" if stats.mismatched else "match"
        if stats.max_abs and not stats.mismatched and [each.name for each in schemes] == [name, name]:
            verdict = "incomplete"  # one quantiser gives equal codes; another's differ as much as a fine-tune's do
        return Judgement(verdict, Tolerance(stats.max_abs or 0.0, 0.0, f"{name} steps"), stats, noise)
    tolerance = Tolerance(atol, 0.0, f"{name} steps")
    return Judgement("differ", tolerance, measure(pair, tolerance), noise)


def _gain(stats: Stats) -> float:
    """By least squares."""
    if not stats.reference_rms:
        return 0.0
    return (stats.cosine or 0.0) * (stats.candidate_rms or 0.0) / stats.reference_rms - 1
