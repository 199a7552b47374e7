"""No innocent node is blamed, no cause or cure is invented, and a model that does not run has no passing output."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import compare_tensors as ct
from tests.full.torch_networks import Step, causes, culprits, dynamo, noise, older

FREE = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "n", 2: "h", 3: "w"}}}


def assert_does_not_run(report):
    assert report.to_dict()["verdict"] == "differ" and "does not run" in str(report).splitlines()[0]
    assert "outputs pass" not in str(report) and "y" not in [each["name"] for each in report.to_dict()["tensors"]]


def test_an_export_that_does_not_run():
    shrink = Step(lambda x: F.interpolate(x.sin(), scale_factor=0.7, mode="bilinear").flatten(1))
    module, x = nn.Sequential(shrink, nn.Linear(62 * 7, 3)).eval(), noise(1, 1, 90, 10)
    report = ct.verify_export(module, x, older(module, (x,), output_names=["y"]))
    assert [culprit["op_type"] for culprit in culprits(report)] == ["Resize"]
    assert_does_not_run(report)


def test_an_export_that_refuses_the_second_inputs():
    module, x = nn.Linear(4, 2).eval(), noise(2, 4)
    assert_does_not_run(ct.verify_export(module, x, older(module, (x,), output_names=["y"]), inputs=[noise(3, 4)]))


@pytest.mark.parametrize("export", [dynamo, older, lambda *given: dynamo(*given, optimize=False)])
@pytest.mark.parametrize("join", [torch.add, lambda *both: torch.cat(both, 1)], ids=["add", "cat"])
@pytest.mark.parametrize("divisors", [(3, None), (None, 3)])
def test_a_faulty_output_that_equals_another_of_torchs(export, join, divisors):
    module = Step(lambda x: join(*(F.avg_pool2d(x, 2, divisor_override=each) for each in divisors)).cos()).eval()
    model = export(module, (x := noise(1, 2, 8, 8),))
    pools = [node.name for node in model.graph.node if node.op_type == "AveragePool"]
    (culprit,) = culprits(ct.verify_export(module, x, model))
    assert culprit["findings"][0]["params"]["name"] == "divisor_override"
    assert pools[0] in culprit["nodes"] if len(pools) == 1 else culprit["nodes"] == [pools[divisors.index(3)]]


@pytest.mark.parametrize("export", [dynamo, older])
def test_a_folded_batch_norm_of_another_checkpoint(export):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1)).eval()
    model = export(module, (x := noise(1, 3, 6, 6),))
    module[1].running_var.mul_(2)
    (culprit,) = culprits(ct.verify_export(module, x, model))
    assert (culprit["op_type"], causes(culprit)[0]) == ("Conv", "weights")


@pytest.mark.parametrize(("function", "call"), [(lambda x: x.relu(), "relu"), (lambda x: x + x.sin(), "add")])
def test_a_call_that_the_export_lacks(function, call):
    first, last, x = nn.Linear(4, 4), nn.Linear(4, 4), noise(5, 4)
    model = older(nn.Sequential(first, last), (x,))
    (culprit,) = culprits(ct.verify_export(nn.Sequential(first, Step(function), last).eval(), x, model))
    assert (causes(culprit)[0], culprit["findings"][0]["params"]) == ("operator", {"missing": call})
    assert (culprit["source"]["module"], culprit["source"]["line"]) == ("1", function.__code__.co_firstlineno)


def add_through_a_view(y):
    y.view(-1).add_(1)
    return y


def clear_two_rows(y):
    y.data[0].zero_()
    y.data[1].zero_()
    return y


def two_calls(y):
    return y.exp().sqrt()


@pytest.mark.parametrize("after", [torch.cos, lambda y: y], ids=["before a node", "before the output"])
@pytest.mark.parametrize(
    ("lost", "call", "lines"),
    [(add_through_a_view, "add_", [1]), (clear_two_rows, "zero_", [1, 2]), (two_calls, "sqrt", [1])],
)
def test_writes_through_views_and_runs_of_calls_that_the_export_lacks(after, lost, call, lines):
    model = older(Step(lambda x: after(x.sin())), (x := noise(3, 3),))
    (culprit,) = culprits(report := ct.verify_export(Step(lambda x: after(lost(x.sin()))).eval(), x, model))
    assert (causes(culprit)[0], culprit["findings"][0]["params"]) == ("operator", {"missing": call})
    assert all(f"{__file__}:{lost.__code__.co_firstlineno + line}" in str(report) for line in lines)


def test_a_write_that_the_export_does_otherwise_is_not_called_lost():
    model = older(Step(lambda x: (x.sin() + 2).cos()), (x := noise(3, 3),))
    report = ct.verify_export(Step(lambda x: add_through_a_view(x.sin()).cos()).eval(), x, model)
    assert culprits(report) and "the export lacks" not in str(report)


def test_outputs_under_each_other_s_names():
    model = older(Step(lambda x: (x.sin(), x.cos())), (x := noise(2, 4),), output_names=["b", "a"])
    report = ct.verify_export(Step(lambda x: {"a": x.sin(), "b": x.cos()}).eval(), x, model)
    assert not report.ok and not culprits(report) and "torch's output[a] is the model's output b" in str(report)


def test_an_input_that_the_model_s_type_cannot_hold():
    module, ids = Step(lambda ids: (ids % 7).float()).eval(), torch.tensor([2**32 + 5, 3])
    model = older(module, (ids.int(),))
    assert ct.verify_export(module, ids % 100, model).ok
    with pytest.raises(ct.UsageError, match="int32, which cannot hold"):
        ct.verify_export(module, ids, model)


def test_the_last_output_is_missing():
    x = noise(2, 4)
    report = ct.verify_export(Step(lambda x: (x.sin(), x.cos())).eval(), x, older(Step(torch.sin), (x,)))
    assert not report.ok and not culprits(report) and report.to_dict()["only_reference"] == ["output[1]"]


@pytest.mark.parametrize("last", [torch.exp, torch.sum], ids=["one shape", "two shapes"])
def test_outputs_in_another_order(last):
    model = older(Step(lambda x: (last(x), x.sin(), x.cos())), (x := noise(2, 4),))
    report = ct.verify_export(Step(lambda x: (x.sin(), x.cos(), last(x))).eval(), x, model)
    assert not culprits(report) and str(report).startswith("DIFFER: the outputs are in another order")
    assert "torch's output[2] is the model's output 0" in str(report)


def test_no_line_of_torchs_own_is_given():
    module, x = nn.Sequential(nn.ReLU(), nn.AvgPool2d(2, divisor_override=3)).eval(), noise(1, 2, 4, 4)
    report = ct.verify_export(module, x, older(module, (x,)))
    assert ".py" not in str(report) and "1  F.avg_pool2d(" in str(report)


def test_a_batch_norm_exported_in_training_mode():
    module, x = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU()), noise(2, 3, 4, 4)
    model = older(module, (x,), training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)
    (culprit,) = culprits(ct.verify_export(module.eval(), x, model))
    assert (culprit["op_type"], causes(culprit)[0]) == ("BatchNormalization", "training-mode")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.interpolate(x, size=(int(x.shape[2]) * 2, int(x.shape[3]) * 2)).relu(),
        lambda x: x.relu().view(int(x.shape[0]), -1).sin(),
    ],
)
def test_a_baked_size_gets_no_other_cure(function):
    module, x, other = Step(function).eval(), noise(2, 2, 4, 4), noise(3, 2, 6, 5)
    model = older(module, (x,), **FREE)
    (culprit,) = culprits(report := ct.verify_export(module, x, model, inputs=[other]))
    assert causes(culprit) == ["baked-size"] and str(report).count("Fix:") == 1 and "keep int()" in str(report)
    assert "Fix:" not in str(ct.verify_export(module, other, model))


def test_a_size_that_is_only_rounded_is_not_called_baked():
    module, x = Step(lambda x: F.interpolate(x, scale_factor=0.7, mode="bilinear")).eval(), noise(1, 1, 91, 20)
    (culprit,) = culprits(ct.verify_export(module, x, older(module, (x,), **FREE), inputs=[noise(1, 1, 90, 20)]))
    assert causes(culprit)[0] == "size-rounding" and "baked" not in str(culprit)


def test_a_write_behind_torch_s_back_is_not_put_on_a_harmless_argument():
    def function(x):
        y = x.sin().double()
        y.numpy()[0] = 0
        return y

    model = older(Step(lambda x: x.sin().double()), (x := noise(3, 4),))
    (culprit,) = culprits(ct.verify_export(Step(function).eval(), x, model))
    assert not {"attribute", "operator"} & set(causes(culprit))
