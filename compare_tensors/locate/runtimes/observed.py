"""The tensors that a runtime gave, examined as a dump of the model."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from compare_tensors.backends.backend import Backend, Recording
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Value, Values, is_array
from compare_tensors.backends.store import Store
from compare_tensors.core.tensor import ArrayTensor, Tensor, TensorSet
from compare_tensors.locate.graph import jobs, non_tensors
from compare_tensors.locate.graph.examine import Run
from compare_tensors.match.names import selected
from compare_tensors.model.network import Network, Node
from compare_tensors.noise.distance import coarsest, miss
from compare_tensors.noise.precision import PRECISIONS
from compare_tensors.options import Options

PLAINLY_SAME = 0.05  # relative L2, up to which two tensors are the same one at any precision
PARTED = 3  # times the error of the exposed run, from which the untouched run is more than another rounding of it


@dataclass(frozen=True)
class Observed(Backend):
    label: str
    network: Network
    tensors: Mapping[str, Tensor]
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # tensors that are our own, and why
    non_tensors: Values = field(default_factory=dict)  # inputs that are text or sequences

    def record(self, inputs: Values) -> Recording:
        openers = {name: partial(self.tensors.__getitem__, name) for name in self.tensors}
        return Recording(TensorSet(openers, ordered=True), self.non_tensors, self.stand_ins)

    def span(self, name: str, stop: Callable[[str], bool]) -> tuple[list[Node], list[str]]:
        return self.network.upstream([name], stop) if self.stand_ins else ([], [])


def stored(values: Values) -> dict[str, Tensor]:
    store = Store()
    return {name: store.add(name, each) for name, each in values.items() if is_array(each)}


def examined(backend: OnnxBackend, observed: Observed, options: Options, is_reference: bool = False) -> Run:
    """The inputs must be among its tensors."""
    return jobs.run_against(backend, observed, replace(options, inputs=None), is_reference)


def precision_of(run: Run) -> str:
    """A quantised model is exact node by node, but a rounding error can tip its values by whole steps."""
    return coarsest((run.trace.network_precision, *(each.precision for each in run.trace.paired_tensors.values())))


def rounding_limit(run: Run) -> float:
    """The relative L2 error that rounding can add along a whole model."""
    return PRECISIONS[precision_of(run)].network


def judge_untouched(run: Run, outputs: Values) -> None:
    """The verdict on the outputs is that of the model as its users run it, whatever it gave while we looked."""
    trace = run.trace
    for name in trace.network.outputs:
        if name not in trace.outputs or not selected(name, trace.options) or name in trace.unreached:
            continue
        ours, paired = trace.outputs[name], trace.paired_tensors.get(name)
        theirs: Value = outputs.get(name)
        if theirs is None and ours is not None:
            run.tensors.pop(name, None)
            run.unchecked[name] = f"{trace.other_side.label} gives no such output"
        elif not (is_array(ours) and is_array(theirs)):
            non_tensors.judge_output(run, name, ours, theirs)
        elif name not in run.unchecked and (paired is None or miss(theirs, paired.tensor.array()).peak):
            result = trace.judge(ours, ArrayTensor(theirs), name, precision_of(run))
            exposed = run.tensors.get(name)
            is_excused = exposed and exposed.ok and result.severity <= exposed.severity < math.inf
            run.tensors[name] = result.passed() if is_excused and not trace.options.tolerance_stated else result


def hides_fault(run: Run, outputs: Values, while_exposed: Mapping[str, Tensor]) -> bool:
    """Whether the untouched run has an error that the exposed one does not account for."""
    trace, limit = run.trace, rounding_limit(run)
    for name, theirs in outputs.items():
        ours: Value = trace.outputs.get(name)
        if not (is_array(ours) and is_array(theirs)) or name in run.unchecked or not selected(name, trace.options):
            continue
        exposed = while_exposed[name].array() if name in while_exposed else ours
        rounding = 0.0 if run.faults else PARTED * miss(exposed, ours).l2
        if miss(theirs, ours).l2 > limit and miss(theirs, exposed).l2 >= max(limit, rounding):
            return True
    return False


def swapped(outputs: Values, own: Mapping[str, Tensor]) -> dict[str, str]:
    """If the outputs that are far off are each other's: for each, the name under which it came."""

    def fits(name: str, key: str) -> bool:
        return miss(outputs[key], own[name].array()).l2 <= PLAINLY_SAME

    wrong = [name for name in outputs if name in own and is_array(outputs[name]) and not fits(name, name)]
    places: dict[str, str] = {}
    for name in wrong:
        if (key := next((key for key in wrong if key not in places.values() and fits(name, key)), None)) is None:
            return {}
        places[name] = key
    return places
