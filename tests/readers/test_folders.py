import json
import os

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import compare_tensors as ct
from compare_tensors import readers
from compare_tensors.readers import dump_folder

ONE, TWO = np.float32([1]), np.float32([2])


def contents(path):
    return {name: values.tolist() for name, values in ct.load(path).items()}


def test_names_order_and_what_is_left_out(tmp_path, saved):
    for name in ("l10.json", "l2.txt", "sub/x", ".hidden.json", "l2.csv", "config.json", "README.md", ".DS_Store"):
        saved("[1]" if name.endswith("json") else "1", name)
    tensors = readers.open_side(tmp_path)
    assert list(tensors) == [".hidden", "l2.csv", "l2.txt", "l10", "sub/x"]
    assert tensors.origin.notes == (f"{tmp_path}: left out, as not tensors: README.md, config.json",)


def test_what_cannot_be_read_is_never_a_match(tmp_path, saved):
    np.save(tmp_path / "good.npy", ONE)
    saved(b"", "empty.npy")
    saved(b"\x99" * 7, "unknown.xyz")
    saved("{", "cut.json")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "dangling").symlink_to("gone")
    (tmp_path / "self").symlink_to("self")
    (tmp_path / "loop").symlink_to(".")
    report = ct.compare(tmp_path, tmp_path).to_dict()
    assert report["verdict"] == "incomplete"
    assert {entry["name"] for entry in report["unchecked"]} == {
        "empty",
        "unknown.xyz",
        "cut",
        "pipe",
        "dangling",
        "self",
    }


def test_onnx_test_data_goes_by_number_and_node_dumps_by_name(tmp_path):
    for file, name in (("output_10.pb", "b"), ("output_2.pb", "a"), ("_conv_0.tensorproto", "/conv:0")):
        (tmp_path / file).write_bytes(onnx.numpy_helper.from_array(ONE, name).SerializeToString())
    tensors = readers.open_side(tmp_path)
    assert list(tensors.aliases.items()) == [("/conv:0", "_conv_0"), ("output_2", "a"), ("output_10", "b")]


def shard(folder, places):
    folder.mkdir(parents=True, exist_ok=True)
    save_file({"a": ONE}, folder / "m-1-of-2.safetensors")
    save_file({"b": TWO}, folder / "m-2-of-2.safetensors")
    (index := folder / "m.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return index


PLACES = {"a": "m-1-of-2.safetensors", "b": "m-2-of-2.safetensors"}


def test_a_checkpoint_has_the_same_names_however_it_is_split(tmp_path):
    index = shard(tmp_path / "split", PLACES)
    (tmp_path / "whole").mkdir()
    save_file({"a": ONE, "b": TWO}, tmp_path / "whole/model.safetensors")
    assert contents(index) == contents(index.parent) == contents(tmp_path / "whole") == {"a": [1], "b": [2]}
    (index.parent / PLACES["b"]).unlink()
    assert ct.compare(index.parent, index.parent).to_dict()["verdict"] == "incomplete"


def test_shards_may_link_to_a_model_cache_and_nowhere_else(tmp_path, refused):
    index = shard(tmp_path / "models--x/snapshots/abc", PLACES)
    link = index.parent / PLACES["b"]
    (tmp_path / "models--x/blobs").mkdir()
    link.symlink_to(blob := link.rename(tmp_path / "models--x/blobs/123"))
    assert contents(index) == {"a": [1], "b": [2]}
    link.unlink()
    link.symlink_to(blob.rename(tmp_path / "private"))
    refused(index, "outside its folder")
    for place in ("../private", str(tmp_path / "private")):
        refused(shard(tmp_path / "other", {"b": place}), "outside its folder")


def test_external_data_stays_in_its_folder(saved, refused):
    saved(ONE.tobytes(), "private")
    proto = onnx.TensorProto(
        dims=[1], data_type=1, data_location=1, external_data=[{"key": "location", "value": "../private"}]
    )
    refused(saved(proto.SerializeToString(), "inner/a.pb"), "outside its folder")


def test_flags_describe_the_raw_members_only(tmp_path, saved):
    saved(np.float16([1, 2]).tobytes(), "raw.bin")
    np.save(tmp_path / "typed.npy", ONE)
    assert {name: values.dtype for name, values in ct.load(tmp_path, "fp16").items()} == {"raw": "f2", "typed": "f4"}


@pytest.mark.parametrize("name", ["dump", "dump.npz"])
def test_a_dump_is_whole_or_absent_and_replaces_nothing(tmp_path, name):
    with pytest.raises(KeyboardInterrupt), dump_folder.writer(tmp_path / name) as add:
        add("a", ONE)
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
    with dump_folder.writer(tmp_path / name) as add:
        for member in ("../a", "A", "a", "a/b", "a_b", "README"):
            add(member, ONE)
    with pytest.raises(ct.UsageError, match="already exists"), dump_folder.writer(tmp_path / name):
        pass
    assert list(contents(tmp_path / name)) == ["../a", "A", "a", "a/b", "a_b", "README"]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_tensor_named_like_source_code_is_still_a_member(tmp_path, saved):
    np.save(tmp_path / "x.npy", ONE)
    (tmp_path / "x.npy").rename(tmp_path / "lstm.h")
    saved(TWO.tobytes(), "lstm.c")
    saved("0.5\n0.25\n", "probs.log")
    for name, prose in (("run.log", "[INFO] started\n"), ("a.py", "import os\n"), ("b.py", ""), ("c.toml", "[tool]\n")):
        saved(prose, name)
    assert list(readers.open_side(tmp_path)) == ["lstm.c", "lstm.h", "probs.log"]
