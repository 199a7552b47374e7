"""Seeded random networks with planted faults, in each form that the other side can take, and a report's mistakes."""

import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx.reference import ReferenceEvaluator

from tests.graph.networks import Builder, compared, dumped, fused, halved, normal, renamed

DUMPS = ("dump", "fp16 dump", "bf16 dump")
FORMS = ("renamed", "fused", "fp16", *DUMPS, *(f"sparse {dump}" for dump in DUMPS))


FUSED_CAUSES = {"weights", "epsilon", "alpha"}  # fusion turns one into another


def _norm_weights(net):
    return 1 + net.normal(8, scale=0.1), net.normal(8), net.normal(8), 1 + net.normal(8, scale=0.1)


def _dense(net, name, x, _, wrong):
    weight = net.normal(8, 8, scale=0.35)
    return net.Add(f"{name}b", net.MatMul(name, x, weight.T.copy() if wrong else weight), net.normal(8))


def _worn(net, name, x, _, wrong):
    """A fault that is in no list of usual slips."""
    weight, change = net.normal(8, 8, 1, 1, scale=0.35), net.normal(8, 8, 1, 1, scale=0.015)
    return net.Conv(name, x, weight + wrong * change)


def _spelled_norm(net, name, x, _, wrong):
    centred = net.Sub(f"{name}c", x, net.ReduceMean(f"{name}m", x, np.int64([-1])))
    variance = net.ReduceMean(f"{name}v", net.Pow(f"{name}p", centred, np.float32(2)), np.int64([-1]))
    spread = net.Sqrt(f"{name}s", net.Add(name, variance, np.float32(1e-2 if wrong else 1e-3)))
    return net.Mul(f"{name}g", net.Div(f"{name}d", centred, spread), 1 + net.normal(8, scale=0.1))


def _attention(net, name, x, y, wrong):
    scores = net.MatMul(f"{name}q", net.Tanh(f"{name}t", x), net.Transpose(f"{name}k", y, perm=[0, 1, 3, 2]))
    return net.MatMul(f"{name}v", net.Softmax(f"{name}s", net.Div(name, scores, np.float32(8 if wrong else 3))), y)


# Each takes the builder, a name, two tensors and whether to be wrong; beside it stands the fault's cause.
LAYERS = {
    "conv": (lambda net, n, x, _, wrong: net.conv(n, x, 8, 8, pads=[2, 2, 0, 0] if wrong else [1] * 4), "pads"),
    "batch norm": (
        lambda net, n, x, _, wrong: net.BatchNormalization(n, x, *_norm_weights(net), epsilon=0.1 if wrong else 1e-5),
        "epsilon",
    ),
    "relu": (lambda net, n, x, _, wrong: (net.Softplus if wrong else net.Relu)(n, x), "operator"),
    "hard sigmoid": (lambda net, n, x, _, wrong: net.HardSigmoid(n, x, alpha=0.3 if wrong else 0.1), "alpha"),
    "leaky": (lambda net, n, x, _, wrong: net.LeakyRelu(n, x, alpha=0.13 if wrong else 0.1), "alpha"),
    "gelu": (lambda net, n, x, _, wrong: net.Gelu(n, x, approximate="tanh" if wrong else "none"), "approximate"),
    "layer norm": (
        lambda net, n, x, _, wrong: net.LayerNormalization(
            n, x, _norm_weights(net)[0], epsilon=1e-2 if wrong else 1e-5
        ),
        "epsilon",
    ),
    "add": (lambda net, n, x, y, wrong: (net.Sub if wrong else net.Add)(n, x, y), "operator"),
    "gate": (lambda net, n, x, y, wrong: (net.Add if wrong else net.Mul)(n, net.Tanh(f"{n}t", x), y), "operator"),
    "softmax": (lambda net, n, x, _, wrong: net.Softmax(n, x, axis=2 if wrong else 1), "axis"),
    "pool": (
        lambda net, n, x, _, wrong: net.AveragePool(
            n, x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=int(wrong)
        ),
        "count_include_pad",
    ),
    "dense": (_dense, "weights"),
    "turn": (lambda net, n, x, _, wrong: net.Transpose(n, x, perm=[0, 2, 1, 3] if wrong else [0, 1, 3, 2]), "perm"),
    "swish": (lambda net, n, x, _, wrong: net.Mul(f"{n}m", x, (net.Tanh if wrong else net.Sigmoid)(n, x)), "operator"),
    "scale": (lambda net, n, x, _, wrong: net.Mul(n, x, np.float32(0.7 if wrong else 1.3)), "weights"),
    "worn": (_worn, "weights"),
    "spelled norm": (_spelled_norm, "weights"),
    "attention": (_attention, "weights"),
    "join": (lambda net, n, x, y, _: net.Conv(n, net.Concat(f"{n}j", x, y, axis=1), net.normal(8, 16, 1, 1) / 4), None),
    "same": (lambda net, n, x, *_: net.Identity(n, x), None),
}


