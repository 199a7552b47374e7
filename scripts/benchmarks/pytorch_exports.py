"""verify_export against torch.onnx.verification, both at every intermediate, on an export that is made beforehand."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from unittest import mock

from torch.onnx import verification

import compare_tensors as ct
from benchmarks.timing import Row, fastest
from tests.full import pretrained

TITLES = {"minilm": "all-MiniLM-L6-v2, 128 tokens", "resnet": "ResNet-50, 224 x 224"}
PEER_SECONDS = 25  # it makes a session for each tensor, and takes minutes


class OutOfTime(BaseException):
    """Not an Exception, which the peer would swallow."""


def rows() -> Iterator[Row]:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    for name, title in TITLES.items():
        module, args = pretrained.module(name), tuple(pretrained.inputs(name).values())
        program = pretrained.export(name)
        if not (report := ct.verify_export(module, args, program)).ok:
            raise RuntimeError(f"a correct export of {name} was not passed:\n{report}")
        (seconds,) = fastest(partial(ct.verify_export, module, args, program), repeats=2)
        peer_seconds, note = _peer(program, args)
        note = f"we compare {len(report.to_dict()['tensors'])} tensors; {note}"
        yield Row(f"verify_export, {title}", seconds, "torch.onnx.verification", peer_seconds, note)


def _peer(program, args) -> tuple[float, str]:
    compute, start = program.compute_values, time.perf_counter()

    def within_time(*arguments):
        if time.perf_counter() - start > PEER_SECONDS:
            raise OutOfTime
        return compute(*arguments)

    with mock.patch.object(program, "compute_values", side_effect=within_time) as calls, suppress(OutOfTime):
        results = verification.verify_onnx_program(program, args, compare_intermediates=True)
        return time.perf_counter() - start, f"the peer {len(results)}"
    return time.perf_counter() - start, f"the peer was stopped after {calls.call_count - 1}, so the ratio is a floor"
