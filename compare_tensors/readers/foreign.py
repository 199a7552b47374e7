"""Files that get mistaken for tensors. Each is refused for what it is."""

from typing import NoReturn

from compare_tensors.readers.source import Malformed, Source


def read(source: Source) -> NoReturn:
    if source.opening.startswith(b"version "):
        raise Malformed("a Git LFS pointer, not the data; fetch it with `git lfs pull`")
    if source.opening.startswith(b"<"):
        raise Malformed("an HTML or XML page, not the data; the download failed, so fetch the raw file")
    if source.suffix in (".pkl", ".pickle"):
        raise Malformed("a pickle, which can run code and is never loaded; save the arrays with numpy.savez")
    if source.suffix in (".gz", ".xz", ".zst", ".tar"):
        raise Malformed("a compressed file or archive; unpack it first")
    raise Malformed(f"{source.suffix} files are not read; save the values as .npy, .safetensors, JSON or CSV")
