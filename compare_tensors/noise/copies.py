"""Values that are copied and not computed, so that at most one rounding may part them: ids and weights."""

import math
import re

import numpy as np

from compare_tensors.core.blocks import boxes, map_boxes
from compare_tensors.core.dtypes import float_limits, wide
from compare_tensors.core.stats import measure
from compare_tensors.core.tensor import Box, Pair
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise.default import DefaultRule, Judgement
from compare_tensors.noise.precision import (
    FP32,
    PRECISIONS,
    Precision,
    all_whole,
    digits_roundoff,
    grain,
    precision_of_dtype,
)
from compare_tensors.results.noise import Noise, Yardstick

# The last part of a parameter's name in torch, Keras, Flax and timm.
_PARAMETER = re.compile(
    r"(?:^|[./])(?:weight|bias|kernel|gamma|beta|(?:running|moving)_(?:mean|var|variance)|in_proj_(?:weight|bias)"
    r"|(?:weight|bias)_(?:[gv]|[ih]h(?:_l\d+)?(?:_reverse)?)|(?:cls|mask|dist)_token|pos_embed"
    r"|lora_[AB]|A_log|dt_bias)(?::0)?$|^params[./]"
)
_COMPUTED = re.compile(r"(?:^|[./_])(?:grads?|gradients?|exp_avg|momentum)(?:[./_]|$)")
FRACTION_BITS = 3  # that a type must have had to spare, for whole numbers to be no accident


def is_parameter(name: str, pair: Pair) -> bool:
    if pair.reference.origin.holds_weights or pair.candidate.origin.holds_weights:
        return True
    return bool(_PARAMETER.search(name)) and not _COMPUTED.search(name)


def holds_ids(rule: DefaultRule) -> bool:
    """Both sides hold only whole numbers, of which all or a good many could have shown a fraction."""
    pair, sample = rule.pair, rule.sample
    if sample.sizes.size and sample.sizes[0] % 1:  # settles most tensors at no cost
        return False
    if not (all_whole(sample.reference[sample.counted]) and all_whole(sample.candidate[sample.counted])):
        return False
    epsilon = min(precision_of_dtype(side.dtype).epsilon for side in (pair.reference, pair.candidate))
    is_only_masks = not sample.sizes.size and sample.mask_level > -math.inf
    is_too_large = sample.size_at(0.25) * epsilon >= 2**-FRACTION_BITS and sample.size_at(1) * epsilon >= 1
    if is_only_masks or is_too_large:
        return False

    def whole_in(box: Box) -> bool:
        counted = ... if pair.mask is None else pair.mask.read(box)
        with np.errstate(all="ignore"):
            return all(all_whole(_as_float(side.read(box)[counted])) for side in (pair.reference, pair.candidate))

    return sample.is_complete or all(map_boxes(whole_in, boxes(pair.reference.shape, pair.reference.order)))


def _as_float(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.float32 else wide(values)


def one_rounding(pair: Pair, stated_precision: str | None) -> tuple[Tolerance, Precision]:
    """Two copies in one type are equal. Copies in two types may each have been rounded from a third."""
    sides = pair.reference, pair.candidate
    stored = [precision_of_dtype(side.dtype) if side.origin.typed else FP32 for side in sides]
    precisions = {*stored, *([PRECISIONS[stated_precision]] if stated_precision else [])}
    coarsest = max(precisions, key=lambda each: each.roundoff)
    rtol = math.fsum(each.roundoff for each in precisions) + digits_roundoff(pair)
    atol = grain(pair, math.inf) / (1 if any(side.origin.decimals for side in sides) else 2)
    if stated_precision:  # it may have been truncated
        rtol += PRECISIONS[stated_precision].roundoff
    if stated_precision == "fp16":
        atol = max(atol, float_limits(np.dtype(np.float16)).smallest)
    if len(precisions) == 1 and not stated_precision and all(side.origin.typed for side in sides):
        rtol, atol = 0.0, 0.0
    return Tolerance(atol, rtol * (1 + 2 * rtol), f"one {coarsest.name} rounding"), coarsest


def judge_copy(pair: Pair, stated_precision: str | None) -> Judgement:
    tolerance, precision = one_rounding(pair, stated_precision)
    stats = measure(pair, tolerance)
    level = stats.relative_l2 or 0.0
    noise = Noise(precision.name, Yardstick.COPY, level, tolerance.rtol, level / precision.roundoff)
    return Judgement("differ" if stats.mismatched else "match", tolerance, stats, noise)
