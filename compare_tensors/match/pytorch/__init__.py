"""Which tensor of a torch run each ONNX tensor stands for.

Names cannot tell: optimisers fuse and rename, two exports reuse a name for different tensors, and the older exporter
has none. So the model is run node by node, and a tensor whose values torch also made is paired and replaced by torch's.
After a faulty node nothing pairs. Then one of torch's tensors is put in place of that node's output, and is kept if
later nodes agree with torch again. Nothing is judged here: the pairs become a dump, which the replay judges.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.pytorch.trace import TorchTrace, Value
from compare_tensors.backends.runtime import RunError, Values
from compare_tensors.match.pytorch import siblings
from compare_tensors.match.pytorch.recovery import Recovery
from compare_tensors.match.pytorch.walk import PairingWalk
from compare_tensors.model.network import Node

FIRST_HORIZON = 24  # nodes in a row that may go unpaired before a fault is looked for


@dataclass(frozen=True)
class TorchPairs:
    pairs: Mapping[str, Value]
    values: Mapping[str, Any] = field(default_factory=dict)  # the same, and the inputs, as the model's nodes take them
    failures: Mapping[Node, RunError] = field(default_factory=dict)  # nodes that would not run


def pair_tensors(
    backend: OnnxBackend,
    trace: TorchTrace,
    ends: Mapping[str, Value],
    feeds: Values,
    weights: Mapping[str, torch.Tensor],
) -> TorchPairs:
    """`ends` are the pairs that are known: the model's inputs and outputs. `weights` are torch's, by ONNX name."""
    walk, horizon = PairingWalk(backend, trace, ends, feeds), FIRST_HORIZON
    recovery = Recovery(walk, weights)
    while True:
        recovery.consider(walk.advance(horizon))
        if recovery.pair_one():
            continue
        if not walk.waiting:
            break
        horizon *= 4
    for name in siblings.merged(backend.network, trace, walk.pairs, walk.taken, walk.settled):
        if name not in ends:
            del walk.pairs[name]
    return TorchPairs(walk.pairs, walk.values.only({*walk.pairs, *feeds}), walk.failures)
