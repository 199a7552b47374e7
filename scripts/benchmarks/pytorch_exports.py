"""verify_export against torch.onnx.verification, .pt2 files against a script, and `record` against forward hooks."""

import logging
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.onnx import verification

import compare_tensors as ct
from benchmarks.timing import Row, command, fastest, peak_mib, process
from tests.full import pretrained
from tests.full.torch_networks import noise, older

TITLES = {"minilm": "all-MiniLM-L6-v2, 128 tokens", "resnet": "ResNet-50, 224 x 224"}
PEER = "torch.onnx.verification"
PEER_SECONDS = 25  # it makes a session for each tensor, and takes minutes
OUTPUTS_ONLY = """
import sys, numpy, onnxruntime, torch
program, session = torch.export.load(sys.argv[1]), onnxruntime.InferenceSession(sys.argv[2])
(image,), _ = program.example_inputs
(theirs,) = session.run(None, {session.get_inputs()[0].name: image.numpy()})
with torch.no_grad():
    numpy.testing.assert_allclose(theirs, program.module()(image).numpy(), rtol=1e-3, atol=1e-3)
"""


class OutOfTime(BaseException):
    """Not an Exception, which the peer would swallow."""


def rows() -> Iterator[Row]:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    yield from _small_layers()
    for name, title in TITLES.items():
        module, args = pretrained.module(name), tuple(pretrained.inputs(name).values())
        program = pretrained.export(name)
        yield _verified(title, module, args, program)
        with tempfile.TemporaryDirectory() as folder:
            yield _recorded(title, module, args, Path(folder, "run"))
            if name == "resnet":
                torch.export.save(program.exported_program, saved := Path(folder, "model.pt2"))
                yield _saved(title, saved, pretrained.onnx_path(name))


def _layers(blocks: int) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        *(each for _ in range(blocks) for each in (nn.Linear(16, 16), nn.Tanh(), nn.LayerNorm(16)))
    ).eval()


def _small_layers() -> Iterator[Row]:
    args, tiny = (noise(4, 16),), _layers(1)
    yield _verified("3 small layers", tiny, args, torch.onnx.export(tiny, args, verbose=False))
    exporting = partial(torch.onnx.export, tiny, args, verify=True, verbose=False)
    seconds, theirs = fastest(partial(ct.verify_export, tiny, args), exporting, repeats=2)
    yield Row("the same, export included", seconds, "torch.onnx.export(verify=True)", theirs, "the peer: outputs only")
    modules = _layers(500), _layers(50)
    deep, shallow = fastest(*(partial(ct.verify_export, each, args, older(each, args)) for each in modules), repeats=2)
    yield Row("verify_export, 1,500 layers", deep, "ten runs of ours on 150", 10 * shallow, "1 or more is linear")


def _verified(title, module, args, program) -> Row:
    """At every intermediate, on an export that is made beforehand."""
    if not (report := ct.verify_export(module, args, program)).ok:
        raise RuntimeError(f"a correct export of {title} was not passed:\n{report}")
    (seconds,) = fastest(partial(ct.verify_export, module, args, program), repeats=2)
    peer_seconds, note = _peer(program, args)
    note = f"we compare {len(report.to_dict()['tensors'])} tensors; {note}"
    return Row(f"verify_export, {title}", seconds, PEER, peer_seconds, note)


def _saved(title, program: Path, model: Path) -> Row:
    ours, script = command("compare-tensors", program, model), [sys.executable, "-c", OUTPUTS_ONLY, program, model]
    seconds, theirs = fastest(process(ours), process(script), repeats=2)
    note = f"the peer: outputs only; {peak_mib(ours):.0f} MiB against {peak_mib(script):.0f}"
    return Row(f".pt2 against ONNX, {title}, command", seconds, "torch.export.load + assert_allclose", theirs, note)


def _recorded(title, module, args, folder: Path) -> Row:
    numbers = count()

    def save(part, inputs, output):
        for each in output.values() if isinstance(output, dict) else output if isinstance(output, tuple) else [output]:
            if isinstance(each, torch.Tensor):
                np.save(folder / f"{next(numbers)}.npy", each.numpy())

    def hooked():
        folder.mkdir()
        stack = ExitStack()
        for part in module.modules():
            stack.enter_context(part.register_forward_hook(save))
        return stack

    def run(recording):
        with torch.no_grad(), recording():
            module(*args)
        shutil.rmtree(folder)

    seconds, theirs = fastest(partial(run, partial(ct.record, module, folder)), partial(run, hooked), repeats=3)
    return Row(f"record, {title}", seconds, "forward hooks + np.save", theirs, "both run it and write the same bytes")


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
