"""The traps around an export, the forms that inputs and outputs take, and what must be left as it was."""

import collections
import copy
import dataclasses
import gc
import random
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import compare_tensors as ct
from tests.full.torch_networks import Around, Counter, Step, causes, culprits, dynamo, noise, older

FREE = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}


def verdict(report):
    return report.to_dict()["verdict"]


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm1d(6)], ids=["dropout", "batch norm"])
@pytest.mark.parametrize("given", [False, True])
def test_training_mode(layer, given):
    module, x = nn.Sequential(nn.Linear(6, 6), layer, nn.Linear(6, 3)).train(), noise(8, 6)
    report = ct.verify_export(module, x, older(module, (x,)) if given else None)
    assert verdict(report) == "differ" and not culprits(report) and module.training
    assert "training mode" in str(report).splitlines()[0] and "module.eval()" in str(report)
    assert causes(report.to_dict()["tensors"][-1]) == ["training-mode"]
    assert "training" not in str(ct.verify_export(module.eval(), x))


def test_training_mode_hides_no_other_fault():
    module = Around(lambda x: nn.functional.avg_pool2d(x, 2, divisor_override=3)).train()
    report = ct.verify_export(module, noise(2, 3, 8, 8))
    assert [culprit["op_type"] for culprit in culprits(report)] == ["AveragePool"] and "training mode" in str(report)


def test_an_export_made_in_training_mode_is_not_passed():
    module, x = nn.Sequential(nn.Linear(6, 6), nn.Dropout(0.5), nn.Linear(6, 3)), noise(8, 6)
    report = ct.verify_export(module, x, dynamo(module, (x,)))
    assert not report.ok and not culprits(report) and "training mode" in str(report)


def test_training_mode_that_changes_nothing_still_matches():
    report = ct.verify_export(nn.Linear(3, 3), noise(2, 3))
    assert report.ok and "training mode" in str(report)


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (Step(lambda x: (x + torch.randn_like(x)).tanh()), "draws random numbers"),
        (Step(lambda x: x + np.random.rand()), "draws random numbers"),
        (Step(lambda x: x + random.SystemRandom().random()), "neither"),
        (Counter(), "changes its buffers"),
    ],
)
def test_a_reference_that_does_not_repeat(module, words):
    report = ct.verify_export(module.eval(), noise(4, 5))
    assert not report.ok and "not deterministic" in str(report) and words in str(report)


def test_a_baked_branch():
    def branch(x):
        y = x.tanh()
        if y.sum() > 0:
            return (y * 2).sin()
        return (y - 1).sin()

    module, positive = Step(branch).eval(), noise(3, 4).abs()
    model = older(module, (positive,))
    assert ct.verify_export(module, positive, model).ok
    for report in (
        ct.verify_export(module, -positive, model),
        ct.verify_export(module, positive, model, inputs=[-positive]),
    ):
        (culprit,) = culprits(report)
        assert causes(culprit) == ["baked-branch"] and culprit["source"]["line"] == branch.__code__.co_firstlineno + 2


def test_a_baked_value():
    module, x = Step(lambda x: (x / x.max().item()).exp()).eval(), noise(3, 4)
    (culprit,) = culprits(ct.verify_export(module, [(x,), (3 * x,)], older(module, (x,))))
    assert causes(culprit) == ["baked-value"]


def test_a_baked_length_gives_wrong_values():
    module, x = Step(lambda x: (x.sum(0) / len(x)).tanh()).eval(), noise(3, 4)
    model = older(module, (x,), **FREE)
    assert ct.verify_export(module, x, model).ok
    report = ct.verify_export(module, x, model, inputs=[noise(5, 4)])
    (culprit,) = culprits(report)
    assert culprit["op_type"] == "Div" and "right for x [3, 4] but not for x [5, 4]" in str(report)


def test_a_baked_length_that_cannot_run():
    module, x = Step(lambda x: x.tanh().reshape(len(x), 2, 2).exp()).eval(), noise(3, 4)
    model = older(module, (x,), **FREE)
    (culprit,) = culprits(ct.verify_export(module, x, model, inputs=[noise(5, 4)]))
    assert (culprit["op_type"], causes(culprit)) == ("Reshape", ["baked-size"]) and "reshape" in culprit["source"][
        "call"
    ]
    assert [culprit["op_type"] for culprit in culprits(ct.verify_export(module, noise(5, 4), model))] == ["Reshape"]


def test_a_baked_loop():
    module, x = Step(lambda x: sum(x[row].exp() for row in range(x.shape[0]))).eval(), noise(3, 4)
    report = ct.verify_export(module, x, older(module, (x,), **FREE), inputs=[noise(5, 4)])
    assert verdict(report) == "differ" and culprits(report)


def test_axes_that_vary_are_exported_as_dynamic():
    report = ct.verify_export(Around(torch.tanh), noise(2, 3, 8, 8), inputs=[noise(3, 3, 8, 11), noise(1, 3, 8, 6)])
    assert report.ok and "3 sets" in str(report)


