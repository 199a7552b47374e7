"""Models: run them, align them, replay each node on the other side's inputs, and explain the nodes at fault.

network, executor   a model as a flat graph, run one node at a time
dumps, counterpart  the other side, from files or from a second model, as `Evidence`
walk, realign       the replay, and the mending of pairs that it shows to be needed
blame, search       from a tensor that differs in replay to a node and a verified cause
conclude, jobs      the verdict, for each kind of pair
"""

from typing import Any

from compare_tensors.options import Options
from compare_tensors.results import Comparison


def compare_models(reference: Any, candidate: Any, options: Options) -> Comparison:
    """Each side is a path, an onnx.ModelProto or an open Side. One is a model, or else `options.graph` is."""
    from compare_tensors.graph import jobs

    return jobs.compare(reference, candidate, options)
