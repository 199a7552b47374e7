"""verify_export against torch.onnx.verification, both at every intermediate, on an export that is made beforehand."""

import logging
from collections.abc import Iterator
from functools import partial

from torch.onnx import verification

import compare_tensors as ct
from benchmarks.timing import Row, fastest
from tests.full import pretrained

TITLES = {"minilm": "all-MiniLM-L6-v2, 128 tokens", "resnet": "ResNet-50, 224 x 224"}


def rows() -> Iterator[Row]:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    for name, title in TITLES.items():
        module, args = pretrained.module(name), tuple(pretrained.inputs(name).values())
        program = pretrained.export(name)
        ours, theirs = [], []
        (seconds,) = fastest(partial(_keep, ours, ct.verify_export, module, args, program), repeats=3)
        # Once only: it makes a session for each tensor, which takes long enough to even out the noise.
        peer = partial(_keep, theirs, verification.verify_onnx_program, program, args, compare_intermediates=True)
        (peer_seconds,) = fastest(peer, repeats=1)
        if not ours[0].ok:
            raise RuntimeError(f"a correct export of {name} was not passed:\n{ours[0]}")
        note = f"{len(ours[0].to_dict()['tensors'])} tensors against {len(theirs[0])}"
        yield Row(f"verify_export, {title}", seconds, "torch.onnx.verification", peer_seconds, note)


def _keep(results: list, function, *args, **kwargs) -> None:
    results.append(function(*args, **kwargs))
