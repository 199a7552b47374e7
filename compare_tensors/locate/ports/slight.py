"""Slips that half precision hides, such as a tanh GELU. Where both sides are modules, their steps still show them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from compare_tensors.locate.ports.culprits import culprits
from compare_tensors.locate.ports.other import Other
from compare_tensors.locate.ports.walk import Fault, Walk
from compare_tensors.noise.ports import Rounding
from compare_tensors.options import Options
from compare_tensors.replay.tape import REFUSALS
from compare_tensors.replay.widening import Widened
from compare_tensors.results.ports import PortCulprit, Slip, Slipped

_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
MOST_UNEXPLAINED = 4  # spans, after which the two sides plainly round their tables or weights differently


def hidden_slips(coarse: Walk, options: Options) -> Sequence[PortCulprit]:
    """Only those with a cause count: a table or a constant that one side stores rounded is no fault."""
    narrow = _TYPES.get(coarse.rounding.precision)
    if narrow is None or coarse.other.tape is None or not options.diagnose:
        return ()
    theirs, other = Widened(coarse.other.tape, narrow), Other()
    other.listen(theirs)
    assert theirs.tape.on_value is not None
    with torch.no_grad(), torch._C._DisableAutocast():
        try:
            for value, about in enumerate(theirs.tape):
                if about.step:
                    theirs.tape.on_value(value, theirs.get(value))
        except REFUSALS:  # a kernel for half precision alone
            return ()
        ours, outputs = Widened(coarse.tape, narrow), dict.fromkeys(coarse.outputs)
        walk = Walk(ours, other, Rounding("fp32"), outputs, most_unexplained=MOST_UNEXPLAINED)
        walk.run()
    walk.faults[:] = [fault for fault in walk.faults if _is_slip(fault, torch.finfo(narrow).eps)]
    return culprits(walk, "candidate", replace(options, precision=None))


def _is_slip(fault: Fault, step: float) -> bool:
    def is_rounding(it: Slipped) -> bool:
        if isinstance(it.found, str) or isinstance(it.expected, str):
            return it.slip is Slip.WEIGHT
        return math.isclose(it.found, it.expected, rel_tol=2 * step)

    return fault.explanation is not None and not any(map(is_rounding, fault.explanation.findings))
