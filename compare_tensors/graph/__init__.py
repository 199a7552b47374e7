"""Models: run them, align them, replay each node on the other side's inputs, and explain the nodes at fault.

Start at `jobs`. Each package below imports only those listed before it.

running   a model as a flat graph, run one node at a time
pairing   the other side's tensors, each paired with one of the model's
replay    the model's nodes run on those tensors; a *span* is the nodes between two tensors that both sides have
causes    the edits to a span's nodes that make it give the other side's values
verdict   the nodes at fault, and the report
"""

from typing import Any

from compare_tensors.options import Options
from compare_tensors.results import Comparison


def compare_models(reference: Any, candidate: Any, options: Options) -> Comparison:
    """Each side is a path, an onnx.ModelProto or an open Side. One is a model, or else `options.graph` is."""
    from compare_tensors.graph import jobs

    return jobs.compare(reference, candidate, options)
