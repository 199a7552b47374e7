"""Ignored attributes, the commonest fault of a runtime's Resize, and choosing among causes that tie."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

import resize_impl as ri
from compare_tensors.resizing import judging
from compare_tensors.resizing.findings import finding
from compare_tensors.results.findings import Cause, Worded
from resize_impl.frameworks.framework import Kwargs
from resize_impl.identification import ResizeCause

# Each attribute with the cause that ignoring it amounts to; the likeliest to be ignored first.
CAUSES = {
    "antialias": ResizeCause.ANTIALIAS,
    "exclude_outside": ResizeCause.KERNEL,
    "cubic_coeff_a": ResizeCause.KERNEL,
    "keep_aspect_ratio_policy": Cause.ATTRIBUTE,
    "extrapolation_value": Cause.ATTRIBUTE,
    "nearest_mode": ResizeCause.NEAREST_RULE,
    "coordinate_transformation_mode": ResizeCause.COORDINATE_MODE,
    "mode": ResizeCause.KERNEL,
}
Account = tuple[Worded, ...]
"""Findings that together reproduce one case's output."""


def ignored_attributes(x: np.ndarray, y: np.ndarray, call: Kwargs, allowed: float) -> Iterator[Account]:
    for name in (name for name in CAUSES if name in call):
        left_out = {name, "antialias"} if name == "mode" else {name}  # which nearest has not
        with suppress(ri.ResizeError):
            without = ri.resize(x, **{key: value for key, value in call.items() if key not in left_out})
            if judging.compared(without, y, allowed, name).ok:
                summary = f"The output is that of the same Resize without {name}, as if it were ignored."
                yield (finding(CAUSES[name], summary, {"ignored": name}),)


def chosen(cases: Sequence[Sequence[Account]]) -> list[Account]:
    """For each case, of the accounts that do equally well there, the one whose causes explain the most cases."""

    def causes(account: Account) -> frozenset[str]:
        return frozenset(each.cause for each in account)

    support = Counter(key for accounts in cases for key in set(map(causes, accounts)))
    return [max(accounts, key=lambda account: support[causes(account)], default=()) for accounts in cases]
