"""`audit`: hazards that the real onnxruntime bears out, and silence where there is none."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import parser

import resize_impl as ri
from compare_tensors.backends.runtime import RunError
from compare_tensors.backends.runtimes.onnxruntime import OnnxRuntime
from compare_tensors.resizing import node
from compare_tensors.resizing.hazards import hazards

GRID = "coordinate_transformation_mode"
TORCH_NEAREST = {"mode": "nearest", GRID: "asymmetric", "nearest_mode": "floor"}
MODES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


def one_node(shape, dtype="f4", constant=True, **call):
    onnx.save(node.build_model(np.zeros(shape, dtype), call, constant), "model.onnx")


def from_text(text, opset=19, **saving):
    onnx.save(
        parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]> {text}'), "model.onnx", **saving
    )


def causes(report):
    return [finding["cause"] for finding in report["findings"]]


@pytest.mark.parametrize("grid", MODES)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("sizing", [{"scales": [1, 1, 2, 2]}, {"sizes": [1, 3, 42, 80]}])
def test_a_plain_2x_resize_has_no_hazard(grid, mode, sizing):
    assert not hazards((1, 3, 21, 40), np.dtype("f4"), {"mode": mode, GRID: grid, **sizing})


def test_a_node_is_described_with_its_torch_and_tensorflow_calls(check):
    one_node((1, 3, 20, 20), mode="linear", scales=[1, 1, 2, 2])
    text = check("audit model.onnx")
    assert text.startswith("MATCH: no hazard in 1 resize node")
    for part in ("[1, 3, 20, 20] to [1, 3, 40, 40]", "half_pixel", "interpolate(x", "bilinear", "tf.image.resize("):
        assert part in text


@pytest.mark.parametrize(
    ("shape", "call", "cause", "said"),
    [
        ((1, 1, 90, 90), {"mode": "linear", "scales": [1, 1, 0.7, 0.7]}, "size-rounding", "63 in onnxruntime"),
        ((1, 1, 224, 224), {**TORCH_NEAREST, "sizes": [1, 1, 256, 256]}, "nearest-rule", "tie"),
        ((1, 1, 37, 37), {"mode": "cubic", "scales": [1, 1, 1.01, 1.01]}, "onnxruntime-departs", "copies axis"),
        (
            (1, 1, 7, 9),
            {"mode": "linear", "axes": [-2, -1], "sizes": [12, 12], "keep_aspect_ratio_policy": "not_larger"},
            "onnxruntime-departs",
            "negative",
        ),
    ],
)
def test_hazards_on_which_onnxruntime_really_leaves_the_specification(check, shape, call, cause, said):
    one_node(shape, **call)
    report = check.json("audit model.onnx", code=1)
    assert set(causes(report)) == {cause}
    assert said in report["findings"][0]["summary"]
    x = np.random.default_rng(0).random(shape, "f4")
    real, specified = node.run_in_onnxruntime(x, call), ri.resize(x, **call)
    assert real.shape != specified.shape or np.abs(real - specified).max() > 0.01


@settings(max_examples=150)
@given(
    st.integers(2, 60),
    st.integers(1, 90) | st.integers(5, 30).map(lambda tenths: tenths / 10),
    st.sampled_from(MODES),
    st.sampled_from(["linear", "cubic", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
)
def test_without_a_hazard_onnxruntime_follows_the_specification(n, target, grid, kernel):
    call = {"mode": kernel} if kernel in ("linear", "cubic") else {"mode": "nearest", "nearest_mode": kernel}
    call |= {GRID: grid, "sizes" if isinstance(target, int) else "scales": [1, target]}
    x = np.random.default_rng(n).random((1, n), "f4")
    if not hazards(x.shape, x.dtype, call):
        np.testing.assert_allclose(node.run_in_onnxruntime(x, call), ri.resize(x, **call), atol=1e-4, strict=True)


def test_what_onnxruntime_refuses_or_truncates(check):
    one_node((1, 2, 4, 4, 4), mode="cubic", scales=[1, 1, 2, 2, 2])
    assert causes(check.json("audit model.onnx", code=1)) == ["onnxruntime-refuses"]
    one_node((1, 2, 4, 4), "u1", mode="linear", scales=[1, 1, 2, 2])
    assert causes(check.json("audit model.onnx", code=1)) == ["rounding"]


@pytest.mark.parametrize("sizing", [{"scales": [1, 1, 2, 2]}, {"sizes": [1, 1, 8, 8]}])
def test_operands_that_are_inputs_are_not_constant(check, sizing):
    one_node((1, 1, 4, 4), constant=False, mode="linear", **sizing)
    assert causes(check.json("audit model.onnx", code=1)) == ["not-constant"]


CHAIN = """chain (float[batch, 3, {0}, {0}] x) => (float[?, ?, ?, ?] z) <int64[4] twice = {{1, 1, 2, 2}}> {{
    s = Shape(x)  m = Mul(s, twice)  y = Resize<mode = "linear">(x, , , m)
    t = Shape(y)  n = Mul(t, twice)  z = Resize<mode = "linear">(y, , , n)
}}"""


def test_sizes_computed_from_static_shapes_are_followed_through_a_chain(check):
    from_text(CHAIN.format(10))
    assert [one["output_shape"] for one in check.json("audit model.onnx")["nodes"]] == [[1, 3, 20, 20], [1, 3, 40, 40]]


def test_dynamic_sizes_can_be_pinned(check):
    from_text(CHAIN.format("side"))
    assert set(causes(check.json("audit model.onnx", code=1))) == {"not-constant"}
    for flags in ("--dim side=5 --dim batch=2", "--shape 2,3,5,5", "--shape x=2x3x5x5"):
        assert check.json(f"audit model.onnx {flags}")["nodes"][1]["output_shape"] == [2, 3, 20, 20]
    assert "it has batch, side" in check.refusal("audit model.onnx --dim height=5")
    assert "does not fit" in check.refusal("audit model.onnx --shape 1,4,5,5")


@pytest.mark.parametrize(("scale", "found"), [(2, []), (0.5, []), (0.7, ["size-rounding"])])
def test_open_lengths_are_tried_over_a_range(check, scale, found):
    from_text(f"""g (float[n, 3, h, w] x) => (float[?, ?, ?, ?] y) <float[4] s = {{1, 1, {scale}, {scale}}}> {{
        y = Resize<mode = "linear">(x, , s) }}""")
    report = check.json("audit model.onnx", code=len(found))
    assert causes(report) == found
    assert report["nodes"][0]["output_shape"] == [1, 3, None, None]


def test_nodes_in_subgraphs_and_functions_are_found(check):
    from_text("""g (float[1, 1, 90, 90] x, bool c) => (float[?, ?, ?, ?] y) <float[4] s = {1, 1, 0.7, 0.7}> {
        [choice] y = If(c) <
            then_branch = a () => (float[?, ?, ?, ?] p) { [inner] p = Resize<mode = "linear">(x, , s) },
            else_branch = b () => (float[?, ?, ?, ?] q) { q = local.Twice(x) } >
    }
    <domain: "local", opset_import: ["": 19]> Twice (x) => (y) {
        s = Constant<value = float[4] {1, 1, 2, 2}>()  y = Resize(x, , s)
    }""")
    hazardous, plain = check.json("audit model.onnx", code=1)["nodes"]
    assert hazardous["nodes"] == ["inner (in choice)"]
    assert (plain["output_shape"], plain["findings"]) == ([1, 1, 180, 180], [])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 2.0]>(x)'),
        (9, 'y = Upsample<mode = "linear">(x, s)'),
        (10, 'y = Resize<mode = "linear">(x, s)'),
        (11, f'y = Resize<mode = "linear", {GRID} = "asymmetric">(x, none, s)'),
    ],
)
def test_older_operators_are_asymmetric(check, opset, body):
    stored = "<float[4] s = {1, 1, 2, 2}, float[0] none = {}>"
    from_text(f"g (float[1, 1, 5, 5] x) => (float[?, ?, ?, ?] y) {stored} {{ {body} }}", opset)
    (one,) = check.json("audit model.onnx")["nodes"]
    assert one["output_shape"] == [1, 1, 10, 10]
    assert "asymmetric" in one["convention"]
    assert [twin["exact"] for twin in one["equivalents"]] == [False, True]
    assert "tf.compat.v1.image.resize_bilinear" in one["equivalents"][1]["code"]


def test_external_weights_and_scales(check):
    model = parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
        g (float[1, 3, 12, 12] x) => (float[?, ?, ?, ?] y) { c = Conv(x, w)  y = Resize(c, , s) }""")
    for name, values in (("w", np.ones((8, 3, 3, 3), "f4")), ("s", np.float32([1, 1, 2, 2]))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0)
    assert check.json("audit model.onnx")["nodes"][0]["output_shape"] == [1, 8, 20, 20]


