"""Whatever a format's own writer saves comes back the same."""

import json
import tempfile
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import onnx
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from PIL import Image
from safetensors.numpy import save_file

import compare_tensors as ct
from compare_tensors import readers
from compare_tensors.core.file_tensor import FileTensor
from compare_tensors.core.tensor import ComputedTensor
from compare_tensors.readers import dump_folder, json_text, slicing

PLAIN = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
FILLED = hnp.array_shapes(min_dims=1, max_dims=4, max_side=4)
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)
NARROW = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
quick = settings(max_examples=30)


def arrays(dtypes=PLAIN, shapes=SHAPES):
    return hnp.arrays(st.sampled_from(dtypes), shapes)


def sets(dtypes=PLAIN):
    return st.dictionaries(NAMES, arrays(dtypes), min_size=1, max_size=3)


def through(write, name="tensor", **flags):
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name))
        found = ct.load(path, **flags)
        return found if isinstance(found, np.ndarray) else dict(found)


def assert_same(got, want):
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for name in want:
            assert_same(got[name], want[name])
        return
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())
    assert got.flags.writeable


def assert_same_numbers(got, want):
    np.testing.assert_array_equal(got.astype(want.dtype), want, strict=True)


@quick
@given(arrays([*PLAIN, ">f4", ">i8", "c8", "c16"]), st.sampled_from("CF"))
def test_npy(values, order):
    assert_same(through(lambda path: np.save(path, values.copy(order)), "a.npy"), values)


@quick
@given(sets(), st.sampled_from([np.savez, np.savez_compressed]))
def test_npz(tensors, save):
    got = through(lambda path: save(path, **tensors), "a.npz")
    assert_same(got, tensors)
    assert list(got) == list(tensors)


@quick
@given(sets([*PLAIN, "c8"]))
def test_safetensors(tensors):
    assert_same(through(lambda path: save_file(tensors, path, {"format": "np"})), tensors)


@quick
@given(sets(), st.sampled_from(["dump", "dump.npz"]), st.sampled_from(NARROW))
def test_our_dumps(tensors, name, narrow):
    tensors["narrow"] = np.array([0.5, -3], narrow)

    def write(path):
        with dump_folder.writer(path) as add:
            for item in tensors.items():
                add(*item)

    got = through(write, name)
    assert_same(got, tensors)
    assert list(got) == list(tensors)


@quick
@given(arrays(), st.booleans())
def test_tensor_proto(values, as_list):
    proto = onnx.numpy_helper.from_array(values, "x")
    if as_list:
        values = np.nan_to_num(values)
        proto = onnx.helper.make_tensor("x", proto.data_type, values.shape, values.ravel())
    assert_same(through(lambda path: onnx.save_tensor(proto, path)), np.asarray(values))


@pytest.mark.parametrize("code", sorted(set(onnx.TensorProto.DataType.values()) - {0, onnx.TensorProto.STRING}))
def test_every_onnx_type_raw_listed_and_external(saved, refused, code):
    values = np.array([[1, 1, 1], [1, 1, 0.5], [0.5, 1, 1]]).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    proto = onnx.numpy_helper.from_array(values, "x")
    listed = onnx.helper.make_tensor("x", code, values.shape, values.ravel())
    outside = onnx.TensorProto(dims=values.shape, data_type=code, data_location=onnx.TensorProto.EXTERNAL)
    outside.external_data.add(key="location", value="values")  # the length is optional
    outside.external_data.add(key="offset", value="3")
    saved(b"abc" + proto.raw_data, "values")
    for form in (proto, listed, outside):
        assert_same(ct.load(saved(form.SerializeToString(), "a.pb")), values)
    proto.raw_data = proto.raw_data[:-1]
    refused(saved(proto.SerializeToString(), "a.pb"), "cut off")


