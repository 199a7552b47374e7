"""A module against its port. Each slip is planted in `port_networks`, whose source says where."""

import copy
import json
import linecache
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import compare_tensors as ct
from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.runnable import Runnable
from compare_tensors.replay.tape import Replayer
from tests.full.port_networks import LAYERS, Port, original, tokens

INPUTS = tokens(is_padded=True)
ATTENTION, NORM, FEED = ("mixer", "attn|attention|rotary"), ("norm", "(?i)norm|ln_"), ("feed", "mlp|intermediate")
# The model, the slip, where it is in the port and in the original, and the finding's parameters.
SLIPS = [
    ("llama", "interleaved", ATTENTION, {"slip": "rotary-layout", "candidate": "interleaved"}),
    ("llama", "base", ATTENTION, {"slip": "rotary-base", "reference": 10000, "candidate": 500}),
    ("llama", "offset", ATTENTION, {"slip": "rotary-offset"}),
    ("llama", "tiled", ATTENTION, {"slip": "head-groups", "candidate": "tiled"}),
    ("llama", "swap", FEED, {"slip": "swap"}),
    ("llama", "gain", NORM, {"slip": "norm-gain", "candidate": "1 + w"}),
    ("llama", "norm", NORM, {"slip": "norm", "reference": "RMS", "candidate": "mean-centred"}),
    ("gpt2", "scale", ATTENTION, {"slip": "attention-scale", "candidate": pytest.approx(48**-0.5, rel=1e-4)}),
    ("gpt2", "causal", ATTENTION, {"slip": "mask", "candidate": "no causal mask"}),
    ("gpt2", "gelu", FEED, {"slip": "activation", "reference": "the tanh GELU"}),
    ("gpt2", "bias", ATTENTION, {"slip": "bias"}),
    ("gpt2", "norm", NORM, {"slip": "norm", "candidate": "RMS"}),
    ("bert", "padding", ATTENTION, {"slip": "mask", "candidate": "no padding mask"}),
    ("bert", "epsilon", NORM, {"slip": "epsilon", "reference": 1e-12, "candidate": 1e-3}),
    ("bert", "transposed", ATTENTION, {"slip": "weight-layout", "candidate": "transposed"}),
    ("bert", "pooling", ("", "pooler"), {"slip": "pooling", "candidate": "the mean of the tokens"}),
]


def recorded(port, folder, *args):
    with ct.record(port, folder), torch.no_grad():
        port(*(args or INPUTS.values()))
    return folder


def causes(culprit):
    return [finding["params"] for finding in culprit["findings"] if finding["verified"]]


def culprits(*sides, **options):
    return ct.compare(*sides, **{"inputs": INPUTS, **options}).to_dict()["culprits"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["llama", "gpt2", "bert"])
def test_a_right_port_matches(kind, dtype, tmp_path):
    model = original(kind)
    port = Port(model).to(dtype)
    for candidate in (port, recorded(port, tmp_path / "new" / "port")):
        report = ct.compare(model, candidate, inputs=INPUTS)
        assert report.ok, report
        assert report.comparison.graph.checked == report.comparison.graph.nodes


@pytest.mark.parametrize(("is_dump", "attention"), [(False, "sdpa"), (True, "eager")])
@pytest.mark.parametrize(("kind", "slip", "places", "expected"), SLIPS, ids=[f"{k} {s}" for k, s, *_ in SLIPS])
def test_each_slip_is_named_in_its_place(kind, slip, places, expected, is_dump, attention, tmp_path):
    model = original(kind, attention)
    port = Port(model, slip)
    found = culprits(model, recorded(port, tmp_path / "port") if is_dump else port)
    assert len(found) >= (1 if slip == "pooling" else LAYERS)
    for culprit in found:
        assert re.search(places[is_dump], culprit["source"]["module"])
        assert {key: causes(culprit)[0][key] for key in expected} == expected


def test_one_slip_in_every_layer_is_one_entry_with_both_lines(tmp_path):
    model = original("llama")
    report = ct.compare(model, Port(model, "swap"), inputs=INPUTS)
    head, entry, *_ = str(report).splitlines()
    assert head == f"DIFFER: one fault, in {LAYERS} layers"
    assert re.match(r"  stages\.\*\.feed  .*port_networks.py:\d+  gate and up are swapped", entry)
    first = json.loads(json.dumps(report.to_dict(), allow_nan=False))["culprits"][0]
    assert "sigmoid(gate)" in linecache.getline(first["source"]["file"], first["source"]["line"])
    assert "act_fn" in linecache.getline(first["reference_source"]["file"], first["reference_source"]["line"])
    report.save_html(tmp_path / "port.html")


@pytest.mark.parametrize("slips", [("tiled", "gain", "swap"), ("interleaved", "scale")])
def test_several_slips_are_all_named_and_nothing_downstream(slips, tmp_path):
    model = original("llama")
    found = culprits(model, recorded(Port(model, *slips), tmp_path / "port"))
    assert all(map(causes, found))
    expected = {params["slip"] for _, slip, _, params in SLIPS if slip in slips}
    assert {params["slip"] for culprit in found for params in causes(culprit)} == expected


