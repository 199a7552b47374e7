"""Finding culprits, against Polygraphy with every tensor marked; and how time grows with each size of a model."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Row, command, fastest, peak_mib, process

sys.path.insert(0, str(Path(__file__).parents[2]))  # the test suite builds and caches the models


def rows() -> Iterator[Row]:
    import onnx

    from tests.full import pretrained
    from tests.graph.networks import changed, convnet

    with tempfile.TemporaryDirectory() as scratch:
        model, inputs = convnet()
        yield from _commands("23 nodes", Path(scratch, "tiny"), model, changed(model, leak={"alpha": 0.2}), inputs)
        model, inputs = onnx.load(pretrained.onnx_path("minilm")), dict(np.load(pretrained.inputs_path("minilm")))
        norm = [node.name for node in model.graph.node if node.op_type == "LayerNormalization"][3]
        faulty = changed(model, **{norm: {"epsilon": 1e-2}})
        yield from _commands("MiniLM", Path(scratch, "real"), model, faulty, inputs)
        yield from _growth(Path(scratch))


def _commands(title: str, folder: Path, model: Any, faulty: Any, inputs: dict[str, np.ndarray]) -> Iterator[Row]:
    import onnx
    from polygraphy.json import save_json

    folder.mkdir()
    good, bad, given, spare = folder / "good", folder / "bad", ("--inputs", folder / "inputs.npz"), folder / "spare"
    ours = partial(command, "compare-tensors")
    np.savez(given[1], allow_pickle=False, **inputs)
    save_json([inputs], str(folder / "inputs.json"))

    def polygraphy(side: Path, flag: str, tensors: Path) -> list[str]:
        marked = "--onnxrt", "--onnx-outputs", "mark", "all", "--load-inputs", folder / "inputs.json"
        return command("polygraphy", "run", f"{side}.onnx", *marked, flag, f"{tensors}.json")

    def timed(argv: list[str], code: int) -> float:
        return fastest(partial(shutil.rmtree, spare, ignore_errors=True), process(argv, code), repeats=2)[1]

    for side, proto in ((good, model), (bad, faulty)):
        onnx.save(proto, f"{side}.onnx")
        process(ours("dump", f"{side}.onnx", *given, "-o", side))()
    process(polygraphy(good, "--save-outputs", good))()
    # Polygraphy compares two models by saving the tensors of one and loading them beside the other.
    save, load = polygraphy(bad, "--save-outputs", bad), polygraphy(good, "--load-outputs", bad)
    saving, loading = timed(save, 0), timed(load, 1)
    matching = timed(polygraphy(good, "--load-outputs", good), 0)
    both = timed(command("polygraphy", "run", "--load-outputs", f"{good}.json", f"{bad}.json"), 1)
    starting = timed(command("python", "-c", "import onnx, onnxruntime"), 0)
    theirs = peak_mib(load)
    for work, argv, code, peer in (
        ("against a dump, one fault", ours(f"{good}.onnx", bad), 1, loading),
        ("against a dump, with --repro", ours(f"{good}.onnx", bad, "--repro", spare), 1, loading),
        ("against a dump, matching", ours(f"{good}.onnx", good), 0, matching),
        ("against a model, one fault", ours(f"{good}.onnx", f"{bad}.onnx", *given), 1, saving + loading),
        ("as two dumps and --graph", ours(good, bad, "--graph", f"{good}.onnx"), 1, both),
        ("dumped", ours("dump", f"{bad}.onnx", *given, "-o", spare), 0, saving),
    ):
        seconds = timed(argv, code)
        note = f"{peak_mib(argv):.0f} MiB against {theirs:.0f}; {seconds / starting:.1f} times the imports"
        yield Row(f"{title} {work}", seconds, "Polygraphy", peer, note if "fault" in work else "")


def _growth(folder: Path) -> Iterator[Row]:
    """In process, since start-up would hide it."""
    import onnx

    import compare_tensors as ct

    def comparison(**sizes: int) -> Callable[[], object]:
        paths = [folder / f"{side}{sorted(sizes.values())}.onnx" for side in "ab"]
        for path, alpha in zip(paths, (0.1, 0.2), strict=True):
            model, inputs = _layers(alpha, **sizes)
            onnx.save(model, path)
        return partial(ct.compare, *paths, inputs=inputs)

    for work, small, large in (
        ("10,000 nodes in a chain", {"depth": 250}, {"depth": 2500}),
        ("1,000 branches", {"branches": 100}, {"branches": 1000}),
        ("500 faults", {"depth": 50, "faults": 50}, {"depth": 500, "faults": 500}),
        ("a batch of 40,000", {"depth": 4, "batch": 4000, "width": 128}, {"depth": 4, "batch": 40_000, "width": 128}),
        ("256 MiB of weights", {"depth": 4, "width": 1295}, {"depth": 4, "width": 4096}),
    ):
        tenth, whole = fastest(comparison(**small), comparison(**large), repeats=2)
        yield Row(f"Two models, {work}", whole, "ten runs of ours on a tenth", 10 * tenth, "1 or more is linear")


def _layers(alpha: float, depth: int = 1, branches: int = 1, faults: int = 1, batch: int = 4, width: int = 16) -> Any:
    """A model and its inputs. The first activations have the slope `alpha`."""
    from tests.graph.networks import Builder, normal

    net, ends = Builder(x=normal(batch, width)), []
    for branch in range(branches):
        x = "x"
        for n in range(branch * depth, (branch + 1) * depth):
            y = net.LeakyRelu(f"act{n}", net.linear(f"dense{n}", x, width, width), alpha=alpha if n < faults else 0.1)
            x = net.Tanh(f"limit{n}", y)
        ends.append(x)
    return net.model(net.Concat("joined", *ends, axis=1)), net.inputs
