"""Comparisons to draw: really measured and judged, but put together here so that each test knows what they hold."""

from dataclasses import replace

import numpy as np

from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.results import Comparison
from compare_tensors.results.findings import Worded
from compare_tensors.results.graph import Culprit, GraphResult, SourceLine, Step
from compare_tensors.results.resize import Coordinates, ResizeResult, Table

HOSTILE = "</script><b>$\\frac{$ \"'><img src=x onerror=alert(1)> &amp; {{7*7}} \x1b[2J\u202e\udc80 中文 имя"
INVERTED = Worded(
    "inverted-scale",
    "The scale is inverted: source = 2i + 0.5, should be 0.5i - 0.25.",
    evidence="Replaying it that way takes the largest error from 2.6 to 0.",
    fix="source = (i + 0.5) / scale - 0.5",
)


def pair(reference, candidate, mask=None):
    return Pair(ArrayTensor(reference), ArrayTensor(candidate), None if mask is None else ArrayTensor(mask))


def judged(reference, candidate, mask=None, name="", **options):
    return judge(pair(reference, candidate, mask), Options(**options), name)


def lone(reference, candidate, mask=None, **options):
    result = judged(reference, candidate, mask, **options)
    return Comparison((result,), "a.npy", "b.npy", lone=True)


def named(pairs, **fields):
    tensors = tuple(judged(*arrays, name=name) for name, arrays in pairs.items())
    return Comparison(tensors, **fields)


def subtle(verdict):
    """A set whose second tensor has this verdict for a gain of 2%, with each value within the tolerance."""
    values = np.linspace(1, 2, 400).reshape(20, 20)
    gained = replace(judged(values, values * 1.02, name="gained", atol=1), verdict=verdict)
    assert not gained.stats.mismatched
    return Comparison((judged(values, values, name="same"), gained), resize=ResizeResult("a gain", verdict=verdict))


def graph(nodes, shape=(1, 4, 16, 16), faults=(30, 45), prefix="node"):
    """A chain in which the nodes `faults` add error, and all after the first of them inherit it."""
    random = np.random.default_rng(0)
    tensors, steps, culprits = [], [], []
    for at in range(nodes):
        reference = random.normal(size=shape).astype(np.float32)
        error = 1e-7 * (1 + at / 9) + 0.02 * sum(at >= fault for fault in faults) ** 3
        candidate = reference + random.normal(size=shape).astype(np.float32) * error
        result = judged(reference, candidate, name=f"{prefix}{at}_out")
        guilty = at in faults
        operator, added = ("Resize", result.severity) if guilty else ("Conv", at % 3 * 1e-7)
        tensors.append(result)
        steps.append(Step(f"{prefix}{at}", operator, result.name, added, result.severity, guilty))
        if guilty:
            source = SourceLine(f"decoder.up{at}", "model.py", at, "F.interpolate(x, scale_factor=2)")
            culprits.append(Culprit((f"{prefix}{at}",), operator, (INVERTED,), replace(result), source))
    found = GraphResult(nodes, nodes, tuple(culprits), tuple(steps))
    return Comparison(tuple(tensors), "model.onnx", "dump/", graph=found)


def resize(text="torch"):
    expected, measured = tuple(0.5 * i - 0.25 for i in range(32)), tuple(min(2 * i + 0.5, 15) for i in range(32))
    found = ResizeResult(
        "the output is not the stated resize",
        (INVERTED,),
        (Table("Calls that reproduce it", ("framework", "call"), ((text, "interpolate(x, size=(32, 32))"),)),),
        (Coordinates(2, expected, measured), Coordinates(3, None, measured)),
    )
    return Comparison(resize=replace(found, verdict="differ"))