def test_a_sparse_initializer_is_not_passed_over(saved):
    parts = onnx.numpy_helper.from_array(np.float32([7]), "w"), onnx.numpy_helper.from_array(np.int64([1]))
    graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(np.float32([1]), "b")])
    graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [3]))
    found = ct.load(saved(onnx.helper.make_model(graph).SerializeToString()))
    report = ct.compare(found, found).to_dict()
    assert (report["verdict"], [entry["name"] for entry in report["unchecked"]]) == ("incomplete", ["w"])


@pytest.mark.parametrize("name", ["a.npz", "z.npz", "a.safetensors", "a.onnx"])
def test_members_of_many_sizes_in_any_order(name):
    """They lie across the pages that small reads share, and on both sides of what counts as small."""
    random = np.random.default_rng(0)
    tensors = {f"t{k}": random.integers(0, 9, size, "u1") for k, size in enumerate([*range(0, 20_000, 251), 900_000])}
    graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(v, k) for k, v in tensors.items()])
    writers = {
        "a.npz": lambda path: np.savez(path, **tensors),
        "z.npz": lambda path: np.savez_compressed(path, **tensors),
        "a.safetensors": lambda path: save_file(tensors, path),
        "a.onnx": lambda path: onnx.save(onnx.helper.make_model(graph), path),
    }
    assert_same(through(writers[name], name), tensors)


@quick
@given(hnp.arrays("f4", SHAPES, elements=st.floats(width=32, allow_subnormal=False)))
def test_rten(values):
    content = np.array([values.ndim, *values.shape], "<u4").tobytes() + values.tobytes()
    assert_same(through(lambda path: path.write_bytes(content)), values)


@quick
@given(arrays(shapes=FILLED))
def test_raw(values):
    assert_same(through(values.tofile, "a.raw", dtype=values.dtype, shape=values.shape), values)


@pytest.fixture(params=[7, 1 << 17])
def any_slices(request, monkeypatch):
    monkeypatch.setattr(slicing, "SLICE_BYTES", request.param)
    monkeypatch.setattr(json_text, "BLOCK_BYTES", request.param)


@quick
@given(arrays(shapes=FILLED), st.sampled_from([None, 1]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_python_lists(any_slices, values, indent, encoding):
    text = json.dumps(values.tolist(), indent=indent)
    assert_same_numbers(through(lambda path: path.write_text(text, encoding), "a.json"), values)


@quick
@given(arrays(["f4", "i4"]))
def test_serde(any_slices, values):
    text = orjson.dumps({"data": values.ravel(), "shape": values.shape}, option=orjson.OPT_SERIALIZE_NUMPY)
    expected = np.where(np.isfinite(values), values, np.float32("nan")) if values.dtype == "f4" else values
    assert_same_numbers(through(lambda path: path.write_bytes(text)), expected)


@quick
@given(arrays(["f4", "i8", "u1"], FILLED))
def test_typed_array(any_slices, values):
    text = json.dumps(dict(enumerate(values.ravel().tolist())))
    assert_same_numbers(through(lambda path: path.write_text(text)), values.ravel())


@quick
@given(arrays(["f4", "f8"], hnp.array_shapes(min_dims=2, max_dims=2, min_side=2)), st.sampled_from([*" ,;\t", ", "]))
def test_savetxt(any_slices, values, delimiter):
    assert_same_numbers(through(lambda path: np.savetxt(path, values, delimiter=delimiter, header="x 1")), values)


@quick
@given(hnp.arrays("u1", st.tuples(st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 3, 4]))))
def test_png(values):
    values = values[..., 0] if values.shape[2] == 1 else values
    image = Image.fromarray(values)
    assert_same(through(lambda path: image.save(path, "PNG")), values)


def test_a_grey_image_is_compared_with_or_without_a_channel_axis(tmp_path):
    Image.fromarray(values := np.arange(24, dtype="u1").reshape(4, 6)).save(path := tmp_path / "a.png")
    assert ct.compare(values, path).ok and ct.compare(values[..., None], path).ok
    assert not ct.compare(values.reshape(6, 4), path).ok