def _network(seed, wrong=()):
    choose, net, made, kinds = random.Random(seed), Builder(seed=seed, x=normal(2, 8, 8, 8, seed=seed)), ["x"], {}
    for name in (f"n{at}" for at in range(choose.randint(8, 22))):
        kinds[name] = choose.choice(["conv", *LAYERS])
        made.append(
            LAYERS[kinds[name]][0](net, name, choose.choice(made[-3:]), choose.choice(made[-4:]), name in wrong)
        )
    read = {name for node in net.nodes for name in node.input}
    return net.model(*(name for name in made[1:] if name not in read)), net.inputs, kinds


def rounded_run(model, inputs, dtype):
    """The dump of a runtime that computes each node in float32, and stores weights and results in `dtype`."""

    def stored(values):
        return np.asarray(values).astype(dtype).astype("f4") if values.dtype == "f4" else values

    evaluator = ReferenceEvaluator(model)
    values = {"": None} | {name: stored(each) for name, each in (evaluator.rt_inits_ | inputs).items()}
    with np.errstate(all="ignore"):
        for node in evaluator.rt_nodes_:
            values |= zip(node.output, map(stored, node.run(*(values[name] for name in node.input))), strict=False)
    return {name: each for name, each in values.items() if name and name not in evaluator.rt_inits_}


@dataclass
class Case:
    seed: int

    def __post_init__(self):
        self.model, self.inputs, kinds = _network(self.seed)
        choose, possible = random.Random(self.seed), [name for name, kind in kinds.items() if LAYERS[kind][1]]
        wrong = choose.sample(possible, min(len(possible), choose.choice([0, 1, 1, 2, 3])))
        self.faults = {name: LAYERS[kinds[name]][1] for name in wrong}
        self.faulty = _network(self.seed, wrong)[0]
        share = choose.choice([0.15, 0.4])
        ends = {*self.inputs, *(output.name for output in self.model.graph.output)}
        self.kept = ends | {node.output[0] for node in self.model.graph.node if choose.random() < share}

    def other(self, form, folder):
        if form in ("renamed", "fused", "fp16"):
            rewrite = {"renamed": lambda model: model, "fused": lambda model: fused(model, folder), "fp16": halved}
            return renamed(rewrite[form](self.faulty))
        dtype = ml_dtypes.bfloat16 if "bf16" in form else np.float16 if "fp16" in form else np.float32
        values = rounded_run(self.faulty, self.inputs, dtype)
        return {name: each for name, each in values.items() if name in self.kept or "sparse" not in form}

    def effect(self, name, form):
        """The relative L2 by which this fault alone moves the next tensors that the other side shows."""
        bad, good = dumped(self.faulty, self.inputs), _network(self.seed, self.faults.keys() - {name})[0]
        good = dumped(good, self.inputs)
        shown = self.kept if "sparse" in form else [f"{name}_out"]
        return max(np.linalg.norm(good[key] - bad[key]) / (np.linalg.norm(good[key]) or 1) for key in shown)

    def report(self, form, folder):
        precision = {"precision": form.split()[-2]} if form.endswith("16 dump") else {}
        return compared(self.model, self.other(form, folder), inputs=self.inputs, **precision)

    def mistakes(self, report, form):
        """(kind, nodes) for each node blamed in vain, cause invented, and fault missed that stands above the noise."""
        found = []
        for culprit in report["culprits"]:
            true = {self.faults[name] for name in culprit["nodes"] if name in self.faults}
            verified = [each for each in culprit["findings"] if each["verified"]]
            causes = {each["params"]["name"] if each["cause"] == "attribute" else each["cause"] for each in verified}
            if not true:
                found.append(("innocent", culprit["nodes"]))
            elif causes and not causes & true and not (form == "fused" and causes <= FUSED_CAUSES):
                found.append(("cause", culprit["nodes"]))
        named = {name for culprit in report["culprits"] for name in culprit["nodes"]}
        visible = 0.02 if "bf16" in form else 2.5e-3 if "fp16" in form else 3e-6
        return found + [("missed", [name]) for name in self.faults.keys() - named if self.effect(name, form) > visible]
