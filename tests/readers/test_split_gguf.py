"""A GGUF model in several files."""

import gguf
import numpy as np
import pytest

import compare_tensors as ct

X = np.arange(32, dtype=np.float32).reshape(4, 8)


def save(folder, last=3, **split):
    folder.mkdir()
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama", **split)
    for at in range(4):
        writer.add_tensor(f"w{at}", X + (last if at == 3 else at))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.iterdir())


@pytest.mark.parametrize("small_first_shard", [False, True])
@pytest.mark.parametrize("by_folder", [False, True])
def test_every_shard_is_compared(tmp_path, small_first_shard, by_folder):
    (whole,) = save(tmp_path / "a")
    first, *_ = save(tmp_path / "b", 99, split_max_tensors=2, small_first_shard=small_first_shard)
    report = ct.compare(whole, first.parent if by_folder else first).to_dict()
    verdicts = {each["name"]: each["verdict"] for each in report["tensors"]}
    assert verdicts == {"w0": "match", "w1": "match", "w2": "match", "w3": "differ"}
    assert report["only_candidate"] == report["unchecked"] == []


@pytest.mark.parametrize(("missing", "by_folder"), [(0, True), (1, True), (3, True), (1, False), (3, False)])
def test_a_missing_shard_is_named(tmp_path, missing, by_folder):
    shards = save(tmp_path / "a", split_max_tensors=1)
    shards[missing].unlink()
    with pytest.raises(ct.ReadError, match=f"{shards[missing].name},? is missing"):
        ct.load(tmp_path / "a" if by_folder else shards[0])


def test_a_shard_under_another_shards_name_is_refused(tmp_path):
    shards = save(tmp_path / "a", split_max_tensors=1)
    shards[2].write_bytes(shards[1].read_bytes())
    with pytest.raises(ct.ReadError, match="not shard 3 of 4"):
        ct.load(shards[0])


def test_a_later_shard_is_read_alone_and_says_so(tmp_path):
    _, second = save(tmp_path / "a", split_max_tensors=2)
    assert list(ct.load(second)) == ["w2", "w3"]
    assert "only shard 2 of 2" in str(ct.compare(second, second))
