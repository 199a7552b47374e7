"""A verified finding keeps its change, and making that change to the faulty model cures it."""

import pickle

import numpy as np
import pytest

import compare_tensors as ct
from compare_tensors.locate.graph.jobs import open_model
from compare_tensors.options import Options
from compare_tensors.replay.edits import applied
from compare_tensors.results.node_findings import Edited
from tests.graph.networks import Builder, blamed, changed, compared, dumped, normal, parsed, session_dump


def repaired(faulty, reference):
    """From the findings alone, which are plain data."""
    culprits = ct.compare(reference, faulty).comparison.graph.culprits
    kept = [finding for culprit in culprits for finding in culprit.findings if isinstance(finding, Edited)]
    assert kept
    return applied(open_model(faulty, Options(), "candidate"), pickle.loads(pickle.dumps(kept)))


def network():
    net = Builder(x=normal(2, 4, 9, 9))
    pooled = net.AveragePool("pool", net.conv("conv", "x", 4, 4), kernel_shape=[3, 3], pads=[1] * 4)
    scaled = net.Mul("scale", net.LeakyRelu("act", pooled, alpha=0.2), np.float32(3))
    difference = net.Sub("minus", net.Identity("copy", scaled), "x")
    return net.model(net.ReduceSum("sum", difference, np.int64([2]), keepdims=0)), net.inputs


@pytest.mark.parametrize(
    "fault",
    [
        {"pool": {"count_include_pad": 1}},
        {"act": {"alpha": 0.05}},
        {"act": {"op": "Relu", "alpha": None}},
        {"copy": {"op": "Neg"}},
        {"conv_w1": lambda weight: weight.transpose(1, 0, 2, 3)},
        {"conv_w1": lambda weight: weight + normal(4, 4, 3, 3)},
        {"scale_w1": 2.5},
        {"sum_w1": [3]},
        {"minus": {"inputs": ["x", "copy_out"]}},
        {"pool": {"count_include_pad": 1}, "scale_w1": 2.5},
    ],
    ids=lambda fault: "+".join(fault),
)
def test_the_kept_change_cures_the_model(fault):
    model, inputs = network()
    dump, faulty = dumped(model, inputs), changed(model, **fault)
    before = faulty.SerializeToString()
    np.testing.assert_allclose(session_dump(repaired(faulty, dump), inputs)["sum_out"], dump["sum_out"], atol=1e-3)
    assert faulty.SerializeToString() == before


def test_the_other_branch_is_written_into_an_if():
    def branching(first, second):
        return parsed(f"""net (float[8] x, bool c) => (float[8] y) {{
            y = If(c) <then_branch = t () => (float[8] a) {{ a = {first}(x) }},
                       else_branch = e () => (float[8] b) {{ b = {second}(x) }}> }}""")

    inputs = {"x": normal(8), "c": np.array(True)}
    cured = repaired(branching("Sinh", "Atan"), inputs | {"y": np.arctan(inputs["x"])})
    np.testing.assert_allclose(session_dump(cured, inputs)["y"], np.arctan(inputs["x"]), atol=1e-6)


def test_a_formula_is_written_as_nodes():
    net = Builder(x=5 * normal(64))
    clipped = np.clip(net.inputs["x"], 0, 6)
    cured = repaired(net.model(net.Relu("act", "x")), net.inputs | {"act_out": clipped})
    np.testing.assert_array_equal(session_dump(cured, net.inputs)["act_out"], clipped)


def test_each_fitted_number_must_be_paid_for_by_the_values():
    def causes(count):
        net = Builder(x=normal(count, seed=4))
        model = net.model(net.HardSigmoid("node", "x"))
        return blamed(compared(model, dumped(changed(model, node={"alpha": 0.25, "beta": 0.4}), net.inputs)))["node"]

    assert causes(3) == []
    assert dict(causes(64)) == {"alpha": 0.25, "beta": 0.4}
