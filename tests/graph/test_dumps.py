"""A model against another runtime's dump, as runtimes really write them; and two dumps."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import compare_tensors as ct
from tests.graph.networks import Builder, blamed, changed, compared, convnet, dumped, halved, normal, transformer
from tests.graph.random_networks import rounded_run

FAULTS = {"softmax0": {"axis": 2}, "norm1a_eps_w1": 1e-2}
CAUSES = {"softmax0": [("axis", 2)], "norm1a_eps": ["weights"]}


def rten(path, values):
    header = np.array([values.ndim, *values.shape], "<u4")
    path.with_suffix(".bin").write_bytes(header.tobytes() + values.astype("<f4").tobytes())


def serde(path, values):
    digits = ",".join(str(value) if np.isfinite(value) else "null" for value in values.astype("f4").ravel())
    path.with_suffix(".json").write_text(f'{{"shape":{json.dumps(values.shape)},"data":[{digits}]}}')


WRITERS = {
    "rten": rten,
    "serde": serde,
    "raw": lambda path, values: values.tofile(path.with_suffix(".raw")),
    "raw float32": lambda path, values: values.astype("f4").tofile(path.with_suffix(".raw")),
    "six decimals": lambda path, values: np.savetxt(path.with_suffix(".txt"), values.ravel(), "%.6f"),
    "six digits": lambda path, values: np.savetxt(path.with_suffix(".txt"), values.ravel(), "%.6g"),
    "no batch axis": lambda path, values: np.save(path, values[0] if values.ndim > 2 else values),
    "float64": lambda path, values: np.save(path, values.astype("f8")),
}


def with_path_names(model):
    model = changed(model)
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"/net/{name}.0:0" if name.endswith("_out") else name for name in names]
    model.graph.output[0].name = f"/net/{model.graph.output[0].name}.0:0"
    return model


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(("faults", "causes"), [({}, {}), (FAULTS, CAUSES)])
def test_a_folder_with_mangled_names(writer, faults, causes, tmp_path):
    model, inputs = transformer()
    model = with_path_names(model)
    for name, values in dumped(changed(model, **faults), inputs).items():
        WRITERS[writer](tmp_path / name.replace("/", "_").replace(":", "_").replace(".", "_"), values)
    report = compared(model, tmp_path)
    assert (report["verdict"], blamed(report)) == ("differ" if faults else "match", causes)
    assert report["graph"]["checked"] == report["graph"]["nodes"]


def test_integers_too_large_for_the_floats_that_store_them():
    net = Builder(x=normal(2, 9))
    end = net.Max("end", net.Shape("shape", "x", start=1), np.int64([2**63 - 1]))
    model = net.model(net.Slice("tail", "x", np.int64([3]), end, np.int64([1])))
    dump = {name: values.astype("f4") for name, values in dumped(model, net.inputs).items()}
    assert compared(model, dump)["verdict"] == "match"


def test_a_channels_last_dump():
    model, inputs = convnet()
    dump = dumped(changed(model, leak={"alpha": 0.2}), inputs)
    report = compared(
        model, {name: np.moveaxis(values, 1, 3) if name != "image" else values for name, values in dump.items()}
    )
    assert blamed(report) == {"leak": [("alpha", 0.2)]} and any("channels-last" in note for note in report["notes"])


def test_names_that_mean_nothing_pair_by_values():
    model, inputs = convnet()
    dump = dumped(changed(model, b0a_conv={"pads": [0, 0, 2, 2]}, classes={"axis": 2}), inputs)
    report = compared(
        model, {name if name in inputs else f"t{at}x": values for at, (name, values) in enumerate(dump.items())}
    )
    assert blamed(report) == {"b0a_conv": [("pads", [0, 0, 2, 2])], "classes": [("axis", 2)]}


def test_a_stray_tensor_that_may_differ_is_not_passed():
    model, inputs = convnet()
    dump = dumped(model, inputs, keep={"stem_act"}) | {"mystery": normal(1, 8, 11, 13)}
    report = compared(model, dump)
    assert (report["verdict"], [each["name"] for each in report["unchecked"]]) == ("incomplete", ["mystery"])
    assert compared(model, dump, names={"pool_out": "mystery"})["culprits"][0]["nodes"][-1] == "pool"


def test_a_correct_sparse_dump_matches_and_says_how_much_it_covers():
    model, inputs = convnet()
    report = ct.compare(model, dumped(model, inputs, keep={"stem_act", "b0_act"}))
    assert report.ok and "10 of 23 nodes" in str(report)


def test_an_unexplained_fault_in_a_sparse_dump_names_the_smallest_span():
    model, inputs = convnet()
    faulty = changed(model, b0b_bn_w1=lambda gain: gain[::-1])
    (culprit,) = compared(model, dumped(faulty, inputs, keep={"stem_act", "b0_mid", "b0_add", "up"}))["culprits"]
    assert culprit["nodes"] == ["b0b_conv", "b0b_bn", "b0_add"]


def test_of_two_causes_that_compute_the_same_the_rounder_is_named():
    """A smaller factor before a normalisation is also a larger epsilon in it."""
    net = Builder(x=normal(6, 16) / 30)
    model = net.model(net.LayerNormalization("norm", net.Mul("scale", "x", np.float32(1.3)), np.ones(16, "f4")))
    assert blamed(compared(model, dumped(changed(model, scale_w1=0.7), net.inputs, {"norm"}))) == {"scale": ["weights"]}
    dump = dumped(changed(model, norm={"epsilon": 1e-4}), net.inputs, {"norm"})
    assert blamed(compared(model, dump)) == {"norm": [("epsilon", 1e-4)]}


def test_with_only_the_output_the_advice_leads_to_the_node():
    model, inputs = convnet()
    full = dumped(changed(model, b0b_bn_w1=lambda gain: gain[::-1]), inputs)
    known, sizes = ["image", "classes_out"], []
    while not sizes or sizes[-1] > 2:
        (culprit,) = compared(model, {name: full[name] for name in known}, diagnose=False)["culprits"]
        assert "b0b_bn" in culprit["nodes"] and (not sizes or len(culprit["nodes"]) < sizes[-1])
        known += culprit["dump_next"]
        sizes.append(len(culprit["nodes"]))
    assert len(sizes) <= 4


def test_the_output_alone_can_give_the_cause_away():
    model, inputs = convnet()
    output = dumped(changed(model, pool={"count_include_pad": 1}), inputs)["classes_out"]
    report = compared(model, output, inputs=inputs["image"])
    assert blamed(report) == {"pool": [("count_include_pad", 1)]}
    assert report["culprits"][0]["dump_next"] == ["b1_act_out", "pool_out"]


def test_options_for_tensors_apply_to_the_output():
    model, inputs = convnet()
    output = dumped(model, inputs)["classes_out"].transpose(0, 2, 3, 1)
    assert compared(model, output, inputs=inputs)["culprits"][0]["findings"][0]["cause"] == "axis-order"
    report = compared(model, output, inputs=inputs, transpose=(0, 3, 1, 2), class_axis=1)
    assert report["verdict"] == "match" and report["tensors"][0]["prediction"]


def test_a_dump_without_inputs_is_checked_as_far_as_it_can_be():
    model, inputs = convnet()
    for faults, verdict in (({}, "incomplete"), ({"leak": {"alpha": 0.2}}, "differ")):
        dump = dumped(changed(model, **faults), inputs)
        del dump["image"]
        report = compared(model, dump)
        assert (report["verdict"], set(blamed(report))) == (verdict, set(faults))
        assert [each["name"] for each in report["unchecked"]] == ["stem_conv"]
        assert "--inputs" in report["unchecked"][0]["reason"]
    with pytest.raises(ValueError, match=r"image.*--inputs"):
        compared(model, {"classes_out": dump["classes_out"]})


def test_other_inputs_are_the_only_culprit():
    model, inputs = convnet()
    other = dumped(model, {"image": inputs["image"][:, ::-1].copy()})
    report = compared(model, other, inputs=inputs)
    assert blamed(report) == {"image": ["inputs", "reordered"]}
    assert blamed(compared(dumped(model, inputs), other, graph=model))["image"][0] == "inputs"


def test_a_float16_run_stored_as_float32_has_no_culprit(tmp_path):
    from compare_tensors.locate.graph.dumping import dump_model
    from compare_tensors.options import Options

    model, inputs = convnet()
    dump_model(halved(model, keep_ends=False), tmp_path / "run", Options(inputs=inputs))
    dump = {name: values.astype("f4") for name, values in ct.load(tmp_path / "run").items()}
    report = compared(model, dump)
    assert not report["culprits"] and "--precision fp16" in report["findings"][0]["fix"]
    assert compared(model, dump, precision="fp16")["verdict"] == "match"


def test_a_tensor_overwritten_in_place_blames_no_later_node():
    model, inputs = convnet()
    dump = dumped(model, inputs)
    report = compared(model, dump | {"neck_out": dump["leak_out"]})
    assert blamed(report).keys() <= {"neck"} and report["verdict"] != "match"
    report = compared(model, dump | {"b0_add_out": dump["b0_act_out"]})
    assert (report["verdict"], [each["name"] for each in report["unchecked"]]) == ("incomplete", ["b0_add_out"])


def test_a_tensor_that_is_wrong_only_in_the_dump_blames_its_own_node():
    model, inputs = convnet()
    dump = dumped(model, inputs)
    report = compared(model, dump | {"pool_out": dump["pool_out"][:, ::-1]})
    assert blamed(report) == {"pool": ["reordered"]} and any("only the dump" in note for note in report["notes"])


def test_an_inverted_scale_is_found_inside_a_span(tmp_path):
    subprocess.run([sys.executable, Path(__file__).parents[2] / "examples" / "deeplab.py", tmp_path], check=True)
    dump = ct.load(tmp_path / "rten-dump")
    for names in (["image", "up2_out"], ["image", "project_relu_out", "decode_out", "up2_out"]):
        report = compared(tmp_path / "deeplab.onnx", {name: dump[name] for name in names})
        assert blamed(report) == {"up1": ["inverted-scale"], "up2": ["inverted-scale"]}


def test_only_and_exclude_choose_what_is_judged():
    model, inputs = transformer()
    dump = dumped(changed(model, **FAULTS), inputs)
    assert list(blamed(compared(model, dump, only=["norm*"]))) == ["norm1a_eps"]
    assert list(blamed(compared(model, dump, exclude=["norm*"]))) == ["softmax0"]


def test_two_dumps_part_where_either_departs_from_the_model():
    model, inputs = convnet()
    shared = {"pool": {"count_include_pad": 1}}
    ours = dumped(changed(model, **shared, leak={"alpha": 0.3}, b0a_conv={"pads": [0, 0, 2, 2]}), inputs)
    theirs = dumped(changed(model, **shared, leak={"alpha": 0.2}, classes={"axis": 2}), inputs)
    report = compared(ours, theirs, graph=model)
    assert blamed(report) == {"b0a_conv": [("pads", [1] * 4)], "leak": [("alpha", 0.2)], "classes": [("axis", 2)]}
    assert [each["findings"][0]["params"]["reference"] for each in report["culprits"]] == [[0, 0, 2, 2], 0.3, 1]
    assert compared(ours, ours, graph=model)["verdict"] == "match"


def test_two_dumps_judge_an_operator_that_onnxruntime_lacks():
    net = Builder(x=normal(3, 8))
    model = net.model(net.Tanh("end", net.Secret("secret", "x", domain="vendor")), domains=["vendor"])

    def run(factor):
        return net.inputs | {"secret_out": net.inputs["x"] * factor, "end_out": np.tanh(net.inputs["x"] * factor)}

    assert compared(run(2), run(2), graph=model)["verdict"] == "match"
    assert list(blamed(compared(run(2), run(3), graph=model))) == ["secret"]


def test_a_factor_before_a_norm_is_not_called_an_epsilon():
    net = Builder(x=normal(1, 4, 9, 9) / 30)
    gain = np.ones(4, "f4")
    model = net.model(net.InstanceNormalization("norm", net.Conv("conv", "x", normal(4, 4, 1, 1)), gain, gain))
    (culprit,) = compared(model, dumped(changed(model, conv_w1=lambda w: 2 * w), net.inputs, {"norm"}))["culprits"]
    assert culprit["nodes"] == ["conv", "norm"]


def test_two_dumps_cover_only_what_both_do():
    model, inputs = convnet()
    report = compared(dumped(model, inputs), dumped(model, inputs, {"stem_conv"}), graph=model)
    assert (report["verdict"], report["graph"]["checked"]) == ("match", 1)


def test_a_dump_whose_input_is_channels_last_too():
    model, inputs = convnet()
    dump = {name: np.moveaxis(values, 1, 3) for name, values in dumped(model, inputs).items()}
    assert compared(model, dump)["verdict"] == compared(model, dump, inputs=inputs)["verdict"] == "match"


def test_a_fused_activation_under_the_name_before_it_is_no_culprit():
    model, inputs = convnet()
    dump = dumped(model, inputs)
    dump["stem_bn_out"] = dump.pop("stem_act_out")
    report = compared(model, dump)
    assert (report["verdict"], report["culprits"]) == ("incomplete", [])


@pytest.mark.parametrize("digits", ["%.6f", "%g"])
@pytest.mark.parametrize(("dtype", "precision"), [("f2", "fp16"), (ml_dtypes.bfloat16, "bf16"), ("f4", "fp32")])
def test_rounded_text_still_shows_the_precision_of_its_run(tmp_path, digits, dtype, precision):
    model, inputs = convnet(1)
    for name, values in rounded_run(model, inputs, dtype).items():
        np.savetxt(tmp_path / f"{name}.txt", values.ravel(), digits)
    report = ct.compare(model, tmp_path)
    assert report.to_dict()["culprits"] == []
    assert (f"fits {precision}" if precision != "fp32" else "MATCH") in str(report)
    assert precision != "fp32" or "fits" not in str(report)
