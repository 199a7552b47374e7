"""Finding culprits in all-MiniLM-L6-v2, against Polygraphy with every tensor marked; and how time grows with nodes."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, command, fastest, peak_mib, process

sys.path.insert(0, str(Path(__file__).parents[2]))  # the test suite builds and caches the models


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from _minilm(Path(scratch))
        yield from _growth(Path(scratch))


def _minilm(folder: Path) -> Iterator[Row]:
    import onnx
    from polygraphy.json import save_json

    from tests.full import pretrained
    from tests.graph.networks import changed

    model, inputs = pretrained.onnx_path("minilm"), pretrained.inputs_path("minilm")
    proto, faulty = onnx.load(model), folder / "faulty.onnx"
    norm = [node.name for node in proto.graph.node if node.op_type == "LayerNormalization"][3]
    onnx.save(changed(proto, **{norm: {"epsilon": 1e-2}}), faulty)
    save_json([dict(np.load(inputs))], str(folder / "inputs.json"))

    def polygraphy(path: Path, *flags: object) -> list[str]:
        marked = "--onnxrt", "--onnx-outputs", "mark", "all", "--load-inputs", folder / "inputs.json"
        return command("polygraphy", "run", path, *marked, *flags)

    # Polygraphy compares two models by saving the tensors of one and loading them beside the other.
    save = polygraphy(faulty, "--save-outputs", folder / "faulty.json")
    load = polygraphy(model, "--load-outputs", folder / "faulty.json")
    dump = command("compare-tensors", "dump", faulty, "--inputs", inputs, "-o", folder / "dump")
    against_dump = command("compare-tensors", model, folder / "dump")
    against_model = command("compare-tensors", model, faulty, "--inputs", inputs)
    process(dump)()
    contenders = process(save), process(load, 1), process(against_dump, 1), process(against_model, 1)
    saving, loading, *ours = fastest(*contenders, repeats=2)
    theirs = peak_mib(load)
    for other, argv, seconds, peer in zip(
        ("a dump", "a model"), (against_dump, against_model), ours, (loading, saving + loading), strict=True
    ):
        note = f"{peak_mib(argv):.0f} MiB against {theirs:.0f}"
        yield Row(f"MiniLM against {other}, one fault", seconds, "Polygraphy", peer, note)


def _growth(folder: Path) -> Iterator[Row]:
    import onnx

    from tests.graph.networks import Builder, normal

    def chain(nodes: int) -> list[str]:
        for name, alpha in (("a", 0.1), ("b", 0.2)):
            net, x = Builder(x=normal(4, 16)), "x"
            for n in range(nodes // 4):
                y = net.Sin(f"act{n}", net.linear(f"dense{n}", x, 16, 16))
                x = net.LeakyRelu("leak", y, alpha=alpha) if n == nodes // 8 else net.Add(f"skip{n}", y, x)
            onnx.save(net.model(), folder / f"{name}{nodes}.onnx")
        return command("compare-tensors", folder / f"a{nodes}.onnx", folder / f"b{nodes}.onnx")

    small, large = fastest(process(chain(2_000), 1), process(chain(20_000), 1), repeats=1)
    yield Row("20,000 nodes, one fault", large, "ten runs of ours on 2,000", 10 * small, "1 or more is linear")
