"""The index of a sharded checkpoint: which file holds each tensor."""

from functools import partial
from typing import Any

from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Origin, Tensor, TensorSet
from compare_tensors.readers import detect
from compare_tensors.readers.source import Malformed, Opener, Sharded, Source, beside, blaming, tensor_set


def read(document: dict[str, Any], source: Source) -> TensorSet:
    places = {name: str(file) for name, file in document["weight_map"].items()}
    paths = {file: beside(source.path, file) for file in dict.fromkeys(places.values())}
    shards = {file: _open_shard(path) for file, path in paths.items()}
    members: list[tuple[str, Opener]] = [
        (name, partial(_member, shards[file], name, file)) for name, file in places.items()
    ]
    for file, shard in shards.items():  # what the index forgot is still part of the checkpoint
        if isinstance(shard, TensorSet):
            members += ((name, opener) for name, opener in shard.openers.items() if places.get(name) != file)
    return Sharded(tensor_set(members, Origin("sharded checkpoint", source.path)), paths.values())


def _open_shard(path: str) -> TensorSet | str:
    """The shard, or why it cannot be read."""
    try:
        with blaming(path):
            is_json = detect.format_of(Source(path)) == "json_file"  # it could be this very index
            shard = None if is_json else detect.peek(path)
            if not isinstance(shard, TensorSet):
                raise Malformed("not a shard of a checkpoint; download it again")
            return shard
    except ReadError as error:
        return str(error)


def _member(shard: TensorSet | str, name: str, file: str) -> Tensor:
    if isinstance(shard, str):
        raise ReadError(shard)
    if name not in shard:
        raise Malformed(f"the index puts it in {file}, which does not hold it; download both again")
    return shard[name]
