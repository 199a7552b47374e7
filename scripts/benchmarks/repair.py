"""Repairing int8 MiniLM, against the usual recipe: restore each MatMul alone, rank them, and restore from the top."""

import copy
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import compare_tensors as ct
from benchmarks.timing import Row, fastest

sys.path.insert(0, str(Path(__file__).parents[2]))  # the test suite has the converters


def rows() -> Iterator[Row]:
    import onnx
    from huggingface_hub import hf_hub_download

    from tests.repair.converters import error, four_bits, output, quantised

    logging.disable(logging.WARNING)
    model = onnx.load(path := hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(2000, 9000, (4, 32))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    lossy = {
        "int8": quantised(model, inputs, "dynamic", op_types_to_quantize=["MatMul"], weight_type="QInt8"),
        "4-bit": four_bits(model),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for title, small in lossy.items():
            onnx.save(small, candidate := Path(scratch, "candidate.onnx"))
            budget = error(output(model, inputs), output(small, inputs)) / 2
            yield _row(title, (path, candidate), (model, small), inputs, budget)


def _row(title: str, paths: tuple[Any, Any], models: tuple[Any, Any], inputs: dict[str, Any], budget: float) -> Row:
    counts = {}

    def ours() -> None:
        counts["ours"] = len(ct.repair(*paths, inputs=inputs, max_relative_l2=budget).nodes)

    def peer() -> None:
        counts["peer"] = _recipe(*models, inputs, budget)

    seconds, peer_seconds = fastest(ours, peer, repeats=2)
    note = f"{counts['ours']} MatMuls restored, against {counts['peer']}"
    return Row(f"Halve the error of {title} MiniLM", seconds, "restore each alone, and rank", peer_seconds, note)


def _recipe(model: Any, small: Any, inputs: dict[str, Any], budget: float) -> int:
    """How many it restores. It edits the quantised graph, which is much faster than quantising again."""
    from tests.repair.converters import error, output

    right, weights = output(model, inputs), {each.name: each for each in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]

    def restoring(nodes: list[Any]) -> float:
        edited, by_output = copy.deepcopy(small), {node.output[0]: node for node in nodes}
        for node in (node for node in edited.graph.node if node.output[0] in by_output):
            node.CopyFrom(by_output[node.output[0]])
            edited.graph.initializer.append(weights[node.input[1]])
        return error(right, output(edited, inputs))

    ranked = sorted(products, key=lambda node: restoring([node]))
    return next(count for count in range(1, len(ranked) + 1) if restoring(ranked[:count]) <= budget)