@pytest.mark.parametrize("function", [lambda x: x * 2 if x.shape[0] > 4 else x + 1, lambda x: x / int(x.shape[0])])
def test_the_dynamo_exporter_bakes_sizes_too(function):
    report = ct.verify_export(Step(function).eval(), noise(3, 4), inputs=[noise(5, 4)])
    assert verdict(report) == "differ" and "size" in str(report)


def test_an_input_that_the_model_cannot_take():
    module = nn.Linear(4, 2).eval()
    model = older(module, (noise(3, 4),))
    with pytest.raises(ct.UsageError, match=r"float32\[3, 4\], not \[5, 4\]"):
        ct.verify_export(module, noise(5, 4), model)
    with pytest.raises(ct.UsageError, match="torch side fails"):
        ct.verify_export(module, noise(5, 7), model)
    with pytest.raises(ct.UsageError, match="model must be"):
        ct.verify_export(module, noise(3, 4), 7)


def test_inputs_from_files(tmp_path):
    module, x = Step(lambda x: x * 2 if x.sum() > 0 else x + 1).eval(), torch.ones(4)
    np.save(tmp_path / "negative.npy", -np.ones(4, np.float32))
    assert not ct.verify_export(module, x, older(module, (x,)), inputs=tmp_path / "negative.npy").ok


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, unused, extra, gain=2, mask=None, shift=None):
        x.mul_(gain)
        y = self.linear(x)
        y[:, :2].add_(extra["bias"])
        y[0, 0] = 1.0
        y = y.masked_fill(mask, 0) - shift
        return {"logits": y, "hidden": [x.exp(), (y.relu_(), extra["scale"] * 3)]}


@pytest.mark.parametrize("export", [None, dynamo, older])
@pytest.mark.parametrize("renamed", [False, True])
def test_keywords_nesting_and_operations_in_place(export, renamed):
    module = Nested().eval()
    args = (noise(3, 4), noise(3, 4, seed=2), {"scale": noise(2, seed=3), "bias": noise(2, seed=4)})
    kwargs = {"shift": noise(3, 4, seed=5), "mask": noise(3, 4, seed=6) > 1}
    before = copy.deepcopy(args)
    names = {"input_names": list("abcd")} if renamed else {}
    model = export and export(module, copy.deepcopy(args), kwargs=kwargs, **names)
    report = ct.verify_export(module, args, model, kwargs=kwargs)
    assert report.ok, str(report)
    torch.testing.assert_close(args, before, rtol=0, atol=0)


def test_keywords_alone_and_a_dataclass():
    @dataclasses.dataclass
    class Result:
        total: torch.Tensor
        missing: None = None

    class Pair(nn.Module):
        def forward(self, a, b):
            return Result(a - 2 * b)

    a, b = noise(3), noise(3, seed=2)
    model = older(Step(lambda a, b: a - 2 * b), (a, b), input_names=["a", "b"])
    assert ct.verify_export(Pair().eval(), {"b": b, "a": a}, model, inputs=[{"a": b}]).ok
    assert ct.verify_export(Pair().eval(), (), model, kwargs={"b": b, "a": a}).ok


def test_an_output_that_the_model_lacks():
    x = noise(3)
    model = older(Step(torch.exp), (x,))
    module = Step(lambda x: (x.sin(), x.exp())).eval()
    report = ct.verify_export(module, x, model)
    assert verdict(report) == "differ" and report.to_dict()["only_reference"] == ["output[0]"]
    assert ct.verify_export(module, x, model, common=True).ok


def test_everything_is_left_as_it_was():
    class Restless(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(5, 4, max_norm=0.1)
            self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout().eval()
            self.calls, self.history = 0, []

        def forward(self, ids):
            self.calls += 1
            self.history.append(random.random() + np.random.rand() + float(torch.rand(())))
            self.cache = self.norm(self.embedding(ids))
            return self.drop(self.cache)

    module, ids = Restless(), torch.tensor([0, 3, 4])
    model = older(copy.deepcopy(module), (ids,))
    weights, pending = copy.deepcopy(module.state_dict()), (module.norm.weight**2).sum()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1:3]
    ct.verify_export(module, ids, model)
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert (module.calls, module.history, hasattr(module, "cache")) == (0, [], False)
    assert (module.training, module.norm.training, module.drop.training) == (True, True, False)
    assert torch.equal(states[0], torch.get_rng_state()) and states[1] == random.getstate()
    np.testing.assert_equal(np.random.get_state()[1:3], states[2])
    pending.backward()


