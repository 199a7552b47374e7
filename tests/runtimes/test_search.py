"""The search, on runtimes whose faults are planted."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compare_tensors as ct
from compare_tensors.backends.runtimes.driver import Crashed, Hung, Refused
from tests.runtimes.fakes import driven, failing_on, fusing, limited, parsed, residual, slipping, sound

WEAK = "[weak] w = Add({x}, {x}) [act] {out} = Relu(w)"


def blamed(said):
    return [culprit["nodes"] for culprit in said["culprits"]]


def cost(said):
    return said["graph"]["runtime"]["compilations"]


def failures(said):
    return [(each["cause"], each["params"]["nodes"]) for each in said["findings"]]


@pytest.mark.parametrize("runtime", [sound, limited(sound, 1)])
def test_a_correct_runtime_matches_in_few_compilations(runtime):
    said = driven(residual(20), runtime)
    assert said["verdict"] == "match" and cost(said) <= 4
    assert said["graph"]["checked"] == said["graph"]["nodes"] == 80


def test_the_node_that_it_gets_wrong_is_named_with_its_cause():
    (culprit,) = driven(residual(5, 2), slipping)["culprits"]
    params = culprit["findings"][0]["params"]
    assert (culprit["nodes"], params["name"], params["candidate"]) == (["odd"], "alpha", 1)


def test_one_fault_in_500_nodes_takes_15_compilations_with_one_output_at_a_time():
    said = driven(residual(125, 87), limited(slipping, 1))
    assert blamed(said) == [["odd"]] and cost(said) <= 15


@settings(max_examples=8)
@given(st.integers(0, 7), st.sampled_from([1, 2, 99]), st.booleans())
def test_a_fault_is_found_wherever_it_lies(at, outputs, is_fusion):
    model, runtime = (residual(8, at, WEAK), fusing) if is_fusion else (residual(8, at), slipping)
    said = driven(model, limited(runtime, outputs))
    assert blamed(said) == [["weak", "act"] if is_fusion else ["odd"]]
    assert (said["culprits"][0]["findings"][-1]["cause"] == "fusion") == is_fusion


def test_a_fusion_is_found_beside_a_plain_fault():
    model = parsed("[odd] c = Celu <alpha = 2.0> (x) [weak] w = Add(c, x) [act] r = Relu(w) [end] y = Neg(r)")
    said = driven(model, lambda model, feeds: fusing(model, feeds) and slipping(model, feeds))
    assert blamed(said) == [["odd"], ["weak", "act"]]


def test_tensors_that_it_leaves_out_are_got_by_cutting():
    def forgetful(model, feeds):
        given = slipping(model, feeds)
        return {name: values for name, values in given.items() if len(given) == 1 or name == "y" or name[0] == "t"}

    assert blamed(driven(residual(4, 1), forgetful)) == [["odd"]]


def test_a_tensor_that_is_wrong_only_while_exposed_blames_no_node():
    def reusing(model, feeds):
        given = sound(model, feeds)
        return given | {"a1": given["a2"]} if "a1" in given and "a2" in given else given

    said = driven(residual(4), reusing)
    assert said["verdict"] == "match" and not said["culprits"]


def test_the_outputs_are_those_of_the_untouched_run():
    def wrong_in_private(model, feeds):
        given = sound(model, feeds)
        return {"y": given["y"] + 1} if model.graph.name == "g" else given

    said = driven(residual(3), wrong_in_private)
    assert said["verdict"] == "differ" and not said["culprits"] and failures(said) == [("fusion", [])]


def test_an_output_that_it_does_not_give_is_no_match():
    model = parsed("y = Sin(x) z = Cos(x)", outputs="float[8,16] y, float[8,16] z")
    said = driven(model, lambda model, feeds: {"y": np.sin(feeds["x"])})
    assert said["verdict"] == "incomplete" and [each["name"] for each in said["unchecked"]] == ["z"]


@pytest.mark.parametrize("failure", [Refused("no"), Refused("Celu is not written"), Crashed("SIGSEGV"), Hung("10 s")])
def test_a_node_that_does_not_run_is_named(failure):
    said = driven(residual(6, 3), failing_on("Celu", failure))
    assert said["verdict"] == "incomplete" and failures(said) == [(failure.kind, ["odd"])]
    assert said["graph"]["checked"] >= 22 and "odd (Celu)" in said["text"]


def test_the_rest_is_checked_around_nodes_that_do_not_run():
    model = parsed("[a] s = Erf(x) [odd] c = Celu <alpha = 2.0> (s) [b] e = Erf(c) [end] y = Neg(e)")
    said = driven(model, failing_on("Erf", Crashed("SIGSEGV"), slipping))
    assert blamed(said) == [["odd"]] and failures(said) == [("crash", ["a"])]
    assert said["findings"][0]["params"]["alike"] == ["b"]


def test_nodes_that_crash_only_together_are_named_together():
    def runtime(model, feeds):
        if {"weak", "act"} <= {node.name for node in model.graph.node}:
            raise Crashed("SIGSEGV")
        return sound(model, feeds)

    assert failures(driven(residual(5, 2, WEAK), runtime)) == [("crash", ["weak", "act"])]


def test_a_runtime_that_runs_nothing_is_the_users_to_mend():
    with pytest.raises(ct.UsageError, match=r"one Relu \(division by zero"):
        driven(residual(2), lambda model, feeds: 1 / 0)


def test_a_fault_that_needs_large_values_is_found_on_random_inputs():
    def overflowing(model, feeds):
        with np.errstate(over="ignore"):
            return {"y": np.log1p(np.exp(feeds["x"]))}

    said = driven(parsed("[soft] y = Softplus(x)", "float[64,64] x", "float[64,64] y"), overflowing)
    assert blamed(said) == [["soft"]] and "large values" in said["text"]


def test_a_node_that_fails_only_on_what_a_fault_hands_it_is_not_blamed():
    def runtime(model, feeds):
        values = dict(feeds)
        steps = {"Tanh": lambda x: 1e3 * x, "Softplus": lambda x: np.log1p(np.exp(x)), "Neg": np.negative}
        for node in model.graph.node:
            with np.errstate(over="ignore"):
                values[node.output[0]] = steps[node.op_type](values[node.input[0]])
        return {output.name: values[output.name] for output in model.graph.output}

    assert blamed(driven(parsed("[odd] h = Tanh(x) [soft] s = Softplus(h) [end] y = Neg(s)"), runtime)) == [["odd"]]


GELU = "d = Div(x, root) [erf] e = Erf(d) a = Add(e, one) m = Mul(x, a) [last] y = Mul(m, half)"


def test_a_fused_gelu_is_named_with_its_formula():
    def fast_gelu(model, feeds):
        """As in MNN: the pattern's last tensor comes from a kernel whose tanh has a clamped argument."""
        given = sound(model, feeds)
        if "y" in given and len(model.graph.node) >= 5 and any(node.op_type == "Div" for node in model.graph.node):
            x = feeds["x"] if "x" in feeds else -feeds["u"]
            given["y"] = x / 2 * (1 + np.tanh(np.clip(0.7978846 * (x + 0.044715 * x**3), -5, 5)))
        return given

    weights = "float root = {1.4142135}, float one = {1}, float half = {0.5}"
    model = parsed(f"x = Neg(u) {GELU}", "float[8,16] u", weights=weights)
    x = np.random.default_rng(0).standard_normal((8, 16), "f4").clip(-2) - 1.5
    x[0, 0] = -4  # beyond the clamp
    said = driven(model, fast_gelu, inputs={"u": -x})
    (nodes,) = blamed(said)
    assert "erf" in nodes and "tanh approximation" in said["text"]


def test_outputs_in_another_order_are_no_nodes_fault():
    def backwards(model, feeds):
        given = sound(model, feeds)
        return dict(zip(given, reversed(given.values()), strict=True))

    model = parsed("h = Sin(x) y = Relu(h) z = Exp(h)", outputs="float[8,16] y, float[8,16] z")
    said = driven(model, backwards)
    assert said["verdict"] == "differ" and not said["culprits"]
    assert [each["params"] for each in said["findings"]] == [{"places": {"y": "z", "z": "y"}}]
