"""How often the default verdict is right, on torch's own half-precision runs. With -s it prints docs' rates."""

import copy
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import randn

import compare_tensors as ct
from tests.full import pretrained

STEPS = {torch.float16: 2**-11, torch.bfloat16: 2**-8}
SEEDS = 20


def pick(*choices):
    return choices[int(torch.randint(len(choices), ()))]


def input_gradient(function):
    def gradient(*given):
        x = given[0].clone().requires_grad_()
        y = function(x, *given[1:])
        return torch.autograd.grad(y, x, torch.arange(y.numel()).sin().bfloat16().to(y.dtype).view_as(y))[0]

    return gradient


def causal(scores, mask):
    return scores + torch.full(scores.shape[-2:], mask).triu(1).to(scores.dtype)


def rms_norm(x, gain):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gain


def boxes(x, w):
    return F.linear(x, w).sigmoid() * torch.tensor([640, 640, 640, 640, 1, 1]).to(x.dtype)


KERNELS = {  # the function, and what makes its arguments
    "matrix": (F.linear, lambda: (randn(24, 300), randn(200, 300))),
    "vector": (F.linear, lambda: (randn(256), randn(pick(20, 100, 5000), 256))),
    "few logits": (F.linear, lambda: (randn(1, 64), randn(pick(2, 6, 10), 64))),
    "convolution": (F.conv2d, lambda: (torch.rand(1, 3, 32, 32), randn(16, 3, 3, 3), randn(16))),
    "dead channels": (lambda *a: F.linear(*a).relu(), lambda: (randn(32, 64), randn(256, 64) / 16, randn(256) - 1)),
    "gelu": (lambda *a: F.gelu(F.linear(*a)), lambda: (randn(32, 64), randn(256, 64) / 16, randn(256) * 2 - 2)),
    "small scores": (lambda *a: F.linear(*a).sigmoid(), lambda: (randn(50, 64), randn(80, 64) / 4, randn(80) - 6)),
    "boxes": (boxes, lambda: (randn(pick(3, 100), 32), randn(6, 32) / 4)),
    "softmax": (lambda *a: F.linear(*a).softmax(-1), lambda: (randn(4, 64), randn(pick(10, 1000), 64) / 4)),
    "masked scores": (lambda q, k: causal(q @ k.mT, -1e4), lambda: (randn(2, 20, 32), randn(2, 20, 32))),
    "attention": (F.scaled_dot_product_attention, lambda: tuple(randn(3, 1, 2, 100, 64))),
    "rms norm": (rms_norm, lambda: (randn(16, 256), 1 + randn(256) / 9)),
    "batch norm": (F.batch_norm, lambda: (randn(4, 16, 8, 8) + 2, randn(16), torch.rand(16) + 0.1)),
    "running sum": (lambda x: x.cumsum(-1), lambda: (randn(pick(1, 8), 500),)),
    "true zeros": (lambda q: q @ q.T, lambda: (torch.linalg.qr(randn(64, 64))[0],)),
    "norm's gradient": (input_gradient(rms_norm), lambda: (randn(16, 128), 1 + randn(128) / 9)),
    "softmax's gradient": (input_gradient(lambda x: x.softmax(-1)), lambda: (randn(16, 128) * 2,)),
}


def faults(good, step):
    """A gain and an offset of eight steps, and a last row that was never written."""
    good = good.float()
    unmasked = good[good > -9000]
    yield good * (1 + 8 * step)
    yield good + 8 * step * unmasked.square().mean().sqrt()
    if good.ndim > 1 and good.shape[-2] > 1:
        yield good.index_fill(-2, torch.tensor(good.shape[-2] - 1), 0)


def verdict(reference, candidate, **options):
    return ct.compare(reference, candidate, diagnose=False, **options).verdict


def shares(title, counts):
    print(f"\n{title}: {dict(counts)} of {counts.total()}")
    return Counter({key: count / counts.total() for key, count in counts.items()})


@pytest.mark.parametrize("dtype", STEPS)
def test_kernels(dtype):
    correct, faulty = Counter(), Counter()
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        for function, make in KERNELS.values():
            exact = make()
            reference, good = function(*exact), function(*(each.to(dtype) for each in exact))
            correct[verdict(reference, good)] += 1
            faulty.update(verdict(reference, bad.to(dtype)) for bad in faults(good, STEPS[dtype]))
    correct, faulty = shares(f"correct kernels, {dtype}", correct), shares(f"faulty kernels, {dtype}", faulty)
    assert correct["differ"] <= 0.01 and correct["match"] >= 0.95
    assert faulty["match"] <= 0.02


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for name in pretrained.REPOSITORIES:
        for dtype in (torch.float32, *STEPS):
            given = {
                key: each[..., :128, :128].to(dtype) if each.is_floating_point() else each
                for key, each in pretrained.inputs(name).items()
            }
            module = copy.deepcopy(pretrained.module(name)).to(dtype)
            with torch.no_grad(), ct.record(module, folder / f"{name}-{dtype}"):
                module(**given)
    return folder


@pytest.mark.parametrize("dtype", STEPS)
def test_the_layers_of_pretrained_networks(recordings, dtype):
    alone, drifting, faulty, whole = Counter(), Counter(), Counter(), Counter()
    for name in pretrained.REPOSITORIES:
        folders = recordings / f"{name}-{torch.float32}", recordings / f"{name}-{dtype}"
        whole[verdict(*folders)] += 1
        exact, half = map(ct.load, folders)
        for at, key in enumerate(half):
            reference, good = exact[key], half[key]
            alone[verdict(reference, good)] += 1
            drifting[verdict(reference, good, drift=True)] += 1
            if at % 5 == 0 and good.ndim > 2:
                wrong = faults(torch.from_numpy(good.astype("f4")), STEPS[dtype])
                faulty.update(verdict(reference, bad.to(dtype), drift=True) for bad in wrong)
    assert not shares(f"whole recordings, {dtype}", whole)["differ"]
    assert shares(f"correct layers, {dtype}", alone)["differ"] <= 0.01
    assert shares(f"correct layers with --drift, {dtype}", drifting)["match"] >= 0.99
    assert shares(f"faulty layers with --drift, {dtype}", faulty)["differ"] >= 0.95  # some drift exceeds the fault