def test_an_unknown_fault_is_placed_and_gets_no_slip():
    model = original("gpt2")
    found = culprits(model, Port(model, "strange"))
    assert [each["source"]["module"].removesuffix(".out") for each in found] == ["stages.0.mixer", "stages.1.mixer"]
    assert not any("slip" in params for culprit in found for params in causes(culprit))


def test_a_massive_first_token_does_not_vouch_for_the_others():
    """The variances of the rows agree in L2, since that of the first is all that counts."""
    first, second, x = nn.Linear(16, 16), nn.Linear(16, 16), torch.randn(24, 16)
    massive = torch.zeros(24, 16)
    massive[0] = 1e5

    def net(slip):
        def function(x):
            y = first(x.roll(slip, 1)) + massive
            return second(y * y.square().mean(-1, keepdim=True).rsqrt())

        return function

    (culprit,) = culprits(net(0), net(1), inputs=x)
    assert culprit["nodes"] == ["roll"]


def test_a_slip_is_found_in_bfloat16_and_in_a_dump_of_blocks_alone(tmp_path):
    model = original("llama")
    dump = ct.load(recorded(Port(model, "interleaved"), tmp_path / "port"))
    blocks = {name: dump[name] for name in dump if re.fullmatch(r"stages\.\d|output", name)}
    for candidate in (Port(model, "interleaved").bfloat16(), blocks):
        assert [causes(each)[0]["slip"] for each in culprits(model, candidate)] == ["rotary-layout"] * LAYERS


def test_a_reference_that_rotates_with_complex_numbers():
    model = original("llama")
    found = culprits(Port(model, "interleaved"), Port(model), inputs=tuple(INPUTS.values()))
    assert [causes(each)[0]["candidate"] for each in found] == ["halves"] * LAYERS


def test_a_missing_first_token(tmp_path):
    model = original("bert")
    (culprit,) = culprits(model, recorded(Port(model, "first token"), tmp_path / "port"))
    assert causes(culprit)[0]["slip"] == "first-token"


def test_the_dump_may_be_the_reference(tmp_path):
    model = original("llama")
    found = culprits(recorded(Port(model, "base"), tmp_path / "port"), model)
    assert (causes(found[0])[0]["reference"], causes(found[0])[0]["candidate"]) == (500, 10000)


def test_what_a_dump_leaves_open_is_no_match(tmp_path):
    model = original("llama")
    dump = dict(ct.load(recorded(Port(model), tmp_path / "port")))
    start = dict(list(dump.items())[:4])
    assert ct.compare(model, start, inputs=INPUTS).ok
    assert ct.compare(model, {**start, "odd": np.arange(7.0)}, inputs=INPUTS).verdict == "incomplete"
    assert ct.compare(model, {**dump, "output": dump["output"] * 1.5}, inputs=INPUTS).verdict == "differ"
    (culprit,) = culprits(model, {**start, "broken": dump["output"] * np.nan})
    assert not causes(culprit)
    with pytest.raises(ct.UsageError, match="none of the dump's"):
        ct.compare(model, {"odd": np.arange(7.0)}, inputs=INPUTS)


def test_a_dump_with_only_the_last_token():
    model = original("llama")
    with torch.no_grad():
        right, wrong = ({"logits": Port(model, *slips)(*INPUTS.values())[:, -1]} for slips in ((), ("swap",)))
    assert ct.compare(model, right, inputs=INPUTS).ok
    assert [causes(each)[0]["slip"] for each in culprits(model, wrong)] == ["swap"]


def convolutions():
    torch.manual_seed(0)
    layers = [(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)) for _ in range(3)]
    for _, norm, _ in layers:
        norm.running_var.uniform_(0.02, 0.2)
    return nn.Sequential(*(nn.Sequential(*each) for each in layers)).eval(), torch.randn(2, 4, 9, 7)


def test_folded_norms_in_a_dump_with_channels_last(tmp_path):
    model, image = convolutions()
    port = copy.deepcopy(model)
    port[1][1].eps = 1e-3
    for block in port:
        block[0], block[1] = nn.utils.fuse_conv_bn_eval(block[0], block[1]), nn.Identity()
    dump = ct.load(recorded(port, tmp_path / "port", image))
    (culprit,) = culprits(model, {name: each.transpose(0, 2, 3, 1) for name, each in dump.items()}, inputs=image)
    assert (culprit["source"]["module"], causes(culprit)[0]["candidate"]) == ("1.1", 1e-3)


