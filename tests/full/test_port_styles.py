"""Ports in other styles than those of `port_networks`, each small enough to read whole."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers import LlamaConfig, LlamaModel

import compare_tensors as ct
from tests.full.port_networks import Port, original, tokens
from tests.full.test_ports import causes, culprits, recorded

WIDTH = 32
X = torch.randn(2, 10, WIDTH, generator=torch.Generator().manual_seed(0))
IDS = torch.arange(20).view(2, 10)


def mlp(activation, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(WIDTH, 48), activation, nn.Linear(48, WIDTH))


def embedder():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(50, WIDTH), mlp(nn.ReLU()))


def slips(*sides, inputs=X, **options):
    return [[each["slip"] for each in causes(culprit)] for culprit in culprits(*sides, inputs=inputs, **options)]


@pytest.mark.parametrize("is_autocast", [False, True])
@pytest.mark.parametrize(("form", "expected"), [("none", []), ("tanh", [["activation"]])])
def test_half_precision_hides_no_slip_of_a_module(form, expected, is_autocast):
    port = mlp(nn.GELU(form))
    port = torch.autocast("cpu", torch.bfloat16)(port.forward) if is_autocast else port.bfloat16()
    assert slips(mlp(nn.GELU()), port) == expected


def test_a_constant_that_is_stored_in_half_precision_is_no_slip():
    layers, narrow = mlp(nn.ReLU()), mlp(nn.ReLU()).bfloat16()
    rounded = float(torch.tensor(48**0.5).bfloat16())
    assert ct.compare(lambda x: layers(x * 48**0.5), lambda x: narrow(x.bfloat16() * rounded), inputs=X)


@pytest.mark.parametrize(("activation", "expected"), [(nn.GELU(), []), (nn.SiLU(), [["activation"]])])
def test_a_residual_in_half_precision_does_not_vouch_for_its_update(activation, expected):
    layers, x = mlp(nn.GELU()), X.bfloat16()
    update = mlp(activation).bfloat16()(x)
    dump = {"update": update.detach(), "stream": (3 * x + update).detach()}
    dump["normed"] = F.layer_norm(dump["stream"], (WIDTH,))
    assert slips(lambda x: F.layer_norm(3 * x + layers(x), (WIDTH,)), dump) == expected


def test_a_new_model_matches_its_own_record(tmp_path):
    """Its gains are all ones."""
    sizes = {"hidden_size": WIDTH, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaModel(LlamaConfig(vocab_size=50, **sizes)).eval()
    report = ct.compare(model, recorded(model, tmp_path / "own", IDS), inputs=IDS)
    assert report
    assert report.comparison.graph.checked == report.comparison.graph.nodes


def test_an_epsilon_in_half_precision():
    model = original("bert")
    found = culprits(model, Port(model, "epsilon").bfloat16(), inputs=tokens(is_padded=True))
    assert found and all(causes(each)[0]["slip"] == "epsilon" for each in found)


def test_scaled_queries_against_scaled_scores_is_one_fault():
    q, k, v = (mlp(nn.ReLU(), seed) for seed in range(3))

    def early(x):
        return torch.einsum("bid,bjd->bij", q(x) * 0.5, k(x)).softmax(-1) @ v(x)

    def late(x):
        return (q(x) @ k(x).mT * 2.0).softmax(-1) @ v(x)

    (culprit,) = culprits(early, late, inputs=X)
    assert causes(culprit)[0] == {"slip": "attention-scale", "reference": 0.5, "candidate": 2.0}


def test_pooling_straight_after_a_gain():
    gain = torch.linspace(0.5, 2, WIDTH)
    assert slips(lambda x: (x.sin() * gain)[:, 0], lambda x: (x.sin() * gain).mean(1)) == [["pooling"]]


def test_rms_for_a_centred_norm_that_is_written_out():
    layers = mlp(nn.ReLU())

    def rms(x):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()

    def centred(x):
        return rms(x - x.mean(-1, keepdim=True))

    assert slips(lambda x: layers(centred(layers(x))), lambda x: layers(rms(layers(x)))) == [["norm"]]


def test_an_extra_first_token(tmp_path):
    model, longer = embedder(), F.pad(IDS, (1, 0), value=43)
    pairs = [
        (model, lambda ids: model(F.pad(ids, (1, 0), value=43))),
        (model, recorded(model, tmp_path / "port", longer)),
        (lambda ids: model(ids[:, 1:]), model),
    ]
    for sides in pairs:
        (culprit,) = culprits(*sides, inputs=IDS)
        assert causes(culprit) == [{"slip": "first-token", "candidate": "extra"}]


@pytest.mark.parametrize("change", [lambda ids: F.pad(ids, (0, 1), value=43), lambda ids: ids[:, :-1]])
def test_a_last_token_is_not_taken_for_a_first(change):
    model = embedder()
    report = ct.compare(model, lambda ids: model(change(ids)), inputs=IDS)
    assert not report
    assert "first token" not in str(report)


@pytest.mark.parametrize(("kept", "is_first"), [(slice(1, None), True), (slice(-1), False)])
def test_a_missing_first_token_in_two_dumps(kept, is_first, tmp_path):
    model = embedder()
    report = ct.compare(recorded(model, tmp_path / "a", IDS), recorded(model, tmp_path / "b", IDS[:, kept]))
    assert ("the first token (BOS or CLS) is missing" in str(report)) == is_first


def test_mask_and_slice_judge_the_outputs():
    model, real = mlp(nn.ReLU()), torch.arange(10).expand(2, 10) < 8

    def port(x):
        return model(x) * real[..., None]

    assert ct.compare(model, port, inputs=X, mask=real)
    assert ct.compare(model, port, inputs=X, slice=":, :8")
    assert not ct.compare(model, port, inputs=X, slice=":, :9")
    assert not ct.compare(model, mlp(nn.SiLU()), inputs=X, mask=real)


def test_only_and_exclude_choose_outputs_or_dumped_tensors():
    sides = (lambda x: {"a": x.exp(), "b": x.sin()}, lambda x: {"a": x.exp(), "b": x.cos()})
    dump = {"first": np.exp(X.numpy()), "odd": np.arange(7.0)}
    assert ct.compare(*sides, inputs=X, only="a")
    assert ct.compare(*sides, inputs=X, exclude="b")
    assert not ct.compare(*sides, inputs=X, only="b")
    assert not ct.compare(sides[0], dump, inputs=X)
    assert ct.compare(sides[0], dump, inputs=X, exclude="odd")
    for options, message in (({"only": "c"}, "matches none"), ({"exclude": "*"}, "leaves none")):
        with pytest.raises(ct.UsageError, match=message):
            ct.compare(*sides, inputs=X, **options)


def test_an_unknown_fault_in_every_dumped_block_is_placed_in_each():
    blocks = [mlp(nn.ReLU(), seed) for seed in range(5)]

    def model(x):
        for block in blocks:
            x = x + block(x)
        return x

    x, dump = X, {}
    for at, (up, activation, down) in enumerate(blocks):
        x = x + down(activation(up(x)) + 0.1 * (7 * up(x)).sin())
        dump[f"h{at}"] = x.detach().numpy()
    report = ct.compare(model, dump, inputs=X)
    assert [each.replay.name_candidate for each in report.comparison.graph.culprits] == list(dump)
    assert "drift" not in str(report)


def test_a_later_variance_does_not_vouch_for_a_slight_fault():
    """The residual stream is large, so an epsilon moves one norm by 5e-5, and the next variance by far less."""
    from transformers import LlamaConfig, LlamaModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 6, "num_attention_heads": 4}
    original = LlamaModel(LlamaConfig(vocab_size=99, use_cache=False, initializer_range=0.1, **sizes)).eval()
    original.embed_tokens.weight.data *= 100
    port = copy.deepcopy(original)
    port.layers[2].input_layernorm.variance_epsilon = 1e-2
    (culprit,) = ct.compare(original, port, inputs=torch.randint(99, (1, 20))).to_dict()["culprits"]
    assert culprit["source"]["module"] == "layers.2.input_layernorm"
