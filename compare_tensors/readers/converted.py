"""Telling a converted model, which only its own runtime can run, from any other file."""

import os

from compare_tensors.core.errors import ReadError
from compare_tensors.core.files import is_path

HEAD = 256  # bytes
IDENTIFIERS = {b"TFL3": "litert", b"ORTM": "onnxruntime"}  # of a flatbuffer, at bytes 4 to 8
SUFFIXES = {".tflite": "litert", ".ort": "onnxruntime", ".mnn": "mnn", ".param": "ncnn"}


def runtime_of(side: object) -> str | None:
    """The name of the runtime whose file this is."""
    if not (is_path(side) and os.path.isfile(side) and os.access(side, os.R_OK)):
        return None
    with open(side, "rb") as file:
        head = file.read(HEAD)
    suffix = os.path.splitext(side)[1].lower()
    weights = os.path.splitext(side)[0] + ".bin"
    if suffix in (".xml", ".param") and os.path.exists(weights) and not os.path.isfile(weights):
        raise ReadError(f"{weights}: not a regular file; put the model's weights there")  # a pipe would block
    if suffix == ".xml" and b"<net" in head:
        return "openvino"
    return IDENTIFIERS.get(head[4:8]) or SUFFIXES.get(suffix)