def test_jpeg_is_as_pillow_decodes_it(tmp_path):
    Image.fromarray(np.arange(72, dtype="u1").reshape(4, 6, 3)).save(path := tmp_path / "a.jpg")
    assert_same(ct.load(path), np.asarray(Image.open(path)))
    Image.new("CMYK", (3, 2), (1, 2, 3, 4)).save(path := tmp_path / "no suffix", "JPEG")  # which has no JFIF segment
    assert_same(ct.load(path), np.asarray(Image.open(path)))


@pytest.mark.parametrize(
    ("mode", "colour", "want"),
    [
        ("1", 1, np.True_),
        ("L", 7, np.uint8(7)),
        ("LA", (7, 9), np.uint8([7, 9])),
        ("I;16", 40_000, np.uint16(40_000)),
        ("P", (7, 8, 9), np.uint8(0)),
    ],
)
def test_png_modes(mode, colour, want):
    assert_same(
        through(lambda path: Image.new(mode, (3, 2), colour).save(path, "PNG")), np.full((2, 3, *want.shape), want)
    )


@pytest.mark.parametrize("narrow", NARROW)
def test_narrow_floats(narrow):
    values = np.array([[0.5, -3], [0, 12]], narrow)
    assert_same(through(lambda path: save_file({"x": values}, path))["x"], values)
    assert_same(through(lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(values), path)), values)
    flags = {"dtype": narrow} if narrow is ml_dtypes.float8_e4m3fn else {}
    assert_same(through(lambda path: np.save(path, values), "a.npy", **flags), values)


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_the_rarer_types_of_safetensors(name):
    values = np.array([0.5, 4], getattr(ml_dtypes, name))
    assert_same(through(lambda path: save_file({"x": values}, path))["x"], values)


@pytest.mark.parametrize("scheme", [gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_1])
def test_gguf(tmp_path, scheme):
    values = np.random.default_rng(0).standard_normal((2, 3, 96), "f4")
    packed = gguf.quantize(values, scheme)
    writer = gguf.GGUFWriter(path := tmp_path / "a.gguf", "llama")
    writer.add_custom_alignment(64)
    writer.add_token_list(["a" * (k % 50) for k in range(3000)] + ["b" * 40_000, ""])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_array("nested words", [["a"], ["b", "c"]])
    writer.add_tensor("plain", values.astype("f2"))
    writer.add_tensor("packed", packed, raw_dtype=scheme)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    expected = gguf.dequantize(packed, scheme)
    assert_same(dict(ct.load(path)), {"plain": values.astype("f2"), "packed": expected})
    tensor, box = readers.open_side(path)["packed"], (slice(1, 2), slice(1, 3), slice(30, 70))
    assert isinstance(tensor, ComputedTensor)
    np.testing.assert_array_equal(tensor.read(box), expected[box])


def test_large_members_stay_in_their_files(tmp_path):
    values = np.asfortranarray(np.arange(300 * 301, dtype=">f4").reshape(300, 301))
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "b.npz", x=values)
    np.savez_compressed(tmp_path / "c.npz", x=values)
    save_file({"x": np.ascontiguousarray(values, "f4")}, tmp_path / "d.safetensors")
    onnx.save_tensor(onnx.numpy_helper.from_array(values.astype("f4")), tmp_path / "e.pb")
    tensors = readers.open_side(tmp_path)
    assert [name for name in tensors if isinstance(tensors[name], FileTensor)] == ["a", "b/x", "d/x", "e"]
    for tensor in tensors.values():
        np.testing.assert_array_equal(tensor.read((slice(7, 9), slice(290, 301))), values[7:9, 290:])


@pytest.mark.parametrize("external", [False, True])
def test_a_model_gives_its_initializers(tmp_path, external):
    weights = {"w": np.arange(600, dtype="f4").reshape(20, 30), "nibbles": np.array([-8, 7, 1], ml_dtypes.int4)}
    graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(v, k) for k, v in weights.items()])
    path = tmp_path / "model"
    onnx.save(onnx.helper.make_model(graph), path, save_as_external_data=external, size_threshold=0)
    assert readers.model_kind(path) == "onnx"
    assert_same(dict(ct.load(path)), weights)
