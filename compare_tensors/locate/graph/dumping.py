"""Writing out every tensor of a model's run."""

from dataclasses import dataclass

from compare_tensors.backends.non_finite import NonFiniteSources
from compare_tensors.backends.runtime import RunError, Value, Values, is_array
from compare_tensors.core import progress
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike
from compare_tensors.core.wording import counted, listed, printable
from compare_tensors.locate.graph import jobs
from compare_tensors.match.names import selected
from compare_tensors.model.network import Node
from compare_tensors.options import Options
from compare_tensors.readers.dump_folder import writer


@dataclass(frozen=True)
class Dumped:
    tensors: int
    size: int  # bytes
    notes: tuple[str, ...]
    is_complete: bool  # every node ran


def dump_model(model: PathLike, path: PathLike, options: Options) -> Dumped:
    """The inputs, then each node's outputs in order, under the model's own names."""
    backend = jobs.open_model(model, options, "reference")
    network = backend.network
    jobs.check_selection(network, options)
    (inputs, notes), *more = jobs.input_sets(backend, options)
    if more:
        raise UsageError(f"a dump holds one run, but --inputs holds {len(more) + 1} sets; dump each in turn")
    failures: list[str] = []
    sizes: list[int] = []
    left_out: list[str] = []
    unwritten = dict.fromkeys((*network.constant_nodes, *filter(network.weights.__contains__, network.outputs)))
    sources, ran = NonFiniteSources(network), 0

    def note_failure(node: Node, arguments: list[Value], error: RunError) -> Values:
        failures.append(f"{printable(node.name)} did not run: {backend.why_not_run(node, error)}.")
        return {}

    with writer(path) as add, progress.track("Running", len(network.nodes)) as advance:

        def keep(name: str, values: Value) -> None:
            unwritten.pop(name, None)
            if name in inputs or selected(name, options):
                if is_array(values):
                    add(name, values)
                    sizes.append(values.nbytes)
                else:
                    left_out.append(printable(name))

        for name, values in inputs.items():
            keep(name, values)
        for node, outputs in backend.stepwise(inputs, note_failure):
            sources.see(node, inputs, outputs)
            ran += bool(outputs)
            for name in filter(unwritten.__contains__, node.reads):
                keep(name, network.weight(name))
            for name, values in outputs.items():
                keep(name, values)
            advance(1)
        if failures and not ran:
            raise UsageError(f"{network.label}: {failures[0]}")
        for name in list(unwritten):
            keep(name, network.weight(name))
    if failures:
        failures = [*failures[:3], f"That leaves out {counted(len(network.nodes) - ran, 'node')}."]
    skipped = [f"Left out, as not tensors of numbers: {listed(left_out)}."] if left_out else []
    return Dumped(len(sizes), sum(sizes), (*failures, *sources.notes(), *skipped, *notes), not failures)
