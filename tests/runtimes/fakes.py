"""Runtimes with planted faults, each a function over onnxruntime; and a way to drive one without a child process."""

import onnx

from compare_tensors.backends.runtimes.driver import Refused, RunFailure
from compare_tensors.backends.runtimes.onnxruntime import OnnxRuntime
from compare_tensors.locate.graph import jobs as graph_jobs
from compare_tensors.locate.runtimes import jobs
from compare_tensors.options import Options
from compare_tensors.report import Report


class LocalRunner:
    """Stands in for a Runner. The function raises Crashed or Hung in place of doing so."""

    name = label = "fake"
    version, seconds = "", None

    def __init__(self, function):
        self.function, self.compilations, self.remarks = function, 0, {}

    def run(self, model, feeds, like=None, seconds=None):
        self.compilations += 1
        try:
            return self.function(onnx.ModelProto.FromString(model.SerializeToString()), feeds)
        except RunFailure:
            raise
        except Exception as error:
            raise Refused(str(error)) from None


def driven(model, function, **options):
    """The report as a dict, with its text under "text"."""
    parsed = Options.parse(drift=True, runtime=function, **options)
    backend = graph_jobs.open_model(model, Options(), "reference")
    report = Report(jobs.on_runner(backend, LocalRunner(function), graph_jobs.input_sets(backend, parsed), parsed))
    return report.to_dict() | {"text": str(report)}


def sound(model, feeds):
    return OnnxRuntime().load(model)(feeds)


def slipping(model, feeds):
    """Celu ignores its alpha."""
    for node in model.graph.node:
        if node.op_type == "Celu":
            del node.attribute[:]
    return sound(model, feeds)


def fusing(model, feeds):
    """A Relu is lost after an Add named `weak`, unless the tensor between them is asked for."""
    hidden = {node.output[0] for node in model.graph.node if node.name == "weak"}
    hidden -= {value.name for value in model.graph.output}
    for node in model.graph.node:
        if node.op_type == "Relu" and node.input[0] in hidden:
            node.op_type = "Identity"
    return sound(model, feeds)


def limited(function, outputs):
    """It refuses a model with more outputs than that."""

    def run(model, feeds):
        if len(model.graph.output) > outputs:
            raise RuntimeError("out of resources")
        return function(model, feeds)

    return run


def failing_on(op_type, failure, function=sound):
    def run(model, feeds):
        if any(node.op_type == op_type for node in model.graph.node):
            raise failure
        return function(model, feeds)

    return run


def parsed(body, inputs="float[8,16] x", outputs="float[8,16] y", weights=""):
    header = '<ir_version: 9, opset_import: ["": 19]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {weights and f'<{weights}>'} {{ {body} }}")


def residual(blocks, odd_at=None, odd="[odd] {out} = Celu <alpha = 2.0> ({x})"):
    """Four nodes a block. One block's first node is `odd`."""
    lines, x = [], "x"
    for at in range(blocks):
        y = "y" if at == blocks - 1 else f"t{at}"
        lines.append(odd.format(out=f"a{at}", x=x) if at == odd_at else f"[sin{at}] a{at} = Sin({x})")
        lines.append(
            f"[mul{at}] b{at} = Mul(a{at}, small) [add{at}] c{at} = Add(b{at}, {x}) [neg{at}] {y} = Neg(c{at})"
        )
        x = y
    return parsed(" ".join(lines), weights="float small = {0.02}")
