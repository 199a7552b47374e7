"""Causes in an LSTM, a GRU or a Loop."""

import numpy as np
import pytest

from compare_tensors.replay import span
from tests.graph.networks import Builder, blamed, changed, compared, normal, parsed, session_dump


def recurrent(op_type, gates):
    net = Builder(x=normal(5, 2, 6))
    weights = (
        net.normal(2, gates * 4, 6),
        net.normal(2, gates * 4, 4),
        net.normal(2, gates * 8),
        "",
        net.normal(2, 2, 4),
    )
    outputs = getattr(net, op_type)("cell", "x", *weights, hidden_size=4, direction="bidirectional", outputs=2)
    return net.model(*outputs), net.inputs


def summaries(report):
    (culprit,) = report["culprits"]
    return [finding["summary"] for finding in culprit["findings"] if finding["verified"]]


@pytest.mark.parametrize("as_dump", [False, True])
@pytest.mark.parametrize(
    ("op_type", "order", "words"),
    [
        ("LSTM", [0, 2, 3, 1], "i, f, c, o (PyTorch's), not i, o, f, c"),
        ("LSTM", [0, 3, 2, 1], "i, c, f, o, not i, o, f, c"),
        ("GRU", [1, 0, 2], "r, z, h (PyTorch's), not z, r, h"),
    ],
)
def test_gates_in_another_order(op_type, order, words, as_dump):
    def reordered(weight):
        blocks = np.split(weight, weight.shape[1] // 4, axis=1)
        return np.hstack([blocks[start + gate] for start in range(0, len(blocks), len(order)) for gate in order])

    model, inputs = recurrent(op_type, len(order))
    other = changed(model, cell_w1=reordered, cell_w2=reordered, cell_w3=reordered)
    found = summaries(compared(model, session_dump(other, inputs) if as_dump else other, inputs=inputs))
    assert found and all(summary.endswith(f"with the gates in the order {words}") for summary in found)


@pytest.mark.parametrize(
    ("weight", "change", "words"),
    [
        (
            "cell_w3",
            lambda bias: bias + np.repeat([0, 0, 1, 0, 0, 0, 0, 0], 4),
            "adds 1 to the bias of the forget gate",
        ),
        ("cell_w3", lambda bias: bias * np.repeat([1, 0], 16), "leaves out the recurrent half of the bias cell_w3"),
        ("cell_w5", np.zeros_like, "ignores the initial hidden state"),
        ("cell_w2", lambda weight: weight + normal(*weight.shape) / 10, None),
    ],
)
def test_other_slips_in_an_lstm(weight, change, words):
    model, inputs = recurrent("LSTM", 4)
    report = compared(model, session_dump(changed(model, **{weight: change}), inputs))
    assert summaries(report) == [f"the candidate {words}"] * bool(words)


@pytest.mark.parametrize("trips", [1, 4, 6])
def test_another_trip_count(trips):
    model = parsed(
        """g (float[4] x) => (float[4] y) <int64 n = {5}, bool go = {1}> { [loop] y = Loop (n, go, x)
        <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) { d = Identity(c) w = Sin(v) }> }"""
    )
    x = y = normal(4)
    for _ in range(trips):
        y = np.sin(y)
    assert blamed(compared(model, {"x": x, "y": y})) == {"loop": [("trip count", trips)]}


def test_a_guess_that_makes_a_loop_endless_is_given_up(monkeypatch):
    monkeypatch.setattr(span, "LOOP_SECONDS", 0.01)
    model = parsed(
        """g (float[4] x) => (float[4] y) <int64 zero = {0}, int64 one = {1}, int64 end = {3}, bool go = {1}> {
        [loop] k, y = Loop ("", go, zero, x) <body = b (int64 i, bool c, int64 j, float[4] v)
        => (bool d, int64 l, float[4] w) { l = Add(j, one) d = Less(l, end) w = Sin(v) }> }"""
    )
    assert blamed(compared(model, {"x": normal(4), "y": normal(4, seed=2)})) == {"loop": []}