def test_no_resize_a_broken_node_and_no_model(check):
    from_text("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert "has no Resize or Upsample node" in check("audit model.onnx")
    one_node((1, 1, 4, 4), scales=[1, 1, 0, 2])
    assert "the node resize is no valid resize" in check.refusal("audit model.onnx")
    np.save("tensor.npy", np.ones(3))
    assert "tensor.npy: not " in check.refusal("audit tensor.npy")


def test_the_example_for_an_open_length_is_no_lucky_one(check):
    from_text(
        "g (float[1,3,h,w] x) => (float[1,3,64,64] y) <int64[4] s = {1,3,64,64}>"
        '{ y = Resize <nearest_mode="round_prefer_ceil"> (x, , , s) }'
    )
    assert "mode='nearest-exact'" in check("audit model.onnx", code=1)  # from 32, 'nearest' would do


def test_a_resize_of_strings_is_audited(check):
    from_text("g (string[1,1,4,4] x) => (string[1,1,8,8] y) <float[4] s = {1,1,2,2}> { y = Resize (x, , s) }")
    assert "[1, 1, 4, 4] to [1, 1, 8, 8]" in check("audit model.onnx", code=1)


@pytest.mark.parametrize(
    ("dtype", "mode"),
    [
        *((dtype, "nearest") for dtype in ["f2", "f4", "f8", "i1", "u1", "i2", "i4", "i8", "?"]),
        ("f4", "bilinear"),
        ("f4", "LINEAR"),
    ],
)
def test_a_node_is_flagged_just_when_onnxruntime_cannot_load_it(check, dtype, mode):
    call = {"mode": mode, "scales": [1, 1, 2, 2]}
    one_node((1, 1, 4, 4), dtype, **call)
    try:
        node.run_in_onnxruntime(np.zeros((1, 1, 4, 4), dtype), call)
    except RunError:
        assert causes(check.json("audit model.onnx", code=1)) == ["onnxruntime-refuses"]
    else:
        assert not causes(check.json("audit model.onnx"))


@pytest.mark.parametrize(
    ("opset", "call", "said"),
    [
        (17, 'Resize <mode = "linear", antialias = 1> (x, , s)', "antialias"),
        (11, "Resize (x, , s)", "not valid in opset 11"),
        (10, 'Resize <coordinate_transformation_mode = "align_corners"> (x, s)', "not valid in opset 10"),
        (11, "Upsample (x, s)", "deprecated"),
        (9, "Upsample (x, half)", "scale under 1"),
        (19, "Resize <exclude_outside = 1> (x, , s)", "exclude_outside"),
        (19, 'Resize <keep_aspect_ratio_policy = "not_larger"> (x, , s)', "beside scales"),
    ],
)
def test_a_node_that_onnxruntime_refuses_is_no_match(check, opset, call, said):
    constants = "float[4] s = {1, 1, 2, 2}, float[4] half = {1, 1, 0.5, 0.5}"
    from_text(f"g (float[1, 1, 8, 8] x) => (float[1, 1, h, w] y) <{constants}> {{ y = {call} }}", opset)
    with pytest.raises(RunError):
        OnnxRuntime().load(onnx.load("model.onnx"))({"x": np.zeros((1, 1, 8, 8), "f4")})
    report = check.json("audit model.onnx", code=1)
    assert causes(report) == ["onnxruntime-refuses"] and said in report["findings"][0]["summary"]


@pytest.mark.parametrize(
    ("grid", "opset", "code"),
    [("tf_half_pixel_for_nn", 12, 0), ("tf_half_pixel_for_nn", 13, 1), ("half_pixel_symmetric", 18, 1)],
)
def test_a_coordinate_mode_from_another_opset(check, grid, opset, code):
    assert (grid in onnx.defs.get_schema("Resize", opset).attributes[GRID].description) == (not code)
    one_node((1, 1, 8, 8), mode="linear", scales=[1, 1, 2, 2], opset=opset, **{GRID: grid})
    check("audit model.onnx", code=code)


def test_a_crop_by_scales_has_two_lengths():
    call = {"mode": "linear", GRID: "tf_crop_and_resize", "roi": [0.25, 0, 0.75, 1], "scales": [2, 2]}
    (found,) = hazards((8, 8), np.dtype("f4"), call)
    assert "axis 0 8 long" in found.summary and "make it 16" in found.summary
    assert node.run_in_onnxruntime(np.zeros((8, 8), "f4"), call).shape == (16, 16)


def test_bytes_with_antialias_are_rounded_after_each_axis():
    x = np.random.default_rng(0).integers(0, 256, (1, 1, 40, 40), "u1")
    call = {"mode": "linear", "antialias": 1, "sizes": [1, 1, 17, 13]}
    assert [found.cause for found in hazards(x.shape, x.dtype, call)] == ["rounding"]
    assert not np.array_equal(node.run_in_onnxruntime(x, call), ri.resize(x, **call))


def test_a_chain_of_computed_sizes_takes_no_inference_pass_for_each_node(check, monkeypatch):
    links = (
        f"a{i} = Shape (y{i})\n b{i} = Add (a{i}, more)\n"
        f'z{i} = Resize <mode = "linear"> (y{i}, , , b{i})\n y{i + 1} = Relu (z{i})\n'
        for i in range(12)
    )
    from_text(
        f"g (float[1, 1, 4, 4] y0) => (float[1, 1, h, w] y12) <int64[4] more = {{0, 0, 1, 2}}> {{ {''.join(links)} }}"
    )
    passes, real = [], onnx.shape_inference.infer_shapes
    monkeypatch.setattr(onnx.shape_inference, "infer_shapes", lambda *a, **k: passes.append(1) or real(*a, **k))
    assert check.json("audit model.onnx")["nodes"][-1]["output_shape"] == [1, 1, 16, 28]
    assert len(passes) == 2


def test_cubic_in_opset_10_runs_though_it_is_not_specified(check):
    call = {"mode": "cubic", "scales": [1, 1, 2, 1.5], "opset": 10}
    x = np.random.default_rng(0).random((1, 2, 8, 10), "f4")
    np.testing.assert_allclose(ri.emulate("onnxruntime", x, **call), node.run_in_onnxruntime(x, call), atol=1e-5)
    one_node(x.shape, **call)
    report = check.json("audit model.onnx", code=1)
    assert causes(report) == ["onnxruntime-departs"] and "asymmetric" in report["nodes"][0]["convention"]


def test_an_integer_cubic_that_resizes_nothing_is_no_hazard(check):
    call, x = {"mode": "cubic", "scales": [1, 1, 1, 1]}, np.arange(20, dtype="i4").reshape(1, 1, 4, 5)
    assert np.array_equal(node.run_in_onnxruntime(x, call), ri.emulate("onnxruntime", x, **call))
    one_node(x.shape, "i4", **call)
    assert not causes(check.json("audit model.onnx"))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("size", [(224, 224), (375, 450), (523, 649)])
def test_bytes_with_antialias_are_exact_enough_to_be_identified(mode, size):
    x = np.random.default_rng(0).integers(0, 256, (1, 3, 500, 512), "u1")
    grid = "align_corners" if mode == "linear" else "half_pixel"
    y = node.run_in_onnxruntime(x, {"mode": mode, GRID: grid, "antialias": 1, "sizes": [1, 3, *size]})
    assert "onnxruntime" in {match.framework for match in ri.identify(x, y).matches}


def test_int8_with_antialias_loses_its_negative_values():
    x, call = np.full((1, 1, 8, 8), -50, "i1"), {"mode": "linear", "antialias": 1, "sizes": [1, 1, 3, 4]}
    assert not node.run_in_onnxruntime(x, call).any()
    assert "negative ones become 0" in hazards(x.shape, x.dtype, call)[0].summary
