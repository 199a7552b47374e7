"""Writing one tensor, in the format that the path's suffix names."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike, atomic
from compare_tensors.core.wording import bracketed

_LARGEST_PROTO = 2**31 - 2**10  # in bytes: what protobuf can write, less room for the other fields
_PNG_CHANNELS = ((), (2,), (3,), (4,))


def check_suffix(path: PathLike) -> None:
    if Path(path).suffix.lower() not in WRITERS:
        raise UsageError(f"{path}: its suffix names no format that can be written; use {', '.join(WRITERS)}")


def save(path: PathLike, values: np.ndarray) -> None:
    """Whole or not at all."""
    check_suffix(path)
    with atomic(path) as partial:
        try:
            WRITERS[Path(path).suffix.lower()](partial, values)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None


def _numpy(path: Path, values: np.ndarray) -> None:
    if values.dtype.kind not in "biuf":
        raise UsageError(f".npy cannot name the type {values.dtype}; write .pb or .safetensors")
    with path.open("wb") as file:
        np.save(file, values)


def _rten(path: Path, values: np.ndarray) -> None:
    single = values.astype("<f4", copy=False)
    if single is not values and not np.array_equal(single.astype(values.dtype), values, equal_nan=True):
        raise UsageError(f"rten's format holds float32, which would round these {values.dtype} values; write .npy")
    with path.open("wb") as file:
        np.array([values.ndim, *values.shape], "<u4").tofile(file)
        single.tofile(file)


def _json(path: Path, values: np.ndarray) -> None:
    import orjson

    flat = values.ravel() if values.dtype.kind in "biuf" else values.astype(np.float32).ravel()
    path.write_bytes(orjson.dumps({"shape": values.shape, "data": flat}, option=orjson.OPT_SERIALIZE_NUMPY))


def _tensor_proto(path: Path, values: np.ndarray, name: str | None = None) -> None:
    from onnx import numpy_helper

    if values.nbytes >= _LARGEST_PROTO:
        raise UsageError("a TensorProto holds under 2 GB; write .npy")
    path.write_bytes(numpy_helper.from_array(values, name).SerializeToString())


def _safetensors(path: Path, values: np.ndarray) -> None:
    from safetensors.numpy import save as serialised

    path.write_bytes(serialised({"output": np.ascontiguousarray(values)}))


def _image(path: Path, values: np.ndarray) -> None:
    from PIL import Image

    pixels = values[..., 0] if values.shape[2:] == (1,) else values
    if values.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in _PNG_CHANNELS:
        raise UsageError(f"a PNG holds uint8 HW or HWC, not {values.dtype} {bracketed(values.shape)}; write .npy")
    Image.fromarray(pixels).save(path, "PNG")


WRITERS: dict[str, Callable[..., None]] = {
    ".npy": _numpy,
    ".bin": _rten,
    ".json": _json,
    ".pb": _tensor_proto,
    ".safetensors": _safetensors,
    ".png": _image,
    ".raw": lambda path, values: values.tofile(path),
}
