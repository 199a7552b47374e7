"""Write a.bin and b.json: one layer's output from a Rust runtime and from Python, which pool differently.

Usage: python examples/two_tensors.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def window_sums(x: np.ndarray) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return sliding_window_view(padded, (3, 3), axis=(2, 3)).sum(axis=(4, 5))


def main(folder: Path) -> None:
    rows, columns = np.mgrid[:32, :48] / 8
    image = np.float32([[1.5 + np.sin(rows * k) * np.cos(columns + k) for k in (1, 2, 3)]])
    sums = window_sums(image)
    correct = sums / window_sums(np.ones_like(image))
    counts_the_padding = sums / 9
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "a.bin").write_bytes(np.array([4, *correct.shape], "<u4").tobytes() + correct.astype("<f4").tobytes())
    (folder / "b.json").write_text(json.dumps({"shape": sums.shape, "data": counts_the_padding.ravel().tolist()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
