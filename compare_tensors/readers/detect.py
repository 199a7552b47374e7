"""Which format a file is in. Content decides; the suffix only picks who words the error for a damaged file."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType

from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Side, Tensor, TensorSet
from compare_tensors.readers.source import Copied, Found, Malformed, Source, blaming
from compare_tensors.readers.text_kinds import is_c_source, is_ggml_log, is_json, is_printout, is_text

Test = Callable[[Source], object]
_JPEG = [b"\xff\xd8\xff%c" % marker for marker in b"\xe0\xe1\xdb\xee\xfe"]  # JFIF, Exif, bare, Adobe, ffmpeg
_STAND_INS = (b"<!doctype", b"<html", b"<head", b"<?xml", b"version https://git-lfs")


def _starts(*magic: bytes) -> Test:
    return lambda source: source.head.startswith(magic)


def _asks(module: str, hint: Test) -> Test:
    """For a format with no magic: its module's `recognises` is consulted only if `hint` holds."""
    return lambda source: hint(source) and _module(module).recognises(source)


def _is_safetensors(source: Source) -> bool:
    return source.head[8:10] in (b'{"', b"{}", b"{ ", b"{\n") and source.head[4:8] == bytes(4)


def _is_old_torch(source: Source) -> bool:
    """A pickle of its magic number, which from protocol 4 on lies in a frame."""
    return source.head.startswith(b"\x80") and b"\x8a\x0a\x6c\xfc" in (source.head[2:6], source.head[11:15])


def _is_stand_in(source: Source) -> bool:
    return source.opening[:40].lower().startswith(_STAND_INS)


# Module, test of the content, suffixes. The first test that holds wins; then the suffix; the rest is raw.
FORMATS: list[tuple[str, Test, tuple[str, ...]]] = [
    ("npy", _starts(b"\x93NUMPY"), (".npy",)),
    ("npz", _starts(b"PK\x03\x04", b"PK\x05\x06"), (".npz", ".zip", ".pt2")),
    ("gguf", _starts(b"GGUF"), (".gguf",)),
    ("image", _starts(b"\x89PNG\r\n", *_JPEG), (".png", ".jpg", ".jpeg")),
    ("torch_file", _is_old_torch, (".pt", ".pth", ".ckpt")),
    ("safetensors", _is_safetensors, (".safetensors",)),
    ("rten", _asks("rten", lambda source: source.head[1:4] == bytes(3)), ()),
    ("foreign", _is_stand_in, (".pkl", ".pickle", ".gz", ".xz", ".zst", ".tar", ".h5", ".mat", ".xlsx", ".rten")),
    ("ggml_log", is_ggml_log, ()),
    ("c_array", is_c_source, ()),
    ("printout", is_printout, ()),
    ("json_file", is_json, (".json", ".jsonl")),
    ("onnx_file", _asks("onnx_file", _starts(b"\x08", b"\x0a", b"\x10")), (".onnx", ".pb", ".tensorproto")),
    ("table", _asks("table", lambda source: is_text(source, 512)), (".txt", ".csv", ".tsv")),
]
_BY_SUFFIX = {suffix: name for name, _, suffixes in FORMATS for suffix in suffixes}
SUFFIXES = {".bin", ".dat", ".raw", *_BY_SUFFIX}


@cache
def _module(name: str) -> ModuleType:
    return import_module(f"compare_tensors.readers.{name}")


def format_of(source: Source) -> str:
    for name, test, _ in FORMATS:
        if test(source):
            return name
    return _BY_SUFFIX.get(source.suffix, "raw")


def peek(path: str) -> Found:
    with blaming(path):
        source = Source(path)
        return _module(format_of(source)).read(source)


def open_file(path: str, found: Found | None = None) -> Side:
    """`found` is what `peek` gave for it, if that was kept."""
    if isinstance(path, Copied) and model_kind(path):
        raise ReadError(f"{path}: a model cannot come through a pipe; give its file")
    found = peek(path) if found is None else found
    if not callable(found):
        return found
    with blaming(path):
        return found()


def open_tensor(path: str, found: Found | None = None) -> Tensor:
    side = open_file(path, found)
    if isinstance(side, TensorSet):
        raise ReadError(f"{path}: holds a {side.origin.format} set, which its suffix hides; rename it")
    return side


def model_kind(path: str) -> str | None:
    """'onnx' or 'pt2' for a model that can be run, None for anything else."""
    try:
        source = Source(path)
        name = format_of(source)
        if name == "npz" and _module(name).is_program(source):
            return "pt2"
        return "onnx" if name == "onnx_file" and _module(name).is_model(source) else None
    except (Malformed, OSError):
        return None
