"""Polygraphy's saved inputs and outputs, whose arrays are .npy or torch files in base64."""

import binascii
import io
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from compare_tensors.core.tensor import Origin, Tensor, TensorSet
from compare_tensors.readers import npy, torch_file
from compare_tensors.readers.source import Malformed, Opener, Source, library, tensor_set


def read(document: object, source: Source) -> TensorSet:
    origin = Origin("Polygraphy", source.path)
    with library("Polygraphy file"):
        members = list(_members(_runs(document), origin))
    return tensor_set(members, origin, ordered=True)


def _runs(document: Any) -> list[list[dict[str, Any]]]:
    """For each runner, for each iteration, values by name."""
    if isinstance(document, list):
        return [document]
    if "lst" in document:
        return [[iteration["outputs"] for iteration in iterations] for _, iterations in document["lst"]]
    return [[document.get("outputs", document) if "polygraphy_class" in document else document]]


def _members(runs: list[list[dict[str, Any]]], origin: Origin) -> Iterator[tuple[str, Opener]]:
    # A runner's own name carries a time stamp, so it would pair with nothing. The first of each keeps the bare names.
    for runner, iterations in enumerate(runs):
        for iteration, values in enumerate(iterations):
            prefix = (f"runner{runner}/" if runner else "") + (f"iteration{iteration}/" if iteration else "")
            for name, value in values.items():
                if name != "polygraphy_class":
                    yield prefix + name, partial(_tensor, value, origin)


def _tensor(value: Any, origin: Origin) -> Tensor:
    with library("Polygraphy array"):
        value = value.get("values", value)
        payload = value["tensor" if "tensor" in value else "array"]
        latin = value.get("mode") == "latin-1" or payload.startswith(("\x93NUMPY", "PK\x03\x04"))
        data = payload.encode("latin-1") if latin else binascii.a2b_base64(payload)
    if "tensor" not in value:
        if data.startswith(b"PK"):
            raise Malformed("an array in the zipped form of old Polygraphy versions; save it with a current one")
        return npy.header_of(data, len(data)).in_memory(data, origin)
    with library("torch file"):
        entries = zipfile.ZipFile(io.BytesIO(data)).infolist() if data.startswith(b"PK") else []
    side = torch_file.unpickled(io.BytesIO(data), origin, entries)
    if not isinstance(side, Tensor):
        raise Malformed("holds several torch tensors where one was expected")
    return side