def test_training_mode_is_named_and_the_module_is_left_as_it_was():
    model, image = convolutions()
    port = copy.deepcopy(model).train()
    assert "training mode" in ct.compare(model, port, inputs=image).to_dict()["graph"]["trap"]
    assert port.training
    torch.testing.assert_close(port.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_fault_that_only_the_compiler_makes():
    def careless(graph, _):
        for node in (node for node in graph.graph.nodes if "gelu" in str(node.target)):
            node.target, node.args, node.kwargs = F.silu, node.args[:1], {}
        graph.recompile()
        return graph

    model, x = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 4)), torch.randn(9, 16)
    assert ct.compare(model, torch.compile(model, backend="eager"), inputs=x).ok
    (culprit,) = culprits(model, torch.compile(model, backend=careless), inputs=x)
    assert (culprit["source"]["module"], causes(culprit)[0]["candidate"]) == ("1", "SiLU")


def by_heads(q, k, v):
    out = torch.empty_like(q)
    for head in range(q.shape[1]):
        out[:, head] = (q[:, head] @ k[:, head].mT / 4).softmax(-1) @ v[:, head]
    return out


def test_plain_functions_and_autocast():
    qkv = tuple(torch.randn(3, 2, 4, 10, 16, generator=torch.Generator().manual_seed(0)))
    assert ct.compare(by_heads, F.scaled_dot_product_attention, inputs=qkv, backward=True).ok
    assert ct.compare(by_heads, torch.autocast("cpu")(F.scaled_dot_product_attention), inputs=qkv).ok
    (culprit,) = culprits(by_heads, lambda *qkv: F.scaled_dot_product_attention(*qkv, scale=0.3), inputs=qkv)
    assert causes(culprit)[0]["candidate"] == pytest.approx(0.3)


def test_gradients_pair_through_fused_and_transposed_weights():
    model = original("gpt2")
    report = ct.compare(model, Port(model), inputs=INPUTS, backward=True)
    assert report.ok, report
    assert {name + ".grad" for name, _ in model.named_parameters()} < {each.name for each in report.comparison.tensors}


def test_the_first_backward_step_at_fault():
    model = original("llama")
    port = Port(model)
    norm = port.stages[0].second_norm
    norm.forward = (
        lambda self, x: x * (x.square().mean(-1, True) + self.epsilon).rsqrt().detach() * self.scale
    ).__get__(norm)
    assert ct.compare(model, port, inputs=INPUTS).ok
    (culprit,) = culprits(model, port, backward=True)
    assert (culprit["source"]["module"], culprit["backward"]) == ("stages.0.second_norm", True)
    assert all(weight.grad is None for weight in port.parameters())


def test_a_hand_written_backward_that_runs_no_operator():
    class Through(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.tanh())
        backward = staticmethod(lambda _, gradient: gradient)

    class Squash(nn.Module):
        def forward(self, x):
            return Through.apply(x)

    first, last = nn.Linear(8, 16), nn.Linear(16, 4)
    sides = (nn.Sequential(first, middle, last) for middle in (nn.Tanh(), Squash()))
    (culprit,) = culprits(*sides, inputs=torch.randn(6, 8), backward=True)
    assert culprit["source"]["module"] == "1"


def test_a_looser_tolerance_excuses_a_small_slip():
    model = original("gpt2")
    assert not ct.compare(model, Port(model, "gelu"), inputs=INPUTS, atol=1e-5)
    assert ct.compare(model, Port(model, "gelu"), inputs=INPUTS, atol=0.1)


@pytest.mark.parametrize(
    ("candidate", "options", "message"),
    [
        (torch.relu, {}, "give inputs="),
        (torch.relu, {"inputs": torch.ones(3), "names": "auto"}, "names does not apply"),
        (nn.Linear(4, 4), {"inputs": torch.ones(3)}, "the candidate fails on these inputs"),
        (lambda x: None, {"inputs": torch.ones(3)}, "returns no tensor"),
        ({"y": np.ones(3)}, {"inputs": torch.ones(3), "backward": True}, "a dump has no backward"),
    ],
)
def test_refusals(candidate, options, message):
    with pytest.raises(ct.UsageError, match=message):
        ct.compare(nn.ReLU(), candidate, **options)


WRITES = [
    lambda x, y: x[1:].mul_(2),
    lambda x, y: x.T[0].copy_(y[1]),
    lambda x, y: y.add_(x[:1].expand(4, 4)),
    lambda x, y: y.view(-1)[::3].sub_(1),
    lambda x, y: torch.add(x, 1, out=y),
    lambda x, y: y.t_(),
    lambda x, y: x.diagonal().zero_(),
]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(WRITES), max_size=5))
def test_a_tape_replays_writes_through_views(writes):
    def function(x):
        y, early = x * 3, x[2]
        for write in writes:
            write(x, y if y.is_contiguous() else y.T)
        return x + y + early

    side, x = Runnable(function, "reference"), torch.arange(16.0).reshape(4, 4)
    tape = side.new_tape()
    ((value, _),) = side.record(tape, Example((x,))).values()
    assert torch.equal(Replayer(tape, kept=2).get(value), function(x.clone()))