def test_state_outside_torch_is_left_as_it_was():
    class Weight(nn.Parameter):
        pass

    class Keeper(nn.Embedding):
        def forward(self, ids):
            self.total += 1
            self.recent.append(ids)
            return super().forward(ids) + self.generator.random()

    module, ids = Keeper(5, 4, max_norm=0.1).eval(), torch.tensor([0, 3])
    module.weight, module.frozen = Weight(torch.ones(5, 4)), torch.fx.immutable_collections.immutable_list([1])
    module.unset = torch.tensor(torch.nan).expand(3)
    module.total, module.recent, module.generator = np.zeros(2), collections.deque([1]), np.random.default_rng(0)
    assert "draws random numbers" in str(ct.verify_export(module, ids, older(nn.Embedding(5, 4), (ids,))))
    assert module.weight.eq(1).all() and not module.total.any() and list(module.recent) == [1]
    assert module.generator.random() == np.random.default_rng(0).random()


def test_lazy_layers():
    module, plain, x = nn.LazyLinear(3).eval(), nn.Linear(4, 3), noise(2, 4)
    model = older(plain, (x,))
    with pytest.raises(ct.UsageError, match="call it once first"):
        ct.verify_export(module, x, model)
    module.load_state_dict(plain.state_dict())
    assert ct.verify_export(module, x, model).ok and torch.equal(module(x), plain(x))


def test_a_python_number_among_the_outputs():
    x = noise(3, 4)
    model = older(Step(lambda x: (x.sin(), x.shape[0])), (x,))
    assert ct.verify_export(Step(lambda x: (x.sin(), 3)).eval(), x, model).ok
    assert not ct.verify_export(Step(lambda x: (x.sin(), 4)).eval(), x, model).ok


@pytest.mark.parametrize("read", [torch.Tensor.numpy, np.asarray])
def test_values_that_pass_through_numpy(read):
    module, x = Step(lambda x: torch.from_numpy(np.tanh(read(x.sin()))) + x).eval(), noise(40, 40)
    model, other = older(module, (x,)), x.clone()
    other[20, 20] += 1  # where a printed array has its "..."
    report = ct.verify_export(module, x, model)
    assert report.ok and "the export may have fixed the result" in str(report)
    assert [causes(each) for each in culprits(ct.verify_export(module, x, model, inputs=[other]))] == [["baked-value"]]


def test_no_tensor_of_the_run_outlives_the_report():
    seen = []
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)).eval()
    model = older(module, (x := noise(2, 4),))
    module[1].register_forward_hook(lambda part, inputs, output: seen.append(weakref.ref(output)))
    gc.disable()
    try:
        assert ct.verify_export(module, x, model).ok
        assert seen and not any(each() is not None for each in seen)
    finally:
        gc.enable()


def test_a_fast_path_that_the_export_lacks():
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    kwargs = {"src_key_padding_mask": torch.tensor([[False, False, True], [False, False, False]])}
    report = ct.verify_export(module, noise(2, 3, 8), kwargs=kwargs)
    assert verdict(report) == "differ" and not culprits(report) and "fast path" in str(report)


@pytest.mark.parametrize(
    "wrap", [torch.jit.script, torch.compile, lambda m: torch.export.export(m, (noise(1, 3, 8, 8),))]
)
def test_scripted_compiled_and_exported_modules(wrap):
    module = nn.Sequential(nn.Conv2d(3, 3, 1), nn.AvgPool2d(2, divisor_override=3), nn.Conv2d(3, 3, 1)).eval()
    image = noise(1, 3, 8, 8)
    report = ct.verify_export(wrap(module), image, dynamo(module, (image,)))
    assert [culprit["op_type"] for culprit in culprits(report)] == ["AveragePool"]


def test_torch_cond():
    module = Step(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.exp() - 2,))).eval()
    assert ct.verify_export(module, torch.ones(3), inputs=[-torch.ones(3)]).ok


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.bfloat16])
def test_other_precisions(dtype):
    module = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.LayerNorm(8), nn.Linear(8, 2)).to(dtype).eval()
    report = ct.verify_export(module, noise(4, 8).to(dtype))
    assert not culprits(report) and verdict(report) != "differ", str(report)


def test_complex_numbers_and_recurrence():
    assert ct.verify_export(Step(lambda x: torch.fft.rfft(x) * 2).eval(), noise(2, 8)).ok
    module = nn.LSTM(4, 6, 2, bidirectional=True).eval()
    assert ct.verify_export(module, noise(30, 2, 4), older(module, (noise(30, 2, 4),))).ok


def test_a_branch_that_only_reorders_the_outputs():
    module, x = Step(lambda x: (x.sin(), x.cos()) if x.sum() > 0 else (x.cos(), x.sin())).eval(), torch.rand(3, 4)
    report = ct.verify_export(module, x, older(module, (x,)), inputs=[-x])
    assert not report.ok and "another order" in str(report)


def test_results_kept_in_a_buffer_survive_the_next_run():
    class Reuses(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scratch", torch.zeros(3, 4))

        def forward(self, x):
            return self.scratch.copy_(x.sin())

    model = older(Step(torch.sin), (x := noise(3, 4),))
    report = ct.verify_export(Reuses().eval(), x, model, inputs=[2 * x])
    assert report.ok, str(report)
