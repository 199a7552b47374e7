"""The slips of transformer ports, planted in a numpy decoder layer and found in its ONNX graph."""

import numpy as np
import onnx
import pytest

from tests.graph.networks import Builder, compared, normal, session_dump
from tests.graph.test_edits import repaired
from tests.graph.test_mechanisms import said, softmax

LENGTH, HEADS, SHARED, HEAD = 10, 4, 2, 8
WIDTH, HALF = HEADS * HEAD, HEAD // 2
X = normal(1, LENGTH, WIDTH)
COLUMNS = {"q": WIDTH, "k": SHARED * HEAD, "v": SHARED * HEAD, "o": WIDTH, "gate": WIDTH, "up": WIDTH}
W = {name: normal(WIDTH, count, seed=at + 2) / 5 for at, (name, count) in enumerate(COLUMNS.items())}
GAIN, BIAS, LOWEST = 1 + normal(WIDTH, seed=11) / 10, normal(WIDTH, seed=12) / 5, np.finfo("f4").min


def angles(base=10000, offset=0):
    return np.outer(np.arange(LENGTH) + offset, float(base) ** (-np.arange(HALF) / HALF))


def layer():
    """As Hugging Face's Llama exports."""
    net = Builder(x=X)
    ints = lambda *values: np.int64(values)  # noqa: E731
    cos, sin = (net.weight(f.__name__, np.tile(f(angles()), 2).astype("f4")) for f in (np.cos, np.sin))
    mean = net.ReduceMean("mean", net.Pow("square", "x", np.float32(2)), ints(-1))
    inverse = net.Reciprocal("inverse", net.Sqrt("root", net.Add("epsilon", mean, np.float32(1e-5))))
    x = net.Mul("gain", GAIN, net.Mul("norm", "x", inverse))

    def heads(name):
        split = net.Reshape(f"{name}_split", net.MatMul(name, x, W[name]), ints(1, LENGTH, -1, HEAD))
        return net.Transpose(f"{name}_heads", split, perm=[0, 2, 1, 3])

    def rotated(name, h):
        low, high = (net.Slice(f"{name}_{at}", h, ints(at), ints(at + HALF), ints(3)) for at in (0, HALF))
        turned = net.Concat(f"{name}_turned", net.Neg(f"{name}_neg", high), low, axis=-1)
        return net.Add(f"{name}_rope", net.Mul(f"{name}_cos", h, cos), net.Mul(f"{name}_sin", turned, sin))

    def repeated(name, h):
        copies = ints(1, SHARED, HEADS // SHARED, LENGTH, HEAD)
        expanded = net.Expand(f"{name}_expand", net.Unsqueeze(f"{name}_axis", h, ints(2)), copies)
        return net.Reshape(f"{name}_all", expanded, ints(1, HEADS, LENGTH, HEAD))

    q, k, v = rotated("q", heads("q")), repeated("k", rotated("k", heads("k"))), repeated("v", heads("v"))
    scores = net.MatMul("scores", q, net.Transpose("k_t", k, perm=[0, 1, 3, 2]))
    mask = np.where(np.tri(LENGTH), 0, LOWEST).astype("f4")
    shares = net.Softmax("softmax", net.Add("masked", net.Mul("scale", scores, np.float32(HEAD**-0.5)), mask))
    mixed = net.Transpose("back", net.MatMul("mix", shares, v), perm=[0, 2, 1, 3])
    out = net.Add("o_bias", net.MatMul("o", net.Reshape("join", mixed, ints(1, LENGTH, WIDTH)), W["o"]), BIAS)
    gate, up = (net.MatMul(name, out, W[name]) for name in ("gate", "up"))
    return net.model(net.Mul("y", net.Mul("silu", gate, net.Sigmoid("sigmoid", gate)), up))


def port(*, epsilon=1e-5, gain=GAIN, centre=0, base=10000, offset=0, interleaved=False, tiled=False, **slips):
    x = X - centre * X.mean(-1, keepdims=True)
    x = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gain
    w = W | slips.get("weights", {})
    q, k, v = ((x @ w[name]).reshape(1, LENGTH, -1, HEAD).swapaxes(1, 2) for name in "qkv")

    def rotated(h):
        parts = (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(HALF), slice(HALF, None))
        turned = (h[..., parts[0]] + 1j * h[..., parts[1]]) * np.exp(1j * angles(base, offset))
        result = np.empty(h.shape)
        result[..., parts[0]], result[..., parts[1]] = turned.real, turned.imag
        return result

    q, k = rotated(q), rotated(k)
    keys, values = (np.tile(h, (1, 2, 1, 1)) if tiled else h.repeat(2, 1) for h in (k, v))
    scores = q @ keys.swapaxes(2, 3) * slips.get("scale", HEAD**-0.5)
    shares = softmax(np.where(slips.get("seen", np.tri(LENGTH)), scores, -np.inf))
    out = (shares @ values).swapaxes(1, 2).reshape(X.shape) @ w["o"] + slips.get("bias", BIAS)
    gate, up = out @ w["gate"], out @ w["up"]
    made = {"gain": x, "q_rope": q, "k_rope": k, "o_bias": out, "y": gate / (1 + np.exp(-gate)) * up}
    return {"x": X} | {f"{name}_out": each.astype("f4") for name, each in made.items()}


SLIPS = {
    "rotary pairs interleaved": ({"interleaved": True}, {"q_rope", "k_rope"}),
    "rotary base is 500000": ({"base": 500_000}, {"q_rope", "k_rope"}),
    "heads tiled": ({"tiled": True}, {"k_all", "v_all"}),
    "the attention scale": ({"scale": 1 / HEAD}, {"scale"}),
    "leaves out the attention mask": ({"seen": True}, {"masked"}),
    "mask off by one": ({"seen": np.tri(LENGTH, k=1)}, {"masked"}),
    "mask transposed": ({"seen": np.tri(LENGTH).T}, {"masked"}),
    "the epsilon": ({"epsilon": 1e-3}, {"epsilon"}),
    "1 + w": ({"gain": 1 + GAIN}, {"gain"}),
    "subtracts the mean": ({"centre": 1}, {"norm"}),
    "gate and up projections swapped": ({"weights": {"gate": W["up"], "up": W["gate"]}}, {"gate", "up", "y"}),
    "uses the weights of": ({"weights": {"k": W["v"], "v": W["k"]}}, {"k", "v"}),
    "transposed": ({"weights": {"o": W["o"].T}}, {"o"}),
    "leaves out the bias": ({"bias": 0}, {"o_bias"}),
}


def test_a_right_port_matches():
    assert compared(layer(), port())["verdict"] == "match"


def check_slip(words, is_sparse):
    slip, nodes = SLIPS[words]
    model, dump = layer(), port(**slip)
    dump = {name: dump[name] for name in ("x", "y_out")} if is_sparse else dump
    report = compared(model, dump)
    assert said(report) and all(words in summary for summary in said(report))
    assert all(nodes & set(culprit["nodes"]) for culprit in report["culprits"])
    cured = repaired(model, dump)
    onnx.checker.check_model(cured, full_check=True)
    np.testing.assert_allclose(session_dump(cured, {"x": X})["y_out"], dump["y_out"], atol=1e-4)


@pytest.mark.parametrize("words", SLIPS)
def test_a_slip_is_named_at_its_nodes_and_can_be_written(words):
    check_slip(words, is_sparse=False)


def test_positions_that_start_at_one():
    assert set(said(compared(layer(), port(offset=1)))) == {
        "first rotary position is 1 in the candidate, 0 in the reference"
    }


def test_a_random_mask_and_an_unknown_rotation_get_no_cause():
    seen = np.tri(LENGTH) * (normal(LENGTH, LENGTH) > -0.5) + np.eye(LENGTH)
    for slip in ({"seen": seen}, {"base": 77_777}):
        report = compared(layer(), port(**slip))
        causes = {each["cause"] for culprit in report["culprits"] for each in culprit["findings"] if each["verified"]}
        assert report["culprits"] and causes <= {"slice"}


@pytest.mark.parametrize(("fill", "words"), [(0, "zeros"), (np.nan, "NaN")])
def test_rows_that_are_fully_masked(fill, words):
    seen = np.tri(LENGTH) * (np.arange(LENGTH) >= 3) > 0
    net = Builder(x=normal(2, LENGTH, LENGTH))
    shares = net.Softmax("softmax", net.Add("masked", "x", np.where(seen, 0, LOWEST).astype("f4")))
    model = net.model(net.MatMul("mix", shares, X[0]))
    y = np.where(seen.any(1, keepdims=True), softmax(np.where(seen, net.inputs["x"], -1e30)), fill) @ X[0]
    assert said(compared(model, net.inputs | {"mix_out": y.astype("f4")})) == [
        f"the candidate gives {words} for the rows that are fully masked"
    ]
